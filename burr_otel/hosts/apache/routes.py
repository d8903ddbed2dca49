"""Works out which transition Apache Burr took."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from burr_core import expr, safe_expr
from burr_core.graph import Choice
from burr_core.state import PRIOR_STEP


def can_repeat(condition: Any, state: Any) -> bool:
    """As `Condition.can_repeat`. Its parts and its expression are in its resolver's closure."""
    resolver = condition.resolver
    if getattr(resolver, "__module__", None) != "burr.core.action":
        return False
    parts = [cell.cell_contents for cell in resolver.__closure__ or ()]
    if any(isinstance(part, ast.Expression) for part in parts):
        make = safe_expr if "safe_expr" in resolver.__qualname__ else expr
        try:
            return make(condition.name).can_repeat(state)
        except ValueError:  # its safe_expr may allow what ours does not
            return False
    if any(isinstance(state.get(key), Iterator) for key in condition.reads):
        return False  # `when(key__contains=...)` would use it up
    return all(can_repeat(part, state) for part in parts if hasattr(type(part), "resolver"))


class Routes:
    """Why Apache Burr took a transition, found by asking the conditions that allow it again."""

    def __init__(self, graph: Any) -> None:
        self._edges: dict[str, list[Any]] = {}
        for edge in graph.transitions:
            self._edges.setdefault(edge.from_.name, []).append(edge)

    def can_look_ahead(self, state: Any) -> bool:
        return all(
            can_repeat(e.condition, state) for e in self._edges.get(state.get(PRIOR_STEP), ())
        )

    def choice_of(self, action: Any, state: Any) -> Choice:
        edges = self._edges.get(state.get(PRIOR_STEP), [])
        leading_here = [n for n, edge in enumerate(edges) if edge.to.name == action.name]
        for n in leading_here:
            if n != leading_here[-1] and not can_repeat(edges[n].condition, state):
                break
            if n == leading_here[-1] or edges[n].condition.run(state)["PROCEED"]:
                return Choice(action, edges[n], tuple(edges[:n]))
        return Choice(action)
