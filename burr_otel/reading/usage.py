"""Reads the model's name and the token counts from the span of a model call.

Instrumentors name these attributes differently: `gen_ai.*` is OpenTelemetry's convention, with
older and newer names, and `llm.*` is OpenInference's.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

_INPUT_AND_OUTPUT_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
)
# In each of these tuples, the first attribute that a span has is used.
_CACHE_READS = "gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"
_CACHE_WRITES = (
    "gen_ai.usage.cache_write.input_tokens",
    "gen_ai.usage.cache_creation.input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_MODELS = "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"
_PROVIDERS = "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"

RESPONSE_ID = "gen_ai.response.id"
SCOPE_NAME = "otel.scope.name"
"""The attribute in which our readers keep the name of the instrumentor that made a call's span."""

_MAX_COUNT_DIGITS = 18  # A longer number may not fit in 64 bits.

TOKEN_ATTRIBUTES = frozenset().union(*_INPUT_AND_OUTPUT_TOKENS)
MODEL_CALL_ATTRIBUTES = TOKEN_ATTRIBUTES.union(_MODELS)
"""A span that has any of these attributes counts as a model call."""
ATTRIBUTES = MODEL_CALL_ATTRIBUTES.union(_CACHE_READS, _CACHE_WRITES, _PROVIDERS, [RESPONSE_ID])
"""Every attribute that this module reads."""


class Usage(NamedTuple):
    """The model and the tokens of one model call."""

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
    """The server that was asked. Only a step's own record of the call gives it."""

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
    model = _first_value(attributes, _MODELS)
    provider = _first_value(attributes, _PROVIDERS)
    cache_reads = _parse_count(_first_value(attributes, _CACHE_READS))
    cache_writes = _parse_count(_first_value(attributes, _CACHE_WRITES))
    request_model = attributes.get("gen_ai.request.model")
    return Usage(
        model, provider, input_tokens, output_tokens, cache_reads, cache_writes, request_model
    )


def _first_value(attributes: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    for name in names:
        if value := attributes.get(name):
            return value
    return None


def _parse_count(value: Any) -> int:
    if value is None:
        return 0
    digits = str(value).removesuffix(".0")  # A count may have been exported as a float.
    if digits.isdecimal() and len(digits) <= _MAX_COUNT_DIGITS:
        return int(digits)
    return 0
