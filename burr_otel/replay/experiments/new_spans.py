"""Traces the new run of a conversation in memory, and keeps it away from the app's exporters."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from opentelemetry import context, trace
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import SpanLimits, Tracer, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from burr_otel import OTelHook, names
from burr_otel.export_rules import Settings
from burr_otel.setup.file_exporter import encode

SDK_DISABLED = "OTEL_SDK_DISABLED"

_APP_ID_ATTRIBUTES = {
    names.APP_ID,
    names.SESSION_ID,
    names.CONVERSATION,
    names.LINEAGE_ROOT,
    names.ORIGIN_APP_ID,
    names.SPAWN_APP_ID,
    names.SPAWN_ROOT,
}
_DIGESTS_OF_APP_IDS = {names.SEARCH_APP, names.SEARCH_PARENT, names.SEARCH_FAMILY}


class Original(NamedTuple):
    """What the spans of a new run say about the recorded app, and take over from it."""

    app_id: str
    partition_key: str
    root: str
    workflow: str | None
    service: str
    record_calls: str


def new_app_id(app_id: str, experiment_id: str) -> str:
    """Return the id that an app's new run has on the spans of an experiment."""
    return f"{app_id}@{experiment_id}"


class NewSpans:
    """Collects the spans of one new run.

    Args:
        original: The recorded app.
        settings: The rules of that app's hook.

    Attributes:
        hook: The hook to give to the new app.
        tracer: The tracer for any other `OTelHook`, such as that of an app which an action builds.
    """

    def __init__(self, original: Original, settings: Settings) -> None:
        self._original = original
        self._exporter = InMemorySpanExporter()
        self._provider = _private_provider(original.service)
        self._provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self._provider.get_tracer(names.SCOPE, names.SCOPE_VERSION)
        self.hook = OTelHook(
            original.workflow, tracer_provider=self._provider, meter_provider=NoOpMeterProvider()
        )
        # The tokens must be counted even if the app's hook recorded no model calls.
        self.hook.settings = replace(
            settings,
            record_calls="http" if original.record_calls == "http" else "models",
            hides_prompts=settings.hides_prompts or original.record_calls == "none",
        )

    @contextlib.contextmanager
    def silencing_other_tracers(self) -> Iterator[None]:
        """Let no other provider of this process start a span, as if the SDK were turned off."""
        start_span = Tracer.start_span

        def start_only_own_span(tracer: Tracer, name: str, *args: Any, **kwargs: Any) -> Any:
            if tracer.resource is self._provider.resource:
                return start_span(tracer, name, *args, **kwargs)
            parent = trace.get_current_span(args[0] if args else kwargs.get("context"))
            return trace.NonRecordingSpan(parent.get_span_context())

        token = context.attach(context.Context())  # The caller's own span is no parent either.
        Tracer.start_span = start_only_own_span  # type: ignore[assignment]
        try:
            yield
        finally:
            Tracer.start_span = start_span  # type: ignore[method-assign]
            context.detach(token)

    def as_otlp(self, experiment_id: str) -> dict[str, Any]:
        """Return the spans as an OTLP request, in which the new run is a fork of the original."""
        request = encode(self._exporter.get_finished_spans())
        for resource in request["resourceSpans"]:
            for scope in resource["scopeSpans"]:
                for span in scope["spans"]:
                    span["attributes"] = self._relabelled(span["attributes"], experiment_id)
        return request

    def _relabelled(self, attributes: list[Any], experiment_id: str) -> list[Any]:
        """Return a span's attributes with new app ids. The apps ran under their recorded ones."""
        original = self._original
        values = {one["key"]: one["value"] for one in attributes}
        texts = {
            key: new_app_id(values[key]["stringValue"], experiment_id)
            for key in values.keys() & _APP_ID_ATTRIBUTES
        }
        is_top_level = texts.get(names.APP_ID) == new_app_id(original.app_id, experiment_id)
        if is_top_level and names.LINEAGE_ROOT in values:
            texts[names.LINEAGE_ROOT] = original.root
        if names.METHOD in values:
            texts[names.EXPERIMENT_ID] = experiment_id
            if is_top_level:
                texts[names.FORK_APP_ID] = original.app_id
                texts[names.FORK_PARTITION_KEY] = original.partition_key
        values |= {key: {"stringValue": text} for key, text in texts.items() if text}
        kept_keys = (key for key in values if key not in _DIGESTS_OF_APP_IDS)
        return [{"key": key, "value": values[key]} for key in kept_keys]


def _private_provider(service: str) -> TracerProvider:
    """Return a provider that records everything, whatever the `OTEL_*` variables say."""
    unlimited = SpanLimits.UNSET
    limits = SpanLimits(
        max_span_attributes=unlimited,
        max_attribute_length=unlimited,
        max_span_attribute_length=unlimited,
    )
    switch = os.environ.pop(SDK_DISABLED, None)
    try:
        resource = Resource({SERVICE_NAME: service})
        return TracerProvider(ALWAYS_ON, resource, shutdown_on_exit=False, span_limits=limits)
    finally:
        if switch is not None:
            os.environ[SDK_DISABLED] = switch
