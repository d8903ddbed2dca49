"""`stats` counts each model call once, whichever spans describe it beside the step's record."""

import asyncio
import contextlib
import contextvars
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from opentelemetry import context, trace
from pydantic_ai import Agent
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from burr_core import action
from burr_core.parallelism import map_reduce_action
from burr_otel import OTelHook, names
from burr_otel.analysis import ModelCall, stats
from burr_otel.reading.usage import Usage
from burr_otel.replay import fork
from tests.cli.models import CLAUDE, HELLO, MODEL, claude, gpt, run, say
from tests.otel.captured import history_of
from tests.sdks import instrumentors
from tests.sdks.replies import Failure, Reply
from tests.support import chain, looping, steps

BUSY = Failure(429, retry_after=0.001)


def counted(spans, **filters):
    total = stats(history_of(spans.finished), **filters).total
    return total.calls, total.input_tokens, total.output_tokens


def served(mock, calls=0, input_tokens=0, output_tokens=0):
    """Return the mock's own count, plus the given calls that it did not see."""
    input_tokens += sum(usage.input_tokens for usage in mock.usages)
    output_tokens += sum(usage.output_tokens for usage in mock.usages)
    return len(mock.requests) + calls, input_tokens, output_tokens


def log(block, input_tokens, output_tokens, model=None):
    block.log_attribute("gen_ai.usage.input_tokens", input_tokens)
    block.log_attribute("gen_ai.usage.output_tokens", output_tokens)
    if model:
        block.log_attribute("gen_ai.request.model", model)


def at_once(work, times):
    with ThreadPoolExecutor(times) as pool:
        futures = [pool.submit(contextvars.copy_context().run, work) for _ in range(times)]
        return [future.result() for future in futures]


@pytest.fixture
def instrumented(burr_spans):
    with instrumentors.instrumented(burr_spans.provider, "OpenTelemetry OpenAI"):
        yield burr_spans


@pytest.fixture
def langchain_instrumented(burr_spans, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    with instrumentors.instrumented(burr_spans.provider, "OpenInference LangChain"):
        yield burr_spans


def pydantic_agent(mock):
    async def ask():
        async with openai.AsyncOpenAI(base_url=f"{mock.url}/v1", api_key="unused") as client:
            model = OpenAIChatModel(MODEL, provider=OpenAIProvider(openai_client=client))
            await Agent(model, capabilities=[Instrumentation()]).run("Hello?")

    asyncio.run(ask())


def langchain_gpt(mock, **options):
    return ChatOpenAI(model=MODEL, base_url=f"{mock.url}/v1", api_key="unused", **options)


def langchain_claude(mock):
    return ChatAnthropic(model=CLAUDE, base_url=mock.url, api_key="unused")


CLIENTS = {
    "openai": say,
    "openai stream": lambda mock: list(
        say(mock, stream=True, stream_options={"include_usage": True})
    ),
    "responses": lambda mock: gpt(mock).responses.create(model=MODEL, input="Hello?"),
    "embeddings": lambda mock: gpt(mock).embeddings.create(
        model="text-embedding-3-small", input="Hello?"
    ),
    "anthropic": lambda mock: claude(mock).messages.create(
        model=CLAUDE, max_tokens=9, messages=HELLO
    ),
    "langchain openai": lambda mock: langchain_gpt(mock).invoke("Hello?"),
    "langchain stream": lambda mock: list(langchain_gpt(mock, stream_usage=True).stream("Hello?")),
    "langchain anthropic": lambda mock: langchain_claude(mock).invoke("Hello?"),
    "pydantic-ai": pydantic_agent,
}


@pytest.fixture
def client(request):
    """Return the name of a client. LangChain's clients also get LangChain's instrumentor."""
    if request.param.startswith("langchain"):
        request.getfixturevalue("langchain_instrumented")
    return request.param


@pytest.mark.parametrize("client", CLIENTS, indirect=True)
def test_retries_and_equal_calls_at_once_under_the_instrumentors(instrumented, mock, client):
    mock.default = Reply("Hello.", cache_read=40, cache_write=7)
    mock.script(BUSY, BUSY)
    run(lambda tracer: at_once(lambda: CLIENTS[client](mock), 3))
    assert history_of(instrumented.finished).spans.calls, "No instrumentor made a span."
    assert len(mock.requests) == 5 and counted(instrumented) == served(mock)
    assert stats(history_of(instrumented.finished), "model").total.errors == 2


@pytest.mark.parametrize(
    "client", ["openai", "langchain openai", "langchain anthropic"], indirect=True
)
def test_a_call_that_fails_for_good_under_the_instrumentors(instrumented, mock, client):
    def fail(tracer):
        with contextlib.suppress(Exception):
            CLIENTS[client](mock)

    mock.default = BUSY
    run(fail)
    assert counted(instrumented) == served(mock) == (3, 0, 0)


@pytest.mark.usefixtures("langchain_instrumented")
def test_streams_without_counts_under_the_instrumentors(instrumented, mock):
    run(lambda tracer: at_once(lambda: list(langchain_gpt(mock).stream("Hello?")), 2))
    assert counted(instrumented) == (2, 0, 0)


@pytest.mark.parametrize("model", [None, MODEL])
@pytest.mark.parametrize("place", ["step", "block around", "block after"])
@pytest.mark.parametrize("calls", [1, 2])
def test_counts_that_a_user_logs_by_hand(burr_spans, mock, place, model, calls):
    def ask():
        usages = [say(mock).usage for _ in range(calls)]
        return sum(u.prompt_tokens for u in usages), sum(u.completion_tokens for u in usages)

    def work(tracer):
        if place == "step":
            log(tracer, *ask(), model)
            return
        counts = ask() if place == "block after" else None
        with tracer("usage") as block:
            log(block, *(counts or ask()), model)

    mock.script(BUSY)
    run(work)
    assert counted(burr_spans) == served(mock)


@pytest.mark.parametrize("sign", ["response id", "ancestry", "equal counts"])
def test_each_sign_is_enough_by_itself_and_the_record_is_trusted(burr_spans, mock, sign):
    def work(_):
        tracer = burr_spans.provider.get_tracer("a framework")
        span = tracer.start_span("chat")
        with trace.use_span(span) if sign == "ancestry" else contextlib.nullcontext():
            reply = say(mock)
        model, counts = MODEL, (999, 99)  # These counts are an estimate.
        if sign == "response id":
            span.set_attribute("gen_ai.response.id", reply.id)
        elif sign == "equal counts":
            model, counts = "an alias", (reply.usage.prompt_tokens, reply.usage.completion_tokens)
        span.set_attribute("gen_ai.request.model", model)
        span.set_attribute("gen_ai.usage.input_tokens", counts[0])
        span.set_attribute("gen_ai.usage.output_tokens", counts[1])
        span.end()

    run(work)
    assert counted(burr_spans) == served(mock)


def test_a_span_supplies_the_counts_that_a_stream_lacks(burr_spans, mock):
    def work(tracer):
        with tracer("stream") as block:
            list(say(mock, stream=True))
            log(block, 70, 30, MODEL)

    mock.script(BUSY)
    run(work)
    [step] = history_of(burr_spans.finished).app("app").steps
    assert [(call.error, call.usage.tokens) for call in step.calls] == [("429", 0), (None, 100)]
    assert step.cost == pytest.approx((70 * 0.15 + 30 * 0.60) / 1e6)


def test_calls_that_only_a_span_shows_count_beside_the_record(burr_spans, mock):
    def work(tracer):
        with tracer("another model") as block:
            usage = say(mock).usage
            log(block, 500, 50, "mistral-large")
        with tracer("no model named") as block:
            CLIENTS["embeddings"](mock)
            log(block, 300, 30)
        with tracer("after a failure") as block, contextlib.suppress(openai.BadRequestError):
            log(block, 100, 10)
            say(mock)
        with tracer("equal counts") as block:
            log(block, usage.prompt_tokens, usage.completion_tokens, "mistral-large")

    mock.script(Reply("Hi."), Reply(), Failure(400))
    run(work)
    first = mock.usages[0]
    assert counted(burr_spans) == served(
        mock, 4, 900 + first.input_tokens, 90 + first.output_tokens
    )


def test_a_span_stands_for_only_one_of_two_equal_calls(langchain_instrumented, mock):
    """The second thread has the span of the step, but not the context that records its calls."""

    def work(tracer):
        step_span = trace.get_current_span()

        def unrecorded():
            context.attach(trace.set_span_in_context(step_span))
            return langchain_gpt(mock).invoke("Hello?")

        with ThreadPoolExecutor(1) as pool:
            other = pool.submit(unrecorded)
            langchain_gpt(mock).invoke("Hello?")
            other.result()

    run(work)
    [step] = history_of(langchain_instrumented.finished).app("app").steps
    assert [call.is_recorded for call in step.own_calls] == [True, False]
    assert counted(langchain_instrumented) == served(mock)


@pytest.mark.parametrize("top_level", [False, True])
def test_a_total_that_is_logged_around_a_map(burr_spans, mock, top_level):
    def total(state, done):
        list(done)

        _, input_tokens, output_tokens = served(mock)
        trace.get_current_span().set_attribute("gen_ai.usage.input_tokens", input_tokens)
        trace.get_current_span().set_attribute("gen_ai.usage.output_tokens", output_tokens)
        return state

    child = action([], [])(lambda state: say(mock) and state)
    each = map_reduce_action(child, lambda state, *_: [state] * 3, total, [], [], [])
    chain(OTelHook(), each=each).build().run()
    assert counted(burr_spans, top_level=top_level) == served(mock) and len(mock.requests) == 3


def test_a_call_that_a_fork_replays_is_shown_and_not_counted(
    instrumented, mock, store, export, ask
):
    @action(["topic"], [])
    def work(state):
        say(mock)
        say(mock, [{"role": "user", "content": state["topic"]}])
        return state

    def agent():
        return looping(work, store, state={"topic": "tea"}, hooks=[OTelHook()])

    steps(agent().build(), 2)
    original = history_of(instrumented.finished).app("app")
    fork(agent(), original, 0, "other", store, {"topic": "milk"}, turns=1)
    assert len(mock.requests) == 5 and counted(instrumented) == served(mock)
    export()
    [step] = ask("show", "other", "--json").data["turns"][-1]["steps"]
    assert [(call["replayed"], call["cost"] is None) for call in step["calls"]] == [
        (True, True),
        (False, False),
    ]
    assert step["input_tokens"] == mock.usages[-1].input_tokens
    assert ask("show", "other", "--calls").out.count("replayed") == 1


@pytest.mark.parametrize("hook", [{}, {"capture": "keys"}])
def test_every_command_has_the_same_counts(burr_spans, mock, export, ask, hook):
    run(lambda tracer: [say(mock) for _ in range(40)], app_id="long", **hook)
    run(lambda tracer: say(mock), app_id="short", **hook)
    export()
    calls, input_tokens, output_tokens = served(mock)
    tokens = input_tokens + output_tokens
    for source in ([], ["--no-index"]):
        answer = ask("stats", "--json", *source)
        total = answer.data["total"]
        assert (answer.status, total["calls"], total["input_tokens"]) == (0, calls, input_tokens)
        assert total["cost"] == pytest.approx((input_tokens * 0.15 + output_tokens * 0.6) / 1e6)
        assert sum(app["tokens"] for app in ask("runs", "--json", *source).data["apps"]) == tokens
        sides = ask("diff", "long", "short", "--json", *source).data
        assert sides["a"]["tokens"] + sides["b"]["tokens"] == tokens
        assert ask("show", "long", "--json", *source).data["tokens"] == sides["a"]["tokens"]


@pytest.mark.parametrize(
    "loss", ["continuation", "no continuations", "no room", "cut by a backend"]
)
def test_a_record_that_is_cut_or_lost_makes_the_counts_incomplete(
    burr_spans, mock, export, ask, traces, loss
):
    limits = {
        "continuation": {"max_bytes": 4096},
        "no continuations": {"max_bytes": 4096, "max_step_bytes": 0},
        "no room": {"max_bytes": 2048, "max_step_bytes": 0},
    }
    client = gpt(mock)
    run(
        lambda tracer: [client.responses.create(model=MODEL, input="Hi") for _ in range(20)],
        **limits.get(loss, {}),
    )
    export(
        [s for s in burr_spans.finished if s.attributes.get(names.PIECE_OF) != names.MODEL_CALLS]
    )
    if loss == "cut by a backend":
        whole = burr_spans.steps[0].attributes[names.MODEL_CALLS]
        traces.write_text(traces.read_text().replace(json.dumps(whole), json.dumps(whole[:300])))
    for command in (["stats"], ["runs"], ["show", "app"], ["runs", "--tool", "search"]):
        answer = ask(*command)
        assert answer.status == 3 and "model calls of step 0 (work) of app" in answer.err


@pytest.mark.parametrize(
    ("host", "model", "request_model", "dollars"),
    [
        ("api.openai.com", "gpt-4o-mini-2024-07-18", None, 0.15),
        ("api.groq.com", "llama-3.3-70b-versatile", None, 0.59),
        ("openrouter.ai", "openai/gpt-4o-mini", None, 0.15),
        ("shop.openai.azure.com", "gpt-4o-mini-2024-07-18", "our-deployment", 0.15),
        ("generativelanguage.googleapis.com", "gemini-2.5-flash", None, 0.30),
        ("gateway.internal", "claude-haiku-4-5", None, 1.0),
        ("gateway.internal", "unheard-of", "gpt-4o-mini", 0.15),
        ("localhost", "mistral-small", None, None),
        ("localhost", "deepseek-r1", None, None),
        ("api.groq.com", "gpt-4o-mini", None, None),
    ],
)
def test_the_host_decides_the_price(host, model, request_model, dollars):
    usage = Usage(model, "openai", 10_000, 0, 0, 0, request_model, host)
    noon = 1_780_000_000 * 10**9
    assert ModelCall(usage, noon, noon).cost == (dollars and pytest.approx(dollars / 100))
