"""What a list of apps shows of each, and a filter asks of it, without its states."""

from __future__ import annotations

from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.apps import App, Branch, Turn
from burr_otel.history.calls import Spending
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.times import local_time
from burr_otel.reading.otlp import AppKey

_PAUSES = "halt_before", "halt_after", "step"


class Summary(NamedTuple):
    """One app in figures. Those of a map include its children's time and tokens."""

    partition_key: str
    app_id: str
    forked_from: Branch | None
    spawned_by: Branch | None
    spending: Spending
    periods: list[tuple[int, int]]
    """When each turn began and ended, in nanoseconds."""
    steps: int
    errors: int
    """Its failed steps, and the turns that failed outside any step."""
    error_types: list[str]
    actions: list[str]
    repeats: int
    """The most times that one action ran in a turn. Its retries do not count."""
    outcome: str
    next_action: str | None
    gaps: list[str]
    """Why it may have more steps than these."""

    def __repr__(self) -> str:
        return f"<Summary of {self.app_id!r}: {self.steps:,} steps, {self.errors:,} errors>"

    @property
    def key(self) -> AppKey:
        return self.partition_key, self.app_id

    @property
    def started(self) -> datetime:
        return local_time(min(start for start, _ in self.periods))

    @property
    def last_active(self) -> datetime:
        return local_time(max(end for _, end in self.periods))

    @property
    def seconds(self) -> float:
        """The time that its turns took, without the pauses between them."""
        return sum(end - start for start, end in self.periods) / 1e9

    @property
    def slowest_turn(self) -> float:
        return max(end - start for start, end in self.periods) / 1e9

    @property
    def waiting_for(self) -> str | None:
        """The action before which it is paused."""
        return self.next_action if self.outcome in _PAUSES else None

    @classmethod
    def of(cls, app: App) -> Summary:
        errors = [kind for turn in app.turns for kind in _errors(turn)]
        runs = (Counter(s.action for s in turn.steps if s.attempt == 1) for turn in app.turns)
        return cls(
            app.partition_key,
            app.app_id,
            app.forked_from,
            app.spawned_by,
            Spending.of(call for step in app.steps for call in step.calls),
            [(turn.start, turn.end) for turn in app.turns],
            len(app.steps),
            len(errors),
            sorted(set(errors)),
            sorted({step.action for step in app.steps}),
            max((count for counts in runs for count in counts.values()), default=0),
            app.outcome,
            app.turns[-1][names.NEXT_ACTION],
            describe_all([*(step.gap_before for step in app.steps), *app.gaps_at_end()]),
        )

    def as_data(self) -> tuple[Any, ...]:
        branches = (branch and tuple(vars(branch).values()) for branch in self[2:4])
        return (*self[:2], *branches, tuple(self.spending), *self[5:])

    @classmethod
    def from_data(cls, data: tuple[Any, ...]) -> Summary:
        fork, spawn, spending = data[2:5]
        parts = fork and Branch(*fork), spawn and Branch(*spawn), Spending(*spending)
        return cls._make((*data[:2], *parts, *data[5:]))


def _errors(turn: Turn) -> list[str]:
    found = [step.error_type or "error" for step in turn.steps if step.error]
    return [*found, turn[names.ERROR_TYPE] or "error"] if turn.error else found
