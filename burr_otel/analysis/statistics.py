"""This module counts the steps, errors, times and tokens of apps, in groups such as releases."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from typing_extensions import Unpack

from burr_otel.analysis.archive import Archive
from burr_otel.analysis.filter_types import turns_in_scope
from burr_otel.analysis.filters import Filters
from burr_otel.analysis.notes import CallNote, StepNote
from burr_otel.analysis.search import Found, search
from burr_otel.analysis.summary import Summary, TurnSummary
from burr_otel.analysis.tallies import Row, Tally
from burr_otel.history.feedback import Feedback, without_replaced
from burr_otel.history.history import History
from burr_otel.history.times import local_time
from burr_otel.reading.spans import AppKey

GROUPINGS = "action", "model", "day", "release"
_GROUPINGS_OF_TURNS = "day", "release"
"""The groupings in which each turn belongs to one row."""


@dataclass(repr=False)
class Stats:
    """The statistics of the apps in `found`. They are complete if `gaps` is empty."""

    by: str
    rows: list[Row]
    total: Row
    found: Found
    apps: list[Summary]
    """The apps that were counted: those in `found`, and the children that ran within them."""

    def __repr__(self) -> str:
        return f"<Stats by {self.by}: {len(self.rows):,} rows, {len(self.gaps):,} gaps>"

    @property
    def gaps(self) -> list[str]:
        """The reasons why apps or steps may be missing from the counts."""
        child_gaps = [gap for app in self.apps[len(self.found) :] for gap in app.gaps]
        return list(dict.fromkeys([*self.found.gaps, *child_gaps]))


def stats(history: History | Archive, by: str = "action", **filters: Unpack[Filters]) -> Stats:
    """Return the statistics of the apps that pass the filters.

    Their children count too, unless `top_level` is set. With `since` or `until`, only the steps
    that began in that period count, and likewise with `release` or `service`. A call to a model
    counts once, for the innermost counted step that contains it.

    Args:
        history: The apps to search.
        by: What each row stands for: an `action`, a `model`, a local `day` or a `release`.
        **filters: The filters of `search`.

    Raises:
        TypeError: A keyword is not the name of a filter.
        ValueError: `by`, or the value of a filter, is not valid.
    """
    check_grouping(by)
    return stats_of(search(history, **filters), by, with_children=not filters.get("top_level"))


def check_grouping(by: str) -> None:
    """Raise ValueError unless `by` is one of `GROUPINGS`."""
    if by not in GROUPINGS:
        raise ValueError(f"by must be one of {', '.join(GROUPINGS)}, not {by!r}.")


def stats_of(found: Found, by: str, with_children: bool = True) -> Stats:
    """Return the statistics of the apps that a search found. `by` is one of `GROUPINGS`."""
    warnings = dict.fromkeys([*found.warnings, *found.feedback_warnings])
    found = replace(found, warnings=list(warnings))
    apps = _with_children(found) if with_children else found.summaries
    notes = found.archive.notes("steps", [app.key for app in apps], lambda note: note)
    versions = _model_versions(notes.values()) if by == "model" else {}
    counter = _Counter(by, found, set(notes), versions)
    for app in apps:
        counter.add_app(app, map(StepNote._make, notes[app.key]))
    return Stats(by, counter.rows(), counter.total.row(None, with_turns=True), found, apps)


@dataclass
class _Counter:
    """Adds each turn, step and piece of feedback to its rows and to the total."""

    by: str
    found: Found
    counted_apps: set[AppKey]
    model_versions: dict[str | None, str | None]
    total: Tally = field(default_factory=Tally)
    tallies: defaultdict[str | None, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def add_app(self, app: Summary, steps: Iterable[StepNote]) -> None:
        turn_indexes = set(turns_in_scope(app, self.found.period, self.found.turn_tests))
        # Feedback counts for the rows that its turn or its step counts for.
        keys_by_turn: defaultdict[int | None, set[str | None]] = defaultdict(set)
        keys_by_step: dict[tuple[int | None, int | None], set[str | None]] = {}
        for step in steps:
            if step.turn in turn_indexes and self._is_in_period(step.start):
                keys = self._add_step(step, app.turns[step.turn])
                keys_by_step[step.turn, step.sequence_id] = keys
                keys_by_turn[step.turn] |= keys
        for index in turn_indexes:
            start, _ = app.periods[index]
            if self._is_in_period(start):
                keys = self._add_turn(app, app.turns[index], start)
                if self.by in _GROUPINGS_OF_TURNS:
                    keys_by_turn[index] = keys
            elif self.by in _GROUPINGS_OF_TURNS:
                keys_by_turn.pop(index, None)
        if self.found.period is None and not self.found.turn_tests:
            keys_by_turn[None] = set()  # Feedback on a step that is missing counts in the total.
        for feedback in without_replaced(app.feedback):
            if not self.counted_apps.isdisjoint(feedback.within):
                continue  # It counts for the child's own step.
            if feedback.is_sent or feedback.sequence_id is None:
                self._add_feedback(feedback, keys_by_turn.get(feedback.turn))
            else:
                self._add_feedback(
                    feedback, keys_by_step.get((feedback.turn, feedback.sequence_id))
                )

    def _is_in_period(self, time: int) -> bool:
        first, last = self.found.period or (0, math.inf)
        return first <= time <= last

    def _day_or_release(self, turn: TurnSummary, time: int) -> str | None:
        return local_time(time).date().isoformat() if self.by == "day" else turn.release

    def _add_step(self, step: StepNote, turn: TurnSummary) -> set[str | None]:
        """Count a step, and return the keys of the rows that its feedback counts for."""
        # A call within a child that is counted too belongs to the child's own step.
        all_calls = list(map(CallNote._make, step.calls))
        calls = [call for call in all_calls if self.counted_apps.isdisjoint(call.within)]
        if self.by != "model":
            key = step.action if self.by == "action" else self._day_or_release(turn, step.start)
            self.tallies[key].add_step(step, calls)
            self.total.add_step(step, calls)
            return {key}
        calls_by_model: defaultdict[str | None, list[CallNote]] = defaultdict(list)
        for call in calls:
            calls_by_model[self.model_versions.get(call.model, call.model)].append(call)
        for model, model_calls in calls_by_model.items():
            self.tallies[model].add_calls_of_step(model_calls)
        if calls:
            self.total.add_calls_of_step(calls)
        return {self.model_versions.get(call.model, call.model) for call in all_calls}

    def _add_turn(self, app: Summary, turn: TurnSummary, start: int) -> set[str | None]:
        """Count a turn, and return the keys of the rows that it belongs to as a whole."""
        keys = {self._day_or_release(turn, start)} if self.by in _GROUPINGS_OF_TURNS else set()
        parent = app.spawned_by
        is_child = parent and (parent.partition_key, parent.app_id) in self.counted_apps
        for tally in (self.total, *(self.tallies[key] for key in keys)):
            tally.first_start = min(tally.first_start, start)
            if not is_child:
                tally.turns += 1
                tally.failed_turns += turn.has_failed
        return keys

    def _add_feedback(self, feedback: Feedback, keys: set[str | None] | None) -> None:
        """Count feedback for the rows with these keys. None means that its turn is not counted."""
        if keys is not None and not isinstance(feedback.value, str):
            for tally in (self.total, *(self.tallies[key] for key in keys)):
                tally.feedback.setdefault(feedback.name, []).append(feedback.value)

    def rows(self) -> list[Row]:
        """Return days and releases in order of time, and others with the most steps first."""
        with_turns = self.by in _GROUPINGS_OF_TURNS
        rows = [tally.row(key, with_turns) for key, tally in self.tallies.items()]
        rows = [row for row in rows if row.steps or row.turns]
        rows.sort(key=lambda row: row.key or "")
        if self.by == "release":
            rows.sort(key=lambda row: self.tallies[row.key].first_start)
        elif self.by != "day":
            rows.sort(key=lambda row: row.steps, reverse=True)
        return rows


def _model_versions(notes: Iterable[list[tuple[Any, ...]]]) -> dict[str | None, str | None]:
    """Return the version that answers to each requested name, if only one version does.

    A call that is refused names no version, and would otherwise get a row of its own.
    """
    versions: defaultdict[str | None, set[str | None]] = defaultdict(set)
    for *_, stored_calls in (step for steps in notes for step in steps):
        for call in map(CallNote._make, stored_calls):
            if call.request_model and not call.has_failed:
                versions[call.request_model].add(call.model)
    return {name: models.pop() for name, models in versions.items() if len(models) == 1}


def _with_children(found: Found) -> list[Summary]:
    """Return the apps that were found, followed by those that they spawned, directly or not."""
    if len(found.summaries) == found.among:
        return found.summaries
    found_keys = {app.key for app in found.summaries}
    children: defaultdict[AppKey, list[Summary]] = defaultdict(list)
    for app in found.all_apps:
        if app.spawned_by is not None and app.key not in found_keys:
            children[app.spawned_by.partition_key, app.spawned_by.app_id].append(app)
    apps = list(found.summaries)
    for app in apps:  # The list grows during the loop.
        apps += children.pop(app.key, ())
    return apps
