import asyncio
import inspect

import pytest

from burr_core import action, lifecycle
from burr_core.action import streaming_action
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


@pytest.mark.parametrize(
    ("bad", "said"), [(object(), "^object is not a hook"), (Log, "^Hook Log is a class")]
)
def test_what_is_not_a_hook_is_refused_by_name(bad, said):
    with pytest.raises(ValueError, match=said):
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


def test_takes_dict_methods_share_one_dict_of_the_keywords_and_an_async_one_is_awaited():
    class Keywords(lifecycle.PostRunStepHook):
        def post_run_step(self, **keywords):
            self.got = keywords

    class Quick(lifecycle.PostRunStepHook):
        @lifecycle.takes_dict
        def post_run_step(self, keywords):
            self.got = keywords

    class Later(lifecycle.PostRunStepHookAsync):
        @lifecycle.takes_dict
        async def post_run_step(self, keywords):
            await asyncio.sleep(0)
            self.got = keywords

    plain, quick, later = hooks = Keywords(), Quick(), Later()
    asyncio.run(looping(hooks=hooks).build().astep())
    assert quick.got == plain.got and later.got is quick.got
    assert (later.got["status"], later.got["state"]["n"]) == ("completed", 1)


def test_a_takes_event_method_gets_the_same_event_through_a_subclass_that_uses_keywords():
    class Typed(lifecycle.PostRunStepHook):
        @lifecycle.takes_event(lifecycle.StepEnded)
        def post_run_step(self, ended):
            self.ended = ended

    class Overriding(Typed):
        def post_run_step(self, **keywords):
            super().post_run_step(**keywords)

    direct, indirect = hooks = Typed(), Overriding()
    looping(hooks=hooks).build().step()
    assert (direct.ended.step.app.app_id, direct.ended.step.action.name) == ("app", "work")
    assert (direct.ended.step.state["n"], direct.ended.state["n"]) == (0, 1)
    assert lifecycle.as_keywords(indirect.ended) == lifecycle.as_keywords(direct.ended)


@pytest.mark.parametrize(
    "base", [getattr(lifecycle, name) for name in lifecycle.__all__ if "Hook" in name]
)
def test_a_base_class_names_exactly_the_keywords_that_its_method_gets(base):
    (name,), got = base.__abstractmethods__, []

    def note(self, **keywords):
        got.append(set(keywords))

    async def note_async(self, **keywords):
        note(self, **keywords)

    @trace()
    async def tool():
        return 1

    @streaming_action([], [])
    async def work(state):
        yield {"item": await tool()}, None
        yield {}, state

    async def stream(app):
        await (await app.astream_result("work"))[1].get()

    declared = getattr(base, name)
    hook = type(
        "Hook", (base,), {name: note_async if inspect.iscoroutinefunction(declared) else note}
    )
    asyncio.run(stream(looping(work, hooks=[hook()]).build()))
    named = inspect.signature(declared).parameters
    assert got[0] == named.keys() - {"self", "future_kwargs"}
    assert "Any" not in [named[keyword].annotation for keyword in got[0] - {"result", "item"}]
