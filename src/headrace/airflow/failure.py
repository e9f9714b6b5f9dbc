"""How a step's error ends its task, and which errors are tried again."""

import logging
from typing import NoReturn

from airflow.sdk import Context, RetryDecision, RetryPolicy

log = logging.getLogger("headrace")


class StepFailed(SystemExit):
    """Ends a task with a message. It is an exit because Airflow logs a traceback for every other exception."""

    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(1)
        self.message = message
        self.transient = transient

    def __str__(self) -> str:
        return self.message


def fail_task(message: str, transient: bool = False) -> NoReturn:
    log.error("%s", message)
    raise StepFailed(message, transient)


class RetryTransientErrors(RetryPolicy):
    """A killed task is retried too: no policy is asked about it."""

    def evaluate(
        self, exception: BaseException, try_number: int, max_tries: int, context: Context | None = None
    ) -> RetryDecision:
        if not isinstance(exception, StepFailed):
            return RetryDecision.fail()
        # The UI shows the reason on the task's page.
        decide = RetryDecision.retry if exception.transient else RetryDecision.fail
        return decide(reason=exception.message.partition("\n")[0])
