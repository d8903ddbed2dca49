"""Attaches feedback to a traced conversation: a program's own, or an evaluator's log record."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.util
import math
import operator
from typing import Any, SupportsFloat

from opentelemetry import context, trace

from burr_core.visibility.external import is_dry_run
from burr_otel import faults, names
from burr_otel.hook import OTelHook
from burr_otel.payload.redact.settings import Settings
from burr_otel.recorder.feedback import Rating, write_feedback, write_score
from burr_otel.recorder.known_rules import strictest_settings
from burr_otel.recorder.open_span import innermost_open_span, is_suppressed

_MAX_SEQUENCE_ID = 2**63 - 1


def feedback(
    app_id: object,
    name: str,
    value: bool | float | str,
    *,
    partition_key: object = None,
    sequence_id: int | None = None,
    comment: str | None = None,
    hook: OTelHook | None = None,
) -> None:
    """Record feedback on a conversation, such as a user's rating or a reviewer's label.

    Call this from any process that has called `configure()`, at any time after the conversation.
    A later value replaces an earlier one of the same name. In a replay, nothing is recorded.

    Args:
        app_id: The conversation's app id.
        name: What the value measures, such as "stars" or "helpful".
        value: A number, a bool, or a short label such as "wrong amount".
        partition_key: The app's partition key. It may be left out if only one app has that id.
        sequence_id: Any step of the turn that the feedback is about. By default it is about the
            turn that was the latest when the feedback was given.
        comment: The user's own words. They are redacted like any other text.
        hook: The hook whose provider and redaction rules to use. By default the global provider
            is used, and the feedback hides whatever any hook of that provider hides.

    Raises:
        ValueError: An argument is invalid. The message names it.
    """
    if app_id is None or not str(app_id):
        raise ValueError(f"app_id must be the id of a conversation, not {app_id!r}.")
    if not isinstance(name, str) or not name.strip():
        raise ValueError(
            f"name must say what the feedback measures, as 'stars' does, not {name!r}."
        )
    if not isinstance(comment, str | None):
        raise ValueError(f"comment must be a text, not a {type(comment).__name__}.")
    if not isinstance(hook, OTelHook | None):
        raise ValueError(f"hook must be an OTelHook, not a {type(hook).__name__}.")
    rating = Rating(
        partition_key="" if partition_key is None else str(partition_key),
        app_id=str(app_id),
        sequence_id=_checked_sequence_id(sequence_id),
        name=name.strip(),
        value=_checked_value(value),
        comment=comment,
    )
    if is_dry_run() or is_suppressed(context.get_current()):
        return
    with faults.contained():
        write_feedback(*_tracer_and_settings(hook), rating)


def feedback_log_processor() -> Any:
    """Return a log record processor that makes evaluators' results count as feedback on their step.

    Some evaluators, such as those of pydantic-evals, send `gen_ai.evaluation.result` as a log
    record. The commands read only spans, so the processor copies each such record to a small span.
    Add it to your `LoggerProvider` with `add_log_record_processor`.
    """
    # The SDK's logs are imported only here, because their module is slow and was renamed in 1.46.
    module_name = "opentelemetry.sdk.logs"
    if importlib.util.find_spec(module_name) is None:
        module_name = "opentelemetry.sdk._logs"
    base_class: Any = importlib.import_module(module_name).LogRecordProcessor

    class FeedbackLogProcessor(base_class):  # type: ignore[misc]
        def on_emit(self, log_record: Any) -> None:
            with faults.contained():
                _copy_to_span(log_record.log_record)

        def force_flush(self, timeout_millis: float = 0) -> bool:
            return True

        def shutdown(self, timeout_millis: float = 0) -> None:
            """Do nothing, because this processor holds no resource."""

    return FeedbackLogProcessor()


def _copy_to_span(record: Any) -> None:
    if record.event_name == names.EVALUATION_EVENT and record.span_id and not is_dry_run():
        evaluated = trace.SpanContext(record.trace_id, record.span_id, False, record.trace_flags)
        write_score(*_tracer_and_settings(None), evaluated, record.attributes or {})


def _checked_value(value: object) -> bool | float | str:
    if isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str.__str__(value)  # The member of a string enum becomes its value.
    with contextlib.suppress(OverflowError, TypeError):
        if isinstance(value, SupportsFloat) and math.isfinite(float(value)):
            return float(value)
    raise ValueError(f"value must be a finite number, a bool or a text, not {value!r}.")


def _checked_sequence_id(sequence_id: int | None) -> int | None:
    if sequence_id is None:
        return None
    is_integer = hasattr(sequence_id, "__index__") and not isinstance(sequence_id, bool)
    if is_integer and 0 <= sequence_id <= _MAX_SEQUENCE_ID:
        return operator.index(sequence_id)
    raise ValueError(f"sequence_id must be a whole number from 0 up, not {sequence_id!r}.")


def _tracer_and_settings(hook: OTelHook | None) -> tuple[trace.Tracer, Settings]:
    """Return the tracer and the rules of `hook`, or else of the current step, or else of all."""
    open_span = innermost_open_span()
    if hook is not None:
        provider = hook.tracer_provider or trace.get_tracer_provider()
        settings = hook.settings
    elif open_span is not None:
        provider = open_span.app.get_provider()
        settings = open_span.app.base_settings
    else:
        provider = trace.get_tracer_provider()
        settings = strictest_settings()
    if OTelHook._process_settings is not None:
        settings = settings.tightened_by(OTelHook._process_settings)
    if open_span is not None:  # The comment may repeat a secret that the step's app has hidden.
        redactor = settings.redactor.with_more_secrets(open_span.app.settings.redactor.secrets)
        settings = dataclasses.replace(settings, redactor=redactor)
    if isinstance(provider, trace.ProxyTracerProvider):
        faults.warn_once(
            "Feedback is not recorded, because this process has no tracer provider. Call "
            "burr_otel.configure() first, or pass the app's hook to feedback()."
        )
    return provider.get_tracer(names.SCOPE, names.SCOPE_VERSION), settings
