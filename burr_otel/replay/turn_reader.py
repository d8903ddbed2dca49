"""Reads an app's turns from its spans and checkpoints, so that they can be fed to the code."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from burr_otel import names
from burr_otel.history.apps import App, Step, Turn, numbered_turns
from burr_otel.history.attributes import string_list
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_calls import CallRecord, recorded_calls
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.recordings import (
    Period,
    earlier_attempts_of,
    inputs_of_turn,
    restore_redacted_inputs,
)
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.recorded_turns import Pause, RecordedConversation, RecordedTurn
from burr_otel.replay.starting_points import StartingPoint


class _TurnPart(NamedTuple):
    """The steps of a turn that ran with no edit of the state between them."""

    number: int
    turn: Turn
    steps: list[Step]


class TurnReader:
    """Reads the turns of a recorded app, and of the apps that it was forked from.

    Args:
        app: The recorded app.
        states: Gives the states around the app's steps, to which the records of calls refer.
        classes: How to find the user's classes.
        fork_start: Where a fork starts. Without it, the whole conversation is read.
        extra_turns: How many turns to read after the one that `fork_start` is in.
        restores_inputs: Whether a redacted input is taken from the checkpoint that stored it.

    Attributes:
        turns: The turns to feed.
        last_steps: The last recorded step of each of `turns`.
        steps: The recorded steps that unchanged code runs again.

    Raises:
        CannotRebuildError: A step of these turns was lost.
    """

    def __init__(
        self,
        app: App,
        states: StateReader,
        classes: ClassLookup,
        fork_start: StartingPoint | None = None,
        extra_turns: int = 0,
        restores_inputs: bool = True,
    ) -> None:
        self._app = app
        self._classes = classes
        self._restores_inputs = restores_inputs
        self._step_states: dict[Step, StepStates] = {}
        self._calls: dict[Step, list[CallRecord]] = {}
        self._calls_gaps: dict[Step, Gap] = {}
        line = app.line()
        self._start = fork_start.step if fork_start else line[0]
        parts = _parts_to_feed(line, fork_start, extra_turns)
        fed_steps = [step for part in parts for step in part.steps]

        def runs_all_children(step: Step) -> bool:
            # A retried map finds its finished children only in a store that the same app saved to.
            return fork_start is None or step in fed_steps[:1]

        self._read_steps(line, fed_steps, states, runs_all_children)
        self.steps: list[Step] = []
        self.last_steps = [part.steps[-1] if part.steps else self._start for part in parts]
        self.turns = []
        for part in parts:
            # A fork finishes its last turn, even if the original never did.
            must_finish = fork_start is not None and part is parts[-1]
            self.turns.append(self._read_turn(part, must_finish))

    @property
    def all_calls(self) -> list[CallRecord]:
        """All the external calls that are known, also those of other turns."""
        return [call for calls in self._calls.values() for call in calls]

    def conversation(self) -> RecordedConversation:
        """Return `turns` with the state before them. Use this only without a `fork_start`."""
        app, first = self._app, self._step_states[self._start]
        return RecordedConversation(
            app.app_id, app.partition_key, first.before, self.turns, first.step.sequence_id
        )

    def _read_steps(
        self,
        line: list[Step],
        fed_steps: list[Step],
        states: StateReader,
        runs_all_children: Callable[[Step], bool],
    ) -> None:
        """Read the calls of every step, and keep the states around those that matter here."""
        kept = {self._start, self._start.previous, *fed_steps}
        for owner in dict.fromkeys(step.app for step in line):
            for step_states in states.around_steps(owner, will_run=kept.__contains__):
                step = step_states.step
                if step in kept:
                    self._step_states[step] = step_states
                earlier = list(earlier_attempts_of(step)) if runs_all_children(step) else []
                try:
                    self._calls[step] = recorded_calls(step_states, earlier, states, self._classes)
                except CannotRebuildError as error:
                    self._calls_gaps[step] = error.gap

    def _read_turn(self, part: _TurnPart, must_finish: bool) -> RecordedTurn:
        number, turn, steps = part
        last_step = steps[-1] if steps else self._start
        recorded = RecordedTurn(
            number,
            str(turn[names.METHOD] or "run"),
            self._inputs(turn, steps),
            string_list(turn[names.HALT_BEFORE]),
            string_list(turn[names.HALT_AFTER]),
            record_calls=str(last_step[names.RECORD_CALLS] or "none"),
            state=self._step_states[last_step].after,
        )
        if steps:
            self._add_beginning(recorded, steps)

        steps = [step for step in steps if not self._is_repeated_after_timeout(step, steps)]
        recorded.steps = len(steps)
        stop_reason = turn[names.STOP_REASON]
        if turn.was_left_after(last_step):
            if not must_finish:
                while steps and steps[-1].status != "completed":
                    steps.pop()
                recorded.ended_by = "caller"
                completed = [step.action for step in steps if step.status == "completed"]
                recorded.steps = len(completed)
                if completed:
                    recorded.last_action = completed[-1]
                    recorded.last_action_runs = completed.count(completed[-1])
            elif steps and turn.span is None:  # Only that span says where the call was to halt.
                recorded.inputs = recorded.inputs._replace(keys_gap=Gap(GapKind.HALT_UNKNOWN))
        elif stop_reason in ("error", "max_steps"):
            recorded.error = turn.error or last_step.error
            if stop_reason == "max_steps":
                recorded.ended_by = "max_steps"
        else:
            recorded.pause = Pause.of(stop_reason, last_step.action, turn[names.NEXT_ACTION] or "")

        for step in steps:
            position = {"sequence_id": step.sequence_id}
            recorded.calls += [call | position for call in self._calls.get(step, ())]
            recorded.calls_gap = recorded.calls_gap or self._calls_gaps.get(step)
        self.steps += steps
        return recorded

    def _add_beginning(self, recorded: RecordedTurn, steps: list[Step]) -> None:
        first, previous = steps[0], steps[0].previous
        recorded.period = Period.of(first, steps[-1])
        if _starts_at_entrypoint(first):
            recorded.restarts_at = first.action
        if previous is not None and first[names.EDITS] is not None:
            old_state = self._step_states[previous].after
            recorded.edits = RecordedEdits(old_state, self._step_states[first].before)

    def _inputs(self, turn: Turn, steps: list[Step]) -> RecordedValues:
        """Return the turn's inputs. One that is not known is left out, unless a step took it."""
        inputs = inputs_of_turn(turn)
        if self._restores_inputs:
            for step in steps:
                restore_redacted_inputs(inputs, self._step_states[step], self._classes)
        taken_names = {name for step in steps for name in step.inputs or ()}
        values = {
            name: value
            for name, value in inputs.values.items()
            if name in taken_names or not value.first_gap(self._classes)
        }
        return RecordedValues(values, inputs.keys_gap if steps else None)

    def _is_repeated_after_timeout(self, step: Step, steps: list[Step]) -> bool:
        """Return whether `step` ran out of time, and a retry among `steps` then completed.

        Such an attempt has no answer for its last call, so only the retry can be run again.
        """
        if step.error_type != "TimeoutError":
            return False
        if any("raised" in call for call in self._calls.get(step, ())):
            return False
        completed = (later for later in steps if later.status == "completed")
        return any(step in earlier_attempts_of(later) for later in completed)


def _parts_to_feed(
    line: list[Step], fork_start: StartingPoint | None, extra_turns: int
) -> list[_TurnPart]:
    turn_of = {step: (number, turn) for number, turn in numbered_turns(line) for step in turn.steps}
    parts: list[_TurnPart] = []
    steps = line
    if fork_start is not None:
        parts.append(_TurnPart(*turn_of[fork_start.step], []))
        position = line.index(fork_start.step)
        steps = line[position if fork_start.is_before else position + 1 :]
    for step in steps:
        number, turn = turn_of[step]
        if not parts or number != parts[-1].number:
            if fork_start is not None and not extra_turns:
                break
            extra_turns -= 1
        if not parts or turn is not parts[-1].turn:
            parts.append(_TurnPart(number, turn, []))
        if step.gap_before:
            raise CannotRebuildError(step.gap_before)
        parts[-1].steps.append(step)
    return [part._replace(steps=piece) for part in parts for piece in split_at_edits(part.steps)]


def split_at_edits(steps: list[Step]) -> list[list[Step]]:
    """Divide a turn's steps wherever the caller edited the state. Each piece is fed as one call."""
    pieces: list[list[Step]] = [[]]
    for step in steps:
        if pieces[-1] and step[names.EDITS] is not None:
            pieces.append([])
        pieces[-1].append(step)
    return pieces


def _starts_at_entrypoint(step: Step) -> bool:
    """Return whether neither a transition nor a failure led to `step`."""
    if step[names.TRANSITION_FROM] is not None or step.attempt > 1:
        return False
    previous = step.previous
    return previous is None or previous.status == "completed" or previous.action != step.action
