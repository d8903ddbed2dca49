"""`configure()`: one call for a working SDK."""

from __future__ import annotations

import contextlib
import importlib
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
from burr_otel.setup.signals import flush_before_termination


class Recipe(NamedTuple):
    """What a worker process needs to set itself up in the same way."""

    arguments: dict[str, Any]
    environment: dict[str, str]


_DEFAULT_FILE = "burr-traces.jsonl"
_FILE_DELAY_MS = 400  # so that `show --follow` is live

_lock = threading.Lock()
_arguments: dict[str, Any] | None = None


def default_traces_file() -> str:
    return os.environ.get("BURR_OTEL_TRACES_FILE") or _DEFAULT_FILE


def is_sdk_installed() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _absolute(traces_file: str | os.PathLike[str]) -> str:
    """Return the file to write. A folder, even one that is still to be made, gets one inside it."""
    path = os.path.expanduser(traces_file)
    if os.path.isdir(path) or path.endswith(("/", os.sep)):
        path = os.path.join(path, _DEFAULT_FILE)
    return os.path.abspath(path)


def _to_file(path: str) -> Delivery:
    return Delivery(partial(FileExporter, path), path, _FILE_DELAY_MS)


def _deliveries(traces_file: str | None) -> list[Delivery]:
    chosen = components.exporter_names("TRACES", "otlp" if otlp_endpoint() else "file")
    found = []
    if "file" in chosen or traces_file is not None:  # first, so that no server delays its flush
        found.append(_to_file(traces_file or _absolute(default_traces_file())))
    for name in sorted(chosen - {"file"}):
        destination = f"the exporter {name!r}"
        if name.startswith("otlp"):
            destination = without_credentials(otlp_endpoint()) or "the default OTLP endpoint"
        found.append(Delivery(components.exporter("TRACES", name), destination))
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
    `OTEL_TRACES_SAMPLER`. If `OTEL_CONFIG_FILE` is set, that file alone sets up the SDK.
    Spans are flushed at exit, and when SIGTERM ends the process.

    Raises:
        ValueError: A variable names a span exporter or an id generator that is not installed,
            or gives `burr_lineage` no ratio; or the configuration file cannot be used.
    """
    global _arguments
    with _lock, components.without_empty_variables():
        path = None if traces_file is None else _absolute(traces_file)
        if is_sdk_installed():
            _say_what_is_ignored(sampler, path)
            return trace.get_tracer_provider()
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            trace.set_tracer_provider(provider := TracerProvider(sampler))
            return provider
        if components.config_file():
            _install_from_file(sampler, path)
        else:
            _install_from_variables(service_name, sampler, path)
            if not (path or otlp_endpoint() or os.environ.get("OTEL_TRACES_EXPORTER")):
                path = _absolute(default_traces_file())
        _arguments = {"service_name": service_name, "traces_file": path}
        flush_before_termination(_flush)
        return trace.get_tracer_provider()


def _install_from_variables(
    service_name: str | None, sampler: Sampler | None, path: str | None
) -> None:
    resource = Resource.create({"service.name": service_name} if service_name else {})
    resource = resource.merge(OTELResourceDetector().detect())
    sampler, ids = sampler or components.sampler(), components.id_generator()
    deliveries = _deliveries(path)
    _configure_metrics(resource)
    provider = TracerProvider(sampler, resource, id_generator=ids)
    for processor in (StepAttributesProcessor(), *deliveries):
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)


def _install_from_file(sampler: Sampler | None, path: str | None) -> None:
    """Let the SDK set itself up from `OTEL_CONFIG_FILE`, and add only what was asked for here."""
    try:
        declarative = importlib.import_module("opentelemetry.configuration")
    except ImportError:
        raise ValueError(
            "OTEL_CONFIG_FILE is set, and reading it needs: pip install opentelemetry-configuration"
        ) from None
    try:
        declarative.configure_sdk(declarative.load_config_file(components.config_file()))
    except Exception as error:
        raise ValueError(f"OTEL_CONFIG_FILE cannot be used: {error}") from error
    if sampler is not None:
        logger.warning("OTEL_CONFIG_FILE chooses the sampler, so that of configure() is not used.")
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        provider.add_span_processor(StepAttributesProcessor())
        if path is not None:
            provider.add_span_processor(_to_file(path))


def _flush() -> None:
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
        with contextlib.suppress(Exception):  # Its exporter has logged the cause.
            getattr(provider, "force_flush", lambda: None)()


def recipe(provider: Any) -> Recipe | None:
    """None if the program set up its own SDK and the environment does not say where spans go."""
    arguments = _arguments
    is_told = otlp_endpoint() or components.config_file()
    if arguments is None and is_told and hasattr(provider, "resource"):
        arguments = {"service_name": provider.resource.attributes.get("service.name")}
    if arguments is None:
        return None
    environment = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
    return Recipe(arguments, environment)


def follow(steps: Recipe) -> None:
    for name, value in steps.environment.items():
        os.environ.setdefault(name, value)
    sampler = None if components.config_file() else ParentBased(ALWAYS_ON)  # The map has decided.
    configure(**steps.arguments, sampler=sampler)
