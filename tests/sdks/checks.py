"""What must hold for every client. Each test module subclasses `ClientChecks`."""

import json

import pytest

from tests.hosts import APACHE, CORE
from tests.sdks.clients.base import KEY
from tests.sdks.recording import QUESTION, counted, record, run
from tests.sdks.replies import Failure, Reply

ANSWER = "It is sunny in both cities, so pack light: 25 °C ☀."
LOOK_UP = Reply(
    tools=[("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})],
    thinking="I should look up both.",
    cache_write=30,
)
CONCLUDE = Reply(ANSWER, cache_read=30)
WAYS = ["sync", "async", "sync-stream", "async-stream"]


def asking(client, way, wording="Answer politely.", catches=Exception):
    """Return the body of an action that has `client` answer the question, or name its error."""
    streams = way.endswith("stream")

    def body(question):
        try:
            return client.converse(f"{wording} {question}", streams)
        except catches as error:
            return described(error)

    async def async_body(question):
        try:
            return await client.aconverse(f"{wording} {question}", streams)
        except catches as error:
            return described(error)

    return async_body if way.startswith("async") else body


def described(error):
    return f"failed with {type(error).__name__}: {error}"


def assert_replays(recorded, body, mock):
    made = len(mock.requests)
    finding = recorded.replay(body)
    assert finding == "same", finding
    assert len(mock.requests) == made


each_way = pytest.mark.parametrize("way", WAYS)
# To save time, some checks take turns. Each half has sync and async, and plain and streamed.
half_the_ways = pytest.mark.parametrize("way", ["sync", "async-stream"])
the_other_ways = pytest.mark.parametrize("way", ["async", "sync-stream"])


class ClientChecks:
    """A subclass has a fixture `client`, which is connected to the mock."""

    @each_way
    @pytest.mark.parametrize("host", [CORE, APACHE], ids=lambda host: host.name)
    def test_a_loop_of_tool_calls_is_recorded_counted_and_replayed(self, client, way, host, mock):
        mock.gzip = host is APACHE  # The two are independent, so this covers both in two runs.
        mock.script(LOOK_UP, CONCLUDE)
        body = asking(client, way)
        recorded = record(body, host)
        assert recorded.answer == ANSWER

        name = client.recorded_name(way.endswith("stream"))
        calls = recorded.calls
        assert [(call["function"], call["kind"]) for call in calls] == [(name, "model")] * 2
        for call, request in zip(calls, mock.requests, strict=True):
            assert call["arguments"] == {"model": client.model} | request.json
        assert QUESTION in json.dumps(calls[0]["arguments"])
        assert ANSWER in json.dumps(calls[1]["returned"], ensure_ascii=False)

        first, second = recorded.model_calls
        assert counted([first, second]) == list(map(vars, mock.usages))
        assert (first["provider"], first["request_model"]) == (client.provider, client.model)
        assert set(first["tools"]) == {"weather"} and "tools" not in second
        assert KEY not in recorded.exported and "mock-cookie" not in recorded.exported

        assert_replays(recorded, body, mock)
        review = recorded.review(asking(client, way, "Answer briefly."))
        assert [step.verdict for step in review.steps] == ["changed"]
        assert len(mock.requests) == 2

    @half_the_ways
    def test_the_app_and_the_server_get_the_same_with_and_without_the_hook(self, client, way, mock):
        mock.script(CONCLUDE, CONCLUDE)
        body = asking(client, way)
        assert run(body) == record(body).answer == ANSWER
        # The first answer has set a cookie, and Anthropic's SDK passes on any span that is current.
        for request in mock.requests:
            del request.headers["Cookie"], request.headers["traceparent"]
        without, traced = ((r.path, r.query, r.headers.items(), r.body) for r in mock.requests)
        assert without == traced

    @the_other_ways
    def test_an_error_is_recorded_and_replayed(self, client, way, mock):
        mock.default = Failure(400, "You may not use that model.")
        body = asking(client, way)
        recorded = record(body)
        assert recorded.answer.startswith("failed") and "may not use" in recorded.answer
        assert [call["error"] for call in recorded.model_calls] == ["400"] * len(mock.requests)
        assert_replays(recorded, body, mock)

    @half_the_ways
    def test_a_key_that_an_error_repeats_is_hidden(self, client, way, mock):
        mock.default = Failure(401, f"We do not know {KEY} here.")
        recorded = record(asking(client, way, catches=()), fails=Exception)
        assert "We do not know" in recorded.exported and KEY not in recorded.exported

    @half_the_ways
    def test_the_sdk_s_own_retries_replay_without_waiting(self, client, way, mock, waits):
        if not client.retries:
            mock.script(Failure(429, retry_after=40))
        else:
            mock.script(Failure(429, retry_after=40), Failure(500), CONCLUDE)
        body = asking(client, way)
        recorded = record(body)
        errors = [call.get("error") for call in recorded.model_calls]
        assert errors == (["429", "500", None] if client.retries else ["429"])
        assert (recorded.answer == ANSWER) is client.retries
        assert counted(recorded.model_calls) == list(map(vars, mock.usages))
        waits.clear()
        assert_replays(recorded, body, mock)
        assert sum(waits) < 0.1

    @the_other_ways
    def test_a_connection_that_drops(self, client, way, mock, waits):
        mock.default = Reply(ANSWER, drops=True)
        body = asking(client, way)
        recorded = record(body)
        assert recorded.answer.startswith("failed")
        assert len(recorded.model_calls) == len(mock.requests)
        assert all("error" in call for call in recorded.model_calls)
        assert_replays(recorded, body, mock)
