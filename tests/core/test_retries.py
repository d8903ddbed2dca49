"""`Retry` and `on_error`, in each mode."""

import asyncio
import pickle
import random
import shutil
import threading
from dataclasses import dataclass, field

import pytest

from burr_core import GraphBuilder, Retry, State, action, lifecycle, on_error, when
from burr_core.action import Input, streaming_action
from burr_core.errors import ContractError, CorruptCheckpointError, StepLimitError
from burr_core.parallelism import (
    RunnableGraph,
    SubGraphTask,
    TaskBasedParallelAction,
    map_reduce_action,
)
from burr_core.persistence import InMemoryPersister, SQLitePersister
from tests.flaky import THREE_TIMES, Desk, down
from tests.support import MODES, ROOT, chain, count, looping, raises, rows

pytestmark = pytest.mark.usefixtures("clock")
SEARCHES = ["search"] * 3


@pytest.mark.parametrize("saves", [False, True])
def test_each_attempt_is_a_step_from_the_state_before_the_first(mode, store, saves):
    desk = Desk(mode, store if saves else None, search=down(2))
    assert desk.run(desk.build()) == ["ask", "search", "reply"]
    numbers = [(context.sequence_id, context.first_attempt) for context in desk.contexts]
    assert numbers == [(0, 0), (1, 1), (2, 1), (3, 1), (4, 4)]
    if saves:
        assert rows(store)[1:4] == [
            (1, "failed", {"log": ["ask"]}),
            (2, "failed", {"log": ["ask"]}),
            (3, "completed", {"log": ["ask", "search"]}),
        ]


def test_edits_to_a_record_are_undone_without_a_persister():
    @dataclass
    class Cart:
        lines: list = field(default_factory=list)

    errors = down(2)

    def work(state):
        state["cart"].lines.append("kettle")
        if errors:
            raise errors.pop()
        return state

    builder = looping(action([], [])(work), state={"cart": Cart()})
    assert builder.with_policy("work", retry=Retry()).build().step()[2]["cart"].lines == ["kettle"]


def test_waits_double_up_to_the_ceiling_and_leave_the_loop_and_random_alone(mode, clock):
    desk, before = Desk(mode, search=down(39)), random.getstate()
    desk.run(desk.build(retry=Retry(attempts=40, wait=1, max_wait=6)))
    assert [1 <= clock.waits[n] / 2**n <= 1.25 for n in range(3)] == [True] * 3
    assert len(clock.waits) == 39 and max(clock.waits) <= 6 and len(set(clock.waits[4:])) > 20
    assert clock.blocking_waits == ([] if mode.is_async else clock.waits)
    assert random.getstate() == before


def test_the_default_ceiling_does_not_cut_a_long_first_wait():
    assert 120 <= Retry(wait=120).wait_after(1) <= 150 and Retry().wait_after(5000) <= 30


@pytest.mark.parametrize(("max_wait", "least"), [(5, 5), (5.5, 5), (2, 2)])
def test_jitter_at_a_low_ceiling_does_not_shorten_the_wait(max_wait, least):
    waits = [Retry(wait=5, max_wait=max_wait).wait_after(made) for made in range(1, 50)]
    assert least <= min(waits) <= max(waits) <= max_wait


def test_the_fallback_runs_once_the_retries_are_spent_and_hears_why(mode, clock):
    desk = Desk(mode, search=down(3))
    assert desk.run(desk.build()) == ["ask", "apologize"]
    assert desk.ran == ["ask", *SEARCHES, "apologize"] and len(clock.waits) == 2
    *others, fallback = desk.contexts
    assert (fallback.error.type_name, fallback.error.message) == ("ConnectionError", "down 3")
    assert fallback.first_attempt == 4 and {context.error for context in others} == {None}


def test_with_no_fallback_the_caller_gets_the_last_error_and_a_new_call_counts_anew(mode, store):
    desk = Desk(mode, store, search=down(8))
    app = desk.build(catches=None)
    with pytest.raises(ConnectionError, match="down 3"):
        desk.run(app)
    with pytest.raises(ConnectionError, match="down 6"):
        desk.run(app)
    assert desk.run(desk.build(catches=None)) == ["ask", "search", "reply"]
    assert {context.first_attempt for context in desk.contexts[1:-1]} == {1}


@pytest.mark.parametrize("retry", [None, THREE_TIMES])
def test_an_error_that_is_not_retried_takes_the_first_fallback_that_fits(mode, retry):
    desk = Desk(mode, search=[KeyError("k")])
    builder = desk.builder(retry).with_transitions(
        ("search", "reply", on_error(LookupError)), ("search", "ask", on_error())
    )
    assert desk.run(builder.build()) == ["ask", "reply"] and desk.ran.count("search") == 1


@pytest.mark.parametrize("error", [asyncio.CancelledError, KeyboardInterrupt, ContractError])
def test_a_cancellation_or_a_contract_error_goes_to_the_caller(mode, error):
    desk = Desk(mode, search=[error()])
    with pytest.raises(error):
        desk.run(desk.build(retry=Retry(), catches=(Exception,)))
    assert desk.ran == ["ask", "search"]


@pytest.mark.parametrize("body", [lambda state: state.update(other=1), lambda state: 5])
def test_a_broken_contract_is_not_retried_and_falls_back_only_by_name(mode, body):
    def build(*errors):
        builder = chain(work=mode.action(body), after=count).with_policy("work", retry=Retry())
        return builder.with_transitions(("work", "after", on_error(*errors))).build()

    app = build(ValueError)
    with pytest.raises(ContractError):
        mode.step(app)
    assert app.sequence_id == 0
    assert mode.step(build(ContractError))["n"] == 1


@pytest.mark.parametrize("failures", [0, 1])
def test_a_failed_save_is_not_retried_and_uses_up_no_attempt(mode, failures):
    class Store(InMemoryPersister):
        errors = (OSError("disk full"),)

        def save(self, partition_key, app_id, sequence_id, *rest, **options):
            if sequence_id == 1 and self.errors:
                (error,), self.errors = self.errors, ()
                raise error
            super().save(partition_key, app_id, sequence_id, *rest, **options)

    desk = Desk(mode, Store(), search=down(failures))
    app = desk.build(retry=Retry(), catches=(Exception,))
    with pytest.raises(OSError):
        desk.run(app)
    assert desk.ran == ["ask", "search"]
    desk.errors["search"] = down(3)
    assert desk.run(app) == ["ask", "apologize"] and desk.ran[2:-1] == SEARCHES


def test_a_hooks_error_is_no_failure_of_the_action(caplog):
    class Guard(lifecycle.PreRunStepHook):
        def pre_run_step(self, action, **_):
            if action.name == "search":
                raise ConnectionError("not allowed")

    class Broken(lifecycle.PostRunStepHook):
        def post_run_step(self, exception, **_):
            if exception is not None:
                raise KeyError("hook")

    desk = Desk()
    with pytest.raises(ConnectionError, match="not allowed"):
        (app := desk.build(Guard())).run()
    assert (app.sequence_id, app.get_next_action().name) == (1, "search")
    with pytest.raises(ConnectionError, match="down 1"):
        (app := Desk(search=down(1)).build(Broken(), retry=None)).run()
    assert app.get_next_action().name == "apologize" and "KeyError: 'hook'" in caplog.text


@pytest.mark.parametrize("source", ["block", "item", "child's save"])
def test_nor_is_one_that_comes_out_of_the_action(source):
    charges = []

    class Broken(lifecycle.PostEndSpanHook, lifecycle.PostStreamItemHook):
        def post_end_span(self, **_):
            if source == "block":
                raise OSError

        def post_stream_item(self, **_):
            raise OSError

    class Full(InMemoryPersister):
        def save(self, *row, **options):
            raise OSError

    @streaming_action([], [])
    def charge(state, __tracer):
        with __tracer("pay"):
            charges.append(1)
        if source == "child's save":
            looping(store=Full()).build().step()
        yield {}, None

    builder = chain(Broken(), charge=charge, after=count).with_policy("charge", retry=Retry())
    app = builder.with_transitions(("charge", "after", on_error())).build()
    with pytest.raises(OSError):
        app.stream_result("charge")[1].get()
    assert charges == [1] and app.get_next_action().name == "charge"


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("strikes_in", ["wait", "attempt"])
def test_an_interrupt_loses_nothing(mode, store, clock, strikes_in, resumes):
    stop = asyncio.CancelledError if mode.is_async else KeyboardInterrupt
    desk = Desk(mode, store, search=down(3))
    if strikes_in == "wait":
        clock.during_wait = raises(stop())
    else:
        desk.errors["search"].insert(1, stop())
    app = desk.build()
    with pytest.raises(stop):
        desk.run(app)
    clock.during_wait = lambda: None
    assert desk.run(desk.build() if resumes else app) == ["ask", "apologize"]
    assert desk.contexts[-1].error.message == "down 3"


def test_no_other_call_starts_during_a_wait(clock):
    app = Desk(search=down(1)).build()
    clock.during_wait = app.step
    with pytest.raises(ValueError, match="in the middle of a step"):
        app.run()


def test_a_retry_asks_no_condition_again_and_passes_halts():
    asked, errors = [], down(2)

    def pay(state):
        if errors:
            raise errors.pop()
        return state

    gate = when(n=1).lmda(lambda state: not asked.append(1), [])
    builder = chain(first=count).with_actions(pay=action([], [])(pay))
    app = builder.with_transitions(("first", "pay", gate)).with_policy("pay", retry=Retry()).build()
    app.step()
    assert app.run(halt_before="pay", halt_after="pay")[0].name == "pay"
    assert (asked, errors) == ([1], [])


@pytest.mark.parametrize("resumes", [False, True])
def test_a_fallback_can_be_halted_before_and_keeps_its_error_through_failures(mode, store, resumes):
    desk = Desk(mode, store, search=down(3), apologize=[OSError(), KeyError()])

    def build():
        return mode.build(desk.builder().with_policy("apologize", retry=Retry(on=OSError)))

    app = build()
    assert desk.run(app, halt_before="apologize") == ["ask"]
    app = build() if resumes else app
    assert app.get_next_action().name == "apologize"
    with pytest.raises(KeyError):
        desk.run(app)
    assert desk.run(build() if resumes else app) == ["ask", "apologize"]
    seen = [(str(context.error), context.first_attempt) for context in desk.contexts[4:]]
    assert seen == [("ConnectionError: down 3", 4)] * 3


def test_calls_give_completed_steps_only():
    app = Desk(search=down(3)).build()
    assert [app.step()[0].name for _ in range(2)] == ["ask", "apologize"]
    assert [step[0].name for step in Desk(search=down(3)).build().iterate()] == ["ask", "apologize"]
    assert Desk(search=down(3)).build().run(halt_after="search")[0].name == "apologize"


def test_the_caller_can_move_an_app_away_from_its_fallback():
    apps = [Desk(search=down(3)).build() for _ in range(3)]
    for app in apps:
        app.run(halt_before="apologize")
    apps[0].update_state(apps[0].state.update(log=[]))
    apps[1].update_state(apps[1].state.update(__PRIOR_STEP="search"))
    apps[2].reset_to_entrypoint()
    assert [app.get_next_action().name for app in apps] == ["apologize", "reply", "ask"]


def test_a_stream_that_fails_before_its_first_item_stays_one_stream():
    for failures, last in (2, "search"), (3, "apologize"):
        app = Desk(MODES[2], search=down(failures)).build()
        _, stream = app.stream_result(["search", "apologize"])
        assert list(stream) == [{"by": last}] and stream.get()[1]["log"] == ["ask", last]
    streams = Desk(MODES[2], search=down(3)).build().stream_iterate()
    assert [(one.name, list(items), items.get()[0]) for one, items in streams][1:] == [
        ("search", [], None),
        ("apologize", [{"by": "apologize"}], {}),
    ]


def test_a_stream_is_not_retried_once_its_reader_has_an_item():
    @streaming_action([], [])
    def talk(state):
        yield {"word": "The"}, None
        raise ConnectionError

    builder = chain(talk=talk).with_policy("talk", retry=Retry())
    with pytest.raises(ConnectionError):
        (read := builder.build()).stream_result("talk")[1].get()
    with pytest.raises(ConnectionError):
        (unread := builder.build()).run()
    assert (read.sequence_id, unread.sequence_id) == (0, 2)

    builder.with_actions(count).with_transitions(("talk", "count", on_error()))
    _, stream = builder.build().stream_result(["talk", "count"])
    assert list(stream) == [{"word": "The"}] and stream.get()[1]["n"] == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_maps_children_have_policies_and_its_retry_runs_only_those_that_failed(is_async):
    failures, calls = {"a": 0, "b": 1, "c": 3}, []

    def fetch(state):
        calls.append(state["key"])
        if calls.count(state["key"]) <= failures[state["key"]]:
            raise ConnectionError
        return state

    def gather(state, results):
        return state.update(keys=[result["key"] for result in results])

    async def agather(state, results):
        return gather(state, [result async for result in results])

    mode = MODES[is_async]
    graph = GraphBuilder().with_actions(fetch=mode.action(fetch))
    child = RunnableGraph(
        graph.with_policy("fetch", retry=Retry(2, wait=0)).build(), "fetch", ["fetch"]
    )
    each = map_reduce_action(
        child,
        lambda state, context, inputs: [State({"key": key}) for key in failures],
        agather if is_async else gather,
        [],
        ["keys"],
        [],
    )
    app = mode.build(
        looping(each, mode.store(InMemoryPersister())).with_policy("work", retry=Retry())
    )
    assert mode.step(app)["keys"] == ["a", "b", "c"]
    assert "".join(sorted(calls)) == "abbcccc" and app.sequence_id == 1


def test_an_interrupt_of_a_map_ends_the_waits_of_its_threads():
    attempts, has_begun = [], threading.Event()

    def fetch(state):
        attempts.append(1)
        has_begun.set()
        raise ConnectionError

    graph = GraphBuilder().with_actions(fetch=action([], [])(fetch))
    child = RunnableGraph(graph.with_policy("fetch", retry=Retry(wait=600)).build(), "fetch", [])

    class Interrupted(TaskBasedParallelAction):
        reads, writes, reduce = (), (), None

        def tasks(self, state, context, inputs):
            yield SubGraphTask(child, {}, State(), "child")
            assert has_begun.wait(30)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        looping(Interrupted()).build().step()
    assert attempts == [1]


def test_a_stream_that_another_thread_closes_during_a_wait_tries_no_more(clock):
    desk = Desk(MODES[2], search=down(3))
    _, stream = desk.build().stream_result("search")
    closer = threading.Thread(target=stream.close)
    clock.during_wait = lambda: (closer.start(), closer.join())
    assert list(stream) == [] and desk.ran == ["ask", "search"]


def test_a_graph_with_policies_can_be_pickled():
    builder = GraphBuilder().with_actions(count).with_policy("count", retry=THREE_TIMES)
    graph = builder.with_transitions(("count", "count", on_error(KeyError))).build()
    again = pickle.loads(pickle.dumps(graph))
    assert again.policy_of("count").retry == THREE_TIMES
    assert again.error_transitions("count")[0].condition.catches(KeyError())


def test_two_errors_of_one_name_keep_their_own_routes_through_a_restart(store):
    other = type("ConnectionError", (Exception,), {"__str__": raises(TypeError())})
    desk = Desk(store=store, search=[other()])
    builder = desk.builder().with_transitions(("search", "reply", on_error(other)))
    builder.build().run(halt_before="reply")
    assert desk.run(builder.build()) == ["ask", "reply"]


@pytest.fixture
def stored(tmp_path):
    """Ask, and three failed searches. Never rewrite that file."""
    with SQLitePersister(shutil.copy(ROOT / "tests/fixtures/retries_v1.sqlite", tmp_path)) as store:
        yield store


def test_stored_attempts_open_and_a_fork_goes_on_as_its_parent_would(stored):
    desk = Desk(store=stored, search=down(9))
    desk.run(desk.build())
    assert desk.ran == ["apologize"] and str(desk.contexts[0].error) == "ConnectionError: down 3"
    for step in range(4):
        desk = Desk(store=stored, search=down(9))
        desk.run(desk.build(app_id=f"f{step}", fork_from_app_id="app", fork_from_sequence_id=step))
        assert desk.ran == [*SEARCHES[step:], "apologize"]


def test_a_deploy_may_rename_or_remove_a_fallback(stored):
    assert Desk(store=stored).build(catches=None).get_next_action().name == "search"
    renamed = {"search": "find", "apologize": "sorry"}
    builder = looping(store=stored, renamed=renamed).with_actions(find=count, sorry=count)
    builder.with_transitions(("find", "sorry", on_error(OSError)))
    assert builder.build().get_next_action().name == "sorry"


def test_an_unreadable_attempt_is_a_corrupt_checkpoint():
    stamp = {"v": 1, "app_id": "app", "sequence_id": 0, "next_attempt": {"number": "two"}}
    with pytest.raises(CorruptCheckpointError):
        lifecycle.CheckpointMetadata.read({lifecycle.CHECKPOINT_METADATA_KEY: stamp}, "app", 0)


def test_attempts_count_towards_the_step_limit_which_stops_before_the_wait(mode, clock):
    desk = Desk(mode, search=down(3))
    app = desk.build()
    with pytest.raises(StepLimitError, match="before 'search'"):
        desk.run(app, max_steps=2)
    assert clock.waits == []
    assert desk.run(app) == ["ask", "apologize"] and desk.ran.count("search") == 3


def test_one_step_goes_round_a_circle_of_fallbacks_once():
    desk = Desk(search=down(9), apologize=down(9))
    app = desk.builder(retry=None).with_transitions(("apologize", "search", on_error())).build()
    app.step()
    with pytest.raises(StepLimitError, match="lead back"):
        app.step()
    assert desk.ran == ["ask", "search", "apologize"]


def test_an_error_that_comes_before_the_recovery_has_the_failure_behind_it():
    with pytest.raises(StepLimitError) as at_limit:
        Desk(search=down(1)).build().run(max_steps=2)
    builder = Desk(search=down(1)).builder(None, None).with_actions(confirm=Input("answer"))
    with pytest.raises(ValueError, match="lacks the inputs") as lacking:
        builder.with_transitions(("search", "confirm", on_error())).build().run()
    assert str(at_limit.value.__context__) == str(lacking.value.__context__) == "down 1"
