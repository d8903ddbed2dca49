"""`configure()`: one call for a working SDK."""

from __future__ import annotations

import os
import threading
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler

from burr_otel.faults import logger
from burr_otel.notation.text import without_credentials
from burr_otel.processor import StepAttributesProcessor
from burr_otel.setup import components
from burr_otel.setup.components import otlp_endpoint
from burr_otel.setup.delivery import Delivery
from burr_otel.setup.file_exporter import FileExporter


class Recipe(NamedTuple):
    """What a worker process needs to set itself up in the same way."""

    arguments: dict[str, Any]
    environment: dict[str, str]


_FILE_DELAY_MS = 400  # so that `show --follow` is live

_lock = threading.Lock()
_arguments: dict[str, Any] | None = None


def default_traces_file() -> str:
    return os.environ.get("BURR_OTEL_TRACES_FILE") or "burr-traces.jsonl"


def is_sdk_installed() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _deliveries(traces_file: str | None) -> list[Delivery]:
    chosen = components.exporter_names("TRACES", "otlp" if otlp_endpoint() else "file")
    found = []
    for name in sorted(chosen - {"file"}):
        destination = f"the exporter {name!r}"
        if name.startswith("otlp"):
            destination = without_credentials(otlp_endpoint()) or "the default OTLP endpoint"
        found.append(Delivery(components.exporter("TRACES", name), destination))
    if "file" in chosen or traces_file is not None:
        path = os.path.abspath(traces_file or default_traces_file())
        found.append(Delivery(partial(FileExporter, path), path, _FILE_DELAY_MS))
    return found


def _configure_metrics(resource: Resource) -> None:
    """Only when asked for: most trace endpoints, Jaeger among them, refuse metrics."""
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
    chosen = components.exporter_names("METRICS", "otlp" if has_endpoint else "none")
    if not chosen or "Proxy" not in type(metrics.get_meter_provider()).__name__:
        return
    from opentelemetry.sdk.metrics import MeterProvider, export

    readers = []
    for name in sorted(chosen):
        try:
            made = components.exporter("METRICS", name)()
        except (ValueError, OSError) as error:  # as when another worker has Prometheus's port
            logger.warning("Metrics are not sent to %s: %s", name, error)
        else:
            is_reader = isinstance(made, export.MetricReader)
            readers.append(made if is_reader else export.PeriodicExportingMetricReader(made))
    metrics.set_meter_provider(MeterProvider(readers, resource))


def _say_what_is_ignored(sampler: Sampler | None, path: str | None) -> None:
    if sampler is not None:
        advice = "Give that provider the sampler, or set OTEL_TRACES_SAMPLER, as to burr_lineage."
    elif path is not None and path != (_arguments or {}).get("traces_file"):
        advice = f"Nothing is written to {path}."
    else:
        logger.info("A tracer provider is installed already, so configure() changes nothing.")
        return
    logger.warning(
        "A tracer provider is installed already, so configure() changes nothing. %s", advice
    )


def configure(
    service_name: str | None = None,
    *,
    traces_file: str | os.PathLike[str] | None = None,
    sampler: Sampler | None = None,
) -> trace.TracerProvider:
    """Install a tracer provider, unless there is one, and return the one in use.

    Spans go to the endpoint in the `OTEL_*` variables, or else to a file. A `traces_file` gets
    them in either case. `OTEL_SERVICE_NAME` wins over `service_name`, and `sampler` over
    `OTEL_TRACES_SAMPLER`.

    Raises:
        ValueError: A variable names a span exporter or an id generator that is not installed,
            or gives `burr_lineage` no ratio.
    """
    global _arguments
    with _lock:
        path = None if traces_file is None else os.path.abspath(traces_file)
        if is_sdk_installed():
            _say_what_is_ignored(sampler, path)
            return trace.get_tracer_provider()
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            trace.set_tracer_provider(provider := TracerProvider(sampler))
            return provider
        resource = Resource.create({"service.name": service_name} if service_name else {})
        resource = resource.merge(OTELResourceDetector().detect())
        sampler, ids = sampler or components.sampler(), components.id_generator()
        deliveries = _deliveries(path)
        _configure_metrics(resource)
        provider = TracerProvider(sampler, resource, id_generator=ids)
        for processor in (StepAttributesProcessor(), *deliveries):
            provider.add_span_processor(processor)
        trace.set_tracer_provider(provider)
        if not (path or otlp_endpoint() or os.environ.get("OTEL_TRACES_EXPORTER")):
            path = os.path.abspath(default_traces_file())
        _arguments = {"service_name": service_name, "traces_file": path}
        return provider


def recipe(provider: Any) -> Recipe | None:
    """None if the program set up its own SDK and the environment does not say where spans go."""
    arguments = _arguments
    if arguments is None and otlp_endpoint() and hasattr(provider, "resource"):
        arguments = {"service_name": provider.resource.attributes.get("service.name")}
    if arguments is None:
        return None
    environment = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
    return Recipe(arguments, environment)


def follow(steps: Recipe) -> None:
    for name, value in steps.environment.items():
        os.environ.setdefault(name, value)
    configure(**steps.arguments, sampler=ParentBased(ALWAYS_ON))  # the map step has decided
