"""Whatever the text, the value is exact or the text is rescued."""

import json
from datetime import UTC
from decimal import Decimal

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from headrace.changes.convert import convert_rows
from headrace.model.shape import Column, Shape


def convert(texts, lake_type, natural_type=None):
    shape = Shape((Column(2, "v", lake_type, "1", "v", natural_type or lake_type),))
    rows = convert_rows(shape, [pa.array(texts, pa.string())], len(texts)).to_pylist()
    return [(row["v"], json.loads(row["_rescued"] or "{}").get("v")) for row in rows]


numbers = st.from_regex(r"-?(0|[1-9][0-9]{0,45})(\.[0-9]{1,45})?|NaN|-?Infinity", fullmatch=True)


@given(st.lists(st.none() | numbers), st.integers(1, 38), st.integers(0, 38))
def test_a_decimal_is_exact_or_rescued_and_never_far_off(texts, precision, scale):
    scale = min(scale, precision)
    for text, (value, rescued) in zip(texts, convert(texts, f"decimal({precision},{scale})"), strict=True):
        is_exact = text is None or (value is not None and value == Decimal(text))
        assert rescued == (None if is_exact else text)
        assert value is None or abs(value - Decimal(text)) <= Decimal(10) ** -scale


@given(st.lists(st.none() | st.datetimes()))
def test_timestamps_keep_every_microsecond_with_or_without_an_odd_neighbour(moments):
    texts = [moment and f"{moment.isoformat(' ')}+00" for moment in moments]
    expected = [(moment and moment.replace(tzinfo=UTC), None) for moment in moments]
    assert convert(texts, "timestamptz") == expected
    assert convert([*texts, "infinity"], "timestamptz")[:-1] == expected


@given(st.lists(st.floats()))
def test_floats_keep_every_bit(values):
    texts = [repr(value).replace("inf", "Infinity").replace("nan", "NaN") for value in values]
    assert [(repr(value), rescued) for value, rescued in convert(texts, "double")] == [(repr(v), None) for v in values]


@given(st.lists(st.none() | st.binary()))
def test_bytes_come_back_from_hex(values):
    texts = [None if value is None else f"\\x{value.hex()}" for value in values]
    assert convert(texts, "binary") == [(value, None) for value in values]


@given(st.lists(st.none() | st.lists(st.none() | st.text('ab ,{}"\\NUL\n'))))
def test_array_elements_come_back_from_their_literal(arrays):
    def element(text):
        if text is None or (text.isalpha() and text != "NULL"):
            return text or "NULL"
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    texts = [None if array is None else "{" + ",".join(map(element, array)) + "}" for array in arrays]
    assert convert(texts, "list<string>") == [(array, None) for array in arrays]


@given(
    st.lists(st.text() | numbers), st.sampled_from(["int", "long", "double", "date", "time", "timestamp", "boolean"])
)
def test_no_text_is_lost_under_a_type_override(texts, lake_type):
    for text, (value, rescued) in zip(texts, convert(texts, lake_type, "string"), strict=True):
        assert rescued == text or (rescued is None and value is not None)
        if lake_type in ("int", "long") and rescued is None and text not in "tf":
            assert value == Decimal(text)
