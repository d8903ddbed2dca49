"""Answers the questions that the viewer's pages ask about one app, and caches the answers.

Spans record only what each step changed, so the state after a step is rebuilt by applying the
changes of all the steps before it. To keep that fast, a `Conversation` continues from the step
that it rebuilt last, or else from one of the copies that it keeps at regular intervals.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel import names
from burr_otel.analysis import (
    App,
    Blame,
    Call,
    Calls,
    Family,
    History,
    Step,
    Summary,
    Turn,
    calls,
    lineage,
)
from burr_otel.analysis.blame import blame, blame_by_key
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import Operation, has_truncations, inexact_places, is_exact
from burr_otel.history.state_builder import StateBuilder
from burr_otel.notation.text import pointer_keys
from burr_otel.reading import TraceError
from burr_otel.views.pages.addresses import branch_point

_STEPS_BETWEEN_COPIES = 100
_SHOWN_KEYS_OF_CALL = "host", "arguments", "yielded", "returned", "raised"
_UNKNOWN_STREAM = "<a stream whose record is incomplete>"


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
    """One app of `history`, as the viewer shows it. Pass `summary` if it is already computed."""

    def __init__(self, history: History, app: App, summary: Summary | None = None) -> None:
        self.history = history
        self.app = app
        self.summary = summary or Summary.of(app)
        self.rail: Markup | None = None
        """The HTML of the list of steps, once the site has rendered it."""
        self.visible_steps: set[Step] | None = None
        """The only steps that the list of steps may show, or None if it may show all."""
        self._builder_copies: dict[Step, StateBuilder] = {}
        self._last_rebuilt: tuple[Step, StateBuilder] | None = None
        self._step_indexes = {step: index for index, step in enumerate(app.steps)}
        self._turns: dict[Step, NumberedTurn] = {}
        for number, turn in enumerate(app.turns, 1):
            self._turns |= dict.fromkeys(turn.steps, NumberedTurn(number, turn))

    @functools.cached_property
    def family(self) -> Family:
        """The tree of forks that the app belongs to."""
        return lineage(self.history, self.app)

    @functools.cached_property
    def forks(self) -> dict[Step | None, list[App]]:
        """The app's direct forks, by the step that they were forked from."""
        forks: dict[Step | None, list[App]] = {}
        steps_by_id = {step.sequence_id: step for step in self.app.steps}
        for member in self.family.members:
            fork = member.app
            if fork.forked_from and self.history.parent_of(fork) is self.app:
                step = branch_point(fork) or steps_by_id.get(fork.forked_from.sequence_id or 0)
                forks.setdefault(step, []).append(fork)
        return forks

    @functools.cached_property
    def blames(self) -> dict[str, Blame]:
        """The changes to each top-level key of the state."""
        return blame_by_key(self.app)

    @functools.cached_property
    def _calls(self) -> Calls:
        return calls(self.app)

    def external_calls(self, step: Step, record: Any) -> dict[str, Any]:
        """Return the calls in a step's `burr.calls` by number and function, except model calls.

        References to the state are kept. Filled in, they would repeat a chat's history at every
        step, and a report would grow with the square of its length.
        """
        entries = record.get("calls") if type(record) is dict else None
        labelled: dict[str, Any] = {}
        for index, entry in enumerate(entries if type(entries) is list else ()):
            if type(entry) is not dict or entry.get("kind") == "model":
                continue
            shown = {name: entry[name] for name in _SHOWN_KEYS_OF_CALL if name in entry}
            if type(entry.get("yielded")) is dict:
                call = self._call_at(step, index)
                shown["yielded"] = call.entry["yielded"] if call else _UNKNOWN_STREAM
            response = entry.get("returned") if "kind" in entry else None
            if type(response) is dict and "stream" in response:
                call = self._call_at(step, index)
                shown["returned"] = call.returned if call else _UNKNOWN_STREAM
            labelled[f"{len(labelled) + 1}. {entry.get('function')}"] = shown
        return labelled

    def _call_at(self, step: Step, index: int) -> Call | None:
        """Return a call with its streams unpacked, or None if the step's record is incomplete."""
        recorded = [call for call in self._calls.by_step.get(step, ()) if call.entry]
        return recorded[index] if recorded else None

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
    gaps = (
        Gap(GapKind.VALUE_INEXACT, cause=flaw.cause) for flaw in inexact_places(operation, loss)
    )
    yield from describe_gaps(gaps)
