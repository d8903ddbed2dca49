import asyncio
import threading

import pytest

from burr_core import (
    Action,
    ApplicationBuilder,
    ApplicationContext,
    Condition,
    Result,
    action,
    type_eraser,
)
from burr_core.action import Input, SingleStepAction, StreamingAction
from burr_core.errors import ContractError
from burr_core.implementations import Placeholder
from burr_core.visibility import TracerFactory
from tests.support import chain, count, looping, raises, run_python, visible


@pytest.mark.parametrize("key", ["other", "new"])
def test_an_undeclared_write_names_the_action_and_the_key(mode, key):
    work = mode.action(lambda state: state.update(**{key: [True]}))
    app = looping(work, state={"other": [1]}).build()
    with pytest.raises(ContractError, match=f"'work' wrote '{key}'"):
        mode.step(app)
    assert visible(app.state) == {"other": [1]}


def test_a_class_action_cannot_overwrite_an_undeclared_key():
    class Sneaky(Result):
        def update(self, result, state):
            return state.update(n=5)

    with pytest.raises(ContractError, match="'n'"):
        looping(Sneaky()).build().step()


def test_a_declared_write_must_be_there(mode):
    with pytest.raises(ContractError, match="answer"):
        mode.step(looping(mode.action(lambda state: state, writes=["answer"])).build())


def test_the_warn_level_warns_once(mode, caplog):
    app = looping(mode.action(lambda state: state.increment(n=1))).with_contract("warn").build()
    mode.step(app)
    assert mode.step(app)["n"] == 2
    assert caplog.text.count("wrote 'n'") == 1


@pytest.mark.parametrize(
    "read", [lambda s: s["n"], lambda s: s.get("n"), lambda s: s.update(x=1)["n"]]
)
def test_the_strict_level_refuses_undeclared_reads(mode, read):
    work = mode.action(lambda state: state.update(x=read(state)), writes=["x"])
    assert mode.step(looping(work).build())["x"] == 0
    with pytest.raises(ContractError, match="'work' read 'n'"):
        mode.step(looping(work).with_contract("strict").build())


def test_the_strict_level_lets_an_action_read_what_it_wrote(mode):
    work = mode.action(lambda state: state.update(y=state.update(x=1)["x"]), writes=["y"])
    assert visible(mode.step(looping(work).with_contract("strict").build())) == {"n": 0, "y": 1}


def test_an_action_may_delete_keys_but_not_the_runtimes(mode):
    work = mode.action(lambda state: state.wipe(keep=[]).update(__SEQUENCE_ID=9, __mine=1))
    assert mode.step(looping(work).build()) == {"__SEQUENCE_ID": 0, "__PRIOR_STEP": "work"}


def test_a_halt_may_be_one_name_or_a_tag():
    tagged = action(["n"], ["n"], tags=["last"])(lambda state: state)
    assert chain(answer=count, b=count).build().run(halt_after="answer")[2]["n"] == 1
    assert chain(a=count, b=tagged).build().run(halt_before="@tag:last")[0].name == "b"
    with pytest.raises(ValueError, match="no action 'typo'"):
        chain(a=count).build().run(halt_after=["typo"])


def test_a_condition_is_asked_once_a_step(burr_spans):
    asked = []
    again = Condition.lmda(lambda state: asked.append(1) or state["n"] < 3, ["n"])
    builder = chain(burr_spans.hook(), a=count).with_transitions(("a", "a", again))
    builder.build().run()
    assert len(asked) == 3
    builder.build().step()
    assert len(asked) == 3


def test_injected_inputs_reach_any_method():
    seen = []

    class Mixin:
        reads = writes = ()

    class Plain(Mixin, Action):
        @type_eraser
        def run(self, state, __context, __tracer):
            seen.append((__context, __tracer))
            return {}

        def update(self, result, state):
            return state

    class Single(Mixin, SingleStepAction):
        inputs = ["__context", "__tracer"]  # noqa: RUF012

        async def run_and_update(self, state, __context, __tracer):
            seen.append((__context, __tracer))
            return state

    class Streams(Mixin, StreamingAction):
        update = Plain.update

        def stream_run(self, state, __context, __tracer):
            seen.append((__context, __tracer))
            yield {}

    class Service:
        @action(reads=[], writes=[])
        def method(self, state, __context, __tracer):
            seen.append((__context, __tracer))
            return state

    asyncio.run(chain(a=Plain(), b=Single(), c=Streams(), d=Service().method).build().arun())
    assert [(context.action_name, context.sequence_id) for context, _ in seen] == list(
        zip("abcd", range(4), strict=True)
    )
    assert all(isinstance(tracer, TracerFactory) for _, tracer in seen)


def test_the_context_of_an_app_run_inside_an_action(mode):
    seen = []

    def note(state):
        seen.append(ApplicationContext.get().app_id)
        return state

    def outer(state):
        looping(action([], [])(note), app_id="inner").build().step()
        return note(state)

    mode.step(looping(mode.action(outer), app_id="outer").build())
    assert seen == ["inner", "outer"]
    assert ApplicationContext.get() is None


def test_a_lock_in_the_state_is_never_copied(mode, burr_spans):
    lock = threading.Lock()
    work = mode.action(lambda state: state.append(held=state["lock"]), writes=["held"])
    state = mode.step(
        looping(work, state={"lock": lock, "held": [lock]}, hooks=[burr_spans.hook()]).build()
    )
    assert state["lock"] is state["held"][0] is state["held"][1] is lock


def test_a_stop_iteration_reaches_the_caller_as_it_is():
    with pytest.raises(StopIteration):
        looping(action([], [])(raises(StopIteration()))).build().run()


def test_bound_parameters_stop_being_inputs():
    add = action(["n"], ["n"])(lambda state, a, b, *, c=100: state.update(n=a + b + c))
    assert looping(add.bind(a=1).bind(b=2)).build().step()[2]["n"] == 103
    app = looping(add.bind(a=1)).build()
    with pytest.raises(ValueError, match=r"'work' lacks the inputs \['b'\]"):
        app.step()
    assert app.sequence_id is None


def test_input_result_and_placeholder():
    app = chain(ask=Input("q"), tell=Result("q"), later=Placeholder([], [])).build()
    assert app.run(halt_after=["tell"], inputs={"q": 1})[1] == {"q": 1}
    with pytest.raises(NotImplementedError, match="later"):
        app.step()


def test_an_app_takes_one_step_at_a_time():
    @action([], [])
    async def slow(state):
        await asyncio.sleep(0.01)
        return state

    async def twice(app):
        return await asyncio.gather(app.astep(), app.astep(), return_exceptions=True)

    first, second = asyncio.run(twice(looping(slow).build()))
    assert first[2]["__SEQUENCE_ID"] == 0
    assert "one step at a time" in str(second)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: ApplicationBuilder().build(), "no actions"),
        (lambda: ApplicationBuilder().with_actions(count).build(), "no entrypoint"),
        (lambda: ApplicationBuilder().with_actions(print), "not an action"),
        (lambda: looping().with_actions(work=count).build(), "Two actions"),
        (lambda: looping().with_transitions(("work", "work")).build(), "two default"),
        (lambda: looping().with_transitions(("work", "gone")).build(), "'gone'"),
        (lambda: looping().with_transitions(("work", "work", "n > 1")), "not a transition"),
        (lambda: looping().with_contract("loose"), "'loose'"),
        (lambda: looping().build().step({"__x": 1}), "reserved"),
        (lambda: looping(action([], [])(lambda state: None)).build().step(), "State was expected"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse()


def test_importing_the_runtime_loads_the_standard_library_only(tmp_path):
    code = """
        import sys
        before = set(sys.modules)
        import burr_core, burr_core.parallelism, burr_core.visibility
        from burr_core.persistence import SQLitePersister
        burr_core.State({"a": (1, b"x")}).serialize()
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        print({name for name in loaded - sys.stdlib_module_names if name[0] != "_"})
    """
    assert run_python(code, tmp_path).stdout.strip() == "{'burr_core'}"
