"""Spans as the commands hold them: ours nearly whole, and of the others parent and tokens."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading import usage
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.errors import ForeignFormat, TraceError
from burr_otel.reading.formats import Resource, resources_in, spans_in

MAX_SPANS = 2_000_000
"""The most that are held in memory at once."""

SpanKey = tuple[str, str]
"""A trace id and a span id."""
AppKey = tuple[str, str]
"""A partition key and an app id."""

_UNUSED = (
    names.SESSION_ID,
    names.FILE,
    names.LINE,
    names.FUNCTION,
    names.SPAN_KIND,
    names.CONVERSATION,
    names.INPUT,
    names.OUTPUT,
    names.INPUT_TYPE,
    names.OUTPUT_TYPE,
    names.SEARCH_APP,
    names.SEARCH_FAMILY,
)
_OURS = {value for name, value in vars(names).items() if name.isupper()} - set(_UNUSED)
# Each name maps to itself, so that all spans share one copy of it.
_WANTED = {name: name for name in _OURS | usage.ATTRIBUTES}
_NUMBERS = {name for name in _OURS if name.endswith("sequence_id")} | {names.STEPS, names.ATTEMPT}
_NOT_TEXT = (
    _NUMBERS
    | {names.FIRST_STEP, names.TRUNCATED, names.REDACTED, names.OMITTED_CHANGES, names.OMITTED_KEYS}
    | {names.WAITED, names.OMITTED_ATTRIBUTES, names.STREAM_ITEMS}
)
_ARRAYS = (
    names.CHANGED,
    names.READS,
    names.WRITES,
    names.TRANSITION_REJECTED,
    names.CONTINUED,
    names.HALT_BEFORE,
    names.HALT_AFTER,
)
_LATEST_TIME = 2**63 - 1  # in 2262


class Span(NamedTuple):
    """Its times are in nanoseconds since 1970."""

    key: SpanKey
    parent: SpanKey
    start: int
    end: int
    attributes: dict[str, Any]
    error: str | None

    def __repr__(self) -> str:
        return f"<Span {self.key[1]} of trace {self.key[0]}>"


@dataclass(repr=False)
class Spans:
    """What was read from files or from Jaeger. Pass it to `History`."""

    runs: dict[SpanKey, Span] = field(default_factory=dict)
    steps: dict[SpanKey, Span] = field(default_factory=dict)
    parents: dict[SpanKey, SpanKey] = field(default_factory=dict)
    """Of every span that is not a run or a step."""
    tokens: dict[SpanKey, int] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)
    """Reasons why spans may be missing."""
    warnings: list[str] = field(default_factory=list)
    continued: dict[SpanKey, dict[str, Pieces]] = field(default_factory=dict)
    """By the span that was continued, and then by its attribute."""
    calls: dict[SpanKey, Span] = field(default_factory=dict)
    """The spans that name a model or count tokens."""
    originals: list[Resource] | None = None
    """If this is a list, it gets the spans as OTLP too, with nothing left out."""

    def __repr__(self) -> str:
        return f"<Spans: {len(self.runs):,} runs, {len(self.steps):,} steps>"

    def add(self, document: Any) -> set[str]:
        """Take in one export request or one answer of Jaeger's, and return its trace ids."""
        resources, spans = contents(document)
        self.keep(spans, resources)
        return {span.key[0] for span in spans}

    def keep(self, spans: Iterable[Span], originals: Iterable[Resource] = ()) -> None:
        """Take in spans that have been read already."""
        for span in spans:
            found = span.attributes
            if not usage.SIGNS_OF_A_CALL.isdisjoint(found):
                self.calls[span.key] = span
                if not usage.TOKEN_COUNTS.isdisjoint(found):
                    used = usage.usage_in(found)
                    self.tokens[span.key] = used.input_tokens + used.output_tokens
            if (attribute := found.get(names.PIECE_OF)) in _WANTED:
                app = found.get(names.PARTITION_KEY, ""), found.get(names.APP_ID, "")
                by_attribute = self.continued.setdefault(span.parent, {})
                by_attribute.setdefault(attribute, Pieces(app, span.start)).add(found)
            if names.APP_ID in found and names.SEQUENCE_ID in found and names.ACTION in found:
                self.steps[span.key] = span
            elif names.APP_ID in found and names.METHOD in found:
                self.runs[span.key] = span
            else:
                self.parents[span.key] = span.parent
        if self.originals is not None:
            self.originals += originals
        if len(self.runs) + len(self.steps) + len(self.parents) > MAX_SPANS:
            raise TraceError(
                f"That needs over {MAX_SPANS:,} spans in memory, which is the limit. Read fewer."
            )


def contents(document: Any) -> tuple[list[Resource], list[Span]]:
    """A JSON value's spans: whole, and as they are held. Raises ValueError if it is no trace."""
    try:
        resources = list(resources_in(document))
        return resources, [_held(*found) for resource in resources for found in spans_in(resource)]
    except ForeignFormat:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else "its shape is another"
        reason = str(error) if isinstance(error, ValueError) else reason
        raise ValueError(f"it is JSON, but not OTLP traces, since {reason}") from error


def _held(span: dict[str, Any], version: str | None) -> Span:
    found = {
        _WANTED[name]: text
        if type(text := pair["value"].get("stringValue")) is str
        else _value(name, pair["value"])
        for pair in span.get("attributes") or ()
        if (name := pair["key"]) in _WANTED
    }
    for name in _NUMBERS.intersection(found):
        found[name] = int(found[name])
    if version and names.SEQUENCE_ID in found:
        found[names.SCOPE_VERSION_ATTRIBUTE] = str(version)
    status = span.get("status") or {}
    has_failed = found.get(names.ERROR_TYPE) or status.get("code") in (2, "STATUS_CODE_ERROR")
    error = status.get("message") or found.get(names.ERROR_TYPE) or "an error"
    trace_id = span["traceId"]
    start, end = int(span.get("startTimeUnixNano", 0)), int(span.get("endTimeUnixNano", 0))
    if not (0 <= start <= _LATEST_TIME and 0 <= end <= _LATEST_TIME):
        raise ValueError("a span's time is out of range")
    key, parent = (trace_id, span["spanId"]), (trace_id, span.get("parentSpanId") or "")
    return Span(key, parent, start, end, found, str(error) if has_failed else None)


def _value(name: str, value: dict[str, Any]) -> Any:
    """Whatever the span says, an attribute gets the type that its readers expect."""
    if "arrayValue" in value and name in _ARRAYS:
        return [str(item.get("stringValue")) for item in value["arrayValue"].get("values", ())]
    scalar = int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)
    return scalar if name in _NOT_TEXT else str(scalar)
