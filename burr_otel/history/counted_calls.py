"""This module lists the model calls of each step, so that every call counts once.

There are two sources. A step records the calls that it saw at the HTTP client, in the attribute
`burr.model_calls`. Spans show calls too: an instrumentor's, or counts that a user logged by hand.
The record is trusted first. A span counts only if it describes none of the recorded calls, and
otherwise supplies the tokens of a call whose answer did not state them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.apps import Step
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.patches import has_truncations
from burr_otel.history.span_calls import Ancestry, ancestry_of, may_be_same_model, span_calls
from burr_otel.reading.spans import Span, SpanKey, Spans
from burr_otel.reading.usage import SCOPE_NAME, Usage

# A record's times are rounded to microseconds, and come from another clock than a span's.
_CLOCK_TOLERANCE_NANOSECONDS = 1_000_000
_TOKEN_FIELDS = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
_MAX_NUMBER = 10**15


class CountedCalls(NamedTuple):
    """The model calls of the steps that have any."""

    calls: dict[Step, list[ModelCall]]
    """Each step's own calls: the recorded ones in order, and then those that only spans show."""
    gaps: dict[Step, Gap]
    """The steps whose record is incomplete."""


@dataclass(eq=False)
class _Report:
    """What one item of a record, or one span, says about a call."""

    call: ModelCall
    ancestry: Ancestry
    """This begins with the call's own span, or for a record with the span that was current."""
    source: tuple[str, bool] | None = None
    """The instrumentor that made the span. It makes one span for each call."""
    described_by: set[tuple[str, bool] | None] = field(default_factory=set)
    """The sources of the spans that were merged into this record."""


def counted_calls(spans: Spans, steps: Mapping[SpanKey, Step]) -> CountedCalls:
    """Return the model calls of `steps`, which are given by the keys of their spans."""
    records: dict[Step, list[_Report]] = {}
    gaps: dict[Step, Gap] = {}
    for step in steps.values():
        step_records, loss = _read_record(spans, step)
        if step_records:
            records[step] = step_records
        if loss:
            gaps[step] = Gap(GapKind.MODEL_CALLS_MISSING, step.ref, cause=loss)

    shown: dict[Step, list[_Report]] = {}
    for call, ancestry in span_calls(spans):
        if own_step := next(filter(None, map(steps.get, ancestry)), None):
            source = _source_of(spans.calls[ancestry[0]])
            shown.setdefault(own_step, []).append(_Report(call, ancestry, source))
    for step in shown.keys() & records.keys():
        shown[step] = _merge(shown[step], records[step])
    totals = _totals_of_other_calls(shown, records)

    calls = {step: [report.call for report in reports] for step, reports in records.items()}
    for step, reports in shown.items():
        calls.setdefault(step, []).extend(report.call for report in reports if report not in totals)
    return CountedCalls(calls, gaps)


def _source_of(span: Span) -> tuple[str, bool]:
    # Grafana's download gives all spans one scope, so the convention is needed too.
    is_openinference = any(name.startswith("llm.") for name in span.attributes)
    return span.attributes.get(SCOPE_NAME, ""), is_openinference


# Reading a step's record


def _read_record(spans: Spans, step: Step) -> tuple[list[_Report], GapCause | None]:
    """Return the calls in a step's record, and the reason why it lacks some, or None."""
    if step[names.MODEL_CALLS] is None and not step[names.TRUNCATED]:
        return [], None
    items, loss = step.json_attribute(names.MODEL_CALLS)
    if items is None and step[names.MODEL_CALLS] is None:
        if loss is None and _may_have_omitted_record(step):
            loss = GapCause.TOO_LARGE
        return [], loss
    if type(items) is not list:
        return [], loss or GapCause.DAMAGED

    if step[names.TRUNCATED] and has_truncations(items):
        loss = loss or GapCause.TOO_LARGE

    step_ancestry = ancestry_of(spans, step.span.key)
    reports = []
    for item in items:
        try:
            call = _parse_call(item, step.span.start)
        except ValueError:
            loss = loss or GapCause.DAMAGED
            continue
        ancestry = step_ancestry
        if item.get("span"):
            ancestry = ancestry_of(spans, (step.trace_id, str(item["span"])))
            if step.span.key not in ancestry:  # A span between the call and its step is missing.
                ancestry = [ancestry[0], *step_ancestry]
        reports.append(_Report(call, ancestry))
    return reports, loss


def _may_have_omitted_record(step: Step) -> bool:
    """Return whether a step without `burr.model_calls` may have had no room for it."""
    if not step[names.OMITTED_ATTRIBUTES] or step[names.RECORD_CALLS] in (None, "none"):
        return False
    record, loss = step.json_attribute(names.CALLS)
    if loss or type(record) is not dict or has_truncations(record):
        return True
    return any(
        type(call) is dict and call.get("kind") == "model" for call in record.get("calls", ())
    )


def _parse_call(item: Any, step_start: int) -> ModelCall:
    """Return the call that an item of `burr.model_calls` describes.

    Raises:
        ValueError: The item is a marker in a preview, or one of its values has the wrong type.
    """
    if type(item) is not dict:
        raise ValueError("The item is not an object.")

    def number(key: str) -> int:
        value = item.get(key, 0)
        if type(value) is not int or abs(value) > _MAX_NUMBER:
            raise ValueError(f"{key} is not a whole number.")
        return value

    def text(key: str) -> str | None:
        return str(item[key]) if item.get(key) else None

    tools = item.get("tools", [])
    if type(tools) is not list:
        raise ValueError("tools is not a list.")
    usage = Usage(
        model=text("model") or text("request_model"),
        provider=text("provider"),
        request_model=text("request_model"),
        host=text("host"),
        **{name: number(name) for name in _TOKEN_FIELDS},
    )
    start = step_start + 1000 * number("start")
    return ModelCall(
        usage,
        start,
        end=start + 1000 * number("duration"),
        error=text("error"),
        response_id=text("response_id"),
        tools=tuple(map(str, tools)),
        is_recorded=True,
        is_replayed=bool(item.get("replayed")),
    )


# Merging a step's spans into its record


def _merge(spans: list[_Report], records: list[_Report]) -> list[_Report]:
    """Merge the spans of one step into its records, and return the spans that describe none."""
    # With the spans in this order, taking the earliest record that fits pairs as many as possible.
    remaining = sorted(spans, key=lambda span: span.call.end)
    for find_records in _WAYS_TO_MATCH:
        unmatched = []
        for span in remaining:
            described = find_records(span, records)
            if not described:
                unmatched.append(span)
                continue
            for record in described:
                record.described_by.add(span.source)
            _supply_tokens(span.call.usage, described)
        remaining = unmatched
    return sorted(remaining, key=lambda span: span.call.start)


def _with_same_response_id(span: _Report, records: list[_Report]) -> list[_Report]:
    response_id = span.call.response_id
    if not response_id:
        return []
    matching = [record for record in records if record.call.response_id == response_id]
    # Some servers give every answer the same id, so the place and the time decide among them.
    below = [record for record in matching if span.ancestry[0] in record.ancestry]
    return below or _first_during(span, matching) or matching[:1]


def _below(span: _Report, records: list[_Report]) -> list[_Report]:
    """Return the calls that were made while the span was current, such as an SDK's attempts."""
    below = [record for record in records if span.ancestry[0] in record.ancestry]
    if _is_total(span, below):
        return below
    return [record for record in below if _may_describe(span, record)]


def _during_with_equal_counts(span: _Report, records: list[_Report]) -> list[_Report]:
    """Return a call whose span was never current, as with an instrumentor that uses callbacks."""
    return _first_during(span, [record for record in records if _has_equal_counts(span, record)])


def _during_with_other_counts(span: _Report, records: list[_Report]) -> list[_Report]:
    """Return a call during the span, if one of the two has no counts or they agree in part.

    Libraries differ on whether cached tokens are input, and whether reasoning is output.
    """
    stated = span.call.usage
    candidates = []
    for record in records:
        recorded = record.call.usage
        lacks_counts = not stated.tokens or not recorded.tokens
        agrees_on_input = 0 < stated.input_tokens == recorded.input_tokens
        agrees_on_output = 0 < stated.output_tokens == recorded.output_tokens
        if (lacks_counts or agrees_on_input or agrees_on_output) and _may_describe(span, record):
            candidates.append(record)
    return _first_during(span, candidates)


def _logged_afterwards(span: _Report, records: list[_Report]) -> list[_Report]:
    """Return the earlier call whose counts the span repeats, or all of them if it has their sum."""
    earlier = [record for record in records if record.call.start <= span.call.end]
    for record in earlier:
        has_other_id = span.call.response_id and record.call.response_id
        if has_other_id or span.source in record.described_by:
            continue
        if _has_equal_counts(span, record) and _may_describe(span, record):
            return [record]
    with_tokens = [record for record in earlier if record.call.usage.tokens]
    if len(with_tokens) > 1 and _is_total(span, with_tokens):
        return with_tokens
    return []


_WAYS_TO_MATCH: list[Callable[[_Report, list[_Report]], list[_Report]]] = [
    _with_same_response_id,
    _below,
    _during_with_equal_counts,
    _during_with_other_counts,
    _logged_afterwards,
]
"""The functions that return the records which a span describes, from the surest to the least."""


def _first_during(span: _Report, records: list[_Report]) -> list[_Report]:
    """Return the first record that began during the span, and has no span from its source yet.

    The record's end is ignored, because a stream may be closed after its span has ended.
    """
    earliest = span.call.start - _CLOCK_TOLERANCE_NANOSECONDS
    for record in records:
        if (
            earliest <= record.call.start <= span.call.end
            and span.source not in record.described_by
        ):
            return [record]
    return []


def _has_equal_counts(span: _Report, record: _Report) -> bool:
    return _is_total(span, [record])


def _is_total(span: _Report, records: list[_Report]) -> bool:
    """Return whether the span has tokens, and they are those of `records` together."""
    stated = span.call.usage
    return (
        stated.tokens > 0
        and stated.input_tokens == sum(record.call.usage.input_tokens for record in records)
        and stated.output_tokens == sum(record.call.usage.output_tokens for record in records)
    )


def _may_describe(span: _Report, record: _Report) -> bool:
    """Return False if the span must be about another call than the record."""
    stated, recorded = span.call.usage, record.call.usage
    if stated.tokens and record.call.error and not recorded.tokens:
        return False
    # An embedding has no output. Nor has a stream that ended early, but its input would agree.
    has_other_input = recorded.input_tokens not in (0, stated.input_tokens)
    if stated.output_tokens and not recorded.output_tokens and has_other_input and not stated.model:
        return False
    stated_names = stated.model, stated.request_model or stated.model
    recorded_names = recorded.model, recorded.request_model or recorded.model
    return any(may_be_same_model(one, other) for one in stated_names for other in recorded_names)


def _supply_tokens(stated: Usage, records: list[_Report]) -> None:
    """Give a span's tokens to the record whose answer stated none, as a stream's may not."""
    lacking = [record for record in records if not (record.call.usage.tokens or record.call.error)]
    if not lacking:
        return
    # A span around several calls has their sum, or else the tokens of only one of them.
    counts = {name: getattr(stated, name) for name in _TOKEN_FIELDS}
    remainder = {
        name: count - sum(getattr(record.call.usage, name) for record in records)
        for name, count in counts.items()
    }
    if remainder["input_tokens"] >= 0 and remainder["output_tokens"] >= 0:
        counts = {name: max(count, 0) for name, count in remainder.items()}
    call = lacking[-1].call
    lacking[-1].call = call._replace(usage=call.usage._replace(**counts))


def _totals_of_other_calls(
    shown: dict[Step, list[_Report]], records: dict[Step, list[_Report]]
) -> set[_Report]:
    """Return the spans that only add up the calls below them, which may be in a map's children."""
    spans = [span for reports in shown.values() for span in reports]
    if not spans:
        return set()
    tokens_below: Counter[SpanKey] = Counter()
    for reports in records.values():
        for record in reports:
            tokens_below.update(dict.fromkeys(record.ancestry, record.call.usage.tokens))
    above_a_record = set(tokens_below)

    totals = set()
    for span in sorted(spans, key=lambda span: len(span.ancestry), reverse=True):
        key, *ancestors = span.ancestry
        tokens = span.call.usage.tokens
        if key in above_a_record and tokens in (0, tokens_below[key]):
            totals.add(span)
        else:
            tokens_below.update(dict.fromkeys(ancestors, tokens))
    return totals
