"""This module defines a call to a language model, and works out what it cost.

`span_calls.py` finds the calls that spans show, and `counted_calls.py` merges them with those that
the steps recorded. Prices come from the optional package `genai-prices`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

from burr_otel.reading.spans import AppKey, SpanKey
from burr_otel.reading.usage import Usage

INSTALL_PRICES_HINT = "Costs need the price list: pip install 'burr-otel[prices]'."

# An unknown host may be a gateway to these providers. It may also run a model that anyone can
# download, so the prices that other providers ask for such a model do not apply.
_PROVIDERS_BEHIND_GATEWAYS = "openai", "anthropic", "google"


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
    """The spans that describe the call. One of them may have its prompt and its answer."""

    def __repr__(self) -> str:
        tokens = f"{self.usage.input_tokens:,} tokens in, {self.usage.output_tokens:,} out"
        return f"<Call of {self.usage.model!r}: {tokens}>"

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9

    @property
    def cost(self) -> float | None:
        """The cost in US dollars at the prices of the call's day, or None if they are unknown."""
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
    import genai_prices  # It is imported only here, because that is slow.

    counts: dict[str, Any] = {
        name: count for name, count in usage._asdict().items() if name.endswith("_tokens") and count
    }
    called_at = datetime.fromtimestamp(unix_time, timezone.utc)
    for model, provider in _price_list_entries(usage):
        # LookupError means an unknown model, and ValueError means counts that do not add up.
        with contextlib.suppress(LookupError, ValueError):
            price = genai_prices.calc_price(
                genai_prices.Usage(**counts),
                model,
                provider_id=provider,
                genai_request_timestamp=called_at,
            )
            return float(price.total_price)
    return None


def _price_list_entries(usage: Usage) -> Iterator[tuple[str, str | None]]:
    """Yield each model and provider under which the price list may have a call, the best first."""
    providers: Iterable[str | None]
    if usage.host is None:
        providers = usage.provider, None
    elif provider_at_host := _provider_at(usage.host):
        providers = [provider_at_host]
    else:
        providers = _PROVIDERS_BEHIND_GATEWAYS
    best_provider, *other_providers = providers
    for model in filter(None, (usage.model, usage.request_model)):
        yield model, best_provider
        # A router puts the provider before the model's name, as in `openai/gpt-4o`.
        prefix, _, bare_model = model.partition("/")
        if bare_model:
            yield bare_model, prefix
        for provider in other_providers:
            yield model, provider


@functools.lru_cache(maxsize=256)
def _provider_at(host: str) -> str | None:
    """Return the price list's id for the provider whose API is at `host`, if there is one."""
    from genai_prices.data_snapshot import get_snapshot

    for provider in get_snapshot().providers:
        if re.match(provider.api_pattern, f"https://{host}/"):
            return str(provider.id)
    return None
