"""A plain decorator around an async function does not hide that it is async."""

import asyncio
import functools

import pytest
from pydantic import BaseModel

from burr_core import State, action
from burr_core.action import SingleStepAction, streaming_action
from burr_core.lifecycle import PostRunStepHookAsync
from burr_core.parallelism import map_reduce_action
from tests.support import MODES, chain


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


async def add(state):
    await asyncio.sleep(0)
    return state.update(n=1)


class Counter(BaseModel):
    n: int


async def add_typed(state: Counter) -> Counter:
    return Counter(n=1)


async def add_streaming(state):
    yield {}, await add(state)


class Add(SingleStepAction):
    reads, writes = (), ("n",)

    @logged
    async def run_and_update(self, state):
        return {}, await add(state)


ACTIONS = {
    "function": action([], ["n"])(logged(logged(add))),
    "bound": action([], ["n"])(logged(add)).bind(),
    "typed": action.pydantic(["n"], ["n"])(logged(add_typed)),
    "stream": streaming_action([], ["n"])(logged(add_streaming)),
    "class": Add(),
}


@pytest.mark.parametrize("kind", ACTIONS)
@pytest.mark.parametrize("has_timeout", [False, True])
def test_it_is_awaited(kind, has_timeout):
    builder = chain(work=ACTIONS[kind])
    app = (builder.with_policy("work", timeout=60) if has_timeout else builder).build()
    assert MODES[3].step(app)["n"] == 1


@pytest.mark.parametrize("kind", ACTIONS)
def test_a_sync_call_says_what_to_use(kind):
    with pytest.raises(ValueError, match=r"Use arun\(\)"):
        chain(work=ACTIONS[kind]).build().run()


def test_a_wrapper_without_wraps_is_awaited_too():
    app = chain(work=action([], ["n"])(lambda state: add(state))).build()
    assert asyncio.run(app.arun())[2]["n"] == 1


def test_it_is_awaited_in_the_child_of_a_sync_map():
    work = map_reduce_action(
        ACTIONS["function"], State(), lambda _, done: next(done), [], ["n"], []
    )
    assert chain(work=work).build().run()[2]["n"] == 1


def block_on(coroutine):
    return asyncio.run(coroutine)


@pytest.mark.parametrize(
    "wrapper", [lambda state: asyncio.run(add(state)), lambda state: block_on(add(state))]
)
def test_a_wrapper_that_runs_the_coroutine_itself_works_in_a_sync_call(wrapper):
    work = action([], ["n"])(functools.wraps(add)(wrapper))
    assert chain(work=work).build().run()[2]["n"] == 1


def test_a_wrapped_async_hook_is_awaited():
    heard = []

    class Hook(PostRunStepHookAsync):
        @logged
        async def post_run_step(self, *, sequence_id, **details):
            heard.append(sequence_id)

    asyncio.run(chain(Hook(), work=ACTIONS["function"]).build().arun())
    assert heard == [0]
