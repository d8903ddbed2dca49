"""Assert on traces and on cases. For `burr_spans`: `pytest_plugins = ["burr_otel.testing"]`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from burr_otel import OTelHook, faults, names

__all__ = ["CapturedSpans", "assert_case", "burr_spans"]

_JSON = (
    names.CALLS,
    names.TYPES,
    names.DIFF,
    names.EDITS,
    names.INPUTS,
    names.UNUSED_INPUTS,
    names.RESULT,
    names.GRAPH,
)
_UNSTABLE = (
    names.SERVICE,
    names.SEARCH_APP,
    names.SEARCH_PARENT,
    names.SEARCH_FAMILY,
    names.WAITED,
    names.TYPES,
    names.FILE,
    names.LINE,
    names.ORIGIN_TRACE_ID,
    names.ORIGIN_SPAN_ID,
    names.TIME_TO_FIRST_ITEM,
)


class CapturedSpans(SpanProcessor):
    """The spans of one test, in the order in which they started."""

    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self.tracer = provider.get_tracer("test")
        self.clear()

    def clear(self) -> None:
        """Forget the spans so far."""
        self._spans: dict[int, ReadableSpan] = {}

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        self._spans[span.context.span_id] = span

    def hook(self, name: str | None = None, **options: Any) -> OTelHook:
        """An `OTelHook` whose spans are captured here."""
        return OTelHook(name, tracer_provider=self.provider, **options)

    @property
    def finished(self) -> list[ReadableSpan]:
        """The spans that have ended."""
        return [span for span in list(self._spans.values()) if span.end_time is not None]

    @property
    def unfinished(self) -> list[ReadableSpan]:
        """The spans that are still open."""
        return [span for span in list(self._spans.values()) if span.end_time is None]

    @property
    def runs(self) -> list[ReadableSpan]:
        """The finished spans of calls."""
        return [span for span in self.finished if names.METHOD in (span.attributes or ())]

    @property
    def steps(self) -> list[ReadableSpan]:
        """The finished spans of steps."""
        return [span for span in self.finished if names.SEQUENCE_ID in (span.attributes or ())]

    def named(self, name: str) -> list[ReadableSpan]:
        """The finished spans with this name."""
        return [span for span in self.finished if span.name == name]

    def outline(self) -> list[str]:
        """The names of the spans, each indented by two spaces under its parent."""

        def lines(nodes: list[dict[str, Any]], indent: str) -> Iterator[str]:
            for node in nodes:
                yield indent + node["name"]
                yield from lines(node.get("children", []), indent + "  ")

        return list(lines(self.tree(()), ""))

    def tree(self, attributes: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """Whole traces as plain data, to compare with `==`.

        JSON attributes are parsed, and a link is the name of its target. Ids, times, file
        positions, types and continuations are left out. `attributes` limits the attributes shown.
        """
        wanted = None if attributes is None else set(attributes)
        children: dict[int | None, list[ReadableSpan]] = {}
        for span in self.finished:
            if span.name == names.CONTINUATION:
                continue
            parent = span.parent and self._spans.get(span.parent.span_id)
            is_child = parent is not None and parent.end_time is not None
            children.setdefault(
                span.parent.span_id if is_child and span.parent else None, []
            ).append(span)

        def node(span: Any) -> dict[str, Any]:
            targets = [self._spans.get(link.context.span_id) for link in span.links]
            parts = {
                "attributes": {
                    key: json.loads(value) if key in _JSON else value
                    for key, value in span.attributes.items()
                    if (key not in _UNSTABLE if wanted is None else key in wanted)
                },
                "error": not span.status.is_ok,
                "events": [event.name for event in span.events],
                "links": [target.name if target else "<elsewhere>" for target in targets],
                "children": [node(child) for child in children.get(span.context.span_id, [])],
            }
            return {"name": span.name} | {name: part for name, part in parts.items() if part}

        return [node(root) for root in children.get(None, [])]


def assert_case(graph: Any, path: str | os.PathLike[str], *, guard: bool = True) -> None:
    """Fail with the difference, unless the graph's action does what the case expects.

    `graph` may also be an unbuilt builder, or a function that returns either. A case that cannot
    be run exactly fails too, as does one with a side effect, unless `guard` is False.
    `burr-otel case` saves a case.
    """
    __tracebackhide__ = True
    from burr_otel.replay import replay_case  # most tests need none of this
    from burr_otel.views.review import in_words

    found = replay_case(graph, path, guard=guard)
    if found.verdict != "same":
        lines = [*map(in_words, found.differences)] or found.reasons
        said = "has changed" if found.differences else "cannot be checked"
        raise AssertionError("\n  ".join([f"{found.action} {said} in {os.fspath(path)}:", *lines]))


class _Relay(SpanProcessor):
    """A processor cannot be removed from a provider, so one serves every test in turn."""

    target: CapturedSpans | None = None

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if self.target is not None:
            self.target.on_start(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


_relays: dict[TracerProvider, _Relay] = {}


@pytest.fixture
def burr_spans() -> Iterator[CapturedSpans]:
    """Captures the global provider's spans, installing one if need be, and raises plugin faults."""
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise TypeError(f"burr_spans needs the SDK's TracerProvider, and found {provider!r}.")
    if provider not in _relays:
        provider.add_span_processor(_relays.setdefault(provider, _Relay()))
    captured = _relays[provider].target = CapturedSpans(provider)
    with faults.raising():
        yield captured
    _relays[provider].target = None
