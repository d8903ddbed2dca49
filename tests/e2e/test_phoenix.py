"""The reference agent in a real Phoenix."""

from burr_core.persistence import SQLitePersister
from examples.reference import tools  # noqa: F401  The checkpoints hold instances of its classes.
from tests.e2e.servers import Phoenix, eventually
from tests.fleet import printed_counts
from tests.support import run_python, spans_in

SESSIONS = """{ projects { edges { node { sessions(first: 100) { edges { node {
    sessionId numTraces firstInput { value } lastOutput { value } tokenUsage { prompt completion }
}}}}}}}"""
SPANS = """{ projects { edges { node { spans(first: 1000) { edges { node {
    name spanKind input { value } output { value }
}}}}}}}"""
# Phoenix takes tokens from the spans of model calls, which an instrumentor makes.
INSTRUMENTED_FLEET = """
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from examples.reference.__main__ import main

    OpenAIInstrumentor().instrument()
    main()
"""
OTHER_APPS = """
    import burr_otel
    from burr_core import State, action
    from burr_core.parallelism import map_reduce_action
    from tests.support import count, looping

    def over(child):
        return map_reduce_action(child, [State({"n": 0})], lambda state, _: state, [], [], [])

    @action(reads=[], writes=[])
    def log_tokens(state, __tracer):
        with __tracer("own model") as block:
            block.log_attribute("gen_ai.request.model", "local")
            block.log_attribute("gen_ai.usage.input_tokens", 7)
            block.log_attribute("gen_ai.usage.output_tokens", 3)
        return state

    burr_otel.configure(traces_file="fleet/traces.jsonl")
    looping(over(over(count)), app_id="map", hooks=[burr_otel.OTelHook()]).build().step()
    looping(log_tokens, app_id="logged", hooks=[burr_otel.OTelHook()]).build().step()
"""


def nodes(answer, field):
    projects = [edge["node"] for edge in answer["projects"]["edges"]]
    return [edge["node"] for project in projects for edge in project[field]["edges"]]


def test_sessions_kinds_inputs_outputs_and_tokens(tmp_path):
    with Phoenix(tmp_path) as phoenix:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": phoenix.url,
            "OTEL_EXPORTER_OTLP_TIMEOUT": 60,
            "BURR_OTEL_CONVENTIONS": "openinference",
        }
        output = run_python(INSTRUMENTED_FLEET, tmp_path, "--conversations", 2, **variables).stdout
        run_python(OTHER_APPS, tmp_path, **variables)
        sent = spans_in(tmp_path / "fleet/traces.jsonl")
        eventually(lambda: len(nodes(phoenix.ask(SPANS), "spans")) == len(sent), 180)
        spans = nodes(phoenix.ask(SPANS), "spans")
        sessions = {one["sessionId"]: one for one in nodes(phoenix.ask(SESSIONS), "sessions")}

    assert sessions.keys() == {"c000", "c001", "c001-fork", "c001-fork-fork", "map", "logged"}
    with SQLitePersister(tmp_path / "fleet/checkpoints.db", compact=True) as store:
        history = store.load(None, "c001")["state"]["history"]
    assert sessions["c001"]["firstInput"]["value"] == history[0]["content"]
    assert sessions["c001"]["lastOutput"]["value"][:200] == history[-1]["content"][:200]

    assert sessions.pop("logged")["tokenUsage"] == {"prompt": 7, "completion": 3}
    counted = printed_counts(output)
    for ours, theirs in (("input_tokens", "prompt"), ("output_tokens", "completion")):
        assert counted[ours] == sum(one["tokenUsage"][theirs] for one in sessions.values()) > 0

    kinds = {(span["name"], span["spanKind"]) for span in spans}
    assert {name for name, kind in kinds if kind == "llm"} == {"chat gpt-4o-mini", "own model"}
    assert {name for name, kind in kinds if kind == "unknown"} == {"burr.continuation"}
    for span in spans:
        if span["name"] in ("receive", "answer"):
            assert span["input"]["value"] and span["output"]["value"]
