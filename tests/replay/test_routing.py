"""Today's graph picks the recorded action, and stops where the recording did."""

import contextlib
import sys
import threading

import pytest

from burr_core import Retry, action
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import replay
from tests.flaky import Desk, down
from tests.hosts import CORE
from tests.otel.captured import history_of
from tests.replay.recorded import findings
from tests.support import chain, looping

if sys.version_info < (3, 11):
    from exceptiongroup import ExceptionGroup


def counting(host, limit=2, *more, state=None, start="count"):
    idle = host.action([], [])(lambda state: state)
    return (
        host.ApplicationBuilder()
        .with_actions(count=host.action(["n"], ["n"])(lambda state: state.increment(n=1)))
        .with_actions(done=idle, other=idle)
        .with_transitions(*more, ("count", "count", host.expr(f"n < {limit}")), ("count", "done"))
        .with_state(n=0, **state or {})
        .with_entrypoint(start)
    )


@pytest.fixture
def played(burr_spans):
    def play(builder, **halts):
        builder.with_hooks(OTelHook()).build().run(**halts or {"halt_after": ["done"]})
        return history_of(burr_spans.finished)

    return play


def test_another_condition(host, played):
    history = played(counting(host))
    assert findings(replay(counting(host), history)) == ["same"] * 3
    assert findings(replay(counting(host, 3), history)) == [
        "same",
        "same",
        "after count it goes to count, where it went to done",
    ]
    assert replay(counting(host).graph_builder.build(), history).counts["same"] == 3


def test_a_removed_transition_or_action(host, played):
    history, today = played(counting(host)), counting(host)
    today.graph_builder.transitions.pop()
    assert findings(replay(today, history))[2] == "after count it stops, where it went to done"
    alone = host.GraphBuilder().with_actions(count=host.action([], [])(lambda state: state))
    assert findings(replay(alone, history))[2] == "the graph has no action done"


def test_going_on_where_it_stopped(played):
    history = played(counting(CORE), halt_after=[])
    today = counting(CORE, 2, ("done", "other"))
    assert findings(replay(today, history))[2] == "after done it goes to other, where it stopped"


def test_pausing_before_another_action(played):
    history = played(counting(CORE), halt_before=["done"])
    assert findings(replay(counting(CORE), history)) == ["same", "same"]
    assert "goes to count, where it went to done" in findings(replay(counting(CORE, 3), history))[1]


def test_another_entrypoint(host, played):
    history = played(counting(host))
    assert findings(replay(counting(host, start="other"), history))[0] == "the app starts at other"


def test_a_condition_that_fails(played):
    today = counting(CORE, 2, ("count", "other", CORE.expr("missing > 1")))
    assert "after count it fails with" in findings(replay(today, played(counting(CORE))))[1]


@pytest.mark.parametrize("test", ["lock is None", "not lock", "lock.locked()"])
def test_a_condition_on_a_value_in_doubt_is_skipped(played, test):
    builder = counting(
        CORE, 2, ("count", "other", CORE.expr(test)), state={"lock": threading.Lock()}
    )
    assert findings(replay(builder, played(builder)))[1].startswith("skipped: Key 'lock'")


def test_retries_and_fallbacks(burr_spans, mode, clock):
    desk = Desk(mode, search=down(3))
    desk.run(desk.build(OTelHook()), halt_after=["apologize"])
    history = history_of(burr_spans.finished)
    assert findings(replay(desk.builder(), history)) == ["same"] * 5
    fewer = desk.builder(Retry(attempts=2, on=ConnectionError))
    assert findings(replay(fewer, history))[3] == (
        "after search fails with ConnectionError at attempt 2 it goes to apologize, "
        "where it retried"
    )
    assert findings(replay(desk.builder(catches=()), history))[4].endswith(
        "it stops, where it went to apologize"
    )

    clock.waits.clear()
    again = findings(replay(desk.builder(), history, ["search", "apologize"]))
    assert [words.startswith("no longer fails") for words in again] == [0, 1, 1, 1, 0]
    assert again[4] == "same" and clock.waits == []
    assert [context.first_attempt for context in desk.contexts[-4:]] == [1, 1, 1, 4]
    assert desk.contexts[-1].error.message == "down 3"


def test_a_failure_that_today_s_graph_would_catch(burr_spans):
    desk, namesake = Desk(search=down(1)), type("ConnectionError", (Exception,), {})
    assert not issubclass(namesake, ConnectionError)
    with contextlib.suppress(ConnectionError):
        desk.run(desk.build(OTelHook(), retry=None, catches=()))
    assert findings(replay(desk.builder(), history_of(burr_spans.finished)))[1] == (
        "after search fails with ConnectionError it retries, where it stopped"
    )


def test_a_fork_routes_by_its_overrides(burr_spans, store):
    def builder(app_id, limit=2, **fork):
        graph = counting(CORE, limit).graph_builder.build()
        found = CORE.ApplicationBuilder().with_graph(graph).with_identifiers(app_id)
        found.initialize_from(store, True, {"n": 0}, "count", **fork)
        return found.with_state_persister(store).with_hooks(OTelHook())

    builder("app").build().step()
    builder("twig", fork_from_app_id="app", override_state_values={"n": 5}).build().step()
    twig = history_of(burr_spans.finished).app("twig")
    assert findings(replay(builder("any"), twig)) == ["same"]
    assert "goes to count, where it went to done" in findings(replay(builder("any", 9), twig))[0]


def test_the_apps_of_another_agent_are_left_out(played):
    looping(hooks=[OTelHook()]).build().step()
    review = replay(counting(CORE), history := played(counting(CORE)))
    assert len(review.steps) == 3 and "another graph were left out: 1," in review.warnings[0]
    stranger = CORE.GraphBuilder().with_actions(strange=action([], [])(lambda state: state))
    with pytest.raises(TraceError, match="No app ran any action of this graph"):
        replay(stranger, history)


@pytest.mark.parametrize("kind", ["function", "group"])
def test_a_retry_that_depends_on_the_error_itself_needs_the_action_to_run(burr_spans, kind):
    def today(least):
        @action([], [])
        def fetch(state, __context):
            if __context.sequence_id == 0:
                raise OSError(503) if kind == "function" else ExceptionGroup("", [OSError(503)])
            return state

        worth_it = {"function": lambda error: error.args[0] >= least, "group": (OSError,)}[kind]
        retry = Retry(wait=0, on=KeyError if least > 503 and kind == "group" else worth_it)
        return chain(fetch=fetch).with_policy("fetch", retry=retry)

    today(500).with_hooks(OTelHook()).build().run()
    history = history_of(burr_spans.finished)
    assert "Name the action that failed in --run" in findings(replay(today(500), history))[1]
    assert findings(replay(today(500), history, "fetch")) == ["same", "same"]
    assert "it stops, where it retried" in findings(replay(today(600), history, "fetch"))[1]
