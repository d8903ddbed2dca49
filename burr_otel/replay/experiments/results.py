"""Defines the result of an experiment, and works out its statistics.

Only the result of each conversation is stored. The means and the counts are computed from those, so
the terminal, JSON and the viewer cannot disagree.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from statistics import fmean
from typing import Any, Literal, NamedTuple, get_args

from burr_otel.history.model_calls import Spending
from burr_otel.replay.verdicts import Difference

Outcome = Literal["same", "changed", "failed", "stopped"]
SIGNIFICANCE_LEVEL = 0.05


class Score(NamedTuple):
    """What one scorer gave to a recording and to its new run. None means that it is missing."""

    before: float | None = None
    after: float | None = None

    @property
    def change(self) -> float | None:
        """By how much the score rose, or None if either side is missing."""
        if self.before is None or self.after is None:
            return None
        return self.after - self.before


class Totals(NamedTuple):
    """The counts of one run of a conversation, or the sums over several."""

    errors: int = 0
    steps: int = 0
    spending: Spending = Spending()
    """The tokens and the cost of every model call, including those that the record answered."""

    @classmethod
    def of_all(cls, totals: Iterable[Totals]) -> Totals:
        """Return the sums of `totals`."""
        parts = list(totals)
        spending = _total_spending([part.spending for part in parts])
        return cls(sum(part.errors for part in parts), sum(part.steps for part in parts), spending)


def _total_spending(parts: list[Spending]) -> Spending:
    total = Spending.total((part.input_tokens, part.output_tokens, part.cost) for part in parts)
    return total._replace(unpriced_tokens=sum(part.unpriced_tokens for part in parts))


@dataclass(repr=False)
class ConversationResult:
    """What came of running one conversation again. Its secrets are redacted."""

    app_id: str
    partition_key: str
    outcome: Outcome
    """`failed` means that a turn raised an error, and that the recorded turn did not."""
    turns: int = 0
    """How many turns the recording has."""
    first_differing_turn: int | None = None
    """The number of that turn, from 1. The user's later turns may no longer fit the replies."""
    difference: Difference | None = None
    """The first difference in that turn."""
    reason: str | None = None
    """Why the conversation stopped, or the error with which it failed."""
    scores: dict[str, Score] = field(default_factory=dict)
    """The scores, by the name of the scorer. A stopped conversation has none for its new run."""
    before: Totals = field(default_factory=Totals)
    after: Totals = field(default_factory=Totals)
    live_calls: int = 0
    """How many model calls were really made."""
    live_spending: Spending = field(default_factory=Spending)
    """The tokens and the cost of those calls."""
    new_app_id: str | None = None
    """The app id of the new run in the experiment's file, or None if the file does not have it."""

    def __repr__(self) -> str:
        return f"<Conversation {self.app_id!r}: {self.outcome}>"

    @property
    def lower_scores(self) -> dict[str, Score]:
        """The scores that fell."""
        return {name: score for name, score in self.scores.items() if (score.change or 0) < 0}

    @property
    def is_worse(self) -> bool:
        """Whether the conversation failed, or any of its scores fell."""
        return self.outcome == "failed" or bool(self.lower_scores)

    def as_data(self) -> dict[str, Any]:
        """Return this result as JSON data. Files store it, so a key must keep its meaning."""
        return vars(self) | {
            "difference": self.difference and self.difference._asdict(),
            "scores": {name: score._asdict() for name, score in self.scores.items()},
            "before": totals_as_data(self.before),
            "after": totals_as_data(self.after),
            "live_spending": self.live_spending._asdict(),
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> ConversationResult:
        """Return the result for which `as_data` gave `data`."""
        rebuilt: dict[str, Any] = {
            "difference": data["difference"] and Difference(**data["difference"]),
            "scores": {name: Score(**score) for name, score in data["scores"].items()},
            "before": _totals_from_data(**data["before"]),
            "after": _totals_from_data(**data["after"]),
            "live_spending": Spending(**data["live_spending"]),
        }
        known = {one.name: data[one.name] for one in fields(cls)}  # A later release may add keys.
        return cls(**known | rebuilt)


def totals_as_data(totals: Totals) -> dict[str, Any]:
    """Return `totals` as one flat JSON object."""
    return {"errors": totals.errors, "steps": totals.steps, **totals.spending._asdict()}


def _totals_from_data(errors: int, steps: int, **spending: Any) -> Totals:
    return Totals(errors, steps, Spending(**spending))


class ScoreSummary(NamedTuple):
    """One score over the conversations that have it both for the recording and for the new run."""

    conversations: int
    before: float | None
    """The mean, or None if there is no such conversation."""
    after: float | None
    better: int
    worse: int

    @classmethod
    def of(cls, scores: Iterable[Score]) -> ScoreSummary:
        """Return the summary of one scorer's `scores`."""
        pairs = [(old, new) for old, new in scores if old is not None and new is not None]
        if not pairs:
            return cls(0, None, None, 0, 0)
        return cls(
            conversations=len(pairs),
            before=fmean(old for old, _ in pairs),
            after=fmean(new for _, new in pairs),
            better=sum(new > old for old, new in pairs),
            worse=sum(new < old for old, new in pairs),
        )

    @property
    def p_value(self) -> float:
        """The chance that coin tosses would be at least as uneven as `better` and `worse`.

        This is the exact two-sided sign test. For a bool it is the same as McNemar's exact test.
        """
        tosses = self.better + self.worse
        tail = sum(math.comb(tosses, heads) for heads in range(min(self.better, self.worse) + 1))
        return min(1.0, 2 * tail / (1 << tosses))

    @property
    def is_significant(self) -> bool:
        """Whether `better` and `worse` differ by more than chance would explain."""
        return self.p_value < SIGNIFICANCE_LEVEL

    @property
    def has_fallen(self) -> bool:
        """Whether the mean fell by more than a rounding error."""
        if self.before is None or self.after is None:
            return False
        return self.after < self.before and not math.isclose(self.after, self.before)


@dataclass(repr=False)
class Experiment:
    """The result of an experiment."""

    id: str
    agent: str = ""
    """The `module:name` of the agent, if it was given by name."""
    conversations: list[ConversationResult] = field(default_factory=list)
    """The conversations that have finished, in the order in which they were chosen."""
    unfinished: int = 0
    """How many of the chosen conversations are missing, because the experiment ended early."""
    is_interrupted: bool = False
    """Whether Ctrl-C ended it. Any other cause is among the `gaps`."""
    calls_without_result: int = 0
    """The live model calls of unfinished conversations, and of those whose process ended."""
    file: str | None = None
    """The path of the file in which the experiment was saved."""
    gaps: list[str] = field(default_factory=list)
    """Why the result may be incomplete, such as spans of a recording that were lost."""
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in self.counts.items())
        return f"<Experiment: {counts}>"

    @property
    def counts(self) -> dict[str, int]:
        """The number of conversations that are `same`, `changed`, `failed` and `stopped`."""
        counts = Counter[str](result.outcome for result in self.conversations)
        return {outcome: counts[outcome] for outcome in get_args(Outcome)}

    @property
    def stopped(self) -> list[ConversationResult]:
        """The conversations that could not go on. They are in no score and in no total."""
        return [result for result in self.conversations if result.outcome == "stopped"]

    @property
    def compared(self) -> list[ConversationResult]:
        """The conversations that did not stop."""
        return [result for result in self.conversations if result.outcome != "stopped"]

    @property
    def worse(self) -> list[ConversationResult]:
        """The conversations that failed, or in which any score fell."""
        return [result for result in self.compared if result.is_worse]

    @property
    def scores(self) -> dict[str, ScoreSummary]:
        """The summary of each score, by the name of its scorer."""
        names = dict.fromkeys(name for result in self.conversations for name in result.scores)
        compared = self.compared
        return {
            name: ScoreSummary.of(result.scores.get(name, Score()) for result in compared)
            for name in names
        }

    @property
    def before(self) -> Totals:
        """The totals of the recordings of the `compared` conversations."""
        return Totals.of_all(result.before for result in self.compared)

    @property
    def after(self) -> Totals:
        """The totals of their new runs."""
        return Totals.of_all(result.after for result in self.compared)

    @property
    def live_calls(self) -> int:
        """How many model calls were really made, also in conversations that stopped."""
        return self.calls_without_result + sum(result.live_calls for result in self.conversations)

    @property
    def live_spending(self) -> Spending:
        """The tokens and the cost of those calls, apart from the `calls_without_result`."""
        return _total_spending([result.live_spending for result in self.conversations])

    @property
    def has_regression(self) -> bool:
        """Whether the mean of any score fell, or any conversation failed."""
        has_lower_mean = any(summary.has_fallen for summary in self.scores.values())
        return has_lower_mean or self.counts["failed"] > 0
