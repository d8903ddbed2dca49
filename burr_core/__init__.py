"""A small state-machine runtime for agents. It needs the standard library only."""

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
    """`burr_core.persistence` loads on first use."""
    if name != "persistence":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
