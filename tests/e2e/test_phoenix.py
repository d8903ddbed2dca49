"""The reference agent in a real Phoenix."""

import sys
from collections import Counter

from burr_core.persistence import SQLitePersister
from tests.e2e.servers import Phoenix, eventually
from tests.support import run, run_python, spans_in

SESSIONS = """{ projects { edges { node { sessions(first: 100) { edges { node {
    sessionId numTraces firstInput { value } lastOutput { value } tokenUsage { prompt completion }
}}}}}}}"""
SPANS = """{ projects { edges { node { spans(first: 1000) { edges { node {
    name spanKind input { value } output { value }
}}}}}}}"""
MAP_FIRST = """
    import burr_otel
    from burr_core import State
    from burr_core.parallelism import map_reduce_action
    from tests.support import count, looping

    def over(child):
        return map_reduce_action(child, [State({"n": 0})], lambda state, _: state, [], [], [])

    burr_otel.configure(traces_file="fleet/traces.jsonl")
    looping(over(over(count)), app_id="map", hooks=[burr_otel.OTelHook()]).build().step()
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
        command = [sys.executable, "-m", "examples.reference", "--conversations", 2]
        run(command, tmp_path, **variables)
        run_python(MAP_FIRST, tmp_path, **variables)
        sent = spans_in(tmp_path / "fleet/traces.jsonl")
        eventually(lambda: len(nodes(phoenix.ask(SPANS), "spans")) == len(sent), 180)
        spans = nodes(phoenix.ask(SPANS), "spans")
        sessions = {one["sessionId"]: one for one in nodes(phoenix.ask(SESSIONS), "sessions")}

    assert sessions.keys() == {"c000", "c001", "c001-fork", "c001-fork-fork", "map"}
    with SQLitePersister(tmp_path / "fleet/checkpoints.db", compact=True) as store:
        history = store.load(None, "c001")["state"]["history"]
    assert sessions["c001"]["firstInput"]["value"] == history[0]["content"]
    assert sessions["c001"]["lastOutput"]["value"][:200] == history[-1]["content"][:200]

    tokens = Counter()
    for span in sent:
        for side in ("input", "output"):
            tokens[side] += int(span["attributes"].get(f"gen_ai.usage.{side}_tokens", 0))
    assert tokens["input"] == sum(one["tokenUsage"]["prompt"] for one in sessions.values()) > 0
    assert tokens["output"] == sum(one["tokenUsage"]["completion"] for one in sessions.values())

    kinds = {(span["name"], span["spanKind"]) for span in spans}
    assert {name for name, kind in kinds if kind == "llm"} == {"chat gpt-4o-mini"}
    assert {name for name, kind in kinds if kind == "unknown"} == {"burr.continuation"}
    for span in spans:
        if span["name"] in ("receive", "answer"):
            assert span["input"]["value"] and span["output"]["value"]
