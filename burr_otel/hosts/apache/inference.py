"""What Apache Burr does not tell its hooks, worked out from the call stack and the graph."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from burr_core import expr, safe_expr
from burr_core.graph import Choice
from burr_core.lifecycle import CallStarted
from burr_core.state import PRIOR_STEP

LAZY_METHODS = ("iterate", "aiterate", "stream_iterate", "astream_iterate")


def caller_locals(name: str) -> dict[str, Any] | None:
    """The locals of the nearest Apache Burr frame that has `name`. Its hooks get too little."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if (
            frame.f_globals.get("__name__") == "burr.core.application"
            and name in frame.f_code.co_varnames
        ):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def is_called_by_iterator() -> bool:
    """Whether this call is a step of an `iterate`, as against a new call after a `break`."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name not in LAZY_METHODS:
        frame = frame.f_back
    return frame is not None


def asked(arguments: dict[str, Any]) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """A call's inputs, `halt_before` and `halt_after`. An iterator is left unread."""
    inputs = arguments.get("inputs")
    before, after = (
        (halts,)
        if isinstance(halts, str)
        else tuple(halts)
        if isinstance(halts, Collection)
        else ()
        for halts in map(arguments.get, ("halt_before", "halt_after"))
    )
    return inputs if isinstance(inputs, dict) else None, before, after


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


def in_flight(handled_before: BaseException | None) -> BaseException | None:
    """Apache Burr calls its post hooks from `finally`, often without saying what was raised."""
    error = sys.exc_info()[1]
    return None if error is handled_before else error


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


@dataclass
class OpenCall:
    """What is known of the call under way."""

    started: CallStarted
    is_wrapped: bool
    """Whether the instrumentor's wrapper ends it, as against Apache Burr's hook."""
    handled: BaseException | None
    """The error that the caller was already handling, which is not this call's."""
    steps: int = 0
    last: Any = None

    def stop_reason(self, error: BaseException | None, upcoming: Any, is_known: bool) -> str | None:
        method = self.started.method.value
        if error is not None:
            return "error" if isinstance(error, Exception) else "cancelled"
        if self.steps and method in ("step", "astep"):
            return "step"
        halts_after = _is_among(self.last, self.started.halt_after)
        if _is_among(upcoming, self.started.halt_before) and not (
            halts_after and method == "stream_result"
        ):
            return "halt_before"
        if halts_after:
            return "halt_after"
        return "no_next_action" if is_known or not self.started.halt_before else None


def _is_among(action: Any, halts: Collection[str]) -> bool:
    spellings = [action.name, *(f"@tag:{tag}" for tag in action.tags)] if action else []
    return any(spelling in halts for spelling in spellings)
