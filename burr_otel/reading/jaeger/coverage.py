"""Works out which periods a search must cover, given what it has covered before.

A span is exported when it ends, and Jaeger finds it by when it started. So a span that was not
there at the last fetch may have started at any time. It is found in one of four ways:

1. It started shortly before that fetch, or later. That period is always searched.
2. It started earlier, and ran until about then. Only spans that lasted so long are searched for.
3. It was held up on its way, and started at a time when no known trace was active. The longest of
   those quiet periods are always searched, which downloads nothing unless there is such a span.
4. It was held up, and started at a busy time. Every period is searched again when it reaches
   certain ages, which lie ever further apart.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

DELIVERY_TIME = 10 * SECOND
"""How long after its end a span is expected in Jaeger. An SDK sends a batch every 5 seconds."""

_LONG_SPAN = SECOND
_DURATION_FACTOR = 4
_RECHECK_AGES = MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, 7 * DAY
"""After the last of these, each age is twice the one before."""
_TIME_BETWEEN_RECHECKS = 5 * MINUTE
_MAX_QUIET_PERIODS = 8
_MARGIN = 1000
"""How far a quiet period keeps from a known trace, since stores round times in different ways."""


class Period(NamedTuple):
    """The spans that started from `first` to `last` inclusive, and lasted `min_duration`."""

    first: int
    last: int
    min_duration: int = 0


def settled_time(fetched_at: int) -> int:
    """Return the time before which only long or late spans were missing at a fetch."""
    return fetched_at - DELIVERY_TIME - _LONG_SPAN


@dataclass
class Coverage:
    """What has been fetched for one search."""

    fetched_at: int
    rechecked_at: int
    oldest: int
    """Everything from this time on has been searched."""
    newest_start: int = 0
    """The latest start of a fetched span before the settled time, or 0 if there is none."""
    crowded_times: list[int] = field(default_factory=list)
    """The microseconds in which more traces started than a search returned."""
    quiet_periods: list[list[int]] = field(default_factory=list)
    """The first and the last time of some periods that no known trace overlaps."""

    @classmethod
    def empty(cls, now: int) -> Coverage:
        return cls(fetched_at=now, rechecked_at=now, oldest=settled_time(now))

    @property
    def recent_start(self) -> int:
        """The time from which everything is searched at the next fetch.

        This reaches back to the newest span that is known. A quiet period costs nothing to search,
        and it is where the spans appear that a Collector has queued during an outage.
        """
        return min(max(self.newest_start + 1, self.oldest), settled_time(self.fetched_at) + 1)

    def forget_until(self, time: int) -> None:
        """Make the next fetch search everything up to `time` again."""
        self.oldest = max(self.oldest, min(time + 1, settled_time(self.fetched_at)))

    def note_search(self, searched: Period, traces: Iterable[Period], now: int) -> None:
        """Update `quiet_periods`, given when each trace of a complete search was active."""
        first, last = searched.first, min(searched.last, settled_time(now))
        candidates = [[first, last]] if first <= last else []
        active = [[trace.first - _MARGIN, trace.last + _MARGIN] for trace in traces]
        quiet = _without(_joined([*self.quiet_periods, *candidates]), _joined(active))
        # A late span is far more likely to be minutes old than weeks, so recent periods count more.
        quiet.sort(key=lambda ends: (ends[1] - ends[0]) / (abs(now - ends[1]) + MINUTE))
        self.quiet_periods = quiet[-_MAX_QUIET_PERIODS:]

    def is_recheck_due(self, now: int) -> bool:
        # The time is also up if the server's clock has been set back.
        return abs(now - self.rechecked_at) >= _TIME_BETWEEN_RECHECKS

    def earlier_periods(self, now: int) -> Iterator[Period]:
        """Yield the periods before `recent_start` that may have spans which were not fetched."""
        periods = list(self._periods_of_long_spans())
        periods += [Period(first, last) for first, last in self.quiet_periods]
        if self.is_recheck_due(now):
            periods += self._periods_to_recheck(now)
        for period in periods:
            first = max(period.first, self.oldest)
            last = min(period.last, self.recent_start - 1)
            if first <= last:
                yield Period(first, last, period.min_duration)

    def _periods_of_long_spans(self) -> Iterator[Period]:
        """Yield periods that hold every span which was running, or on its way, at the last fetch.

        The earlier such a span started, the longer it has lasted.
        """
        earliest_end = self.fetched_at - DELIVERY_TIME
        duration = _LONG_SPAN
        while earliest_end - duration >= self.oldest:
            longer = duration * _DURATION_FACTOR
            yield Period(earliest_end - longer, earliest_end - duration, duration)
            duration = longer

    def _periods_to_recheck(self, now: int) -> list[Period]:
        """Return the periods that have passed one of the ages since the last recheck."""
        ages = list(_RECHECK_AGES)
        while now - 2 * ages[-1] >= self.oldest:
            ages.append(2 * ages[-1])
        periods: list[Period] = []
        for age in ages:
            first, last = self.rechecked_at - age, now - age
            if periods and last >= periods[-1].first:  # The two overlap, so they are joined.
                last = periods.pop().last
            periods.append(Period(first, last))
        return periods


def _joined(periods: Iterable[list[int]]) -> list[list[int]]:
    """Return the periods in order, with those that overlap or touch joined into one."""
    joined: list[list[int]] = []
    for first, last in sorted(periods):
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return joined


def _without(periods: list[list[int]], holes: list[list[int]]) -> list[list[int]]:
    """Return the parts of `periods` that lie in none of `holes`, which must be in order."""
    parts = []
    for first, last in periods:
        for hole_first, hole_last in holes:
            if hole_last >= first and hole_first <= last:
                parts.append([first, hole_first - 1])
                first = hole_last + 1
        parts.append([first, last])
    return [[first, last] for first, last in parts if first <= last]
