"""Living with the SDK's variables, its launcher, and Celery."""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from burr_core import action
from burr_otel import LineageSampler
from burr_otel.setup.file_exporter import encode
from tests.otel.receivers import receiver
from tests.otel.test_configure import PRELUDE, program
from tests.support import free_port, looping, run_python, spans_in

LAUNCHER = [Path(sys.executable).with_name("opentelemetry-instrument")]
TRACES_ONLY = {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}


def launched(folder, body, **variables):
    with receiver("http/protobuf") as collector:
        variables |= TRACES_ONLY | collector.variables
        done = run_python(PRELUDE + body, folder, launcher=LAUNCHER, **variables)
    return collector.spans, done.stderr


@pytest.mark.parametrize(
    ("name", "protocol"), [("otlp_proto_http", "http/protobuf"), ("otlp_proto_grpc", "grpc")]
)
def test_an_exporter_by_its_entry_point(tmp_path, name, protocol):
    with receiver(protocol) as collector:
        del collector.variables["OTEL_EXPORTER_OTLP_PROTOCOL"]
        variables = collector.variables | {"OTEL_TRACES_EXPORTER": name}
        program(tmp_path, "burr_otel.configure()\ntake(1)", **variables)
    assert len(collector.spans) == 2


def test_another_packages_components(tmp_path):
    (tmp_path / "plugin.py").write_text(
        "from opentelemetry.sdk.trace import export, id_generator\n"
        "class Ids(id_generator.RandomIdGenerator):\n"
        "    def generate_trace_id(self): return 0xABC\n"
        "class Out(export.SpanExporter):\n"
        "    def export(self, spans):\n"
        "        print(*(hex(span.context.trace_id) for span in spans))\n"
        "        return export.SpanExportResult.SUCCESS\n"
    )
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[opentelemetry_id_generator]\nfixed = plugin:Ids\n"
        "[opentelemetry_traces_exporter]\nout = plugin:Out\n"
    )
    variables = {"OTEL_TRACES_EXPORTER": "out", "OTEL_PYTHON_ID_GENERATOR": "fixed"}
    done = program(tmp_path, "burr_otel.configure()\ntake(1)", **variables)
    assert done.stdout.split() == ["0xabc"] * 2


def test_prometheus_serves_the_metrics(tmp_path):
    body = f"""
        import httpx
        burr_otel.configure()
        take(1)
        print(httpx.get("http://127.0.0.1:{(port := free_port())}/metrics").text)
    """
    place = {"OTEL_EXPORTER_PROMETHEUS_HOST": "127.0.0.1", "OTEL_EXPORTER_PROMETHEUS_PORT": port}
    done = program(tmp_path, body, OTEL_METRICS_EXPORTER="prometheus", **place)
    assert "burr_step_duration_seconds_count" in done.stdout


@pytest.mark.parametrize(
    ("variable", "is_fatal"),
    [
        ("OTEL_TRACES_EXPORTER", True),
        ("OTEL_PYTHON_ID_GENERATOR", True),
        ("OTEL_METRICS_EXPORTER", False),
    ],
)
def test_what_is_not_installed_is_named_unless_the_sdk_is_off(tmp_path, variable, is_fatal):
    body, variables = "burr_otel.configure()\ntake(1)", {variable: "absent"}
    done = program(tmp_path, body, check=False, **variables)
    assert f"{variable} names 'absent'" in done.stderr and bool(done.returncode) == is_fatal
    assert program(tmp_path, body, OTEL_SDK_DISABLED="true", **variables).stderr == ""


def test_burr_lineage_under_configure_and_under_the_launcher(tmp_path):
    body = "burr_otel.configure()\nfor n in range(20): take(2, app_id=str(n))"
    variables = {"OTEL_TRACES_SAMPLER": "burr_lineage", "OTEL_TRACES_SAMPLER_ARG": "0.5"}
    expected = {str(n): 4 for n in range(20) if LineageSampler(0.5).keeps(str(n))}
    program(tmp_path, body, **variables)
    in_file = spans_in(tmp_path / "burr-traces.jsonl")
    assert Counter(span["attributes"]["burr.app_id"] for span in in_file) == expected
    spans, _ = launched(tmp_path, body, **variables)
    pairs = [pair for span in spans for pair in span.attributes if pair.key == "burr.app_id"]
    assert Counter(pair.value.string_value for pair in pairs) == expected

    variables["OTEL_TRACES_SAMPLER_ARG"] = "half"
    assert (
        "OTEL_TRACES_SAMPLER_ARG must" in program(tmp_path, body, check=False, **variables).stderr
    )


def test_a_bad_variable_leaves_the_launchers_other_libraries_traced(tmp_path):
    body = """
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
assert HTTPXClientInstrumentor().is_instrumented_by_opentelemetry
looping().build().step()
"""
    spans, said = launched(tmp_path, body, BURR_OTEL_CAPTURE="key")
    assert not spans and "BURR_OTEL_CAPTURE must be" in said and "Traceback" not in said


def test_under_the_launcher_keys_win_and_an_unused_sampler_is_warned_of(tmp_path):
    body = """
from opentelemetry import trace
burr_otel.configure(sampler=burr_otel.LineageSampler(0))
burr_otel.BurrInstrumentor().instrument(capture="keys")
chat = lambda state: trace.get_tracer("client").start_span("chat model").end() or state
looping(burr_core.action([], [])(chat), state={"said": "private"}).build().step()
"""
    spans, said = launched(tmp_path, body)
    assert len(spans) == 3 and "private" not in str(spans) and "OTEL_TRACES_SAMPLER" in said
    assert "gen_ai.conversation.id" in str(spans[0])


def test_suppressed_runs_and_blocks_have_no_spans(burr_spans, mode, host):
    work = mode.action(lambda state: state.increment(n=1), ["n"], ["n"], host)
    app = looping(work, host=host, hooks=[burr_spans.hook()]).build()
    with suppress_instrumentation():
        mode.step(app)
    assert not burr_spans.finished and not burr_spans.unfinished
    mode.step(app)
    assert burr_spans.steps[0].attributes["burr.state.value.n"] == 2


def test_a_suppressed_block_logs_nothing(burr_spans):
    @action([], [])
    def work(state, __tracer):
        with suppress_instrumentation(), __tracer("quiet") as block:
            block.log_attribute("said", "private")
        return state

    looping(work, hooks=[burr_spans.hook()]).build().step()
    assert len(burr_spans.finished) == 2 and "said" not in burr_spans.steps[0].attributes


def test_the_file_counts_what_the_sdk_dropped():
    limits = SpanLimits(max_attributes=1, max_events=1)
    tracer = TracerProvider(span_limits=limits, shutdown_on_exit=False).get_tracer("test")
    with tracer.start_as_current_span("a", attributes={"a": 1, "b": 2, "c": 3}) as span:
        for _ in range(2):
            span.add_event("event", {"a": 1, "b": 2})
    [written] = json.loads(json.dumps(encode([span])))["resourceSpans"][0]["scopeSpans"][0]["spans"]
    assert (written["droppedAttributesCount"], written["droppedEventsCount"]) == (2, 1)
    assert written["events"][0]["droppedAttributesCount"] == 1


CELERY = """
import os, pathlib, signal, sys, threading, time
from celery import Celery
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export

if sys.argv[1] == "configure":
    burr_otel.configure()
else:
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))

os.mkdir("queue")
celery = Celery(broker="filesystem://")
celery.conf.broker_transport_options = dict.fromkeys(
    ["data_folder_in", "data_folder_out", "control_folder"], "queue"
)

@celery.task
def turn(number):
    take(1)
    pathlib.Path(f"{number}.done").touch()

def stop_when_done():
    while len(list(pathlib.Path().glob("*.done"))) < 3:
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGTERM)

for number in range(3):
    turn.delay(number)
threading.Thread(target=stop_when_done, daemon=True).start()
quiet = ["--without-mingle", "--without-gossip", "--without-heartbeat"]
celery.worker_main(["worker", "--pool=prefork", "--concurrency=2", *quiet, *sys.argv[2:]])
"""


@pytest.mark.parametrize("setup", ["configure", "own provider"])
@pytest.mark.parametrize("flags", [[], ["--max-tasks-per-child=1"]], ids=["shutdown", "recycled"])
def test_a_celery_prefork_worker_loses_no_span(tmp_path, setup, flags):
    with receiver("http/protobuf") as collector:
        variables = collector.variables | {"OTEL_BSP_SCHEDULE_DELAY": 600_000}
        run_python(PRELUDE + CELERY, tmp_path, setup, *flags, **variables)
    assert Counter(span.name for span in collector.spans) == {"work": 3, "invoke_workflow app": 3}
