"""Streams reach the app as they would without the hook, and are recorded however they end."""

import asyncio
import itertools

import httpx
import httpx2
import pytest
import requests

from tests.sdks.checks import ANSWER, asking, assert_replays
from tests.sdks.clients import anthropic_sdk, google_sdk, openai_sdk
from tests.sdks.libraries import LIBRARIES
from tests.sdks.recording import counted, record, run, wait
from tests.sdks.replies import Hold, Raw, Reply

ASK = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
PATH = "/v1/chat/completions"


def reading_chunks(library, url, on_chunk, is_raw=False):
    """Return the body of an action that posts a model call by hand, and joins what comes back."""

    def with_requests(question):
        with requests.post(url, json=ASK, stream=True) as response:
            return b"".join(map(on_chunk, response.iter_content(None))).hex()

    def with_client(question):
        with module.Client() as client, client.stream("POST", url, json=ASK) as answer:
            chunks = answer.iter_raw() if is_raw else answer.iter_bytes()
            return b"".join(map(on_chunk, chunks)).hex()

    async def with_async_client(question):
        client = module.AsyncClient()
        async with client, client.stream("POST", url, json=ASK) as answer:
            chunks = answer.aiter_raw() if is_raw else answer.aiter_bytes()
            return b"".join([on_chunk(chunk) async for chunk in chunks]).hex()

    if library == "requests":
        return with_requests
    module = httpx2 if "httpx2" in library else httpx
    return with_async_client if "async" in library else with_client


@pytest.mark.parametrize("gzip", [False, True])
@pytest.mark.parametrize("library", LIBRARIES)
def test_each_chunk_reaches_the_app_before_the_server_sends_the_next(library, gzip, mock):
    events = [b'data: {"n": %d}\n\n' % n for n in range(4)] + [b"data: [DONE]\n\n"]
    holds = {event: Hold() for event in events}
    chunks = [part for event in events for part in (event, holds[event])]
    mock.gzip, mock.default = gzip, Raw(chunks, headers={"Content-Type": "text/event-stream"})
    seen = []

    def on_chunk(chunk):
        seen.append(chunk)
        holds[chunk].release()
        return chunk

    recorded = record(reading_chunks(library, mock.url + PATH, on_chunk))
    assert seen == events and not any(hold.timed_out for hold in holds.values())
    assert "end" not in recorded.calls[0]["returned"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_app_gets_the_same_compressed_bytes(library, mock):
    mock.gzip, mock.default = True, Raw([b"data: one\n\n", b": comment\r\n\r\n", b"\xff"])
    body = reading_chunks(library, mock.url + PATH, bytes, is_raw=True)
    assert record(body).answer == run(body)


def first_words(client, is_async, leaves):
    """Return the body of an action that reads a stream only up to its first text."""

    def body(question):
        stream = client.sync.chat.completions.create(**ASK)
        text = next(filter(None, (chunk.choices[0].delta.content for chunk in stream)))
        if leaves == "closed":
            stream.close()
        return text

    async def async_body(question):
        stream = await client.aio.chat.completions.create(**ASK)
        async for chunk in stream:
            if text := chunk.choices[0].delta.content:
                break
        if leaves == "closed":
            await stream.close()
        return text

    return async_body if is_async else body


@pytest.mark.parametrize("leaves", ["closed", "open"])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_abandoned_stream_replays_as_far_as_it_was_read(is_async, leaves, mock):
    mock.default = Reply(ANSWER, hold=Hold())
    client = openai_sdk.Chat(mock.url)
    body = first_words(client, is_async, leaves)
    recorded = record(body)
    assert recorded.answer == "It" and recorded.calls[0]["returned"]["end"] == "abandoned"
    assert len(recorded.model_calls) == 1 and not mock.default.hold.timed_out
    assert_replays(recorded, body, mock)

    def read_all(question):
        return len(list(client.sync.chat.completions.create(**ASK)))

    assert recorded.replay(read_all).startswith("skipped") and len(mock.requests) == 1


def test_an_abandoned_stream_has_the_tokens_that_it_reported(mock):
    mock.default = Reply(ANSWER, hold=Hold())
    client = anthropic_sdk.Messages(mock.url)

    def body(question):
        with client.sync.messages.stream(**client.request(client.start(question))) as stream:
            return next(iter(stream.text_stream))

    assert record(body).model_calls[0]["input_tokens"] == mock.usages[0].input_tokens


def test_a_cancelled_stream_is_recorded_and_its_replay_is_skipped(mock):
    mock.default = Reply(ANSWER, hold=Hold())
    client = openai_sdk.Chat(mock.url)

    async def body(question):
        has_text = asyncio.Event()

        async def read():
            async for chunk in await client.aio.chat.completions.create(**ASK):
                if chunk.choices[0].delta.content:
                    has_text.set()

        task = asyncio.create_task(read())
        await has_text.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    recorded = record(body)
    assert recorded.answer is True and recorded.calls[0]["returned"]["end"] == "abandoned"
    assert recorded.replay(body).startswith("skipped") and len(mock.requests) == 1


def edit_answers(mock, edit):
    """Have `edit` change each `Raw` answer of the mock before it is sent."""
    answer = mock.answer

    def edited(request):
        edit(raw := answer(request))
        return raw

    mock.answer = edited


def test_a_stream_that_the_sdk_leaves_at_done_is_complete(mock):
    hold = Hold()
    edit_answers(mock, lambda raw: raw.body.append(hold))
    body = asking(openai_sdk.Chat(mock.url), "sync-stream")
    recorded = record(body)
    hold.release()
    assert "end" not in recorded.calls[0]["returned"] and not hold.timed_out
    assert counted(recorded.model_calls) == [vars(mock.usages[0])]
    assert_replays(recorded, body, mock)


ODDITIES = {
    "content type": lambda raw: raw.headers.update({"Content-Type": "text/plain"}),
    "comments": lambda raw: raw.body.insert(1, b": PROCESSING\n\n"),
    "no last blank line": lambda raw: raw.body.append(raw.body.pop().rstrip()),
    "byte by byte": lambda raw: vars(raw).update(body=[bytes([b]) for b in b"".join(raw.body)]),
    "plain error": lambda raw: raw.body.append(b'{\n "error": {"code": 503}\n}\n'),
}


@pytest.mark.parametrize(
    ("kind", "oddity"),
    [
        *itertools.product([openai_sdk.Chat, anthropic_sdk.Messages], ODDITIES),
        *itertools.product([google_sdk.Gemini], ["no last blank line", "plain error"]),
    ],
)
def test_an_unusual_stream_is_counted_and_replays_as_it_went(kind, oddity, mock):
    mock.default = Reply("25 °C ☀")
    edit_answers(mock, ODDITIES[oddity])
    body = asking(kind(mock.url), "sync-stream")
    recorded = record(body)
    assert recorded.model_calls[0]["output_tokens"] == mock.usages[0].output_tokens
    assert_replays(recorded, body, mock)


@pytest.mark.parametrize("oddity", ODDITIES.values(), ids=ODDITIES)
def test_a_secret_in_the_pieces_of_an_unusual_stream_is_hidden(oddity, mock):
    mock.default = Reply("Use sk-" + "a1B2c3D4e5" * 4)
    edit_answers(mock, oddity)
    recorded = record(lambda question: len(httpx.post(mock.url + PATH, json=ASK).content))
    assert "Use [REDACTED]" in recorded.exported and "a1B2c3" not in recorded.exported


@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_that_outlives_its_step_is_still_whole_for_the_app(is_async, mock, host):
    mock.default = Reply(ANSWER)
    client, streams = openai_sdk.Chat(mock.url), []

    def body(question):
        streams.append(client.sync.chat.completions.create(**ASK))

    async def async_body(question):
        streams.append(await client.aio.chat.completions.create(**ASK))

    async def read_async():
        return [chunk async for chunk in streams[0]]

    recorded = record(async_body if is_async else body, host)
    exported = recorded.exported
    chunks = wait(read_async()) if is_async else list(streams[0])
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER
    assert recorded.calls[0]["returned"]["end"] == "abandoned" and recorded.exported == exported


@pytest.mark.parametrize("way", ["sync-stream", "async-stream"])
@pytest.mark.parametrize("kind", [openai_sdk.Chat, openai_sdk.Responses, anthropic_sdk.Messages])
def test_a_stream_of_1500_tokens_replays(kind, way, mock):
    mock.default = Reply(" ".join(f"w{number}" for number in range(1500)))
    body = asking(kind(mock.url), way)
    recorded = record(body)
    assert recorded.answer == mock.default.text
    assert_replays(recorded, body, mock)


@pytest.mark.parametrize(
    ("kind", "event"),
    [
        (openai_sdk.Chat, b'data: {"error": {"type": "overloaded_error", "message": "Busy."}}'),
        (
            anthropic_sdk.Messages,
            b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}',
        ),
    ],
    ids=["openai", "anthropic"],
)
def test_an_error_inside_a_stream_is_a_failed_call(kind, event, mock):
    mock.default = Raw([event + b"\n\n"], headers={"Content-Type": "text/event-stream"})
    body = asking(kind(mock.url), "sync-stream")
    recorded = record(body)
    assert recorded.answer.startswith("failed")
    assert [call.get("error") for call in recorded.model_calls] == ["overloaded_error"]
    assert_replays(recorded, body, mock)
