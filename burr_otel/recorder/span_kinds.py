"""Classifies a span as a model call, a tool call, a retrieval and so on.

The kinds are the values of `openinference.span.kind`, from the OpenInference conventions. They
matter because tracing backends count tokens only on a span whose kind is `LLM`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_otel import names

CHAIN = "CHAIN"
"""The kind of a run, a step or a block, unless its logged attributes show another kind."""

_KIND_BY_OPERATION = {
    "chat": "LLM",
    "text_completion": "LLM",
    "generate_content": "LLM",
    "embeddings": "EMBEDDING",
    "execute_tool": "TOOL",
    "retrieval": "RETRIEVER",
    "invoke_agent": "AGENT",
}
# The order of this table matters: the first prefix here that some attribute has decides the kind.
_KIND_BY_ATTRIBUTE_PREFIX = {
    "gen_ai.tool.": "TOOL",
    "gen_ai.retrieval.": "RETRIEVER",
    "gen_ai.embeddings.": "EMBEDDING",
    "gen_ai.request.": "LLM",
    "gen_ai.usage.": "LLM",
    "llm.": "LLM",
}
_MODEL_LIBRARY_WORDS = ("openinference", "genai", "openai", "anthropic")


def infer_span_kind(attributes: Mapping[str, Any]) -> str | None:
    """Return the kind that a span's attributes state or imply, or None if they give no hint."""
    stated_kind = attributes.get(names.SPAN_KIND)
    if stated_kind is not None:
        return str(stated_kind)
    operation = str(attributes.get(names.OPERATION))
    if operation in _KIND_BY_OPERATION:
        return _KIND_BY_OPERATION[operation]
    for prefix, kind in _KIND_BY_ATTRIBUTE_PREFIX.items():
        for name in attributes:
            if name.startswith(prefix):
                return kind
    return None


def is_gen_ai_span(span_name: str, scope_name: str, attributes: Mapping[str, Any]) -> bool:
    """Return whether another library's span is a call of a model, a tool or a retriever.

    Args:
        span_name: The span's name. By convention it starts with the operation, as in "chat gpt-4".
        scope_name: The name of the instrumentation scope, which is the library that made the span.
        attributes: The attributes that the span has when it starts.
    """
    return (
        span_name.partition(" ")[0] in _KIND_BY_OPERATION
        or any(word in scope_name for word in _MODEL_LIBRARY_WORDS)
        or any(key.startswith(("gen_ai.", "llm.", "openinference.")) for key in attributes)
    )
