"""However the spans were saved, the answers are the same. `tests/e2e` has real servers' files."""

import base64
import bz2
import contextlib
import gzip
import io
import json
import lzma
import os
import sys
import tarfile
import time
import zipfile
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from burr_core import action
from burr_otel import OTelHook
from burr_otel.analysis import History
from burr_otel.cli import arguments
from burr_otel.cli.source import Source
from burr_otel.reading import batches, documents, formats, read_file
from burr_otel.reading.span_content import BLOCK_NAME
from burr_otel.replay import replay
from tests.cli.family import add, play
from tests.fixtures import replayed
from tests.otel.receivers import serving
from tests.replay.recorded import findings
from tests.support import ROOT, looping, steps

QUESTIONS = ["runs"], ["show", "root"], ["state", "twig"], ["stats", "--by", "model"]


@pytest.fixture
def requests(burr_spans, export, traces):
    play("بِسْم 第一 " * 900)
    export()
    return [json.loads(line) for line in traces.read_text().splitlines()]


@pytest.fixture
def answers(ask):
    def ask_all(*places):
        sources = [part for place in places for part in ("--traces", place)]
        found = [ask(*question, "--json", *sources) for question in QUESTIONS]
        return [(answer.status, answer.data, answer.err) for answer in found]

    return ask_all


def lines(requests, end="\n", **options):
    return "".join(json.dumps(request, **options) + end for request in requests)


def merged(requests):
    return [resource for request in requests for resource in request["resourceSpans"]]


def in_base64(requests):
    def changed(fields):
        ids = [name for name in fields if name.endswith("Id")]
        return fields | {id: base64.b64encode(bytes.fromhex(fields[id])).decode() for id in ids}

    return json.loads(json.dumps(requests), object_hook=changed)


def under_former_names(requests):
    text = json.dumps({"batches": merged(requests)})
    text = text.replace('"scopeSpans"', '"instrumentationLibrarySpans"')
    return text.replace('"scope"', '"instrumentationLibrary"')


SAVED_AS = {
    "base64 ids": lambda found: lines(in_base64(found)),
    "Tempo": lambda found: json.dumps({"batches": merged(in_base64(found))}),
    "Tempo's second API": lambda found: json.dumps({"trace": {"resourceSpans": merged(found)}}),
    "Grafana": under_former_names,
    "indented": lambda found: lines(found, indent=2),
    "indented by nothing": lambda found: lines(found, indent=0),
    "indented, then lines": lambda found: lines(found[:5], indent=2) + lines(found[5:]),
    "lines, then indented": lambda found: lines(found[:5]) + lines(found[5:], indent="\t"),
    "no line ends": lambda found: lines(found, end="", indent=1),
    "a list": lambda found: json.dumps(found, indent=2),
    "a list with an item a line": lambda found: "[\n" + ",\n".join(map(json.dumps, found)) + "\n]",
    "Windows": lambda found: "\ufeff" + lines(found, "\r\n\r\n", ensure_ascii=False),
    "two from Windows, joined": lambda found: "\ufeff" + lines(found[:3]) + "\ufeff" + lines(found),
    "a comma after each": lambda found: lines(found, ",\n"),
    "among metrics": lambda found: lines([{"resourceMetrics": []}, *found]),
}


@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", SAVED_AS)
def test_each_form_gives_the_answers_of_our_own_file(requests, answers, traces, form, is_packed):
    data = SAVED_AS[form](requests).encode()
    traces.with_name("saved").write_bytes(gzip.compress(data) if is_packed else data)
    expected = answers(traces)
    assert answers("saved") == expected and {status for status, *_ in expected} == {0}


def test_a_new_format_needs_only_a_converter(requests, answers, traces, monkeypatch):
    converters = [*formats._CONVERTERS, lambda document: document.get("newFormat")]
    monkeypatch.setattr(formats, "_CONVERTERS", converters)
    traces.with_name("saved").write_text(json.dumps({"newFormat": merged(in_base64(requests))}))
    assert answers("saved") == answers(traces)


@pytest.fixture
def parts(requests, traces):
    """One conversation, over a folder as a Collector and logrotate leave it."""
    (folder := traces.with_name("my logs")).mkdir()
    (folder / "old").mkdir()
    (folder / "old" / "t.json.1.gz").write_bytes(gzip.compress(lines(requests[:7]).encode()))
    (folder / "t-2026-03-01T10-00-00.000.json").write_text(lines(requests[7:20]))
    (folder / "t.json").write_text(lines(requests[18:]))
    (folder / "notes.txt").write_text("Not traces.\n")
    (folder / ".t.json.swp").write_text("{")
    return sorted(str(path.relative_to(traces.parent)) for path in folder.rglob("t*"))


def test_several_files_are_read_however_they_are_named(parts, answers, traces, ask, monkeypatch):
    monkeypatch.setenv("HOME", str(traces.parent))
    expected = answers(traces)
    for places in (
        parts,
        ["my logs"],
        ["./my logs/", parts[0]],
        ["~/my logs"],
        [traces.with_name("my logs").as_uri()],
        ["my logs/**/t*"],
    ):
        assert answers(*places) == expected
    assert ask("runs", "--json", "--traces", *parts).data == expected[0][1]
    os.rename("my logs/old/t.json.1.gz", "my logs/t.json.1.gz")
    assert answers("my logs/t.json") == expected


def test_what_else_a_folder_may_hold(requests, traces, ask, monkeypatch):
    (logs := traces.with_name("logs")).mkdir()
    (logs / "linked").symlink_to(traces.parent)
    (logs / "model.bin").write_bytes(b"x" * 60_000)
    monkeypatch.setattr(documents, "MAX_DOCUMENT_BYTES", 50_000)
    assert ask("runs", "--traces", "logs") == ask("runs")
    (logs / "pod.log").write_text("INFO\n" * 200 + traces.read_text())
    (logs / "cut.json").write_text(traces.read_text()[:300])
    (logs / "404.json").write_text('{"data": null, "errors": [{"msg": "trace not found"}]}')
    answer = ask("runs", "--traces", "logs")
    assert answer.status == 3 and answer.err.count("incomplete: logs/") == 3
    assert "an error from Jaeger: trace not found" in answer.err


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_standard_input(requests, ask, traces, monkeypatch, pack):
    piped = io.BufferedReader(Pipe(pack(traces.read_bytes())))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=piped))
    assert ask("runs", "--json", "--traces", "-").data == ask("runs", "--json").data


def archived(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("t.json", "{}")
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            archive.addfile(tarfile.TarInfo("t.json"))
    return data.getvalue()


NODE_OUTPUT = b"""{
  resource: { attributes: { 'service.name': 'shop' } },
  instrumentationScope: { name: 'shop', version: undefined },
  traceId: '5b8efff798038103d269b633813fc60c',
  name: 'checkout',
  id: 'eee19b7ec3c1b174'
}
"""
PACKED, OTHER_SPANS = "Unpack it first", "another format of spans than OTLP JSON"
NOT_READ = {
    "zip": (lambda spans: archived("zip"), PACKED),
    "tar": (lambda spans: archived("tar"), PACKED),
    "bzip2": (lambda spans: bz2.compress(b"{}"), PACKED),
    "xz": (lambda spans: lzma.compress(b"{}"), PACKED),
    "UTF-16": (lambda spans: '{"resourceSpans": []}\n'.encode("utf-16"), "UTF-16"),
    "protobuf": (lambda spans: encode_spans(spans).SerializeToString(), "OTLP in protobuf"),
    "Python": (lambda spans: "\n".join(span.to_json() for span in spans).encode(), OTHER_SPANS),
    "Node": (lambda spans: NODE_OUTPUT * 2, OTHER_SPANS),
    "Node, as JSON": (lambda spans: b'{"traceId": "ab", "id": "cd", "events": []}', OTHER_SPANS),
    "Zipkin": (lambda spans: b'[{"traceId": "ab", "id": "cd", "name": "x"}]', OTHER_SPANS),
    "snake case": (lambda spans: b'{"resource_spans": []}', OTHER_SPANS),
    "HTML": (lambda spans: b"<!DOCTYPE html>\n<title>Jaeger UI</title>", "an HTML page"),
}


@pytest.mark.parametrize("form", NOT_READ)
def test_a_format_that_is_not_read_is_refused(requests, burr_spans, traces, ask, form, indexing):
    make_content, name = NOT_READ[form]
    traces.with_name("other.json").write_bytes(make_content(burr_spans.finished))
    refused = ask("runs", "--traces", "other.json", *indexing)
    assert (refused.status, refused.err.count("\n")) == (1, 1) and name in refused.err
    assert "Zipkin" not in refused.err
    beside = ask("runs", "--traces", ".", *indexing)
    assert "twig" in beside.out and name in beside.err
    assert beside.status == (0 if "HTML" in name else 3)


def test_checkpoints_and_a_url_are_pointed_to_their_own_options(store, ask):
    assert "pass it as --db" in ask("runs", "--traces", store.db_path).err
    assert "as --jaeger" in ask("runs", "--traces", "http://127.0.0.1:1").err
    assert "No file in . holds traces" in ask("runs", "--traces", ".").err


def test_a_gzip_that_is_cut_gives_what_it_has_and_says_so(requests, traces, ask):
    packed = gzip.compress(traces.read_bytes() * 3)
    traces.write_bytes(packed[:-30])
    answer = ask("runs")
    assert answer.status == 3 and "twig" in answer.out and "breaks off" in answer.err


def test_the_limit_is_on_what_a_gzip_unpacks_to(requests, traces, ask, monkeypatch):
    monkeypatch.setattr(batches, "MAX_FILE_BYTES", 100_000)
    traces.write_bytes(gzip.compress(b"\n" * 200_000))
    assert "over the limit" in ask("runs").err


def test_a_damaged_indented_document_costs_only_itself(requests, traces, ask):
    damaged = json.dumps(requests[0], indent=2).replace('"scopeSpans":', '"scopeSpans"', 1)
    traces.write_text(lines(requests[:2]) + damaged + "\n" + lines(requests, indent=2))
    line = 2 + damaged[: damaged.index('"scopeSpans"')].count("\n") + 1
    answer = ask("state", "twig", "--json")
    assert (answer.data["n"], answer.err.count("\n")) == (32, 1)
    assert f"line {line} is damaged" in answer.err


@pytest.mark.parametrize(("end", "cause"), [("", "half written"), (",}\n", "is damaged")])
def test_a_bad_last_line_is_half_written_only_if_it_could_go_on(requests, traces, ask, end, cause):
    traces.write_text(lines(requests) + json.dumps(requests[0])[:-1] + end)
    assert cause in ask("runs").err


@pytest.fixture(params=[[], ["--no-index"]], ids=["index", "no index"])
def indexing(request):
    return request.param


def test_a_cut_last_line_is_a_gap_once_its_writer_has_stopped(requests, traces, ask, indexing):
    last_line = lines(requests[:1])
    traces.write_text(lines(requests) + last_line[:90])
    fresh = ask("state", "twig", *indexing)
    assert fresh.status == 0 and "half written" in fresh.err
    os.utime(traces, (time.time() - 86_400,) * 2)
    stale = ask("state", "twig", *indexing)
    assert (stale.status, stale.out) == (3, fresh.out) and "the last, is cut off" in stale.err
    with traces.open("a") as file:
        file.write(last_line[90:])
    assert ask("state", "twig", *indexing).err == ""


def test_a_live_view_notices_that_a_line_stays_cut(requests, traces, monkeypatch, indexing):
    traces.write_text(lines(requests) + '{"resourceSpans": [')
    with contextlib.closing(Source(arguments.parse(["runs", *indexing]), print)) as source:
        assert source.refresh() and not source.refresh() and not source.archive.gaps
        tomorrow = time.time() + 86_400
        monkeypatch.setattr(time, "time", lambda: tomorrow)
        assert source.refresh() and not source.refresh()
        assert len(source.archive.gaps) == 1 and not source.archive.warnings


def test_nobody_finishes_a_cut_line_in_a_gzip_or_a_pipe(requests, traces, ask, monkeypatch):
    cut = (lines(requests) + '{"resourceSpans": [').encode()
    traces.write_bytes(gzip.compress(cut))
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BufferedReader(Pipe(cut))))
    for answer in (ask("runs"), ask("runs", "--no-index"), ask("runs", "--traces", "-")):
        assert answer.status == 3 and "is cut off" in answer.err


@pytest.mark.parametrize(
    "name",
    [
        "burr-traces.jsonl-20260301",
        "burr-traces.jsonl-20260301.gz",
        "burr-traces.jsonl-2026030114",
        "burr-traces.jsonl-2026-03-01",
        "burr-traces.jsonl_2026_03_01-1772323200.gz",
        "burr-traces.jsonl-01-03-2026",
        "burr-traces.jsonl-1772323200",
        "burr-traces.jsonl.2026-03-01_14",
        "burr-traces-20260301.jsonl",
        "burr-traces.2.jsonl.gz",
        "burr-traces-2026-03-01T10-00-00.000-size.jsonl.gz",
    ],
)
def test_a_file_brings_its_rotated_parts(requests, traces, ask, name, indexing):
    expected = ask("runs", "--json", *indexing)
    older = lines(requests[:9]).encode()
    traces.with_name(name).write_bytes(gzip.compress(older) if name.endswith(".gz") else older)
    traces.write_text(lines(requests[9:]))
    assert ask("runs", "--json", *indexing) == expected and expected.status == 0


def test_a_file_brings_no_other_neighbours(requests, traces, ask):
    for ending in ("-2.jsonl", "-old.jsonl", "-123456.jsonl", ".jsonl.bak", "-20260301.csv"):
        traces.with_name("burr-traces" + ending).write_text(lines(requests))
    traces.write_text("")
    assert ask("runs", "--json").data["apps"] == []


JAEGER_LIMIT = "trace has more than 40 spans, showing first 40 spans only"
CLOCK_SKEW = "clock skew adjustment disabled; not applying calculated delta of 1.2ms"


def from_jaegers_api(requests, *warnings):
    resources = merged(requests)
    value = {"arrayValue": {"values": [{"stringValue": warning} for warning in warnings]}}
    first_span = resources[0]["scopeSpans"][0]["spans"][0]
    first_span["attributes"].append({"key": "@jaeger@warnings", "value": value})
    return {"result": {"resourceSpans": resources}}


def from_jaegers_ui(requests, *warnings):
    """Return a download with one span of another library, to read beside our own file."""
    span = {"traceID": "ab", "spanID": "cd", "operationName": "GET", "processID": "p1"}
    span |= {"startTime": 1, "duration": 1, "warnings": list(warnings)}
    trace = {"spans": [span], "processes": {"p1": {"serviceName": "shop"}}, "warnings": None}
    return {"data": [trace]}


def from_tempo(requests, status):
    return {"trace": {"resourceSpans": merged(requests)}, "status": status}


@pytest.mark.parametrize(
    ("download", "details", "remedy"),
    [
        (from_tempo, ["PARTIAL"], "max_bytes_per_trace"),
        (from_tempo, [1], "max_bytes_per_trace"),
        (from_tempo, ["COMPLETE"], None),
        (from_jaegers_api, [CLOCK_SKEW, JAEGER_LIMIT], "max_trace_size"),
        (from_jaegers_api, [CLOCK_SKEW], None),
        (from_jaegers_ui, [CLOCK_SKEW, JAEGER_LIMIT], "max_trace_size"),
        (from_jaegers_ui, [CLOCK_SKEW], None),
    ],
)
def test_a_trace_that_a_backend_cut_is_a_gap(
    requests, traces, ask, indexing, download, details, remedy
):
    expected = ask("runs", "--json").data["apps"]
    traces.with_name("saved.json").write_text(json.dumps(download(requests, *details)))
    for _ in range(2):  # The second command reads nothing but the index.
        answer = ask("runs", "--json", "--traces", ".", *indexing)
        assert answer.data["apps"] == expected
        if remedy is None:
            assert (answer.status, answer.err) == (0, "")
        else:
            assert answer.status == 3 and "is not whole" in answer.err and remedy in answer.err


@pytest.mark.parametrize(("warning", "status"), [(JAEGER_LIMIT, 3), (CLOCK_SKEW, 0)])
def test_a_trace_that_a_jaeger_server_cut_is_a_gap(requests, ask, warning, status):
    found = from_jaegers_api(requests, warning)

    class Jaeger(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            body = found if "/traces" in self.path else {"services": ["shop"]}
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with serving(Jaeger) as port:
        answer = ask("state", "twig", "--json", "--jaeger", f"http://127.0.0.1:{port}")
    assert (answer.status, answer.data["n"]) == (status, 32)
    assert answer.err.count("max_trace_size") == (status == 3)


OTHER_SCOPES = [{"name": "fastapi"}, {"name": "fastapi", "version": "2"}, {}]


def from_grafana(text, scope):
    """Return the spans of a trace file as one download, which files them all under `scope`."""
    resources = merged(map(json.loads, text.splitlines()))
    spans = [span for one in resources for group in one["scopeSpans"] for span in group["spans"]]
    group = {"instrumentationLibrary": scope, "spans": spans}
    return json.dumps({"batches": [{"instrumentationLibrarySpans": [group]}]})


@pytest.mark.parametrize("scope", OTHER_SCOPES)
def test_spans_under_another_scope_replay(burr_spans, export, traces, ask, scope, indexing):
    steps(looping(hooks=[OTelHook()]).build(), 2)
    export()
    traces.write_text(from_grafana(traces.read_text(), scope))
    answer = ask("replay", "tests.support:looping", "--run", "work", "--json", *indexing)
    assert (answer.status, answer.data["same"]) == (0, 2)


@pytest.mark.parametrize("scope", OTHER_SCOPES)
@pytest.mark.parametrize(
    ("fixture", "graph", "verdict"),
    [
        ("traces_v2.jsonl", replayed.graph, "same"),
        ("traces_v1.jsonl", lambda: looping(add), "skipped"),
    ],
)
def test_another_scope_does_not_hide_a_stored_spans_release(traces, scope, fixture, graph, verdict):
    path = ROOT / "tests" / "fixtures" / fixture
    traces.write_text(from_grafana(path.read_text(), scope))
    review = replay(graph(), History(read_file(traces)), "*")
    assert {step.verdict for step in review.steps} == {verdict}
    assert findings(review) == findings(replay(graph(), History(read_file(path)), "*"))


@pytest.mark.parametrize("scope", [{"name": "fastapi"}, {"name": "burr_otel"}])
def test_blocks_are_known_under_any_scope(burr_spans, export, traces, scope):
    def work(state, __tracer):
        copied = {"burr.app_id": "app", "burr.action": "work"}
        with __tracer("ours"), burr_spans.tracer.start_as_current_span("theirs", attributes=copied):
            return state

    looping(action([], [])(work), hooks=[OTelHook()]).build().step()
    export()
    traces.write_text(from_grafana(traces.read_text(), scope))
    [step] = History(read_file(traces)).app("app").steps
    assert [span.attributes[BLOCK_NAME] for span in step.inner_spans] == ["ours"]
