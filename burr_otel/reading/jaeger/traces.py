"""Splits an answer of Jaeger, which mixes the spans of many traces, into those traces."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field

from burr_otel.reading.documents import parse_json_values
from burr_otel.reading.formats import Resource
from burr_otel.reading.resources import SERVICE, service_and_release
from burr_otel.reading.span_content import SCORES
from burr_otel.reading.spans import Span, parse_document

_NANOSECONDS_PER_MICROSECOND = 1000


@dataclass
class Trace:
    """All the spans that Jaeger had of one trace, both parsed and as complete OTLP."""

    spans: list[Span] = field(default_factory=list)
    resources: list[Resource] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.spans[0].key[0]

    @property
    def version(self) -> int:
        """A number that identifies the trace with just these spans. It fits a SQLite integer."""
        keys = sorted({span.key for span in self.spans})
        return int.from_bytes(hashlib.sha256(repr(keys).encode()).digest()[:8], "big") >> 1

    @property
    def starts(self) -> list[int]:
        """The time at which each span started."""
        return [span.start // _NANOSECONDS_PER_MICROSECOND for span in self.spans]

    @property
    def end(self) -> int:
        """The time at which the last span ended."""
        latest = max(max(span.start, span.end) for span in self.spans)
        return latest // _NANOSECONDS_PER_MICROSECOND

    @property
    def scoring_services(self) -> set[str]:
        """The services that have put an evaluator's result in this trace, but no run or step."""
        scored = {span.key[1] for span in self.spans if SCORES in span.attributes and not span.role}
        if not scored:
            return set()
        services = {
            service_and_release(resource).get(SERVICE, "")
            for resource in self.resources
            for scope in resource["scopeSpans"]
            if any(span["spanId"] in scored for span in scope["spans"])
        }
        return services - {span.attributes.get(SERVICE) for span in self.spans}

    def latest_start_between(self, first: int, last: int) -> int:
        """Return the latest start of a span from `first` to `last`, or 0 if there is none."""
        return max((start for start in self.starts if first <= start <= last), default=0)


def parse_traces(text: str) -> list[Trace]:
    """Return the traces in the body of a response.

    Raises:
        ValueError: The text is not JSON that holds traces.
    """
    traces: defaultdict[str, Trace] = defaultdict(Trace)
    for document in parse_json_values(text):
        resources, spans = parse_document(document)
        for span in spans:
            traces[span.key[0]].spans.append(span)
        for resource in resources:
            for trace_id, part in _split_resource(resource).items():
                traces[trace_id].resources.append(part)
    return list(traces.values())


def _split_resource(resource: Resource) -> dict[str, Resource]:
    """Return, for each trace id in `resource`, a copy of it with only that trace's spans."""
    parts: dict[str, Resource] = {}
    for scope in resource.get("scopeSpans") or ():
        spans_by_trace = defaultdict(list)
        for span in scope.get("spans") or ():
            spans_by_trace[span["traceId"]].append(span)
        for trace_id, spans in spans_by_trace.items():
            part = parts.setdefault(trace_id, resource | {"scopeSpans": []})
            part["scopeSpans"].append(scope | {"spans": spans})
    return parts
