"""A mock of Jaeger's v3 API, which counts what it sends and has a clock that tests can move."""

import contextlib
import itertools
import json
import threading
import time
from datetime import datetime
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.otel.receivers import serving

_ids = itertools.count(1)


class Stored(NamedTuple):
    service: str
    tenant: str | None
    span: dict


def _attributes(values):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]


def _nanoseconds(text):
    return round(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp() * 1e6) * 1000


def _matches(stored, query, honours_attributes):
    span = stored.span
    start, end = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
    attributes = json.loads(query.get("query.attributes", "{}")) if honours_attributes else {}
    return (
        stored.service == query["query.service_name"]
        and query.get("query.operation_name", span["name"]) == span["name"]
        and end - start >= int(query.get("query.duration_min", "0us").removesuffix("us")) * 1000
        and _nanoseconds(query["query.start_time_min"]) <= start
        and start <= _nanoseconds(query["query.start_time_max"])
        and all(entry in span["attributes"] for entry in _attributes(attributes))
    )


class MockJaeger:
    def __init__(self):
        self.now = int(time.time())
        self.stored = []
        self.honours_attributes = False
        """Jaeger does from version 2.19 on."""
        self.before_each = lambda handler: None
        """Called for each request. If it returns True, it has answered the request itself."""
        self.stopped = threading.Event()
        self._searched = []

    def take_searched(self):
        """Return the id of a trace for each time that a search has sent it since the last call."""
        searched, self._searched = self._searched, []
        return sorted(searched)

    def add_span(self, name, attributes, ago=0, lasts=0, service="shop", tenant=None):
        """Store a trace of one span that started `ago` seconds ago, and return the trace's id."""
        start = round((self.now - ago) * 1e6) * 1000
        span = {
            "traceId": f"{next(_ids):032x}",
            "spanId": f"{next(_ids):016x}",
            "name": name,
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + int(lasts * 1e9)),
            "attributes": _attributes(attributes),
        }
        self.stored.append(Stored(service, tenant, span))
        return span["traceId"]

    def add_turn(self, app_id, ago=0, root=None, **options):
        attributes = {"burr.app_id": app_id, "burr.lineage.root": root or app_id}
        return self.add_span(
            "invoke_workflow shop", attributes | {"burr.method": "run"}, ago, **options
        )

    def add_feedback(self, app_id, ago=0, service="web"):
        attributes = {"burr.app_id": app_id, "burr.feedback.name": "stars"}
        return self.add_span("burr.feedback", attributes, ago, service=service)

    def drop(self, *trace_ids):
        self.stored = [stored for stored in self.stored if stored.span["traceId"] not in trace_ids]

    def answer(self, path, query, tenant):
        """Return the body of an answer, or None if no trace matches."""
        visible = [stored for stored in self.stored if stored.tenant == tenant]
        if path.endswith("/services"):
            return {"services": sorted({stored.service for stored in visible})}
        if path.endswith("/operations"):
            names = {span["name"] for service, _, span in visible if service == query["service"]}
            return {"operations": [{"name": name} for name in names]}
        if path.endswith("/traces"):
            # Like the memory store, this prefers what arrived last, whenever it started.
            matches = [s for s in reversed(visible) if _matches(s, query, self.honours_attributes)]
            trace_ids = list(dict.fromkeys(stored.span["traceId"] for stored in matches))
            del trace_ids[int(query["query.num_traces"]) :]
            self._searched += trace_ids
        else:
            trace_ids = [path.rpartition("/")[2]]
        resources = [
            {
                "resource": {"attributes": _attributes({"service.name": service})},
                "scopeSpans": [{"scope": {"name": "burr_otel"}, "spans": [span]}],
            }
            for service, _, span in visible
            if span["traceId"] in trace_ids
        ]
        return {"result": {"resourceSpans": resources}} if resources else None


@contextlib.contextmanager
def mock_jaeger():
    jaeger = MockJaeger()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if jaeger.before_each(self):
                return
            url = urlsplit(self.path)
            body = jaeger.answer(url.path, dict(parse_qsl(url.query)), self.headers["X-Tenant"])
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def date_time_string(self, timestamp=None):
            return formatdate(jaeger.now, usegmt=True)

        def log_message(self, *arguments):
            pass

    with serving(Handler) as port:
        jaeger.url = f"http://127.0.0.1:{port}"
        try:
            yield jaeger
        finally:
            jaeger.stopped.set()
