import pickle

import pydantic
import pytest
from openai.types.chat import ChatCompletionMessageParam

from burr_core import ApplicationBuilder, State, action
from burr_core.action import streaming_action
from burr_core.integrations.pydantic import (
    PydanticTypingSystem,
    merge_to_state,
    model_from_state,
    model_to_dict,
)
from tests.support import count, looping, patch_of, rows, visible


class Chat(pydantic.BaseModel):
    history: list[str] = []
    turn_count: int = pydantic.Field(0, alias="turnCount", ge=0)
    untouched: str = "kept"


def talk(state, amount):
    state.history.append("hi")
    state.turn_count += amount
    return state


FIELDS = ["history", "turn_count"]


@action.pydantic(FIELDS, FIELDS)
def plain(state: Chat, payload: int = 1) -> Chat:
    return talk(state, payload)


@action.pydantic(FIELDS, FIELDS)
async def coroutine(state: Chat, payload: int = 1) -> Chat:
    return talk(state, payload)


@streaming_action.pydantic(FIELDS, FIELDS, Chat, Chat, Chat)
def generator(state, payload=1):
    yield Chat(), None
    yield Chat(), talk(state, payload)


@streaming_action.pydantic(FIELDS, FIELDS, Chat, Chat, dict)
async def async_generator(state, payload=1):
    yield {}, None
    yield {}, talk(state, payload)


BY_MODE = {"sync": plain, "async": coroutine, "stream": generator, "async-stream": async_generator}


def test_typed_actions(mode, burr_spans):
    builder = ApplicationBuilder().with_typing(PydanticTypingSystem(Chat)).with_state(Chat())
    builder.with_actions(work=BY_MODE[mode.name]).with_transitions(("work", "work"))
    app = builder.with_entrypoint("work").with_hooks(burr_spans.hook()).build()
    before = app.state
    assert mode.step(app).data == Chat(history=["hi"], turnCount=1)
    assert before.data == Chat()
    assert patch_of(burr_spans.steps[0])[0] == {"op": "add", "path": "/history/-", "value": "hi"}
    with pytest.raises(pydantic.ValidationError, match="greater than or equal"):
        mode.step(app, payload=-5)


def test_a_typed_app_resumes_and_its_action_pickles(store):
    work = pickle.loads(pickle.dumps(plain.action_function))
    builder = looping(work, store, state={}).with_typing(PydanticTypingSystem(Chat))
    builder.build().step()
    assert builder.build().step()[2].data.turn_count == 2


def test_misuse_is_named():
    with pytest.raises(ValueError, match="typo"):
        action.pydantic(["typo"], [], Chat, Chat)(talk)
    with pytest.raises(ValueError, match="Annotate"):
        action.pydantic([], [])(talk)


class Conversation(pydantic.BaseModel):
    messages: list[ChatCompletionMessageParam] = []


CALL = {"id": "1", "type": "function", "function": {"name": "search", "arguments": "{}"}}
ASKED = {"role": "assistant", "tool_calls": [CALL]}


@action.pydantic(["messages"], ["messages"])
def ask_again(state: Conversation) -> Conversation:
    assert [list(message["tool_calls"]) for message in state.messages * 2][-1] == [CALL]
    return Conversation(messages=[*state.messages, ASKED])


def test_openais_message_types_can_be_read_twice_and_stored(store):
    typing = PydanticTypingSystem(Conversation)
    first = typing.construct_state(Conversation(messages=[ASKED]))
    builder = looping(ask_again, store, state=first).with_typing(typing)
    builder.build().step()
    state = builder.build().step()[2]
    assert state["messages"] == state.data.messages == rows(store)[-1][2]["messages"] == [ASKED] * 3


class Booking(pydantic.BaseModel):
    guest: str
    nights: int = 1
    limit: int = 5

    @pydantic.field_validator("nights")
    @classmethod
    def not_thirteen(cls, nights):
        assert nights != 13, "unlucky"
        return nights

    @pydantic.model_validator(mode="after")
    def within_limit(self):
        assert self.nights <= self.limit, "too long"
        return self


@action.pydantic([], ["nights"])
def book(state: Booking, nights: int) -> Booking:
    state.nights = nights
    return state


@pytest.mark.parametrize(
    ("state", "nights", "reason"),
    [
        ({"guest": "a"}, 13, "unlucky"),
        ({"guest": "a"}, 6, "too long"),
        ({}, 13, "unlucky"),
        ({}, 6, "too long"),
    ],
)
def test_a_write_that_the_models_validator_rejects_fails_the_step(store, state, nights, reason):
    builder = looping(book, store, state=state).with_typing(PydanticTypingSystem(Booking))
    with pytest.raises(pydantic.ValidationError, match=reason):
        builder.build().step({"nights": nights})
    builder.build().step({"nights": 2})
    assert [row[1:] for row in rows(store)] == [
        ("failed", state),
        ("completed", state | {"nights": 2}),
    ]


def test_a_key_renamed_with_alias_choices_keeps_its_value(store):
    class Renamed(pydantic.BaseModel):
        total: int = pydantic.Field(0, validation_alias=pydantic.AliasChoices("total", "n"))

    looping(count, store).build().step()
    typing = PydanticTypingSystem(Renamed)
    app = looping(count, store, state={"total": 0}, fill_defaults=True).with_typing(typing).build()
    assert visible(app.state) == {"total": 1}
    assert store.load(None, "app")["state"].with_typing_system(typing).data.total == 1


class Sloppy(pydantic.BaseModel):
    start: int
    end: int = 0
    tags: list[str] = []

    @pydantic.field_validator("tags", mode="before")
    @classmethod
    def split(cls, tags):
        return tags.split(",")

    @pydantic.field_validator("end")
    @classmethod
    def after_start(cls, end, info):
        assert end >= info.data["start"]
        return end


@pytest.mark.parametrize("state", [{"tags": ["a"], "start": 0}, {}])
def test_validators_that_cannot_judge_a_stored_or_partial_state_fail_no_step(state):
    work = action.pydantic([], ["end"], Sloppy, Sloppy)(lambda s: s.model_copy(update={"end": 3}))
    assert looping(work, state=state).build().step()[2]["end"] == 3


def test_the_helpers_between_a_model_and_a_state():
    state = State({"history": ["hi"], "other": 1})
    model = model_from_state(Chat, state)
    model.history.append("again")
    model.turn_count = 2
    assert model_to_dict(model, ["history"]) == {"history": ["hi", "again"]}
    assert merge_to_state(model, ["turn_count"], state) == {
        "history": ["hi"],
        "other": 1,
        "turn_count": 2,
    }
