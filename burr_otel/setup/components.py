"""The exporters, sampler and id generator that the `OTEL_*` variables name, by entry point."""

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

_EXPORT_SECONDS = {"TRACES": 3.0, "METRICS": 1.0}  # together under five seconds at exit
_BY_PROTOCOL = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}


class _SystemIds(RandomIdGenerator):
    """The SDK draws ids from `random`, so `random.seed` would repeat them."""

    _source = random.SystemRandom()

    def generate_span_id(self) -> int:
        return self._source.getrandbits(64) or 1

    def generate_trace_id(self) -> int:
        return self._source.getrandbits(128) or 1


@contextlib.contextmanager
def without_empty_variables() -> Iterator[None]:
    """Hide the empty `OTEL_*` variables. The specification calls them unset; the SDK does not."""
    empty = {k: v for k, v in os.environ.items() if k.startswith("OTEL_") and not v.strip()}
    for name in empty:
        os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.update(empty)


def config_file() -> str:
    """Return the SDK's configuration file, which takes the place of the variables, or ""."""
    return os.environ.get("OTEL_CONFIG_FILE", "").strip()


def _installed(variable: str, name: str, group: str) -> EntryPoint:
    found = entry_points(group=group)
    for point in found:
        if point.name.lower() == name.lower():
            return point
    raise ValueError(
        f"{variable} names {name!r}, which no installed package provides. Install it, or choose "
        f"from {', '.join(sorted(found.names))}."
    )


def _otlp_setting(signal: str, name: str) -> str:
    specific, general = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
    return (os.environ.get(specific) or os.environ.get(general) or "").strip()


def otlp_endpoint() -> str:
    """Where the variables send spans, or an empty text."""
    return _otlp_setting("TRACES", "ENDPOINT")


def exporter_names(signal: str, default: str) -> set[str]:
    """`signal` is TRACES or METRICS."""
    listed = (os.environ.get(f"OTEL_{signal}_EXPORTER") or default).split(",")
    return {name.strip().lower() for name in listed} - {"none", ""}


def exporter(signal: str, name: str) -> Callable[[], Any]:
    """What makes that exporter. Each process needs one of its own."""
    if name == "otlp":
        is_grpc_port = re.search(r":4317/?$", _otlp_setting(signal, "ENDPOINT"))
        protocol = _otlp_setting(signal, "PROTOCOL") or (
            "grpc" if is_grpc_port else "http/protobuf"
        )
        if protocol not in _BY_PROTOCOL:
            raise ValueError(
                f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}."
            )
        name = _BY_PROTOCOL[protocol]
    group = f"opentelemetry_{signal.lower()}_exporter"
    kind: Callable[..., Any] = _installed(f"OTEL_{signal}_EXPORTER", name, group).load()
    if name in _BY_PROTOCOL.values() and not _otlp_setting(signal, "TIMEOUT"):
        return partial(kind, timeout=_EXPORT_SECONDS[signal])
    return kind


def sampler() -> Sampler | None:
    """None for one of the SDK's own, which a provider finds by itself."""
    if not (name := os.environ.get("OTEL_TRACES_SAMPLER", "").strip()):
        return None
    try:
        point = _installed("OTEL_TRACES_SAMPLER", name, "opentelemetry_traces_sampler")
    except ValueError:  # the provider says so, and samples everything
        return None
    if point.module.startswith("opentelemetry.sdk.trace"):
        return None
    made: Sampler = point.load()(os.environ.get("OTEL_TRACES_SAMPLER_ARG"))
    return made


def id_generator() -> IdGenerator:
    """Ours in place of the SDK's `random`."""
    name = os.environ.get("OTEL_PYTHON_ID_GENERATOR", "").strip() or "random"
    if name == "random":
        return _SystemIds()
    made: IdGenerator = _installed(
        "OTEL_PYTHON_ID_GENERATOR", name, "opentelemetry_id_generator"
    ).load()()
    return made
