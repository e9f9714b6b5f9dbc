"""Rows on standard output: as a table for people, or as CSV or JSON Lines for programs."""

import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from datetime import date, time
from decimal import Decimal
from itertools import islice
from typing import Any

from headrace.cli.terminal import printable

Row = Sequence[Any]
_TABLE_PAGE_ROWS = 10_000
# Text that a spreadsheet would compute. A signed number, or a telephone number, is left as it is.
_FORMULA = re.compile(r"[\t\r]|\s*(=|[+\-@](?![\d .,()\-]*$))")
_NEEDS_QUOTES = re.compile(r'[",\r\n]|^$')


def print_rows(output_format: str, columns: Sequence[str], rows: Iterable[Row]) -> None:
    if output_format == "jsonl":
        lines: Iterable[str] = (to_json(dict(zip(columns, row, strict=True))) for row in rows)
    elif output_format == "csv":
        lines = (",".join(map(_csv_cell, row)) for part in ([columns], rows) for row in part)
    else:
        lines = _table_lines(columns, iter(rows))
    while page := list(islice(lines, 1000)):
        sys.stdout.write("\n".join(page) + "\n")


def to_json(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_with_finite_numbers(value))


def _with_finite_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_finite_numbers, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    if isinstance(value, bool | float):
        return json.dumps(value)
    return to_json(value) if isinstance(value, list | dict) else str(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_text)


def _csv_cell(value: Any) -> str:
    """NULL is empty, and an empty text is quoted."""
    if value is None:
        return ""
    text = f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else _text(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _table_lines(columns: Sequence[str], rows: Iterable[Row]) -> Iterable[str]:
    page = list(islice(rows, _TABLE_PAGE_ROWS))
    while True:
        cells = [
            [printable(_text(value)).replace("\n", "\\n") if value is not None else "" for value in row]
            for row in (columns, *page)
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        is_number = [any(_is_number(row[index]) for row in page) for index in range(len(columns))]
        for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
            padded = (
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, is_number, strict=True)
            )
            yield "  ".join(padded).rstrip()
        if not (page := list(islice(rows, _TABLE_PAGE_ROWS))):
            return


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)
