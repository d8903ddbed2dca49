"""This module finds the role and the content of a message, with one function for each format.

Each function gets a dict. It returns the messages in it, or None if the dict is in another format.
`part_formats.py` reads the content.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from typing import Any

from burr_otel.history.messages.part_formats import (
    Fields,
    is_call_of_responses_api,
    read_parts,
    tool_call,
    tool_result,
)
from burr_otel.history.messages.types import Message, Part

STANDARD_ROLES = "system", "user", "assistant", "tool"

_ROLE_BY_SYNONYM = {
    **{role: role for role in STANDARD_ROLES},
    "developer": "system",
    "human": "user",
    "ai": "assistant",
    "model": "assistant",
    "function": "tool",
}
_ROLE_KEYS = "role", "speaker", "sender", "author", "from", "type"
_CONTENT_KEYS = "content", "parts", "blocks", "text", "message"
_OTHER_CONTENT_KEYS = "refusal", "tool_calls", "function_call", "audio"
_REASONING_KEYS = "reasoning_content", "reasoning", "thinking"


def read_messages(value: Any) -> list[Message]:
    """Return the messages in one item of a chat's history, or none if it does not look like one.

    There is usually one. A request of pydantic-ai may hold messages of several roles.
    """
    if type(value) is list and len(value) == 2 and str(value[0]) in _ROLE_BY_SYNONYM:
        return [_message(value[0], read_parts(value[1]))]  # It is a pair such as ("user", "Hi").
    if type(value) is dict:
        for read in _FORMATS:
            messages = read(value)
            if messages is not None:
                return messages
    return []


def as_messages(value: Any, role: str) -> list[Message]:
    """Return the messages in `value`. If it is none, return it as the content of one of `role`."""
    messages = read_messages(value)
    if messages:
        return messages
    return [_message(role, read_parts(value))]


def chat_in(value: Any) -> list[Message]:
    """Return the messages in `value` if it is surely a list of them, and otherwise none.

    A list of documents may look like messages too, since each has a type and a text.
    """
    messages = []
    for item in value if type(value) is list else ():
        in_item = read_messages(item)
        if not in_item or (in_item[0].role not in STANDARD_ROLES and "role" not in item):
            return []
        messages += in_item
    return messages


def _message(role: str, parts: list[Part]) -> Message:
    role = _ROLE_BY_SYNONYM.get(role.lower(), role)
    # Anthropic, Gemini and Bedrock send the results of tools in the name of the user.
    if role == "user" and parts and all(part.kind == "tool_result" for part in parts):
        role = "tool"
    return Message(role, tuple(parts))


def _with_tool_calls(parts: list[Part], tool_calls: Any) -> list[Part]:
    """Return `parts` with the calls that a message lists apart, each call once.

    LangChain keeps the provider's block for a call in the content, and lists the call again.
    """
    calls = read_parts(tool_calls)
    if not calls:
        return parts
    listed = {call.call_id or call for call in calls}
    others = [
        part for part in parts if part.kind != "tool_call" or (part.call_id or part) not in listed
    ]
    return others + calls


def _with_fields_of_openai(parts: list[Part], fields: Fields) -> list[Part]:
    """Return `parts` with what OpenAI's chat API, and those like it, keep beside the content."""
    thoughts = [fields[key] for key in _REASONING_KEYS if type(fields.get(key)) is str]
    if any(thoughts) and all(part.kind != "reasoning" for part in parts):
        parts = [Part("reasoning", max(thoughts, key=len)), *parts]
    parts += [part for part in read_parts(fields.get("refusal")) if part not in parts]
    audio = fields.get("audio")
    if type(audio) is dict:
        parts += [Part("media", "audio"), *read_parts(audio.get("transcript"))]
    return parts


# The formats


def _pydantic_ai(message: Fields) -> list[Message] | None:
    kind, parts = message.get("kind"), message.get("parts")
    if kind not in ("request", "response") or type(parts) is not list:
        return None
    if kind == "response":
        return [_message("assistant", read_parts(parts))]
    runs = groupby(parts, key=_role_in_pydantic_ai_request)
    return [_message(role, read_parts(list(run))) for role, run in runs] or [Message("user", ())]


def _role_in_pydantic_ai_request(part: Any) -> str:
    if type(part) is not dict:
        return "user"
    if part.get("tool_name"):
        return "tool"
    return "system" if str(part.get("part_kind")).startswith(("system", "instruction")) else "user"


def _langchain(message: Fields) -> list[Message] | None:
    """Read a message object, or the dict that `messages_to_dict` or `dumpd` makes of one."""
    for wrapper_key in ("data", "kwargs"):
        inner = message.get(wrapper_key)
        if type(inner) is dict and "type" in message and {"type", "content"} <= inner.keys():
            return read_messages(inner) or None
    extras = message.get("additional_kwargs")
    if type(extras) is not dict and type(message.get("type")) is not str:
        return None
    role = str(message.get("type")).removesuffix("MessageChunk").lower()
    if role not in _ROLE_BY_SYNONYM or "content" not in message or "role" in message:
        return None
    if _ROLE_BY_SYNONYM[role] == "tool":
        return [_tool_message(message)]
    parts = read_parts(message["content"])
    if type(extras) is dict:
        parts = _with_fields_of_openai(parts, extras)
    calls = [message.get("tool_calls"), message.get("invalid_tool_calls")]
    return [_message(role, _with_tool_calls(parts, calls))]


def _openai_responses(item: Fields) -> list[Message] | None:
    """Read an item of the Responses API that is one part by itself, and has no role."""
    kind = item.get("type")
    if type(kind) is not str or "role" in item:
        return None
    if kind.endswith("_call_output"):
        return [_message("tool", read_parts(item))]
    if is_call_of_responses_api(item) or (kind == "reasoning" and "summary" in item):
        return [_message("assistant", read_parts(item))]
    return None


def _gemini(message: Fields) -> list[Message] | None:
    """Read a message without a role, which Gemini takes to be the user's."""
    if message.keys() - {"role"} != {"parts"} or message.get("role") is not None:
        return None
    return [_message("user", read_parts(message["parts"]))]


def _role_and_content(message: Fields) -> list[Message] | None:
    """Read the form that OpenAI, Anthropic, Gemini, Bedrock, OpenTelemetry and most apps share."""
    role = next((message[key] for key in _ROLE_KEYS if type(message.get(key)) is str), None)
    if role is None or message.keys().isdisjoint(_CONTENT_KEYS + _OTHER_CONTENT_KEYS):
        return None
    if _ROLE_BY_SYNONYM.get(role) == "tool" and "parts" not in message:
        return [_tool_message(message)]
    content = next((message[key] for key in _CONTENT_KEYS if message.get(key) is not None), None)
    parts = _with_fields_of_openai(read_parts(content), message)
    parts = _with_tool_calls(parts, message.get("tool_calls"))
    function = message.get("function_call")
    if type(function) is dict:
        parts.append(tool_call(function.get("name"), function.get("arguments")))
    return [_message(role, parts)]


def _tool_message(message: Fields) -> Message:
    content = next((message[key] for key in _CONTENT_KEYS if key in message), None)
    name = message.get("name") or message.get("tool_name")
    has_failed = message.get("status") == "error"
    return Message("tool", (tool_result(content, message.get("tool_call_id"), name, has_failed),))


# The first function that does not return None is used.
_FORMATS: list[Callable[[Fields], list[Message] | None]] = [
    _pydantic_ai,
    _langchain,
    _openai_responses,
    _gemini,
    _role_and_content,
]
