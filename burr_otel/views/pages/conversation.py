"""One app as its pages need it: any step's changes and state, without replaying all before it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel import names
from burr_otel.analysis import App, Blame, Family, History, Step, Summary, Turn, lineage
from burr_otel.analysis.blame import blame, blame_by_key
from burr_otel.history.gap_messages import describe, describe_all
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import Operation, flaws, has_cuts, is_exact
from burr_otel.history.state_builder import StateBuilder
from burr_otel.notation.text import pointer_keys
from burr_otel.reading import TraceError
from burr_otel.views.pages.addresses import branch_point

_STEPS_BETWEEN_COPIES = 100


class Moment(NamedTuple):
    """A step with the state after it, which holds until another moment is asked for."""

    step: Step
    edits: list[Operation] | None
    diff: list[Operation] | None
    state: dict[str, Any]
    gaps: list[str]
    unknown_keys: list[str]


class Conversation:
    def __init__(self, history: History, app: App, summary: Summary | None = None) -> None:
        self.history, self.app = history, app
        self.summary = summary or Summary.of(app)
        self.rail: Markup | None = None
        self.only: set[Step] | None = None
        """If only some of its steps may be shown, those."""
        self._copies: dict[Step, StateBuilder] = {}
        self._last: tuple[Step, StateBuilder] | None = None
        self._places = {step: number for number, step in enumerate(app.steps)}
        self._turns = {
            step: (number, turn) for number, turn in enumerate(app.turns, 1) for step in turn.steps
        }

    @functools.cached_property
    def family(self) -> Family:
        return lineage(self.history, self.app)

    @functools.cached_property
    def forks(self) -> dict[Step | None, list[App]]:
        """By the step after which they branch off."""
        found: dict[Step | None, list[App]] = {}
        numbered = {step.sequence_id: step for step in self.app.steps}
        for fork in (member.app for member in self.family.members):
            if fork.forked_from and self.history.parent_of(fork) is self.app:
                step = branch_point(fork) or numbered.get(fork.forked_from.sequence_id or 0)
                found.setdefault(step, []).append(fork)
        return found

    @functools.cached_property
    def blames(self) -> dict[str, Blame]:
        return blame_by_key(self.app)

    def blame(self, pointer: str) -> Blame:
        match pointer_keys(pointer):
            case [key] if key in self.blames:
                return self.blames[key]
        return blame(self.app, pointer)

    def step(self, at: str | None, span_id: str | None) -> Step:
        """By default the last one. Raises TraceError if there is no such step."""
        if at is None:
            return self.app.head
        for step in (*reversed(self.app.steps), *reversed(self.app.line())):
            if str(step.sequence_id) == at and span_id in (None, step.span_id):
                return step
        raise TraceError(f"Step {at} of {self.app.app_id} is not in the traces.")

    def turn_of(self, step: Step) -> tuple[int, Turn]:
        """With its number."""
        return self._turns[step]

    def neighbours(self, step: Step) -> tuple[Step | None, Step | None]:
        """Before a fork's first step comes its parent's."""
        place, steps = self._places[step], self.app.steps
        following = steps[place + 1] if place + 1 < len(steps) else None
        return steps[place - 1] if place else step.previous, following

    def turns_to_fork(self, step: Step | None) -> int | None:
        """A fork at the end of a turn needs the next one's inputs. None if none could run."""
        if step is None or step not in self._places:
            return None
        if step.status == "unsaved" or self.app.is_superseded(step):
            return None
        if step.status != "completed" or self.turn_of(step)[1].steps[-1] is not step:
            return 0
        return 1 if self.neighbours(step)[1] else None

    def moment(self, step: Step) -> Moment:
        if self._last is not None and self._last[0] is step.previous:
            builder = self._last[1]
        else:
            builder = self._builder_after(step.line()[:-1])
        self._last = None  # the builder is about to move on
        edits, diff = builder.advance(step, complete=True)
        self._last = step, builder
        unknown = sorted(builder.inexact_keys - builder.state.keys())
        return Moment(step, edits, diff, builder.state, describe_all(builder.gaps), unknown)

    def _builder_after(self, line: list[Step]) -> StateBuilder:
        start = next((n for n in range(len(line), 0, -1) if line[n - 1] in self._copies), 0)
        builder = self._copies[line[start - 1]].branched() if start else StateBuilder()
        for number, step in enumerate(line[start:], start + 1):
            builder.advance(step)
            if number % _STEPS_BETWEEN_COPIES == 0:
                self._copies[step] = builder.branched()
        return builder


def caveats(step: Step | None, operation: Operation) -> Iterator[str]:
    """Why an operation's value is not exact, each with its remedy."""
    if step and step[names.TRUNCATED] and has_cuts(operation.get("old")):
        yield describe(Gap(GapKind.OLD_VALUE_TRUNCATED))
    if not is_exact(operation):
        edits, diff = step.recorded() if step and step[names.TRUNCATED] else (None, None)
        loss = edits and diff and (edits.loss or diff.loss)
        causes = (flaw.cause for flaw in flaws(operation, loss))
        yield from describe_all(Gap(GapKind.VALUE_INEXACT, cause=cause) for cause in causes)
