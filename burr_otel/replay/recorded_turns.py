"""Defines a recorded conversation in the form in which it is fed to the current code.

A turn is one call of an app, such as `run` or `step`. Feeding it means making the same call, with
the recorded inputs and the recorded `halt_before` and `halt_after`. These classes hold only data,
which may come from spans or from a case file, and may be sent to another process.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import Gap
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.recordings import Period
from burr_otel.replay.recorded_edits import RecordedEdits


class Pause(NamedTuple):
    """The place at which a turn returned to its caller."""

    kind: Literal["before", "after", "end"]
    """`end` means that the graph has no next action."""
    action: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.action}".rstrip()

    @classmethod
    def of(cls, stop_reason: str | None, last_action: str, next_action: str) -> Pause | None:
        """Return the pause of a call that ended for `stop_reason`, or None if it did not pause."""
        match stop_reason:
            case "halt_before":
                return cls("before", next_action)
            case "halt_after":
                return cls("after", last_action)
            case "no_next_action":
                return cls("end")
        return None


@dataclass
class RecordedTurn:
    """One recorded call of an app. Its actions have the names under which they were recorded."""

    number: int
    """The turn's number, from 1. If the caller edited the state between two of a turn's steps, as
    it can under `iterate`, the turn is fed in several parts that have the same number."""
    method: str
    inputs: RecordedValues
    halt_before: list[str] = field(default_factory=list)
    halt_after: list[str] = field(default_factory=list)
    restarts_at: str | None = None
    """The first action, if the turn began there and not where the previous one had paused."""
    edits: RecordedEdits | None = None
    """What the caller did to the state just before the turn."""
    period: Period | None = None
    steps: int = 0
    """How many steps the turn ran after the place at which the conversation is started again."""
    ended_by: Literal["caller", "max_steps"] | None = None
    """What ended the turn early. The caller does so if it stops iterating or is killed."""
    last_action: str | None = None
    """The last action that completed, if the caller ended the turn."""
    last_action_runs: int = 1
    """How often that action had completed by then."""

    calls: list[CallRecord] = field(default_factory=list)
    """The external calls. Each has the `sequence_id` of the turn's own step that led to it."""
    calls_gap: Gap | None = None
    """Why the turn may have made more calls than those."""
    record_calls: str = "none"
    """Which HTTP calls the hook recorded: `models`, `http` or `none`."""

    error: str | None = None
    """The error that the call raised, as `Type: message`."""
    pause: Pause | None = None
    state: RecordedValues = field(default_factory=lambda: RecordedValues({}))
    """The state after the turn. A case has only the keys that it checks."""
    replies: list[str] = field(default_factory=list)
    """The assistant's new messages. Only a case has them."""
    replies_gap: Gap | None = None

    @property
    def is_single_step(self) -> bool:
        """Whether the call was `step` or `astep`."""
        return self.method in ("step", "astep")


@dataclass
class RecordedConversation:
    """A whole conversation, from the state before its first step."""

    app_id: str
    partition_key: str
    first_state: RecordedValues
    turns: list[RecordedTurn]
    first_sequence_id: int = 0
    checked_keys: list[str] | None = None
    """The keys of the state that are compared after each turn, or None for all of them."""
    chat_pointer: str | None = None
    """The JSON pointer of the list in which the `replies` were found, if they are compared."""

    @property
    def calls(self) -> list[CallRecord]:
        """The external calls of all the turns."""
        return [call for turn in self.turns for call in turn.calls]
