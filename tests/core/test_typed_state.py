import pickle

import pydantic
import pytest

from burr_core import ApplicationBuilder, action
from burr_core.action import streaming_action
from burr_core.integrations.pydantic import PydanticTypingSystem
from tests.support import looping, patch_of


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
