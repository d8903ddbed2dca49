"""This module counts the steps, errors, times and tokens of apps by action, model or day."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from typing_extensions import Unpack

from burr_otel.analysis.archive import Archive
from burr_otel.analysis.filters import Filters
from burr_otel.analysis.notes import CallNote
from burr_otel.analysis.search import Found, search
from burr_otel.analysis.summary import Summary
from burr_otel.history.history import History
from burr_otel.history.model_calls import Spending
from burr_otel.history.times import local_time
from burr_otel.reading.spans import AppKey

GROUPINGS = "action", "model", "day"


class Row(NamedTuple):
    """The statistics of one action, one model or one day.

    For a model, `errors` and the times are those of its calls. Otherwise they are those of steps.
    """

    key: str | None
    """The action, model or day. It is None for calls that name no model, and for the total."""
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
    that began in that period count. A call to a model counts once, for the innermost counted step
    that contains it.

    Args:
        history: The apps to search.
        by: What each row stands for: an `action`, a `model`, or a `day` in the local time zone.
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
    apps = _with_children(found) if with_children else found.summaries
    first, last = found.period or (0, math.inf)
    app_keys = [summary.key for summary in apps]
    counted_apps = set(app_keys)
    tallies: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    total = _Tally()
    notes = found.archive.notes("steps", app_keys, lambda note: note).values()
    versions = _model_versions(notes) if by == "model" else {}
    for steps in notes:
        for action, start, seconds, has_failed, stored_calls in steps:
            if not first <= start <= last:
                continue
            # A call within a child that is counted too belongs to the child's own step.
            all_calls = map(CallNote._make, stored_calls)
            calls = [call for call in all_calls if counted_apps.isdisjoint(call.within)]
            if by != "model":
                key = action if by == "action" else local_time(start).date().isoformat()
                tallies[key].add_step(seconds, has_failed, calls)
                total.add_step(seconds, has_failed, calls)
            elif calls:
                calls = [
                    call._replace(model=versions.get(call.model, call.model)) for call in calls
                ]
                total.add_calls_of_step(calls)
                for model in {call.model for call in calls}:
                    model_calls = [call for call in calls if call.model == model]
                    tallies[model].add_calls_of_step(model_calls)
    rows = [tally.row(key) for key, tally in tallies.items()]
    rows.sort(key=lambda row: row.key or "")
    if by != "day":
        rows.sort(key=lambda row: row.steps, reverse=True)
    return Stats(by, rows, total.row(None), found, apps)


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
    for app in found.archive.notes("summary", None, Summary.from_data).values():
        if app.spawned_by is not None and app.key not in found_keys:
            children[app.spawned_by.partition_key, app.spawned_by.app_id].append(app)
    apps = list(found.summaries)
    for app in apps:  # The list grows during the loop.
        apps += children.pop(app.key, ())
    return apps


@dataclass
class _Tally:
    """The running totals of one `Row`."""

    steps: int = 0
    errors: int = 0
    durations: list[float] = field(default_factory=list)
    spendings: list[tuple[int, int, float | None]] = field(default_factory=list)
    """The `CallNote.spending` of each call."""

    def add_step(self, seconds: float, has_failed: bool, calls: list[CallNote]) -> None:
        """Count one step, with its own duration and failure."""
        self.steps += 1
        self.durations.append(seconds)
        self.errors += has_failed
        self.spendings += [call.spending for call in calls]

    def add_calls_of_step(self, calls: list[CallNote]) -> None:
        """Count one step, with the durations and failures of its calls."""
        self.steps += 1
        for call in calls:
            self.durations.append(call.seconds)
            self.errors += call.has_failed
            self.spendings.append(call.spending)

    def row(self, key: str | None) -> Row:
        durations = sorted(self.durations)
        return Row(
            key,
            self.steps,
            self.errors,
            p50_seconds=_percentile(durations, 50),
            p95_seconds=_percentile(durations, 95),
            max_seconds=_percentile(durations, 100),
            total_seconds=math.fsum(durations),
            calls=len(self.spendings),
            **Spending.total(self.spendings)._asdict(),
        )


def _percentile(sorted_values: list[float], percent: int) -> float | None:
    """Return a percentile by nearest rank, so that it is one of the values."""
    if not sorted_values:
        return None
    return sorted_values[math.ceil(len(sorted_values) * percent / 100) - 1]
