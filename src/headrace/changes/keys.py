"""Matching rows on their exact key."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace.changes.rescued import read_rescues, rescued_column

Indexes = NDArray[np.int64]
_LONGEST_TABLE = 1 << 24
_FEW_KEYS = 2000


class KeyIndex:
    """Numbers the distinct keys of some rows from 0, and finds those keys among other rows.

    Rows come as the key's columns followed by `_rescued`, since two keys that round to one value differ only there.
    """

    def __init__(self, rows: pa.Table) -> None:
        self.schema = rows.schema
        self._steps: list[tuple[_Values, _Values | None]] = []
        self.codes: Indexes = np.zeros(len(rows), np.int64)
        self.size = 1
        for values in _comparable(rows):
            distinct, codes = _encode(values)
            pairs = None
            if self.size > 1 and len(distinct) > 1:
                # Numbered afresh at each column, so that the codes of a wide key cannot overflow.
                pairs, codes = _encode(pa.array(self.codes * len(distinct) + codes))
            if len(distinct) > 1:
                self.codes, self.size = codes, len(pairs or distinct)
            self._steps.append((distinct, pairs))
        self._columns = rows.columns[:-1]

    @property
    def rows_worth_a_search(self) -> int:
        """How many rows `find` should get at once."""
        return 4 * sum(len(values) for step in self._steps for values in step if isinstance(values, _Hashed))

    def find(self, rows: pa.Table) -> tuple[Indexes, Indexes]:
        """The indexes of the rows that have one of the keys, and the code of each."""
        first, *others = _comparable(rows)
        found, codes = self._steps[0][0].find(first)
        for values, (distinct, pairs) in zip(others, self._steps[1:], strict=True):
            if values.null_count == len(values):  # As `_rescued` mostly is. One search serves for all rows.
                is_known, code = distinct.find(values.slice(0, 1))
                hits, value_codes = np.arange(len(found) * len(is_known)), np.repeat(code, len(found))
            else:
                hits, value_codes = distinct.find(values if len(found) == len(rows) else values.take(found))
            found, codes = found[hits], codes[hits]
            if pairs:
                hits, codes = pairs.find(pa.array(codes * len(distinct) + value_codes))
                found = found[hits]
            elif len(distinct) > 1:
                codes = value_codes
        return found, codes

    def may_overlap(self, bounds: Sequence[tuple[object, object] | None]) -> bool:
        """Whether any key lies within the lowest and highest value that each of a file's key columns has."""
        for values, bound in zip(self._columns, bounds, strict=True):
            if bound and not values.null_count:
                low, high = (pa.scalar(value, values.type) for value in bound)
                # Where there are many keys, a few of them mostly settle it.
                parts = (values.slice(0, _FEW_KEYS), values.slice(_FEW_KEYS))
                if not any(
                    pc.any(pc.and_(pc.greater_equal(part, low), pc.less_equal(part, high))).as_py() for part in parts
                ):
                    return False
        return True


class _Values(Protocol):
    """Distinct values, NULL among them, each with a code."""

    def __len__(self) -> int: ...

    def find(self, values: pa.Array) -> tuple[Indexes, Indexes]:
        """The indexes of those values that are among these, and their codes."""


def _encode(values: pa.Array) -> tuple[_Values, Indexes]:
    if pa.types.is_integer(values.type) and len(values) and not values.null_count:
        numbers = values.to_numpy()
        if int(numbers.max()) - int(numbers.min()) < _LONGEST_TABLE:
            table = _Table(numbers)
            return table, table.find(values)[1]
    encoded = values.dictionary_encode(null_encoding="encode")
    return _Hashed(encoded.dictionary), encoded.indices.to_numpy().astype(np.int64)


class _Table:
    """Numbers that lie close enough to index a table, as most keys do."""

    def __init__(self, numbers: NDArray[np.integer]) -> None:
        self._low = int(numbers.min())
        places = numbers.astype(np.int64) - self._low
        # Each code plus one, and 0 in between. The last place stands for all numbers outside the range.
        self._codes = np.zeros(places.max() + 2, np.int32)
        self._codes[places] = rows = np.arange(len(places), dtype=np.int32)
        distinct = places[self._codes.take(places) == rows]
        self._codes[distinct] = rows[: len(distinct)] + 1
        self._size = len(distinct)

    def __len__(self) -> int:
        return self._size

    def find(self, values: pa.Array) -> tuple[Indexes, Indexes]:
        # A number below the range wraps around to one above it.
        places = np.subtract(
            (values.fill_null(0) if values.null_count else values).to_numpy(), self._low, dtype=np.int64
        ).view(np.uint64)
        codes = self._codes.take(np.minimum(places, len(self._codes) - 1, out=places).view(np.int64))
        if values.null_count:
            codes *= values.is_valid().to_numpy(zero_copy_only=False)
        hits = np.flatnonzero(codes != 0)
        return hits, codes.take(hits).astype(np.int64) - 1


class _Hashed:
    """Arrow hashes these anew at each `find`, so it pays to ask about many values at once."""

    def __init__(self, distinct: pa.Array) -> None:
        self._distinct = distinct

    def __len__(self) -> int:
        return len(self._distinct)

    def find(self, values: pa.Array) -> tuple[Indexes, Indexes]:
        codes = pc.index_in(values, self._distinct)
        return pc.indices_nonzero(codes.is_valid()).to_numpy().view(np.int64), codes.drop_null().to_numpy().astype(
            np.int64
        )


def _comparable(rows: pa.Table) -> list[pa.Array]:
    names = set(rows.column_names[:-1])
    rescues = {
        row: {name: text for name, text in texts.items() if name in names}
        for row, texts in read_rescues(rows.columns[-1]).items()
    }
    return [
        *(
            _hashable(values.chunk(0) if values.num_chunks == 1 else values.combine_chunks())
            for values in rows.columns[:-1]
        ),
        rescued_column(rescues, len(rows)),
    ]


def _hashable(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        # By their bits, so that NaN equals itself and the two zeros differ.
        return values.view(pa.int64() if values.type == pa.float64() else pa.int32())
    if pa.types.is_temporal(values.type):
        return values.view(pa.int64() if values.type.bit_width == 64 else pa.int32())
    if pa.types.is_list(values.type):
        return pa.array(map(repr, values.to_pylist()), pa.string())
    return values
