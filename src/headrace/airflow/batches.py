"""Which tables each instance of a mapped task loads."""

from math import ceil

# The width of the column in which Airflow keeps the name of a mapped task.
_MAX_LABEL_LENGTH = 250


def into_batches(tables: list[str], max_tasks: int) -> list[list[str]]:
    """One table a task, unless Airflow would refuse to map that many."""
    size = max(1, ceil(len(tables) / max_tasks))
    return [tables[start : start + size] for start in range(0, len(tables), size)]


def label(batch: list[str]) -> str:
    names = ", ".join(batch)
    return names if len(names) <= _MAX_LABEL_LENGTH else names[: _MAX_LABEL_LENGTH - 1] + "…"
