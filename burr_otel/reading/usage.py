"""What a span says of a call to a model, in OpenTelemetry's names or in OpenInference's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

_TOKENS = (
    ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"),
    ("gen_ai.usage.prompt_tokens", "gen_ai.usage.completion_tokens"),
    ("llm.token_count.prompt", "llm.token_count.completion"),
)
_CACHE_READS = "gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"
_CACHE_WRITES = (
    "gen_ai.usage.cache_creation.input_tokens",
    "llm.token_count.prompt_details.cache_write",
)
_MODELS = "gen_ai.response.model", "gen_ai.request.model", "llm.model_name"
_PROVIDERS = "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"

TOKEN_COUNTS = frozenset().union(*_TOKENS)
SIGNS_OF_A_CALL = TOKEN_COUNTS.union(_MODELS)
ATTRIBUTES = SIGNS_OF_A_CALL.union(_CACHE_READS, _CACHE_WRITES, _PROVIDERS)


class Usage(NamedTuple):
    """The input tokens include those that were read from a cache or written to one."""

    model: str | None
    provider: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


def usage_in(found: Mapping[str, Any]) -> Usage:
    def first(names: tuple[str, ...]) -> Any:
        return next(filter(None, map(found.get, names)), None)

    given, got = max([(_count(found.get(a)), _count(found.get(b))) for a, b in _TOKENS], key=sum)
    cached = _count(first(_CACHE_READS)), _count(first(_CACHE_WRITES))
    return Usage(first(_MODELS), first(_PROVIDERS), given, got, *cached)


def _count(value: Any) -> int:
    if value is None:
        return 0
    digits = str(value).removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else 0
