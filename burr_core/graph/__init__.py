"""Actions joined by transitions."""

from burr_core.graph.base import Choice, Graph, GraphBuilder, Halts, Transition, TransitionSpec

__all__ = ["Choice", "Graph", "GraphBuilder", "Halts", "Transition", "TransitionSpec"]
