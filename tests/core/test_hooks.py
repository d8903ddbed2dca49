import asyncio

import pytest

from burr_core import action, lifecycle
from burr_core.visibility import trace
from tests.support import looping, raises, rows


class Log(lifecycle.PreRunStepHook, lifecycle.PostRunStepHook):
    def __init__(self, calls, name, fails_in=None):
        self.calls, self.name, self.fails_in = calls, name, fails_in

    def _note(self, event, exception=None):
        self.calls.append(f"{event} {self.name}" + (" saw it" if exception else ""))
        if event == self.fails_in:
            raise KeyboardInterrupt

    def pre_run_step(self, **_):
        self._note("pre")

    def post_run_step(self, exception, **_):
        self._note("post", exception)


class Outer(Log):
    encloses = True


def test_an_enclosing_hook_runs_around_the_others_and_sees_their_errors(mode, store):
    calls = []
    hooks = [Log(calls, "a", "post"), Outer(calls, "outer"), Log(calls, "b")]
    work = mode.action(lambda state: state.increment(n=1), writes=["n"])
    app = mode.build(looping(work, mode.store(store), hooks=hooks))
    with pytest.raises(KeyboardInterrupt):
        mode.step(app)
    assert calls == ["pre outer", "pre a", "pre b", "post a", "post b", "post outer saw it"]
    assert rows(store) == [(0, "completed", {"n": 1})] and app.state["n"] == 1


def test_when_a_pre_hook_raises_the_action_is_skipped_and_every_post_runs(mode, store):
    calls = []
    hooks = [Log(calls, "a", "pre"), Log(calls, "b")]
    with pytest.raises(KeyboardInterrupt):
        mode.step(
            mode.build(looping(mode.action(raises(AssertionError)), mode.store(store), hooks=hooks))
        )
    assert calls == ["pre a", "pre b", "post a saw it", "post b saw it"]
    assert rows(store) == [(0, "failed", {"n": 0})]


def test_a_hook_without_future_kwargs_gets_what_it_names():
    class Narrow(lifecycle.PostRunStepHook):
        def post_run_step(self, *, sequence_id):
            self.seen = sequence_id

    looping(hooks=[hook := Narrow()]).build().step()
    assert hook.seen == 0


@pytest.mark.parametrize("bad", [object(), Log])
def test_what_is_not_a_hook_is_refused_by_name(bad):
    with pytest.raises(ValueError, match=r"object|Log"):
        looping(hooks=[bad])


def test_async_hooks_are_skipped_under_a_sync_call_with_one_warning(caplog):
    class Later(lifecycle.PostRunStepHookAsync):
        calls = 0

        async def post_run_step(self, **_):
            self.calls += 1

    app = looping(hooks=[hook := Later()]).build()
    app.step(), app.step()
    assert (hook.calls, caplog.text.count("async hooks")) == (0, 1)
    asyncio.run(app.astep())
    assert hook.calls == 1


def test_async_hooks_hear_of_blocks_and_logged_attributes():
    heard = []

    class Listener(lifecycle.PostEndSpanHookAsync, lifecycle.DoLogAttributeHookAsync):
        async def post_end_span(self, span, exception, **_):
            heard.append((span.name, span.uid, type(exception)))

        async def do_log_attributes(self, attributes, **_):
            heard.extend(key for key in attributes if not key.startswith("__"))

    @trace(input_filterlist=["hidden"])
    async def tool(shown, hidden):
        raise KeyError

    @action([], [])
    async def work(state, __tracer):
        __tracer.log_attribute("on_step", 1)
        async with __tracer("outer"):
            await tool(1, 2)

    with pytest.raises(KeyError):
        asyncio.run(looping(work, hooks=[Listener()]).build().astep())
    assert heard == ["on_step", "shown", ("tool", "0:0.0", KeyError), ("outer", "0:0", KeyError)]
