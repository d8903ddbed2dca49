"""This module summarizes an app: what a list of apps shows, and what most filters look at.

A summary holds no state, so an index can store one for every app and load them all quickly. A turn
is one call to the app, such as `run()`, with the steps that it ran.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.analysis.first_words import first_words
from burr_otel.analysis.pauses import waiting_for
from burr_otel.analysis.statuses import FAILED_OUTCOMES, status_after_last_turn
from burr_otel.history.apps import App, ParentStep, Turn
from burr_otel.history.feedback import Feedback, FeedbackValue, TurnExtent, latest_values
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import GapKind
from burr_otel.history.model_calls import Spending
from burr_otel.history.times import local_time
from burr_otel.reading.spans import AppKey

_LONGEST_STEP_SECONDS = 600
"""A turn that has not ended counts as running until it has been silent for this long."""
_KINDS_OF_OPEN_TURN = (
    GapKind.RUN_SPAN_MISSING,
    GapKind.LAST_TURN_MISSING,
    GapKind.REACHED_STEP_MISSING,
)


class TurnSummary(NamedTuple):
    """What searches and statistics need to know about one turn, besides its times."""

    service: str | None
    release: str | None
    has_failed: bool
    """Whether the turn ended with an error."""
    first_sequence_id: int
    next_sequence_id: int
    """The sequence id after the turn's last. It equals the first if the turn has no step."""

    @classmethod
    def of(cls, turn: Turn) -> TurnSummary:
        """Return the summary of `turn`."""
        has_failed = turn[names.STOP_REASON] in FAILED_OUTCOMES
        sequence_ids = turn.extent.sequence_ids
        return cls(turn.service, turn.release, has_failed, sequence_ids.start, sequence_ids.stop)


class Summary(NamedTuple):
    """The statistics of one app. An app with a map includes the time and tokens of its children."""

    partition_key: str
    app_id: str
    forked_from: ParentStep | None
    spawned_by: ParentStep | None
    spending: Spending
    periods: list[tuple[int, int]]
    """When each turn began and ended, in nanoseconds."""
    steps: int
    errors: int
    """The number of failed steps, and of turns that failed outside any step."""
    error_types: list[str]
    actions: list[str]
    repeats: int
    """The most times that one action ran in a turn. Retries do not count."""
    outcome: str
    """How the last turn ended."""
    next_action: str | None
    gaps: list[str]
    """The reasons why the app may have more steps or model calls than were counted."""
    open_turn_gaps: list[str]
    """The `gaps` that a turn has until it ends, since its span is exported only then."""
    first_words: str
    """The start of what the user said first, or "" if that is not known."""
    experiment_id: str | None
    """The id of the experiment that ran the app, or None if the app is a recording."""
    status_when_ended: str
    """The `status`, provided that the last turn is not running."""
    turns: list[TurnSummary]
    """More about each turn in `periods`."""
    feedback: list[Feedback]
    """The feedback on the app, oldest first."""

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
        """The time that the app's turns took, without the pauses between them."""
        return sum(end - start for start, end in self.periods) / 1e9

    @property
    def slowest_turn(self) -> float:
        """The seconds that the longest turn took."""
        return max(end - start for start, end in self.periods) / 1e9

    @property
    def waiting_for(self) -> str | None:
        """The action before which the app is paused, or None if it is not paused."""
        return waiting_for(self.outcome, self.next_action)

    @property
    def is_running(self) -> bool:
        """Whether the last turn has not ended and is recent. Its process may also have died."""
        if not self.open_turn_gaps:
            return False
        silence = time.time() - max(end for _, end in self.periods) / 1e9
        return silence < _LONGEST_STEP_SECONDS

    @property
    def status(self) -> str:
        """Where the last turn left the app: `running`, `waiting`, `finished` or `failed`."""
        return "running" if self.is_running else self.status_when_ended

    @property
    def services(self) -> list[str]:
        """The services that ran the app's turns, each once."""
        return _distinct(turn.service for turn in self.turns)

    @property
    def releases(self) -> list[str]:
        """The releases that ran the app's turns, each once, with that of the latest turn last."""
        return _distinct(turn.release for turn in self.turns)

    @property
    def latest_feedback(self) -> dict[str, FeedbackValue]:
        """The latest value of each name of feedback."""
        return latest_values(self.feedback)

    @property
    def turn_extents(self) -> list[TurnExtent]:
        """The `extent` of each turn."""
        return [
            TurnExtent(start, range(turn.first_sequence_id, turn.next_sequence_id))
            for (start, _), turn in zip(self.periods, self.turns, strict=True)
        ]

    @classmethod
    def of(cls, app: App) -> Summary:
        """Return the summary of `app`."""
        error_types = [error_type for turn in app.turns for error_type in _error_types(turn)]
        step_gaps = [gap for step in app.steps for gap in (step.gap_before, *step.gaps_in_counts)]
        end_gaps = list(app.gaps_at_end())
        open_turn_gaps = [gap for gap in end_gaps if gap.kind in _KINDS_OF_OPEN_TURN]
        return cls(
            partition_key=app.partition_key,
            app_id=app.app_id,
            forked_from=app.forked_from,
            spawned_by=app.spawned_by,
            spending=Spending.of(call for step in app.steps for call in step.calls),
            periods=[(turn.start, turn.end) for turn in app.turns],
            steps=len(app.steps),
            errors=len(error_types),
            error_types=sorted(set(error_types)),
            actions=sorted({step.action for step in app.steps}),
            repeats=max(map(_most_repeats, app.turns), default=0),
            outcome=app.outcome,
            next_action=app.next_action,
            gaps=describe_gaps([*step_gaps, *end_gaps]),
            open_turn_gaps=describe_gaps(open_turn_gaps),
            first_words=first_words(app),
            experiment_id=app.experiment_id,
            status_when_ended=status_after_last_turn(app),
            turns=list(map(TurnSummary.of, app.turns)),
            feedback=app.feedback,
        )

    def as_data(self) -> tuple[Any, ...]:
        """Return this summary as built-in types, which the index can store.

        Sent feedback is left out. `feedback_search.load_summaries` adds it again.
        """
        partition_key, app_id, forked_from, spawned_by, spending, *plain_fields, _, _ = self
        branches = _branch_as_data(forked_from), _branch_as_data(spawned_by)
        turns = list(map(tuple, self.turns))
        feedback = [tuple(one) for one in self.feedback if not one.is_sent]
        return partition_key, app_id, *branches, tuple(spending), plain_fields, turns, feedback

    @classmethod
    def from_data(cls, data: tuple[Any, ...]) -> Summary:
        """Return the summary for which `as_data` gave `data`."""
        partition_key, app_id, forked_from, spawned_by, spending, plain, turns, feedback = data
        return cls._make(
            (
                partition_key,
                app_id,
                ParentStep(*forked_from) if forked_from else None,
                ParentStep(*spawned_by) if spawned_by else None,
                Spending(*spending),
                *plain,
                list(map(TurnSummary._make, turns)),
                list(map(Feedback._make, feedback)),
            )
        )


def _distinct(labels: Iterable[str | None]) -> list[str]:
    """Return each label once, in the order of their last appearances."""
    newest_first = dict.fromkeys(reversed([label for label in labels if label is not None]))
    return list(reversed(newest_first))


def _branch_as_data(branch: ParentStep | None) -> tuple[Any, ...] | None:
    return None if branch is None else tuple(vars(branch).values())


def _most_repeats(turn: Turn) -> int:
    runs_by_action = Counter(step.action for step in turn.steps if step.attempt == 1)
    return max(runs_by_action.values(), default=0)


def _error_types(turn: Turn) -> list[str]:
    """Return the type of each error in a turn. An error whose type is unknown is "error"."""
    error_types = [step.error_type or "error" for step in turn.steps if step.error]
    if turn.error:
        error_types.append(turn[names.ERROR_TYPE] or "error")
    return error_types
