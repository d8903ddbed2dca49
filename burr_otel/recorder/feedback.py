"""Writes the span of one piece of feedback."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import SpanContext, Tracer

from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import clip, escaped, size
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.identity import max_label_bytes
from burr_otel.recorder.open_span import innermost_open_span

_EVENT_OVERHEAD_BYTES = 192
_ELLIPSIS = "…"


class Rating(NamedTuple):
    """The checked arguments of `feedback()`."""

    partition_key: str
    app_id: str
    sequence_id: int | None
    name: str
    value: bool | float | str
    comment: str | None


def write_feedback(tracer: Tracer, settings: Settings, rating: Rating) -> None:
    """Make a span that names the rated app, and that has the rating as an evaluation event."""
    label_bytes = max_label_bytes(settings)
    app_id = clip(rating.app_id, label_bytes)
    name = clip(settings.redactor.scrub_name(rating.name[:1024]), label_bytes)
    attributes: Attributes = {
        names.APP_ID: app_id,
        names.SESSION_ID: app_id,
        names.CONVERSATION: app_id,
        names.SPAN_KIND: "EVALUATOR",
        names.FEEDBACK_NAME: name,
    }
    if rating.partition_key:
        attributes[names.PARTITION_KEY] = clip(rating.partition_key, label_bytes)
    if rating.sequence_id is not None:
        attributes[names.FEEDBACK_SEQUENCE_ID] = rating.sequence_id

    event: Attributes = {names.EVALUATION_NAME: name}
    if isinstance(rating.value, str):
        event[names.EVALUATION_LABEL] = _shown(settings, rating.name, rating.value, label_bytes)
    else:
        event[names.EVALUATION_VALUE] = float(rating.value)
    if isinstance(rating.value, bool):
        event[names.EVALUATION_LABEL] = str(rating.value).lower()
    if rating.comment:
        used_bytes = otlp_size(attributes) + otlp_size(event) + _EVENT_OVERHEAD_BYTES
        comment = _shown(settings, "comment", rating.comment, settings.max_bytes - used_bytes)
        event[names.EVALUATION_EXPLANATION] = comment

    span = tracer.start_span(names.FEEDBACK, _parent_of_feedback(), attributes=attributes)
    span.add_event(names.EVALUATION_EVENT, event)
    span.end()


def _parent_of_feedback() -> Context | None:
    """Return None for the current context, or an empty one to start a trace of its own.

    The web request that brought the feedback may hold the user's words too. As its parent, it is
    erased with it. But a step may be another user's, and an unsampled parent would drop the span.
    """
    is_sampled = trace.get_current_span().get_span_context().trace_flags.sampled
    if is_sampled and innermost_open_span() is None:
        return None
    return Context()


def write_score(
    tracer: Tracer, settings: Settings, evaluated: SpanContext, fields: Mapping[str, Any]
) -> None:
    """Make a span below the `evaluated` one, whose event has the `fields` of a log record."""
    label_bytes = max_label_bytes(settings)
    name = str(fields.get(names.EVALUATION_NAME, ""))
    event: Attributes = {
        names.EVALUATION_NAME: clip(settings.redactor.scrub_name(name[:1024]), label_bytes)
    }
    if isinstance(fields.get(names.EVALUATION_VALUE), int | float):
        event[names.EVALUATION_VALUE] = fields[names.EVALUATION_VALUE]
    if label := fields.get(names.EVALUATION_LABEL):
        event[names.EVALUATION_LABEL] = _shown(settings, name, str(label), label_bytes)
    if comment := fields.get(names.EVALUATION_EXPLANATION):
        bytes_left = settings.max_bytes - otlp_size(event) - _EVENT_OVERHEAD_BYTES
        event[names.EVALUATION_EXPLANATION] = _shown(settings, "comment", str(comment), bytes_left)
    parent = trace.set_span_in_context(trace.NonRecordingSpan(evaluated), Context())
    span = tracer.start_span(names.EVALUATION_EVENT, parent)
    span.add_event(names.EVALUATION_EVENT, event)
    span.end()


def _shown(settings: Settings, name: str, text: str, max_bytes: int) -> str:
    """Return `text` as a state would show it under the key `name`, truncated to `max_bytes`."""
    is_excluded = any(steps in ((name,), ("*",)) for steps in settings.excluded)
    if settings.keys_only or is_excluded:
        return HIDDEN
    [redacted] = Renderer(settings.redactor).render({name: text}).values()
    characters_left_out = 0
    if isinstance(redacted, LongText):
        redacted, characters_left_out = redacted.redact_start(max_bytes)
    shown = escaped(str(redacted))
    if characters_left_out or size(shown) > max_bytes:
        return shown.encode()[: max_bytes - size(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS
    return shown
