"""Waiting for something in the source."""

import time
from collections.abc import Callable

from headrace.model.errors import TransientError

REPLICA_SECONDS = 300


def wait_for(condition: Callable[[], bool], seconds: float, first_pause: float = 0.01) -> bool:
    deadline, pause = time.monotonic() + seconds, first_pause
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, 50 * first_pause)
    return True


def wait_for_replica(connection_id: str, has_caught_up: Callable[[], bool]) -> None:
    if not wait_for(has_caught_up, REPLICA_SECONDS):
        raise TransientError(
            f"{connection_id}: the replica is more than {REPLICA_SECONDS} seconds behind. "
            "Let it catch up, or remove seed_connection."
        )
