"""Steps, errors, times and tokens of many apps, by action, by model or by day."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from typing_extensions import Unpack

from burr_otel.analysis.archive import Archive
from burr_otel.analysis.filters import Filters
from burr_otel.analysis.search import Found, search
from burr_otel.history.calls import Spending
from burr_otel.history.history import History
from burr_otel.history.times import local_time

GROUPINGS = "action", "model", "day"


class Row(NamedTuple):
    """By model, `errors` and the times are those of its calls; otherwise those of the steps."""

    key: str | None
    """None for calls that name no model, and for the total."""
    steps: int
    errors: int
    p50_seconds: float | None
    p95_seconds: float | None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """In US dollars, of the calls that have a price. None if none has."""
    unpriced_tokens: int


@dataclass(repr=False)
class Stats:
    """The figures of the apps in `found`. They are whole if `gaps` is empty."""

    by: str
    rows: list[Row]
    total: Row
    found: Found

    def __repr__(self) -> str:
        return f"<Stats by {self.by}: {len(self.rows):,} rows, {len(self.gaps):,} gaps>"

    @property
    def gaps(self) -> list[str]:
        return self.found.gaps


@dataclass
class _Tally:
    steps: int = 0
    errors: int = 0
    times: list[float] = field(default_factory=list)
    spent: list[Any] = field(default_factory=list)

    def add(self, timed: list[tuple[float, bool]], calls: list[Any]) -> None:
        self.steps += 1
        for seconds, has_failed in timed:
            self.times.append(seconds)
            self.errors += has_failed
        self.spent += [call[-1] for call in calls]

    def row(self, key: str | None) -> Row:
        times = sorted(self.times)
        p50, p95 = (times[math.ceil(len(times) * p / 100) - 1] if times else None for p in (50, 95))
        spent = Spending.total(self.spent)._asdict()
        return Row(key, self.steps, self.errors, p50, p95, len(self.spent), **spent)


def stats(history: History | Archive, by: str = "action", **filters: Unpack[Filters]) -> Stats:
    """The figures of the apps that pass the filters of `search`, by `action`, `model` or `day`.

    A call counts once, for the innermost step of those apps. Days are local.
    """
    if by not in GROUPINGS:
        raise ValueError(f"by must be one of {', '.join(GROUPINGS)}, not {by!r}.")
    return stats_of(search(history, **filters), by)


def stats_of(found: Found, by: str) -> Stats:
    keys = {summary.key: None for summary in found.summaries}
    tallies: defaultdict[str | None, _Tally] = defaultdict(_Tally)
    total = _Tally()
    for steps in found.archive.notes("steps", list(keys), lambda note: note).values():
        for action, start, seconds, has_failed, calls in steps:
            calls = [call for call in calls if keys.keys().isdisjoint(call[3])]
            if by != "model":
                key = action if by == "action" else local_time(start).date().isoformat()
                for tally in (tallies[key], total):
                    tally.add([(seconds, has_failed)], calls)
            elif calls:
                total.add([call[1:3] for call in calls], calls)
                for model in {call[0] for call in calls}:
                    own = [call for call in calls if call[0] == model]
                    tallies[model].add([call[1:3] for call in own], own)
    rows = sorted((tally.row(key) for key, tally in tallies.items()), key=lambda row: row.key or "")
    if by != "day":
        rows.sort(key=lambda row: -row.steps)
    return Stats(by, rows, total.row(None), found)
