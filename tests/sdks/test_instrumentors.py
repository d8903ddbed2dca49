"""Each call counts once and has the right cost, under real instrumentors alone and together."""

import asyncio
import sys
import time

import pytest

from tests.otel.captured import history_of
from tests.sdks.checks import asking
from tests.sdks.clients import anthropic_sdk, langchain_sdk, openai_sdk, pydantic_ai_sdk
from tests.sdks.instrumentors import instrumented
from tests.sdks.recording import Recorded, run
from tests.sdks.replies import Failure, Reply

CLAUDE_USAGE = {
    "input_tokens": 10,
    "output_tokens": 100,
    "cache_read_input_tokens": 50_000,
    "cache_creation_input_tokens": 20_000,
}
CLAUDE_COST = (10 * 3 + 100 * 15 + 50_000 * 0.30 + 20_000 * 3.75) / 1e6
GPT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "total_tokens": 1100,
    "prompt_tokens_details": {"cached_tokens": 400},
}
GPT_COST = (600 * 0.15 + 400 * 0.075 + 100 * 0.60) / 1e6

CLIENTS = {
    "anthropic": anthropic_sdk.Messages,
    "langchain-anthropic": langchain_sdk.LangChainAnthropic,
    "pydantic-ai-anthropic": pydantic_ai_sdk.PydanticAIAnthropic,
    "openai": openai_sdk.Chat,
    "langchain-openai": langchain_sdk.LangChainOpenAI,
    "pydantic-ai-openai": pydantic_ai_sdk.PydanticAI,
}
SETUPS = [
    ("anthropic",),
    ("anthropic", "OpenInference Anthropic"),
    ("anthropic", "OpenLLMetry Anthropic"),
    ("anthropic", "OpenInference Anthropic", "OpenLLMetry Anthropic"),
    ("langchain-anthropic", "OpenInference LangChain"),
    ("langchain-anthropic", "OpenLLMetry LangChain"),
    ("langchain-anthropic", "OpenInference LangChain", "OpenInference Anthropic"),
    ("langchain-anthropic", "OpenInference LangChain", "OpenLLMetry Anthropic"),
    ("pydantic-ai-anthropic", "pydantic-ai"),
    ("pydantic-ai-anthropic", "pydantic-ai", "OpenLLMetry Anthropic"),
    ("openai", "OpenTelemetry OpenAI"),
    ("openai", "OpenInference OpenAI"),
    ("openai", "OpenLLMetry OpenAI"),
    ("openai", "OpenInference OpenAI", "OpenTelemetry OpenAI"),
    ("openai", "OpenInference OpenAI", "OpenLLMetry OpenAI"),
    ("langchain-openai", "OpenInference LangChain", "OpenTelemetry OpenAI"),
    ("langchain-openai", "OpenInference LangChain", "OpenInference OpenAI"),
    ("langchain-openai", "OpenLLMetry LangChain", "OpenTelemetry OpenAI"),
    ("pydantic-ai-openai", "pydantic-ai"),
    ("pydantic-ai-openai", "pydantic-ai", "OpenTelemetry OpenAI"),
]
with_and_without_a_record = pytest.mark.parametrize("record_calls", ["models", "none"])


@pytest.fixture(params=SETUPS, ids=" + ".join)
def client(request, burr_spans, mock):
    """Return a client whose instrumentors are on, and have the mock answer with known counts."""
    name, *instrumentors = request.param
    if name == "pydantic-ai-anthropic" and sys.version_info < (3, 11):
        pytest.skip("The last pydantic-ai for Python 3.10 fails with the current anthropic.")
    client_class = CLIENTS[name]
    if client_class.provider == "anthropic":
        client_class = type("Sonnet", (client_class,), {"model": "claude-sonnet-4-5"})
        mock.default = Reply("Hello.", usage=CLAUDE_USAGE)
    else:
        mock.default = Reply("Hello.", usage=GPT_USAGE)
    with instrumented(burr_spans.provider, *instrumentors):
        client = client_class(mock.url)
        if name == "pydantic-ai-anthropic":
            # With the default, the SDK refuses a first attempt unsent, and asks for a stream.
            client.agent.model_settings = {"max_tokens": 1024}
        yield client


def step_of(body, spans, record_calls):
    """Run `body` as an action, and return its step and the spans that report a model call."""
    run(body, hooks=[spans.hook(record_calls=record_calls)])
    history = Recorded(spans).history
    return history.app("app").steps[0], history.spans.calls


def expected(client):
    if client.provider == "anthropic":
        return 70_010, 100, pytest.approx(CLAUDE_COST)
    return 1000, 100, pytest.approx(GPT_COST)


def counts_and_cost(call):
    return call.usage.input_tokens, call.usage.output_tokens, call.cost


@with_and_without_a_record
@pytest.mark.parametrize("way", ["sync", "async-stream"])
def test_two_equal_calls_in_a_row(client, burr_spans, way, record_calls):
    ask = asking(client, way, catches=())

    async def twice_async(question):
        return [await ask(question), await ask(question)]

    def twice(question):
        return [ask(question), ask(question)]

    step, spans = step_of(twice if way == "sync" else twice_async, burr_spans, record_calls)
    assert [counts_and_cost(call) for call in step.calls] == [expected(client)] * 2
    first, second = step.calls
    assert sorted(first.span_keys + second.span_keys) == sorted(spans) != []
    assert max(spans[key].start for key in first.span_keys) < min(
        spans[key].start for key in second.span_keys
    )


@with_and_without_a_record
def test_equal_calls_at_once(client, burr_spans, mock, record_calls):
    ask = asking(client, "async", catches=())

    async def at_once(question):
        return await asyncio.gather(*(ask(question) for _ in range(4)))

    step, spans = step_of(at_once, burr_spans, record_calls)
    assert [counts_and_cost(call) for call in step.calls] == [expected(client)] * 4
    assert [len(call.span_keys) for call in step.calls] == [len(spans) / 4] * 4


@with_and_without_a_record
def test_a_call_that_fails_and_one_that_succeeds(client, burr_spans, mock, record_calls):
    ask = asking(client, "sync")
    mock.script(Failure(400))
    step, _ = step_of(lambda question: [ask(question), ask(question)], burr_spans, record_calls)
    failed, answered = step.calls
    assert failed.error and counts_and_cost(failed) == (0, 0, None)
    assert answered.error is None and counts_and_cost(answered) == expected(client)


def test_two_instrumentors_with_callbacks_whose_spans_are_not_nested(burr_spans, mock):
    def slow_reply(request):
        time.sleep(0.3)  # A real model also takes far longer than the callbacks do.
        return Reply("Hello.", usage=GPT_USAGE)

    mock.default = slow_reply
    with instrumented(burr_spans.provider, "OpenInference LangChain", "OpenLLMetry LangChain"):
        client = langchain_sdk.LangChainOpenAI(mock.url)
        step, spans = step_of(asking(client, "sync"), burr_spans, "none")
    [call] = step.calls
    assert counts_and_cost(call) == expected(client) and len(call.span_keys) == len(spans) == 2


@pytest.mark.parametrize(
    "client", [setup for setup in SETUPS if "anthropic" in setup[0]], ids=" + ".join, indirect=True
)
def test_each_span_alone_gives_the_cost(client, burr_spans):
    """The other spans are left out, as if the user had only that one instrumentor."""
    step_of(asking(client, "sync", catches=()), burr_spans, "none")
    scopes = {span.instrumentation_scope.name for span in burr_spans.finished}
    own_scope = burr_spans.steps[0].instrumentation_scope.name
    for scope in scopes - {own_scope}:
        kept = [s for s in burr_spans.finished if s.instrumentation_scope.name == own_scope]
        for span in burr_spans.finished:
            if span.instrumentation_scope.name == scope:
                span._parent = burr_spans.steps[0].context
                kept.append(span)
        [step] = history_of(kept).app("app").steps
        assert [counts_and_cost(call) for call in step.calls] == [expected(client)], scope
    assert len(scopes) > 1
