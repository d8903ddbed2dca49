"""The one reader of OTLP JSON. It keeps our spans, and of the others only parent and tokens."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading.continuations import Pieces

MAX_SPANS = 1_000_000

SpanKey = tuple[str, str]
"""A trace id and a span id."""

_TOKEN_COUNTS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
)
_UNUSED = (
    names.SESSION_ID,
    names.FILE,
    names.LINE,
    names.FUNCTION,
    names.READS,
    names.WRITES,
    names.RESULT,
    names.SPAN_KIND,
    names.CONVERSATION,
    names.INPUT,
    names.OUTPUT,
    names.SEARCH_APP,
    names.SEARCH_FAMILY,
)
_OURS = {value for name, value in vars(names).items() if name.isupper()} - set(_UNUSED)
# Each name maps to itself, so that all spans share one copy of it.
_WANTED = {name: name for name in _OURS.union(*_TOKEN_COUNTS)}
_ANY_TOKEN_COUNT = frozenset().union(*_TOKEN_COUNTS)
_NUMBERS = {name for name in _OURS if name.endswith("sequence_id")} | {names.STEPS, names.ATTEMPT}
_NOT_TEXT = (
    _NUMBERS
    | _ANY_TOKEN_COUNT
    | {names.FIRST_STEP, names.TRUNCATED, names.REDACTED, names.OMITTED_CHANGES, names.OMITTED_KEYS}
    | {names.WAITED}
)
_ARRAYS = (
    names.CHANGED,
    names.TRANSITION_REJECTED,
    names.CONTINUED,
    names.HALT_BEFORE,
    names.HALT_AFTER,
)
_NOT_SPACE = re.compile(r"\S")


class TraceError(ValueError):
    """The traces cannot be read, or do not hold what was asked for."""


class Span(NamedTuple):
    key: SpanKey
    parent: SpanKey
    start: int
    end: int
    attributes: dict[str, Any]
    error: str | None


@dataclass
class Spans:
    """What was read from a file or from Jaeger. Pass it to `History`."""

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

    def add(self, document: Any) -> set[str]:
        """Take in one export request or one answer of Jaeger's, and return its trace ids."""
        traces = set()
        try:
            for span in _spans_in(document):
                traces.add(self._add_span(span))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"it is JSON, but not OTLP traces ({error!r})") from error
        if len(self.runs) + len(self.steps) + len(self.parents) > MAX_SPANS:
            raise TraceError(f"There are over {MAX_SPANS:,} spans, which is the limit. Read fewer.")
        return traces

    def _add_span(self, span: dict[str, Any]) -> str:
        trace_id: str = span["traceId"].lower()
        key = trace_id, span["spanId"].lower()
        parent = trace_id, (span.get("parentSpanId") or "").lower()
        found = {
            _WANTED[name]: text
            if type(text := pair["value"].get("stringValue")) is str
            else _value(name, pair["value"])
            for pair in span.get("attributes") or ()
            if (name := pair["key"]) in _WANTED
        }
        if not _ANY_TOKEN_COUNT.isdisjoint(found):
            self.tokens[key] = max(
                sum(_count(found.get(name)) for name in pair) for pair in _TOKEN_COUNTS
            )
        if names.PIECE_OF in found:
            self._add_piece(parent, int(span["startTimeUnixNano"]), found)
        is_step = names.SEQUENCE_ID in found and names.ACTION in found
        if names.APP_ID not in found or not (is_step or names.METHOD in found):
            self.parents[key] = parent
            return trace_id
        for name in _NUMBERS.intersection(found):
            found[name] = int(found[name])
        error = found.get(names.ERROR_TYPE) and (
            (span.get("status") or {}).get("message") or found[names.ERROR_TYPE]
        )
        times = int(span["startTimeUnixNano"]), int(span["endTimeUnixNano"])
        (self.steps if is_step else self.runs)[key] = Span(key, parent, *times, found, error)
        return trace_id

    def _add_piece(self, parent: SpanKey, start: int, found: dict[str, Any]) -> None:
        if (attribute := found[names.PIECE_OF]) in _WANTED:
            app = found.get(names.PARTITION_KEY, ""), found.get(names.APP_ID, "")
            by_attribute = self.continued.setdefault(parent, {})
            by_attribute.setdefault(attribute, Pieces(app, start)).add(found)


def _count(value: Any) -> int:
    return int(value) if str(value).isdecimal() else 0


def _value(name: str, value: dict[str, Any]) -> Any:
    """Whatever the span says, an attribute gets the type that its readers expect."""
    if "arrayValue" in value and name in _ARRAYS:
        return [str(item.get("stringValue")) for item in value["arrayValue"].get("values", ())]
    scalar = int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)
    return scalar if name in _NOT_TEXT else str(scalar)


def _spans_in(document: Any) -> Iterator[dict[str, Any]]:
    for request in document if isinstance(document, list) else [document]:
        request = request.get("result", request)
        if not request or "resourceMetrics" in request or "resourceLogs" in request:
            continue
        for resource in request["resourceSpans"]:
            for scope in resource.get("scopeSpans") or ():
                yield from scope.get("spans") or ()


def documents(text: str) -> Iterator[Any]:
    """The JSON values in the text, one after another."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        yield document
