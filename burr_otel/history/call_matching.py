"""This module works out which reports are about the same model call.

Each item of a step's record is a call. The spans are then taken from the innermost outwards, one
source at a time. A span joins the calls that were made within it, or else the call that it pairs
with, or else the earlier calls whose counts it adds up. Any other span is a call of its own.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Collection

from burr_otel.history.call_pairs import pair
from burr_otel.history.call_reports import (
    BY_HAND,
    Report,
    Source,
    may_be_same_call,
    may_be_same_model,
    uncached_input,
)
from burr_otel.history.merged_calls import MergedCall, merge
from burr_otel.reading.spans import SpanKey


class CallMatcher:
    """Finds the calls of one step after another.

    A span may add up the calls of a map's children, so the steps within a step must come first.

    Args:
        span_keys: The keys of all the spans that report a call.
    """

    def __init__(self, span_keys: Collection[SpanKey]) -> None:
        self._span_keys = span_keys
        self._calls_within: dict[SpanKey, dict[MergedCall, None]] = {}

    def calls_of_step(self, records: list[Report], spans: list[Report]) -> list[MergedCall]:
        """Return a step's calls: the recorded ones in order, and then those that spans show."""
        calls = [self._new_call(record) for record in records]
        if not spans:
            return calls
        spans = sorted(spans, key=lambda span: (_turn(span), span.call.start, span.ancestry[0]))
        for _, same_turn in itertools.groupby(spans, key=_turn):
            own_calls = set(calls)
            left = [span for span in same_turn if not self._join_calls_within(span, own_calls)]
            if left and calls:
                left = self._join_pairs(left, calls)
            if left and len(calls) > 1:
                left = _join_totals(left, calls)
            calls += [self._new_call(span) for span in left]
        shown = sorted(calls[len(records) :], key=lambda call: call.call.start)
        return calls[: len(records)] + shown

    def _new_call(self, report: Report) -> MergedCall:
        call = MergedCall(report)
        self._note_enclosing_spans(report, call)
        return call

    def _note_enclosing_spans(self, report: Report, call: MergedCall) -> None:
        for key in report.ancestry:
            if key in self._span_keys:
                self._calls_within.setdefault(key, {})[call] = None

    def _join_calls_within(self, span: Report, own_calls: set[MergedCall]) -> bool:
        """Merge `span` into the calls made within it, and return whether it only describes them."""
        within = list(self._calls_within.get(span.ancestry[0], ()))
        if not within:
            return False
        stated = span.call.usage
        if not stated.tokens:  # This may be an agent's span, which only names the agent's model.
            described = [call for call in within if may_be_same_model(stated, call.call.usage)]
            merge(span, described)
            return bool(described) or stated.stated_cost is None
        if stated.tokens in (span.tokens_within, sum(call.call.usage.tokens for call in within)):
            merge(span, within)
            return True
        same_model = [
            call
            for call in within
            if call in own_calls and may_be_same_model(stated, call.call.usage)
        ]
        if not any(may_be_same_call(span.call, call.call) for call in same_model):
            return False
        # The span of an SDK's call also describes the attempts that failed.
        described = [c for c in same_model if c.call.error or may_be_same_call(span.call, c.call)]
        merge(span, described)
        return True

    def _join_pairs(self, spans: list[Report], calls: list[MergedCall]) -> list[Report]:
        """Merge each span into the call that it pairs with, and return the other spans."""
        paired = pair(spans, calls)
        for span, call in paired.items():
            merge(span, [call])
            self._note_enclosing_spans(span, call)
        return [span for span in spans if span not in paired]


def _turn(span: Report) -> tuple[int, bool, Source]:
    """Return the key that puts spans in order. The spans with one key are matched together."""
    # Whatever is logged by hand repeats an instrumentor's counts, and not the other way round.
    return span.height, span.source == BY_HAND, span.source


def _join_totals(spans: list[Report], calls: list[MergedCall]) -> list[Report]:
    """Return the spans that do not add up all the calls before them, and merge those that do."""
    spans = _join_totals_of(spans, [call for call in calls if call.call.is_recorded])
    if spans and spans[0].source == BY_HAND:
        spans = _join_totals_of(spans, [call for call in calls if call.first_source != BY_HAND])
    return spans


def _join_totals_of(spans: list[Report], calls: list[MergedCall]) -> list[Report]:
    calls = sorted((c for c in calls if c.call.usage.tokens), key=lambda call: call.call.start)
    starts = [call.call.start for call in calls]
    input_sums = [0, *itertools.accumulate(call.call.usage.input_tokens for call in calls)]
    uncached_sums = [0, *itertools.accumulate(uncached_input(call.call.usage) for call in calls)]
    output_sums = [0, *itertools.accumulate(call.call.usage.output_tokens for call in calls)]
    others = []
    totals = []
    for span in spans:
        earlier = bisect.bisect_right(starts, span.call.end)
        stated = span.call.usage
        has_their_input = stated.input_tokens in (input_sums[earlier], uncached_sums[earlier])
        if earlier > 1 and has_their_input and stated.output_tokens == output_sums[earlier]:
            totals.append((span, earlier))
        else:
            others.append(span)
    if totals:
        # A running total may be logged after every call. The last one says all that they say.
        span, earlier = max(totals, key=lambda total: total[1])
        merge(span, calls[:earlier])
    return others
