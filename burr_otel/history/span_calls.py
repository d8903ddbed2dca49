"""This module reads what spans report of model calls: an instrumentor's, or counts logged by hand.

One call often has several spans. `call_matching.py` works out which belong together.
"""

from __future__ import annotations

from burr_otel.history.call_reports import BY_HAND, Ancestry, Report, Source
from burr_otel.history.model_calls import ModelCall
from burr_otel.reading.span_content import BLOCK_NAME
from burr_otel.reading.spans import Span, SpanKey, Spans
from burr_otel.reading.usage import RESPONSE_ID, SCOPE_NAME, parse_usage

MAX_NESTING = 200
"""The most levels that a walk goes up from a span. It also ends a walk round a cycle of parents."""

_OPENINFERENCE_PREFIXES = "llm.model_name", "llm.token_count.", "llm.invocation_", "embedding."
# LangChain makes up such an id for an answer whose own id it has not seen.
_MADE_UP_ID_PREFIXES = "lc_run-", "run-"


def span_reports(spans: Spans) -> list[Report]:
    """Return a report for each span that names a model, counts tokens or states a cost."""
    reports = {}
    for key, span in spans.calls.items():
        report = _report_of(spans, span)
        usage = report.call.usage
        if usage.model or key in spans.tokens or usage.stated_cost is not None:
            reports[key] = report
    for key, report in reports.items():
        enclosing = [ancestor for ancestor in report.ancestry[1:] if ancestor in reports]
        for height, ancestor in enumerate(enclosing, start=1):
            reports[ancestor].height = max(reports[ancestor].height, height)
        for ancestor in enclosing:
            if spans.tokens.get(ancestor):
                reports[ancestor].tokens_within += spans.tokens.get(key, 0)
                break
    return list(reports.values())


def _report_of(spans: Spans, span: Span) -> Report:
    response_id = span.attributes.get(RESPONSE_ID)
    if not response_id or response_id.startswith(_MADE_UP_ID_PREFIXES):
        response_id = None
    usage = parse_usage(span.attributes)
    call = ModelCall(usage, span.start, span.end, span.error, response_id, span_keys=(span.key,))
    return Report(call, _source_of(spans, span), ancestry_of(spans, span.key))


def _source_of(spans: Spans, span: Span) -> Source:
    if span.key in spans.steps or BLOCK_NAME in span.attributes:
        return BY_HAND
    is_openinference = any(name.startswith(_OPENINFERENCE_PREFIXES) for name in span.attributes)
    return Source(span.attributes.get(SCOPE_NAME, ""), is_openinference)


def ancestry_of(spans: Spans, key: SpanKey) -> Ancestry:
    """Return `key`, followed by the keys of the spans above it, as far as they have arrived."""
    ancestry: dict[SpanKey, None] = {}
    while key not in ancestry and len(ancestry) < MAX_NESTING:
        ancestry[key] = None
        step_or_run = spans.steps.get(key) or spans.runs.get(key)
        # A span whose parent is unknown keeps its key, which ends the loop.
        key = step_or_run.parent if step_or_run else spans.parents.get(key, key)
    return list(ancestry)
