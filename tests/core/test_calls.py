"""What a call as a whole is held to: its step limit, and its inputs."""

import asyncio
import inspect

import pytest

from burr_core import State, action, lifecycle
from burr_core.errors import StepLimitError
from burr_core.parallelism import map_reduce_action
from tests.support import chain, count, looping, raises, rows

LOOPING = ["run", "iterate", "stream_result", "stream_iterate"]


class Stops(lifecycle.PostApplicationExecuteCallHook):
    def __init__(self):
        self.heard = []

    def post_run_execute_call(self, stop_reason, next_action):
        self.heard.append((stop_reason, next_action and next_action.name))


def finish(app, method, **options):
    async def use():
        started = getattr(app, method)(halt_after=[], **options)
        if inspect.isasyncgen(started):
            return [step async for step in started]
        return await started if inspect.isawaitable(started) else list(started)

    return asyncio.run(use())


@pytest.mark.parametrize("method", LOOPING + [f"a{name}" for name in LOOPING])
def test_a_step_limit_stops_each_call_with_nothing_lost(store, method):
    stops = Stops()
    app = looping(store=store, hooks=[stops]).build()
    for total in 3, 6:
        with pytest.raises(StepLimitError, match=r"before 'work': .* max_steps=3"):
            finish(app, method, max_steps=3)
        assert app.state["n"] == total
    assert [status for _, status, _ in rows(store)] == ["completed"] * 6
    assert stops.heard == [("max_steps", "work")] * 2


@pytest.mark.parametrize("halts", [{}, {"halt_after": "b"}])
def test_a_call_that_ends_at_its_limit_is_no_error(halts):
    assert chain(a=count, b=count).build().run(max_steps=2, **halts)[2]["n"] == 2
    assert chain(a=count, b=count).build().run(max_steps=1, halt_before="b")[2]["n"] == 1


def test_an_inner_apps_limit_is_the_outer_ones_error():
    stops = Stops()
    inner = action([], [])(lambda state: looping().build().run(max_steps=1))
    with pytest.raises(StepLimitError):
        chain(stops, inner=inner).build().run(max_steps=9)
    assert stops.heard == [("error", "inner")]


@pytest.mark.parametrize("limit", [-1, 2.5, "3", True])
def test_a_limit_that_no_count_reaches_is_refused(limit):
    with pytest.raises(ValueError, match="max_steps must be a whole number"):
        looping().build().run(max_steps=limit)


@action([], ["heard"])
def listen(state, message):
    return state.update(heard=message)


def test_an_input_that_no_action_takes_gets_one_warning_and_is_on_the_run(burr_spans, caplog):
    errors = [ConnectionError()]
    tool = action([], [])(lambda state: raises(errors.pop())() if errors else state)
    app = chain(burr_spans.hook(), listen=listen, tool=tool, reply=count).build()
    with pytest.raises(ConnectionError):
        app.run(inputs={"message": "book it"})
    assert caplog.messages == []
    app.run(inputs={"message": "no, cancel that"})
    (warning,) = caplog.messages
    assert "['message']" in warning and "cancel" not in warning
    assert burr_spans.runs[1].attributes["burr.unused_inputs"] == '{"message":"no, cancel that"}'


def test_a_maps_children_need_not_take_its_inputs(caplog):
    def children(state, context, inputs):
        return [State({"n": 0})]

    each = map_reduce_action(count, children, lambda state, results: state, [], [], ["topic"])
    chain(each=each).build().run(inputs={"topic": "kettles"})
    assert caplog.messages == []


def test_a_loop_of_steps_warns_once(caplog):
    app = chain(listen=listen, a=count, b=count).build()
    while app.step({"message": "hello"}):
        pass
    assert len(caplog.messages) == 1
