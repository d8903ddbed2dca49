"""What the attributes and the times of spans say about a step's model calls, with no record."""

import random
import time

import pytest
from opentelemetry import trace

from burr_otel.history import call_pairs
from tests.cli.models import CLAUDE, HELLO, MODEL, claude, run, say
from tests.otel.captured import history_of
from tests.sdks.replies import Reply

INPUT, OUTPUT = "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"
REQUEST_MODEL, PROVIDER = "gen_ai.request.model", "gen_ai.provider.name"
GPT = {REQUEST_MODEL: MODEL, INPUT: 1000, OUTPUT: 100}
GPT_COST = (1000 * 0.15 + 100 * 0.60) / 1e6


def calls_of(spans):
    return history_of(spans.finished).app("app").steps[0].calls


def logged(spans, attributes):
    """Return the call that a block with these attributes stands for."""

    def work(tracer):
        with tracer("call") as block:
            block.log_attributes(**attributes)

    run(work)
    [call] = calls_of(spans)
    return call


def shown(spans, *siblings):
    """Return the calls of a step with these spans: a scope, a start, an end and attributes."""

    def work(_):
        now = time.time_ns()
        for scope, start, end, attributes in siblings:
            tracer = spans.provider.get_tracer(scope)
            span = tracer.start_span("chat", attributes=attributes, start_time=now + start * 10**6)
            span.end(now + end * 10**6)

    run(work)
    return calls_of(spans)


@pytest.mark.parametrize("input_tokens", [10, 70_010])
@pytest.mark.parametrize(
    ("reads", "writes"),
    [
        ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_write.input_tokens"),
        ("gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.cache_creation.input_tokens"),
        ("gen_ai.usage.cache_read_input_tokens", "gen_ai.usage.cache_creation_input_tokens"),
        ("gen_ai.usage.details.cache_read_tokens", "gen_ai.usage.details.cache_write_tokens"),
        ("llm.token_count.prompt_details.cache_read", "llm.token_count.prompt_details.cache_write"),
    ],
)
def test_each_spelling_of_the_cache_counts(burr_spans, input_tokens, reads, writes):
    counts = {INPUT: input_tokens, OUTPUT: 100, reads: 50_000, writes: 20_000}
    call = logged(burr_spans, {REQUEST_MODEL: CLAUDE, **counts})
    assert (call.usage.input_tokens, call.cost) == (70_010, pytest.approx(0.09153))


@pytest.mark.parametrize(
    ("prompt", "total", "input_tokens", "output_tokens"),
    [
        (5, 0, 8305, 20),
        (5, 25, 8305, 20),
        (9000, 9020, 9000, 20),
        (9000, 17_320, 17_300, 20),  # Only the total shows that the prompt lacks the cached tokens.
        (9000, 9520, 9000, 520),  # The completion lacks the reasoning.
    ],
)
def test_counts_that_leave_tokens_out(burr_spans, prompt, total, input_tokens, output_tokens):
    counts = {
        "prompt": prompt,
        "completion": 20,
        "total": total,
        "prompt_details.cache_read": 8000,
        "prompt_details.cache_write": 300,
    }
    usage = logged(burr_spans, {f"llm.token_count.{k}": v for k, v in counts.items()}).usage
    assert (usage.input_tokens, usage.output_tokens) == (input_tokens, output_tokens)


@pytest.mark.parametrize(
    ("attributes", "dollars_per_million"),
    [
        ({"embedding.model_name": "text-embedding-3-small"}, 0.02),
        ({REQUEST_MODEL: "mistral-large", PROVIDER: "ollama"}, None),
        ({REQUEST_MODEL: MODEL, PROVIDER: "Ollama"}, None),
        ({REQUEST_MODEL: f"ollama_chat/{MODEL}"}, None),
        ({REQUEST_MODEL: "deepseek-r1", PROVIDER: "our own cluster"}, None),
        ({REQUEST_MODEL: "openai/gpt-oss-20b", "server.address": "127.0.0.1"}, None),
        ({REQUEST_MODEL: "gemma-3", "server.address": "127.0.0.1"}, None),
        ({REQUEST_MODEL: "llama-3.3-70b-versatile", PROVIDER: "groq"}, 0.59),
        ({REQUEST_MODEL: "llama-3.3-70b-versatile", "server.address": "api.groq.com"}, 0.59),
        ({REQUEST_MODEL: "grok-3", PROVIDER: "x_ai"}, 3),
        ({REQUEST_MODEL: "grok-3", PROVIDER: "langchain"}, 3),
        ({REQUEST_MODEL: "claude-haiku-4-5", PROVIDER: "openai"}, 1),
        ({REQUEST_MODEL: MODEL, "gen_ai.response.model": "unheard-of"}, 0.15),
        ({"llm.request.model_name": MODEL, "llm.model_name": "unheard-of"}, 0.15),
        ({"llm.invocation_parameters": "[cut", "llm.model_name": MODEL}, 0.15),
    ],
)
def test_whose_price_applies(burr_spans, attributes, dollars_per_million):
    call = logged(burr_spans, {INPUT: 10_000, **attributes})
    cost = call._replace(start=1_760_000_000 * 10**9).cost
    assert cost == (dollars_per_million and pytest.approx(dollars_per_million / 100))


@pytest.mark.parametrize(
    ("attributes", "cost"),
    [
        ({"gen_ai.usage.cost": 0.25}, 0.25),
        ({"llm.cost.total": "0.25", PROVIDER: "ollama"}, 0.25),
        ({"operation.cost": 0.25}, 0.25),
        ({"gen_ai.cost.total_cost": 0.25}, 0.25),
        ({"llm.cost.prompt": 0.25, "llm.cost.completion": 0.5}, 0.75),
        ({"gen_ai.usage.cost": 0}, 0),
        *[({"gen_ai.usage.cost": bad}, GPT_COST) for bad in (-1, "nan", "inf", "free", True)],
    ],
)
def test_a_stated_cost(burr_spans, attributes, cost):
    assert logged(burr_spans, GPT | attributes).cost == pytest.approx(cost)


@pytest.mark.parametrize("calls", [1, 3])
def test_a_cost_that_is_stated_around_recorded_calls(burr_spans, mock, calls):
    def work(tracer):
        for _ in range(calls):
            say(mock)
        tracer.log_attribute("gen_ai.usage.cost", 0.75)

    run(work)
    assert [call.cost for call in calls_of(burr_spans)] == [pytest.approx(0.75 / calls)] * calls


def test_a_span_that_names_ollama_takes_the_price_from_a_recorded_call(burr_spans, mock):
    def work(tracer):
        tracer.log_attributes(**{REQUEST_MODEL: MODEL, PROVIDER: "ollama"})
        say(mock)

    run(work)
    [call] = calls_of(burr_spans)
    assert call.is_recorded and call.cost is None


@pytest.mark.parametrize("record_calls", ["models", "none"])
@pytest.mark.parametrize("each_call", [True, False])
def test_anthropic_s_own_counts_logged_afterwards(burr_spans, mock, record_calls, each_call):
    """The SDK makes a span too, and its answer's input count leaves out the cached tokens."""

    def log(tracer, usages):
        with tracer("usage") as block:
            block.log_attribute(INPUT, sum(usage.input_tokens for usage in usages))
            block.log_attribute(OUTPUT, sum(usage.output_tokens for usage in usages))

    def work(tracer):
        usages = []
        for _ in range(2):
            reply = claude(mock).messages.create(model=CLAUDE, max_tokens=9, messages=HELLO)
            usages.append(reply.usage)
            if each_call:
                log(tracer, usages[-1:])
        if not each_call:
            log(tracer, usages)

    mock.default = Reply("Hello.", cache_read=500, cache_write=70)
    run(work, record_calls=record_calls)
    calls = calls_of(burr_spans)
    assert [call.usage.input_tokens for call in calls] == [u.input_tokens for u in mock.usages]
    assert [len(call.span_keys) for call in calls] == [2, 2]


def with_id(response_id):
    return GPT | {"gen_ai.response.id": response_id}


@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        (("a", 0, 100, GPT), ("b", 10, 90, GPT), 1),
        (("b", 0, 100, GPT), ("a", 10, 90, GPT), 1),
        (("a", 0, 100, GPT), ("b", 2, 102, GPT), 1),
        (("a", 0, 100, GPT), ("b", 10, 90, {REQUEST_MODEL: MODEL}), 1),
        (("a", 0, 100, with_id("lc_run--1")), ("b", 10, 90, with_id("1")), 1),
        (("a", 0, 100, GPT), ("a", 10, 90, GPT), 2),
        (("a", 0, 100, with_id("1")), ("a", 10, 90, with_id("1")), 2),
        (("a", 0, 100, GPT), ("b", 100, 200, GPT), 2),
        (("a", 0, 100, GPT), ("b", 50, 150, GPT), 2),
        (("a", 0, 100, with_id("1")), ("b", 10, 90, with_id("2")), 2),
        (("a", 0, 100, GPT), ("b", 10, 90, GPT | {REQUEST_MODEL: CLAUDE}), 2),
        (("a", 0, 100, GPT), ("b", 10, 90, GPT | {INPUT: 7, OUTPUT: 3}), 2),
    ],
)
def test_two_siblings(burr_spans, first, second, calls):
    found = shown(burr_spans, first, second)
    assert [(call.usage.tokens > 0, len(call.span_keys)) for call in found] == [
        (True, 2 // calls)
    ] * calls


@pytest.mark.parametrize(("outer", "inner"), ["ab", "ba"])
def test_the_inner_sibling_is_trusted_and_listed_first(burr_spans, outer, inner):
    [call] = shown(burr_spans, (outer, 0, 100, GPT | {OUTPUT: 101}), (inner, 10, 90, GPT))
    assert (call.usage.output_tokens, call.seconds) == (100, pytest.approx(0.08))
    spans = history_of(burr_spans.finished).spans.calls
    assert [spans[key].attributes["otel.scope.name"] for key in call.span_keys] == [inner, outer]


@pytest.mark.parametrize(("outer", "inner"), ["ab", "ba"])
def test_equal_calls_that_start_one_shortly_after_the_other(burr_spans, outer, inner):
    siblings = []
    for start in range(20):
        siblings += [(outer, start, start + 100, GPT), (inner, start + 5, start + 95, GPT)]
    calls = shown(burr_spans, *siblings)
    spans = history_of(burr_spans.finished).spans.calls
    offsets = [spans[call.span_keys[0]].start - spans[call.span_keys[-1]].start for call in calls]
    assert offsets == [5 * 10**6] * 20


def test_a_total_of_wrappers_whose_counts_are_estimates(burr_spans):
    def work(tracer):
        tracer.log_attributes(**{REQUEST_MODEL: "agent", INPUT: 1010, OUTPUT: 100})
        with tracer("wrapper") as wrapper, tracer("client") as client:
            wrapper.log_attributes(**GPT | {INPUT: 1010})
            client.log_attributes(**GPT)

    run(work)
    assert [(call.usage.tokens, len(call.span_keys)) for call in calls_of(burr_spans)] == [
        (1100, 3)
    ]


def test_a_total_around_siblings_counts_them_once(burr_spans):
    def work(tracer):
        tracer.log_attributes(**GPT | {REQUEST_MODEL: "agent"})
        outer = trace.get_tracer("a").start_span("chat", attributes=GPT)
        trace.get_tracer("b").start_span("chat", attributes=GPT).end()
        outer.end()

    run(work)
    assert [call.cost for call in calls_of(burr_spans)] == [pytest.approx(GPT_COST)]


@pytest.mark.parametrize("equal_counts", [True, False])
def test_many_calls_at_once_are_paired_without_comparing_each_with_each(
    burr_spans, monkeypatch, equal_counts
):
    count = 1000
    generator = random.Random(0)
    siblings = []
    for number in range(count):
        start = generator.randrange(1000)
        end = start + generator.randrange(100, 1000)
        attributes = GPT if equal_counts else GPT | {INPUT: 1000 + number}
        siblings += [("a", start, end, attributes), ("b", start + 20, end - 20, attributes)]
    comparisons = []
    compare = call_pairs.may_be_same_call
    monkeypatch.setattr(
        call_pairs, "may_be_same_call", lambda *pair: comparisons.append(1) or compare(*pair)
    )
    assert [len(call.span_keys) for call in shown(burr_spans, *siblings)] == [2] * count
    assert 0 < len(comparisons) <= 2 * count
