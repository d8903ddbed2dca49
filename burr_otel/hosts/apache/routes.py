"""Works out which transition Apache Burr took, which it does not tell its hooks.

That may mean evaluating a transition's condition a second time. Tracing must not change what an
app does, so this is done only for conditions that cannot have a side effect.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from burr_core import expr, safe_expr
from burr_core.graph import Choice
from burr_core.state import PRIOR_STEP


def can_repeat(condition: Any, state: Any) -> bool:
    """Return whether evaluating an Apache Burr condition on `state` is free of side effects.

    This is the counterpart of `burr_core.Condition.can_repeat`.
    """
    resolver = condition.resolver
    if getattr(resolver, "__module__", None) != "burr.core.action":
        # The resolver is the user's own function, which could do anything.
        return False
    # Apache Burr keeps a condition's parsed expression, and the operands of `&`, `|` and `~`,
    # only in the closure of its resolver.
    captured = [cell.cell_contents for cell in resolver.__closure__ or ()]
    if any(isinstance(value, ast.Expression) for value in captured):
        # The condition's name is the text of its expression, so `burr_core` can check that text.
        parse = safe_expr if "safe_expr" in resolver.__qualname__ else expr
        try:
            return parse(condition.name).can_repeat(state)
        except ValueError:
            # Apache Burr's `safe_expr` may accept an expression that ours rejects.
            return False
    if any(isinstance(state.get(key), Iterator) for key in condition.reads):
        # A test such as `when(key__contains=...)` would consume the iterator.
        return False
    return all(can_repeat(value, state) for value in captured if hasattr(type(value), "resolver"))


class Routes:
    """The transitions of one Apache Burr graph, grouped by the action that they leave."""

    def __init__(self, graph: Any) -> None:
        self._edges_from: dict[str, list[Any]] = {}
        for edge in graph.transitions:
            self._edges_from.setdefault(edge.from_.name, []).append(edge)

    def can_look_ahead(self, state: Any) -> bool:
        """Return whether the action that follows `state` can be found with no side effect."""
        edges = self._edges_from.get(state.get(PRIOR_STEP), ())
        return all(can_repeat(edge.condition, state) for edge in edges)

    def infer_choice(self, action: Any, state: Any) -> Choice:
        """Return the transition that led from `state` to `action`, and those rejected before it.

        The `Choice` holds only the action if no transition leads there, as at the entrypoint, or
        if finding the transition could have a side effect.
        """
        edges = self._edges_from.get(state.get(PRIOR_STEP), [])
        candidates = [index for index, edge in enumerate(edges) if edge.to.name == action.name]
        for index in candidates:
            edge = edges[index]
            # The last candidate needs no check: if no earlier one was taken, it must have been.
            if index != candidates[-1]:
                if not can_repeat(edge.condition, state):
                    break
                if not edge.condition.run(state)["PROCEED"]:
                    continue
            return Choice(action, edge, tuple(edges[:index]))
        return Choice(action)
