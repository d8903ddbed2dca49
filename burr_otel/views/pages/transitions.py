"""Rebuilds an app's graph from its spans, and finds the steps that took each transition.

The span of a turn lists all the transitions of the graph. The span of a step names the one that
led to it, and those that were checked first and rejected.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.analysis import App, Step, Turn
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap, GapKind


class Transition(NamedTuple):
    """An edge of the graph, from one action to another."""

    source: str
    target: str
    condition: str
    duplicate_index: int = 0
    """Tells parallel transitions apart when their conditions have the same name, as lambdas do."""

    @property
    def is_on_error(self) -> bool:
        return self.condition.startswith("on_error(")


@dataclass
class GraphPath:
    """An app's graph, with the steps that led to the app's last step."""

    visits: dict[str, list[Step]] = field(default_factory=dict)
    """The steps of each action. An action that never ran has an empty list."""
    taken: dict[Transition, list[Step]] = field(default_factory=dict)
    """The steps that each transition led to, without their retries."""
    gaps: list[str] = field(default_factory=list)
    """The reasons why steps or transitions may be missing."""


def graph_path_of(app: App) -> GraphPath:
    """Return the graph of `app`, and the path that it took through that graph."""
    path = GraphPath()
    gaps: list[Gap | None] = []
    for turn in _turns_with_distinct_graphs(app):
        edges, loss = turn.graph()
        if loss:
            gaps.append(Gap(GapKind.GRAPH_TRUNCATED, cause=loss))
        for transition in _parse_transitions(edges):
            path.taken.setdefault(transition, [])

    for step in app.line() if app.steps else ():
        gaps.append(step.gap_before)
        path.visits.setdefault(step.action, []).append(step)
        is_retry = step.attempt > 1 or (step.previous and step.previous.status == "unsaved")
        if step[names.TRANSITION_FROM] is not None and not is_retry:
            path.taken.setdefault(_transition_to(step), []).append(step)

    for transition in path.taken:
        path.visits.setdefault(str(transition.source), [])
        path.visits.setdefault(str(transition.target), [])
    path.gaps = describe_gaps([*gaps, *app.gaps_at_end()])
    return path


def _turns_with_distinct_graphs(app: App) -> list[Turn]:
    """Return one turn for each version of the graph. A deploy can change it between turns."""
    turns: dict[tuple[Any, Turn | None], Turn] = {}
    for turn in app.turns:
        # If a turn's attributes continue in other spans, an equal start proves nothing.
        continued_turn = None if turn.pieces is None else turn
        turns[turn[names.GRAPH], continued_turn] = turn
    return list(turns.values())


def _parse_transitions(edges: Any) -> Iterator[Transition]:
    """Yield the transitions in a turn's graph attribute, and ignore malformed entries."""
    if not isinstance(edges, list):
        return
    seen = Counter[tuple[str, str, str]]()
    for edge in edges:
        match edge:
            case [str(source), str(target), str(condition)]:
                yield Transition(source, target, condition, seen[source, target, condition])
                seen[source, target, condition] += 1


def _transition_to(step: Step) -> Transition:
    condition = step[names.TRANSITION_CONDITION] or ""
    # Transitions are checked in order, so every earlier duplicate was rejected.
    rejected = string_list(step[names.TRANSITION_REJECTED])
    duplicate_index = rejected.count(f"{step.action} if {condition}")
    return Transition(step[names.TRANSITION_FROM], step.action, condition, duplicate_index)
