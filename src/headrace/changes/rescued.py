"""The `_rescued` column: for each row, the exact text of values that their columns cannot hold."""

import json

import pyarrow as pa
import pyarrow.compute as pc

# Exact texts by column name, by row index.
Rescues = dict[int, dict[str, str]]


def rescued_column(rescues: Rescues, length: int) -> pa.Array:
    if not rescues:
        return pa.nulls(length, pa.string())
    texts: list[str | None] = [None] * length
    for row, values in rescues.items():
        # Sorted, so that equal rows have equal text.
        texts[row] = json.dumps(values, sort_keys=True) if values else None
    return pa.array(texts, pa.string())


def read_rescues(column: pa.Array | pa.ChunkedArray) -> Rescues:
    if column.null_count == len(column):
        return {}
    rows = pc.indices_nonzero(column.is_valid()).to_pylist()
    return dict(zip(rows, map(json.loads, column.drop_null().to_pylist()), strict=True))


def replace_rescues(rows: pa.Table, rescues: Rescues) -> pa.Table:
    last = rows.num_columns - 1
    return rows.set_column(last, rows.field(last), rescued_column(rescues, len(rows)))
