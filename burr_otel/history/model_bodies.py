"""This module finds the messages in the request and the answer of a call to a model.

It knows where OpenAI's, Anthropic's and Gemini's APIs put them, and joins the events of a stream.
The package `messages` then reads each. A body may hold anything, such as a marker in place of a
redacted list, so a part that has an unexpected shape is passed over.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any

from burr_otel.history.item_cache import ItemCache
from burr_otel.history.messages import Message, as_messages, chat_in, read_parts

_SYSTEM_PROMPT_KEYS = "system", "instructions", "systemInstruction", "system_instruction"
_CONVERSATION_KEYS = "messages", "input", "contents", "prompt", "content", "requests"
_TEXT_KEYS_OF_CHAT = "reasoning_content", "reasoning", "content", "refusal"
_UNUSUAL_ENDINGS = {
    ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"): (
        "The answer was cut off at the limit on tokens."
    ),
    ("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "spii"): (
        "The provider's content filter stopped the answer."
    ),
    ("refusal",): "The model refused to answer.",
}


def prompt_items(request: Any) -> list[Any]:
    """Return the messages in the JSON body of a request as they are, the system prompt first."""
    if type(request) is not dict:
        return []
    items = []
    for key in _SYSTEM_PROMPT_KEYS:
        if system := request.get(key):
            items.append({"role": "system", "content": _get(system, "parts") or system})
    conversation: Any = next((request[key] for key in _CONVERSATION_KEYS if key in request), [])
    if type(conversation) is not list or (conversation and type(conversation[0]) is int):
        return [*items, {"role": "user", "content": _as_text(conversation)}]
    return items + conversation


def _as_text(prompt: Any) -> Any:
    """Return a prompt that is not a list of messages: one text, or the ids of a text's tokens."""
    return json.dumps(prompt) if type(prompt) is list else _get(prompt, "parts") or prompt


def read_prompt_item(item: Any) -> list[Message]:
    """Return the messages in one of `prompt_items`. A text to embed counts as the user's."""
    if type(item) is list:
        item = _as_text(item)
    return as_messages(_get(item, "content") if _get(item, "content", "parts") else item, "user")


class PromptReader:
    """Reads prompts, and each message only once, however many of an app's prompts repeat it."""

    def __init__(self) -> None:
        self._messages_by_item: dict[str, list[Message]] = {}
        self._cache = ItemCache(self._read_item)

    def read(self, request: Any) -> list[Message]:
        """Return the messages in the JSON body of a request, the system prompt first."""
        return list(chain.from_iterable(self._cache.converted(prompt_items(request))))

    def _read_item(self, item: Any) -> list[Message]:
        key = repr(item)  # An equal item may be another object, as after a list was edited.
        if key not in self._messages_by_item:
            self._messages_by_item[key] = read_prompt_item(item)
        return self._messages_by_item[key]


def request_settings(request: Any) -> dict[str, Any]:
    """Return what a request has besides its messages, such as the model and the tools."""
    if type(request) is not dict:
        return {}
    message_keys = (*_SYSTEM_PROMPT_KEYS, *_CONVERSATION_KEYS)
    return {key: value for key, value in request.items() if key not in message_keys}


def tool_names(tools: list[Any]) -> list[Any]:
    """Return the names of the tools that a request offers. A built-in tool has only a type."""
    names = []
    for tool in tools:
        declared = _dicts_at(tool, "functionDeclarations") or [_get(tool, "function") or tool]
        names += [_get(each, "name") or _get(each, "type") or each for each in declared]
    return names


def answer_messages(body: Any) -> list[Message]:
    """Return the messages in the JSON body of an answer: one for each of the model's choices."""
    if type(body) is list:  # Gemini streams a JSON list, unless it is asked for events.
        return streamed_messages(body)
    messages = []
    for choice in _dicts_at(body, "choices"):
        message = choice.get("message")
        if type(message) is not dict:
            message = {"content": choice.get("text")}
        messages += as_messages({"content": None, **message, "role": "assistant"}, "assistant")
    contents = [_dicts_at(one, "content", "parts") for one in _dicts_at(body, "candidates")]
    if _get(body, "role") == "assistant" and _get(body, "type") == "message":
        contents.append(_dicts_at(body, "content"))
    output = []
    for item in _dicts_at(body, "output"):
        output += _dicts_at(item, "content") if item.get("type") == "message" else [item]
    contents += [output, _dicts_at(body, "output", "message", "content")]  # The last is Bedrock's.
    messages += [Message("assistant", tuple(read_parts(content))) for content in contents]
    return [message for message in messages if message.parts]


def answer_in(value: Any) -> list[Message]:
    """Return the messages in what a marked function returned, if that is a model's whole reply."""
    if type(value) is not dict or value.keys().isdisjoint(("usage", "usage_metadata")):
        return []
    return answer_messages(value) or chat_in([value])


def streamed_messages(events: list[Any]) -> list[Message]:
    """Return the messages that the data of a stream's events add up to, as far as they go."""
    events = [event for event in events if type(event) is dict]
    bodies = (join(events) for join in (_join_chat, _join_responses, _join_anthropic, _join_gemini))
    return [message for body in bodies for message in answer_messages(body)]


def count_embeddings(body: Any) -> int:
    """Return the number of vectors in the JSON body of an answer."""
    vectors = [item for item in _dicts_at(body, "data") if "embedding" in item]
    return len(vectors) + len(_dicts_at(body, "embeddings")) + bool(_get(body, "embedding"))


def unusual_ending(body: Any) -> str | None:
    """Return a sentence if a body or an event says that the answer was cut or refused."""
    reasons = [_get(body, "stop_reason"), _get(body, "delta", "stop_reason")]
    for response in (body, _get(body, "response")):
        reasons.append(_get(response, "incomplete_details", "reason"))
        for item in _dicts_at(response, "output"):
            reasons += [part.get("type") for part in _dicts_at(item, "content")]
    for choice in _dicts_at(body, "choices") + _dicts_at(body, "candidates"):
        reasons += [choice.get("finish_reason"), choice.get("finishReason")]
        if _get(choice, "message", "refusal") or _get(choice, "delta", "refusal"):
            reasons.append("refusal")
    for reason in reasons:
        for names, sentence in _UNUSUAL_ENDINGS.items():
            if str(reason).lower() in names:
                return sentence
    return None


def error_message(body: Any) -> str | None:
    """Return the message of the error in an answer's body or in an event, if there is one."""
    error = _get(body, "error") or _get(body, "response", "error")
    if error is None and _get(body, "type") == "error":
        error = body
    message = _get(error, "message") or error
    if not message:
        return None
    return message if type(message) is str else json.dumps(message, ensure_ascii=False)


# Each of these functions turns the events of one API into the body of an answer without a stream.


def _join_chat(events: list[dict[str, Any]]) -> Any:
    messages: dict[str, dict[str, Any]] = {}
    tool_calls: dict[tuple[str, str], dict[str, Any]] = {}
    for choice in _all_dicts_at(events, "choices"):
        choice_index = str(choice.get("index"))
        message = messages.setdefault(choice_index, {"tool_calls": []})
        _append(message, "content", choice.get("text"))
        for key in _TEXT_KEYS_OF_CHAT:
            _append(message, key, _get(choice, "delta", key))
        for piece in _dicts_at(choice, "delta", "tool_calls"):
            place = choice_index, str(piece.get("index"))
            call = tool_calls.get(place)
            # Some servers give all the calls one index, and tell them apart by their ids.
            if call is None or (piece.get("id") and piece["id"] != call["id"]):
                call = tool_calls[place] = {"id": piece.get("id"), "name": "", "arguments": ""}
                message["tool_calls"].append({"id": call["id"], "function": call})
            call["name"] = call["name"] or _get(piece, "function", "name") or ""
            _append(call, "arguments", _get(piece, "function", "arguments"))
    return {"choices": [{"message": message} for message in messages.values()]}


def _join_responses(events: list[dict[str, Any]]) -> Any:
    items: dict[str, dict[str, Any]] = {}
    for event in events:
        if _dicts_at(event, "response", "output"):  # The last event has the whole answer.
            return event["response"]
        index = str(event.get("output_index"))
        if type(event.get("item")) is dict:
            items[index] = dict(event["item"])
        elif type(event.get("delta")) is str and "audio" not in str(event.get("type")):
            item = items.setdefault(index, {})
            _append(item, "arguments" if "name" in item else "text", event["delta"])
            if item.get("type") == "message":
                item["type"] = "text"
    return {"output": list(items.values())}


def _join_anthropic(events: list[dict[str, Any]]) -> Any:
    blocks: dict[str, dict[str, Any]] = {}
    for event in events:
        index = str(event.get("index"))
        if type(event.get("content_block")) is dict:
            blocks[index] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks.setdefault(index, {})
            _append(block, "text", _get(event, "delta", "text"))
            _append(block, "thinking", _get(event, "delta", "thinking"))
            _append(block, "input", _get(event, "delta", "partial_json"))
    return {"type": "message", "role": "assistant", "content": list(blocks.values())}


def _join_gemini(events: list[dict[str, Any]]) -> Any:
    parts_by_candidate: dict[str, list[dict[str, Any]]] = {}
    for candidate in _all_dicts_at(events, "candidates"):
        parts = parts_by_candidate.setdefault(str(candidate.get("index", 0)), [])
        for part in _dicts_at(candidate, "content", "parts"):
            last = parts[-1] if parts else {}
            if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                _append(last, "text", part["text"])
            else:
                parts.append(dict(part))
    return {"candidates": [{"content": {"parts": parts}} for parts in parts_by_candidate.values()]}


def _append(target: dict[str, Any], key: str, piece: Any) -> None:
    """Add a piece to the text at `key`. The first piece replaces any value that is not a text."""
    if type(piece) is str and piece:
        so_far = target.get(key)
        target[key] = so_far + piece if type(so_far) is str else piece


def _get(value: Any, *keys: str) -> Any:
    """Return the value below nested dicts, or None if there is none."""
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value


def _dicts_at(value: Any, *keys: str) -> list[dict[str, Any]]:
    """Return the dicts in the list below nested dicts, if there is such a list."""
    items = _get(value, *keys)
    return [item for item in items if type(item) is dict] if type(items) is list else []


def _all_dicts_at(events: list[dict[str, Any]], key: str) -> Iterator[dict[str, Any]]:
    for event in events:
        yield from _dicts_at(event, key)
