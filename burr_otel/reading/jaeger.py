"""Fetches spans from a Jaeger server through its v3 query API."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

from burr_otel import names
from burr_otel.notation.text import without_credentials
from burr_otel.reading.documents import parse_json_values
from burr_otel.reading.errors import TraceError
from burr_otel.reading.spans import Spans

if TYPE_CHECKING:
    import httpx

DEFAULT_LIMIT = 1000
DEFAULT_DAYS = 30.0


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
    """Return the spans that a Jaeger server has for some apps.

    Args:
        url: The address of Jaeger's UI and query API.
        app_ids: The apps to fetch, each with the apps that are related to it by forking. By
            default all apps are fetched.
        service: The only service to search. By default every service is searched.
        days: How many days back to search.
        limit: The most traces per search. A search that has more adds a gap to the result.
        headers: HTTP headers for every request, such as a bearer token or a tenant.
        into: The `Spans` to add to and return. By default a new one is made.

    Raises:
        TraceError: The server is unreachable, refuses a request, lacks `service` or is not Jaeger.
    """
    import httpx  # This module is slow to import, and reading files does not need it.

    safe_url = without_credentials(url)
    spans = into or Spans()
    try:
        timeout = httpx.Timeout(60, connect=5)
        with httpx.Client(
            base_url=url, headers=headers, timeout=timeout, follow_redirects=True
        ) as client:
            _TraceFetcher(client, service, days, limit, spans).fetch_apps(set(app_ids))
    except TraceError:
        raise
    except httpx.HTTPStatusError as error:
        description = _describe_error_response(error.response)
        raise TraceError(f"Jaeger at {safe_url} answered {description}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise TraceError(f"Cannot reach Jaeger at {safe_url}: {error}") from None
    except (ValueError, AttributeError):
        raise TraceError(f"The server at {safe_url} does not serve Jaeger's /api/v3.") from None
    return spans


class _TraceFetcher:
    """Searches Jaeger's services for traces, and adds their spans to a `Spans`."""

    def __init__(
        self, client: httpx.Client, service: str | None, days: float, limit: int, spans: Spans
    ) -> None:
        self._client = client
        self._limit = limit
        self._spans = spans
        now = datetime.now(timezone.utc)
        earliest = now - timedelta(days=days)
        latest = now + timedelta(days=1)  # The app's clock may be ahead of ours.
        self._time_range = {
            "query.start_time_min": f"{earliest:%Y-%m-%dT%H:%M:%SZ}",
            "query.start_time_max": f"{latest:%Y-%m-%dT%H:%M:%SZ}",
        }
        services = client.get("/api/v3/services").raise_for_status().json().get("services", [])
        if service is not None and service not in services:
            raise TraceError(f"Jaeger has no service {service!r}. It has: {', '.join(services)}.")
        self._services: list[str] = [service] if service else services

    def fetch_apps(self, app_ids: set[str]) -> None:
        """Fetch the traces of these apps and their families, or of all apps if the set is empty."""
        if not app_ids:
            self._search(names.OPERATION, "invoke_workflow")  # Every run span has this attribute.
            return
        for app_id in app_ids:
            self._search(names.APP_ID, app_id)
        # An app and all its forks are a family, and their spans name the same root app.
        root_ids = {
            span.attributes.get(names.LINEAGE_ROOT)
            for span in [*self._spans.runs.values(), *self._spans.steps.values()]
            if span.attributes[names.APP_ID] in app_ids
        }
        for root_id in filter(None, root_ids):
            self._search(names.LINEAGE_ROOT, root_id)
            # An export includes the child apps, and a child may have a trace of its own.
            if self._spans.originals is not None:
                self._search(names.SPAWN_ROOT, root_id)

    def _search(self, attribute: str, value: str) -> None:
        """Fetch the traces in which a span's `attribute` has `value`.

        Before version 2.19, Jaeger ignores the attribute and returns any traces, up to the limit.
        """
        for service in self._services:
            query = {
                "query.service_name": service,
                "query.num_traces": str(self._limit + 1),  # The extra one shows if there are more.
                "query.attributes": json.dumps({attribute: value}),
            }
            parameters = _add_camel_case_names(self._time_range | query)
            response = self._client.get("/api/v3/traces", params=parameters)
            if response.status_code == 404:  # No trace matches.
                continue
            trace_ids: set[str] = set()
            for document in parse_json_values(response.raise_for_status().text):
                trace_ids |= self._spans.add(document)
            if len(trace_ids) > self._limit:
                self._report_limit(service)

    def _report_limit(self, service: str) -> None:
        gap = (
            f"The search of service {service!r} hit its limit of {self._limit} traces. "
            "Raise --limit, or narrow it with --service or --days."
        )
        if gap not in self._spans.gaps:
            self._spans.gaps.append(gap)


def _add_camel_case_names(query: dict[str, str]) -> dict[str, str]:
    """Return `query` with each parameter in both snake case and camel case.

    Jaeger takes only snake case before version 2.19, and deprecates it from then on.
    """
    camel_case = {}
    for name, value in query.items():
        camel_case[re.sub("_(.)", lambda match: match[1].upper(), name)] = value
    camel_case["query.searchDepth"] = camel_case.pop("query.numTraces")  # This one was renamed.
    return query | camel_case


def _describe_error_response(response: httpx.Response) -> str:
    """Return a response's status, the start of the server's message, and any advice."""
    body = " ".join(response.text[:1000].split())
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
