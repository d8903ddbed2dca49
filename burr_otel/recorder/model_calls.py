"""Makes the `burr.model_calls` attribute, which lists the model, tokens and time of each call.

Readers count from this small list, and not from `burr.calls`. That way the counts are there when no
content is captured, or when the prompts are too large or are lost. We add no span for a call,
because a backend would count it twice next to an instrumentor's span.
"""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.trace import Span

from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.notation.trees import transform
from burr_otel.payload.fit.http_calls import HttpCallRecord
from burr_otel.payload.redact.redactor import Redactor


class _ModelCall(NamedTuple):
    record: HttpCallRecord
    request_model: Any
    span_id: int
    """The span that was current at the call, such as an instrumentor's."""


class ModelCalls:
    """The model calls of the step whose span is `step_span`."""

    def __init__(self, step_span: Span) -> None:
        self._step_span_id = step_span.get_span_context().span_id
        self._step_start: int = getattr(step_span, "start_time", None) or time.time_ns()
        self._calls: list[_ModelCall] = []

    def add(self, record: HttpCallRecord, request_model: Any) -> None:
        """Add a call that is just beginning."""
        span_id = trace.get_current_span().get_span_context().span_id
        self._calls.append(_ModelCall(record, request_model, span_id))

    def as_json(self, redactor: Redactor) -> list[dict[str, Any]]:
        """Return the attribute's value. The records must have ended."""

        def as_label(leaf: Any) -> Any:
            return clip(redactor.scrub_name(leaf), MAX_LABEL_BYTES) if type(leaf) is str else leaf

        ended = [call for call in self._calls if hasattr(call.record, "outcome")]
        return [transform(self._describe(call), as_label) for call in ended]

    def _describe(self, call: _ModelCall) -> dict[str, Any]:
        outcome = call.record.outcome
        entry = {"host": call.record.request.host, **outcome.usage}
        if type(call.request_model) is str:
            entry = {"request_model": call.request_model, **entry}
        if entry.get("model") == call.request_model:
            entry.pop("model", None)
        entry["start"] = (outcome.start_time - self._step_start) // 1000
        entry["duration"] = (outcome.end_time - outcome.start_time) // 1000
        if call.span_id not in (self._step_span_id, trace.INVALID_SPAN_ID):
            entry["span"] = trace.format_span_id(call.span_id)
        return entry
