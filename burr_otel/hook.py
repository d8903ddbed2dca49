"""Defines `OTelHook`, the hook that users add to an application to trace it."""

from __future__ import annotations

from typing import Any

from burr_core.graph import Graph
from burr_otel import faults
from burr_otel.hosts import workers
from burr_otel.hosts.apache import adapter
from burr_otel.hosts.core import TracingHook


def _is_built_by_burr_core(graph: object) -> bool:
    """Return whether an app's graph comes from `burr_core`. Apache Burr has its own graph class."""
    return isinstance(graph, Graph)


class OTelHook(TracingHook):
    """A lifecycle hook that turns runs, steps and `__tracer` blocks into OpenTelemetry spans.

    Add it with `builder.with_hooks(OTelHook())`, on `burr_core` or on Apache Burr. It uses the
    global providers unless it is given others. One hook can serve any number of apps, threads and
    tasks, and it can be pickled for a worker process.

    `__init__` describes the arguments, and docs/reference/configuration.md explains them in full.
    """

    # Apache Burr recognizes a hook by this attribute, which names the one method that it calls.
    hooks = "post_application_create"
    # This spares `burr_core` a search for edits in place after the hook has run.
    _leaves_state_alone = True

    def post_application_create(self, **details: Any) -> None:
        """Start to trace an application that either runtime has just built."""
        with faults.contained():
            workers.flush_when_celery_exits(self)
        workers.register(self)
        if _is_built_by_burr_core(details.get("application_graph")):
            super().post_application_create(**details)
        else:
            with faults.contained():
                adapter.attach(self, details)

    def __copy__(self) -> OTelHook:
        """Return a separate hook with the same settings and providers."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        # The copy needs a token of its own, or unpickling could return one hook for the other.
        vars(duplicate).pop("_token", None)
        return duplicate

    def __deepcopy__(self, memo: object) -> OTelHook:
        """Return this same hook. It holds no data about any app, so copied builders share it."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the hook without its providers, which cannot be pickled."""
        return workers.unpack, (OTelHook, workers.pack(self))
