"""Errors that are shown to people as they are, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class HeadraceError(Exception):
    """A final failure. The message names the cause and the fix, and holds no secret."""

    exit_code = 1


class TransientError(HeadraceError):
    """A failure that may pass by itself. Only these are retried."""


class UsageError(HeadraceError):
    """A wrong call or a wrong blueprint."""

    exit_code = 2


class RunFailedError(HeadraceError):
    """Ends a run in which steps failed. Each of those has reported its own cause."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing when no choice is close."""
    close = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {close[0]}?" if close else ""
