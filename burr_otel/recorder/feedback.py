"""Writes the span of one piece of feedback."""

from __future__ import annotations

from typing import NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import Tracer

from burr_otel import names
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.text import clip, escaped, size
from burr_otel.payload.fit.budget import Attributes, otlp_size
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.identity import max_label_bytes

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
        event[names.EVALUATION_LABEL] = _shown(settings, rating.value, "/value", label_bytes)
    else:
        event[names.EVALUATION_VALUE] = float(rating.value)
    if isinstance(rating.value, bool):
        event[names.EVALUATION_LABEL] = str(rating.value).lower()
    if rating.comment:
        used_bytes = otlp_size(attributes) + otlp_size(event) + _EVENT_OVERHEAD_BYTES
        comment = _shown(settings, rating.comment, "/comment", settings.max_bytes - used_bytes)
        event[names.EVALUATION_EXPLANATION] = comment

    # The span starts a trace of its own. The request or the step that it was sent from may be
    # sampled out, or belong to another user.
    span = tracer.start_span(names.FEEDBACK, Context(), attributes=attributes)
    span.add_event(names.EVALUATION_EVENT, event)
    span.end()


def _shown(settings: Settings, text: str, pointer: str, max_bytes: int) -> str:
    """Return `text` without its secrets, and truncated to `max_bytes`."""
    if settings.keys_only:
        return HIDDEN
    redacted = Renderer(settings.redactor).render(text, pointer)
    characters_left_out = 0
    if isinstance(redacted, LongText):
        redacted, characters_left_out = redacted.redact_start(max_bytes)
    shown = escaped(str(redacted))
    if characters_left_out or size(shown) > max_bytes:
        return shown.encode()[: max_bytes - size(_ELLIPSIS)].decode(errors="ignore") + _ELLIPSIS
    return shown
