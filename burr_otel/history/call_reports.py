"""This module defines a report, which is what one span or one recorded item says about a call.

A model call often has several reports: the step's own record of the HTTP request, a span from the
model's SDK, a span from an agent framework, and counts that the user logged by hand.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from burr_otel.history.model_calls import ModelCall
from burr_otel.reading.spans import SpanKey
from burr_otel.reading.usage import Usage

Ancestry = list[SpanKey]
"""A span's key, followed by the keys of its parent, its grandparent and so on."""


class Source(NamedTuple):
    """Who made a report. Two reports of one source are of two calls, unless one holds the other."""

    name: str
    is_openinference: bool = False
    """Grafana's download gives all spans one scope, so the convention is needed too."""


RECORD = Source("the step's record")
BY_HAND = Source("logged on a step or a block")


@dataclass(eq=False)
class Report:
    """What one item of a step's record, or one span, says about a call."""

    call: ModelCall
    source: Source
    ancestry: Ancestry
    """This begins with the report's own span, or for a record with the span that was current."""
    height: int = 0
    """How many levels of spans that report calls are nested within this span."""
    tokens_within: int = 0
    """The sum of the counts on the nearest spans within this span that count tokens."""


def uncached_input(usage: Usage) -> int:
    """Return the input count as Anthropic's answers give it, and as a user is likely to log it."""
    return usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens


def may_be_same_call(report: ModelCall, call: ModelCall) -> bool:
    """Return False if the tokens or the model of `report` show that it is not about `call`."""
    stated, known = report.usage, call.usage
    if stated.tokens and call.error and not known.tokens:
        return False
    # An embedding has no output. Nor has a stream that ended early, but its input would agree.
    has_other_input = known.input_tokens not in (0, stated.input_tokens)
    if stated.output_tokens and not known.output_tokens and has_other_input and not stated.model:
        return False
    return may_be_same_model(stated, known)


def may_be_same_model(first: Usage, second: Usage) -> bool:
    """Return whether a name of one model contains a name of the other, or either is unknown.

    So `openai/gpt-4o` matches `gpt-4o-2024-08-06`.
    """
    if first.model == second.model:
        return True
    for one in _model_names(first):
        for other in _model_names(second):
            if one in other or other in one:
                return True
    return False


def _model_names(usage: Usage) -> set[str]:
    names = usage.model or "", usage.request_model or usage.model or ""
    return {name.rpartition("/")[2] for name in names}
