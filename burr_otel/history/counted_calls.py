"""This module lists the model calls of each step, so that every call counts once.

There are two sources. A step records the calls that it saw at the HTTP client, in the attribute
`burr.model_calls`. Spans show calls too: an instrumentor's, or counts that a user logged by hand.
This module reads the record, and `call_matching.py` merges the spans into it and into each other.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.apps import Step
from burr_otel.history.call_matching import CallMatcher
from burr_otel.history.call_reports import RECORD, Report
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.merged_calls import TOKEN_FIELDS
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.patches import has_truncations
from burr_otel.history.span_calls import ancestry_of, span_reports
from burr_otel.reading.spans import SpanKey, Spans
from burr_otel.reading.usage import Usage, parse_cost

_SEARCH_COUNTS = "web_searches", "storage_searches"
_MAX_NUMBER = 10**15


class CountedCalls(NamedTuple):
    """The model calls of the steps that have any."""

    calls: dict[Step, list[ModelCall]]
    """Each step's own calls: the recorded ones in order, and then those that only spans show."""
    gaps: dict[Step, Gap]
    """The steps whose record is incomplete."""


def counted_calls(spans: Spans, steps: Mapping[SpanKey, Step]) -> CountedCalls:
    """Return the model calls of `steps`, which are given by the keys of their spans."""
    records: dict[Step, list[Report]] = {}
    gaps: dict[Step, Gap] = {}
    for step in steps.values():
        step_records, loss = _read_record(spans, step)
        if step_records:
            records[step] = step_records
        if loss:
            gaps[step] = Gap(GapKind.MODEL_CALLS_MISSING, step.ref, cause=loss)

    shown: dict[Step, list[Report]] = {}
    for report in span_reports(spans):
        if own_step := next(filter(None, map(steps.get, report.ancestry)), None):
            shown.setdefault(own_step, []).append(report)

    def depth(step: Step) -> int:
        return len(ancestry_of(spans, step.span.key))

    matcher = CallMatcher(spans.calls)
    merged = {}
    for step in sorted(records | shown, key=depth, reverse=True):
        merged[step] = matcher.calls_of_step(records.get(step, []), shown.get(step, []))
    calls = {step: [call.result() for call in found] for step, found in merged.items() if found}
    return CountedCalls(calls, gaps)


def _read_record(spans: Spans, step: Step) -> tuple[list[Report], GapCause | None]:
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
        reports.append(Report(call, RECORD, ancestry))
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
    api_details = None
    if type(item.get("details")) is dict:
        api_details = json.dumps(item["details"])
    usage = Usage(
        model=text("model") or text("request_model"),
        provider=text("provider"),
        request_model=text("request_model"),
        host=text("host"),
        details=tuple((name, number(name)) for name in _SEARCH_COUNTS if number(name) > 0),
        api_details=api_details,
        service_tier=text("service_tier"),
        speed=text("speed"),
        stated_cost=parse_cost(item.get("cost")),
        **{name: number(name) for name in TOKEN_FIELDS},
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
