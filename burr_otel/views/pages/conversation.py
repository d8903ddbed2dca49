"""Answers the questions that the viewer's pages ask about one app, and caches the answers.

Spans record only what each step changed, so the state after a step is rebuilt by applying the
changes of all the steps before it. To keep that fast, a `Conversation` continues from the step
that it rebuilt last, or else from one of the copies that it keeps at regular intervals.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel import names
from burr_otel.analysis import (
    App,
    Blame,
    Calls,
    Family,
    Feedback,
    History,
    Step,
    Summary,
    Turn,
    calls,
    lineage,
)
from burr_otel.analysis.blame import blame, blame_by_key
from burr_otel.analysis.prompts import Prompts
from burr_otel.history.calls import may_have_calls
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import Operation, has_truncations, inexact_places, is_exact
from burr_otel.history.state_builder import StateBuilder, inexact_places_in
from burr_otel.notation.text import pointer_keys
from burr_otel.reading import TraceError
from burr_otel.views.feedback import replaced_feedback
from burr_otel.views.pages.addresses import AppLike, branch_point
from burr_otel.views.pages.call_cards import CallCard, call_cards
from burr_otel.views.pages.timeline import steps_around
from burr_otel.views.step_details import StepDetails

_STEPS_BETWEEN_COPIES = 100


class RebuiltStep(NamedTuple):
    """A step, with its changes and the state after it."""

    step: Step
    edits: list[Operation] | None
    """The changes that were made just before the step, outside any action."""
    diff: list[Operation] | None
    """The changes that the step made."""
    state: dict[str, Any]
    """The state after the step. The next call of `Conversation.moment` may change it in place."""
    gaps: list[str]
    """The reasons why `state` is not exact."""
    unknown_keys: list[str]
    """The keys that exist, but whose values are not in the traces."""


class NumberedTurn(NamedTuple):
    """A turn, with its number in the app, from 1."""

    number: int
    turn: Turn


class Conversation:
    """One app of `history`, as the viewer shows it.

    Args:
        summary: The app's summary, if it is already computed.
        read_calls: Returns the calls of an app that the pages may show.
    """

    def __init__(
        self,
        history: History,
        app: App,
        summary: Summary | None = None,
        read_calls: Callable[[App], Calls] = calls,
    ) -> None:
        self._read_calls = read_calls
        self.history = history
        self.app = app
        self.summary = summary or Summary.of(app)
        self.rail: Markup | None = None
        """The HTML of the list of steps, once the site has rendered it."""
        self.visible_steps: set[Step] | None = None
        """The only steps that the list of steps may show, or None if it may show all."""
        # Another partition may be another customer's, whose prompts a report must not show.
        parent = history.parent_of(app)
        is_same_partition = parent is not None and parent.partition_key == app.partition_key
        self._prompts = Prompts(app, parent if is_same_partition else None, read_calls)
        self._details = StepDetails(app)
        self._builder_copies: dict[Step, StateBuilder] = {}
        self._last_rebuilt: tuple[Step, StateBuilder] | None = None
        self._step_indexes = {step: index for index, step in enumerate(app.steps)}
        self._turns: dict[Step, NumberedTurn] = {}
        for number, turn in enumerate(app.turns, 1):
            self._turns |= dict.fromkeys(turn.steps, NumberedTurn(number, turn))

    def limit_to(self, steps: list[Step]) -> None:
        """Let the pages show nothing of any other step, be it of this app or of its parent."""
        self.visible_steps = set(steps)
        self._prompts = Prompts(self.app, None, self._read_calls)

    @functools.cached_property
    def family(self) -> Family:
        """The tree of forks that the app belongs to."""
        return lineage(self.history, self.app)

    @functools.cached_property
    def forks(self) -> dict[Step | None, list[App]]:
        """The app's direct forks, by the step that they were forked from, or None for its start."""
        forks: dict[Step | None, list[App]] = {}
        steps_by_id: dict[int | None, Step] = {step.sequence_id: step for step in self.app.steps}
        for member in self.family.members:
            fork = member.app
            if fork.forked_from and self.history.parent_of(fork) is self.app:
                step = branch_point(fork) or steps_by_id.get(fork.forked_from.sequence_id)
                forks.setdefault(step, []).append(fork)
        return forks

    @functools.cached_property
    def experiments(self) -> list[tuple[str, AppLike]]:
        """The experiments that have a result for the app, each as its id and the original.

        The app is either that original, or the new run that the experiment made of it.
        """
        app, own_id = self.app, self.app.experiment_id
        original: AppLike | None = app if own_id is None else app.forked_from
        if original is None:
            return []
        spans = self.history.evaluations.get((original.partition_key, original.app_id), ())
        ids = dict.fromkeys(span.attributes.get(names.EXPERIMENT_ID) for span in spans)
        return [(one, original) for one in ids if one and own_id in (None, one)]

    @functools.cached_property
    def replaced_feedback(self) -> set[Feedback]:
        """The feedback that was sent again later."""
        return replaced_feedback(self.app)

    def feedback_on(self, turn: Turn | None) -> list[Feedback]:
        """Return the feedback on a turn, or with None the feedback whose turn is missing.

        A report shows none of an ancestor in another partition, which may be another customer.
        """
        if self.visible_steps is not None:
            return []
        if turn is None:
            return [entry for entry in self.app.feedback if entry.turn is None]
        return list(turn.feedback)

    @functools.cached_property
    def blames(self) -> dict[str, Blame]:
        """The changes to each top-level key of the state."""
        return blame_by_key(self.app)

    @functools.cached_property
    def unfinished_relatives(self) -> list[Summary]:
        """The summaries of the app and of its family's other apps, if they lack their end."""
        others = (member.app for member in self.family.members if member.app is not self.app)
        return [self.summary, *(Summary.of(app) for app in others if any(app.gaps_at_end()))]

    def calls_of(self, step: Step) -> tuple[list[CallCard], int, list[str]]:
        """Return a step's first calls, the number of all its calls, and the gaps in them."""
        gaps = list(step.gaps_in_counts)
        if not may_have_calls(step):  # Reading calls takes a pass through the whole app.
            return [], 0, describe_gaps(gaps)
        app_calls = self._prompts.calls(self.app)
        gaps += app_calls.gaps_by_step.get(step, ())
        cards = call_cards(self._prompts, step, self.visible_steps)
        return cards, len(app_calls.by_step.get(step, ())), describe_gaps(gaps)

    def result_of(self, step: Step) -> Any:
        """Return what the step's action returned beside the state, or None."""
        return self._details.results[step] if step[names.RESULT] is not None else None

    def timeline_steps(self, step: Step) -> tuple[Step, ...]:
        """Return the steps of the timeline on the page of `step`."""
        steps = self.turn_of(step).turn.steps
        if self.visible_steps is not None:
            steps = [other for other in steps if other in self.visible_steps]
        return steps_around(step, steps)

    def blame(self, pointer: str) -> Blame:
        """Return every change to the place in the state that a JSON pointer names."""
        keys = pointer_keys(pointer)
        if len(keys) == 1 and keys[0] in self.blames:
            return self.blames[keys[0]]
        return blame(self.app, pointer)

    def step(self, at: str | None, span_id: str | None) -> Step:
        """Return the step that a URL names, which may be one that a fork inherited.

        Args:
            at: The sequence id, or None for the last step.
            span_id: Chooses between steps with the same sequence id. None means the latest.

        Raises:
            TraceError: There is no such step.
        """
        if at is None:
            return self.app.head
        for step in (*reversed(self.app.steps), *reversed(self.app.line())):
            if str(step.sequence_id) == at and span_id in (None, step.span_id):
                return step
        raise TraceError(f"Step {at} of {self.app.app_id} is not in the traces.")

    def turn_of(self, step: Step) -> NumberedTurn:
        """Return the turn in which `step` ran."""
        return self._turns[step]

    def step_before(self, step: Step) -> Step | None:
        """Return the step before `step`. Before a fork's first step comes a step of its parent."""
        index = self._step_indexes[step]
        return self.app.steps[index - 1] if index else step.previous

    def step_after(self, step: Step) -> Step | None:
        """Return the step after `step`, or None after the last one."""
        index = self._step_indexes[step] + 1
        return self.app.steps[index] if index < len(self.app.steps) else None

    def turns_to_fork(self, step: Step | None) -> int | None:
        """Return the `--turns` that a fork after `step` needs, or None if no fork could run.

        A fork in the middle of a turn finishes that turn, and needs 0 more. A fork at the end of a
        turn needs the recorded inputs of the next one.
        """
        if step is None or step not in self._step_indexes:
            return None
        if step.status == "unsaved" or self.app.is_superseded(step):  # It has no checkpoint.
            return None
        ends_turn = step.status == "completed" and self.turn_of(step).turn.steps[-1] is step
        if not ends_turn:
            return 0
        return 1 if self.step_after(step) else None

    def rebuild_step(self, step: Step) -> RebuiltStep:
        """Rebuild the changes of `step` and the state after it."""
        last_step, builder = self._last_rebuilt or (None, None)
        if builder is None or last_step is not step.previous:
            builder = self._builder_after(step.line()[:-1])
        self._last_rebuilt = None  # If `advance` fails halfway, the builder must not be reused.
        edits, diff = builder.advance(step, complete=True)
        self._last_rebuilt = step, builder
        unknown_keys = sorted(builder.inexact_keys - builder.state.keys())
        return RebuiltStep(
            step, edits, diff, builder.state, describe_gaps(builder.gaps), unknown_keys
        )

    def _builder_after(self, steps: list[Step]) -> StateBuilder:
        """Return a new builder that has applied `steps`, starting from the latest usable copy."""
        applied = len(steps)
        while applied and steps[applied - 1] not in self._builder_copies:
            applied -= 1
        builder = self._builder_copies[steps[applied - 1]].copy() if applied else StateBuilder()
        for count, step in enumerate(steps[applied:], applied + 1):
            builder.advance(step)
            if count % _STEPS_BETWEEN_COPIES == 0:
                self._builder_copies[step] = builder.copy()
        return builder


def caveats(step: Step | None, operation: Operation) -> Iterator[str]:
    """Yield the reasons why the values in `operation` are not exact, each with its remedy.

    `step` is the step that made the change, or None for a difference between two states.
    """
    truncated_step = step if step and step[names.TRUNCATED] else None
    if truncated_step and has_truncations(operation.get("old")):
        yield describe_gap(Gap(GapKind.OLD_VALUE_TRUNCATED))
    if is_exact(operation):
        return
    loss = None
    if truncated_step:
        edits, diff = truncated_step.recorded_patches()
        loss = edits.loss or diff.loss
    flaws = inexact_places_in(step, operation, loss) if step else inexact_places(operation, loss)
    gaps = (Gap(GapKind.VALUE_INEXACT, cause=flaw.cause) for flaw in flaws)
    yield from describe_gaps(gaps)
