"""A fork runs through the recorded turns. Here its marked function is live."""

import functools

import pytest
from pydantic import BaseModel

from burr_core import ApplicationBuilder, GraphBuilder, action, when
from burr_core.errors import StepLimitError
from burr_core.visibility import trace
from burr_otel import OTelHook, replay
from burr_otel.reading import TraceError
from tests.hosts import APACHE
from tests.otel.captured import exported, history_of
from tests.replay.forking import ring
from tests.support import MODES, looping, rows, visible

KEY = "sk-" + "a1B2" * 8
sent = []
fork = functools.partial(replay.fork, live="send")


class Style(BaseModel):
    ending: str = "."


@trace(external=True)
def send(text):
    sent.append(text)
    return text


def chat(mode=MODES[0]):
    """It hears, answers and, if `careful`, waits for a check."""

    def answer(state):
        return state.append(log=send(state["log"][-1].upper() + state["style"].ending))

    return (
        GraphBuilder()
        .with_actions(hear=action([], ["log"])(lambda state, said: state.append(log=said.strip())))
        .with_actions(answer=mode.action(answer, ["log", "style"], ["log"]))
        .with_actions(check=action([], [])(lambda state, approved: state))
        .with_transitions(
            ("hear", "answer"),
            ("answer", "answer", when(careful="for ever")),
            ("answer", "check", when(careful=True)),
            (["answer", "check"], "hear"),
        )
        .build()
    )


@pytest.fixture
def talk(burr_spans, store):
    def play(*said, partition=None):
        builder = ApplicationBuilder().with_graph(chat()).with_identifiers("app", partition)
        builder.initialize_from(
            store, True, {"log": [], "style": Style(), "careful": False}, "hear"
        )
        app = builder.with_state_persister(store).with_hooks(OTelHook("chat")).build()
        for text in said:
            app.run(halt_before=["hear", "check"], inputs={"said": text})
        sent.clear()
        return history_of(burr_spans.finished).app("app")

    return play


@pytest.mark.parametrize("partition", [None, "tenant"])
def test_it_finishes_the_turn_and_takes_the_next(talk, store, burr_spans, mode, partition):
    app = talk("a", "b", "c", partition=partition)
    before = store.load(partition, "app")
    done = fork(chat(mode), app, 0, "twig", store, {"style": {"ending": "!"}}, turns=1)
    assert sent == ["A!", "B!"] and done.state["log"] == ["a", "A!", "b", "B!"]
    assert (done.until.sequence_id, done.next_action, done.error) == (3, "hear", None)
    assert visible(store.load(partition, "twig")["state"]) == visible(done.state)
    assert store.load(partition, "app") == before
    twig = (history := history_of(burr_spans.finished)).app("twig")
    assert history.parent_of(twig).app_id == "app" and len(twig.turns) == 2


def test_asking_for_more_turns_than_there_are(talk, store):
    done = fork(chat(), talk("a", "b"), 1, "twig", store, turns=5)
    assert sent == ["B."] and done.notes == ["app has only 1 more turns."]


def test_it_stops_where_it_is_told_and_where_it_lacks_an_input(talk, store):
    app = talk("a", "b")
    done = fork(chat(), app, 1, "told", store, halt_before=["answer"], turns=1)
    assert sent == [] and done.next_action == "answer"
    done = fork(chat(), app, 0, "lacking", store, {"careful": True}, turns=1)
    assert done.next_action == "check" and "needs the input 'approved'" in done.notes[0]


def test_a_loop_and_a_failure_are_its_outcome(talk, store):
    app = talk("a")
    done = fork(chat(), app, 0, "loop", store, {"careful": "for ever"}, max_steps=5)
    assert isinstance(done.error, StepLimitError) and len(sent) == 5
    done = fork(chat(), app, 0, "broken", store, {"log": []})
    assert isinstance(done.error, IndexError) and rows(store, "broken")[-1][1] == "failed"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"values": {"carefull": True}}, "no key 'carefull'.*'careful'"),
        ({"values": {"style": {"ending": 3}}}, "type rejects a value"),
        ({"new_id": "app"}, "has an app 'app' already"),
        ({"new_id": " "}, "id is empty"),
        ({"at": 9}, "Step 9 of 'app' is not in the traces"),
        ({"at": 1}, "Step 1 ends its turn"),
        ({"turns": 1}, "Input 'said' is redacted"),
        ({"agent": looping(host=APACHE)}, "On Apache Burr"),
    ],
)
def test_nothing_runs_if_anything_is_refused(talk, store, arguments, words):
    usual = {"agent": chat(), "app": talk("a", f" Use {KEY}"), "at": 0, "new_id": "twig"}
    with pytest.raises(TraceError, match=words):
        fork(store=store, **usual | arguments)
    assert sent == [] and store.list_app_ids(None) == ["app"]


def test_a_redacted_input_comes_from_the_checkpoint_that_has_it(talk, store, burr_spans):
    done = fork(chat(), talk("a", f"Use {KEY}"), 1, "twig", store, halt_before=["answer"], turns=1)
    assert done.state["log"][-1] == f"Use {KEY}" and KEY not in exported(burr_spans)


def test_its_spans_hide_what_the_agent_s_hook_hides(talk, store, burr_spans):
    app = talk("a")
    burr_spans.clear()
    builder = ApplicationBuilder().with_graph(chat()).with_hooks(OTelHook(capture="keys"))
    fork(builder, app, 0, "twig", store, {"style": {"ending": "Private"}})
    assert sent == ["APrivate"] and burr_spans.steps and "Private" not in exported(burr_spans)


def test_it_starts_before_any_step(talk, store, burr_spans):
    app = talk("a", "b")
    done = fork(chat(), app, 2, "turn", store, {"log": ["set"]}, before=True)
    assert done.state["log"] == ["set", "b", "B."] and rows(store, "turn")[0][0] == 2
    done = fork(chat(), app, 0, "start", store, {"style": {"ending": "!"}}, before=True)
    assert done.state["log"] == ["a", "A!"] and rows(store, "start")[0][0] == 0
    history = history_of(burr_spans.finished)
    assert history.parent_of(history.app("start")).app_id == "app"


def test_a_first_state_that_no_checkpoint_has_must_be_known(desk):
    graph = ring(work=action(["token"], ["token"])(lambda state: state.update(token="used")))
    desk.record(graph, {"token": KEY, "password": "hunter2-hunter2"})
    with pytest.raises(TraceError, match="give 'token' with --set"):
        desk.fork(graph)
    assert desk.fork(graph, {"token": "dummy"}).state["password"] == "hunter2-hunter2"


def test_it_repeats_the_caller_s_edits_and_restarts_between_turns(desk, store):
    @action(["log", "tone"], ["log"])
    def work(state):
        return state.append(log=f"{state['tone']} {state['order']['approved']}")

    graph = GraphBuilder().with_actions(work).build()
    state = {"log": [], "tone": "kind", "order": {"approved": False, "sum": 1}}
    builder = ApplicationBuilder().with_graph(graph).with_identifiers("app").with_hooks(OTelHook())
    builder.initialize_from(store, False, state, "work").with_state_persister(store).build().step()
    app = builder.build()
    app.update_state(app.state.append(log="yes").update(order={"approved": True, "sum": 1}))
    app.step()
    done = desk.fork(graph, {"tone": "brief", "order": {"approved": False, "sum": 2}}, turns=1)
    assert done.state["log"] == ["brief False", "yes", "brief True"]
    assert done.state["order"] == {"approved": True, "sum": 2}
    done = desk.fork(graph, {"order": {"approved": "set"}}, at=1, before=True)
    assert done.state["log"] == ["kind False", "yes", "kind set"]
