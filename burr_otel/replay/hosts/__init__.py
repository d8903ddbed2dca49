"""Hides the differences between the two runtimes whose graphs can be replayed.

A host is the runtime that an agent is written for: `burr_core` or Apache Burr. `base.py` defines
what a replay asks of a host, and `core.py` and `apache.py` implement it.
"""

from __future__ import annotations

from burr_otel.replay.hosts.apache import ApacheHost
from burr_otel.replay.hosts.base import Host as Host
from burr_otel.replay.hosts.core import CoreHost

HOSTS: tuple[Host, ...] = CoreHost(), ApacheHost()
"""Every host. If both have a deserializer for a value, the first one's is used."""


def host_of(source: object) -> Host | None:
    """Return the host whose graph or builder `source` is, or None if it is neither."""
    for host in HOSTS:
        if host.is_app_builder(source) or host.is_graph_builder(source) or host.is_graph(source):
            return host
    return None
