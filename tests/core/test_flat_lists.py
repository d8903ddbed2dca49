"""Histories and embeddings take quick ways, which must miss nothing that a walk would see."""

import copy
import json
from collections import OrderedDict

import pytest

from burr_core import State, serde
from burr_core.persistence import SQLitePersister
from burr_core.serde.placeholders import MAX_NODES, OPAQUE
from burr_core.state.copies import own_copy
from burr_core.state.diff import MAX_DEPTH, ChangeTracker
from burr_core.state.json_diff import JsonTracker
from burr_core.state.mirror import Opaque
from tests.core.conformance import ready, save
from tests.fixtures.stored import Colour

NAN, SPLIT_PAIR = float("nan"), "\ud83d" + "\ude00"


class Text(str):
    def __repr__(self):
        return f"Text({str(self)!r})"


def history(last):
    return [*({"role": "user", "content": f"é {n}"} for n in range(8)), last]


def vector(last):
    return [*(n + 0.1 for n in range(8)), last]


LEAVES = [1, 1.0, True, 0.0, -0.0, NAN, float("inf"), 2**20_000, None, "red", Text("red")]
LEAVES += [Colour.RED, SPLIT_PAIR, "\U0001f600", "\ud83d", [1], [1.0], (1,)]
ROWS = [{"role": "user", "content": leaf} for leaf in LEAVES]
ROWS += [
    {"content": "red", "role": "user"},
    {Text("role"): "user", "content": "red"},
    OrderedDict(role="user", content="red"),
    {"role": "user"},
    {},
    *({key: "py.tuple"} for key in (serde.KEY, 1, "1", SPLIT_PAIR)),
]
FAMILIES = {
    "history": [history(row) for row in ROWS],
    "vector": [vector(leaf) for leaf in LEAVES],
    "vectors": [[vector(0.5), vector(leaf)] for leaf in LEAVES],
    "the same cells in other rows": [[{"a": "x", "b": "y"}, {}], [{"a": "x"}, {"b": "y"}]],
}
families = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def spelled(value):
    """With the types, the order and the characters that `==` and `repr` hide."""
    if isinstance(value, dict):
        return type(value), [spelled(pair) for pair in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(spelled, value))
    return type(value), hex(value) if type(value) is int else ascii(value)


@families
def test_each_is_stored_as_its_items_are_and_comes_back(family):
    for value in family:
        data = serde.serialize(value)
        assert spelled(data) == spelled([serde.serialize(item) for item in value])
        assert spelled(serde.deserialize(json.loads(json.dumps(data)))) == spelled(value)


@families
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_compact_save_sees_an_edit_in_place_from_each_to_each(family, is_loaded):
    store, step = ready(SQLitePersister(":memory:", compact=True)), 0
    for before in family:
        for after in family:
            items = copy.deepcopy(before)
            save(store, "app", step := step + 1, items=items)
            if is_loaded:
                items = store.load(None, "app")["state"]["items"]
            if type(items[-1]) is type(after[-1]) is dict:
                for row, wanted in zip(items[-2:], after[-2:], strict=True):
                    row.clear()
                    row.update(copy.deepcopy(wanted))
            elif type(items[-1]) is type(after[-1]) is list:
                items[-1][:] = copy.deepcopy(after[-1])
            else:
                items[-1] = copy.deepcopy(after[-1])
            save(store, "app", step := step + 1, items=items)
            assert spelled(store.load(None, "app", step)["state"]["items"]) == spelled(after)
            store.delete(None, "app")


def test_equal_floats_that_are_other_objects_are_no_change():
    tracker, vectors = JsonTracker({}), [vector(-0.0), vector(NAN), vector(0.0)]
    tracker.update({"vectors": vectors})
    assert tracker.update({"vectors": json.loads(json.dumps(vectors))}) == []


@pytest.mark.parametrize(
    "copied",
    [own_copy, State.deserialize, lambda values: State(values).serialize()],
    ids=["undo", "load", "save"],
)
def test_a_copy_shares_no_container(copied):
    values = {"flat": history({"a": "x"}), "deep": history({"a": [1]}), "vector": vector(0.5)}
    values["one"] = {"a": 1}
    expected, made = copy.deepcopy(values), copied(values)
    for container in (values["deep"][-1]["a"], values["flat"][0], *values.values()):
        container.clear()
    assert made == expected


@pytest.mark.parametrize(("before", "after"), [(1, True), (1, 1.0), (0.0, -0.0), ("a", "b")])
def test_a_span_sees_an_edit_in_place(before, after):
    tracker = ChangeTracker(lambda value: OPAQUE)
    values = {"history": history({"n": before}), "items": ["a", None, before]}
    tracker.update(values)
    values["history"][-1]["n"] = values["items"][-1] = after
    assert [change.path for change in tracker.update(values)] == [("history", 8, "n"), ("items", 2)]


def test_a_history_counts_toward_the_limits():
    nested = [{"a": "x"}]
    for _ in range(MAX_DEPTH - 1):
        nested = [nested]
    large = [{"a": "x", "b": "y"}] * (MAX_NODES // 3 + 1)
    tracker = ChangeTracker(lambda value: OPAQUE)
    tracker.update({"nested": nested, "large": large, "fits": large[1:]})
    innermost = tracker.mirror_of("nested")
    while type(innermost) is list:
        innermost = innermost[0]
    assert type(innermost) is type(tracker.mirror_of("large")) is Opaque
    assert tracker.mirror_of("fits") == large[1:]
