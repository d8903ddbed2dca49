"""Defines what a replay reports about one step: its verdict, and how the current code differs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from burr_otel.history.gaps import Gap


class Difference(NamedTuple):
    """One way in which the current code differs from the recording. Its secrets are redacted."""

    kind: Literal["route", "state", "result", "type", "error", "call", "reply"]
    subject: str
    """A JSON pointer into the state, the result or the arguments, or the difference in words."""
    change: dict[str, Any] | None = None
    """The operation at the pointer. Its `old` is the recorded value, and `value` the new one."""
    function: str | None = None
    """The name of the external function, if the kind is `call`."""
    pattern: str | None = None
    """The part of a subject in words that does not vary with values or indexes, for grouping."""


@dataclass(repr=False)
class Verdict:
    """The findings about one recorded step, or about the case of a whole conversation."""

    app_id: str
    partition_key: str
    sequence_id: int
    action: str
    was_run: bool = False
    """False if only the step's routing was checked."""
    differences: list[Difference] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """What could not be checked, each with its remedy."""
    gap_records: list[Gap] = field(default_factory=list)
    """The `reasons` as data. The verdict follows from these, and never from their words."""
    conversation_file: str | None = None
    """The path of the case, if it holds a whole conversation."""
    turn: int | None = None
    """The number of that conversation's first turn that differs, or in which it was stopped."""

    def __repr__(self) -> str:
        if self.conversation_file is not None:
            return f"<Conversation {self.app_id!r}: {self.verdict}>"
        return f"<Step {self.sequence_id} {self.action!r} of {self.app_id!r}: {self.verdict}>"

    @property
    def verdict(self) -> Literal["same", "changed", "skipped"]:
        """`changed` if there is a difference, else `skipped` if something could not be checked."""
        if self.differences:
            return "changed"
        return "skipped" if self.gap_records else "same"


def without_indexes(pointer: str) -> str:
    """Return a JSON pointer with its list indexes blanked, so that it fits every item."""
    return "/".join("" if key.isdecimal() else key for key in pointer.split("/"))
