from itertools import accumulate

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from headrace.sources.mysql.packets import find_edges, guess_events, guess_rows
from headrace.sources.wire import SPARE_BYTES, Wire


def framed(payloads):
    return [len(each).to_bytes(3, "little") + bytes([number % 256]) + each for number, each in enumerate(payloads)]


PLAIN = st.lists(st.sampled_from(b"\0\1\2\5a"), min_size=1, max_size=30).map(bytes)
# Values may hold what looks like packets.
PAYLOADS = PLAIN | st.lists(PLAIN, min_size=1).map(lambda inner: b"".join(framed(inner)))


@given(
    st.lists(PAYLOADS, min_size=1),
    st.integers(0, 40),
    st.sampled_from([guess_rows, guess_events, lambda data: np.ones(max(len(data) - 4, 0), bool)]),
)
def test_packets_are_found_whatever_is_guessed(payloads, missing, guess):
    packets = framed(payloads)
    data = b"".join(packets)
    filled = max(len(data) - missing, len(packets[0]))
    expected = [edge for edge in accumulate(map(len, packets), initial=0) if edge <= filled]
    assert find_edges(Wire(data[:filled] + bytes(SPARE_BYTES)), filled, guess).tolist() == expected
