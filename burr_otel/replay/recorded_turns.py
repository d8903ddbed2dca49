"""Reads an app's recorded turns in the form in which a fork feeds them to the current code.

A turn is one call of an app, such as `run` or `step`. Feeding it means making the same call, with
the recorded inputs and the recorded `halt_before` and `halt_after`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.apps import App, Step, Turn
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_calls import CallRecord, recorded_calls
from burr_otel.history.recordings import (
    earlier_attempts_of,
    inputs_of_turn,
    restore_redacted_inputs,
)
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.starting_points import StartingPoint


class TurnToFeed(NamedTuple):
    """One recorded call of an app, adapted to the agent's current graph."""

    recorded: Turn
    steps: list[Step]
    """The turn's recorded steps that come after the starting point."""
    inputs: dict[str, Any]
    halt_before: set[str]
    halt_after: set[str]
    calls: list[CallRecord]
    """The external calls of `steps` and of their sub-applications."""
    calls_gap: Gap | None
    """Why `steps` may have made more calls than those."""
    restarts_at: str | None
    """The entrypoint, if the turn began there and not where the previous one had paused."""
    edits: RecordedEdits | None
    """What the caller did to the state just before the first of `steps`."""

    @property
    def has_all_requests(self) -> bool:
        """Whether the turn was recorded with every HTTP request, and not only its model calls."""
        return any(step[names.RECORD_CALLS] == "http" for step in self.recorded.steps)

    @property
    def is_single_step(self) -> bool:
        """Whether the call was `step` or `astep`."""
        return self.recorded[names.METHOD] in ("step", "astep")

    @property
    def is_async(self) -> bool:
        """Whether the call was of an async method, such as `arun`."""
        return str(self.recorded[names.METHOD]).startswith("a")

    @property
    def has_failed(self) -> bool:
        """Whether the recorded call ended with an error."""
        return bool(self.recorded[names.STOP_REASON] == "error")


class RecordedConversation:
    """The turns and the external calls of a recorded app, and of the apps that it was forked from.

    Args:
        agent: The current code.
        app: The recorded app.
        start: Where the conversation is to be run from.
        extra_turns: How many turns to feed after the one that `start` is in.
        states: Gives the states around the app's steps, to which the records of calls refer.

    Attributes:
        turns: The turns to feed.
        calls: All the external calls that are known, also those of other turns.
        last_state: The recorded state at the end of `turns`.

    Raises:
        TraceError: A step of these turns was lost, or an input is not known exactly.
    """

    def __init__(
        self, agent: Agent, app: App, start: StartingPoint, extra_turns: int, states: StateReader
    ) -> None:
        self._agent = agent
        self._step_states: dict[Step, StepStates] = {}
        self._calls: dict[Step, list[CallRecord]] = {}
        self._calls_gaps: dict[Step, Gap] = {}
        line = app.line()
        steps_by_turn = _later_steps_by_turn(line, start, extra_turns)
        fed_steps = [step for steps in steps_by_turn.values() for step in steps]
        self._read_steps(line, start.step, fed_steps, states)
        self.turns = [self._turn_to_feed(turn, steps) for turn, steps in steps_by_turn.items()]
        self.calls = [call for calls in self._calls.values() for call in calls]
        self.last_state = self._step_states[[start.step, *fed_steps][-1]].after

    def _read_steps(
        self, line: list[Step], start: Step, fed_steps: list[Step], states: StateReader
    ) -> None:
        """Read the calls of every step, and keep the states around those that matter here."""
        kept = {start, start.previous, *fed_steps}
        for owner in dict.fromkeys(step.app for step in line):
            for step_states in states.around_steps(owner, will_run=kept.__contains__):
                step = step_states.step
                if step in kept:
                    self._step_states[step] = step_states
                # A fork runs all the children of a map, even if it starts with a retry of that.
                earlier = list(earlier_attempts_of(step)) if step in fed_steps[:1] else []
                try:
                    calls = recorded_calls(step_states, earlier, states, self._agent.classes)
                except CannotRebuildError as error:
                    self._calls_gaps[step] = error.gap
                else:
                    self._calls[step] = calls

    def _turn_to_feed(self, turn: Turn, steps: list[Step]) -> TurnToFeed:
        agent = self._agent
        restarts_at = edits = None
        if steps:
            first, previous = steps[0], steps[0].previous
            if _starts_at_entrypoint(first):
                restarts_at = self._entrypoint_for(first)
            if previous is not None and first[names.EDITS] is not None:
                old_state = self._step_states[previous].after
                edits = RecordedEdits(old_state, self._step_states[first].before)
        return TurnToFeed(
            turn,
            steps,
            _live_inputs(agent, turn, [self._step_states[step] for step in steps]),
            _select_actions(agent, string_list(turn[names.HALT_BEFORE])),
            _select_actions(agent, string_list(turn[names.HALT_AFTER])),
            [call for step in steps for call in self._calls.get(step, ())],
            next((self._calls_gaps[step] for step in steps if step in self._calls_gaps), None),
            restarts_at,
            edits,
        )

    def _entrypoint_for(self, step: Step) -> str:
        entrypoint = self._agent.entrypoint or self._agent.current_name(step.action)
        self._agent.require_action(entrypoint)
        return entrypoint


def _later_steps_by_turn(
    line: list[Step], start: StartingPoint, extra_turns: int
) -> dict[Turn, list[Step]]:
    # If the app is itself a fork, its earlier steps and their turns belong to other apps.
    owners = {step.app for step in line}
    turn_of = {step: turn for owner in owners for turn in owner.turns for step in turn.steps}
    steps_by_turn: dict[Turn, list[Step]] = {turn_of[start.step]: []}
    position = line.index(start.step)
    for step in line[position if start.is_before else position + 1 :]:
        turn = turn_of[step]
        if turn not in steps_by_turn and len(steps_by_turn) > extra_turns:
            break
        if step.gap_before:
            raise TraceError(
                f"The inputs after step {start.step.sequence_id} are not known. {step.gap}"
            )
        steps_by_turn.setdefault(turn, []).append(step)
    return steps_by_turn


def _starts_at_entrypoint(step: Step) -> bool:
    """Return whether neither a transition nor a failure led to `step`."""
    if step[names.TRANSITION_FROM] is not None or step.attempt > 1:
        return False
    previous = step.previous
    return previous is None or previous.status == "completed" or previous.action != step.action


def _live_inputs(agent: Agent, turn: Turn, fed_steps: list[StepStates]) -> dict[str, Any]:
    """Return copies of the turn's inputs that any current action takes.

    A redacted input comes from the checkpoint of a step that stored it. An input that is still not
    known exactly is left out, unless one of `fed_steps` took it.
    """
    recorded = inputs_of_turn(turn)
    for step_states in fed_steps:
        restore_redacted_inputs(recorded, step_states, agent.classes)
    steps = [step_states.step for step_states in fed_steps]
    needed_names = {name for step in steps for name in step.inputs or ()}
    blocking_gap = recorded.keys_gap
    inputs = {}
    for name, value in recorded.values.items():
        gap = value.first_gap(agent.classes)
        if gap is None:
            inputs[name] = value.live(agent.classes)
        elif name in needed_names:
            blocking_gap = gap
    if turn.span is None:  # Only the turn's own span says where the call was told to halt.
        blocking_gap = Gap(GapKind.HALT_UNKNOWN)
    if steps and blocking_gap is not None:
        raise TraceError(
            f"The turn of {steps[0]} cannot be fed to a fork. {describe_gap(blocking_gap)}"
        )
    accepted_names = set().union(*map(agent.input_names, agent.actions))
    accepted = {name: value for name, value in inputs.items() if name in accepted_names}
    return own_copy(accepted, stored=True)


def _select_actions(agent: Agent, selectors: Collection[str]) -> set[str]:
    """Return the current actions that `selectors` give by name or by tag. Others are ignored."""
    selectors = [agent.current_name(selector) for selector in selectors]
    return {
        name
        for name, action in agent.actions.items()
        if name in selectors or any(f"@tag:{tag}" in selectors for tag in action.tags)
    }
