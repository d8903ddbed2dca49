"""Re-exports this package's names, because Apache Burr users import them from `tracing`."""

from burr_core.lifecycle.spans import ActionSpan
from burr_core.visibility.blocks import ActionSpanTracer, TracerFactory
from burr_core.visibility.decorator import trace

__all__ = ["ActionSpan", "ActionSpanTracer", "TracerFactory", "trace"]
