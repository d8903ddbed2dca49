"""The graph of an application: its actions, their transitions, and their retries and timeouts."""

from burr_core.graph.base import Choice, Graph, GraphBuilder, Halts, Transition, TransitionSpec
from burr_core.graph.policies import Retry

__all__ = ["Choice", "Graph", "GraphBuilder", "Halts", "Retry", "Transition", "TransitionSpec"]
