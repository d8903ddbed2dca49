"""Recognizes the requests that call a language model.

A model call is a POST, to any host, whose path ends as one of the APIs below does, and whose JSON
body has that API's shape. The path alone is not enough. A mail service also takes a POST to
`/messages`, and a fork sends a model call that it has no answer for out for real.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

Body = dict[str, Any]


class ModelApi(NamedTuple):
    """One endpoint of a model provider's API. Other providers may be compatible with it."""

    name: str
    """The name under which its calls are recorded."""
    provider: str
    """The provider that defined the API, as OpenTelemetry's conventions name it."""
    path: re.Pattern[str]
    """Matches the end of the path. If it has a group, that is the model's name."""
    has_shape: Callable[[Body], bool]
    conversation_key: str | None = None
    """The key of the list in which a request repeats the conversation so far."""


def _all_have(items: Any, *keys: str) -> bool:
    """Return whether `items` is a list with dicts in it, each of which has one of these keys."""
    if type(items) is not list or not items:
        return False
    ends = items[:2] + items[-2:]  # A long conversation is not worth reading through.
    return all(type(item) is dict and not item.keys().isdisjoint(keys) for item in ends)


def _names_model(body: Body) -> bool:
    return type(body.get("model")) is str


def _is_text_or_tokens(value: Any) -> bool:
    if type(value) is list:
        return all(type(item) in (str, int, list) for item in value)
    return type(value) is str


def _is_chat(body: Body) -> bool:
    return _names_model(body) and _all_have(body.get("messages"), "role")


def _is_anthropic_chat(body: Body) -> bool:
    return _is_chat(body) and "max_tokens" in body


def _is_chat_on_vertex(body: Body) -> bool:
    return "anthropic_version" in body and _all_have(body.get("messages"), "role")


def _is_completion(body: Body) -> bool:
    return _names_model(body) and _is_text_or_tokens(body.get("prompt"))


def _is_embedding(body: Body) -> bool:
    items = body.get("input")  # Some services also embed images, which come as dicts.
    is_input = _is_text_or_tokens(items) or _all_have(items, "text", "image", "type")
    return _names_model(body) and is_input


def _is_response(body: Body) -> bool:
    stored_prompt = body.get("prompt")  # A stored prompt supplies the model and the input itself.
    if type(stored_prompt) is dict and str(stored_prompt.get("id")).startswith("pmpt_"):
        return True
    items = body.get("input")
    is_input = type(items) is str or _all_have(items, "role", "type", "id")
    is_continued = bool(body.get("previous_response_id") or body.get("conversation"))
    return _names_model(body) and (is_input or (is_continued and not items))


def _is_gemini_chat(body: Body) -> bool:
    contents = body.get("contents")
    return _all_have([contents] if type(contents) is dict else contents, "parts")


def _is_gemini_embedding(body: Body) -> bool:
    return _all_have([body.get("content")], "parts") or _all_have(body.get("requests"), "content")


def _gemini(method: str, has_shape: Callable[[Body], bool]) -> ModelApi:
    path = re.compile(f"/([^/]+):{method}$")
    return ModelApi(f"gemini.{method}", "gcp.gemini", path, has_shape, "contents")


# Azure has the name of a deployment in the path, and needs no model in the body.
_DEPLOYMENT = re.compile("/openai/deployments/([^/]+)/")
_APIS = (
    ModelApi(
        "openai.chat.completions", "openai", re.compile("/chat/completions$"), _is_chat, "messages"
    ),
    ModelApi("openai.completions", "openai", re.compile("/completions$"), _is_completion),
    ModelApi("openai.responses", "openai", re.compile("/responses$"), _is_response, "input"),
    ModelApi("openai.embeddings", "openai", re.compile("/embeddings$"), _is_embedding),
    ModelApi(
        "anthropic.messages", "anthropic", re.compile("/messages$"), _is_anthropic_chat, "messages"
    ),
    ModelApi(
        "anthropic.messages",
        "anthropic",
        re.compile("/([^/]+):(?:rawPredict|streamRawPredict)$"),
        _is_chat_on_vertex,
        "messages",
    ),
    _gemini("generateContent", _is_gemini_chat),
    _gemini("streamGenerateContent", _is_gemini_chat),
    _gemini("embedContent", _is_gemini_embedding),
    _gemini("batchEmbedContents", _is_gemini_embedding),
)


def apis_at(method: str, path: str) -> list[ModelApi]:
    """Return the APIs that a request may belong to, judging by its method and its path alone."""
    if method != "POST":
        return []
    return [api for api in _APIS if api.path.search(path.rstrip("/"))]


def model_in_path(api: ModelApi, path: str) -> str | None:
    """Return the model's name, if the API has it in the path."""
    pattern = api.path if api.path.groups else _DEPLOYMENT
    match = pattern.search(path.rstrip("/"))
    return match[1] if match else None
