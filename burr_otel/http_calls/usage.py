"""Reads the model, the token counts, the requested tools and any error from a model's answer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from burr_otel.http_calls.billing import billing_in
from burr_otel.notation.token_counts import full_counts

# The keys under which a stream's event wraps the answer, in the Responses API and in Anthropic's.
_ENVELOPES = "response", "message"
_KEYS_WITH_COUNTS = "usage", "usageMetadata", *_ENVELOPES
# Each count is the first of these places that the answer's usage has.
_COUNTS = {
    "input_tokens": ("prompt_tokens", "input_tokens", "promptTokenCount"),
    "output_tokens": ("completion_tokens", "output_tokens", "candidatesTokenCount"),
    "cache_read_tokens": (
        "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens",
        "cache_read_input_tokens",
        "cachedContentTokenCount",
        "prompt_cache_hit_tokens",
        "cached_tokens",
    ),
    "cache_write_tokens": (
        "cache_creation_input_tokens",
        "prompt_tokens_details.cache_write_tokens",
        "input_tokens_details.cache_write_tokens",
    ),
}
# These places add nothing to the counts above, so the record does not keep them.
_KNOWN_PLACES = frozenset().union(
    *_COUNTS.values(),
    ["total_tokens", "totalTokenCount", "prompt_cache_miss_tokens", "cost"],
    ["cache_creation.ephemeral_5m_input_tokens"],
)
# The lists and objects that lead from an answer, or from an event, to a request for a tool.
_CONTAINERS = (
    *_ENVELOPES,
    *("choices", "delta", "tool_calls", "output", "item", "content", "content_block"),
    *("candidates", "parts"),
)
_TOOL_KEYS = "function", "function_call", "custom", "functionCall"
_TOOL_TYPES = "function_call", "custom_tool_call", "mcp_call", "tool_use", "server_tool_use"


def usage_in(provider: str, documents: list[Any]) -> dict[str, Any]:
    """Return the `model`, `response_id`, token counts and billing details of an answer.

    Args:
        provider: The provider that defined the answer's format.
        documents: The answer's JSON as the only item, or the data of each event of its stream.
    """
    found: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    answers = []
    for document in documents:
        if type(document) is not dict:
            continue
        if "model" in found and not any(map(document.get, _KEYS_WITH_COUNTS)):
            continue  # Most events of a stream have only a piece of text.
        for answer in (document, *map(document.get, _ENVELOPES)):
            if type(answer) is not dict:
                continue
            answers.append(answer)
            # A stream reports totals so far, so a later count replaces an earlier one.
            counts = answer.get("usage") or answer.get("usageMetadata")
            if type(counts) is dict:
                usage |= {name: count for name, count in counts.items() if count}
            if model := answer.get("model") or answer.get("modelVersion"):
                found["model"] = str(model)
            if response_id := answer.get("id") or answer.get("responseId"):
                found["response_id"] = str(response_id)
    return found | _token_counts(provider, usage) | billing_in(answers, usage, _KNOWN_PLACES)


def _token_counts(provider: str, usage: dict[str, Any]) -> dict[str, int]:
    counts = {name: _first_count(usage, *places) for name, places in _COUNTS.items()}
    cached = counts["cache_read_tokens"] + counts["cache_write_tokens"]
    if provider == "anthropic":  # Its input count leaves out what the cache supplied or stored.
        counts["input_tokens"] += cached
    # Gemini counts these apart from the input and the output, and bills them as such.
    counts["input_tokens"] += _first_count(usage, "toolUsePromptTokenCount")
    counts["output_tokens"] += _first_count(usage, "thoughtsTokenCount")
    counts["input_tokens"], counts["output_tokens"] = full_counts(
        counts["input_tokens"], counts["output_tokens"], cached, _first_count(usage, "total_tokens")
    )
    return {name: count for name, count in counts.items() if count}


def _first_count(usage: dict[str, Any], *places: str) -> int:
    for place in places:
        value: Any = usage
        for key in place.split("."):
            value = value.get(key) if type(value) is dict else None
        if type(value) is int and value > 0:
            return value
    return 0


def error_in(documents: list[Any]) -> str | None:
    """Return the kind of error that an answer reports in its body, as a stream must do."""
    for document in documents:
        if type(document) is not dict:
            continue
        for answer in (document, *map(document.get, _ENVELOPES)):
            if type(answer) is not dict:
                continue
            error = answer.get("error")
            if type(error) is dict and error:
                return str(error.get("code") or error.get("type") or "error")
            if error or answer.get("type") == "error":
                return str(answer.get("code") or "error")
    return None


def requested_tools(value: Any) -> Iterator[str]:
    """Yield the name of each tool that an answer, or a list of a stream's events, asks for."""
    if type(value) is list:
        for item in value:
            yield from requested_tools(item)
    elif type(value) is dict:
        requests = [value[key] for key in _TOOL_KEYS if type(value.get(key)) is dict]
        if value.get("type") in _TOOL_TYPES:
            requests.append(value)
        for request in requests:
            if request.get("name"):
                yield str(request["name"])
        for key in _CONTAINERS:
            if key in value:
                yield from requested_tools(value[key])
