"""Makes the requests to Jaeger's v3 query API, and turns each failure into a `TraceError`."""

from __future__ import annotations

import contextlib
import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta, timezone
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, NamedTuple

from burr_otel.notation.text import without_credentials
from burr_otel.reading.errors import TraceError
from burr_otel.reading.jaeger.traces import Trace, parse_traces

if TYPE_CHECKING:
    import httpx

_CONNECT_SECONDS = 5
_LIST_SECONDS = 10.0
# Jaeger collects all of a search's traces before it sends the first byte.
_SEARCH_SECONDS = 30.0
_MIN_BYTES_PER_SECOND = 20_000
"""A large answer may take longer than its time-out, if it arrives at least this fast."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_NOT_FOUND = 404


class Search(NamedTuple):
    """What one span of a trace must have for Jaeger to return the trace."""

    service: str
    operation: str | None = None
    """The span's name."""
    attribute: tuple[str, str] | None = None
    """A name and a value. Before version 2.19, Jaeger ignores this."""
    min_duration: int = 0


class JaegerApi:
    """A connection to a Jaeger server.

    Any method raises `TraceError` if the server is unreachable, too slow, refuses the request or
    is not Jaeger.
    """

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        import httpx  # This module is slow to import, and reading files does not need it.

        self._safe_url = without_credentials(url)
        timeout = httpx.Timeout(2 * _SEARCH_SECONDS, connect=_CONNECT_SECONDS)
        with self._explaining_errors():
            self._client = httpx.Client(
                base_url=url, headers=headers, timeout=timeout, follow_redirects=True
            )

    def close(self) -> None:
        self._client.close()

    def services_and_time(self) -> tuple[list[str], int]:
        """Return the names of the services, and the time on the server's clock.

        That clock is more likely than ours to agree with those of the traced processes.
        """
        with self._explaining_errors():
            response, text = self._get("/api/v3/services", {}, _LIST_SECONDS)
            services = list(json.loads(text).get("services") or ())
        try:
            seconds = parsedate_to_datetime(response.headers["Date"]).timestamp()
        except (KeyError, ValueError):
            seconds = time.time()
        return services, int(seconds * 1e6)

    def operations(self, service: str) -> set[str]:
        """Return the names of a service's spans."""
        with self._explaining_errors():
            _, text = self._get("/api/v3/operations", {"service": service}, _SEARCH_SECONDS)
            return {entry.get("name", "") for entry in json.loads(text).get("operations") or ()}

    def search(self, search: Search, first: int, last: int, limit: int) -> list[Trace]:
        """Return up to `limit` traces with a matching span that started from `first` to `last`."""
        query = {
            "query.service_name": search.service,
            "query.start_time_min": _format_time(first),
            # One microsecond is added, because some stores compare nanoseconds.
            "query.start_time_max": _format_time(last + 1),
            "query.num_traces": str(limit),
        }
        if search.operation is not None:
            query["query.operation_name"] = search.operation
        if search.attribute is not None:
            query["query.attributes"] = json.dumps(dict([search.attribute]))
        if search.min_duration:
            query["query.duration_min"] = f"{search.min_duration}us"
        return self._get_traces("/api/v3/traces", _add_camel_case_names(query))

    def trace(self, trace_id: str) -> Trace | None:
        """Return the trace with this id, or None if the server does not have it."""
        return next(iter(self._get_traces(f"/api/v3/traces/{trace_id}", {})), None)

    def _get_traces(self, path: str, query: dict[str, str]) -> list[Trace]:
        with self._explaining_errors():
            response, text = self._get(path, query, _SEARCH_SECONDS, may_be_missing=True)
            if response.status_code == _NOT_FOUND:  # No trace matches.
                return []
            return parse_traces(text)

    def _get(
        self, path: str, query: dict[str, str], seconds: float, may_be_missing: bool = False
    ) -> tuple[httpx.Response, str]:
        """Return the response to a request, and its text."""
        download = _Download(self._client, path, query)
        if not download.finish_within(seconds):
            raise TraceError(
                f"Jaeger at {self._safe_url} timed out: it did not finish its answer for {path} "
                f"within {seconds:g} seconds."
            )
        response, text = download.result()
        if response.is_success or (may_be_missing and response.status_code == _NOT_FOUND):
            return response, text
        description = _describe_error_response(response, text)
        raise TraceError(f"Jaeger at {self._safe_url} answered {description}")

    @contextlib.contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except TraceError:
            raise
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise TraceError(f"Cannot reach Jaeger at {self._safe_url}: {error}") from None
        except (ValueError, AttributeError, TypeError):
            message = f"The server at {self._safe_url} does not serve Jaeger's /api/v3."
            raise TraceError(message) from None


class _Download(threading.Thread):
    """One GET request, which runs in a thread so that the caller can stop waiting for it.

    The time-outs of httpx apply to each read, so they never end an answer that trickles in.
    """

    def __init__(self, client: httpx.Client, path: str, query: dict[str, str]) -> None:
        super().__init__(name="burr-otel fetch", daemon=True)
        self._stream = client.stream("GET", path, params=query)
        self._body = bytearray()
        self._outcome: httpx.Response | Exception

    def run(self) -> None:
        try:
            with self._stream as response:
                for chunk in response.iter_bytes():
                    self._body += chunk
            self._outcome = response
        except Exception as error:
            self._outcome = error

    def finish_within(self, seconds: float) -> bool:
        """Make the request, and return False if the server stalls for about `seconds`."""
        self.start()
        size_before = 0
        while True:
            self.join(seconds)
            if not self.is_alive():
                return True
            size = len(self._body)
            if size - size_before < seconds * _MIN_BYTES_PER_SECOND:
                return False
            size_before = size

    def result(self) -> tuple[httpx.Response, str]:
        """Return the response and its text, or raise the request's error."""
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome, self._body.decode(errors="replace")


def _format_time(microseconds: int) -> str:
    return f"{_EPOCH + timedelta(microseconds=microseconds):%Y-%m-%dT%H:%M:%S.%fZ}"


def _add_camel_case_names(query: dict[str, str]) -> dict[str, str]:
    """Return `query` with each parameter in both snake case and camel case.

    Jaeger takes only snake case before version 2.19, and deprecates it from then on.
    """
    camel_case = {}
    for name, value in query.items():
        camel_case[re.sub("_(.)", lambda match: match[1].upper(), name)] = value
    camel_case["query.searchDepth"] = camel_case.pop("query.numTraces")  # This one was renamed.
    return query | camel_case


def _describe_error_response(response: httpx.Response, text: str) -> str:
    """Return a response's status, the start of the server's message, and any advice."""
    body = " ".join(text[:1000].split())
    message_field = re.search(r'"message": ?"(.*?)"', body)
    server_message = message_field[1] if message_field else body[:200]

    description = f"{response.status_code} for {response.url.path}"
    if server_message:
        description += f": {server_message.rstrip('.')}"
    # The status does not single out a missing tenant or too high a limit, but Jaeger's text does.
    if response.status_code in (401, 403) or "tenant" in server_message:
        return f"{description}. Pass its token or its tenant with --header."
    if "search depth" in server_message:
        return f"{description}. Lower --limit."
    return f"{description}."
