"""The batches of one raw table, seen as a table."""

from collections.abc import Sequence

import pyarrow as pa

from headrace.changes.batch import COMMITTED_AT_ID, OP_ID, POSITION_ID, UNCHANGED_ID
from headrace.changes.schema import column_field, field
from headrace.model.names import free_name
from headrace.model.shape import RESCUED_ID, Shape

# No file has these two. They come from the batch's record.
BATCH_ID, SEQUENCE_ID = UNCHANGED_ID + 2, UNCHANGED_ID + 3
_OWN = [
    field("_rescued", pa.string(), RESCUED_ID),
    field("_op", pa.string(), OP_ID),
    field("_position", pa.int64(), POSITION_ID),
    field("_committed_at", pa.timestamp("us", "UTC"), COMMITTED_AT_ID),
    field("_batch", pa.int64(), BATCH_ID),
    field("_sequence", pa.int64(), SEQUENCE_ID),
    field("_unchanged", pa.list_(pa.string()), UNCHANGED_ID),
]


def raw_schema(shapes: Sequence[Shape]) -> pa.Schema:
    """Every column that the table has had, under its last name, except those that are now excluded."""
    taken = {each.name for each in _OWN}
    fields: dict[int, pa.Field] = {}
    for column in (column for shape in reversed(shapes) for column in shape.columns):
        if column.id not in fields and column.id not in shapes[-1].hidden:
            taken.add(name := free_name(column.name, taken))
            fields[column.id] = column_field(column).with_name(name)
    return pa.schema([*fields.values(), *_OWN])
