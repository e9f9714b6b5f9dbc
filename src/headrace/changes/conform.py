"""Rows of an earlier shape, as the source would give them now."""

import pyarrow as pa

from headrace.changes.convert import convert_column
from headrace.changes.rescued import Rescues, read_rescues, replace_rescues
from headrace.changes.schema import by_field_id, field_id, project, row_schema
from headrace.model.shape import RESCUED_ID, Shape


def conform(rows: pa.Table, shape: Shape) -> pa.Table:
    """Columns follow their field id, new ones get their fill, and `_rescued` follows renames and drops."""
    schema = row_schema(shape)
    if rows.schema.equals(schema, check_metadata=True):
        return rows
    found = by_field_id(rows)
    names = {column.id: column.name for column in shape.columns}
    renamed = {old.name: names[field_id(old)] for old in rows.schema if field_id(old) in names}
    rescues = {
        row: {renamed[name]: text for name, text in texts.items() if name in renamed}
        for row, texts in read_rescues(found.get(RESCUED_ID, pa.nulls(0))).items()
    }
    conformed = project(rows, schema)
    for index, column in enumerate(shape.columns):
        if column.id not in found and column.fill is not None:
            fill_rescues = Rescues()
            fill = convert_column(column, pa.array([column.fill]), fill_rescues)
            conformed = conformed.set_column(index, schema.field(index), pa.repeat(fill[0], len(rows)))
            for row in range(len(rows) if fill_rescues else 0):
                rescues.setdefault(row, {}).update(fill_rescues[0])
    return replace_rescues(conformed, rescues)


def has_rescued_fill(shape: Shape) -> bool:
    rescues = Rescues()
    for column in shape.columns:
        if column.fill is not None:
            convert_column(column, pa.array([column.fill]), rescues)
    return bool(rescues)
