"""The engine finds a step's changes once. Undo, the stores and the spans must miss none."""

import copy
import dataclasses
import datetime
import threading

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage
from openai.types.chat import ChatCompletionMessage

from burr_core import ApplicationBuilder, Condition, action, serde
from burr_core.errors import StepLimitError
from burr_core.integrations.serde.pydantic import ModelCodec
from burr_core.lifecycle import PostRunStepHook
from burr_core.persistence import PersisterHook, SQLitePersister
from burr_core.serde.lookup import built_in_codec
from burr_core.serde.registered import RegisteredCodec
from burr_core.state.comparison import Comparison
from burr_core.state.frozen import freeze
from tests.core.conformance import ready
from tests.core.test_compact import ODD_KEYS, VALUES
from tests.core.test_flat_lists import LEAVES, ROWS, spelled
from tests.strategies import KEYS, edit_in_place
from tests.support import looping, patch_of, rows, steps


@pytest.fixture(params=[False, True], ids=["plain", "compact"])
def database(request, tmp_path):
    with ready(SQLitePersister(tmp_path / "db", compact=request.param)) as store:
        yield store


def stored_value(database, key):
    """Return a key of the newest checkpoint, as a worker with no cache loads it."""
    with database.copy() as reader:
        return reader.load(None, "app")["state"][key]


class Message(pydantic.BaseModel, extra="allow"):
    content: str = ""
    tags: list = []
    _note: int = 0


@dataclasses.dataclass(slots=True)
class Line:
    tags: list


@dataclasses.dataclass
class CopiesToItself:
    tags: list

    def __copy__(self):
        return self


@dataclasses.dataclass
class SharesItsDict:
    status: str

    def __getstate__(self):
        return self.__dict__

    def __setstate__(self, attributes):
        self.__dict__ = attributes


class Locked:
    def __init__(self, tags):
        self.tags, self.lock = tags, threading.Lock()


serde.serialize.register(Locked, lambda one, **_: {serde.KEY: "locked", "tags": one.tags})
serde.deserializer.register("locked")(lambda stored, **_: Locked(stored["tags"]))


def reply():
    call = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    return ChatCompletionMessage(role="assistant", tool_calls=[call])


EDITS = {
    "a field": (Message, lambda one: setattr(one, "content", "new")),
    "a field set to its default": (Message, lambda one: setattr(one, "content", "")),
    "a list in a model": (Message, lambda one: one.tags.append(1)),
    "an extra field": (Message, lambda one: setattr(one, "other", 1)),
    "a private attribute": (Message, lambda one: setattr(one, "_note", True)),
    "a tool call": (reply, lambda one: setattr(one.tool_calls[0].function, "name", "g")),
    "LangChain": (lambda: AIMessage("a"), lambda one: one.additional_kwargs.update(a=1)),
    "a slot": (lambda: Line([]), lambda one: one.tags.append(1)),
    "its own copy": (lambda: CopiesToItself([]), lambda one: one.tags.append(1)),
    "its own pickling": (lambda: SharesItsDict("a"), lambda one: setattr(one, "status", "b")),
    "a lock": (lambda: Locked([]), lambda one: one.tags.append(1)),
    "a tuple": (lambda: (1, []), lambda one: one[1].append(1)),
    "a set": (lambda: {"a"}, lambda one: one.add("b")),
    "an array": (lambda: np.zeros(2), lambda one: one.fill(1)),
    "bytes": (lambda: bytearray(b"a"), lambda one: one.append(1)),
    "a time": (
        lambda: [datetime.datetime(2020, 1, 1, 1, tzinfo=datetime.timezone.utc)],
        # The two times are equal, but they are in different zones.
        lambda one: one.append(
            one.pop().astimezone(datetime.timezone(datetime.timedelta(hours=1)))
        ),
    ),
}


@pytest.mark.parametrize("length", [2, 20])
@pytest.mark.parametrize(("make", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_inside_an_old_item_is_saved(database, make, edit, length):
    @action(["items"], ["items"])
    def work(state):
        if len(state["items"]) == length + 1:
            edit(state["items"][0])
        return state.append(items=make())

    app = looping(work, database, state={"items": [make() for _ in range(length)]}).build()
    app.run(halt_after=["work"])
    untouched = serde.serialize(app.state["items"][0])
    app.run(halt_after=["work"])
    assert serde.serialize(app.state["items"][0]) != untouched
    assert serde.serialize(stored_value(database, "items")) == serde.serialize(app.state["items"])


UNDONE = {
    name: pair
    for name, pair in EDITS.items()
    if name not in ("its own copy", "its own pickling", "a lock")
}


@pytest.mark.parametrize(("make", "edit"), UNDONE.values(), ids=UNDONE)
def test_an_edit_inside_an_old_item_is_undone(database, make, edit):
    work = action([], [])(lambda state: edit(state["items"][0]) or 1 / 0)
    app = looping(work, database, state={"items": [make(), make()]}).build()
    expected = serde.serialize(app.state["items"])
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            app.step()
        assert serde.serialize(app.state["items"]) == expected
        assert serde.serialize(stored_value(database, "items")) == expected


@settings(max_examples=150)
@given(st.data())
def test_both_tables_hold_each_state_of_an_app_that_edits_in_place(data):
    stores = [ready(SQLitePersister(":memory:", compact=one)) for one in (False, True)]
    expected = []

    @action(["values"], [])
    def work(state):
        before = repr(state["values"]), repr(state["items"])
        if data.draw(st.booleans()):
            edit_in_place(data, state["values"], VALUES, ODD_KEYS)
        if data.draw(st.booleans()):
            state["items"].append(copy.deepcopy(data.draw(VALUES)))
        if data.draw(st.integers(0, 3)) == 0:
            expected.append(before)
            raise ConnectionError
        expected.append((repr(state["values"]), repr(state["items"])))
        return state

    state = {"values": copy.deepcopy(data.draw(st.dictionaries(KEYS, VALUES))), "items": []}
    app = looping(work, stores[0], state=state, hooks=[PersisterHook(stores[1])]).build()
    for _ in range(3):
        with pytest.raises((ConnectionError, StepLimitError)):
            app.run(max_steps=3)
        edit_in_place(data, app.state["values"], VALUES, ODD_KEYS)
    for store in stores:
        saved = [(repr(state["values"]), repr(state["items"])) for _, _, state in rows(store)]
        assert saved == expected


@settings(max_examples=100)
@given(st.data())
def test_spans_have_the_same_changes_whether_or_not_the_app_saves(burr_spans, data):
    values = copy.deepcopy(data.draw(st.dictionaries(KEYS, VALUES)))
    items, states = [], []
    for _ in range(5):
        if data.draw(st.booleans()):
            edit_in_place(data, values, VALUES, ODD_KEYS)
        if data.draw(st.booleans()):
            items.append(copy.deepcopy(data.draw(VALUES)))
        elif items and data.draw(st.booleans()):
            items[0] = copy.deepcopy(data.draw(VALUES))
        states.append(copy.deepcopy({"values": values, "items": items}))

    @action(["items"], ["values"])
    def work(state):
        wanted = copy.deepcopy(states[state["__SEQUENCE_ID"]])
        state["items"][:] = wanted["items"]
        return state.update(values=wanted["values"])

    def diffs(store):
        burr_spans.clear()
        app = looping(work, store, state={"items": []}, hooks=[burr_spans.hook()]).build()
        with pytest.raises(StepLimitError):
            app.run(max_steps=len(states))
        return [step.attributes["burr.state.diff"] for step in burr_spans.steps]

    assert diffs(ready(SQLitePersister(":memory:", compact=True))) == diffs(None)


@pytest.mark.parametrize("length", [1, 30])
@pytest.mark.parametrize("family", [LEAVES, ROWS], ids=["leaves", "rows"])
def test_a_frozen_value_is_shared_only_if_nothing_has_changed(family, length):
    for before in family:
        for after in family:
            items = [copy.deepcopy(before) for _ in range(length)]
            frozen = freeze(items)
            items[-1] = copy.deepcopy(after)
            assert spelled(freeze(items, frozen) or items) == spelled(items)


def test_a_long_list_of_mixed_items_is_compared_exactly():
    items = [{"a": [1, {"b": 0.0}]}, [True], "text", None, 1.5] * 5
    for edited in ([{"a": [1, {"b": -0.0}]}], [{"a": [True, {"b": 0.0}]}], [{"a": [1], "b": 0.0}]):
        assert not Comparison().same(items, edited + copy.deepcopy(items[1:]))
    assert Comparison().same(items, copy.deepcopy(items))


def test_each_model_of_a_history_is_serialized_once_in_a_call(database, monkeypatch):
    work = action([], ["items"])(lambda state: state.append(items=Message(content="new")))
    steps(looping(work, database, state={"items": [Message() for _ in range(50)]}).build(), 1)
    serialized, store = [], ModelCodec.store
    monkeypatch.setattr(ModelCodec, "store", lambda *given: serialized.append(1) or store(*given))
    steps(looping(work, database).build(), 4)
    assert len(serialized) == 55


def test_undo_keeps_two_keys_sharing_an_object_only_if_they_did(database):
    @action(["a"], ["c"])
    def work(state):
        if state["c"] is state["a"]:
            return state.update(c=copy.deepcopy(state["a"]))
        raise ConnectionError

    shared = {"lines": []}
    app = looping(work, database, state=dict.fromkeys("abc", shared)).build()
    with pytest.raises(ConnectionError):
        app.run()
    assert app.state["a"] is app.state["b"] is not app.state["c"]


def test_a_value_that_contains_itself_is_undone():
    class Commits(PostRunStepHook):
        commits = True

        def post_run_step(self, **_):
            pass

    tree = {"children": []}
    tree["children"] += [{"parent": tree}, {"parent": tree}]
    work = action([], [])(lambda state: state["tree"]["children"].clear() or 1 / 0)
    app = looping(work, state={"tree": tree}, hooks=[Commits()]).build()
    with pytest.raises(ZeroDivisionError):
        app.step()
    assert app.state["tree"]["children"][1]["parent"] is app.state["tree"]


@pytest.mark.parametrize("is_in_place", [False, True])
@pytest.mark.parametrize("where", ["store", "hook"])
@pytest.mark.parametrize("compact", [False, True])
def test_a_subclass_that_changes_the_state_stores_what_it_passes_on(compact, where, is_in_place):
    def scrubbed(state):
        if not is_in_place:
            return state.update(items=["hidden"] * len(state["items"]))
        state["items"][:] = ["hidden"] * len(state["items"])
        return state

    class Store(SQLitePersister):
        def save(self, partition_key, app_id, sequence_id, position, state, status, **options):
            state = scrubbed(state) if where == "store" else state
            super().save(partition_key, app_id, sequence_id, position, state, status, **options)

    class Hook(PersisterHook):
        def post_run_step(self, *, state, **details):
            super().post_run_step(state=scrubbed(state), **details)

    store = ready((Store if where == "store" else SQLitePersister)(":memory:", compact=compact))
    hook = PersisterHook(store) if where == "store" else Hook(store)
    work = action([], ["items"])(lambda state: state.append(items="secret"))
    steps(looping(work, state={}, hooks=[hook]).build(), 2)
    assert rows(store)[-1][2] == {"items": ["hidden", "hidden"]}


class Scrubs(PostRunStepHook):
    def post_run_step(self, *, state, **_):
        state["items"][:] = [item.replace("078-05", "***") for item in state["items"]]


def test_a_span_has_the_state_as_a_later_hook_left_it(database, burr_spans):
    work = action([], ["items"])(lambda state: state.append(items="number 078-05"))
    hooks = [burr_spans.hook(), Scrubs()]
    steps(looping(work, database, state={"items": []}, hooks=hooks).build(), 2)
    assert "078-05" not in repr([dict(span.attributes) for span in burr_spans.finished])


@pytest.mark.parametrize("editor", ["hook", "condition"])
def test_a_failed_step_keeps_what_was_edited_since_the_step_before(database, editor):
    class Audits(PostRunStepHook):
        def post_run_step(self, *, state, exception, **_):
            if editor == "hook" and exception is None:
                state["audit"].append(1)

    def audits(state):
        state["audit"].append(1)
        return True

    builder = ApplicationBuilder().with_actions(
        first=action([], [])(lambda state: state), second=action([], [])(lambda state: 1 / 0)
    )
    if editor == "hook":
        builder.with_transitions(("first", "second")).with_hooks(Audits())
    else:
        builder.with_transitions(("first", "second", Condition.lmda(audits, ["audit"])))
    builder.with_state(audit=[]).with_entrypoint("first").with_identifiers(app_id="app")
    app = builder.with_state_persister(database).build()
    with pytest.raises(ZeroDivisionError):
        app.run()
    assert app.state["audit"] == stored_value(database, "audit") == [1]


@pytest.mark.parametrize("other", [None, np.zeros(1)], ids=["frozen", "with an array"])
@pytest.mark.parametrize("edited", ["log", "task"])
def test_undo_keeps_an_object_shared_whatever_the_step_edited(database, edited, other):
    @action(["plan"], ["plan", "current"])
    def work(state):
        plan = state["plan"]
        if "current" not in state:
            task = plan["tasks"][0]
            return state.update(plan=plan | {"current": task}, current=task)
        (plan["log"] if edited == "log" else plan["current"].tags).append("edit")
        raise ConnectionError

    state = {"plan": {"tasks": [Line([])], "log": []}, "other": other}
    app = looping(work, database, state=state).build()
    with pytest.raises(ConnectionError):
        app.run()
    plan = app.state["plan"]
    assert plan == {"tasks": [Line([])], "log": [], "current": Line([])}
    assert plan["tasks"][0] is plan["current"] is app.state["current"]


def test_a_state_from_a_checkpoint_does_not_bring_its_old_metadata(database, burr_spans):
    app = steps(looping(store=database, hooks=[burr_spans.hook()]).build(), 2)
    app.update_state(app.state.merge(database.load(None, "app", 0)["state"].subset("__CHECKPOINT")))
    app.step()
    assert stored_value(database, "__CHECKPOINT")["sequence_id"] == 2


def test_a_store_may_have_a_method_named_sync():
    class Store(SQLitePersister):
        def sync(self):
            pass

    store = ready(Store(":memory:"))
    steps(looping(store=store, state={"n": 0, "items": []}).build(), 1)
    assert rows(store)[0][2]["n"] == 1


def test_bytes_with_a_serializer_of_the_user_are_not_frozen(monkeypatch):
    assert freeze([b"a"]) == [b"a"]
    registered = RegisteredCodec(lambda value, **_: value.hex(), built_in_codec(bytes))
    monkeypatch.setattr("burr_core.state.frozen.codec_for", lambda cls: registered)
    assert freeze([b"a"]) is None


def test_a_span_adds_an_unchanged_value_again_when_its_key_has_moved(database, burr_spans):
    before, after = dict.fromkeys("abcde"), dict.fromkeys("bcdea")
    work = action([], ["order"])(lambda state: state.update(order=after))
    looping(work, database, state={"order": before}, hooks=[burr_spans.hook()]).build().step()
    assert [(one["op"], one["path"]) for one in patch_of(burr_spans.steps[0])] == [
        ("remove", "/order/a"),
        ("add", "/order/a"),
    ]


def test_a_subclass_of_a_scalar_is_not_frozen():
    assert freeze([type("Buffer", (bytearray,), {})()]) is None


def test_a_value_that_shares_its_children_is_not_unfolded():
    tree = [1]
    for _ in range(60):
        tree = [tree, tree]
    assert freeze(tree) is None


@pytest.mark.parametrize("kept_first", [0, 1])
def test_a_sliding_window_inside_a_dict_serializes_only_its_new_models(
    tmp_path, monkeypatch, burr_spans, kept_first
):
    @action(["chat"], ["chat"])
    def work(state):
        old = state["chat"]["messages"]
        new = Message(content=f"new {state['__SEQUENCE_ID']}")
        return state.update(chat={"messages": [*old[:kept_first], *old[kept_first + 2 :], new]})

    database = ready(SQLitePersister(tmp_path / "db", compact=True))
    state = {"chat": {"messages": [Message(content=str(n)) for n in range(50)]}}
    app = steps(looping(work, database, state=state, hooks=[burr_spans.hook()]).build(), 2)
    serialized, store = [], ModelCodec.store
    monkeypatch.setattr(ModelCodec, "store", lambda *given: serialized.append(1) or store(*given))
    steps(app, 3)
    assert len(serialized) == 3
    assert stored_value(database, "chat") == app.state["chat"]
    assert [(one["op"], one["path"]) for one in patch_of(burr_spans.steps[-1])] == [
        ("remove", f"/chat/messages/{kept_first + 1}"),
        ("remove", f"/chat/messages/{kept_first}"),
        ("add", "/chat/messages/-"),
    ]
