"""Messages and progress, on standard error."""

import logging
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace.model.progress import Progress

_QUIET_SECONDS = 0.5
_LINE_SECONDS = 10


def printable(text: str) -> str:
    """With control characters spelt out, so that a value cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def say(message: object) -> None:
    print(printable(str(message)), file=sys.stderr)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "audit_event"):
            say(record.getMessage())


@contextmanager
def show_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("headrace"), _Messages()
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Bars on a terminal, and a line now and then elsewhere. Work that ends quickly shows nothing."""
    started: dict[str, float] = {}
    tasks: dict[str, Any] = {}
    bars: Any = None
    next_line = time.monotonic() + _LINE_SECONDS

    def report(activity: str, done: int, total: int | None) -> None:
        nonlocal bars, next_line
        now, total = time.monotonic(), total and max(total, done)
        if not sys.stderr.isatty():
            if now >= next_line:
                say(f"{activity}: {done:,}{f' of about {total:,}' if total else ''} rows")
                next_line = now + _LINE_SECONDS
        elif now - started.setdefault(activity, now) >= _QUIET_SECONDS:
            bars = bars or _start_bars()
            if activity not in tasks:
                tasks[activity] = bars.add_task(activity)
            bars.update(tasks[activity], completed=done, total=total)

    try:
        yield report
    finally:
        if bars:
            bars.stop()


def _start_bars() -> Any:
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,.0f} rows"),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars
