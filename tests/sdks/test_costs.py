"""A call's cost follows from everything that its answer reports, through each real client.

The rates in the sums are the price list's, in US dollars per million tokens.
"""

import json
import subprocess
import sys

import openai
import pytest

from burr_otel.http_calls.usage import usage_in
from tests.sdks.checks import asking
from tests.sdks.clients import anthropic_sdk, google_sdk, langchain_sdk, openai_sdk
from tests.sdks.instrumentors import instrumented
from tests.sdks.recording import Recorded, record, run
from tests.sdks.replies import Raw, Reply

MAY_2026 = 1_780_000_000 * 10**9
DECEMBER_2026 = 1_797_000_000 * 10**9
CACHED = {
    "input_tokens": 10,
    "output_tokens": 100,
    "cache_read_input_tokens": 50_000,
    "cache_creation_input_tokens": 20_000,
}
FOR_AN_HOUR = {"ephemeral_5m_input_tokens": 15_000, "ephemeral_1h_input_tokens": 5000}
CHAT = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
AUDIO = CHAT | {
    "prompt_tokens_details": {"audio_tokens": 300},
    "completion_tokens_details": {"audio_tokens": 80},
}
GEMINI = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}


def with_model(client_class, model):
    return type("Client", (client_class,), {"model": model})


def only_call(recorded):
    [call] = recorded.history.app("app").steps[0].calls
    return call


def millionths(call, when=DECEMBER_2026):
    """Return a call's cost in millionths of a dollar, on a day whose rates will not change."""
    return call._replace(start=when).cost * 1e6


def recorded_call(mock, client_class, model, way, reply):
    mock.default = reply
    client = with_model(client_class, model)(mock.url)
    return only_call(record(asking(client, way, catches=())))


streamed_or_not = pytest.mark.parametrize("way", ["sync", "async-stream"])


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "usage", "cost"),
    [
        ("claude-sonnet-4-5", {}, 91_530),
        (
            "claude-sonnet-4-5",
            {"cache_creation": FOR_AN_HOUR},
            10 * 3 + 100 * 15 + 50_000 * 0.3 + 15_000 * 3.75 + 5000 * 6,
        ),
        (
            "claude-sonnet-4-5",
            {"cache_read_input_tokens": 190_000},  # The cached tokens make it a long prompt.
            10 * 6 + 100 * 22.5 + 190_000 * 0.6 + 20_000 * 7.5,
        ),
        ("claude-sonnet-4-5", {"server_tool_use": {"web_search_requests": 2}}, 91_530 + 2 * 10_000),
        ("claude-opus-4-8", {"speed": "fast"}, 10 * 10 + 100 * 50 + 50_000 * 1 + 20_000 * 12.5),
    ],
    ids=["cache", "one hour", "long prompt", "web search", "fast mode"],
)
def test_anthropic(mock, way, model, usage, cost):
    if "speed" in usage and sys.version_info < (3, 11):
        pytest.skip("The last price list for Python 3.10 has no rates for fast mode.")
    reply = Reply("Hello.", usage=CACHED | usage)
    call = recorded_call(mock, anthropic_sdk.Messages, model, way, reply)
    assert millionths(call) == pytest.approx(cost)


@streamed_or_not
@pytest.mark.parametrize(
    ("model", "usage", "extra", "cost"),
    [
        ("gpt-audio", AUDIO, {}, 700 * 2.5 + 300 * 32 + 20 * 10 + 80 * 64),
        ("gpt-5", CHAT | {"completion_tokens_details": {"reasoning_tokens": 60}}, {}, 2250),
        (
            "gpt-5",
            CHAT | {"completion_tokens_details": {"reasoning_tokens": 500}, "total_tokens": 1600},
            {},
            1000 * 1.25 + 600 * 10,
        ),
        ("gpt-5", CHAT, {"service_tier": "flex"}, 1000 * 0.625 + 100 * 5),
        ("gpt-5", CHAT, {"service_tier": "priority"}, 1000 * 2.5 + 100 * 20),
        ("gpt-5", CHAT | {"prompt_cache_hit_tokens": 400}, {}, 600 * 1.25 + 400 * 0.125 + 100 * 10),
        ("gpt-5", CHAT, {"model": "unheard-of"}, 1000 * 1.25 + 100 * 10),
        ("gpt-5", CHAT | {"cost": 0.5}, {}, 500_000),
        ("gpt-audio", CHAT | {"prompt_tokens_details": {"audio_tokens": 5000}}, {}, 3500),
    ],
    ids=[
        "audio",
        "reasoning",
        "reasoning only in the total",
        "flex",
        "priority",
        "DeepSeek's cache count",
        "unknown response model",
        "stated by a router",
        "details that do not add up",
    ],
)
def test_openai_chat(mock, way, model, usage, extra, cost):
    reply = Reply("Hello.", usage=usage, extra=extra)
    call = recorded_call(mock, openai_sdk.Chat, model, way, reply)
    assert millionths(call) == pytest.approx(cost)


def test_the_searches_of_the_responses_api(mock):
    output = [
        {"type": "web_search_call", "id": "ws_1", "action": {"type": "search", "query": "tea"}},
        {"type": "web_search_call", "id": "ws_2", "action": {"type": "open_page"}},
        {"type": "file_search_call", "id": "fs_1", "queries": ["tea"]},
    ]
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    reply = Reply(usage=usage, extra={"output": output})
    call = recorded_call(mock, openai_sdk.Responses, "gpt-5", "sync", reply)
    assert millionths(call) == pytest.approx(1000 * 1.25 + 100 * 10 + 10_000 + 2500)


def audio(count):
    return [{"modality": "TEXT", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": count}]


@streamed_or_not
@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cachedContentTokenCount": 400}, 600 * 0.3 + 400 * 0.03 + 100 * 2.5),
        ({"thoughtsTokenCount": 50, "toolUsePromptTokenCount": 200}, 1200 * 0.3 + 150 * 2.5),
        ({"promptTokensDetails": audio(300)}, 700 * 0.3 + 300 * 1 + 100 * 2.5),
        (
            {"promptTokensDetails": audio(300), "cachedContentTokenCount": 400},
            300 * 0.3 + 300 * 1 + 400 * 0.03 + 100 * 2.5,
        ),
        (
            {
                "promptTokensDetails": audio(300),
                "cachedContentTokenCount": 400,
                "cacheTokensDetails": audio(200),
            },
            500 * 0.3 + 100 * 1 + 200 * 0.03 + 200 * 0.1 + 100 * 2.5,
        ),
    ],
    ids=["cached content", "thoughts and tools", "audio", "audio and cached text", "cached audio"],
)
def test_gemini(mock, way, usage, cost):
    reply = Reply("Hello.", usage=GEMINI | usage)
    call = recorded_call(mock, google_sdk.Gemini, "gemini-2.5-flash", way, reply)
    assert millionths(call, MAY_2026) == pytest.approx(cost)


def test_gemini_s_grounding_with_search(mock):
    candidate = {
        "content": {"parts": [{"text": "Hello."}], "role": "model"},
        "groundingMetadata": {"webSearchQueries": ["tea", "milk"]},
    }
    answer = {"candidates": [candidate], "usageMetadata": GEMINI}
    reply = Raw.json(answer | {"modelVersion": "gemini-2.5-flash"})
    call = recorded_call(mock, google_sdk.Gemini, "gemini-2.5-flash", "sync", reply)
    assert millionths(call) == pytest.approx(1000 * 0.3 + 100 * 2.5 + 35_000)
    newer = usage_in("gcp.gemini", [answer | {"modelVersion": "gemini-3-flash-preview"}])
    assert newer["web_searches"] == 2


@pytest.mark.filterwarnings("ignore::UserWarning:pydantic")
@streamed_or_not
def test_litellm(mock, way):
    from tests.sdks.clients.litellm_sdk import LiteLLMAnthropic  # The import takes seconds.

    reply = Reply("Hello.", usage=CACHED)
    call = recorded_call(mock, LiteLLMAnthropic, "claude-sonnet-4-5", way, reply)
    assert millionths(call) == pytest.approx(91_530)


def call_from_spans(spans, body, *instrumentors):
    with instrumented(spans.provider, *instrumentors):
        run(body, hooks=[spans.hook(record_calls="none")])
    return only_call(Recorded(spans))


def test_one_hour_cache_writes_on_a_span_beside_one_that_lacks_them(burr_spans, mock):
    mock.default = Reply("Hello.", usage=CACHED | {"cache_creation": FOR_AN_HOUR})
    client = with_model(langchain_sdk.LangChainAnthropic, "claude-sonnet-4-5")(mock.url)
    call = call_from_spans(burr_spans, asking(client, "sync-stream"), "OpenInference LangChain")
    assert millionths(call) == pytest.approx(91_530 + 5000 * (6 - 3.75))


@pytest.mark.parametrize("instrumentor", ["OpenTelemetry OpenAI", "OpenInference OpenAI"])
def test_audio_on_a_span(burr_spans, mock, instrumentor):
    mock.default = Reply("Hello.", usage=AUDIO, extra={"model": "unheard-of"})
    client = with_model(openai_sdk.Chat, "gpt-audio")(mock.url)
    call = call_from_spans(burr_spans, asking(client, "sync"), instrumentor)
    assert millionths(call) == pytest.approx(700 * 2.5 + 300 * 32 + 20 * 10 + 80 * 64)


@pytest.mark.parametrize("instrumentor", ["OpenTelemetry OpenAI", "OpenLLMetry OpenAI"])
def test_a_service_tier_on_a_span(burr_spans, mock, instrumentor):
    mock.default = Reply("Hello.", usage=CHAT, extra={"service_tier": "flex"})
    client = with_model(openai_sdk.Chat, "gpt-5")(mock.url)
    call = call_from_spans(burr_spans, asking(client, "sync"), instrumentor)
    assert millionths(call) == pytest.approx(1000 * 0.625 + 100 * 5)


OPENAI_INSTRUMENTORS = ["OpenTelemetry OpenAI", "OpenInference OpenAI", "OpenLLMetry OpenAI"]


@pytest.mark.parametrize("instrumentor", OPENAI_INSTRUMENTORS)
def test_embeddings_on_a_span(burr_spans, mock, instrumentor):
    def embed(question):
        client = openai.OpenAI(base_url=f"{mock.url}/v1", api_key="unused")
        return len(client.embeddings.create(model="text-embedding-3-small", input=question).data)

    call = call_from_spans(burr_spans, embed, instrumentor)
    assert millionths(call) == pytest.approx(mock.usages[0].input_tokens * 0.02)


@pytest.mark.parametrize("instrumentor", OPENAI_INSTRUMENTORS)
@pytest.mark.parametrize("model", ["deepseek-r1", "gpt-oss-20b"])
def test_a_local_model_behind_openai_s_client_has_no_price(burr_spans, mock, instrumentor, model):
    client = with_model(openai_sdk.Chat, model)(mock.url)
    call = call_from_spans(burr_spans, asking(client, "sync"), instrumentor)
    assert call.usage.tokens and call.cost is None


def test_a_usual_answer_adds_nothing_to_the_record(mock):
    usual = {"cache_creation": {"ephemeral_5m_input_tokens": 20_000}, "service_tier": "standard"}
    mock.default = Reply("Hello.", usage=CACHED | usual)
    [item] = record(asking(anthropic_sdk.Messages(mock.url), "sync")).model_calls
    assert item.keys().isdisjoint(["details", "service_tier", "speed", "cost"])


def test_an_odd_usage_keeps_no_text_and_takes_little_room():
    many = {f"count_{number}": number for number in range(10_000)}
    odd = {"note": "private", "a b": 1, "deep": {"er": {"still": 1}}, "nested": many, **many}
    found = usage_in("openai", [{"usage": CHAT | odd | {"cost": float("nan")}}])
    assert found["input_tokens"] == 1000 and "cost" not in found
    assert len(json.dumps(found)) < 1000 and "private" not in json.dumps(found)


def test_recording_does_not_import_the_price_list():
    program = "import sys, burr_otel.hook, burr_otel.http_calls.usage; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert b"burr_otel.http_calls.billing" in done.stdout and b"genai_prices" not in done.stdout
