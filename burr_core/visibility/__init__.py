"""Named blocks inside an action."""

from burr_core.visibility.tracing import ActionSpan, ActionSpanTracer, TracerFactory, trace

__all__ = ["ActionSpan", "ActionSpanTracer", "TracerFactory", "trace"]
