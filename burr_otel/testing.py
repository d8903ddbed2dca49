"""Provides two tools for testing an agent with pytest.

The `burr_spans` fixture captures the spans of one test. To use it, put
`pytest_plugins = ["burr_otel.testing"]` in `conftest.py`.

`assert_case` checks the current code against a case, which is a recorded step or conversation that
`burr-otel case` saved in a file. `cases_in` lists the cases in a folder.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from burr_otel import OTelHook, faults, names

__all__ = ["CapturedSpans", "assert_case", "burr_spans", "cases_in"]

_JSON_ATTRIBUTES = (
    names.CALLS,
    names.TYPES,
    names.DIFF,
    names.EDITS,
    names.INPUTS,
    names.UNUSED_INPUTS,
    names.RESULT,
    names.GRAPH,
)
# `CapturedSpans.tree` leaves these out by default. They vary between runs or with the position of
# the code, or they only help other tools to find spans and rebuild values.
_OMITTED_ATTRIBUTES = (
    names.SERVICE,
    names.SEARCH_APP,
    names.SEARCH_PARENT,
    names.SEARCH_FAMILY,
    names.DEFAULT_RULES,
    names.UTC_OFFSET,
    names.WAITED,
    names.TYPES,
    names.FILE,
    names.LINE,
    names.ORIGIN_TRACE_ID,
    names.ORIGIN_SPAN_ID,
    names.TIME_TO_FIRST_ITEM,
)


class CapturedSpans(SpanProcessor):
    """The spans of one test, in the order in which they started.

    Attributes:
        provider: The tracer provider whose spans are captured.
        tracer: A tracer of that provider, for spans that the test starts itself.
    """

    def __init__(self, provider: TracerProvider) -> None:
        self.provider = provider
        self.tracer = provider.get_tracer("test")
        self.clear()

    def clear(self) -> None:
        """Forget the spans that have been captured so far."""
        self._spans: dict[int, ReadableSpan] = {}

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        self._spans[span.context.span_id] = span

    def hook(self, name: str | None = None, **options: Any) -> OTelHook:
        """Return an `OTelHook` whose spans are captured here. The arguments are passed on to it."""
        return OTelHook(name, tracer_provider=self.provider, **options)

    @property
    def finished(self) -> list[ReadableSpan]:
        """The spans that have ended."""
        return [span for span in self._all_spans() if span.end_time is not None]

    @property
    def unfinished(self) -> list[ReadableSpan]:
        """The spans that are still open."""
        return [span for span in self._all_spans() if span.end_time is None]

    @property
    def runs(self) -> list[ReadableSpan]:
        """The finished spans of calls such as `run()` and `step()`."""
        return [span for span in self.finished if names.METHOD in (span.attributes or ())]

    @property
    def steps(self) -> list[ReadableSpan]:
        """The finished spans of steps."""
        return [span for span in self.finished if names.SEQUENCE_ID in (span.attributes or ())]

    def named(self, name: str) -> list[ReadableSpan]:
        """Return the finished spans that are called `name`."""
        return [span for span in self.finished if span.name == name]

    def outline(self) -> list[str]:
        """Return the names of the finished spans, each indented by two spaces under its parent."""

        def lines(nodes: list[dict[str, Any]], indent: str) -> Iterator[str]:
            for node in nodes:
                yield indent + node["name"]
                yield from lines(node.get("children", []), indent + "  ")

        return list(lines(self.tree(attributes=()), ""))

    def tree(self, attributes: Iterable[str] | None = None) -> list[dict[str, Any]]:
        """Return the finished spans as nested dicts, which a test can compare with `==`.

        Each dict has the key "name". It has "attributes", "error", "events", "links" and
        "children" unless they are empty. JSON attributes are parsed, and a link is shown as the
        name of its target. Continuations, the extra spans that carry a large value, are left out.

        Args:
            attributes: The names of the attributes to show. By default all are shown, except for
                ids, times, file positions and types.
        """
        wanted = None if attributes is None else set(attributes)
        children: dict[int | None, list[ReadableSpan]] = {}
        for span in self.finished:
            if span.name != names.CONTINUATION:
                children.setdefault(self._finished_parent_id(span), []).append(span)

        def node(span: Any) -> dict[str, Any]:
            parts = {
                "attributes": _shown_attributes(span, wanted),
                "error": not span.status.is_ok,
                "events": [event.name for event in span.events],
                "links": [self._target_name(link) for link in span.links],
                "children": [node(child) for child in children.get(span.context.span_id, [])],
            }
            return {"name": span.name} | {key: part for key, part in parts.items() if part}

        return [node(root) for root in children.get(None, [])]

    def _all_spans(self) -> list[ReadableSpan]:
        # This is a copy, because another thread may start a span while the caller iterates.
        return list(self._spans.values())

    def _finished_parent_id(self, span: ReadableSpan) -> int | None:
        """Return the id of the span's parent, or None unless that was captured and has ended."""
        if span.parent is None:
            return None
        parent = self._spans.get(span.parent.span_id)
        if parent is None or parent.end_time is None:
            return None
        return span.parent.span_id

    def _target_name(self, link: trace.Link) -> str:
        target = self._spans.get(link.context.span_id)
        return target.name if target else "<elsewhere>"


def _shown_attributes(span: Any, wanted: set[str] | None) -> dict[str, Any]:
    """Return the span's `wanted` attributes, or else the default ones, with their JSON parsed."""
    shown = {}
    for key, value in span.attributes.items():
        if wanted is None and key in _OMITTED_ATTRIBUTES:
            continue
        if wanted is None or key in wanted:
            shown[key] = json.loads(value) if key in _JSON_ATTRIBUTES else value
    return shown


def cases_in(folder: str | os.PathLike[str]) -> list[str]:
    """Return the paths of the cases in `folder`, for `pytest.mark.parametrize`.

    Raises:
        ValueError: The folder has no `.json` file.
    """
    from burr_otel.replay import cases_in as find_cases  # Most tests never need this import.

    return find_cases(folder)


def assert_case(
    graph: Any,
    path: str | os.PathLike[str],
    *,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> None:
    """Run a saved case, and assert that the code does what the case expects.

    Args:
        graph: The agent's graph, an unbuilt builder, or a function that returns either.
        path: The file that `burr-otel case` wrote, or a folder of such files.
        guard: Whether to stop side effects, such as network traffic and writing to files.
        ignore: Keys or JSON pointers in the state and the result, whose differences do not count.

    Raises:
        AssertionError: The outcome differs, the case cannot be run exactly, or the guard stopped
            a side effect. The message lists the differences or the reasons.
    """
    __tracebackhide__ = True  # This makes pytest leave the function out of its tracebacks.
    # These are imported late, because most tests that load this plugin never replay a case.
    from burr_otel.replay import replay_case
    from burr_otel.views.review import describe_difference

    failures = []
    for file in cases_in(path):
        result = replay_case(graph, file, guard=guard, ignore=ignore)
        subject = result.action
        if result.conversation_file is not None:
            subject = f"Turn {result.turn}" if result.turn else "The conversation"
        if result.differences:
            details = [describe_difference(difference) for difference in result.differences]
            failures.append("\n  ".join([f"{subject} has changed in {file}:", *details]))
        elif result.verdict == "skipped":
            failures.append(
                "\n  ".join([f"{subject} cannot be checked in {file}:", *result.reasons])
            )
    if failures:
        raise AssertionError("\n".join(failures))


class _Relay(SpanProcessor):
    """Passes spans on to the current test's `CapturedSpans`.

    A processor cannot be removed from a provider, so one relay serves every test in turn.
    """

    target: CapturedSpans | None = None

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        if self.target is not None:
            self.target.on_start(span)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return True


_relays: dict[TracerProvider, _Relay] = {}


@pytest.fixture
def burr_spans() -> Iterator[CapturedSpans]:
    """Capture the spans of the global tracer provider, and set one up if there is none.

    An exception in burr-otel's own tracing code is normally only logged. During the test it is
    raised.

    Raises:
        TypeError: The global provider is not the OpenTelemetry SDK's.
    """
    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        trace.set_tracer_provider(TracerProvider())
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise TypeError(f"burr_spans needs the SDK's TracerProvider, but found {provider!r}.")
    if provider not in _relays:
        _relays[provider] = _Relay()
        provider.add_span_processor(_relays[provider])
    relay = _relays[provider]
    captured = CapturedSpans(provider)
    relay.target = captured
    with faults.raising():
        yield captured
    relay.target = None
