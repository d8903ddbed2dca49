"""Finds out which of a copy's traces Jaeger no longer has.

Jaeger does not say how long it keeps traces. Every store drops its oldest ones first, or all of
them at once, so it is enough to ask for a few.
"""

from __future__ import annotations

import bisect

from burr_otel.reading.jaeger.api import JaegerApi
from burr_otel.reading.jaeger.local_copy import LocalCopy


def find_expired_time(api: JaegerApi, copy: LocalCopy) -> int | None:
    """Return the end of the newest trace that Jaeger has dropped, or None if it has the oldest.

    Jaeger may still have an earlier trace that reached it late. So the caller must search that
    time again, after deleting its traces.
    """
    expired_times = []

    def is_still_there(position: int) -> bool:
        trace = copy.trace_by_age(position)
        if trace is None:
            return True
        trace_id, end = trace
        if api.trace(trace_id) is not None:
            return True
        expired_times.append(end)
        return False

    if is_still_there(0):
        return None
    # A missing trace costs no download, so the steps start small and double.
    beyond = 1
    while not is_still_there(beyond):
        beyond *= 2
    bisect.bisect_left(range(beyond), True, lo=beyond // 2 + 1, key=is_still_there)
    return max(expired_times)
