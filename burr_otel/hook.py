"""`OTelHook`: the one hook for both runtimes, and for worker processes."""

from __future__ import annotations

from typing import Any

from burr_core.graph import Graph
from burr_otel import faults
from burr_otel.hosts import workers
from burr_otel.hosts.apache import adapter
from burr_otel.hosts.core import TracingHook


def _is_built_by_burr_core(graph: object) -> bool:
    """Tell the two runtimes apart. Each gives its hooks a graph of its own class."""
    return isinstance(graph, Graph)


class OTelHook(TracingHook):
    """Turns runs, steps and `__tracer` blocks into spans, on `burr_core` and on Apache Burr.

    It uses the global providers unless given others, and one hook serves any number of apps,
    threads and tasks. docs/production.md explains the settings.
    """

    hooks = "post_application_create"  # how Apache Burr recognizes a hook

    def post_application_create(self, **details: Any) -> None:
        """Start to trace an application of either runtime."""
        with faults.contained():
            workers.flush_when_celery_exits(self)
        workers.remember(self)
        if _is_built_by_burr_core(details.get("application_graph")):
            super().post_application_create(**details)
        else:
            with faults.contained():
                adapter.attach(self, details)

    def __copy__(self) -> OTelHook:
        twin = object.__new__(type(self))
        vars(twin).update({name: value for name, value in vars(self).items() if name != "_token"})
        return twin

    def __deepcopy__(self, memo: object) -> OTelHook:
        """It holds nothing of any app, so a copied builder shares it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return workers.arrive, (OTelHook, workers.pack(self))
