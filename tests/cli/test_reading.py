import shutil
from http.server import BaseHTTPRequestHandler

import pytest

from burr_otel.reading import batches, documents
from burr_otel.reading import spans as spans_module
from burr_otel.views import report
from tests.cli.family import play
from tests.otel.receivers import serving
from tests.support import ROOT, free_port


@pytest.mark.parametrize(
    "content",
    [b"a,b\n1,2\n", b'{"data": [{}]}\n', b"\x89PNG\r\n" * 500, b"{\n  broken", b"[" * 100_000],
)
def test_a_file_that_is_not_traces(traces, ask, content):
    traces.write_bytes(content)
    answer = ask("runs")
    assert (answer.status, answer.err.count("\n")) == (1, 1) and traces.name in answer.err


def test_a_damaged_line_in_the_middle_makes_the_answer_incomplete(burr_spans, export, traces, ask):
    play()
    export()
    traces.write_text('{"resourceSpans": [\n' + traces.read_text())
    answer = ask("runs", "--json")
    assert (answer.status, len(answer.data["apps"])) == (3, 3) and "line 1 is damaged" in answer.err


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (batches, "MAX_FILE_BYTES"),
        (documents, "MAX_DOCUMENT_BYTES"),
        (spans_module, "MAX_SPANS"),
        (report, "MAX_STEPS"),
    ],
)
def test_input_past_a_limit_is_refused(burr_spans, export, ask, monkeypatch, module, limit):
    play()
    export()
    monkeypatch.setattr(module, limit, 3)
    answer = ask("report", "root", "-o", "page.html")
    assert answer.status == 1 and ("limit" in answer.err or "up to 3" in answer.err)


def test_an_unreachable_jaeger_and_a_server_that_is_not_jaeger(ask):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<html>")

        def log_message(self, *arguments):
            pass

    with serving(Page) as port:
        answers = [
            ask("runs", "--jaeger", f"http://me:pw@127.0.0.1:{at}") for at in (free_port(), port)
        ]
    assert [(answer.status, answer.err.count("\n")) for answer in answers] == [(1, 1)] * 2
    assert "Cannot reach Jaeger at http://127" in answers[0].err and "/api/v3" in answers[1].err


def test_a_jaeger_behind_a_token_gets_headers_and_both_spellings(ask):
    searches = []

    class Guarded(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 200, b'{"services": ["shop"]}'
            if (self.headers["Authorization"], self.headers["X-Tenant"]) != ("Bearer a:b", "acme"):
                status, body = 401, b"missing \x1b[2J token"
            elif "/traces" in self.path:
                status = 404
                searches.append(self.path)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with serving(Guarded) as port:
        command = "runs", "--jaeger", f"http://127.0.0.1:{port}"
        refused = ask(*command)
        ask(*command, "--header", "Authorization: Bearer a:b", "--header", "X-Tenant=acme")
    assert "401" in refused.err and "token. Pass" in refused.err and "\x1b" not in refused.err
    names = "service_name", "serviceName", "num_traces", "searchDepth", "startTimeMax"
    assert all(f"query.{name}=" in searches[0] for name in names)


def test_the_stored_traces_still_open(traces, ask):
    shutil.copy(ROOT / "tests" / "fixtures" / "traces_v1.jsonl", traces)
    answer = ask("state", "twig", "--json")
    assert (answer.status, answer.data) == (
        0,
        {"n": 32, "by": 10, "log": [0, 1, 2, 12, 22], "text": "hello"},
    )


def test_a_terminal_gets_a_progress_bar(burr_spans, export, ask, monkeypatch):
    play()
    export()
    assert ask("runs").err == ""
    export()
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert "Reading spans" in ask("runs").err and ask("runs").err == ""
    assert "Reading spans" in ask("runs", "--no-index").err
