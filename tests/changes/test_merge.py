"""A merge gives what applying the changes one at a time gives."""

from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.changes.batch import ChangeBatch, Op
from headrace.changes.merge import Merge
from headrace.changes.schema import row_schema
from headrace.model.shape import Column, Shape

COLUMNS = tuple(Column(index, name, "int", name, name, "int") for index, name in enumerate("abxy", 2))
small = st.integers(0, 2)
keys = st.tuples(small, small)
values = st.tuples(st.none() | small, st.none() | small)


def table(rows, shape):
    return pa.Table.from_pylist([dict(zip("abxy", row, strict=True)) for row in rows], row_schema(shape))


def merged(stored, changes, shape):
    zeros = np.zeros(len(changes), np.int64)
    unchanged = {4 + index: np.array([skips[index] for _, _, skips in changes], bool) for index in range(2)}
    batch = ChangeBatch(
        table([row for _, row, _ in changes], shape),
        np.array([op for op, _, _ in changes], np.int8),
        zeros,
        zeros,
        {key: flags for key, flags in unchanged.items() if flags.any()},
    )
    merge = Merge(ChangeBatch.from_arrow(batch.to_arrow(shape)), shape)
    parts = [merge.new_rows()]
    for rows in () if merge.truncates else (table(stored[:2], shape), table(stored[2:], shape)):
        gone = heirs = np.array([], np.int64)
        if merge.removes_rows:
            gone, heirs = merge.match(*merge.keys.find(rows.select(merge.keys.schema.names)))
        parts.append(rows.take(np.delete(np.arange(len(rows)), gone)))
        parts.append(merge.inherit(heirs[heirs >= 0], rows.take(gone[heirs >= 0])))
    assert not merge.misses_rows
    return Counter(tuple(row.values())[:-1] for part in parts for row in part.to_pylist())


ALL_SENT = (False, False)
steps = st.tuples(st.sampled_from("iiuuumdt"), keys, keys, values, st.tuples(st.booleans(), st.booleans()))


@settings(max_examples=300)
@given(st.dictionaries(keys, values), st.lists(steps, min_size=1, max_size=25))
def test_with_a_key(rows, plays):
    stored, changes = [key + value for key, value in rows.items()], []
    for kind, key, other, value, skips in plays:
        if kind == "t":
            rows.clear()
            changes.append((Op.TRUNCATE, (None,) * 4, ALL_SENT))
        elif key not in rows:
            rows[key] = value
            changes.append((Op.INSERT, key + value, ALL_SENT))
        elif kind == "d":
            del rows[key]
            changes.append((Op.DELETE, (*key, None, None), ALL_SENT))
        else:
            new_key = other if kind == "m" and other not in rows else key
            changes += [(Op.BEFORE, (*key, None, None), ALL_SENT)] if new_key != key else []
            rows[new_key] = tuple(
                old if skip else new for old, new, skip in zip(rows.pop(key), value, skips, strict=True)
            )
            changes.append(
                (Op.UPDATE, (*new_key, *(None if skip else new for new, skip in zip(value, skips, strict=True))), skips)
            )
    assert merged(stored, changes, Shape(COLUMNS, key=(2, 3))) == Counter(key + value for key, value in rows.items())


@given(st.lists(values), st.lists(st.tuples(st.booleans(), values), min_size=1))
def test_without_a_key(initial, plays):
    stored = [(0, 0, *value) for value in initial]
    rows, changes = Counter(stored), []
    for removes, value in plays:
        row = (0, 0, *value)
        changes.append((Op.DELETE if removes and rows[row] else Op.INSERT, row, ALL_SENT))
        rows[row] += 1 if changes[-1][0] is Op.INSERT else -1
    assert merged(stored, changes, Shape(COLUMNS)) == +rows
