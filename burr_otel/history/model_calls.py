"""This module defines a call to a language model, and works out what it cost.

`counted_calls.py` finds the calls of each step, and `prices.py` looks up their list prices.
"""

from __future__ import annotations

import functools
import importlib.metadata
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import NamedTuple

from burr_otel.history.prices import list_price
from burr_otel.reading.spans import AppKey, SpanKey
from burr_otel.reading.usage import Usage

INSTALL_PRICES_HINT = "Costs need the price list: pip install 'burr-otel[prices]'."


class ModelCall(NamedTuple):
    """One call to a model. Its times are in nanoseconds since 1970."""

    usage: Usage
    start: int
    end: int
    error: str | None = None
    response_id: str | None = None
    tools: tuple[str, ...] = ()
    """The names of the tools that the model asked for."""
    is_recorded: bool = False
    """False if only a span shows the call, so that its prompt and its answer are not known."""
    is_replayed: bool = False
    """Whether a fork took the answer from the record, so that nothing was paid."""
    within: tuple[AppKey, ...] = ()
    """The sub-applications between the call and the step that lists it, the innermost first."""
    span_keys: tuple[SpanKey, ...] = ()
    """The spans that describe the call, the innermost first. One may have its prompt and answer.

    A span around several calls, such as an SDK's retries, is listed for each of them.
    """

    def __repr__(self) -> str:
        tokens = f"{self.usage.input_tokens:,} tokens in, {self.usage.output_tokens:,} out"
        return f"<Call of {self.usage.model!r}: {tokens}>"

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9

    @property
    def cost(self) -> float | None:
        """The cost in US dollars, or None if it is unknown.

        It is the cost that the answer or a span states, or else the list price on the call's day.
        """
        if self.usage.stated_cost is not None:
            return self.usage.stated_cost
        return _cost(self.usage, self.start // 10**9)


class Spending(NamedTuple):
    """The tokens and the money that some model calls used."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """The cost in US dollars of the calls that have a price, or None if none has one."""
    unpriced_tokens: int = 0
    """The tokens of the calls that have no price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def of(cls, calls: Iterable[ModelCall]) -> Spending:
        """Return what `calls` used together."""
        return cls.total(
            (call.usage.input_tokens, call.usage.output_tokens, call.cost) for call in calls
        )

    @classmethod
    def total(cls, calls: Iterable[tuple[int, int, float | None]]) -> Spending:
        """Add up calls that are each given as input tokens, output tokens and cost."""
        total_input = total_output = unpriced_tokens = 0
        costs = []
        for input_tokens, output_tokens, cost in calls:
            total_input += input_tokens
            total_output += output_tokens
            if cost is None:
                unpriced_tokens += input_tokens + output_tokens
            else:
                costs.append(cost)
        # The costs are sorted so that their sum does not depend on the order of the calls.
        total_cost = round(sum(sorted(costs)), 10) if costs else None
        return cls(total_input, total_output, total_cost, unpriced_tokens)


@functools.cache
def prices_version() -> str | None:
    """Return the version of the price list, or None if it is not installed."""
    try:
        return importlib.metadata.version("genai-prices")
    except importlib.metadata.PackageNotFoundError:
        return None


@functools.lru_cache(maxsize=4096)
def _cost(usage: Usage, unix_time: int) -> float | None:
    if usage.model is None or not usage.tokens or prices_version() is None:
        return None
    return list_price(usage, datetime.fromtimestamp(unix_time, timezone.utc))
