"""Defines `configure()`, which installs a tracer provider, and repeats that setup in workers."""

from __future__ import annotations

import contextlib
import importlib
import os
import threading
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import (
    SERVICE_NAME,
    SERVICE_VERSION,
    OTELResourceDetector,
    Resource,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, ParentBased, Sampler

from burr_otel.faults import logger
from burr_otel.notation.text import without_credentials
from burr_otel.processor import StepAttributesProcessor
from burr_otel.setup import components
from burr_otel.setup.components import otlp_endpoint
from burr_otel.setup.delivery import DeliveryProcessor
from burr_otel.setup.file_exporter import FileExporter
from burr_otel.setup.signals import flush_before_termination


class WorkerSetup(NamedTuple):
    """The settings that a worker process needs to set up its SDK as its parent did."""

    arguments: dict[str, Any]
    """The keyword arguments for `configure()`."""
    environment: dict[str, str]
    """The parent's `OTEL_*` environment variables."""


_REVISION = "vcs.ref.head.revision"
_DEFAULT_FILE_NAME = "burr-traces.jsonl"
_FILE_BATCH_DELAY_MS = 400  # A short delay lets `burr-otel show --follow` show steps promptly.

_lock = threading.Lock()
_configured_arguments: dict[str, Any] | None = None
"""The arguments that repeat this process's setup, or None if `configure()` has set up nothing."""


def configure(
    service_name: str | None = None,
    *,
    service_version: str | None = None,
    traces_file: str | os.PathLike[str] | None = None,
    sampler: Sampler | None = None,
) -> trace.TracerProvider:
    """Install a global tracer provider, unless one is installed already.

    Spans are sent to the endpoint or exporters that the `OTEL_*` environment variables name. If
    they name none, spans are appended to the file in `BURR_OTEL_TRACES_FILE`, or else to
    `burr-traces.jsonl`. Spans are flushed at exit, and when SIGTERM ends the process.

    If `OTEL_CONFIG_FILE` is set, that file sets up the SDK, and only `traces_file` still applies.

    Args:
        service_name: The `service.name` of the spans. `OTEL_SERVICE_NAME` overrides it.
        service_version: The release that this process runs, such as a version or a commit. It is
            the `service.version` of the spans. `OTEL_RESOURCE_ATTRIBUTES` overrides it.
        traces_file: A file that gets the spans, in addition to any endpoint. If it is a folder,
            the spans go to `burr-traces.jsonl` inside it.
        sampler: The sampler to use. It overrides `OTEL_TRACES_SAMPLER`.

    Returns:
        The tracer provider that is in use, whether or not this call installed it.

    Raises:
        ValueError: A variable names a span exporter or an id generator that is not installed, or
            an unsupported OTLP protocol. It is also raised if the `burr_lineage` sampler gets an
            invalid ratio, or if the configuration file cannot be used.
    """
    global _configured_arguments
    with _lock, components.without_empty_variables():
        traces_path = None if traces_file is None else _resolve_traces_path(traces_file)
        if is_sdk_installed():
            _log_ignored_call(sampler, traces_path)
            _warn_of_unused_version(service_version)
            return trace.get_tracer_provider()
        if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
            disabled_provider = TracerProvider(sampler)  # It reads the variable too.
            trace.set_tracer_provider(disabled_provider)
            return disabled_provider

        if components.config_file():
            _install_from_config_file(sampler, traces_path)
            _warn_of_unused_version(service_version)
        else:
            _install_from_variables(service_name, service_version, sampler, traces_path)
            # Workers must use the same default file, even if their working directory differs.
            if not (traces_path or otlp_endpoint() or os.environ.get("OTEL_TRACES_EXPORTER")):
                traces_path = _resolve_traces_path(default_traces_file())
        _configured_arguments = {
            "service_name": service_name,
            "service_version": service_version,
            "traces_file": traces_path,
        }
        flush_before_termination(_flush_providers)
        return trace.get_tracer_provider()


def default_traces_file() -> str:
    """Return the file that gets the spans when no other destination is given."""
    return os.environ.get("BURR_OTEL_TRACES_FILE") or _DEFAULT_FILE_NAME


def is_sdk_installed() -> bool:
    """Return whether a global tracer provider has been set, by `configure()` or by the program."""
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _resolve_traces_path(traces_file: str | os.PathLike[str]) -> str:
    """Return the absolute path of the file to write.

    An existing folder, or any path that ends in a slash, gets the default file name appended.
    """
    path = os.path.expanduser(traces_file)
    if os.path.isdir(path) or path.endswith(("/", os.sep)):
        path = os.path.join(path, _DEFAULT_FILE_NAME)
    return os.path.abspath(path)


def _log_ignored_call(sampler: Sampler | None, traces_path: str | None) -> None:
    """Log that `configure()` did nothing, as a warning if that loses a sampler or a new file."""
    message = "A tracer provider is installed already, so configure() changes nothing."
    configured_path = (_configured_arguments or {}).get("traces_file")
    if sampler is not None:
        logger.warning(
            "%s Pass the sampler to that provider, or name it in OTEL_TRACES_SAMPLER, as in "
            "OTEL_TRACES_SAMPLER=burr_lineage.",
            message,
        )
    elif traces_path is not None and traces_path != configured_path:
        logger.warning("%s Nothing is written to %s.", message, traces_path)
    else:
        logger.info(message)


def _warn_of_unused_version(service_version: str | None) -> None:
    """Warn if the provider was set up without `service_version`, and has no version of its own."""
    resource = getattr(trace.get_tracer_provider(), "resource", None)
    if service_version and resource is not None and SERVICE_VERSION not in resource.attributes:
        logger.warning(
            "The service_version that was passed to configure() is ignored, because the tracer "
            "provider was set up elsewhere. Give that provider's resource a service.version."
        )


def _install_from_variables(
    service_name: str | None,
    service_version: str | None,
    sampler: Sampler | None,
    traces_path: str | None,
) -> None:
    """Install the providers that the arguments and the `OTEL_*` variables describe."""
    given = {SERVICE_NAME: service_name, SERVICE_VERSION: service_version}
    resource = Resource.create({name: str(value) for name, value in given.items() if value})
    resource = resource.merge(OTELResourceDetector().detect())  # This lets the variables win.
    sampler = sampler or components.load_sampler()
    id_generator = components.load_id_generator()
    delivery_processors = _create_delivery_processors(traces_path)
    _install_meter_provider(resource)
    provider = TracerProvider(sampler, resource, id_generator=id_generator)
    for processor in (StepAttributesProcessor(), *delivery_processors):
        provider.add_span_processor(processor)
    trace.set_tracer_provider(provider)


def _create_delivery_processors(traces_path: str | None) -> list[DeliveryProcessor]:
    """Create one span processor for each destination of the spans."""
    default_exporter = "otlp" if otlp_endpoint() else "file"
    exporter_names = components.exporter_names("TRACES", default_exporter)
    processors = []
    # Processors are flushed in order. The file comes first, so that no server can delay it.
    if "file" in exporter_names or traces_path is not None:
        path = traces_path or _resolve_traces_path(default_traces_file())
        processors.append(_create_file_processor(path))
    for name in sorted(exporter_names - {"file"}):
        if name.startswith("otlp"):
            destination = without_credentials(otlp_endpoint()) or "the default OTLP endpoint"
        else:
            destination = f"the exporter {name!r}"
        create_exporter = components.exporter_factory("TRACES", name)
        processors.append(DeliveryProcessor(create_exporter, destination))
    return processors


def _create_file_processor(path: str) -> DeliveryProcessor:
    return DeliveryProcessor(partial(FileExporter, path), path, _FILE_BATCH_DELAY_MS)


def _install_meter_provider(resource: Resource) -> None:
    """Install a meter provider if the variables ask for metrics and the program has none.

    Metrics are off by default, because most trace endpoints, including Jaeger's, reject them.
    """
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
    exporter_names = components.exporter_names("METRICS", "otlp" if has_endpoint else "none")
    if not exporter_names:
        return
    # The API returns a proxy until a provider is installed. The proxy's class is private.
    if "Proxy" not in type(metrics.get_meter_provider()).__name__:
        return
    from opentelemetry.sdk.metrics import MeterProvider, export

    readers = []
    for name in sorted(exporter_names):
        try:
            exporter = components.exporter_factory("METRICS", name)()
        except (ValueError, OSError) as error:  # Another worker may have taken Prometheus's port.
            logger.warning("Metrics are not sent to %s: %s", name, error)
            continue
        if isinstance(exporter, export.MetricReader):  # Prometheus's exporter is its own reader.
            readers.append(exporter)
        else:
            readers.append(export.PeriodicExportingMetricReader(exporter))
    metrics.set_meter_provider(MeterProvider(readers, resource))


def _install_from_config_file(sampler: Sampler | None, traces_path: str | None) -> None:
    """Let the SDK set itself up from `OTEL_CONFIG_FILE`, and then add our span processors."""
    try:
        configuration = importlib.import_module("opentelemetry.configuration")
    except ImportError:
        raise ValueError(
            "OTEL_CONFIG_FILE is set, but the package that reads it is not installed. "
            "Run: pip install opentelemetry-configuration"
        ) from None
    try:
        configuration.configure_sdk(configuration.load_config_file(components.config_file()))
    except Exception as error:
        raise ValueError(f"OTEL_CONFIG_FILE cannot be used: {error}") from error
    if sampler is not None:
        logger.warning(
            "The sampler that was passed to configure() is ignored, because OTEL_CONFIG_FILE is "
            "set. Choose the sampler in that file."
        )
    provider = trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        provider.add_span_processor(StepAttributesProcessor())
        if traces_path is not None:
            provider.add_span_processor(_create_file_processor(traces_path))


def _flush_providers() -> None:
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
        with contextlib.suppress(Exception):  # The exporter has already logged why it failed.
            force_flush = getattr(provider, "force_flush", None)  # A proxy provider has none.
            if force_flush is not None:
                force_flush()


def describe_setup(provider: Any) -> WorkerSetup | None:
    """Return the settings with which a worker process can send its spans where this one does.

    Return None if that destination is unknown. This happens when the program set up `provider`
    without `configure()`, and the environment names neither an endpoint nor a configuration file.
    """
    arguments = _configured_arguments
    environment_has_destination = otlp_endpoint() or components.config_file()
    if arguments is None and environment_has_destination and hasattr(provider, "resource"):
        attributes = provider.resource.attributes
        arguments = {
            "service_name": attributes.get(SERVICE_NAME),
            "service_version": attributes.get(SERVICE_VERSION) or attributes.get(_REVISION),
        }
    if arguments is None:
        return None
    environment = {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}
    return WorkerSetup(arguments, environment)


def configure_worker(parent_setup: WorkerSetup) -> None:
    """Set up the SDK in a worker process as its parent did. The worker's own variables are kept."""
    for name, value in parent_setup.environment.items():
        os.environ.setdefault(name, value)
    # The parent process has already decided whether to sample the trace, so the worker does the
    # same. A configuration file chooses its own sampler.
    sampler = None if components.config_file() else ParentBased(ALWAYS_ON)
    configure(**parent_setup.arguments, sampler=sampler)
