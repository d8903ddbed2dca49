"""This module defines the apps, turns and steps that `History` builds from spans.

An app is one application, known by its partition key and its app id. A turn is one call such as
`app.run()`, and a step is one attempt at one action within a turn. Each step points to the step
whose state it starts from, and `line()` follows those links back to the beginning.

A step's span holds two patches. The edits were made to the state between the previous step and
this one, and the diff was made by the action.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from burr_otel import names
from burr_otel.history.attributes import parse_json, string_list, whole_text
from burr_otel.history.feedback import Feedback, TurnExtent
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapCause, GapKind, StepRef
from burr_otel.history.model_calls import ModelCall, Spending
from burr_otel.history.patches import Operation, RecordedPatch, is_exact, read_patch
from burr_otel.history.state_builder import StateBuilder, inexact_places_in
from burr_otel.history.times import local_time
from burr_otel.reading import resources
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.errors import TraceError
from burr_otel.reading.spans import Span

_CONFLICT = "CheckpointConflictError"
# Apache Burr's persisters let the database's own error through when a step is there already.
_DUPLICATE_ROW_ERRORS = "IntegrityError", "UniqueViolation", "UniqueViolationError"


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One attempt at one action. `step[name]` gives an attribute of its span, or None."""

    app: App
    span: Span
    sequence_id: int
    action: str
    previous: Step | None = None
    """The step whose state this one starts from or, across a gap, the nearest earlier one."""
    gap_before: Gap | None = None
    """The steps that are missing just before this one."""
    tokens: int = 0
    children: tuple[App, ...] = ()
    """The sub-applications that ran within this step."""
    gaps_in_children: tuple[Gap, ...] = ()
    """The reasons why `children` may lack some apps or steps. They are in `gaps_in_counts` too."""
    pieces: Mapping[str, Pieces] | None = None
    """The pieces of attributes that were too long for the span, by attribute name."""
    _completed_patches: list[list[Operation] | None] | None = None
    """The edits and the diff of a truncated step, once `App._complete_patches` has run."""
    calls: tuple[ModelCall, ...] = ()
    """The model calls of this step and of its children, except those that a fork replayed."""
    own_calls: tuple[ModelCall, ...] = ()
    """The step's own model calls, replayed or not: first as it recorded them, then any others."""
    gaps_in_counts: tuple[Gap, ...] = ()
    """The reasons why `calls` may lack some calls."""
    inner_spans: tuple[Span, ...] = ()
    """The blocks within this step, and other spans with content to show, by their start."""
    has_lost_race: bool = False
    """Whether the store refused this step, because another worker had saved the app first."""
    utc_offset: int | None = None
    """The seconds by which the worker's time zone was ahead of UTC, if its turn's span says so."""
    clock_lag: int = 0
    """The nanoseconds by which this worker's clock must have been behind the previous worker's."""

    def __repr__(self) -> str:
        return f"<Step {self.sequence_id} {self.action!r} of {self.app.app_id!r}: {self.status}>"

    def __getitem__(self, attribute: str) -> Any:
        return self.span.attributes.get(attribute)

    def __str__(self) -> str:
        return f"step {self.sequence_id} ({self.action}) of {self.app.app_id}"

    @property
    def ref(self) -> StepRef:
        """The place of this step, for a `Gap` to name."""
        return StepRef(self.app.app_id, self.sequence_id, self.action)

    @property
    def gap(self) -> str | None:
        """The message for `gap_before`, or None if nothing is missing before this step."""
        return self.gap_before and describe_gap(self.gap_before)

    @property
    def status(self) -> str:
        """`completed`, `failed`, or `unsaved` if the checkpoint failed and the step was undone."""
        return str(self[names.STEP_STATUS] or "completed")

    @property
    def error(self) -> str | None:
        """The type and the message of the step's error, or None."""
        return self.span.error

    @property
    def error_type(self) -> str | None:
        return self.span.attributes.get(names.ERROR_TYPE)

    @property
    def trace_id(self) -> str:
        return self.span.key[0]

    @property
    def span_id(self) -> str:
        return self.span.key[1]

    @property
    def started(self) -> datetime:
        """The start of the step, in the local time zone."""
        return local_time(self.span.start)

    @property
    def sort_key(self) -> int:
        """A key that sorts an app's steps by time, and each after the one that it starts from."""
        return self.span.start + self.clock_lag

    @property
    def input_tokens(self) -> int:
        return sum(call.usage.input_tokens for call in self.calls)

    @property
    def output_tokens(self) -> int:
        return sum(call.usage.output_tokens for call in self.calls)

    @property
    def cost(self) -> float | None:
        """The cost in US dollars of the calls that have a price, or None if none has one."""
        return Spending.of(self.calls).cost

    @property
    def changed(self) -> list[str]:
        """The top-level state keys that the action changed."""
        return string_list(self[names.CHANGED])

    @property
    def seconds(self) -> float:
        return (self.span.end - self.span.start) / 1e9

    @property
    def attempt(self) -> int:
        """The number of this attempt under the action's `Retry`, counted from 1."""
        number = self[names.ATTEMPT]
        return number if type(number) is int else 1

    @property
    def waited(self) -> float:
        """The seconds of back-off before this attempt."""
        seconds = self[names.WAITED]
        return seconds if isinstance(seconds, int | float) else 0.0

    @property
    def fallback(self) -> str | None:
        """The action to which an `on_error` transition led after this step failed."""
        return self.span.attributes.get(names.FALLBACK)

    @property
    def why(self) -> str:
        """A phrase that says why this action ran: the transition taken, and those rejected."""
        if self.attempt > 1:
            return f"attempt {self.attempt}"
        previous_action = self[names.TRANSITION_FROM]
        if previous_action is None:
            return "retry" if self[names.ORIGIN_KIND] == "retry" else "entrypoint"
        reason = f"after {previous_action}"
        if self[names.TRANSITION_ERROR] is not None:
            return f"{reason} failed with {self[names.TRANSITION_ERROR]}"
        if self[names.TRANSITION_CONDITION] != "default":
            reason += f" if {self[names.TRANSITION_CONDITION]}"
        if rejected := string_list(self[names.TRANSITION_REJECTED]):
            reason += f"; not {', '.join(rejected)}"
        return reason

    @property
    def inputs(self) -> Any:
        """The inputs that the caller passed to the action, or None."""
        inputs, _ = self.json_attribute(names.INPUTS)
        return inputs

    def json_attribute(self, attribute: str) -> tuple[Any, GapCause | None]:
        """Return the data in a JSON attribute, and why only its preview arrived, or None."""
        text, loss = whole_text(self.span, self.pieces, attribute)
        return parse_json(text), loss

    @property
    def edits(self) -> list[Operation] | None:
        """A copy of the changes made just before the step, or None if they are unreadable."""
        return self._operations(names.EDITS)

    @property
    def diff(self) -> list[Operation] | None:
        """A copy of the changes that the action made, or None if they are unreadable."""
        return self._operations(names.DIFF)

    def _operations(self, name: str) -> list[Operation] | None:
        if not self[names.TRUNCATED]:
            return read_patch(self.span, self.pieces, name).operations
        if self._completed_patches is None:
            self.app._complete_patches()
        edits, diff = self._completed_patches or (None, None)
        return copy.deepcopy(edits if name == names.EDITS else diff)

    def recorded_patches(self) -> tuple[RecordedPatch, RecordedPatch]:
        """Return the edits and the diff as the spans give them, with nothing added by the state."""
        span, pieces = self.span, self.pieces
        return read_patch(span, pieces, names.EDITS), read_patch(span, pieces, names.DIFF)

    def why_changes_are_missing(
        self, patches: tuple[RecordedPatch, RecordedPatch]
    ) -> GapCause | None:
        """Return why whole operations are missing from `recorded_patches`, if any are."""
        edits, diff = patches
        loss = edits.loss or diff.loss
        if edits.operations is None or diff.operations is None:
            return loss
        if not self[names.OMITTED_CHANGES]:
            return None
        # The span omits operations, so they are known only if its continuations arrived.
        if loss is None and not (edits.is_continued or diff.is_continued):
            return GapCause.TOO_LARGE
        return loss

    @property
    def has_unrecorded_changes(self) -> bool:
        """Whether whole operations are missing from `edits` or `diff`."""
        return self.why_changes_are_missing(self.recorded_patches()) is not None

    def line(self) -> list[Step]:
        """Return the steps that led to this one and then this one. A fork's begin in its parent."""
        steps: dict[Step, None] = {}
        step: Step | None = self
        while step is not None and step not in steps:  # Damaged links could form a cycle.
            steps[step] = None
            step = step.previous
        return list(reversed(steps))

    def gaps_in_changes(self, matters: Callable[[Operation], bool] | None = None) -> Iterator[Gap]:
        """Yield the gaps that keep this step's changes from being known exactly.

        Args:
            matters: Returns whether to check an operation. By default all are checked.
        """
        patches = self.recorded_patches()
        if cause := self.why_changes_are_missing(patches):
            yield Gap(GapKind.CHANGES_MISSING, self.ref, cause=cause)
        if not (self[names.TRUNCATED] or self[names.REDACTED]):
            return
        causes: list[GapCause] = []
        for operations, patch in zip((self.edits, self.diff), patches, strict=True):
            for operation in operations or ():
                if not is_exact(operation) and (matters is None or matters(operation)):
                    flaws = inexact_places_in(self, operation, patch.loss)
                    causes += [flaw.cause for flaw in flaws]
        for cause in dict.fromkeys(causes):
            yield Gap(GapKind.CHANGES_INEXACT, self.ref, cause=cause)

    def gaps_in_inputs(self) -> Iterator[Gap]:
        """Yield a gap if `inputs` is only a preview, because the rest was lost on the way."""
        _, loss = whole_text(self.span, self.pieces, names.INPUTS)
        if loss:
            yield Gap(GapKind.STEP_INPUTS_TRUNCATED, self.ref, cause=loss)


@dataclass(eq=False, repr=False)
class Turn:
    """One call of `run`, `step` and the like. `turn[name]` gives an attribute of its span."""

    trace_id: str
    span: Span | None = None
    """The run span, or None if only the spans of the turn's steps arrived."""
    steps: list[Step] = field(default_factory=list)
    pieces: Mapping[str, Pieces] | None = None
    """The pieces of attributes that were too long for the span, by attribute name."""
    enclosing_step: Step | None = None
    """The step of another app in which this turn ran, such as a map."""
    feedback: tuple[Feedback, ...] = ()
    """The feedback on this turn, oldest first."""

    def __getitem__(self, attribute: str) -> Any:
        return self.span and self.span.attributes.get(attribute)

    def __repr__(self) -> str:
        return f"<Turn of {len(self.steps):,} steps in trace {self.trace_id!r}>"

    @property
    def error(self) -> str | None:
        """The error that ended the turn, or None if there was none or its last step raised it."""
        if self.span is None:
            return None
        if self.steps and self.steps[-1].error_type == self[names.ERROR_TYPE]:
            return None
        return self.span.error

    @property
    def service(self) -> str | None:
        """The `service.name` of the process that ran this turn."""
        return self._any_span.attributes.get(resources.SERVICE)

    @property
    def release(self) -> str | None:
        """The `service.version` of the process that ran this turn, or else its commit, or None."""
        return self._any_span.attributes.get(resources.RELEASE)

    @property
    def extent(self) -> TurnExtent:
        """The start and the sequence ids, by which feedback finds this turn."""
        if not self.steps:
            return TurnExtent(self.start, range(0))
        last = self.steps[-1].sequence_id
        return TurnExtent(self.start, range(self.steps[0].sequence_id, last + 1))

    @property
    def _any_span(self) -> Span:
        return self.span or self.steps[0].span

    def ends_in_conflict(self) -> bool:
        """Return whether the store refused the last of `steps`, since another worker was first."""
        if not self.steps:
            return False
        step = self.steps[-1]
        if step.status == "unsaved":
            # If the action failed too, the step has the action's error and the run has the store's.
            return _CONFLICT in (step.error_type, self[names.ERROR_TYPE])
        # Apache Burr does not undo a step whose save fails.
        return step.status == "completed" and step.error_type in _DUPLICATE_ROW_ERRORS

    def was_left_after(self, step: Step) -> bool:
        """Return whether a conversation that leaves this turn after `step` leaves it unfinished."""
        if self[names.LAST_SEQUENCE_ID] != step.sequence_id or step.status == "unsaved":
            return True
        return bool(self[names.STOP_REASON] == "cancelled")

    def attempts(self) -> list[list[Step]]:
        """Return the turn's steps in groups, each with the consecutive attempts at one action."""
        groups: list[list[Step]] = []
        for step in self.steps:
            is_retry = step.attempt > 1 and not step.gap_before
            if is_retry and groups and step.previous is groups[-1][-1]:
                groups[-1].append(step)
            else:
                groups.append([step])
        return groups

    def graph(self) -> tuple[Any, GapCause | None]:
        """Return the transitions as `[from, to, condition]`, and why some were lost, or None."""
        return self.json_attribute(names.GRAPH)

    def json_attribute(self, attribute: str) -> tuple[Any, GapCause | None]:
        """Return the data in a JSON attribute, and why only its preview arrived, or None."""
        if self.span is None:
            return None, None
        text, loss = whole_text(self.span, self.pieces, attribute)
        return parse_json(text), loss

    @property
    def start(self) -> int:
        """The start of the turn, in nanoseconds since 1970."""
        return self.span.start if self.span else self.steps[0].span.start

    @property
    def end(self) -> int:
        """The end of the turn, in nanoseconds since 1970."""
        return self.span.end if self.span else max(step.span.end for step in self.steps)


@dataclass(frozen=True)
class ParentStep:
    """The step of another app from which an app was forked, or in which it was spawned."""

    partition_key: str
    app_id: str
    sequence_id: int | None


@dataclass(eq=False, repr=False)
class App:
    """One application in the traces, with its turns and its steps in order of time."""

    partition_key: str
    app_id: str
    root: str
    """The id of the first app in its chain of forks, or its own id if it is not a fork."""
    turns: list[Turn] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    forked_from: ParentStep | None = None
    spawned_by: ParentStep | None = None
    """The step that this app names as its parent, or else the first step of its only caller."""
    restarts: list[Step] = field(default_factory=list)
    """The steps at which the app id began again, as after a delete or with no persister."""
    highest_referenced_step: int = -1
    """The highest sequence id of this app that a fork or a sub-application names, or -1."""
    last_continuation_start: int = 0
    """When the app's latest continuation began, even if the span that it continues is missing."""
    feedback: list[Feedback] = field(default_factory=list)
    """The feedback on the app, oldest first, including any that was replaced later."""

    def __repr__(self) -> str:
        return f"<App {self.app_id!r}: {len(self.turns):,} turns, {len(self.steps):,} steps>"

    def is_superseded(self, step: Step) -> bool:
        """Return whether the app id began again after `step`."""
        return bool(self.restarts) and step.sort_key < self.restarts[-1].sort_key

    @property
    def names_its_parent(self) -> bool:
        """Whether the app was built with `with_spawning_parent`, as the children of a map are."""
        return any(turn[names.SPAWN_APP_ID] for turn in self.turns)

    @property
    def experiment_id(self) -> str | None:
        """The id of the experiment that ran this app, or None if the app is a recording."""
        return next(filter(None, (turn[names.EXPERIMENT_ID] for turn in self.turns)), None)

    @property
    def last_turn(self) -> Turn:
        """The turn that says where the app stands. One that another worker beat does not."""
        for turn in reversed(self.turns):
            if not turn.ends_in_conflict():
                return turn
            contested = turn.steps[-1].sequence_id
            rivals = (step for step in self.steps if step.sequence_id == contested)
            if all(step.has_lost_race for step in rivals):
                return turn
        return self.turns[-1]

    @property
    def outcome(self) -> str:
        """The reason why the app's last turn stopped."""
        return str(self.last_turn[names.STOP_REASON] or "unknown")

    @property
    def next_action(self) -> str | None:
        """The action that would run next, if the last turn's span says so."""
        name = self.last_turn[names.NEXT_ACTION]
        return None if name is None else str(name)

    @property
    def head(self) -> Step:
        """The last step that took effect.

        Raises:
            TraceError: The app has no step in the traces.
        """
        if not self.steps:
            raise TraceError(f"App {self.app_id!r} has no traced step.")
        followed = {step.previous for step in self.steps if not step.has_lost_race}

        def rank(step: Step) -> tuple[bool, bool, int]:
            return not step.has_lost_race, step not in followed, step.sort_key

        return max(self.steps, key=rank)

    def line(self) -> list[Step]:
        """Return the steps that led to `head` and then `head`. A fork's begin in its parent."""
        return self.head.line()

    def _complete_patches(self) -> None:
        """Rebuild the state, to give each truncated step its old values and its edited texts."""
        for last in reversed(self.steps):  # From the end, so that one pass serves a whole line.
            if not _needs_completing(last):
                continue
            builder = StateBuilder()
            for step in last.line():
                if _needs_completing(step):
                    step._completed_patches = builder.advance(step, complete=True)
                else:
                    builder.advance(step)

    def gaps_at_end(self) -> Iterator[Gap]:
        """Yield a gap if the app may have run more steps after its last one in the traces."""
        yield from self._gaps_after_races()
        # A turn that took no step, or that lost a race, does not show how far the app got.
        last_turn = next(filter(_may_have_advanced, reversed(self.turns)), self.turns[-1])
        app = StepRef(self.app_id)
        last_sequence_id = last_turn.steps[-1].sequence_id if last_turn.steps else None
        referenced = self.highest_referenced_step
        if last_turn.span is None:
            yield Gap(GapKind.RUN_SPAN_MISSING, app)
        elif last_turn[names.LAST_SEQUENCE_ID] != last_sequence_id:
            yield Gap(GapKind.LAST_STEP_MISSING, app)
        elif self.last_continuation_start > max(turn.span.end for turn in self.turns if turn.span):
            yield Gap(GapKind.LAST_TURN_MISSING, app)
        elif (
            referenced >= 0
            and not self.restarts
            and all(step.sequence_id < referenced for step in self.steps)
        ):
            yield Gap(GapKind.REACHED_STEP_MISSING, StepRef(self.app_id, referenced))

    def _gaps_after_races(self) -> Iterator[Gap]:
        """Yield a gap if a refused step shows that the store has a later step than the traces."""
        newest_stored = -1
        for turn in self.turns:
            if turn.steps and self.is_superseded(turn.steps[-1]):
                continue
            stated = turn[names.CONFLICT_SEQUENCE_ID]
            if turn.ends_in_conflict():
                loser = turn.steps[-1]
                if stated is None:
                    stated = loser[names.CONFLICT_SEQUENCE_ID]
                if stated is None:  # An older release or another store does not say more.
                    stated = loser.sequence_id
            if stated is not None:
                newest_stored = max(newest_stored, stated)
        if newest_stored < 0:
            return
        for step in self.steps:
            is_saved = step.status != "unsaved" and not step.has_lost_race
            if is_saved and step.sequence_id >= newest_stored and not self.is_superseded(step):
                return
        yield Gap(GapKind.RACE_WINNER_MISSING, StepRef(self.app_id, newest_stored))


def _may_have_advanced(turn: Turn) -> bool:
    """Return False if `turn` took no step, or if another turn is known to have got further."""
    if turn.span is not None and turn[names.LAST_SEQUENCE_ID] is None and not turn.steps:
        return False
    # After a deletion there is no winner, so the turn's own earlier steps are the newest.
    return not turn.ends_in_conflict() or turn[names.CONFLICT_SEQUENCE_ID] == -1


def _needs_completing(step: Step) -> bool:
    return bool(step[names.TRUNCATED]) and step._completed_patches is None


def numbered_turns(line: list[Step]) -> Iterator[tuple[int, Turn]]:
    """Yield the turns along `line`. A fork's turns are counted on from those of its original.

    If a fork starts within a turn, its first turn finishes that one, and so has the same number.
    """
    steps_in_line = set(line)
    next_number = 1
    for owner in dict.fromkeys(step.app for step in line):
        for number, turn in enumerate(owner.turns, next_number):
            steps = [step for step in turn.steps if step in steps_in_line]
            if steps:
                next_number = number if turn.was_left_after(steps[-1]) else number + 1
                yield number, turn


def gaps_in(steps: Iterable[Step]) -> list[Gap]:
    """Return the gaps before these steps and in their changes."""
    return [gap for step in steps for gap in (step.gap_before, *step.gaps_in_changes()) if gap]
