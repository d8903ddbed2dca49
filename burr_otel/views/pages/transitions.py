"""An app's graph as its spans tell of it, with how often each transition was taken."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from burr_otel import names
from burr_otel.analysis import App, Step
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import texts


class Transition(NamedTuple):
    source: str
    target: str
    condition: str
    twins_before: int = 0
    """Conditions can have one name, as lambdas do."""

    @property
    def is_on_error(self) -> bool:
        return self.condition.startswith("on_error(")


@dataclass
class Path:
    """The steps that led to an app's last one, laid over its graph."""

    visits: dict[str, list[Step]] = field(default_factory=dict)
    """By action, also those that never ran."""
    taken: dict[Transition, list[Step]] = field(default_factory=dict)
    """The first attempt at each step that a transition led to."""
    gaps: list[str] = field(default_factory=list)


def path_of(app: App) -> Path:
    line, path = app.line() if app.steps else [], Path()
    # Most turns have the same graph, but a deploy may have changed it.
    turns = {(turn[names.GRAPH], turn.pieces is None or turn): turn for turn in app.turns}
    gaps: list[Gap | None] = []
    for turn in turns.values():
        edges, loss = turn.graph()
        if loss:
            gaps.append(Gap(GapKind.GRAPH_TRUNCATED, cause=loss))
        seen = Counter[tuple[str, str, str]]()
        for edge in edges if isinstance(edges, list) else ():
            match edge:
                case [str(source), str(target), str(condition)]:
                    twins = seen[source, target, condition]
                    path.taken.setdefault(Transition(source, target, condition, twins), [])
                    seen[source, target, condition] += 1
    for step in line:
        path.visits.setdefault(step.action, []).append(step)
        is_again = step.attempt > 1 or (step.previous and step.previous.status == "unsaved")
        if (transition := _taken_to(step)) and not is_again:
            path.taken.setdefault(transition, []).append(step)
    for transition in path.taken:
        for action in transition[:2]:
            path.visits.setdefault(str(action), [])
    gaps += [*(step.gap_before for step in line), *app.gaps_at_end()]
    path.gaps = describe_all(gaps)
    return path


def _taken_to(step: Step) -> Transition | None:
    if step[names.TRANSITION_FROM] is None:
        return None
    condition = step[names.TRANSITION_CONDITION] or ""
    twins = texts(step[names.TRANSITION_REJECTED]).count(f"{step.action} if {condition}")
    return Transition(step[names.TRANSITION_FROM], step.action, condition, twins)
