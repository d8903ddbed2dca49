"""Apps, their turns and their steps, as spans tell of them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from burr_otel import names
from burr_otel.reading.otlp import Span, TraceError

Operation = dict[str, Any]
_decode = json.JSONDecoder().raw_decode

AppKey = tuple[str, str]
"""A partition key and an app id."""


def parsed(value: Any) -> Any:
    """A JSON attribute, or None if it is absent or was cut on its way."""
    try:
        return _decode(value)[0] if type(value) is str else value
    except (ValueError, RecursionError):
        return None


def texts(value: Any) -> list[str]:
    """An array attribute. Jaeger may return one as JSON."""
    items = parsed(value)
    return list(map(str, items)) if isinstance(items, list) else []


def _patch(text: Any) -> list[Operation] | None:
    found = parsed(text)
    if type(found) is not list:
        return None
    for operation in found:
        if (
            type(operation) is not dict
            or type(operation.get("path")) is not str
            or type(operation.get("op")) is not str
        ):
            return None
    return found


@dataclass(eq=False, slots=True)
class Step:
    app: App
    span: Span
    sequence_id: int
    action: str
    previous: Step | None = None
    """The step whose state this one starts from or, across a gap, the nearest earlier one."""
    gap: str | None = None
    """What is missing just before this step."""
    tokens: int = 0
    children: tuple[App, ...] = ()

    def __getitem__(self, attribute: str) -> Any:
        return self.span.attributes.get(attribute)

    def __str__(self) -> str:
        return f"step {self.sequence_id} ({self.action}) of {self.app.app_id}"

    @property
    def status(self) -> str:
        """`completed`, `failed`, or `unsaved` if its checkpoint failed and it was undone."""
        return str(self[names.STEP_STATUS] or "completed")

    @property
    def seconds(self) -> float:
        return (self.span.end - self.span.start) / 1e9

    @property
    def edits(self) -> list[Operation] | None:
        """None if unreadable. Parsed at each use, so the caller may change it."""
        return _patch(self[names.EDITS]) if self[names.EDITS] else []

    @property
    def diff(self) -> list[Operation] | None:
        return _patch(self[names.DIFF])

    @property
    def why(self) -> str:
        if self[names.TRANSITION_FROM] is None:
            was_retried = self[names.ORIGIN_KIND] == "retry"
            return "retry" if was_retried else "entrypoint"
        condition = self[names.TRANSITION_CONDITION]
        reason = f"after {self[names.TRANSITION_FROM]}" + (
            f" if {condition}" if condition != "default" else ""
        )
        rejected = self[names.TRANSITION_REJECTED] and texts(self[names.TRANSITION_REJECTED])
        return f"{reason}; not {', '.join(rejected)}" if rejected else reason

    def inexactness(self) -> Iterator[str]:
        """What keeps this step's changes from being known exactly."""
        if not (self[names.TRUNCATED] or self[names.REDACTED]) and self.diff is not None:
            return
        edits, diff = self.edits, self.diff
        if edits is None or diff is None or self[names.OMITTED_CHANGES]:
            yield f"Some changes of {self} are truncated away."
        for flag in ("truncated", "redacted"):
            operations = (edits or []) + (diff or [])
            if any(flaw(operation) == flag for operation in operations):
                yield f"Values in {self} are {flag}."


def flaw(operation: Operation) -> str | None:
    if operation.get("truncated"):
        return "truncated"
    has_no_value = operation["op"] != "remove" and "value" not in operation
    return "redacted" if has_no_value or operation.get("redacted") else None


@dataclass(eq=False)
class Turn:
    """One call of `run`, `step` and the like."""

    trace_id: str
    span: Span | None = None
    steps: list[Step] = field(default_factory=list)

    def __getitem__(self, attribute: str) -> Any:
        return self.span and self.span.attributes.get(attribute)

    @property
    def start(self) -> int:
        return self.span.start if self.span else self.steps[0].span.start


@dataclass(frozen=True)
class Branch:
    """A step of another app."""

    partition_key: str
    app_id: str
    sequence_id: int | None


@dataclass(eq=False)
class App:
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

    def is_superseded(self, step: Step) -> bool:
        return bool(self.restarts) and step.span.start < self.restarts[-1].span.start

    @property
    def outcome(self) -> str:
        return str(self.turns[-1][names.STOP_REASON] or "unknown")

    @property
    def head(self) -> Step:
        """The last step that took effect."""
        if not self.steps:
            raise TraceError(f"App {self.app_id!r} has no traced step.")
        followed = {step.previous for step in self.steps}
        return max(self.steps, key=lambda s: (not _lost_a_race(s), s not in followed, s.span.start))

    def line(self) -> list[Step]:
        """The steps that led to the last one, through the ancestors of a fork."""
        steps: dict[Step, None] = {}
        step: Step | None = self.head
        while step is not None and step not in steps:
            steps[step], step = None, step.previous
        return list(reversed(steps))

    def gaps_at_end(self) -> Iterator[str]:
        turn = self.turns[-1]
        if turn.span is None:
            yield f"The last turn of {self.app_id} has no run span, so it may have more steps."
        elif turn[names.LAST_SEQUENCE_ID] != (turn.steps[-1].sequence_id if turn.steps else None):
            yield f"The last step of {self.app_id} is missing from the traces."
        elif (
            not self.restarts
            and all(step.sequence_id < self.reached for step in self.steps)
            and self.reached >= 0
        ):
            yield f"{self.app_id} reached step {self.reached}, which is missing from the traces."


def _lost_a_race(step: Step) -> bool:
    return bool(step[names.ERROR_TYPE] == "CheckpointConflictError")


def gaps_in(steps: Iterable[Step]) -> list[str]:
    return [gap for step in steps for gap in (step.gap, *step.inexactness()) if gap]
