"""A list that grows is copied and compared item by item, and nothing escapes the comparison."""

import dataclasses
from unittest import mock

import pydantic
import pytest

from burr_core import ApplicationBuilder, Condition, action
from burr_core.persistence import SQLitePersister
from burr_otel.analysis import expressions, search
from burr_otel.history import recorded_values
from burr_otel.payload.redact.renderer import Renderer
from burr_otel.replay import replay
from tests.replay.recorded import again, record
from tests.support import looping

STEPS = 6


class Message(pydantic.BaseModel):
    n: int
    tags: list[str] = []


@dataclasses.dataclass(slots=True)
class Slotted:
    n: int


def appending(make_item, edit=lambda history: None, seen=None, has_result=False):
    @action(reads=["history"], writes=["history"])
    def work(state):
        history = state["history"]
        if seen is not None:
            seen.append(repr(history))
        if len(history) == 3:
            edit(history)
        state = state.append(history=make_item(len(history)))
        return ({"history": state["history"]} if has_result else {}), state

    return work


def as_dict(n):
    return {"n": n, "a": None, "b": None, "tags": []}


def as_model(n):
    return Message(n=n)


@pytest.fixture(params=["spans", "checkpoints"])
def store(request, tmp_path):
    if request.param == "spans":
        yield None
        return
    with SQLitePersister(tmp_path / "app.db", compact=True) as store:
        store.initialize()
        yield store


def recorded(work, store, times=STEPS):
    return record(work, {"history": []}, times=times, app={"store": store})


EDITS = {
    "a value": (as_dict, lambda history: history[0].update(n=7)),
    "the type of a number": (as_dict, lambda history: history[1].update(n=1.0)),
    "the order of keys": (
        lambda n: {"a": None, "b": None},
        lambda history: history[0].update(a=history[0].pop("a")),
    ),
    "an inner list": (as_dict, lambda history: history[0]["tags"].append("x")),
    "the order of items": (as_dict, list.reverse),
    "where a list ends": (lambda n: [n], lambda history: history[1].append(history[2].pop())),
    "a field": (as_model, lambda history: setattr(history[0], "n", 7)),
    "a list in a model": (as_model, lambda history: history[0].tags.append("x")),
    "a slot": (Slotted, lambda history: setattr(history[0], "n", 7)),
    "a list in a tuple": (lambda n: (n, []), lambda history: history[0][1].append(1)),
    "a set": (lambda n: {n}, lambda history: history[0].add(7)),
    "a buffer": (lambda n: bytearray([n]), lambda history: history[0].append(7)),
    "an error": (ValueError, lambda history: setattr(history[0], "args", (7,))),
}


@pytest.mark.parametrize(("make_item", "edit"), EDITS.values(), ids=EDITS)
def test_an_edit_of_an_old_item_is_seen_and_does_not_reach_the_next_step(store, make_item, edit):
    seen_then, seen_now = [], []
    history = recorded(appending(make_item, seen=seen_then), store)
    found = again(appending(make_item, edit, seen_now), history, store=store)
    assert [finding == "same" for finding in found] == [True, True, True, False, True, True]
    assert seen_now == seen_then


def test_an_edit_by_an_action_that_then_fails_does_not_reach_the_next_step(store):
    def edit(history):
        history[0]["n"] = 7
        raise ValueError

    history = recorded(appending(as_dict), store)
    assert again(appending(as_dict, edit), history, store=store)[4:] == ["same", "same"]


def test_an_edit_by_a_condition_does_not_reach_the_action(store):
    def edit(state):
        state["history"][0]["n"] = 7
        return True

    history = recorded(appending(as_dict), store)
    agent = (
        ApplicationBuilder()
        .with_actions(work=appending(as_dict))
        .with_transitions(("work", "work", Condition.lmda(edit, ["history"])))
    )
    assert replay(agent, history, "work", store=store).counts["same"] == STEPS


def test_a_new_item_that_differs_is_reported_at_its_index_in_the_whole_list(store):
    history = recorded(appending(as_dict), store)
    agent = looping(appending(lambda n: as_dict(9 if n == 4 else n)))
    (step,) = replay(agent, history, "work", store=store).changed
    assert [difference.subject for difference in step.differences] == ["/history/4/n"]
    assert not replay(agent, history, "work", store=store, ignore="/history/*/n").changed


def count_calls(owner, name, work):
    with mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as spy:
        work()
    return spy.call_count


@pytest.mark.parametrize("has_result", [False, True])
@pytest.mark.parametrize("make_item", [as_dict, as_model])
def test_a_replay_does_not_show_the_old_items_again(store, make_item, has_result):
    # A span names the state's list in place of a result only if that is too long to show.
    work = appending(lambda n: [make_item(n), "word " * 400], has_result=has_result)
    history = recorded(work, store, times=100)

    def check():
        assert set(again(work, history, store=store)) == {"same"}

    assert count_calls(Renderer, "render", check) < 40 * 100
    assert count_calls(recorded_values, "rebuild_value", check) < 10 * 100


@pytest.mark.parametrize("source", ["len(history) > 999", "history[-1].n < 0", "history[0].typo"])
def test_a_search_of_every_state_reads_each_item_once(source):
    history = recorded(appending(as_model), None, times=100)
    assert count_calls(expressions, "_prepare", lambda: search(history, ever=source)) < 10 * 100


def test_a_search_of_every_state_sees_an_edit_of_an_old_item():
    work = appending(as_dict, lambda history: history[0].update(late=1))
    found = search(recorded(work, None), ever="history[0].late == 1")
    assert len(found) == 1 and not found.warnings
