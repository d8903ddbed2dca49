"""Fetches all the traces of a period, in parts if one search cannot return them all.

Jaeger's search has a limit and no paging, and each store has its own idea of which traces to leave
out. So a part counts as fetched only when a search of it stays within the limit.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from burr_otel.reading.jaeger.api import JaegerApi, Search
from burr_otel.reading.jaeger.traces import Trace

_GROWTH_IF_EMPTY = 16
_GROWTH_IF_SPARSE = 2


class Page(NamedTuple):
    """The traces of one part of a period, which reaches from `first` to `last` inclusive."""

    first: int
    last: int
    traces: list[Trace]
    is_complete: bool
    """False if the part is a single microsecond, and still has more traces than the limit."""


def fetch_pages(
    api: JaegerApi, search: Search, first: int, last: int, limit: int
) -> Iterator[Page]:
    """Yield pages that together cover the time from `first` to `last`, the newest page first."""
    width = last - first + 1
    while first <= last:
        start = max(first, last - width + 1)
        traces = api.search(search, start, last, limit + 1)  # The extra one shows there are more.
        is_complete = len(traces) <= limit
        if not is_complete and start < last:
            width = _narrower_width(traces, start, last)
            continue
        yield Page(start, last, traces, is_complete)
        last = start - 1
        if not traces:
            width *= _GROWTH_IF_EMPTY
        elif len(traces) <= limit / 3:
            width *= _GROWTH_IF_SPARSE


def _narrower_width(traces: list[Trace], first: int, last: int) -> int:
    """Return the width of a part that ends at `last`, and holds about half of `traces`.

    Halving the time would download a full search again and again, when the traces came in a burst.
    """
    middle = statistics.median_high(trace.latest_start_between(first, last) for trace in traces)
    if middle <= first:
        return (last - first + 1) // 2
    return last - middle + 1
