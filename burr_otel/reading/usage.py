"""Reads the model's name, the token counts and any stated cost from the span of a model call.

Instrumentors name these attributes differently: `gen_ai.*` is OpenTelemetry's convention, with
older and newer names, and `llm.*` is OpenInference's.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from burr_otel.notation.token_counts import full_counts

_INPUT_AND_OUTPUT_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
)
# In each of the tuples below, the first attribute that a span has is used.
_TOTAL_TOKENS = "gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens"
_CACHE_READS = (
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.cache_read_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
)
_CACHE_WRITES = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "gen_ai.usage.cache_creation_input_tokens",
    "gen_ai.usage.cache_write_input_tokens",
    "gen_ai.usage.cache_write_tokens",
    "gen_ai.usage.details.cache_write_tokens",
    "gen_ai.usage.details.cache_creation_input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
# The further counts that may have a price of their own, under the price list's names for them.
_DETAILS = {
    "cache_write_1h_tokens": (
        "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
        "gen_ai.usage.details.ephemeral_1h_input_tokens",
    ),
    "input_audio_tokens": (
        "gen_ai.usage.audio.input_tokens",
        "gen_ai.usage.details.input_audio_tokens",
        "llm.token_count.prompt_details.audio",
    ),
    "output_audio_tokens": (
        "gen_ai.usage.audio.output_tokens",
        "gen_ai.usage.details.output_audio_tokens",
        "llm.token_count.completion_details.audio",
    ),
    "cache_audio_read_tokens": (
        "gen_ai.usage.audio.cache_read.input_tokens",
        "gen_ai.usage.details.cache_audio_read_tokens",
    ),
    "input_image_tokens": ("gen_ai.usage.image.input_tokens",),
    "output_image_tokens": ("gen_ai.usage.image.output_tokens",),
    "cache_image_read_tokens": ("gen_ai.usage.image.cache_read.input_tokens",),
    "output_reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "gen_ai.usage.reasoning_tokens",
        "gen_ai.usage.details.reasoning_tokens",
        "llm.usage.reasoning_tokens",
        "llm.token_count.completion_details.reasoning",
    ),
    "web_searches": ("gen_ai.usage.details.web_search_requests",),
}
_REQUEST_MODELS = "gen_ai.request.model", "llm.request.model_name"
_REQUEST_PARAMETERS = "llm.invocation_parameters", "embedding.invocation_parameters"
_EMBEDDING_MODEL = "embedding.model_name"
_MODELS = (
    "gen_ai.response.model",
    "llm.response.model_name",
    "gen_ai.request.model",
    "llm.model_name",
    "llm.request.model_name",
    _EMBEDDING_MODEL,
)
_PROVIDERS = "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"
_SERVICE_TIERS = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
)
_HOST = "server.address"
_COSTS = "gen_ai.usage.cost", "llm.cost.total", "gen_ai.cost.total_cost"
_PYDANTIC_AI_COST = "operation.cost"  # This name is too general to show that a span is a call.
_INPUT_AND_OUTPUT_COSTS = "llm.cost.prompt", "llm.cost.completion"
_DETAIL_ATTRIBUTES = frozenset().union(*_DETAILS.values())
_COST_ATTRIBUTES = frozenset([*_COSTS, _PYDANTIC_AI_COST, *_INPUT_AND_OUTPUT_COSTS])

RESPONSE_ID = "gen_ai.response.id"
SCOPE_NAME = "otel.scope.name"
"""The attribute in which our readers keep the name of the instrumentor that made a call's span."""

_MAX_COUNT_DIGITS = 18  # A longer number may not fit in 64 bits.
_MAX_COST = 1e15

TOKEN_ATTRIBUTES = frozenset().union(*_INPUT_AND_OUTPUT_TOKENS)
MODEL_CALL_ATTRIBUTES = TOKEN_ATTRIBUTES.union(
    _MODELS, _REQUEST_PARAMETERS, _COSTS, _INPUT_AND_OUTPUT_COSTS
)
"""A span that has any of these attributes may describe a model call."""
ATTRIBUTES = MODEL_CALL_ATTRIBUTES.union(
    _TOTAL_TOKENS,
    _CACHE_READS,
    _CACHE_WRITES,
    _DETAIL_ATTRIBUTES,
    _PROVIDERS,
    _SERVICE_TIERS,
    [_HOST, _PYDANTIC_AI_COST, RESPONSE_ID],
)
"""Every attribute that this module reads."""


class Usage(NamedTuple):
    """The model and the tokens of one model call, and whatever else decides its cost."""

    model: str | None
    provider: str | None
    input_tokens: int
    """This count includes the tokens that were read from a cache or written to one."""
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    request_model: str | None = None
    """The name that the request used, which may be an alias of `model`."""
    host: str | None = None
    """The server that was asked, if the step's record or a span names it."""
    details: tuple[tuple[str, int], ...] = ()
    """Further counts by their names in the price list, such as `input_audio_tokens`."""
    api_details: str | None = None
    """Further counts as JSON in the API's own format. Only a step's record has them."""
    service_tier: str | None = None
    """The level of service that the answer names, such as `flex` or `priority`."""
    speed: str | None = None
    """This is `fast` for an answer in Anthropic's fast mode."""
    stated_cost: float | None = None
    """The cost in US dollars that the answer or a span states."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def parse_usage(attributes: Mapping[str, Any]) -> Usage:
    """Return the usage that a span's `attributes` report. A missing or invalid count is 0."""
    # A span may report the same call in several conventions, so take the largest, not the sum.
    counts = [
        (_parse_count(attributes.get(input_name)), _parse_count(attributes.get(output_name)))
        for input_name, output_name in _INPUT_AND_OUTPUT_TOKENS
    ]
    input_tokens, output_tokens = max(counts, key=sum)
    cache_reads = _first_count(attributes, _CACHE_READS)
    cache_writes = _first_count(attributes, _CACHE_WRITES)
    total = 0
    # A total alone does not say how much of it was input, unless the call is for embeddings.
    if input_tokens or output_tokens or _EMBEDDING_MODEL in attributes:
        total = _first_count(attributes, _TOTAL_TOKENS)
    input_tokens, output_tokens = full_counts(
        input_tokens, output_tokens, cache_reads + cache_writes, total
    )
    request_model = _request_model(attributes)
    return Usage(
        model=_first_value(attributes, _MODELS) or request_model,
        provider=_first_value(attributes, _PROVIDERS),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cache_reads,
        cache_write_tokens=cache_writes,
        request_model=request_model,
        host=attributes.get(_HOST) or None,
        details=_details(attributes),
        service_tier=_first_value(attributes, _SERVICE_TIERS),
        stated_cost=_stated_cost(attributes),
    )


def parse_cost(value: Any) -> float | None:
    """Return `value` as an amount of money, or None if it is not a valid one."""
    if value is None:
        return None
    try:
        cost = float(str(value))
    except ValueError:
        return None
    if 0 <= cost <= _MAX_COST:
        return cost
    return None


def _details(attributes: Mapping[str, Any]) -> tuple[tuple[str, int], ...]:
    if _DETAIL_ATTRIBUTES.isdisjoint(attributes):
        return ()
    counts = [(unit, _first_count(attributes, names)) for unit, names in _DETAILS.items()]
    return tuple((unit, count) for unit, count in counts if count)


def _request_model(attributes: Mapping[str, Any]) -> str | None:
    if model := _first_value(attributes, _REQUEST_MODELS):
        return str(model)
    # Most of OpenInference's instrumentors have it only in the JSON of the request's parameters.
    text = _first_value(attributes, _REQUEST_PARAMETERS)
    if not text:
        return None
    try:
        parameters = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if type(parameters) is dict and type(parameters.get("model")) is str:
        return parameters["model"] or None
    return None


def _stated_cost(attributes: Mapping[str, Any]) -> float | None:
    if _COST_ATTRIBUTES.isdisjoint(attributes):
        return None
    for name in (*_COSTS, _PYDANTIC_AI_COST):
        cost = parse_cost(attributes.get(name))
        if cost is not None:
            return cost
    parts = [parse_cost(attributes.get(name)) for name in _INPUT_AND_OUTPUT_COSTS]
    known_parts = [part for part in parts if part is not None]
    if known_parts:
        return sum(known_parts)
    return None


def _first_value(attributes: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if value := attributes.get(name):
            return value
    return None


def _first_count(attributes: Mapping[str, Any], names: tuple[str, ...]) -> int:
    for name in names:
        if name in attributes and (count := _parse_count(attributes[name])):
            return count
    return 0


def _parse_count(value: Any) -> int:
    if value is None:
        return 0
    digits = str(value).removesuffix(".0")  # A count may have been exported as a float.
    if digits.isdecimal() and len(digits) <= _MAX_COUNT_DIGITS:
        return int(digits)
    return 0
