"""Apps, their turns and their steps, as spans tell of them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from burr_otel import names
from burr_otel.history.calls import Call, Spending
from burr_otel.history.gap_messages import describe
from burr_otel.history.gaps import Cause, Gap, GapKind, StepRef
from burr_otel.history.patches import (
    Operation,
    Recorded,
    flaws,
    is_exact,
    parsed,
    parsed_patch,
    texts,
)
from burr_otel.history.state_builder import StateBuilder
from burr_otel.history.times import local_time
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.errors import TraceError
from burr_otel.reading.otlp import Span


def _whole(span: Span, pieces: Mapping[str, Pieces] | None, name: str) -> tuple[Any, Cause | None]:
    """An attribute's whole text; or what its span has of it, and why the rest is lost."""
    found = pieces.get(name) if pieces else None
    if found is not None and (text := found.joined()) is not None:
        return text, None
    loss = None
    if found is not None or name in texts(span.attributes.get(names.CONTINUED)):
        loss = Cause.DAMAGED if found is not None and found.has_damaged else Cause.LOST_CONTINUATION
    return span.attributes.get(name), loss


@dataclass(eq=False, repr=False, slots=True)
class Step:
    """One try at one action. `step[name]` is an attribute of its span."""

    app: App
    span: Span
    sequence_id: int
    action: str
    previous: Step | None = None
    """The step whose state this one starts from or, across a gap, the nearest earlier one."""
    gap_before: Gap | None = None
    """What is missing just before this step."""
    tokens: int = 0
    children: tuple[App, ...] = ()
    pieces: Mapping[str, Pieces] | None = None
    """What has arrived of its continuations, by attribute."""
    _completed: list[list[Operation] | None] | None = None
    calls: tuple[Call, ...] = ()
    """Its calls to models, and its children's."""
    lag: int = 0
    """The nanoseconds by which its worker's clock must have been behind the last one's."""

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
        return self.gap_before and describe(self.gap_before)

    @property
    def status(self) -> str:
        """`completed`, `failed`, or `unsaved` if its checkpoint failed and it was undone."""
        return str(self[names.STEP_STATUS] or "completed")

    @property
    def error(self) -> str | None:
        """The error's type and message, if it had one."""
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
        """In local time."""
        return local_time(self.span.start)

    @property
    def order(self) -> int:
        """Sorts an app's steps by time, and each after the one that it starts from."""
        return self.span.start + self.lag

    @property
    def input_tokens(self) -> int:
        return sum(call.usage.input_tokens for call in self.calls)

    @property
    def output_tokens(self) -> int:
        return sum(call.usage.output_tokens for call in self.calls)

    @property
    def cost(self) -> float | None:
        """In US dollars, of its calls that have a price. None if none has."""
        return Spending.of(self.calls).cost

    @property
    def changed(self) -> list[str]:
        """The top-level keys that it changed."""
        return texts(self[names.CHANGED])

    @property
    def seconds(self) -> float:
        return (self.span.end - self.span.start) / 1e9

    @property
    def attempt(self) -> int:
        """Which of its `Retry`'s attempts this is, from 1."""
        return number if type(number := self[names.ATTEMPT]) is int else 1

    @property
    def waited(self) -> float:
        """The seconds of back-off before it."""
        return seconds if isinstance(seconds := self[names.WAITED], int | float) else 0.0

    @property
    def fallback(self) -> str | None:
        """The action that its failure leads to, by an `on_error`."""
        return self.span.attributes.get(names.FALLBACK)

    @property
    def inputs(self) -> Any:
        """What the caller passed to the action, or None."""
        return self.document(names.INPUTS)[0]

    def document(self, attribute: str) -> tuple[Any, Cause | None]:
        """A JSON attribute with its continuations, and why some were lost, if any were."""
        text, loss = _whole(self.span, self.pieces, attribute)
        return parsed(text), loss

    @property
    def edits(self) -> list[Operation] | None:
        """What changed just before the step. None if unreadable. The caller may change it."""
        return self._changes(0, names.EDITS)

    @property
    def diff(self) -> list[Operation] | None:
        """What the step changed. None if unreadable. The caller may change it."""
        return self._changes(1, names.DIFF)

    def _changes(self, index: int, name: str) -> list[Operation] | None:
        if not self[names.TRUNCATED]:
            return self._recorded(name).operations
        if self._completed is None:
            self.app.complete_changes()
        return copy.deepcopy((self._completed or [None, None])[index])

    def recorded(self) -> tuple[Recorded, Recorded]:
        """The edits and the diff, before the state supplies what continuations leave out."""
        return self._recorded(names.EDITS), self._recorded(names.DIFF)

    def _recorded(self, name: str) -> Recorded:
        own = self[name]
        text, loss = _whole(self.span, self.pieces, name) if self[names.TRUNCATED] else (own, None)
        if text is None:
            return Recorded([], loss) if name == names.EDITS else Recorded(None, Cause.NOT_RECORDED)
        operations = parsed_patch(text)
        if operations is None:
            return Recorded(None, Cause.DAMAGED)
        if text is not own:  # where the state before is unknown, the preview has some of it
            for whole, preview in zip(operations, parsed_patch(own) or (), strict=False):
                if whole["path"] == preview["path"]:
                    whole |= {part: preview[part] for part in ("old", "edit") if part in preview}
                    if whole.get("truncated") and "value" in preview:
                        whole["preview"] = preview["value"]
        return Recorded(operations, loss, text is not own)

    def why_changes_are_missing(self, patches: tuple[Recorded, Recorded]) -> Cause | None:
        """Return why whole operations are missing from the `recorded` patches, if any are."""
        edits, diff = patches
        loss = edits.loss or diff.loss
        if edits.operations is None or diff.operations is None:
            return loss
        if self[names.OMITTED_CHANGES] and (loss or not (edits.is_continued or diff.is_continued)):
            return loss or Cause.TOO_LARGE
        return None

    @property
    def lacks_changes(self) -> bool:
        """Whether whole operations are missing from `edits` or `diff`."""
        return self.why_changes_are_missing(self.recorded()) is not None

    def line(self) -> list[Step]:
        """The steps that led to this one, through the ancestors of a fork, and this one."""
        steps: dict[Step, None] = {}
        step: Step | None = self
        while step is not None and step not in steps:
            steps[step], step = None, step.previous
        return list(reversed(steps))

    @property
    def why(self) -> str:
        """Why this action ran: the transition taken, and those rejected."""
        if self.attempt > 1:
            return f"attempt {self.attempt}"
        if self[names.TRANSITION_FROM] is None:
            was_retried = self[names.ORIGIN_KIND] == "retry"
            return "retry" if was_retried else "entrypoint"
        if self[names.TRANSITION_ERROR] is not None:
            return f"after {self[names.TRANSITION_FROM]} failed with {self[names.TRANSITION_ERROR]}"
        condition = self[names.TRANSITION_CONDITION]
        reason = f"after {self[names.TRANSITION_FROM]}" + (
            f" if {condition}" if condition != "default" else ""
        )
        rejected = self[names.TRANSITION_REJECTED] and texts(self[names.TRANSITION_REJECTED])
        return f"{reason}; not {', '.join(rejected)}" if rejected else reason

    def inexactness(self, matters: Callable[[Operation], bool] | None = None) -> Iterator[Gap]:
        """Yield the gaps that keep this step's changes from being known exactly."""
        patches = self.recorded()
        if cause := self.why_changes_are_missing(patches):
            yield Gap(GapKind.CHANGES_MISSING, self.ref, cause=cause)
        if self[names.TRUNCATED] or self[names.REDACTED]:
            yield from dict.fromkeys(
                Gap(GapKind.CHANGES_INEXACT, self.ref, cause=flaw.cause)
                for operations, patch in zip((self.edits, self.diff), patches, strict=True)
                for operation in operations or ()
                if not is_exact(operation) and (matters is None or matters(operation))
                for flaw in flaws(operation, patch.loss)
            )

    def gaps_in_inputs(self) -> Iterator[Gap]:
        """Why `inputs` is only a preview, if the rest was lost on the way."""
        if loss := _whole(self.span, self.pieces, names.INPUTS)[1]:
            yield Gap(GapKind.STEP_INPUTS_TRUNCATED, self.ref, cause=loss)


@dataclass(eq=False, repr=False)
class Turn:
    """One call of `run`, `step` and the like."""

    trace_id: str
    span: Span | None = None
    steps: list[Step] = field(default_factory=list)
    pieces: Mapping[str, Pieces] | None = None
    within: Step | None = None
    """The step of another app in which it ran, such as a map."""

    def __getitem__(self, attribute: str) -> Any:
        return self.span and self.span.attributes.get(attribute)

    def __repr__(self) -> str:
        return f"<Turn of {len(self.steps):,} steps in trace {self.trace_id!r}>"

    @property
    def error(self) -> str | None:
        """What it failed with, unless a step did."""
        if self.span is None or (
            self.steps and self.steps[-1].error_type == self[names.ERROR_TYPE]
        ):
            return None
        return self.span.error

    def attempts(self) -> list[list[Step]]:
        """Its steps, with those that follow each other as one action's attempts in one list."""
        groups: list[list[Step]] = []
        for step in self.steps:
            if (
                groups
                and step.attempt > 1
                and step.previous is groups[-1][-1]
                and not step.gap_before
            ):
                groups[-1].append(step)
            else:
                groups.append([step])
        return groups

    def graph(self) -> tuple[Any, Cause | None]:
        """The transitions as `[from, to, condition]`, and why some were lost, if any were."""
        return self.document(names.GRAPH)

    def document(self, attribute: str) -> tuple[Any, Cause | None]:
        """As `Step.document`."""
        text, loss = _whole(self.span, self.pieces, attribute) if self.span else (None, None)
        return parsed(text), loss

    @property
    def start(self) -> int:
        return self.span.start if self.span else self.steps[0].span.start

    @property
    def end(self) -> int:
        return self.span.end if self.span else max(step.span.end for step in self.steps)


@dataclass(frozen=True)
class Branch:
    """A step of another app."""

    partition_key: str
    app_id: str
    sequence_id: int | None


@dataclass(eq=False, repr=False)
class App:
    """One application in the traces, with its turns and its steps in order of time."""

    partition_key: str
    app_id: str
    root: str
    turns: list[Turn] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    forked_from: Branch | None = None
    spawned_by: Branch | None = None
    restarts: list[Step] = field(default_factory=list)
    """Steps at which the app id began again, as after a delete or with no persister."""
    reached: int = -1
    """The highest sequence id that a fork or a child names."""
    last_heard_of: int = 0
    """When its latest continuation began, whether or not the span above that arrived."""

    def __repr__(self) -> str:
        return f"<App {self.app_id!r}: {len(self.turns):,} turns, {len(self.steps):,} steps>"

    def is_superseded(self, step: Step) -> bool:
        return bool(self.restarts) and step.order < self.restarts[-1].order

    @property
    def outcome(self) -> str:
        """Why its last turn stopped."""
        return str(self.turns[-1][names.STOP_REASON] or "unknown")

    @property
    def head(self) -> Step:
        """The last step that took effect."""
        if not self.steps:
            raise TraceError(f"App {self.app_id!r} has no traced step.")
        followed = {step.previous for step in self.steps}
        return max(self.steps, key=lambda s: (not _lost_a_race(s), s not in followed, s.order))

    def line(self) -> list[Step]:
        """The steps that led to the last one, through the ancestors of a fork."""
        return self.head.line()

    def complete_changes(self) -> None:
        """Give each step that was cut the old values, and the edited texts, from its state."""
        for last in reversed(self.steps):  # so that one pass serves a whole line
            if last[names.TRUNCATED] and last._completed is None:
                builder = StateBuilder()
                for step in last.line():
                    is_due = bool(step[names.TRUNCATED]) and step._completed is None
                    done = builder.advance(step, complete=is_due)
                    step._completed = done if is_due else step._completed

    def gaps_at_end(self) -> Iterator[Gap]:
        """Why the app may have steps after the last one in the traces."""
        turn, app = self.turns[-1], StepRef(self.app_id)
        if turn.span is None:
            yield Gap(GapKind.RUN_SPAN_MISSING, app)
        elif turn[names.LAST_SEQUENCE_ID] != (turn.steps[-1].sequence_id if turn.steps else None):
            yield Gap(GapKind.LAST_STEP_MISSING, app)
        elif self.last_heard_of > max(other.span.end for other in self.turns if other.span):
            yield Gap(GapKind.LAST_TURN_MISSING, app)
        elif (
            not self.restarts
            and all(step.sequence_id < self.reached for step in self.steps)
            and self.reached >= 0
        ):
            yield Gap(GapKind.REACHED_STEP_MISSING, StepRef(self.app_id, self.reached))


def _lost_a_race(step: Step) -> bool:
    return bool(step[names.ERROR_TYPE] == "CheckpointConflictError")


def gaps_in(steps: Iterable[Step]) -> list[Gap]:
    """Return the gaps before these steps and in their changes."""
    return [gap for step in steps for gap in (step.gap_before, *step.inexactness()) if gap]
