"""This module combines what several reports say about one model call.

The report that is nearest to the HTTP request is trusted: the step's record, or else the innermost
span. The others add what it lacks, such as the model's name, a cache count or a stated cost.
"""

from __future__ import annotations

from typing import Any

from burr_otel.history.call_reports import Report, may_be_same_model
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.prices import is_local_server
from burr_otel.reading.usage import Usage

TOKEN_FIELDS = "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
_DESCRIPTIVE_FIELDS = "model", "provider", "request_model", "host", "service_tier"


class MergedCall:
    """One model call, with everything that its reports have said so far."""

    def __init__(self, report: Report) -> None:
        self.call = report.call
        self.first_source = report.source
        self.sources = {report.source}
        self._span_keys = list(report.call.span_keys)

    def result(self) -> ModelCall:
        """Return the call, with the keys of all its spans."""
        if len(self._span_keys) == len(self.call.span_keys):
            return self.call
        return self.call._replace(span_keys=tuple(self._span_keys))

    def add(self, report: Report, is_only_call: bool) -> None:
        """Add a span that describes this call.

        Args:
            report: What the span says.
            is_only_call: False if the span's counts and cost also cover other calls.
        """
        self.sources.add(report.source)
        trusted, other = self.call, report.call
        if is_only_call and self._is_nearer_to_request(report.call):
            trusted, other = other, trusted
            self._span_keys[:0] = report.call.span_keys
        else:
            self._span_keys += report.call.span_keys
        usage = trusted.usage
        if may_be_same_model(usage, other.usage):
            usage = _with_description(usage, other.usage)
        response_id = trusted.response_id
        if is_only_call:
            usage = _with_details(usage, other.usage)
            response_id = response_id or other.response_id
        self.call = trusted._replace(usage=usage, response_id=response_id)

    def update_usage(self, **fields: Any) -> None:
        """Replace some fields of the call's usage."""
        self.call = self.call._replace(usage=self.call.usage._replace(**fields))

    def _is_nearer_to_request(self, span: ModelCall) -> bool:
        if self.call.is_recorded or (self.call.usage.tokens and not span.usage.tokens):
            return False
        return self.call.start < span.start < self.call.end


def merge(report: Report, calls: list[MergedCall]) -> None:
    """Add a span to the calls that it describes, which are several if it holds retries, say."""
    stated = report.call.usage
    # An attempt that failed with no tokens has no share in the span's counts or its cost.
    answered = [call for call in calls if call.call.usage.tokens or not call.call.error]
    _supply_tokens(stated, answered)
    counted = answered or calls
    for call in calls:
        call.add(report, is_only_call=len(counted) == 1 and call is counted[0])
    if stated.stated_cost is not None and len(answered) > 1:
        _share_cost(stated.stated_cost, answered)


def _with_description(usage: Usage, other: Usage) -> Usage:
    """Return `usage`, with the names that only `other` has."""
    fields = {name: getattr(usage, name) or getattr(other, name) for name in _DESCRIPTIVE_FIELDS}
    # A framework knows that it asked Ollama, where the SDK below it only sees OpenAI's API.
    if is_local_server(other.provider):
        fields["provider"] = other.provider
    return usage._replace(**fields)


def _with_details(usage: Usage, other: Usage) -> Usage:
    """Return `usage`, with the stated cost and the parts of its counts that only `other` has."""
    if usage.stated_cost is None:
        usage = usage._replace(stated_cost=other.stated_cost)
    if usage.input_tokens != other.input_tokens:
        return usage
    return usage._replace(
        cache_read_tokens=usage.cache_read_tokens or other.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens or other.cache_write_tokens,
        details=tuple((dict(other.details) | dict(usage.details)).items()),
    )


def _supply_tokens(stated: Usage, calls: list[MergedCall]) -> None:
    """Give a span's tokens to the call whose answer stated none, as a stream's may not."""
    lacking = [call for call in calls if not call.call.usage.tokens]
    if not lacking:
        return
    # A span around several calls has their sum, or else the tokens of only one of them.
    counts = {name: getattr(stated, name) for name in TOKEN_FIELDS}
    remainder = {
        name: count - sum(getattr(call.call.usage, name) for call in calls)
        for name, count in counts.items()
    }
    if remainder["input_tokens"] >= 0 and remainder["output_tokens"] >= 0:
        counts = {name: max(count, 0) for name, count in remainder.items()}
    lacking[-1].update_usage(**counts)


def _share_cost(total: float, calls: list[MergedCall]) -> None:
    """Divide the cost that a span states for several calls among them, by their tokens."""
    left_over = total - sum(call.call.usage.stated_cost or 0 for call in calls)
    if left_over < 0:  # The span's cost cannot be that of all these calls.
        return
    without_cost = [call for call in calls if call.call.usage.stated_cost is None]
    weights = [call.call.usage.tokens or 1 for call in without_cost]
    total_weight = sum(weights)
    for call, weight in zip(without_cost, weights, strict=True):
        call.update_usage(stated_cost=left_over * weight / total_weight)
