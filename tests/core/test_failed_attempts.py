"""What a failed attempt leaves behind: in the state, in the inputs, and for the caller."""

import asyncio
import dataclasses

import numpy as np
import pandas as pd
import pytest

from burr_core import Retry, action, on_error, serde
from burr_core.action import streaming_action
from burr_core.errors import CheckpointConflictError
from burr_core.state import FIELD_SERIALIZATION
from tests.support import MODES, chain, count, looping, raises, rows

streaming_modes = pytest.mark.parametrize("mode", MODES[2:], ids=["sync", "async"])


@dataclasses.dataclass
class Message:
    text: str


def test_each_attempt_and_the_fallback_get_the_inputs_as_they_were_passed():
    seen, sink = [], []

    @action([], [])
    def work(state, messages):
        seen.append([message.text for message in messages])
        messages[0].text += "!"
        messages.append(Message("draft"))
        raise ConnectionError

    @action([], [])
    def apologize(state, messages, sink):
        sink.append([message.text for message in messages])
        return state

    builder = chain(work=work).with_actions(apologize).with_policy("work", retry=Retry(3, wait=0))
    app = builder.with_transitions(("work", "apologize", on_error())).build()
    app.run(inputs={"messages": [Message("hi")], "sink": sink})
    assert seen == [["hi"]] * 3 and sink == [["hi"]]


def test_an_input_that_a_failed_attempt_left_alone_is_still_the_callers_own():
    failures, sink = [ConnectionError()], []

    @action([], [])
    def work(state, sink):
        if failures:
            raise failures.pop()
        sink.append("done")
        return state

    chain(work=work).with_policy("work", retry=Retry(wait=0)).build().run(inputs={"sink": sink})
    assert sink == ["done"]


@pytest.mark.parametrize(
    ("make", "cell"),
    [
        (lambda: pd.DataFrame({"n": [1], "tags": [["a"]]}), lambda table: table.iloc[0, 1]),
        (lambda: pd.Series([{"tags": ["a"]}]), lambda column: column[0]["tags"]),
        (lambda: np.array([[None, {"tags": ["a"]}]]).T, lambda array: array[1, 0]["tags"]),
    ],
    ids=["frame", "series", "array"],
)
def test_an_edit_inside_a_cell_is_undone(store, mode, make, cell):
    work = mode.action(lambda state: cell(state["table"]).append("b") or 1 / 0)
    app = mode.build(looping(work, mode.store(store), state={"table": make()}))
    with pytest.raises(ZeroDivisionError):
        mode.step(app)
    assert cell(app.state["table"]) == cell(rows(store)[0][2]["table"]) == ["a"]


class Basket:
    def __init__(self, items):
        self.items = items


def test_an_edit_is_undone_in_an_object_that_its_key_serializes(store, monkeypatch):
    monkeypatch.setitem(FIELD_SERIALIZATION, "basket", None)  # so that it is removed afterwards
    serde.register_field_serde(
        "basket", lambda value, **_: vars(value), lambda stored, **_: Basket(**stored)
    )
    work = action([], [])(lambda state: state["basket"].items.append("b") or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        looping(work, store, state={"basket": Basket(["a"])}).build().step()
    assert rows(store)[0][2]["basket"].items == ["a"]


def yields_from_finally(mode, failures):
    def generator(state):
        try:
            if failures:
                raise failures.pop()
        finally:
            yield {}, state.update(n=100 + len(failures))

    async def async_generator(state):
        for pair in generator(state):
            yield pair

    return streaming_action([], ["n"])(async_generator if mode.is_async else generator)


@streaming_modes
@pytest.mark.parametrize(("caught", "n"), [(ConnectionError, 1), (KeyError, 100)])
def test_a_state_yielded_from_finally_does_not_stand_in_for_a_fallback(mode, caught, n):
    builder = chain(work=yields_from_finally(mode, [ConnectionError()]))
    builder.with_actions(fallback=mode.action(count, ["n"], ["n"]))
    app = builder.with_transitions(("work", "fallback", on_error(caught))).build()
    assert mode.step(app)["n"] == n


@streaming_modes
def test_a_state_yielded_from_finally_does_not_stand_in_for_a_retry(mode):
    builder = chain(work=yields_from_finally(mode, [ConnectionError(), ConnectionError()]))
    app = builder.with_policy("work", retry=Retry(wait=0)).build()
    assert (mode.step(app)["n"], app.sequence_id) == (100, 2)


@pytest.mark.parametrize("has_retry", [False, True])
def test_a_failed_attempt_that_loses_the_race_reports_the_conflict(store, mode, has_retry, caplog):
    builder = looping(mode.action(raises(error := KeyError("n"))), mode.store(store))
    loser = mode.build(builder.with_policy("work", retry=Retry(wait=0)) if has_retry else builder)
    looping(count, store).build().step()
    with pytest.raises(CheckpointConflictError) as caught:
        mode.step(loser)
    assert caught.value.__cause__ is error and caplog.text == ""
    assert rows(store) == [(0, "completed", {"n": 1})]


def test_a_cancellation_that_loses_the_race_is_still_a_cancellation(store):
    loser = looping(action([], [])(raises(asyncio.CancelledError())), store).build()
    looping(count, store).build().step()
    with pytest.raises(asyncio.CancelledError):
        loser.step()


def test_a_retry_gets_the_nested_replies_of_clients_as_they_were():
    from anthropic.types import Message as AnthropicMessage
    from openai.types.chat import ChatCompletionMessage

    call = {"id": "t", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    openai_reply = {"role": "assistant", "reasoning_content": "x", "tool_calls": [call]}
    blocks = [
        {"type": "text", "text": "hi"},
        {"type": "tool_use", "id": "t", "name": "f", "input": {}},
    ]
    anthropic_reply = {"id": "m", "type": "message", "role": "assistant", "model": "c"}
    anthropic_reply |= {"content": blocks, "usage": {"input_tokens": 1, "output_tokens": 2}}
    replies = [ChatCompletionMessage(**openai_reply), AnthropicMessage(**anthropic_reply)]
    seen = []

    @action(["replies"], [])
    def work(state):
        seen.append([reply.to_dict() for reply in state["replies"]])
        if len(seen) == 1:
            raise ConnectionError
        return state

    builder = looping(work, state={"replies": replies})
    builder.with_policy("work", retry=Retry(attempts=2, wait=0, on=ConnectionError)).build().step()
    assert seen == [[openai_reply, anthropic_reply]] * 2
