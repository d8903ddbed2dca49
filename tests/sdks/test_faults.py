"""A fault anywhere in the wrapper is logged, and never reaches the app."""

import contextlib
import dataclasses
import sys
from pathlib import Path

import httpx
import pytest
import requests

from burr_otel import faults, http_calls
from tests.otel.captured import capturing
from tests.sdks.checks import CONCLUDE, asking
from tests.sdks.clients import openai_sdk
from tests.sdks.recording import record, run
from tests.sdks.replies import Failure, Raw

PACKAGE = str(Path(http_calls.__file__).parent)
# These functions pass the app's own call on, or catch the faults of the others.
PASSING_ON = {
    *("_send", "_asend", "_begin", "__enter__", "__exit__", "start", "finish"),
    *("__iter__", "__aiter__", "__next__", "__anext__", "close", "aclose", "stream", "read"),
    *("watched", "pass_on", "end_exchange"),
}


@contextlib.contextmanager
def watching_calls(on_call):
    """Call `on_call` with the code of each function of the package, as that function begins."""

    def trace(frame, event, argument):
        code = frame.f_code
        is_function = not code.co_name.startswith("<") and code.co_name not in PASSING_ON
        if is_function and code.co_filename.startswith(PACKAGE):
            on_call(code)

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


def assert_no_fault_reaches_the_app(body, mock, caplog):
    """Take the step once for each function that it uses, with a fault in that function."""
    expected, functions = run(body), {}
    with watching_calls(functions.setdefault):
        record(body, record_calls="http")
    assert len(functions) > 20

    for broken in functions:

        def break_it(code, broken=broken):
            if code is broken:
                raise RuntimeError(f"A fault in {code.co_name}.")

        spans, made = capturing(), len(mock.requests)
        hook = spans.hook(record_calls="http")
        caplog.clear()
        with faults.raising(False), watching_calls(break_it):
            assert run(body, hooks=[hook]) == expected
        assert f"A fault in {broken.co_name}." in caplog.text
        assert len(mock.requests) == made + 1 and not spans.unfinished


@pytest.mark.parametrize("way", ["sync-stream", "async-stream"])
def test_a_fault_in_a_model_call(way, mock, caplog):
    mock.gzip, mock.default = True, dataclasses.replace(CONCLUDE, text="Sunny.")
    assert_no_fault_reaches_the_app(asking(openai_sdk.Chat(mock.url), way), mock, caplog)


def test_a_fault_in_a_model_call_that_fails(mock, caplog):
    mock.default = Failure(400)
    assert_no_fault_reaches_the_app(asking(openai_sdk.Chat(mock.url), "sync"), mock, caplog)


@pytest.mark.parametrize("rejects", [False, True])
def test_a_fault_in_another_request(rejects, mock, caplog):
    mock.routes["/photos"] = Raw.json({"id": 1}, 409)
    session = requests.Session()
    if rejects:
        session.hooks["response"].append(lambda response, **options: response.raise_for_status())

    def body(question):
        try:
            options = {"files": {"photo": b"\xff"}, "params": {"a": 1}, "stream": True}
            return session.post(f"{mock.url}/photos", **options).text
        except requests.HTTPError as error:
            return str(error)

    assert_no_fault_reaches_the_app(body, mock, caplog)


def test_a_fault_during_a_replay_sends_nothing(mock, monkeypatch):
    body = asking(openai_sdk.Chat(mock.url), "sync", catches=())
    recorded = record(body)
    monkeypatch.setattr("burr_otel.http_calls.patches.describe_model_call", None)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with faults.raising(False):
        review = recorded.review(body, guard=False)
    assert review.steps[0].verdict != "same" and len(mock.requests) == 1


def test_the_app_gets_the_very_error_that_its_transport_raises(mock):
    @dataclasses.dataclass(frozen=True)
    class OverBudget(Exception):
        limit: int

    def refuse(request):
        raise OverBudget(5)

    def body(question):
        try:
            httpx.Client(transport=httpx.MockTransport(refuse)).get(mock.url)
        except Exception as error:
            return type(error).__name__

    assert record(body, record_calls="http").answer == run(body)
