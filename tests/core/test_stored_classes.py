"""Records, subclasses and errors in a checkpoint, and what happens when their classes change."""

import dataclasses
import json
import os
import shutil
import sys
import textwrap
import threading
import types

import pydantic
import pytest

from burr_core import State, action, serde
from burr_core.errors import ErrorStandIn, SerdeError
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.persistence import SQLitePersister
from tests.core.test_serde import round_trip
from tests.fixtures import stored_records
from tests.fixtures.stored import assert_same
from tests.fixtures.stored_records import Box, Declined, Line, Page, Sku, Verdict
from tests.support import ROOT, count, looping, rows, run, run_python, visible


@pytest.mark.parametrize("name", stored_records.values())
def test_a_value_comes_back_as_it_was(name):
    value = stored_records.values()[name]
    assert_same({name: round_trip(value)}, {name: value})


def test_the_stored_fixture_still_opens(tmp_path):
    with SQLitePersister(shutil.copy(ROOT / "tests/fixtures/records_v1.sqlite", tmp_path)) as store:
        state = visible(store.load(None, "app")["state"])
        assert_same(state, stored_records.values())
        assert repr(store.load(None, "verbatim")["state"]["odd"]) == repr(["\0", 1e16, -0.0])
    assert state["secrets"][0].get_secret_value() == "a" and state["errors"][0].code == 7
    assert hash(state["records"].sku) == hash(Sku("1", (2,))) and state["post init"].text == "5c"


class Keys(dict):
    def __init__(self, **items):
        super().__init__(**items)
        self.__dict__ = self


def test_a_dict_that_is_its_own_attributes():
    loaded = round_trip(Keys(a=1))
    loaded.b = 2
    assert loaded == {"a": 1, "b": 2}


def caught(fail):
    try:
        fail()
    except Exception as error:
        return error


def test_an_error_keeps_what_can_be_stored_or_else_its_name_and_message():
    declined = Declined(code=7)
    declined.connection = threading.Lock()
    assert vars(round_trip(declined)) == {"code": 7}
    assert round_trip(caught(lambda: json.loads("{"))).pos == 1
    for error in (caught(lambda: Verdict(ok="maybe")), type("Local", (Exception,), {})("no")):
        loaded = round_trip(error)
        assert type(loaded) is ErrorStandIn
        assert (loaded.type_name, loaded.message) == (type(error).__name__, str(error))


@dataclasses.dataclass
class Job:
    culprit: object


class Handle:
    pass


@pytest.mark.parametrize(
    ("hold", "path"),
    [
        (lambda lock: [Job(lock)], "jobs[0].culprit"),
        (lambda lock: {"a": (1, Box(item=lock))}, "jobs['a'][1].item"),
        (lambda lock: Line(Sku("1"), [lock]), "jobs.notes[0]"),
    ],
)
def test_a_refusal_names_the_path(hold, path):
    with pytest.raises(SerdeError) as refusal:
        round_trip(hold(threading.Lock()), "jobs")
    assert f"(lock) at {path}:" in str(refusal.value)


def test_the_advice_of_a_refusal_works():
    with pytest.raises(SerdeError, match="register a serde for Handle"):
        round_trip([Job(Box(item=Handle()))])
    serde.serialize.register(Handle)(lambda value, **_: {serde.KEY: "handle"})
    serde.deserializer.register("handle")(lambda row, **_: Handle())
    assert type(round_trip([Job(Box(item=Handle()))])[0].culprit.item) is Handle


@pytest.mark.parametrize(
    ("value", "edit"),
    [
        (Page([[]], "a"), lambda page: (page[0].append(1), setattr(page, "cursor", "b"))),
        (Line(Sku("1")), lambda line: line.notes.append(1)),
        (types.SimpleNamespace(a=[]), lambda space: space.a.append(1)),
    ],
    ids=["subclass", "record", "namespace"],
)
def test_a_failed_steps_edits_in_place_are_not_stored(store, value, edit):
    @action([], [])
    def work(state):
        edit(state["value"])
        raise KeyError

    with pytest.raises(KeyError):
        looping(work, store, state={"value": value}).build().step()
    assert repr(rows(store)[0][2]["value"]) == repr(round_trip(value)) and "1]" not in repr(value)


HEADER = """
import dataclasses, enum, typing, attrs, msgspec, pydantic
from pydantic import AliasChoices, Field
"""
KINDS = {
    "model": "class Order(pydantic.BaseModel):",
    "dataclass": "@dataclasses.dataclass\nclass Order:",
    "with post init": "@dataclasses.dataclass\nclass Order:\n    def __post_init__(self): pass",
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Order:",
    "slots": "@dataclasses.dataclass(slots=True)\nclass Order:",
    "attrs": "@attrs.define\nclass Order:",
    "msgspec with post init": "class Order(msgspec.Struct, frozen=True):\n"
    "    def __post_init__(self): assert self.cost",
    "msgspec": "class Order(msgspec.Struct):",
    "named tuple": "class Order(typing.NamedTuple):",
}


@pytest.fixture
def deploy(monkeypatch):
    """Makes the module `shop` anew, with this class."""

    def define(head, *lines):
        monkeypatch.setitem(sys.modules, "shop", module := types.ModuleType("shop"))
        exec(HEADER + "\n    ".join([head, *lines]), vars(module))
        return module.Order

    return define


@pytest.mark.parametrize("head", KINDS.values(), ids=KINDS)
def test_a_changed_class_loads_correctly_or_fails_by_name(deploy, head):
    old = deploy(head, "cost: int = 0", "note: str = ''")(cost=5, note="gift")
    row = State({"order": old}).serialize()

    order = deploy(head, "note: str = ''", "cost: int = 0", "added: tuple = (1,)")
    assert State.deserialize(row)["order"] == order(cost=5, note="gift")

    deploy(head, "added: int", "cost: int = 0", "note: str = ''")
    with pytest.raises(SerdeError, match="added"):
        State.deserialize(row)

    deploy(head, "price: int = 0", "note: str = ''")
    with pytest.raises(SerdeError, match="cost"):
        State.deserialize(row)

    deploy(head, "cost: int = 0")
    if "slots" in head or not ("dataclass" in head or "BaseModel" in head):
        with pytest.raises(SerdeError, match="note"):
            State.deserialize(row)
    else:
        again = State.deserialize(row).serialize()
        deploy(head, "cost: int = 0", "added: int = 1")
        assert State.deserialize(again)["order"].note == "gift"


@pytest.mark.parametrize("kind", ["model", "pydantic dataclass"])
def test_a_field_renamed_with_alias_choices_keeps_its_value(deploy, kind):
    row = serde.serialize(deploy(KINDS[kind], "cost: int = 0")(cost=5))
    order = deploy(KINDS[kind], "price: int = Field(0, validation_alias=AliasChoices('cost'))")
    assert vars(serde.deserialize(row)) == vars(order(cost=5)) == {"price": 5}


def test_a_model_may_gain_private_attributes_and_declare_an_extra(deploy):
    head = "class Order(pydantic.BaseModel, extra='allow'):"
    row = serde.serialize(deploy(head, "pass")(coupon="A"))
    order = deploy(KINDS["model"], "coupon: str = ''", "_seen: list = pydantic.PrivateAttr([1])")
    loaded = serde.deserialize(row)
    assert loaded == order(coupon="A") and loaded._seen == [1]
    assert loaded.model_dump(exclude_unset=True) == {"coupon": "A"}


def test_flags_that_are_numbered_anew(deploy):
    head = "class Order(enum.Flag):"
    row = serde.serialize(deploy(head, "PAID = enum.auto()").PAID)
    order = deploy(head, "NEW = enum.auto()", "PAID = enum.auto()")
    assert serde.deserialize(row) is order.PAID


def test_an_instance_of_a_class_that_was_defined_again(deploy):
    stale = deploy(KINDS["model"], "cost: int")(cost=5)
    order = deploy(KINDS["model"], "cost: int")
    assert round_trip(stale) == order(cost=5)
    deploy(KINDS["model"], "price: int")
    with pytest.raises(SerdeError, match="another class with other fields"):
        round_trip(stale)


def test_a_generic_model_is_the_users_class_in_a_new_process(tmp_path):
    new = serde.serialize(Box[Verdict](item=Verdict(ok=True)))
    old = {key: new[key] for key in new if key != "args"} | {"cls": new["cls"] + "[Verdict]"}
    code = f"""
        from burr_core.serde import deserialize
        from tests.fixtures.stored_records import Box, Verdict
        old, new = deserialize([{old!r}, {new!r}])
        assert type(new) is Box[Verdict] and old == new == Box(item=Verdict(ok=True))
    """
    run_python(code, tmp_path)


def test_a_class_of_a_script_loads_when_the_script_is_imported_and_the_other_way(tmp_path):
    agent = """
        import dataclasses, json, sys
        from burr_core import serde

        @dataclasses.dataclass
        class Order:
            cost: int

        def main(rows):
            assert all(serde.deserialize(json.loads(row)) == Order(5) for row in rows)
            print(json.dumps(serde.serialize(Order(5))))

        if __name__ == "__main__":
            main(sys.argv[1:])
    """
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/agent.py").write_text(textwrap.dedent(agent))
    from_script = run([sys.executable, "shop/agent.py"], tmp_path).stdout
    released = from_script.replace("@agent", "")
    importing = "import sys, shop.agent\nshop.agent.main(sys.argv[1:])"
    from_module = run_python(importing, tmp_path, from_script, released).stdout
    assert "__main__:Order" in released and "shop.agent:Order" in from_module
    run([sys.executable, "shop/agent.py", from_module, released], tmp_path)


def test_a_stored_secret_is_still_not_exported(burr_spans, store):
    state = {"n": 0, "word": pydantic.SecretStr("private"), "line": Line(Sku("1"))}
    looping(store=store, state=state, hooks=[burr_spans.hook()]).build().step()
    edits = burr_spans.steps[0].attributes["burr.state.edits"]
    assert "private" not in edits and '{"code":"sku-1","sizes":[]}' in edits


class Several(dict):
    def __setitem__(self, key, value):
        self.setdefault(key, []).append(value)


class Summed(list):
    total = 0

    def append(self, item):
        self.total += item
        super().append(item)


def test_a_resume_runs_no_override_of_a_subclass(store):
    several, summed = Several(), Summed()
    several["a"] = 1
    summed.append(3)
    looping(count, store, state={"n": 0, "all": [several, summed, Keys(a=1)]}).build().step()
    several, summed, keys = looping(count, store).build().state["all"]
    keys.a = 2
    assert (several, summed, summed.total, keys) == ({"a": [1]}, [3], 3, {"a": 2})


def test_without_a_store_a_subclass_or_a_record_is_shared():
    handles = {"n": 0, "cache": Keys(), "line": Line(Sku("1"))}
    state = looping(count, state=handles).build().step()[2]
    assert state["cache"] is handles["cache"] and state["line"] is handles["line"]


def test_an_older_row_that_may_hide_a_rename_opens_with_a_warning(deploy, caplog):
    deploy(KINDS["dataclass"], "count: int = 1")
    row = {serde.KEY: "py.dataclass", "cls": "shop:Order", "value": {"quantity": 7}}
    assert vars(serde.deserialize(row)) == {"count": 1, "quantity": 7}
    assert "['quantity']" in caplog.text


def test_an_error_of_a_class_that_is_not_imported_stands_in(deploy, monkeypatch):
    row = serde.serialize(deploy("class Order(Exception):", "pass")("late"))
    monkeypatch.delitem(sys.modules, "shop")
    assert str(serde.deserialize(row)) == "Order: late"


class Guarded:
    __slots__ = ("lock",)


@dataclasses.dataclass
class Account(Guarded):
    cents: int


MadeByALibrary = pydantic.create_model("MadeByALibrary", __module__="pydantic", ok=(bool, True))


def test_what_is_no_part_of_a_record_does_not_stop_its_save():
    account, verdict = Account(5), Verdict(ok=True).model_copy(update={"raw": object()})
    account.lock = threading.Lock()
    values = [account, verdict, MadeByALibrary()]
    assert list(map(repr, round_trip(values))) == list(map(repr, values))
    with pytest.raises(SerdeError, match="stat_result"):
        State({"a": os.stat(".")}).serialize()


def resumed(store, **options):
    return looping(count, store, **options).build().state


def save_order(store, order):
    looping(count, store, state={"n": 0, "orders": [order]}).build().step()


@pytest.mark.parametrize("kind", KINDS)
def test_a_field_of_another_type_is_converted_or_refused_by_name(deploy, store, kind):
    save_order(store, deploy(KINDS[kind], "cost: str", "tags: list[str]")(cost="3", tags=["1"]))
    order = deploy(KINDS[kind], "cost: int", "tags: list[int]")
    for load in (lambda: resumed(store), lambda: store.load(None, "app")["state"]):
        if kind in ("model", "pydantic dataclass"):
            assert load()["orders"] == [order(cost=3, tags=[1])]
        else:
            with pytest.raises(ValueError, match=r"Order\.(cost|tags) was stored as a"):
                load()


@pytest.mark.parametrize("kind", KINDS)
def test_migrate_gets_the_old_value_of_such_a_field_first(deploy, store, mode, kind):
    save_order(store, deploy(KINDS[kind], "cost: str")(cost="3 euros"))
    order = deploy(KINDS[kind], "cost: int")

    def migrate(state):
        return state.update(orders=[order(cost=int(state["orders"][0].cost.split()[0]))])

    app = mode.build(looping(count, mode.store(store), migrate=migrate))
    assert app.state["orders"] == [order(cost=3)]
    with pytest.raises(SerdeError, match=r"Order\.cost was stored as a str") as refusal:
        resumed(store, migrate=lambda state: state)
    assert "euros" not in str(refusal.value)


def test_a_conversion_shows_in_the_next_span(deploy, store, burr_spans):
    save_order(store, deploy(KINDS["model"], "cost: str")(cost="3"))
    deploy(KINDS["model"], "price: int = Field(validation_alias=AliasChoices('cost'))")
    looping(count, store, hooks=[burr_spans.hook()]).build().step()
    edit = {"op": "replace", "path": "/orders/0/price", "value": 3, "old": "3"}
    assert json.loads(burr_spans.steps[0].attributes["burr.state.edits"]) == [edit]


@pytest.mark.parametrize("kind", ["model", "dataclass"])
def test_a_value_that_never_fitted_its_unchanged_field_stays_as_it_is(deploy, store, kind):
    order = deploy(KINDS[kind], "cost: int", "note: str")(cost=3, note="")
    order.cost = "3"
    save_order(store, order)
    deploy(KINDS[kind], "cost: int", "note: str | None")
    assert resumed(store)["orders"][0].cost == "3"


def test_an_older_row_does_not_say_the_types_and_always_opens(deploy, caplog):
    old = deploy(KINDS["model"], "cost: str", "note: str", "items: list")
    row = serde.serialize(old(cost="3", note="gift", items=["a"]))
    del row["types"]
    deploy(KINDS["model"], "cost: int", "note: int", "items: list[int]")
    assert vars(serde.deserialize(row)) == {"cost": 3, "note": "gift", "items": ["a"]}
    assert ["Order.note" in message for message in caplog.messages] == [True]


def test_a_key_of_a_typed_state_that_became_a_number(deploy, store):
    looping(count, store, state={"n": 0, "qty": "3"}).build().step()
    typing = PydanticTypingSystem(deploy(KINDS["model"], "n: int", "qty: int"))
    assert looping(count, store).with_typing(typing).build().state["qty"] * 2 == 6
