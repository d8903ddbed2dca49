"""The search for a preview's length, and the weight of attributes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from burr_core import action
from burr_otel.payload.fit.budget import ENTRY_OVERHEAD, NUMBER_SIZE, otlp_size
from burr_otel.payload.fit.previews import NoRoom, good_fit, largest_fit
from tests.support import looping, patch_of, steps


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

    found = good_fit(make, len(sizes) - 1, room)
    fitting = [n for n, size in enumerate(sizes) if size <= room]
    assert len(tried) <= 14
    assert largest_fit(make, len(sizes) - 1, room) == max(fitting, default=None)
    if not fitting:
        assert found is None
    else:
        assert found in fitting
        assert found == fitting[-1] or room - sizes[found] < (room - sizes[0]) / 8


def test_texts_weigh_their_bytes_as_they_are_exported():
    attributes = {"é": "中\ud83d", "b": ("\ude00", "xy"), "c": 1.5}
    texts = 2 + (3 + 6) + 1 + (6 + 2) + 1
    assert otlp_size(attributes) == texts + 2 * 4 + NUMBER_SIZE + 3 * ENTRY_OVERHEAD


def test_new_values_stay_whole_though_the_shortest_old_ones_do_not_fit(burr_spans):
    before = {f"k{n}": [1] for n in range(80)} | {"text": "old " * 3000}
    after = {f"k{n}": 0 for n in range(80)} | {"text": "new words " * 60}
    values = iter((before, after))
    write = action([], list(after))(lambda state: state.update(**next(values)))
    hook = burr_spans.hook(max_bytes=8192, max_step_bytes=0)
    steps(looping(write, state=before, hooks=[hook]).build(), 2)
    assert {op["path"][1:]: op["value"] for op in patch_of(burr_spans.steps[-1])} == after
