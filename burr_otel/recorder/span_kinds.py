"""What kind of work a span is, in OpenInference's terms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_otel import names

CHAIN = "CHAIN"

_BY_OPERATION = {
    "chat": "LLM",
    "text_completion": "LLM",
    "generate_content": "LLM",
    "embeddings": "EMBEDDING",
    "execute_tool": "TOOL",
    "retrieval": "RETRIEVER",
    "invoke_agent": "AGENT",
}
_BY_PREFIX = {
    "gen_ai.tool.": "TOOL",
    "gen_ai.retrieval.": "RETRIEVER",
    "gen_ai.embeddings.": "EMBEDDING",
    "gen_ai.request.": "LLM",
    "gen_ai.usage.": "LLM",
    "llm.": "LLM",
}
_SCOPES_OF_MODEL_CLIENTS = ("openinference", "genai", "openai", "anthropic")


def logged_kind(attributes: Mapping[str, Any]) -> str | None:
    """The kind that a span's attributes show it to be. Backends count tokens only on an LLM."""
    if (kind := attributes.get(names.SPAN_KIND)) is not None:
        return str(kind)
    if (operation := str(attributes.get(names.OPERATION))) in _BY_OPERATION:
        return _BY_OPERATION[operation]
    found = (kind for at, kind in _BY_PREFIX.items() for name in attributes if name.startswith(at))
    return next(found, None)


def is_model_call(name: str, scope: str, attributes: Mapping[str, Any]) -> bool:
    """Whether another library's span, as it starts, is about a model, a tool or a retrieval."""
    return (
        name.partition(" ")[0] in _BY_OPERATION
        or any(word in scope for word in _SCOPES_OF_MODEL_CLIENTS)
        or any(key.startswith(("gen_ai.", "llm.", "openinference.")) for key in attributes)
    )
