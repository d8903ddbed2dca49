"""However an app was driven, unchanged code gives the same conversation again.

Each test records one shape of conversation, and runs it as an experiment and as a case.
"""

import asyncio
import contextlib
import itertools
import time
import uuid

import pytest
from pydantic import BaseModel

from burr_core import ApplicationBuilder, GraphBuilder, Retry, State, action, on_error
from burr_core.action import streaming_action
from burr_core.errors import StepLimitError
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.replay import experiment, fork, replay_case, save_case
from burr_otel.replay.coroutines import run_coroutine
from tests.otel.captured import history_of
from tests.replay.forking import ring

made = []
failures = []


@trace(external=True)
def fetch(what):
    made.append(what)
    if what in failures:
        failures.remove(what)
        raise ConnectionError("It is down.")
    return f"{what} {len(made)}"


@trace(external=True)
async def fetch_async(what, seconds=0.0):
    await asyncio.sleep(failures.pop() if failures and not what else seconds)
    return fetch.__wrapped__(what)


@pytest.fixture
def build(store):
    def new_app(graph, state=None, app_id="app", typing=None, resumes=True, **options):
        builder = ApplicationBuilder().with_graph(graph).with_identifiers(app_id)
        first = graph.actions[0].name
        builder.initialize_from(store, resumes, state or {"got": []}, first, **options)
        if typing:
            builder.with_typing(typing)
        return builder.with_state_persister(store).with_hooks(OTelHook()).build()

    made.clear(), failures.clear()
    return new_app


@pytest.fixture
def assert_same(burr_spans, store, tmp_path):
    def check(agent, app_id="app", keys="got"):
        app, made_before = history_of(burr_spans.finished).app(app_id), list(made)
        for given_store in (None, store):
            scorer = {"calls": lambda conversation: len(conversation.calls)}
            result = experiment(agent, app, scorer, store=given_store)
            [one] = result.conversations
            assert (one.outcome, one.difference, one.reason) == ("same", None, None)
            assert one.before == one.after and not result.warnings
            assert one.scores["calls"].change == 0 < one.scores["calls"].before
            save_case(app, None, tmp_path / "case.json", store=given_store, check=keys)
            verdict = replay_case(agent, tmp_path / "case.json")
            assert (verdict.differences, verdict.reasons) == ([], [])
        assert made == made_before
        return one

    return check


def fetching(what):
    return action(["got"], ["got"])(lambda state: state.append(got=fetch(what)))


@action(["got"], ["got"])
async def fetching_async(state):
    both = await asyncio.gather(fetch_async("slow", 0.01), fetch_async("quick"))
    return state.append(got=both)


@streaming_action(["got"], ["got"])
def streaming(state):
    yield {"piece": fetch("piece")}, None
    yield {}, state.append(got=fetch("end"))


def test_every_way_to_call_an_app(build, assert_same, mode):
    graph = ring(one=fetching("one"), two=fetching("two"))
    app = build(graph)
    for _ in range(3):
        mode.step(app)
    assert assert_same(graph).turns == 3


def test_async_and_streaming_actions(build, assert_same):
    graph = ring(both=fetching_async, stream=streaming)
    for _ in range(2):
        run_coroutine(build(graph).arun(halt_after=["stream"]))
    assert_same(graph)


def test_typed_state(build, assert_same):
    class Typed(BaseModel):
        got: list[str] = []
        seen: set[int] = set()

    @action.pydantic(reads=["got", "seen"], writes=["got", "seen"])
    def work(state: Typed, n: int) -> Typed:
        state.got.append(fetch(n))
        state.seen.add(n)
        return state

    graph, typing = ring(work=work), PydanticTypingSystem(Typed)
    for n in (1, 2):
        build(graph, dict(Typed()), typing=typing).run(halt_after=["work"], inputs={"n": n})
    assert_same(ApplicationBuilder().with_graph(graph).with_typing(typing), keys=["got", "seen"])


def test_retries_and_a_fallback_do_not_wait(build, assert_same, monkeypatch):
    graph = GraphBuilder().with_actions(work=fetching("flaky"), fallback=fetching("other"))
    graph.with_transitions(("work", "fallback", on_error(ConnectionError)), ("work", "work"))
    graph = graph.with_policy("work", retry=Retry(attempts=2, wait=1000, max_wait=1000)).build()
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    for count in (1, 2):
        failures.extend(["flaky"] * count)
        build(graph).run(halt_after=["work", "fallback"])
    assert assert_same(graph).after.errors == 3
    assert sum(seconds > 1 for seconds in waits) == 2


def test_an_attempt_that_ran_out_of_time(build, assert_same):
    @action(["got"], ["got"])
    async def work(state):
        return state.append(got=await fetch_async(""))

    graph = GraphBuilder().with_actions(work)
    graph = graph.with_policy("work", timeout=0.5, retry=Retry(attempts=2, wait=0)).build()
    failures.append(30)
    run_coroutine(build(graph).arun(halt_after=["work"]))
    assert_same(graph)


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_map(build, assert_same, is_retried):
    each = map_reduce_action(
        action=action(["item"], ["out"])(lambda state: state.update(out=fetch(state["item"]))),
        state=lambda state, context, inputs: [State({"item": item}) for item in "abc"],
        reducer=lambda state, children: state.append(got=[child["out"] for child in children]),
        reads=["got"],
        writes=["got"],
        inputs=[],
    )
    graph = GraphBuilder().with_actions(each=each)
    graph = graph.with_policy("each", retry=Retry(attempts=2, wait=0)).build()
    failures.extend("b" * is_retried)
    build(graph).run(halt_after=["each"])
    assert len(made) == 3 + is_retried
    assert_same(graph)


def test_a_turn_that_met_its_limit_of_steps(build, assert_same):
    graph = ring(work=fetching("again"))
    with pytest.raises(StepLimitError):
        build(graph).run(halt_after=[], max_steps=4)
    build(graph).run(halt_after=["work"])
    assert assert_same(graph).after[:2] == (1, 5)


def test_a_turn_of_more_than_a_hundred_steps(build, assert_same):
    graph = ring(**{f"a{number}": fetching(number) for number in range(120)})
    build(graph).run(halt_after=["a119"])
    assert_same(graph)


def test_a_caller_that_stops_iterating_or_abandons_a_stream(build, assert_same):
    graph = ring(one=fetching("one"), two=fetching("two"), stream=streaming)
    with contextlib.closing(build(graph).iterate(halt_after=["stream"])) as steps:
        next(steps)
    _, stream = build(graph).stream_result(halt_after=["stream"])
    next(stream), stream.close()
    build(graph).run(halt_after=["stream"])
    assert assert_same(graph).turns == 3


def test_a_caller_that_leaves_after_an_action_does_so_after_a_new_one_too(build, burr_spans):
    for action_, _, _ in build(ring(one=fetching("one"), two=fetching("two"))).iterate(
        halt_after=[]
    ):
        if action_.name == "two":
            break
    idle = action([], [])(lambda state: state)
    today = ring(one=fetching("one"), idle=idle, two=fetching("two"))
    assert experiment(today, history_of(burr_spans.finished)).counts["same"] == 1
    astray = GraphBuilder().with_actions(idle=idle, one=fetching("one"), two=idle)
    astray.with_transitions((["one", "idle"], "idle"))
    assert experiment(astray, history_of(burr_spans.finished)).after[:2] == (0, 7)


@pytest.mark.parametrize("method", ["stream_result", "stream_iterate"])
def test_a_stream_that_fails_and_commits_its_state(build, assert_same, method):
    @streaming_action(["got"], ["got"])
    def work(state):
        try:
            yield {"piece": fetch("flaky")}, None
        finally:
            yield {}, state.append(got="so far")

    failures.append("flaky")
    streams = getattr(build(ring(work=work)), method)(halt_after=["work"])
    for _, stream in [streams] if method == "stream_result" else streams:
        list(stream)
    assert_same(ring(work=work))


def test_turns_that_begin_at_different_actions(build, assert_same):
    actions = {"chat": fetching("chat"), "rate": fetching("rate")}
    for first in ("chat", "rate", "chat"):
        build(GraphBuilder().with_actions(**{first: actions[first]}).build(), resumes=False).run()
    assert_same(GraphBuilder().with_actions(**actions).build())
    assert_same(ApplicationBuilder().with_actions(**actions).with_entrypoint("rate"))


def test_a_process_that_was_killed_within_a_turn(build, assert_same, burr_spans):
    graph = ring(one=fetching("one"), two=fetching("two"))
    steps = build(graph).iterate(halt_after=["two"])
    next(steps)  # The span of this run never ends.
    build(graph).run(halt_after=["two"])
    assert_same(graph)
    steps.close()


def test_edits_between_turns_and_between_steps(build, assert_same):
    graph = ring(work=action(["got"], ["got"])(lambda s: s.append(got=fetch(s["got"][-1]))))
    app = build(graph, {"got": ["first"], "spare": 1})
    app.run(halt_after=["work"])
    app.update_state(app.state.append(got="between turns").wipe(delete=["spare"]))
    for _ in itertools.islice(app.iterate(halt_after=[]), 2):
        app.update_state(app.state.append(got="between steps").update(flag=(1, 2)))
    assert assert_same(graph, keys=["got", "flag", "spare"]).turns == 2


def test_an_app_that_starts_each_turn_at_its_entrypoint(build, assert_same):
    graph = GraphBuilder().with_actions(one=fetching("one"), two=fetching("two"))
    graph = graph.with_transitions(("one", "two")).build()
    for _ in range(2):
        build(graph, resumes=False).run()
    assert assert_same(graph).after.steps == 4


def test_a_fork_that_began_within_a_turn(build, assert_same, burr_spans, store):
    echo = action(["got"], ["got"])(lambda state: state.append(got=fetch(state["got"][-1])))
    graph = ring(one=fetching("one"), echo=echo)
    build(graph).run(halt_after=["echo"])
    app = history_of(burr_spans.finished).app("app")
    fork(graph, app, 0, "twig", store, {"got": ["other"]}, live="fetch")
    assert assert_same(graph, "twig").turns == 1


def test_a_user_who_quotes_an_id_that_the_agent_made(build, assert_same):
    @action(["got"], ["got"])
    def offer(state):
        return state.append(got={"role": "assistant", "content": str(uuid.uuid4())})

    @action(["got"], ["got"])
    def confirm(state, ticket):
        assert state["got"][-1]["content"] == ticket
        return state.append(got={"role": "assistant", "content": fetch(ticket)})

    graph = ring(offer=offer, confirm=confirm)
    _, _, state = build(graph).run(halt_before=["confirm"])
    build(graph).run(halt_after=["confirm"], inputs={"ticket": state["got"][-1]["content"]})
    assert_same(graph, keys=())
