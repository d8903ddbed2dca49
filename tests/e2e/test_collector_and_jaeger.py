import json
import re
import signal

import pytest

from tests.e2e.conftest import command_line, send_demo, wait_for
from tests.e2e.servers import Collector, Jaeger, program
from tests.support import ROOT, run, run_python, spans_in


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_run_and_its_fork_read_back_from_jaeger(tmp_path, jaeger, collector, protocol):
    service = f"over-{protocol[:4]}"
    demo = send_demo(tmp_path, jaeger, OTEL_SERVICE_NAME=service, **collector.variables(protocol))
    run_id, fork_id = demo.run["app_id"], demo.fork["app_id"]
    turns, [fork_turn] = (
        [turn["trace_id"] for turn in app["turns"]] for app in (demo.run, demo.fork)
    )

    spans = {span["spanId"]: span for span in jaeger.trace(turns[0])}
    assert {
        span["name"]: spans.get(span.get("parentSpanId"), {}).get("name") for span in spans.values()
    } == {
        "invoke_workflow support": None,
        "classify": "invoke_workflow support",
        "scripted model": "classify",
        "look_up_order": "invoke_workflow support",
        "find_order": "look_up_order",
        "check_policy": "invoke_workflow support",
    }
    [branch] = [span for span in jaeger.trace(fork_turn) if span.get("links")]
    assert json.loads(branch["attributes"]["burr.state.diff"]) == [
        {"op": "add", "path": "/eligible", "value": False}
    ]
    [link] = branch["links"]
    assert (link["traceId"], spans[link["spanId"]]["name"]) == (turns[0], "look_up_order")

    assert jaeger.search(service, **{"burr.app_id": run_id}) == set(turns)
    assert jaeger.search(service, **{"burr.app_id": fork_id}) == {fork_turn}
    assert jaeger.search(service, **{"burr.lineage.root": run_id}) == {*turns, fork_turn}
    assert jaeger.search(service, **{"burr.state.value.intent": "refund"}) == {turns[0]}
    assert jaeger.search(service, **{"burr.state.value.eligible": "false"}) == {fork_turn}


CHAT_WITH_A_MOCK = """
import json, burr_otel
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from tests.cli.models import MODEL, gpt, run
from tests.sdks.replies import Reply
from tests.sdks.server import MockModels

burr_otel.configure(service_name="counting", traces_file="burr-traces.jsonl")
OpenAIInstrumentor().instrument()
with MockModels(Reply("Ask the atlas.", tools=[("atlas", {})])) as mock:
    ask = gpt(mock).responses.create
    run(lambda tracer: [ask(model=MODEL, input=f"Is {n} far?") for n in range(60)], 2, "counted")
print(json.dumps([len(mock.usages), sum(usage.input_tokens for usage in mock.usages)]))
"""


def test_model_calls_read_back_from_jaeger(tmp_path, jaeger, collector):
    file = tmp_path / "burr-traces.jsonl"
    served = run_python(CHAT_WITH_A_MOCK, tmp_path, PYTHONPATH=str(ROOT), **collector.variables())
    wait_for(jaeger, spans_in(file))
    source = "--json", "--jaeger", jaeger.url, "--service", "counting"
    filters = "--tool", "atlas", "--text", "is 59 far"
    total = json.loads(command_line(tmp_path, "stats", *filters, *source).stdout)["total"]
    assert [total["calls"], total["input_tokens"]] == json.loads(served.stdout)
    from_file = command_line(tmp_path, "show", "counted", "--json").stdout
    assert command_line(tmp_path, "show", "counted", *source).stdout == from_file


def test_every_command_answers_from_jaeger_as_from_the_file(tmp_path, jaeger, collector):
    demo = send_demo(tmp_path, jaeger, OTEL_SERVICE_NAME="commands", **collector.variables())
    a, b = demo.run["app_id"], demo.fork["app_id"]
    for command in (
        ["runs"],
        ["show", a],
        ["lineage", b],
        ["diff", a, b],
        ["blame", b, "history"],
        ["state", b],
        ["runs", "--where", "not eligible", "--ever", "intent", "--since", "1h"],
        ["runs", "--error", "ConnectionError", "--text", "payment service"],
        ["stats"],
        ["show", b, "--chat"],
        ["blame", b, "/order/price"],
        ["export", b, "-o", "family.json"],
    ):
        common = [*command, "--json", "--jaeger-ui", jaeger.url]
        only = ["--service", "commands"] * (command[0] in ("runs", "stats"))
        assert (
            command_line(tmp_path, *common, "--jaeger", jaeger.url, *only).stdout
            == command_line(tmp_path, *common).stdout
        )

    source = "--json", "--jaeger-ui", jaeger.url, "--jaeger", jaeger.url, "--service", "commands"
    in_parts = command_line(tmp_path, "runs", *source, "--limit", 1, "--no-index")
    assert in_parts.stdout == command_line(tmp_path, "runs", *source).stdout
    unknown = command_line(tmp_path, "show", "nobody", "--jaeger", jaeger.url, check=False)
    assert (unknown.returncode, unknown.stderr.count("\n")) == (1, 1)


DEMO_TURNS = """
    import contextlib
    import burr_otel
    from burr_core import ApplicationBuilder
    from burr_core.persistence import InMemoryPersister
    from burr_otel.cli.demo_agent import INITIAL_STATE, support_graph

    burr_otel.configure("table", traces_file="sent.jsonl")
    store = InMemoryPersister()

    def build(app_id, user="user-1", **fork):
        builder = ApplicationBuilder().with_graph(support_graph()).with_identifiers(app_id, user)
        builder.initialize_from(store, True, INITIAL_STATE, "classify", **fork)
        return builder.with_state_persister(store).with_hooks(burr_otel.OTelHook()).build()

    build("ticket-1").run(halt_before=["approve"], inputs={"message": "Order A-1042. Refund."})
    with contextlib.suppress(ConnectionError):
        build("ticket-1").run(inputs={"approver": "support lead", "payments_up": False})
    build("ticket-1").run()
    source = {"fork_from_app_id": "ticket-1", "fork_from_partition_key": "user-1"}
    overrides = {"refund_window_days": 7}
    build("strict", **source, fork_from_sequence_id=1, override_state_values=overrides).run()
    build("ticket-1", "user-2").step({"message": "Hello"})
"""


def test_the_traces_and_every_row_of_the_search_table_survive_a_restart(
    tmp_path, jaeger, collector
):
    run_python(DEMO_TURNS, tmp_path, **collector.variables())
    wait_for(jaeger, sent := spans_in(tmp_path / "sent.jsonl"))
    before = {span["traceId"]: jaeger.trace(span["traceId"]) for span in sent}
    jaeger.restart(signal.SIGKILL)
    assert {trace_id: jaeger.trace(trace_id) for trace_id in before} == before
    question = "lineage", "strict", "--json", "--jaeger-ui", jaeger.url
    from_jaeger = command_line(tmp_path, *question, "--jaeger", jaeger.url, "--service", "table")
    assert from_jaeger.stdout == command_line(tmp_path, *question, "--traces", "sent.jsonl").stdout

    paused, failed, retried, fork, other_user = dict.fromkeys(span["traceId"] for span in sent)
    guide = (ROOT / "docs/guides/jaeger.md").read_text()
    table = guide.partition("## Search")[2].partition("\n## ")[0]
    found = {
        purpose: jaeger.search("table", **dict(tag.split("=") for tag in tags.split()))
        for purpose, tags in re.findall(r"^\| (.*) \| `(.*)` \|$", table, re.MULTILINE)
    }
    assert found == {
        "every turn of a conversation": {paused, failed, retried, other_user},
        "the turns of one user's conversation, if app ids repeat": {paused, failed, retried},
        "a conversation and all its forks": {paused, failed, retried, fork, other_user},
        "the steps that set a value": {paused, other_user},
        "a whole number, written without `.0` even if it is a float": {retried},
        "the forks that override a value": {fork},
        "failures of an action": {failed},
        "runs that paused": {paused},
    }


LARGE_VALUES = """
    import burr_otel
    from opentelemetry.trace import StatusCode

    tracer = burr_otel.configure("large", traces_file="sent.jsonl").get_tracer("another library")
    large = {"prompt": "é" * 40_000, "vector": [n / 7 for n in range(5000)], "tokens": 7}
    with tracer.start_as_current_span("call", attributes=large) as span:
        span.add_event("answer", large)
        span.set_status(StatusCode.ERROR, "no\\n" * 30_000)
"""


def test_a_span_with_values_that_badger_would_refuse_is_stored(tmp_path, jaeger, collector):
    run_python(LARGE_VALUES, tmp_path, **collector.variables())
    wait_for(jaeger, sent := spans_in(tmp_path / "sent.jsonl"))
    [stored] = jaeger.trace(sent[0]["traceId"])
    assert stored["attributes"]["prompt"] == "é" * 30_000
    assert (stored["attributes"]["tokens"], stored["attributes"]["vector.7"]) == ("7", 1)
    assert stored["status"]["message"] == ("no\n" * 334)[:1000]


SEND = """
    import sys
    import burr_core, burr_otel
    from tests.support import looping, steps

    burr_otel.configure("bulk", traces_file="sent.jsonl")
    write = burr_core.action([], ["text", "odd"])(
        lambda state: state.update(text=f"{state['__SEQUENCE_ID']:20}" * 1000, odd=float("nan"))
    )
    hook = burr_otel.OTelHook(max_step_bytes=0)
    app = looping(write, state={"half": "\\ud83d"}, hooks=[hook]).build()
    for _ in zip(range(int(sys.argv[1])), app.iterate()):
        pass
"""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_no_accepted_span_is_lost_while_jaeger_is_down(tmp_path, how):
    jaeger = Jaeger(tmp_path).start()
    with Collector(tmp_path, jaeger) as collector:
        jaeger.stop()
        for protocol in ("grpc", "http/protobuf"):
            assert run_python(SEND, tmp_path, 600, **collector.variables(protocol)).stderr == ""
        collector.stop(how)
        collector.start()
        with jaeger:
            sent = spans_in(tmp_path / "sent.jsonl")
            assert len(sent) == 1202
            wait_for(jaeger, sent)
            assert len(jaeger.search("bulk")) == 2


def test_the_compose_file():
    resolved = run([program("conda/bin/docker-compose"), "config", "--format", "json"], ROOT)
    services = json.loads(resolved.stdout)["services"]
    assert {
        port["host_ip"] for service in services.values() for port in service.get("ports", ())
    } == {"127.0.0.1"}
    assert all(service["image"].rpartition(":")[2][0].isdigit() for service in services.values())
    owner = services["volume-owner"]
    owned = {mount["source"] for mount in owner["volumes"] if mount["target"] in owner["command"]}
    for name, variable in (("collector", "COLLECTOR_QUEUE_DIR"), ("jaeger", "JAEGER_DATA_DIR")):
        service = services[name]
        [volume] = [mount for mount in service["volumes"] if mount["type"] == "volume"]
        assert volume["target"] == service["environment"][variable] and volume["source"] in owned
        assert service["user"] in owner["command"] and "volume-owner" in service["depends_on"]
    for name, config in (("collector", "collector-config.yaml"), ("jaeger", "jaeger/config.yaml")):
        assert all(
            f"${{env:{variable}:" in (ROOT / config).read_text()
            for variable in services[name]["environment"]
        )
        assert all(
            (ROOT / mount["source"]).exists()
            for mount in services[name]["volumes"]
            if mount["type"] == "bind"
        )
