"""A small state-machine runtime for agents, with Apache Burr's API.

An application is a graph of actions that read and write a `State`. Write the actions with
`@action`, and join them with `ApplicationBuilder`. The runtime needs only the standard library.
"""

from importlib import import_module
from types import ModuleType

from burr_core.action import (
    Action,
    Condition,
    Result,
    action,
    default,
    expr,
    on_error,
    safe_expr,
    type_eraser,
    when,
)
from burr_core.application import (
    Application,
    ApplicationBuilder,
    ApplicationContext,
    ApplicationGraph,
)
from burr_core.graph import Graph, GraphBuilder, Retry
from burr_core.state import State

__all__ = [
    "Action",
    "Application",
    "ApplicationBuilder",
    "ApplicationContext",
    "ApplicationGraph",
    "Condition",
    "Graph",
    "GraphBuilder",
    "Result",
    "Retry",
    "State",
    "action",
    "default",
    "expr",
    "on_error",
    "safe_expr",
    "type_eraser",
    "when",
]


def __getattr__(name: str) -> ModuleType:
    """Import `burr_core.persistence` on first use, so that an app with no store never loads it."""
    if name != "persistence":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
