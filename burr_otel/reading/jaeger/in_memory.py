"""Reads spans from Jaeger into memory, and keeps nothing on disk."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping

from burr_otel.reading.errors import TraceError
from burr_otel.reading.jaeger.fetcher import fetch
from burr_otel.reading.jaeger.local_copy import LocalCopy
from burr_otel.reading.jaeger.request import DEFAULT_DAYS, DEFAULT_LIMIT, JaegerRequest
from burr_otel.reading.spans import Spans


def read_jaeger(
    url: str,
    app_ids: Iterable[str] = (),
    *,
    service: str | None = None,
    days: float = DEFAULT_DAYS,
    limit: int = DEFAULT_LIMIT,
    headers: Mapping[str, str] | None = None,
    into: Spans | None = None,
) -> Spans:
    """Return the spans that a Jaeger server has for some apps, with the feedback on them.

    Args:
        url: The address of Jaeger's UI and query API.
        app_ids: The apps to fetch, each with the apps that are related to it by forking. By
            default all apps are fetched.
        service: The only service whose apps are fetched. Letter case is ignored if no service has
            exactly this name. Feedback may come from any service.
        days: How many days back to search.
        limit: The most traces per search. A period that has more is fetched in parts.
        headers: HTTP headers for every request, such as a bearer token or a tenant.
        into: The `Spans` to add to and return. By default a new one is made.

    Raises:
        TraceError: The server is unreachable, too slow, refuses a request, lacks `service` or is
            not Jaeger, or `limit` is below 1.
    """
    if limit < 1:
        raise TraceError(f"The limit of a search must be at least 1, and it is {limit}.")
    request = JaegerRequest(url, headers or {}, frozenset(app_ids), service or None, days, limit)
    with contextlib.closing(JaegerInMemory(request, lambda *progress: None)) as jaeger:
        jaeger.fetch()
        return jaeger.read(into or Spans())


class JaegerInMemory:
    """The traces that answer a request. Each `fetch` after the first gets only what is new."""

    def __init__(
        self, request: JaegerRequest, show_progress: Callable[[str, int, int], None]
    ) -> None:
        self._request = request
        self._show_progress = show_progress
        self._copy = LocalCopy()
        self._copy.prepare_to_write()
        self._trace_ids: dict[int, str] = {}
        self._gaps: list[str] = []

    def fetch(self) -> bool:
        """Ask the server for what is new, and return whether `read` will give other spans."""
        before = self._trace_ids, self._gaps
        selection, self._gaps = fetch(self._request, self._copy, self._show_progress)
        self._trace_ids = self._copy.versions(selection)
        return (self._trace_ids, self._gaps) != before

    def read(self, into: Spans) -> Spans:
        """Add the spans of the last successful `fetch` to `into`, and return it."""
        for trace_id in self._trace_ids.values():
            into.add(self._copy.document(trace_id) or {})
        into.gaps += [gap for gap in self._gaps if gap not in into.gaps]
        return into

    def close(self) -> None:
        self._copy.close()
