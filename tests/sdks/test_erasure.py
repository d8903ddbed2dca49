"""An agent with a real SDK and real instrumentors is erased, and the other users' answers stay."""

import json

import anthropic
import openai
import pytest

import burr_otel
from burr_core import ApplicationBuilder, action
from burr_core.graph import GraphBuilder
from burr_core.parallelism import MapStates
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import load_experiments
from burr_otel.setup.file_exporter import FileExporter
from tests.cli.conftest import ask, traces  # noqa: F401
from tests.erasure.shop import files_with
from tests.sdks.instrumentors import instrumented
from tests.sdks.replies import Reply
from tests.sdks.server import MockModels

AGENT = f"{__name__}:GRAPH"
USERS = "amy", "bob", "eve"


@action(reads=["history"], writes=["history"])
def answer(state, message):
    history = [*state["history"], {"role": "user", "content": message}]
    with openai.OpenAI() as client:
        reply = client.chat.completions.create(model="gpt-4o-mini", messages=history)
    content = reply.choices[0].message.content
    return state.update(history=[*history, {"role": "assistant", "content": content}])


@action(reads=["text"], writes=["summary"])
def summarize(state):
    with anthropic.Anthropic() as client:
        messages = [{"role": "user", "content": state["text"]}]
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=50, messages=messages)
    return state.update(summary=reply.content[0].text)


class SummarizeEach(MapStates):
    reads, writes = ["history"], ["summaries"]

    def action(self, state, inputs):
        return summarize

    def states(self, state, context, inputs):
        return [state.update(text=message["content"]) for message in state["history"][-2:]]

    def reduce(self, state, states):
        return state.update(summaries=[child["summary"] for child in states])


GRAPH = (
    GraphBuilder()
    .with_actions(answer, summarize_each=SummarizeEach())
    .with_transitions(("answer", "summarize_each"), ("summarize_each", "answer"))
    .build()
)


@pytest.fixture
def models(monkeypatch):
    def repeat(request):
        return Reply("You said " + request.json["messages"][-1]["content"][:40])

    with MockModels(repeat) as mock:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", mock.url)
        for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(name, "unused")
        yield mock


def talk(user, message, store, tracer):
    with tracer.start_as_current_span("POST /chat", attributes={"enduser.id": f"{user}-key"}):
        app = (
            ApplicationBuilder()
            .with_graph(GRAPH)
            .with_identifiers(app_id=f"{user}-chat", partition_key=f"{user}-key")
            .initialize_from(store, True, {"history": []}, "answer")
            .with_state_persister(store)
            .with_hooks(OTelHook())
            .build()
        )
        app.run(halt_after=["summarize_each"], inputs={"message": message})


@pytest.mark.parametrize(
    ("compact", "instrumentors"),
    [
        (False, ("OpenInference OpenAI", "OpenTelemetry OpenAI")),
        (True, ("OpenLLMetry OpenAI", "OpenLLMetry Anthropic")),
    ],
)
def test_no_byte_of_the_user_stays_and_no_other_answer_changes(
    ask,  # noqa: F811
    traces,  # noqa: F811
    models,
    burr_spans,
    cache,
    tmp_path,
    compact,
    instrumentors,
):
    with SQLitePersister("state.db", compact=compact) as store:
        store.initialize()
        with instrumented(burr_spans.provider, *instrumentors):
            for words in ("héllo ", "a long story " * 4000):
                for user in USERS:
                    talk(user, f"{user}-text {words} {user}-end", store, burr_spans.tracer)
        for user in USERS:
            burr_otel.feedback(f"{user}-chat", "stars", 2, comment=f"{user}-comment")
        spans = sorted(burr_spans.finished, key=lambda span: span.end_time)
        assert {"burr.continuation", "POST /chat"} < {span.name for span in spans}
        assert len({span.instrumentation_scope.name for span in spans}) >= 4
        for start in range(0, len(spans), 25):
            FileExporter(str(traces)).export(spans[start : start + 25])
        (tmp_path / "experiments").mkdir()
        experiment = "experiments/fix.jsonl.gz"
        assert ask("experiment", AGENT, "--jobs", 1, "-o", experiment).status == 0

        def answers():
            questions = [("runs", "--partition", "eve-key"), ("stats", "--partition", "bob-key")]
            questions += [
                ("show", "bob-chat"),
                ("state", "bob-chat"),
                ("replay", AGENT, "bob-chat"),
            ]
            questions += [("state", "eve-chat", "--db", "state.db")]
            questions += [("show", "bob-chat", "--traces", experiment)]
            replies = [ask(*question, "--json") for question in questions]
            assert [reply.status for reply in replies] == [0] * len(replies), replies
            return json.dumps([reply.data for reply in replies])

        before = answers()
        holders = set(files_with("amy-text", tmp_path, cache))
        assert {traces.name, "fix.jsonl.gz"} < holders and len(holders) > 4

        request = ("--app", "amy-chat") if compact else ("--partition", "amy-key")
        erased = ask("erase", *request, "--traces", ".", "--db", "state.db", "--yes", "--json")
        assert (erased.status, erased.data["gaps"]) == (0, [])
        assert any("@exp-" in app["app_id"] for app in erased.data["apps"])
        assert files_with("amy-", tmp_path, cache) == []
        assert answers() == before
        assert files_with("amy-", tmp_path, cache) == []

    [remaining] = load_experiments(History(read_file(experiment)))
    assert [one.app_id for one in remaining.conversations] == ["bob-chat", "eve-chat"]
    assert ask("report", "bob-chat", "--traces", experiment, "-o", "page.html").status == 0
