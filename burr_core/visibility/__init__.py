"""Blocks: named sections inside an action, which hooks can record as spans.

An action opens one with its `__tracer` parameter, or by calling a function that has `@trace()`.
"""

from burr_core.visibility.tracing import ActionSpan, ActionSpanTracer, TracerFactory, trace

__all__ = ["ActionSpan", "ActionSpanTracer", "TracerFactory", "trace"]
