"""Calls to models: which spans count as one, the steps that they are in, and their cost."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

from burr_otel.reading.otlp import AppKey, Span, SpanKey, Spans
from burr_otel.reading.usage import Usage, usage_in

MAX_NESTING = 200  # also ends a walk up spans that name each other as parents
INSTALL_PRICES = "Costs need the price list: pip install 'burr-otel[prices]'."


class Call(NamedTuple):
    """One call to a model."""

    span: Span
    usage: Usage
    within: tuple[AppKey, ...] = ()
    """The sub-applications between it and the step that has it."""

    def __repr__(self) -> str:
        model, _, given, got, *_ = self.usage
        return f"<Call of {model!r}: {given:,} tokens in, {got:,} out>"

    @property
    def seconds(self) -> float:
        return (self.span.end - self.span.start) / 1e9

    @property
    def cost(self) -> float | None:
        """In US dollars, at the prices of its day. None if they are not known."""
        return _cost(self.usage, self.span.start // 10**9)


class Spending(NamedTuple):
    """What some calls used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """Of those calls that have a price. None if none has."""
    unpriced_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def of(cls, calls: Iterable[Call]) -> Spending:
        return cls.total((*call.usage[2:4], call.cost) for call in calls)

    @classmethod
    def total(cls, calls: Iterable[tuple[int, int, float | None]]) -> Spending:
        """From each call's input tokens, output tokens and cost."""
        given, got, costs, unpriced = 0, 0, [], 0
        for input_tokens, output_tokens, cost in calls:
            given, got = given + input_tokens, got + output_tokens
            if cost is None:
                unpriced += input_tokens + output_tokens
            else:
                costs.append(cost)
        return cls(given, got, round(sum(sorted(costs)), 10) if costs else None, unpriced)


def counted_calls(spans: Spans) -> Iterator[tuple[Call, list[SpanKey]]]:
    """Each call once, with its span and those above it.

    A span that only names a model counts if it is within no call and holds none.
    """
    paths = {key: list(_upwards(spans, key)) for key in spans.calls}
    with_tokens = {key for key in paths if spans.tokens.get(key)}
    counted = with_tokens - _wrappers(spans, {key: paths[key] for key in with_tokens})
    above_any = {above for path in paths.values() for above in path[1:]}
    for key, path in sorted(paths.items(), key=lambda item: (spans.calls[item[0]].start, item[0])):
        if key in counted or (key not in above_any and counted.isdisjoint(path)):
            yield Call(spans.calls[key], _usage(spans, path)), path


def _wrappers(spans: Spans, paths: dict[SpanKey, list[SpanKey]]) -> set[SpanKey]:
    """The spans whose tokens are those of calls within them, as against a call of their own.

    One adds up the counts within it, or holds a call in the same step that may be to its model.
    """
    found: set[SpanKey] = set()
    sums: Counter[SpanKey] = Counter()
    for key, path in paths.items():
        if (depth := next((n for n, k in enumerate(path) if n and k in paths), None)) is not None:
            outer = path[depth]
            sums[outer] += spans.tokens[key]
            models = (usage_in(spans.calls[one].attributes).model or "" for one in (key, outer))
            shorter, longer = sorted((name.rpartition("/")[2] for name in models), key=len)
            if shorter in longer and not any(between in spans.steps for between in path[:depth]):
                found.add(outer)
    return found | {key for key, tokens in sums.items() if tokens == spans.tokens[key]}


def _usage(spans: Spans, path: list[SpanKey]) -> Usage:
    """If the span does not name its model, a wrapper in the same step may."""
    own = usage_in(spans.calls[path[0]].attributes)
    for key in path[1:] if own.model is None and path[0] not in spans.steps else ():
        if key in spans.calls and (outer := usage_in(spans.calls[key].attributes)).model:
            return own._replace(model=outer.model, provider=own.provider or outer.provider)
        if key in spans.steps:
            break
    return own


def _upwards(spans: Spans, key: SpanKey) -> Iterator[SpanKey]:
    seen: set[SpanKey] = set()
    while key not in seen and len(seen) < MAX_NESTING:
        seen.add(key)
        yield key
        ours = spans.steps.get(key) or spans.runs.get(key)
        key = ours.parent if ours else spans.parents.get(key, key)


@functools.cache
def prices_version() -> str | None:
    """That of the price list, if it is installed."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version("genai-prices")
    return None


@functools.lru_cache(maxsize=4096)
def _cost(usage: Usage, second: int) -> float | None:
    if usage.model is None or prices_version() is None or not any(usage[2:4]):
        return None
    import genai_prices  # slow to import

    counts: dict[str, Any] = {name: n for name, n in list(usage._asdict().items())[2:] if n}
    when = datetime.fromtimestamp(second, timezone.utc)
    provider, _, model = usage.model.partition("/")  # as routers spell it: openai/gpt-4o
    for names in ((usage.model, usage.provider), (model, provider), (usage.model, None)):
        with contextlib.suppress(LookupError, ValueError):  # unknown, or counts that do not add up
            price = genai_prices.calc_price(
                genai_prices.Usage(**counts),
                names[0],
                provider_id=names[1],
                genai_request_timestamp=when,
            )
            return float(price.total_price)
    return None
