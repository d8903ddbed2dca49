"""`configure()` sets a global, so each case is a process of its own."""

import base64
import json
import socket
import sys
import textwrap
from collections import Counter

import pytest
from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from burr_otel import OTelHook
from burr_otel.reading import read_file
from burr_otel.setup.file_exporter import encode
from tests.otel.receivers import receiver
from tests.support import free_port, looping, run, run_python, spans_in, steps

PROTOCOLS = ["grpc", "http/protobuf"]
PRELUDE = """
import random, burr_core, burr_otel
from tests.support import looping, steps

def take(count, **options):
    steps(looping(hooks=[burr_otel.OTelHook()], **options).build(), count)
"""


def program(folder, body, **variables):
    return run_python(PRELUDE + textwrap.dedent(body), folder, **variables)


def test_without_an_endpoint_spans_are_appended_to_a_file(tmp_path):
    path = tmp_path / "burr-traces.jsonl"
    path.write_text('{"resourceSpans": [{"half')
    body = """
        burr_otel.configure("shop")
        random.seed(0)
        take(1)
        print(random.random() == random.Random(0).random())
    """
    assert [program(tmp_path, body).stdout for _ in range(2)] == ["True\n"] * 2
    spans = read_file(path)
    assert len({trace for trace, _ in spans.runs}) == len({span for _, span in spans.steps}) == 2
    assert '"service.name","value":{"stringValue":"shop"}' in path.read_text()


@pytest.mark.parametrize(("variables", "delay"), [({}, 400), ({"OTEL_BSP_SCHEDULE_DELAY": 70}, 70)])
def test_the_file_is_written_often_enough_to_follow(tmp_path, variables, delay):
    body = """
        *_, delivery = burr_otel.configure()._active_span_processor._span_processors
        print(delivery._batch_processor._schedule_delay_millis)
    """
    assert float(program(tmp_path, body, **variables).stdout) == delay


def test_the_file_holds_what_the_sdk_would_send(burr_spans):
    with burr_spans.tracer.start_as_current_span("a", attributes={"f": 0.5, "b": [True]}) as span:
        span.record_exception(KeyError())
        steps(looping(hooks=[OTelHook()]).build(), 2)

    def with_base64_ids(fields):
        ids = {key for key in fields if key.endswith("Id")}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    written = json.loads(json.dumps(encode(burr_spans.finished)), object_hook=with_base64_ids)
    ours, theirs = (
        json_format.ParseDict(written, ExportTraceServiceRequest()),
        encode_spans(burr_spans.finished),
    )
    for scope in theirs.resource_spans[0].scope_spans:
        for span in scope.spans:
            span.ClearField("status")
            for holder in (span, *span.links):
                holder.ClearField("flags")
    assert ours == theirs


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_six_hundred_large_steps_all_arrive(tmp_path, protocol):
    body = """
        burr_otel.configure("ignored")
        @burr_core.action([], ["text"])
        def write(state):
            return {"r": "é" * 20_000}, state.update(text=f"{state['__SEQUENCE_ID']:4}" * 5000)
        app = looping(write, hooks=[burr_otel.OTelHook()]).build()
        for _ in zip(range(600), app.iterate()):
            pass
    """
    with receiver(protocol) as collector:
        done = program(tmp_path, body, OTEL_SERVICE_NAME="shop", **collector.variables)
    names = Counter(span.name for span in collector.spans)
    counts = {
        (span.parent_span_id, pairs["burr.continuation.of"].string_value): (
            pairs["burr.continuation.count"].int_value
        )
        for span in collector.spans
        if "burr.continuation.of" in (pairs := {pair.key: pair.value for pair in span.attributes})
    }
    assert (names["work"], len(counts), done.stderr) == (600, 1200, "")
    assert names["burr.continuation"] == sum(counts.values())
    assert max(span.ByteSize() for span in collector.spans) * 512 < 4 * 1024**2
    assert collector.resources[0]["service.name"] == "shop"
    assert not (tmp_path / "burr-traces.jsonl").exists()


def test_metrics_are_sent_when_asked_for(tmp_path):
    with receiver("http/protobuf") as collector:
        program(
            tmp_path,
            "burr_otel.configure()\ntake(1)",
            OTEL_METRICS_EXPORTER="otlp",
            **collector.variables,
        )
    assert sorted(collector.paths) == ["/v1/metrics", "/v1/traces"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("listens", [False, True], ids=["down", "never answers"])
def test_a_dead_collector_costs_one_warning(tmp_path, protocol, listens):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if listens else free_port()
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
        }
        done = program(tmp_path, "burr_otel.configure()\ntake(1000)", **variables)
    [warning] = done.stderr.splitlines()
    assert f"could not be sent to http://127.0.0.1:{port}" in warning


def test_a_provider_that_is_installed_stays(tmp_path):
    body = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(own := TracerProvider())
        assert burr_otel.configure("shop") is own is trace.get_tracer_provider()
        take(1)
    """
    assert program(tmp_path, body).stderr == ""
    assert not (tmp_path / "burr-traces.jsonl").exists()


@pytest.mark.parametrize(
    "variables",
    [
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none"},
        {"OTEL_TRACES_SAMPLER": "always_off"},
    ],
)
def test_the_standard_switches(tmp_path, variables):
    program(tmp_path, "burr_otel.configure()\ntake(1)", **variables)
    assert not (tmp_path / "burr-traces.jsonl").exists()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_spans_of_a_multiprocessing_child_arrive(tmp_path, method):
    body = f"""
        import multiprocessing
        burr_otel.configure()
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            child = context.Process(target=take, args=(1,))
            child.start()
            child.join()
            with context.Pool(1) as pool:
                pool.map(take, [1])
    """
    program(tmp_path, body)
    assert len(spans_in(tmp_path / "burr-traces.jsonl")) == 4


@pytest.mark.parametrize("name", ["there", "new/"])
def test_a_folder_gets_a_file_inside_it(tmp_path, name):
    (tmp_path / "there").mkdir()
    program(tmp_path, "burr_otel.configure()\ntake(1)", BURR_OTEL_TRACES_FILE=name)
    assert len(spans_in(tmp_path / name / "burr-traces.jsonl")) == 2
    run([sys.executable, "-m", "burr_otel", "demo"], tmp_path, BURR_OTEL_TRACES_FILE=name)
    assert len(spans_in(tmp_path / name / "burr-traces.jsonl")) > 10


def test_an_empty_variable_is_as_if_unset(tmp_path):
    body = """
        import os
        *_, delivery = burr_otel.configure()._active_span_processor._span_processors
        print(delivery._batch_processor._max_queue_size, repr(os.environ["OTEL_TRACES_SAMPLER"]))
        take(1)
    """
    names = """BSP_MAX_QUEUE_SIZE BSP_SCHEDULE_DELAY BSP_MAX_EXPORT_BATCH_SIZE TRACES_SAMPLER
        EXPORTER_OTLP_TRACES_ENDPOINT EXPORTER_OTLP_COMPRESSION CONFIG_FILE"""
    empty = {f"OTEL_{name}": "" for name in names.split()}
    with receiver("http/protobuf") as collector:
        done = program(tmp_path, body, **empty, **collector.variables)
    assert (done.stdout, done.stderr, len(collector.spans)) == ("16384 ''\n", "", 2)


CONFIG = """
file_format: "1.0"
resource:
  attributes: [{name: service.name, value: from-the-file}]
tracer_provider:
  processors:
    - batch: {exporter: {otlp_http: {endpoint: "${COLLECTOR}/v1/traces"}}}
"""


def test_the_sdks_configuration_file_decides_where_spans_go(tmp_path):
    (tmp_path / "otel.yaml").write_text(CONFIG)
    with receiver("http/protobuf") as collector:
        url = collector.variables["OTEL_EXPORTER_OTLP_ENDPOINT"]
        body = "burr_otel.configure('ignored')\ntake(1)"
        done = program(tmp_path, body, OTEL_CONFIG_FILE="otel.yaml", COLLECTOR=url)
    assert (len(collector.spans), done.stderr) == (2, "")
    assert collector.resources[0]["service.name"] == "from-the-file"
    assert not (tmp_path / "burr-traces.jsonl").exists()


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("", "OTEL_CONFIG_FILE cannot be used"),
        ("sys.modules['opentelemetry.configuration'] = None", "pip install"),
    ],
)
def test_a_configuration_file_that_cannot_be_used_is_an_error(tmp_path, first, words):
    body = f"import sys\n{first}\nburr_otel.configure()"
    done = program(tmp_path, body, check=False, OTEL_CONFIG_FILE="absent.yaml")
    assert done.returncode == 1 and words in done.stderr.splitlines()[-1]
