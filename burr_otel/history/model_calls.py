"""This module finds the calls to language models among spans, and works out what they cost.

One call often has several spans, nested in each other: one from an agent framework, say, and one
from the instrumentor of the model's SDK. The outer one is a wrapper, and must not count again.

Prices come from the optional package `genai-prices`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

from burr_otel.reading.spans import AppKey, Span, SpanKey, Spans
from burr_otel.reading.usage import Usage, parse_usage

MAX_NESTING = 200
"""The most levels that a walk goes up from a span. It also ends a walk round a cycle of parents."""

INSTALL_PRICES_HINT = "Costs need the price list: pip install 'burr-otel[prices]'."

Ancestry = list[SpanKey]
"""A span's key, followed by the keys of its parent, its grandparent and so on."""


class ModelCall(NamedTuple):
    """One call to a model."""

    span: Span
    usage: Usage
    within: tuple[AppKey, ...] = ()
    """The sub-applications between the call and the step that lists it, the innermost first."""

    def __repr__(self) -> str:
        tokens = f"{self.usage.input_tokens:,} tokens in, {self.usage.output_tokens:,} out"
        return f"<Call of {self.usage.model!r}: {tokens}>"

    @property
    def seconds(self) -> float:
        return (self.span.end - self.span.start) / 1e9

    @property
    def cost(self) -> float | None:
        """The cost in US dollars at the prices of the call's day, or None if they are unknown."""
        return _cost(self.usage, self.span.start // 10**9)


class Spending(NamedTuple):
    """The tokens and the money that some model calls used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """The cost in US dollars of the calls that have a price, or None if none has one."""
    unpriced_tokens: int = 0
    """The tokens of the calls that have no price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def of(cls, calls: Iterable[ModelCall]) -> Spending:
        """Return what `calls` used together."""
        return cls.total(
            (call.usage.input_tokens, call.usage.output_tokens, call.cost) for call in calls
        )

    @classmethod
    def total(cls, calls: Iterable[tuple[int, int, float | None]]) -> Spending:
        """Add up calls that are each given as input tokens, output tokens and cost."""
        total_input = total_output = unpriced_tokens = 0
        costs = []
        for input_tokens, output_tokens, cost in calls:
            total_input += input_tokens
            total_output += output_tokens
            if cost is None:
                unpriced_tokens += input_tokens + output_tokens
            else:
                costs.append(cost)
        # The costs are sorted so that their sum does not depend on the order of the calls.
        total_cost = round(sum(sorted(costs)), 10) if costs else None
        return cls(total_input, total_output, total_cost, unpriced_tokens)


def model_calls(spans: Spans) -> Iterator[tuple[ModelCall, Ancestry]]:
    """Yield each model call once, in order of time, with the ancestry of its span.

    A span with token counts is a call unless it is a wrapper. A span that only names a model is a
    call if it is not within a call, and no span within it names a model or counts tokens.
    """
    ancestries = {key: _ancestry(spans, key) for key in spans.calls}
    with_tokens = {key: ancestry for key, ancestry in ancestries.items() if spans.tokens.get(key)}
    counted = with_tokens.keys() - _wrappers(spans, with_tokens)
    enclosing = {ancestor for ancestry in ancestries.values() for ancestor in ancestry[1:]}
    for key in sorted(ancestries, key=lambda key: (spans.calls[key].start, key)):
        ancestry = ancestries[key]
        if key in counted or (key not in enclosing and counted.isdisjoint(ancestry)):
            yield ModelCall(spans.calls[key], _usage(spans, ancestry)), ancestry


def _wrappers(spans: Spans, with_tokens: dict[SpanKey, Ancestry]) -> set[SpanKey]:
    """Return the spans whose tokens are those of calls within them, and not of their own call.

    A span is a wrapper if its count is the sum of the counts within it, or if it holds a call in
    the same step that may be to the same model.
    """
    wrappers: set[SpanKey] = set()
    tokens_within: Counter[SpanKey] = Counter()
    for key, ancestry in with_tokens.items():
        outer = next((ancestor for ancestor in ancestry[1:] if ancestor in with_tokens), None)
        if outer is None:
            continue
        tokens_within[outer] += spans.tokens[key]
        below_outer = ancestry[: ancestry.index(outer)]
        is_same_step = not any(between in spans.steps for between in below_outer)
        if is_same_step and _may_be_same_model(spans.calls[key], spans.calls[outer]):
            wrappers.add(outer)
    return wrappers | {key for key, tokens in tokens_within.items() if tokens == spans.tokens[key]}


def _may_be_same_model(inner: Span, outer: Span) -> bool:
    """Return whether one span's model name contains the other's, or either names no model.

    So `openai/gpt-4o` matches `gpt-4o-2024-08-06`.
    """
    models = [parse_usage(span.attributes).model or "" for span in (inner, outer)]
    shorter, longer = sorted((model.rpartition("/")[2] for model in models), key=len)
    return shorter in longer


def _usage(spans: Spans, ancestry: Ancestry) -> Usage:
    """Return a call's usage. If its span names no model, a wrapper in the same step may do so."""
    call_key = ancestry[0]
    usage = parse_usage(spans.calls[call_key].attributes)
    if usage.model is not None or call_key in spans.steps:
        return usage
    for key in ancestry[1:]:
        if key in spans.calls:
            outer = parse_usage(spans.calls[key].attributes)
            if outer.model:
                return usage._replace(model=outer.model, provider=usage.provider or outer.provider)
        if key in spans.steps:
            break
    return usage


def _ancestry(spans: Spans, key: SpanKey) -> Ancestry:
    ancestry: dict[SpanKey, None] = {}
    while key not in ancestry and len(ancestry) < MAX_NESTING:
        ancestry[key] = None
        step_or_run = spans.steps.get(key) or spans.runs.get(key)
        # A span whose parent is unknown keeps its key, which ends the loop.
        key = step_or_run.parent if step_or_run else spans.parents.get(key, key)
    return list(ancestry)


@functools.cache
def prices_version() -> str | None:
    """Return the version of the price list, or None if it is not installed."""
    try:
        return importlib.metadata.version("genai-prices")
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.lru_cache(maxsize=4096)
def _cost(usage: Usage, unix_time: int) -> float | None:
    has_tokens = usage.input_tokens or usage.output_tokens
    if usage.model is None or not has_tokens or prices_version() is None:
        return None
    import genai_prices  # It is imported only here, because that is slow.

    counts: dict[str, Any] = {
        name: count for name, count in usage._asdict().items() if name.endswith("_tokens") and count
    }
    called_at = datetime.fromtimestamp(unix_time, timezone.utc)
    # A router puts the provider before the model's name, as in `openai/gpt-4o`.
    prefix, _, bare_model = usage.model.partition("/")
    spellings = (usage.model, usage.provider), (bare_model, prefix), (usage.model, None)
    for model, provider in spellings:
        # LookupError means an unknown model, and ValueError means counts that do not add up.
        with contextlib.suppress(LookupError, ValueError):
            price = genai_prices.calc_price(
                genai_prices.Usage(**counts),
                model,
                provider_id=provider,
                genai_request_timestamp=called_at,
            )
            return float(price.total_price)
    return None
