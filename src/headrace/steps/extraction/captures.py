"""How a table's changes are found."""

from collections.abc import Sequence

from headrace.model.shape import Shape
from headrace.sources.base import SourceTable
from headrace.steps.extraction.matching import TableRules

_FILTERED = "its where cannot be tested on the log's rows"


def choose_capture(table: SourceTable, rules: TableRules) -> tuple[str, str]:
    """The blueprint's, or else the cheapest that is always exact, and why."""
    if rules.capture or rules.watermark:
        return rules.capture or "watermark", "the blueprint says so"
    if reason := table.not_in_log or (rules.where and _FILTERED):
        return "diff", reason
    return "log", "its changes are in the log"


def mark_ids(table: SourceTable, rules: TableRules, capture: str) -> Sequence[str]:
    if capture == "append" and not rules.watermark and len(key := rules.key or table.key) == 1:
        return key
    return rules.watermark if capture in ("watermark", "append") else []


def capture_problem(shape: Shape, table: SourceTable, rules: TableRules, capture: str) -> str | None:
    stored = {column.source_id for column in shape.columns}
    marks = mark_ids(table, rules, capture)
    if capture == "log" and (reason := table.not_in_log or (rules.where and _FILTERED)):
        return f"{table} has capture: log, but {reason}. Mend that, or set capture: diff."
    if capture in ("watermark", "append") and not marks:
        return (
            f"{table} has capture: {capture}, and no watermark. Name a column that grows, as in watermark: updated_at."
        )
    if excluded := [column.name for column in table.columns if column.id in {*marks, *rules.key} - stored]:
        return f"{excluded[0]} is the watermark or key of {table}, and is excluded. Keep it, or set capture: diff."
    if capture == "watermark" and not shape.key:
        return f"{table} has capture: watermark, and no key to merge rows on. Set key, or use capture: append or diff."
    return None
