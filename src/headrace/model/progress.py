"""How a long load tells its caller how far it is."""

from collections.abc import Callable

# What is being done, how much of it is done, and the total if that is known.
Progress = Callable[[str, int, int | None], None]


def no_progress(activity: str, done: int, total: int | None) -> None:
    """The progress of a caller that shows none."""
