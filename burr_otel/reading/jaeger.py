"""Spans from Jaeger's v3 query API."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING

from burr_otel import names
from burr_otel.notation.text import without_credentials
from burr_otel.reading.documents import values_in
from burr_otel.reading.errors import TraceError
from burr_otel.reading.otlp import Spans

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
    """The traces of these apps and their families, or of all apps. `limit` is per search.

    `headers` go with each request, as for a bearer token or a tenant. The spans are added to
    `into`, if that is given.
    """
    import httpx  # slow to import, and not needed for files

    shown = without_credentials(url)
    try:
        with httpx.Client(
            base_url=url,
            headers=headers,
            timeout=httpx.Timeout(60, connect=5),
            follow_redirects=True,
        ) as client:
            search = _Search(client, service, days, limit, into or Spans())
            wanted = set(app_ids)
            for app_id in wanted:
                search.run(names.APP_ID, app_id)
            ours = [*search.spans.runs.values(), *search.spans.steps.values()]
            roots = {
                s.attributes.get(names.LINEAGE_ROOT)
                for s in ours
                if s.attributes[names.APP_ID] in wanted
            }
            for root in filter(None, roots):
                search.run(names.LINEAGE_ROOT, root)
                if search.spans.originals is not None:  # a child may have a trace of its own
                    search.run(names.SPAWN_ROOT, root)
            if not wanted:
                search.run(names.OPERATION, "invoke_workflow")
            return search.spans
    except TraceError:
        raise
    except httpx.HTTPStatusError as error:
        raise TraceError(f"Jaeger at {shown} answered {_refusal(error.response)}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise TraceError(f"Cannot reach Jaeger at {shown}: {error}") from None
    except (ValueError, AttributeError):
        raise TraceError(f"{shown} does not answer as Jaeger's /api/v3 does.") from None


def _refusal(answer: httpx.Response) -> str:
    """Its status, the start of its own words, and what to do."""
    words = " ".join(answer.text[:1000].split())
    said = found[1] if (found := re.search(r'"message": ?"(.*?)"', words)) else words[:200]
    advice = ""
    if answer.status_code in (401, 403) or "tenant" in said:
        advice = " Pass its token or its tenant with --header."
    elif "search depth" in said:
        advice = " Lower --limit."
    reason = f": {said.rstrip('.')}" if said else ""
    return f"{answer.status_code} for {answer.url.path}{reason}.{advice}"


def _in_both_spellings(query: dict[str, str]) -> dict[str, str]:
    """Jaeger takes only snake case before 2.19, and deprecates it from then on."""
    camel = {re.sub("_(.)", lambda found: found[1].upper(), name): v for name, v in query.items()}
    camel["query.searchDepth"] = camel.pop("query.numTraces")
    return query | camel


class _Search:
    def __init__(
        self, client: httpx.Client, service: str | None, days: float, limit: int, spans: Spans
    ) -> None:
        self._client, self._limit, self.spans = client, limit, spans
        now = datetime.now(timezone.utc)
        later = now + timedelta(days=1)  # clocks differ
        self._window = {
            "query.start_time_min": f"{now - timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}",
            "query.start_time_max": f"{later:%Y-%m-%dT%H:%M:%SZ}",
        }
        known = client.get("/api/v3/services").raise_for_status().json().get("services", [])
        if service is not None and service not in known:
            raise TraceError(f"Jaeger has no service {service!r}. It has: {', '.join(known)}.")
        self._services: list[str] = [service] if service else known

    def run(self, attribute: str, value: str) -> None:
        """Before 2.19 Jaeger ignores the attribute and returns any traces, up to the limit."""
        for service in self._services:
            query = {
                "query.service_name": service,
                "query.num_traces": str(self._limit + 1),
                "query.attributes": json.dumps({attribute: value}),
            }
            answer = self._client.get(
                "/api/v3/traces", params=_in_both_spellings(self._window | query)
            )
            if answer.status_code == 404:
                continue
            traces: set[str] = set()
            for document in values_in(answer.raise_for_status().text):
                traces |= self.spans.add(document)
            gap = (
                f"The search of service {service!r} hit its limit of {self._limit} traces. "
                "Raise --limit, or narrow it with --service or --days."
            )
            if len(traces) > self._limit and gap not in self.spans.gaps:
                self.spans.gaps.append(gap)
