"""`configure()`: one call for a working SDK."""

from __future__ import annotations

import importlib
import os
import random
import re
import threading
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler

from burr_otel.faults import logger
from burr_otel.notation.text import without_credentials
from burr_otel.processor import StepAttributesProcessor
from burr_otel.setup.delivery import Delivery
from burr_otel.setup.file_exporter import FileExporter

_EXPORT_SECONDS = {"TRACES": 3.0, "METRICS": 1.0}  # together under five seconds at exit
_PROTOCOLS = {"grpc": "grpc", "http/protobuf": "http"}


class Recipe(NamedTuple):
    """What a worker process needs to set itself up in the same way."""

    arguments: dict[str, Any]
    environment: dict[str, str]


_lock = threading.Lock()
_arguments: dict[str, Any] | None = None


class _SystemIds(RandomIdGenerator):
    """The SDK draws ids from `random`, so `random.seed` would repeat them."""

    _source = random.SystemRandom()

    def generate_span_id(self) -> int:
        return self._source.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._source.getrandbits(128) or 1


def default_traces_file() -> str:
    return os.environ.get("BURR_OTEL_TRACES_FILE") or "burr-traces.jsonl"


def _otlp_setting(signal: str, name: str) -> str:
    specific, general = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(specific) or os.environ.get(general) or "").strip()


def otlp_endpoint() -> str:
    return _otlp_setting("TRACES", "ENDPOINT")


def is_sdk_installed() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _exporter_names(signal: str, default: str) -> set[str]:
    variable = f"OTEL_{signal}_EXPORTER"
    chosen = {name.strip().lower() for name in (os.environ.get(variable) or default).split(",")}
    if unknown := chosen - {"otlp", "console", "none", default}:
        raise ValueError(
            f"{variable} names {sorted(unknown)}; configure() knows otlp, console and none. "
            "For another exporter, set up the SDK yourself."
        )
    return chosen


def _otlp_exporter(signal: str) -> Any:
    is_grpc_port = re.search(r":4317/?$", _otlp_setting(signal, "ENDPOINT"))
    protocol = _otlp_setting(signal, "PROTOCOL") or ("grpc" if is_grpc_port else "http/protobuf")
    if protocol not in _PROTOCOLS:
        raise ValueError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}."
        )
    module, kind = ("trace", "Span") if signal == "TRACES" else ("metric", "Metric")
    package = importlib.import_module(
        f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.{module}_exporter"
    )
    timeout = None if _otlp_setting(signal, "TIMEOUT") else _EXPORT_SECONDS[signal]
    return getattr(package, f"OTLP{kind}Exporter")(timeout=timeout)


def _deliveries(traces_file: str | None) -> list[Delivery]:
    chosen = _exporter_names("TRACES", "otlp" if otlp_endpoint() else "file")
    found = []
    if "otlp" in chosen:
        destination = without_credentials(otlp_endpoint()) or "the default OTLP endpoint"
        found.append(Delivery(partial(_otlp_exporter, "TRACES"), destination))
    if "console" in chosen:
        found.append(Delivery(ConsoleSpanExporter, "the console"))
    if "file" in chosen or traces_file is not None:
        path = os.path.abspath(traces_file or default_traces_file())
        found.append(Delivery(partial(FileExporter, path), path))
    return found


def _configure_metrics(resource: Resource) -> None:
    """Only when asked for: most trace endpoints, Jaeger among them, refuse metrics."""
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
    chosen = _exporter_names("METRICS", "otlp" if has_endpoint else "none") - {"none"}
    if chosen and "Proxy" in type(metrics.get_meter_provider()).__name__:
        from opentelemetry.sdk.metrics import MeterProvider, export

        exporters = [
            _otlp_exporter("METRICS") if name == "otlp" else export.ConsoleMetricExporter()
            for name in chosen
        ]
        readers = [export.PeriodicExportingMetricReader(exporter) for exporter in exporters]
        metrics.set_meter_provider(MeterProvider(readers, resource))


def configure(
    service_name: str | None = None,
    *,
    traces_file: str | os.PathLike[str] | None = None,
    sampler: Sampler | None = None,
) -> trace.TracerProvider:
    """Install a tracer provider, unless there is one, and return the one in use.

    Spans go to the endpoint in the `OTEL_*` variables, or else to a file. A `traces_file` gets
    them in either case. `OTEL_SERVICE_NAME` wins over `service_name`.
    """
    global _arguments
    with _lock:
        if is_sdk_installed():
            logger.info("A tracer provider is installed already, so configure() changes nothing.")
            return trace.get_tracer_provider()
        resource = Resource.create({"service.name": service_name} if service_name else {})
        resource = resource.merge(OTELResourceDetector().detect())
        path = None if traces_file is None else os.path.abspath(traces_file)
        deliveries = _deliveries(path)
        _configure_metrics(resource)
        provider = TracerProvider(sampler, resource, id_generator=_SystemIds())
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
