from struct import pack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.changes.batch import Op
from headrace.model.errors import HeadraceError
from headrace.sources.postgres.copy_text import parse
from headrace.sources.postgres.pgoutput import Messages
from headrace.sources.postgres.snapshot import Snapshot

texts = st.none() | st.text('a\\N.\t\n\r\b"é\ufeffn')
ESCAPES = str.maketrans({"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\b": "\\b"})
UNCHANGED = object()


@given(st.integers(1, 3).flatmap(lambda width: st.lists(st.tuples(*[texts] * width), min_size=1)))
def test_copy_text_gives_back_every_value(rows):
    lines = "".join(
        "\t".join("\\N" if value is None else value.translate(ESCAPES) for value in row) + "\n" for row in rows
    )
    columns = parse(f"\n{lines}".encode(), len(rows[0]))
    assert list(zip(*(column.to_pylist() for column in columns), strict=True)) == rows


def tuple_data(row):
    cells = (
        b"n" if v is None else b"u" if v is UNCHANGED else b"t" + pack(">i", len(v.encode())) + v.encode() for v in row
    )
    return pack(">h", len(row)) + b"".join(cells)


def messages(*encoded):
    return Messages(b"".join(encoded) + bytes(8), np.cumsum([0, *map(len, encoded[:-1])]))


rows = st.tuples(*[texts | st.just(UNCHANGED)] * 3)


@given(st.lists(st.tuples(st.sampled_from(["IN", "UN", "UK", "UO", "DK", "DO"]), rows, rows), min_size=1))
def test_pgoutput_rows_are_decoded_in_order(changes):
    encoded, expected = [], []
    for (kind, part), first, second in changes:
        has_two = kind == "U" and part != "N"
        encoded.append(
            kind.encode() + bytes(4) + part.encode() + tuple_data(first) + (b"N" + tuple_data(second)) * has_two
        )
        op = {"I": Op.INSERT, "U": Op.UPDATE, "D": Op.DELETE}[kind]
        expected += [(Op.BEFORE, first), (op, second)] if has_two else [(op, first)]
    found = messages(*encoded).tuples(np.arange(len(encoded)), 3, {0, 1, 2})

    def cell(row, column):
        return (
            UNCHANGED
            if column in found.unchanged and found.unchanged[column][row]
            else found.texts[column][row].as_py()
        )

    assert [(op, tuple(cell(row, column) for column in range(3))) for row, op in enumerate(found.ops)] == expected


def test_an_unknown_message_is_never_skipped():
    with pytest.raises(HeadraceError, match="unknown kind 'Z'"):
        messages(b"Z0000")


def test_a_snapshot_sees_across_the_wraparound_of_transaction_ids():
    snapshot = Snapshot.parse(f"{2**32 - 3}:{2**32 + 5}:{2**32 - 3},{2**32 + 3}")
    assert snapshot.sees(np.array([2**32 - 4, 2**32 - 3, 3, 4, 5])).tolist() == [True, False, False, True, False]
