"""Parses OTLP into the compact `Span` that the commands use, and collects spans in a `Spans`.

Our plugin makes a *run* span for each call such as `app.run()`, and a *step* span for each action.
Those are kept nearly whole. So is an *evaluation*: a span that judges an app afterwards and names
it by its ids, such as feedback or the result of an experiment. Any other span matters only for its
parent, which ties it to a step, and for what it says of a model call, an error or a score.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from burr_otel import names
from burr_otel.reading import scopes, span_content, usage
from burr_otel.reading.attributes import KEPT_NAMES, parse_attributes
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.errors import TraceError, UnsupportedFormat
from burr_otel.reading.formats import Resource, convert_to_otlp, partial_traces
from burr_otel.reading.resources import service_and_release

MAX_SPANS = 2_000_000
"""The most spans that are held in memory at once."""

SpanKey = tuple[str, str]
"""A trace id and a span id."""
AppKey = tuple[str, str]
"""A partition key and an app id."""
EvaluationRole = Literal["feedback", "result"]
"""The kinds of evaluation. A `result` says what an experiment found for one conversation."""

MAX_TIME = 2**63 - 1  # As nanoseconds since 1970, this is in the year 2262.
_ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR")  # Protobuf's JSON may give the number or the name.


class Span(NamedTuple):
    """One span, reduced to what the commands use. Its times are in nanoseconds since 1970."""

    key: SpanKey
    parent: SpanKey
    """The parent's key. Its span id is empty if the span has no parent."""
    start: int
    end: int
    attributes: dict[str, Any]
    error: str | None
    """The error message, or None if the span did not fail."""

    def __repr__(self) -> str:
        return f"<Span {self.key[1]} of trace {self.key[0]}>"

    @property
    def role(self) -> Literal["run", "step"] | EvaluationRole | None:
        """Whether this is a run, a step or a kind of evaluation. For any other span it is None."""
        attributes = self.attributes
        if names.APP_ID not in attributes:
            return None
        if names.SEQUENCE_ID in attributes and names.ACTION in attributes:
            return "step"
        if names.METHOD in attributes:
            return "run"
        if names.EXPERIMENT_ID in attributes or names.EXPERIMENT_RESULT in attributes:
            return "result"
        if names.FEEDBACK_NAME in attributes:
            return "feedback"
        return None

    @property
    def app_key(self) -> AppKey:
        """The app that the span names. Every span that has a `role` names one."""
        return self.attributes.get(names.PARTITION_KEY, ""), self.attributes[names.APP_ID]


@dataclass(repr=False)
class Spans:
    """The spans that were read from files or from Jaeger. Pass this to `History`."""

    runs: dict[SpanKey, Span] = field(default_factory=dict)
    steps: dict[SpanKey, Span] = field(default_factory=dict)
    parents: dict[SpanKey, SpanKey] = field(default_factory=dict)
    """The parent of every span that is neither a run nor a step."""
    tokens: dict[SpanKey, int] = field(default_factory=dict)
    """The sum of input and output tokens, for each span that counts tokens."""
    gaps: list[str] = field(default_factory=list)
    """Reasons why spans may be missing."""
    warnings: list[str] = field(default_factory=list)
    """Problems with the input that leave no answer incomplete."""
    continued: dict[SpanKey, dict[str, Pieces]] = field(default_factory=dict)
    """The pieces of attributes that were too long for their span, by span and attribute name."""
    calls: dict[SpanKey, Span] = field(default_factory=dict)
    """The spans that name a model or count tokens."""
    with_content: dict[SpanKey, Span] = field(default_factory=dict)
    """The other spans that are blocks, or that have a traceback, messages or scores."""
    evaluations: dict[SpanKey, Span] = field(default_factory=dict)
    """The spans that judge an app. That app's own spans may be missing."""
    originals: list[Resource] | None = None
    """Set this to a list to collect the spans as complete OTLP too."""

    def __repr__(self) -> str:
        return f"<Spans: {len(self.runs):,} runs, {len(self.steps):,} steps>"

    def add(self, document: Any) -> set[str]:
        """Add the spans of a JSON document, and return their trace ids.

        Args:
            document: Parsed JSON, such as one OTLP export request or one response from Jaeger.

        Raises:
            ValueError: The document is not in a supported format of traces.
            TraceError: There are now more than `MAX_SPANS` spans.
        """
        resources, spans = parse_document(document)
        self.keep(spans, resources)
        for trace_id, reason in partial_traces_in(spans).items():
            gap = f"Trace {trace_id} is not whole. {reason}"
            if gap not in self.gaps:
                self.gaps.append(gap)
        return {span.key[0] for span in spans}

    def keep(self, spans: Iterable[Span], originals: Iterable[Resource] = ()) -> None:
        """Add spans that are already parsed. A span replaces any earlier one with its key.

        Args:
            spans: The spans to add.
            originals: The same spans as OTLP. They are ignored unless `self.originals` is a list.

        Raises:
            TraceError: There are now more than `MAX_SPANS` spans.
        """
        for span in spans:
            attributes = span.attributes
            if not usage.MODEL_CALL_ATTRIBUTES.isdisjoint(attributes):
                self._keep_model_call(span)
            if attributes.get(names.PIECE_OF) in KEPT_NAMES:
                self._keep_continuation(span)
            role = span.role
            if role == "step":
                self.steps[span.key] = span
            elif role == "run":
                self.runs[span.key] = span
            else:
                self.parents[span.key] = span.parent
                if role is not None:
                    self.evaluations[span.key] = span
                elif not span_content.ATTRIBUTES.isdisjoint(attributes):
                    self.with_content[span.key] = span
        if self.originals is not None:
            self.originals += originals
        if len(self.runs) + len(self.steps) + len(self.parents) > MAX_SPANS:
            raise TraceError(
                f"The traces need over {MAX_SPANS:,} spans in memory, which is the limit. "
                "Read fewer traces."
            )

    def _keep_model_call(self, span: Span) -> None:
        self.calls[span.key] = span
        if not usage.TOKEN_ATTRIBUTES.isdisjoint(span.attributes):
            self.tokens[span.key] = usage.parse_usage(span.attributes).tokens

    def _keep_continuation(self, span: Span) -> None:
        """Add the piece that `span` carries of one of its parent's attributes."""
        attributes = span.attributes
        pieces_by_name = self.continued.setdefault(span.parent, {})
        name = attributes[names.PIECE_OF]
        if name not in pieces_by_name:
            app = attributes.get(names.PARTITION_KEY, ""), attributes.get(names.APP_ID, "")
            pieces_by_name[name] = Pieces(app, span.start)
        pieces_by_name[name].add(attributes)


def parse_document(document: Any) -> tuple[list[Resource], list[Span]]:
    """Return the spans of a JSON document twice: as complete OTLP, and as `Span` objects.

    Raises:
        UnsupportedFormat: The document is in a format that we recognize but cannot read.
        ValueError: The document does not hold traces, or they are malformed.
    """
    try:
        resources = list(convert_to_otlp(document))
        return resources, list(_parse_resources(resources))
    except UnsupportedFormat:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        if isinstance(error, ValueError):
            reason = str(error)
        elif isinstance(error, KeyError):
            reason = f"it has no {error}"
        else:
            reason = "its structure is different"
        raise ValueError(f"it is JSON, but not OTLP traces, since {reason}") from error


def partial_traces_in(spans: Iterable[Span]) -> dict[str, str]:
    """Return the ids of the traces of which a backend returned only a part, with the reasons."""
    reasons = {}
    for span in spans:
        if not partial_traces.ATTRIBUTES.isdisjoint(span.attributes):
            reason = partial_traces.why_partial(span.attributes)
            if reason is not None:
                reasons[span.key[0]] = reason
    return reasons


def _parse_resources(resources: list[Resource]) -> Iterator[Span]:
    for resource in resources:
        process = service_and_release(resource)
        for scope_spans in resource.get("scopeSpans") or ():
            scope = scope_spans.get("scope") or {}
            for otlp_span in scope_spans.get("spans") or ():
                yield _parse_span(otlp_span, scope, process)


def _parse_span(otlp_span: dict[str, Any], scope: dict[str, Any], process: dict[str, str]) -> Span:
    attributes = parse_attributes(otlp_span)
    scope_name = scopes.true_scope_name(attributes, scope)
    # A `Span` has no scope, so a step keeps the version of its span format as an attribute.
    if names.SEQUENCE_ID in attributes:
        attributes[names.SCOPE_VERSION_ATTRIBUTE] = scopes.format_version(attributes, scope)
    if names.SEQUENCE_ID in attributes or names.METHOD in attributes:
        attributes.update(process)
    if not usage.MODEL_CALL_ATTRIBUTES.isdisjoint(attributes):
        attributes[usage.SCOPE_NAME] = scope_name
    span_content.add_content(attributes, otlp_span, scope_name)

    status = otlp_span.get("status") or {}
    error_type = attributes.get(names.ERROR_TYPE)
    error = None
    if error_type or status.get("code") in _ERROR_STATUS_CODES:
        error = str(status.get("message") or error_type or "an error")

    start = int(otlp_span.get("startTimeUnixNano", 0))
    end = int(otlp_span.get("endTimeUnixNano", 0))
    if not (0 <= start <= MAX_TIME and 0 <= end <= MAX_TIME):
        raise ValueError("a span's time is out of range")

    trace_id = otlp_span["traceId"]
    key = trace_id, otlp_span["spanId"]
    parent = trace_id, otlp_span.get("parentSpanId") or ""
    return Span(key, parent, start, end, attributes, error)
