"""This module pairs spans with the calls that they describe, where neither holds the other.

An instrumentor that uses callbacks never makes its span current, so its span is a sibling of the
SDK's span. The two are paired by their response id, their counts and their times. The spans of one
source are paired together, and each takes another call, so two equal calls remain two.
"""

from __future__ import annotations

import bisect
import enum
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from burr_otel.history.call_reports import BY_HAND, Report, may_be_same_call, uncached_input
from burr_otel.history.merged_calls import MergedCall
from burr_otel.history.model_calls import ModelCall

# A record's times are rounded to microseconds, and come from another clock than a span's.
_CLOCK_TOLERANCE_NANOSECONDS = 1_000_000
# Two instrumentors with callbacks take turns, so the span that starts first also ends first. One
# span therefore counts as within another if it starts there, and this share of its time is there.
_SHARE_WITHIN = 0.8

_Interval = tuple[int, int]
_Pairs = list[tuple[int, int]]
"""Pairs of positions in two lists."""
_Fits = Callable[[ModelCall, ModelCall], bool]


class _Timing(enum.Enum):
    """How a span must lie in time. For a recorded call, the first two mean the same."""

    NESTED = enum.auto()
    """The span is around the call, or within it."""
    OVERLAPPING = enum.auto()
    """One of the two starts during the other."""
    NOT_BEFORE = enum.auto()
    """The span ends after the call has started, perhaps much later."""


class _Rule(NamedTuple):
    """One kind of evidence that a span and a call belong together."""

    key: Callable[[ModelCall], Hashable | None]
    """The span and the call must have the same key, and it must not be None."""
    fits: _Fits
    """This is asked of a span and a call. It may look at their keys and at `_traits` only."""
    timing: _Timing


def _response_id(call: ModelCall) -> str | None:
    return call.response_id


def _both_counts(call: ModelCall) -> tuple[int, int] | None:
    if not call.usage.tokens:
        return None
    return call.usage.input_tokens, call.usage.output_tokens


def _counts_without_cache(call: ModelCall) -> tuple[int, int] | None:
    if not call.usage.tokens:
        return None
    return uncached_input(call.usage), call.usage.output_tokens


def _have_different_ids(span: ModelCall, call: ModelCall) -> bool:
    return bool(span.response_id and call.response_id) and span.response_id != call.response_id


def _is_compatible(span: ModelCall, call: ModelCall) -> bool:
    # A library may give an answer an id of its own, so a record is not ruled out by its id.
    if not call.is_recorded and _have_different_ids(span, call):
        return False
    # A span that failed with no tokens is not about another span's call that has some.
    if not call.is_recorded and span.error and not span.usage.tokens and call.usage.tokens:
        return False
    return may_be_same_call(span, call)


def _one_lacks_counts(span: ModelCall, call: ModelCall) -> bool:
    return not (span.usage.tokens and call.usage.tokens) and _is_compatible(span, call)


def _is_recorded(span: ModelCall, call: ModelCall) -> bool:
    return call.is_recorded


def _repeats_a_record(span: ModelCall, call: ModelCall) -> bool:
    return call.is_recorded and _repeats(span, call)


def _repeats(span: ModelCall, call: ModelCall) -> bool:
    return not (span.response_id and call.response_id) and may_be_same_call(span, call)


_RULES = [
    # Some servers give every answer the same id, so the times decide among those with one id.
    _Rule(_response_id, lambda span, call: True, _Timing.OVERLAPPING),
    _Rule(_response_id, _is_recorded, _Timing.NOT_BEFORE),
    _Rule(_both_counts, _is_compatible, _Timing.NESTED),
    _Rule(_both_counts, _is_recorded, _Timing.NESTED),  # The span may name the model otherwise.
    # Libraries differ on whether cached tokens are input, and whether reasoning is output.
    _Rule(lambda call: call.usage.input_tokens or None, _is_compatible, _Timing.NESTED),
    _Rule(lambda call: call.usage.output_tokens or None, _is_compatible, _Timing.NESTED),
    # An instrumentor that cannot follow a stream has no counts, and ends its span early.
    _Rule(lambda call: call.error is None, _one_lacks_counts, _Timing.OVERLAPPING),
    _Rule(lambda call: True, _one_lacks_counts, _Timing.OVERLAPPING),
    _Rule(_both_counts, _repeats_a_record, _Timing.NOT_BEFORE),
]
"""The rules for all spans, from the surest to the least sure."""

# Without a record, a later span with equal counts is another call, unless the user logged them.
_RULES_BY_HAND = [
    *_RULES,
    _Rule(_response_id, lambda span, call: True, _Timing.NOT_BEFORE),
    _Rule(_both_counts, _repeats, _Timing.NOT_BEFORE),
    _Rule(_counts_without_cache, _repeats, _Timing.NOT_BEFORE),
]


def pair(reports: list[Report], calls: list[MergedCall]) -> dict[Report, MergedCall]:
    """Return the call that each of `reports` describes, for those that describe one of `calls`.

    The reports must have one source.
    """
    source = reports[0].source
    free_calls = [call for call in calls if source not in call.sources]
    paired: dict[Report, MergedCall] = {}
    for rule in _RULES_BY_HAND if source == BY_HAND else _RULES:
        if not reports or not free_calls:
            break
        paired |= _pairs_by_rule(rule, reports, free_calls)
        taken = set(paired.values())
        reports = [report for report in reports if report not in paired]
        free_calls = [call for call in free_calls if call not in taken]
    return paired


def _pairs_by_rule(
    rule: _Rule, reports: list[Report], calls: list[MergedCall]
) -> Iterator[tuple[Report, MergedCall]]:
    """Yield the pairs that one rule finds.

    Reports and calls are put in groups whose members the rule cannot tell apart, so the time does
    not grow with the square of their number.
    """
    keyed_reports = [report for report in reports if rule.key(report.call) is not None]
    if not keyed_reports:
        return
    groups_by_key: dict[Hashable, dict[Hashable, list[MergedCall]]] = {}
    for call in calls:
        key = rule.key(call.call)
        if key is not None:
            groups_by_key.setdefault(key, {}).setdefault(_traits(call.call), []).append(call)
    report_groups: dict[tuple[Hashable, Hashable], list[Report]] = {}
    for report in keyed_reports:
        report_groups.setdefault((rule.key(report.call), _traits(report.call)), []).append(report)

    taken: set[MergedCall] = set()
    for (key, _), group in report_groups.items():
        candidates = []
        for call_group in groups_by_key.get(key, {}).values():
            if rule.fits(group[0].call, call_group[0].call):
                candidates += [call for call in call_group if call not in taken]
        if not candidates:
            continue
        spans = [report.call for report in group]
        known = [candidate.call for candidate in candidates]
        for span_index, call_index in _pairs_in_time(rule.timing, spans, known):
            taken.add(candidates[call_index])
            yield group[span_index], candidates[call_index]


def _traits(call: ModelCall) -> Hashable:
    """Return what a rule's `fits` may depend on."""
    usage = call.usage
    values = usage.input_tokens, usage.output_tokens, call.error, call.response_id, call.is_recorded
    return usage.model, usage.request_model, *map(bool, values)


def _pairs_in_time(timing: _Timing, spans: list[ModelCall], calls: list[ModelCall]) -> _Pairs:
    """Return as many pairs of a span and a call as their times allow."""
    if timing is _Timing.NOT_BEFORE:
        until_end = [(0, span.end) for span in spans]
        return _nested_pairs(until_end, [(call.start, call.start) for call in calls])

    most_pairs = min(len(spans), len(calls))
    best: _Pairs = []
    for pairs in _ways_to_pair(timing, spans, calls):
        if len(pairs) == most_pairs:
            return pairs
        best = max(best, pairs, key=len)
    if not best:
        return []

    # One source may be around some of the calls and within others, so the rest get a second round.
    other_spans = sorted(set(range(len(spans))) - {span_index for span_index, _ in best})
    other_calls = sorted(set(range(len(calls))) - {call_index for _, call_index in best})
    ways = _ways_to_pair(timing, [spans[i] for i in other_spans], [calls[i] for i in other_calls])
    for span_position, call_position in max(ways, key=len):
        best.append((other_spans[span_position], other_calls[call_position]))
    return best


def _ways_to_pair(
    timing: _Timing, spans: list[ModelCall], calls: list[ModelCall]
) -> Iterator[_Pairs]:
    """Yield the pairs that each assumption about the times gives, the strictest first.

    Among calls at the same time, the ends tell best which span is whose. But a stream may be closed
    after its span has ended. And a call that only a span shows may be around the other span.
    """
    shown = [index for index, call in enumerate(calls) if not call.is_recorded]
    for interval_of in (_whole_time, functools.partial(_essential_time, timing=timing)):
        around = [(span.start, span.end) for span in spans]
        yield _nested_pairs(around, [interval_of(call) for call in calls])
        around = [(calls[index].start, calls[index].end) for index in shown]
        pairs = _nested_pairs(around, [interval_of(span) for span in spans])
        yield [(span_index, shown[position]) for position, span_index in pairs]


def _whole_time(call: ModelCall) -> _Interval:
    if call.is_recorded:
        return call.start + _CLOCK_TOLERANCE_NANOSECONDS, call.end
    return call.start, call.end


def _essential_time(call: ModelCall, timing: _Timing) -> _Interval:
    """Return the times that a span must have begun by and lasted until, to be around `call`."""
    if call.is_recorded:
        return call.start + _CLOCK_TOLERANCE_NANOSECONDS, call.start
    if timing is _Timing.OVERLAPPING:
        return call.start, call.start
    return call.start, call.start + int(_SHARE_WITHIN * (call.end - call.start))


def _nested_pairs(outer: list[_Interval], inner: list[_Interval]) -> _Pairs:
    """Pair as many `outer` intervals as possible, each with an `inner` interval that it holds.

    The outer interval that ends first chooses first, and takes the inner one that starts first.
    """
    waiting = sorted(range(len(inner)), key=lambda index: inner[index][1], reverse=True)
    ended: list[tuple[int, int]] = []  # The start and the position of each, in order of start.
    pairs = []
    for outer_index in sorted(range(len(outer)), key=lambda index: outer[index][1]):
        start, end = outer[outer_index]
        while waiting and inner[waiting[-1]][1] <= end:
            inner_index = waiting.pop()
            bisect.insort(ended, (inner[inner_index][0], inner_index))
        position = bisect.bisect_left(ended, (start, 0))
        if position < len(ended):
            pairs.append((outer_index, ended.pop(position)[1]))
    return pairs
