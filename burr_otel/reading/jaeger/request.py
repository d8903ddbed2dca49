"""Describes what a command or a program wants from a Jaeger server."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_LIMIT = 1000
DEFAULT_DAYS = 30.0


@dataclass(frozen=True)
class JaegerRequest:
    """A server, and the traces to fetch from it. `read_jaeger` describes the fields."""

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    app_ids: frozenset[str]
    service: str | None
    days: float
    limit: int
    with_related_services: bool = False
    """Whether `service` brings along the services that may run other turns of its apps."""
