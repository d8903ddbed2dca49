"""This module finds the model calls that spans show: an instrumentor's, or counts logged by hand.

One call often has several spans, nested in each other: one from an agent framework, say, and one
from the instrumentor of the model's SDK. The outer one is a wrapper, and must not count again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from burr_otel.history.model_calls import ModelCall
from burr_otel.reading.spans import SpanKey, Spans
from burr_otel.reading.usage import RESPONSE_ID, Usage, parse_usage

MAX_NESTING = 200
"""The most levels that a walk goes up from a span. It also ends a walk round a cycle of parents."""

Ancestry = list[SpanKey]
"""A span's key, followed by the keys of its parent, its grandparent and so on."""


def span_calls(spans: Spans) -> Iterator[tuple[ModelCall, Ancestry]]:
    """Yield each model call once, in order of time, with the ancestry of its span.

    A span with token counts is a call unless it is a wrapper. A span that only names a model is a
    call if it is not within a call, and no span within it names a model or counts tokens.
    """
    ancestries = {key: ancestry_of(spans, key) for key in spans.calls}
    with_tokens = {key: ancestry for key, ancestry in ancestries.items() if spans.tokens.get(key)}
    counted = with_tokens.keys() - _wrappers(spans, with_tokens)
    enclosing = {ancestor for ancestry in ancestries.values() for ancestor in ancestry[1:]}
    for key in sorted(ancestries, key=lambda key: (spans.calls[key].start, key)):
        ancestry = ancestries[key]
        if key in counted or (key not in enclosing and counted.isdisjoint(ancestry)):
            span = spans.calls[key]
            response_id = span.attributes.get(RESPONSE_ID)
            usage = _usage(spans, ancestry)
            call = ModelCall(usage, span.start, span.end, span.error, response_id, span_keys=(key,))
            yield call, ancestry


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
        models = (parse_usage(spans.calls[span].attributes).model for span in (key, outer))
        if is_same_step and may_be_same_model(*models):
            wrappers.add(outer)
    return wrappers | {key for key, tokens in tokens_within.items() if tokens == spans.tokens[key]}


def may_be_same_model(first: str | None, second: str | None) -> bool:
    """Return whether one model's name contains the other's, or either is unknown.

    So `openai/gpt-4o` matches `gpt-4o-2024-08-06`.
    """
    models = first or "", second or ""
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


def ancestry_of(spans: Spans, key: SpanKey) -> Ancestry:
    """Return `key`, followed by the keys of the spans above it, as far as they have arrived."""
    ancestry: dict[SpanKey, None] = {}
    while key not in ancestry and len(ancestry) < MAX_NESTING:
        ancestry[key] = None
        step_or_run = spans.steps.get(key) or spans.runs.get(key)
        # A span whose parent is unknown keeps its key, which ends the loop.
        key = step_or_run.parent if step_or_run else spans.parents.get(key, key)
    return list(ancestry)
