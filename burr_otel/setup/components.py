"""Loads the exporters, sampler and id generator that the `OTEL_*` environment variables name.

Installed packages register these components as entry points. In this module, `signal` is
OpenTelemetry's word for a kind of telemetry, spelled as in the variables: "TRACES" or "METRICS".
"""

from __future__ import annotations

import contextlib
import os
import random
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Sampler

# These add up to less than five seconds, so a collector that is down barely delays the exit.
_EXPORT_TIMEOUT_SECONDS = {"TRACES": 3.0, "METRICS": 1.0}
_OTLP_EXPORTER_BY_PROTOCOL = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}
# This matches an endpoint on OTLP's standard port for gRPC, such as `http://localhost:4317`.
_GRPC_PORT = re.compile(r":4317/?$")


class _SystemRandomIdGenerator(RandomIdGenerator):
    """An id generator that uses the operating system's randomness.

    The SDK's generator uses the `random` module, so a program that calls `random.seed` would get
    the same ids in every run. An id of 0 is invalid, so it is replaced with 1.
    """

    _random = random.SystemRandom()

    def generate_span_id(self) -> int:
        return self._random.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._random.getrandbits(128) or 1


@contextlib.contextmanager
def without_empty_variables() -> Iterator[None]:
    """Remove the empty `OTEL_*` variables from the environment for the duration of a block.

    The OpenTelemetry specification treats an empty variable as unset, but the SDK does not.
    """
    empty_variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith("OTEL_") and not value.strip()
    }
    for name in empty_variables:
        os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.update(empty_variables)


def config_file() -> str:
    """Return the path in `OTEL_CONFIG_FILE`, or "". That file replaces the other variables."""
    return os.environ.get("OTEL_CONFIG_FILE", "").strip()


def _find_entry_point(variable: str, name: str, group: str) -> EntryPoint:
    """Return the entry point called `name` in `group`, ignoring case.

    Raises:
        ValueError: No installed package provides it. The message cites `variable`.
    """
    installed = entry_points(group=group)
    for entry_point in installed:
        if entry_point.name.lower() == name.lower():
            return entry_point
    raise ValueError(
        f"{variable} names {name!r}, which no installed package provides. Install it, or choose "
        f"from {', '.join(sorted(installed.names))}."
    )


def _otlp_setting(signal: str, name: str) -> str:
    """Return an OTLP setting, such as "ENDPOINT", or "". The signal's own variable is preferred."""
    signal_value = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
    general_value = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")
    return (signal_value or general_value or "").strip()


def otlp_endpoint() -> str:
    """Return the OTLP endpoint that the environment sets for spans, or "" if it sets none."""
    return _otlp_setting("TRACES", "ENDPOINT")


def exporter_names(signal: str, default: str) -> set[str]:
    """Return the exporters that `OTEL_<signal>_EXPORTER` lists, or `default` if it is unset.

    The name "none" is left out.
    """
    listed_names = (os.environ.get(f"OTEL_{signal}_EXPORTER") or default).split(",")
    return {name.strip().lower() for name in listed_names} - {"none", ""}


def _otlp_exporter_name(signal: str) -> str:
    """Return the OTLP exporter for the protocol that is set, or else that the port implies."""
    protocol = _otlp_setting(signal, "PROTOCOL")
    if not protocol:
        is_grpc_port = _GRPC_PORT.search(_otlp_setting(signal, "ENDPOINT"))
        protocol = "grpc" if is_grpc_port else "http/protobuf"
    if protocol not in _OTLP_EXPORTER_BY_PROTOCOL:
        raise ValueError(
            f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}."
        )
    return _OTLP_EXPORTER_BY_PROTOCOL[protocol]


def exporter_factory(signal: str, name: str) -> Callable[[], Any]:
    """Return a function that creates the exporter called `name`. Each process needs its own.

    Raises:
        ValueError: The exporter is not installed, or the OTLP protocol is not supported.
    """
    if name == "otlp":
        name = _otlp_exporter_name(signal)
    group = f"opentelemetry_{signal.lower()}_exporter"
    entry_point = _find_entry_point(f"OTEL_{signal}_EXPORTER", name, group)
    exporter_class: Callable[..., Any] = entry_point.load()
    if name in _OTLP_EXPORTER_BY_PROTOCOL.values() and not _otlp_setting(signal, "TIMEOUT"):
        return partial(exporter_class, timeout=_EXPORT_TIMEOUT_SECONDS[signal])
    return exporter_class


def load_sampler() -> Sampler | None:
    """Create the sampler that `OTEL_TRACES_SAMPLER` names, if it comes from outside the SDK.

    Return None otherwise. The tracer provider then reads the variable itself.
    """
    name = os.environ.get("OTEL_TRACES_SAMPLER", "").strip()
    if not name:
        return None
    try:
        entry_point = _find_entry_point("OTEL_TRACES_SAMPLER", name, "opentelemetry_traces_sampler")
    except ValueError:  # The provider will warn about the unknown name, and sample everything.
        return None
    if entry_point.module.startswith("opentelemetry.sdk.trace"):
        return None
    sampler: Sampler = entry_point.load()(os.environ.get("OTEL_TRACES_SAMPLER_ARG"))
    return sampler


def load_id_generator() -> IdGenerator:
    """Create the id generator that `OTEL_PYTHON_ID_GENERATOR` names.

    The default, "random", gives a generator that `random.seed` does not affect.

    Raises:
        ValueError: The generator is not installed.
    """
    name = os.environ.get("OTEL_PYTHON_ID_GENERATOR", "").strip() or "random"
    if name == "random":
        return _SystemRandomIdGenerator()
    entry_point = _find_entry_point("OTEL_PYTHON_ID_GENERATOR", name, "opentelemetry_id_generator")
    id_generator: IdGenerator = entry_point.load()()
    return id_generator
