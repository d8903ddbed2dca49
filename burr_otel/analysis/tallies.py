"""This module defines one row of the statistics, and the running totals that it is made from."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import mean
from typing import NamedTuple

from burr_otel.analysis.notes import CallNote, StepNote
from burr_otel.history.model_calls import Spending


class Row(NamedTuple):
    """The statistics of one action, one model, one day or one release.

    For a model, `errors` and the times are those of its calls. Otherwise they are those of steps.
    """

    key: str | None
    """The action, model, day or release. It is None if the spans name none, and for the total."""
    steps: int
    errors: int
    p50_seconds: float | None
    p95_seconds: float | None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """The cost in US dollars of the calls that have a price, or None if no call has one."""
    unpriced_tokens: int
    max_seconds: float | None
    total_seconds: float
    turns: int | None
    """The number of turns, apart from those of children. It is None for an action or a model."""
    failed_turns: int | None
    """How many of `turns` ended with an error, as a turn does that reaches its `max_steps`."""
    feedback: dict[str, float]
    """The mean of the feedback of each name that has numbers or bools."""
    feedback_counts: dict[str, int]
    """How many values each of those means is made of."""


@dataclass
class Tally:
    """The running totals of one `Row`."""

    steps: int = 0
    errors: int = 0
    durations: list[float] = field(default_factory=list)
    spendings: list[tuple[int, int, float | None]] = field(default_factory=list)
    """The `CallNote.spending` of each call."""
    turns: int = 0
    failed_turns: int = 0
    first_start: float = math.inf
    """When the earliest turn began."""
    feedback: dict[str, list[float]] = field(default_factory=dict)
    """The values of each name."""

    def add_step(self, step: StepNote, calls: list[CallNote]) -> None:
        """Count one step, with its own duration and failure."""
        self.steps += 1
        self.durations.append(step.seconds)
        self.errors += step.has_failed
        self.spendings += [call.spending for call in calls]

    def add_calls_of_step(self, calls: list[CallNote]) -> None:
        """Count one step, with the durations and failures of its calls."""
        self.steps += 1
        for call in calls:
            self.durations.append(call.seconds)
            self.errors += call.has_failed
            self.spendings.append(call.spending)

    def row(self, key: str | None, with_turns: bool) -> Row:
        """Return the finished row. Without `with_turns`, its counts of turns are None."""
        durations = sorted(self.durations)
        feedback = sorted(self.feedback.items())
        return Row(
            key,
            self.steps,
            self.errors,
            p50_seconds=_percentile(durations, 50),
            p95_seconds=_percentile(durations, 95),
            max_seconds=_percentile(durations, 100),
            total_seconds=math.fsum(durations),
            calls=len(self.spendings),
            turns=self.turns if with_turns else None,
            failed_turns=self.failed_turns if with_turns else None,
            feedback={name: float(mean(values)) for name, values in feedback},
            feedback_counts={name: len(values) for name, values in feedback},
            **Spending.total(self.spendings)._asdict(),
        )


def _percentile(sorted_values: list[float], percent: int) -> float | None:
    """Return a percentile by nearest rank, so that it is one of the values."""
    if not sorted_values:
        return None
    return sorted_values[math.ceil(len(sorted_values) * percent / 100) - 1]
