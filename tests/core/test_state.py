import dataclasses
import threading

import pytest

from burr_core import State, serde
from burr_core.state import AppendFields, SetFields
from burr_core.state.copies import own_copy
from tests.fixtures.stored import Animal, Owner


def test_operations_leave_the_original_alone():
    given = {"items": [1], "n": 1, "old": 0}
    state = State(given)
    changed = (
        state.append(items=2)
        .extend(items=[3], new=[4])
        .increment(n=2, fresh=5)
        .wipe(delete=["old"])
    )
    given["n"] = 99
    assert changed == {"items": [1, 2, 3], "n": 3, "new": [4], "fresh": 5}
    assert state == {"items": [1], "n": 1, "old": 0}


def test_selecting_and_merging():
    state = State({"a": 1, "b": 2})
    assert state.wipe(keep=["a"]) == state.subset("a", "missing") == {"a": 1}
    assert state.merge(State({"b": 3})).update(self=4).data == {"a": 1, "b": 3, "self": 4}
    with pytest.raises(KeyError, match="missing"):
        state.subset("missing", ignore_missing=False)


@pytest.mark.parametrize("operation", ["append", "extend", "increment"])
def test_an_operation_on_the_wrong_type_names_the_key(operation):
    with pytest.raises(ValueError, match=r"'text'.*str"):
        getattr(State({"text": "x"}), operation)(text=1)


def test_a_users_delta_cannot_reach_the_old_state():
    class AppendInPlace(SetFields):
        def apply_mutate(self, inputs):
            inputs["items"].append(1)

    state = State({"items": []})
    assert state.apply_operation(AppendInPlace({"items": 1})) == {"items": [1]}
    assert state == {"items": []}


def test_a_delta_serializes():
    stored = AppendFields({"a": 1}).base_serialize()
    assert stored == {"name": "append", "operation": {"values": {"a": 1}}}
    assert AppendFields.deserialize(stored["operation"]) == AppendFields({"a": 1})


def test_own_copy_shares_handles_and_keeps_cycles():
    @dataclasses.dataclass
    class Box:
        items: list

    loop, lock, box = [], threading.Lock(), Box([1])
    loop.append(loop)
    copied = own_copy({"loop": loop, "held": ([lock],), "box": box}, records=True)
    assert copied["loop"][0] is copied["loop"] is not loop
    assert copied["held"][0][0] is lock
    assert copied["box"] == box and copied["box"].items is not box.items


def test_own_copy_reaches_into_records():
    class Basket:
        items = None

    serde.serialize.register(Basket)(lambda value, **_: {})
    base = dataclasses.make_dataclass("Base", ["items"], slots=True)
    records = [
        Basket(),
        dataclasses.make_dataclass("Derived", ["more"], bases=(base,), slots=True)([], 0),
        Owner(pet=Animal(bornOn="2020-01-02")),
    ]
    for record in records:
        record.items = []
        own_copy({"record": record}, records=True)["record"].items.append(1)
        assert record.items == []


def test_append_keeps_a_lists_type():
    class Items(list):
        pass

    assert type(State({"a": Items()}).append(a=1).extend(a=[2])["a"]) is Items
