"""The patches work whenever a library is imported, beside other patches, and only if wanted."""

import asyncio
import contextlib
import json

import httpx
import openai
import pytest
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor

from tests.otel.captured import capturing
from tests.sdks.checks import ANSWER, CONCLUDE, WAYS, asking, assert_replays
from tests.sdks.clients import google_sdk, openai_sdk
from tests.sdks.clients.base import KEY
from tests.sdks.recording import Recorded, counted, record, run, wait
from tests.support import run_python

PROGRAM = """
    import json, sys
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from burr_core import ApplicationBuilder, action
    from burr_otel import OTelHook

    url, mode, order = sys.argv[1:]
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))

    def connect():
        import httpx, httpx2, requests
        return [httpx.Client(), httpx2.Client(), requests.Session()]

    clients = connect() if order == "clients first" else []
    hook = OTelHook(tracer_provider=provider, record_calls=mode)
    was_imported = "httpx" in sys.modules or "httpx2" in sys.modules
    clients = clients or connect()

    @action(reads=[], writes=[])
    def work(state):
        ask = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
        for client in clients:
            client.post(f"{url}/v1/chat/completions", json=ask)
        return state

    builder = ApplicationBuilder().with_actions(work).with_transitions(("work", "work"))
    builder.with_entrypoint("work").with_hooks(hook).build().step()
    step = next(span for span in spans.get_finished_spans() if span.name == "work")
    print(json.dumps({
        "was_imported": was_imported,
        "patched": [hasattr(type(client).send, "__wrapped__") for client in clients],
        "recorded": len(json.loads(step.attributes.get("burr.model_calls", "[]"))),
    }))
"""


@pytest.mark.parametrize(
    ("mode", "order"),
    [("models", "clients first"), ("models", "hook first"), ("none", "hook first")],
)
def test_a_new_process(mode, order, mock, tmp_path):
    found = json.loads(run_python(PROGRAM, tmp_path, mock.url, mode, order).stdout)
    is_on = mode != "none"
    assert found == {
        "was_imported": order == "clients first",
        "patched": [is_on] * 3,
        "recorded": 3 * is_on,
    }
    assert len(mock.requests) == 3


def test_a_hook_that_records_nothing_is_not_overruled_by_another(mock):
    body = asking(openai_sdk.Chat(mock.url), "sync")
    assert len(record(body).calls) == 1
    recorded = record(body, record_calls="none")
    assert recorded.calls == recorded.model_calls == []
    assert recorded.replay(body).startswith("skipped") and len(mock.requests) == 2


@contextlib.contextmanager
def instrumented(provider):
    instrumentors = [HTTPXClientInstrumentor(), OpenAIInstrumentor()]
    for instrumentor in instrumentors:
        instrumentor.instrument(tracer_provider=provider)
    try:
        yield
    finally:
        for instrumentor in instrumentors:
            instrumentor.uninstrument()


@pytest.mark.parametrize("way", WAYS)
def test_beside_opentelemetry_s_instrumentors_and_after_they_are_removed(way, mock, host):
    mock.default = CONCLUDE
    body, spans = asking(openai_sdk.ChatOnHttpx(mock.url), way), capturing()
    hook = spans.hook()
    with instrumented(spans.provider):
        beside = Recorded(spans, host, run(body, host, [hook]))
        assert {"POST", "chat gpt-4o-mini"} <= {span.name for span in spans.finished}
        assert_replays(beside, body, mock)
    after = record(body, host)
    assert beside.answer == after.answer == ANSWER
    assert counted(beside.model_calls + after.model_calls) == list(map(vars, mock.usages))


INSTRUMENTORS_FIRST = """
    import sys, httpx, openai
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
    from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    from burr_core import ApplicationBuilder, action
    from burr_otel import OTelHook

    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    instrumentors = [HTTPXClientInstrumentor(), OpenAIInstrumentor()]
    for instrumentor in instrumentors:
        instrumentor.instrument(tracer_provider=provider)
    client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", http_client=httpx.Client())

    @action(reads=[], writes=[])
    def work(state):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
        return state

    builder = ApplicationBuilder().with_actions(work).with_transitions(("work", "work"))
    app = builder.with_entrypoint("work").with_hooks(OTelHook(tracer_provider=provider)).build()
    app.step()
    for instrumentor in instrumentors:
        instrumentor.uninstrument()
    app.step()
    for span in spans.get_finished_spans():
        if span.name in ("POST", "chat m") or "burr.model_calls" in span.attributes:
            print(span.name)
"""


def test_the_instrumentors_may_come_first(mock, tmp_path):
    names = run_python(INSTRUMENTORS_FIRST, tmp_path, mock.url).stdout.splitlines()
    assert names == ["POST", "chat m", "work", "work"]


@pytest.mark.parametrize("way", ["async", "async-stream"])
def test_google_s_client_on_aiohttp_is_not_recorded_and_the_guard_stops_it(way, mock):
    mock.default = CONCLUDE
    client = google_sdk.GeminiOnAiohttp(mock.url)
    body = asking(client, way)
    recorded = record(body)
    assert recorded.answer == ANSWER and recorded.calls == []
    assert "The guard stopped" in recorded.replay(body) and len(mock.requests) == 1
    wait(client.client.aio.aclose())


@pytest.mark.parametrize("record_calls", ["models", "http"])
def test_a_transport_that_sends_through_another_client_makes_one_call(record_calls, mock):
    inner = httpx.Client()
    outer = httpx.Client(transport=httpx.MockTransport(inner.send))
    client = openai_sdk.Chat(mock.url)
    client.sync = openai.OpenAI(base_url=mock.url, api_key=KEY, http_client=outer)
    body = asking(client, "sync")
    recorded = record(body, record_calls=record_calls)
    assert len(recorded.calls) == len(recorded.model_calls) == 1
    assert_replays(recorded, body, mock)


@pytest.mark.parametrize("record_calls", ["models", "http"])
def test_a_service_in_the_same_process_that_calls_a_model(record_calls, mock):
    client = openai_sdk.Chat(mock.url)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, text=client.converse("Hi")))
    service = httpx.Client(transport=transport)

    def body(question):
        return service.get(f"{mock.url}/summary").text

    recorded = record(body, record_calls=record_calls)
    assert counted(recorded.model_calls) == list(map(vars, mock.usages))
    assert_replays(recorded, body, mock)


def test_a_task_that_was_started_during_a_request_has_its_own_calls_recorded(mock):
    client, later = openai_sdk.ChatOnHttpx(mock.url), []

    async def body(question):
        is_answered = asyncio.Event()

        async def ask_again():
            await is_answered.wait()
            return await client.aconverse("And tomorrow?")

        async def on_request(request):
            later.append(asyncio.create_task(ask_again()))

        async with httpx.AsyncClient(event_hooks={"request": [on_request]}) as http:
            ask = {"model": "m", "messages": client.start(question)}
            await http.post(f"{mock.url}/v1/chat/completions", json=ask)
        is_answered.set()
        return await later[0]

    assert len(record(body).model_calls) == len(mock.requests) == 2
