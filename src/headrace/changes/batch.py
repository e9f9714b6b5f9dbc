"""The change batch: what every source hands over, and what raw stores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace.changes.conform import conform
from headrace.changes.schema import field
from headrace.model.shape import Shape


class Op(IntEnum):
    INSERT = 0
    UPDATE = 1
    DELETE = 2
    # The old key of the update that follows it, or in a table without a key the old row.
    BEFORE = 3
    TRUNCATE = 4
    # From `verify --repair`: remove every row with this key. The right rows follow as inserts.
    REPAIR = 5


_OP_NAMES = pa.array([op.name.lower() for op in Op])
# Far above any column's id, and below those that Iceberg reserves.
OP_ID, POSITION_ID, COMMITTED_AT_ID, UNCHANGED_ID = range(2_000_000_000, 2_000_000_004)
_INSTANT = pa.timestamp("us", "UTC")
_FIELD_IDS = pa.list_(field("element", pa.int32(), UNCHANGED_ID + 1))


@dataclass(frozen=True)
class ChangeBatch:
    """Changes to one table, in the order in which they happened."""

    # Under `row_schema`. A delete has its key, and maybe nothing else.
    rows: pa.Table
    ops: NDArray[np.int8]
    # Where in the source's log, and when (microseconds since 1970), each row's transaction committed.
    positions: NDArray[np.int64]
    committed_at: NDArray[np.int64]
    # By field id: the rows whose update left a large value as it was, so that the log does not repeat it.
    unchanged: dict[int, NDArray[np.bool_]]

    @classmethod
    def uniform(cls, rows: pa.Table, op: Op, position: int, committed_at: int) -> Self:
        length = len(rows)
        return cls(rows, np.full(length, op, np.int8), np.full(length, position), np.full(length, committed_at), {})

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return cls(
            pa.concat_tables([batch.rows for batch in batches]),
            np.concatenate([batch.ops for batch in batches]),
            np.concatenate([batch.positions for batch in batches]),
            np.concatenate([batch.committed_at for batch in batches]),
            {
                key: np.concatenate([batch.unchanged.get(key, np.zeros(len(batch), bool)) for batch in batches])
                for key in set().union(*(batch.unchanged for batch in batches))
            },
        )

    def __len__(self) -> int:
        return len(self.ops)

    def count(self, *ops: Op) -> int:
        return int(np.isin(self.ops, ops).sum())

    def take(self, indexes: NDArray[np.int64]) -> Self:
        unchanged = {key: flags[indexes] for key, flags in self.unchanged.items()}
        return type(self)(
            self.rows.take(indexes), self.ops[indexes], self.positions[indexes], self.committed_at[indexes], unchanged
        )

    def conform(self, shape: Shape) -> Self:
        kept = {column.id for column in shape.columns}
        unchanged = {key: flags for key, flags in self.unchanged.items() if key in kept}
        return replace(self, rows=conform(self.rows, shape), unchanged=unchanged)

    def to_arrow(self, shape: Shape) -> pa.Table:
        own = {
            ("_op", OP_ID): _OP_NAMES.take(self.ops),
            ("_position", POSITION_ID): pa.array(self.positions),
            ("_committed_at", COMMITTED_AT_ID): pa.array(self.committed_at, _INSTANT),
            ("_unchanged", UNCHANGED_ID): self._unchanged_lists(),
        }
        table = self.rows
        for (name, identity), values in own.items():
            table = table.append_column(field(shape.own_name(name), values.type, identity), values)
        return table

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Self:
        ops, positions, committed_at, lists = table.columns[-4:]
        field_ids, rows = pc.list_flatten(lists).to_numpy(), pc.list_parent_indices(lists).to_numpy()
        unchanged = {int(key): np.bincount(rows[field_ids == key], minlength=len(table)) > 0 for key in set(field_ids)}
        return cls(
            table.select(range(table.num_columns - 4)),
            pc.index_in(ops, _OP_NAMES).to_numpy().astype(np.int8),
            positions.to_numpy(),
            committed_at.cast(pa.int64()).to_numpy(),
            unchanged,
        )

    def _unchanged_lists(self) -> pa.Array:
        if not self.unchanged:
            return pa.nulls(len(self), _FIELD_IDS)
        flags = np.column_stack(list(self.unchanged.values()))
        counts = flags.sum(axis=1)
        field_ids = np.array(list(self.unchanged), np.int32)[np.nonzero(flags)[1]]
        offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, field_ids, _FIELD_IDS, mask=pa.array(counts == 0))
