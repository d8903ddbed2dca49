"""Brings a local copy up to date with a Jaeger server, by making the searches that are due."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from burr_otel import names
from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.errors import TraceError
from burr_otel.reading.jaeger.api import JaegerApi, Search
from burr_otel.reading.jaeger.coverage import (
    DAY,
    DELIVERY_TIME,
    HOUR,
    Coverage,
    Period,
    settled_time,
)
from burr_otel.reading.jaeger.expiry import find_expired_time
from burr_otel.reading.jaeger.local_copy import LocalCopy, Selection
from burr_otel.reading.jaeger.paging import Page, fetch_pages
from burr_otel.reading.jaeger.request import JaegerRequest
from burr_otel.reading.jaeger.traces import Trace
from burr_otel.reading.suggestions import names_meant

_RUN_SPAN_PREFIX = "invoke_workflow"
_MAX_CLOCK_LEAD = DAY
"""How far ahead of the server's clock that of a traced process may be."""
_SAMPLE_SIZE = 20
_MAX_APPS_WITH_OWN_FEEDBACK_SEARCH = 20
_IGNORED_ATTRIBUTES_AT = "the time when the server last ignored a search's attributes"


class Fetched(NamedTuple):
    """The outcome of a fetch."""

    selection: Selection
    gaps: list[str]


def fetch(
    request: JaegerRequest,
    copy: LocalCopy,
    show_progress: Callable[[str, int, int], None],
    before_expiry: Callable[[], None] = lambda: None,
) -> Fetched:
    """Add the traces that `copy` lacks for `request`, and remove those that Jaeger has dropped.

    If this is interrupted, the copy stays valid, and the next call continues the work.

    Args:
        show_progress: Gets the current activity, how much of it is done, and 0 for its total.
        before_expiry: Called before any trace is removed.

    Raises:
        TraceError: The server is unreachable, too slow, refuses a request, lacks the service or is
            not Jaeger.
    """
    show_progress("Asking Jaeger", 0, 0)
    with contextlib.closing(JaegerApi(request.url, request.headers)) as api:
        services, now = api.services_and_time()
        expired_time = find_expired_time(api, copy)
        if expired_time is not None:
            before_expiry()
            copy.remove_until(expired_time)
        if request.service is not None and not names_meant(request.service, services):
            known = ", ".join(services) or "none"
            raise TraceError(f"Jaeger has no service {request.service!r}. It has: {known}.")
        return _Fetcher(request, api, copy, now, show_progress).run(services)


class _Fetcher:
    """One round of searches."""

    def __init__(
        self,
        request: JaegerRequest,
        api: JaegerApi,
        copy: LocalCopy,
        now: int,
        show_progress: Callable[[str, int, int], None],
    ) -> None:
        self._request = request
        self._api = api
        self._copy = copy
        self._now = now
        self._show_progress = show_progress
        self._since = max(now - int(request.days * DAY), 1)
        self._until = now + _MAX_CLOCK_LEAD
        # Spans truncate long ids.
        self._app_ids = {clip(app_id, MAX_LABEL_BYTES) for app_id in request.app_ids}
        self._app_ids |= request.app_ids
        self._searched: set[tuple[Search, Period]] = set()
        self._trace_count = 0
        self._gaps: list[str] = []

    def run(self, services: list[str]) -> Fetched:
        # A limit of the server cut these traces, and it may have been raised since.
        refetched = map(self._api.trace, self._copy.partial_traces())
        self._copy.add(filter(None, refetched))

        operations = {service: self._api.operations(service) for service in services}
        app_services = self._choose_services(operations)
        whole_services = [name for name in app_services if not self._should_narrow(Search(name))]
        for service in whole_services:
            self._update(Search(service))
        family = self._fetch_families([name for name in app_services if name not in whole_services])
        for service in services:
            if service not in whole_services and self._copy.fact(_gives_scores(service)):
                self._update(Search(service))
            elif service not in whole_services and names.FEEDBACK in operations[service]:
                self._fetch_feedback(service, family)
        selection = Selection(self._since, None if self._request.service is None else app_services)
        return Fetched(selection, list(dict.fromkeys(self._gaps)))

    def _choose_services(self, operations: dict[str, set[str]]) -> list[str]:
        """Return the services whose runs and steps the request needs, given their span names."""
        wanted: list[str] = []
        if self._request.service is not None:
            wanted = sorted(names_meant(self._request.service, operations))
        if wanted and not self._request.with_related_services:
            return wanted
        workflows_of_each = [set(filter(_is_run, operations[name])) for name in wanted]
        if not wanted or not all(workflows_of_each):
            return [name for name in operations if self._runs_apps(name, operations[name])]
        # A conversation can pass between the services that run a workflow of the same name.
        workflows = set[str]().union(*workflows_of_each)
        return [name for name in operations if not workflows.isdisjoint(operations[name])]

    def _runs_apps(self, service: str, operations: set[str]) -> bool:
        """Return whether a service has runs or steps. A shared server has many that do not."""
        if not operations or any(map(_is_run, operations)):
            return True
        if self._copy.has_steps_or_runs_of(service):
            return True
        # A service has no run span until its first turn ends, but each step adds a span name.
        fact_name = f"the span names of {service!a} for {math.ceil(self._request.days)} days"
        digest = hashlib.sha256(ascii(sorted(operations)).encode()).hexdigest()
        if operations != {names.FEEDBACK} and self._copy.fact(fact_name) != digest:
            size = min(_SAMPLE_SIZE, self._request.limit)
            self._store(self._api.search(Search(service), self._since, self._until, size))
            self._copy.set_fact(fact_name, digest)
        return self._copy.has_steps_or_runs_of(service)

    def _should_narrow(self, search: Search) -> bool:
        """Return whether searches for the request's apps are cheaper than all of `search`."""
        if not self._app_ids:
            return False
        coverage = self._copy.coverage(search)
        if coverage and coverage.oldest <= self._since and self._now - coverage.fetched_at < HOUR:
            return False
        if self._now - (self._copy.fact(_IGNORED_ATTRIBUTES_AT) or 0) < DAY:
            return False
        impossible = search._replace(attribute=(names.APP_ID, os.urandom(16).hex()))
        if self._api.search(impossible, self._since, self._until, 1):
            self._copy.set_fact(_IGNORED_ATTRIBUTES_AT, self._now)
            return False
        return True

    def _fetch_families(self, services: list[str]) -> set[str]:
        """Fetch the request's apps with their relatives and children, and return the family's ids.

        An app and all its forks are a family, and their spans name the same root app.
        """
        for service in services:
            for app_id in self._app_ids:
                self._update(Search(service, attribute=(names.APP_ID, app_id)))
        root_ids = self._copy.roots_of(self._app_ids)
        for service in services:
            for root_id in root_ids:
                self._update(Search(service, attribute=(names.LINEAGE_ROOT, root_id)))
                # A child may have a trace of its own.
                self._update(Search(service, attribute=(names.SPAWN_ROOT, root_id)))
        return self._app_ids | self._copy.apps_under(root_ids)

    def _fetch_feedback(self, service: str, family: set[str]) -> None:
        search = Search(service, names.FEEDBACK)
        if len(family) <= _MAX_APPS_WITH_OWN_FEEDBACK_SEARCH and self._should_narrow(search):
            for app_id in family:
                self._update(search._replace(attribute=(names.APP_ID, app_id)))
        else:
            self._update(search)

    def _update(self, search: Search) -> None:
        """Fetch what the copy may lack of the traces that match `search`."""
        coverage = self._copy.coverage(search) or Coverage.empty(self._now)
        self._fetch_earlier_periods(search, coverage)
        self._fetch_recent_period(search, coverage)
        if coverage.is_recheck_due(self._now):
            coverage.rechecked_at = self._now
        coverage.fetched_at = self._now
        self._copy.save_coverage(search, coverage)

        # The request may reach further back than any before it.
        for page, _ in self._fetch(search, Period(self._since, coverage.oldest - 1), coverage):
            coverage.oldest = page.first
            coverage.newest_start = max(coverage.newest_start, self._newest_settled_start(page))
            self._copy.save_coverage(search, coverage)

        if any(time >= self._since for time in coverage.crowded_times):
            self._gaps.append(
                f"Service {search.service!r} has more traces in one microsecond than the limit of "
                f"{self._request.limit} for a search, so some are missing. Raise --limit."
            )

    def _fetch_earlier_periods(self, search: Search, coverage: Coverage) -> None:
        periods = [Period(time, time) for time in coverage.crowded_times]
        coverage.crowded_times = []
        for period in [*periods, *coverage.earlier_periods(self._now)]:
            wider_search = search
            if period.min_duration:
                if search.operation == names.FEEDBACK:  # Its spans take no time.
                    continue
                # Cassandra cannot search by duration and by attribute at once.
                wider_search = Search(search.service, min_duration=period.min_duration)
                if (wider_search, period) in self._searched:
                    continue
                self._searched.add((wider_search, period))
            for _ in self._fetch(wider_search, period, coverage):
                pass

    def _fetch_recent_period(self, search: Search, coverage: Coverage) -> None:
        first = min(coverage.recent_start, settled_time(self._now) + 1)
        expected_until = coverage.fetched_at - DELIVERY_TIME
        newest_start = coverage.newest_start
        has_late_traces = False
        for page, added in self._fetch(search, Period(first, self._until), coverage):
            newest_start = max(newest_start, self._newest_settled_start(page))
            has_late_traces |= any(trace.end < expected_until for trace in added)
        # Late traces come from a queue that may be emptied out of order, so the next fetch searches
        # the same period. It does move on at a recheck, in case some process is always late.
        if not has_late_traces or coverage.is_recheck_due(self._now):
            coverage.newest_start = newest_start

    def _newest_settled_start(self, page: Page) -> int:
        last = min(page.last, settled_time(self._now))
        starts = (trace.latest_start_between(page.first, last) for trace in page.traces)
        return max(starts, default=0)

    def _fetch(
        self, search: Search, period: Period, coverage: Coverage
    ) -> Iterator[tuple[Page, list[Trace]]]:
        """Store each page of a period, and yield it with those of its traces that were new."""
        for page in fetch_pages(self._api, search, period.first, period.last, self._request.limit):
            if not page.is_complete and page.first not in coverage.crowded_times:
                coverage.crowded_times.append(page.first)
            added = self._store(page.traces)
            if not period.min_duration:
                extents = [Period(min(trace.starts), max(trace.starts)) for trace in page.traces]
                coverage.note_search(Period(page.first, page.last), extents, self._now)
            yield page, added

    def _store(self, traces: list[Trace]) -> list[Trace]:
        added = self._copy.add(traces)
        for service in {service for trace in added for service in trace.scoring_services}:
            self._copy.set_fact(_gives_scores(service), 1)
        if added:
            self._trace_count += len(added)
            activity = f"Fetching from Jaeger: {self._trace_count:,} traces so far"
            self._show_progress(activity, self._trace_count, 0)
        return added


def _is_run(span_name: str) -> bool:
    return span_name.startswith(_RUN_SPAN_PREFIX)


def _gives_scores(service: str) -> str:
    """Return the name of the fact that a service runs no app, but scores the steps of others."""
    return f"{service!a} gives scores"
