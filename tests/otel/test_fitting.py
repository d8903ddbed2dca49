"""The search for a preview's length, and the weight of attributes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from burr_otel.payload.budget import ENTRY_OVERHEAD, NUMBER_SIZE, weigh
from burr_otel.payload.preview import NoRoom, largest_fit


@given(
    st.lists(st.sampled_from([0, 0, 1, 2, 3, 40, 900]), min_size=1, max_size=300),
    st.integers(0, 1500),
    st.booleans(),
)
def test_what_is_found_fits_and_is_the_largest_or_nearly_fills_the_room(growth, room, gives_up):
    sizes, tried = list(itertools.accumulate(growth)), []

    def make(n):
        tried.append(n)
        if gives_up and sizes[n] > room:
            raise NoRoom
        return "x" * sizes[n]

    found = largest_fit(make, len(sizes) - 1, room)
    fitting = [n for n, size in enumerate(sizes) if size <= room]
    assert len(tried) <= 14
    if not fitting:
        assert found is None
    else:
        assert found in fitting
        assert found == fitting[-1] or room - sizes[found] < (room - sizes[0]) / 8


def test_texts_weigh_their_bytes_as_they_are_exported():
    attributes = {"é": "中\ud83d", "b": ("\ude00", "xy"), "c": 1.5}
    texts = 2 + (3 + 6) + 1 + (6 + 2) + 1
    assert weigh(attributes) == texts + 2 * 4 + NUMBER_SIZE + 3 * ENTRY_OVERHEAD
