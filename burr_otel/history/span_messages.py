"""This module reads the prompt and the answer on an instrumentor's span, or logged on a block.

`reading/span_content.py` lists the attributes. Each holds a text or JSON, or else one field of one
message, as `llm.input_messages.0.message.role` does.
"""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history import model_bodies
from burr_otel.history.messages import Message, as_messages, chat_in, read_parts
from burr_otel.notation import markers
from burr_otel.reading import span_content
from burr_otel.reading.spans import Span

# OpenInference puts each object under a key that only names its kind.
_WRAPPER_KEYS = "message", "message_content", "tool_call", "prompt", "completion"
_MAX_DEPTH = 12


class SpanMessages(NamedTuple):
    """The messages on one span."""

    span: Span
    prompt: list[Message]
    answer: list[Message]

    @property
    def is_logged(self) -> bool:
        """Whether the span is a block or a step, so that the hook has redacted the messages."""
        attributes = self.span.attributes
        return span_content.BLOCK_NAME in attributes or names.ACTION in attributes

    @property
    def is_truncated(self) -> bool:
        """Whether a logged value was too long for its block."""
        parts = (part for message in self.prompt + self.answer for part in message.parts)
        return any(
            markers.TRUNCATED_TEXT.search(part.text) or markers.MORE.fullmatch(part.text)
            for part in parts
        )


def messages_on(span: Span) -> SpanMessages | None:
    """Return the prompt and the answer on `span`, or None if it has neither."""
    attributes = span.attributes.get(span_content.MESSAGES)
    if not attributes:
        return None
    system = _first_value(attributes, span_content.SYSTEM_PROMPT_NAMES)
    prompt = _first_value(attributes, span_content.PROMPT_NAMES)
    answer = _first_value(attributes, span_content.ANSWER_NAMES)
    prompt_messages = _flat_messages(attributes, span_content.PROMPT_PREFIXES, "user")
    prompt_messages = prompt_messages or _messages_in(prompt, "user")
    if system and all(message.role != "system" for message in prompt_messages):
        prompt_messages[:0] = as_messages({"role": "system", "content": system}, "system")
    answer_messages = _flat_messages(attributes, span_content.ANSWER_PREFIXES, "assistant")
    answer_messages = answer_messages or model_bodies.answer_in(answer)
    answer_messages = answer_messages or _messages_in(answer, "assistant")
    if not prompt_messages and not answer_messages:
        return None
    return SpanMessages(span, prompt_messages, answer_messages)


def _messages_in(value: Any, role: str) -> list[Message]:
    if value is None:
        return []
    if messages := chat_in(value) or chat_in([value]):
        return messages
    if type(value) is list and value and all(_is_text_part(item) for item in value):
        return [Message(role, tuple(read_parts(value)))]
    # Anything else is the app's own data, such as a structured answer, and is shown whole.
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False)
    return [Message(role, tuple(read_parts(text)))]


def _is_text_part(item: Any) -> bool:
    return type(item) is dict and item.get("type") == "text"


def _flat_messages(
    attributes: dict[str, Any], prefixes: tuple[str, ...], role: str
) -> list[Message]:
    """Return the messages under the first of `prefixes` that has any. `role` is their default."""
    for prefix in prefixes:
        fields = {
            name.removeprefix(prefix): value
            for name, value in attributes.items()
            if name.startswith(prefix) and name.removeprefix(prefix)[:1].isdecimal()
        }
        items = _unflatten(fields)
        if fields and type(items) is list:
            items = [{"role": role} | item if type(item) is dict else item for item in items]
            return [message for item in items for message in as_messages(item, role)]
    return []


def _first_value(attributes: dict[str, Any], candidates: tuple[str, ...]) -> Any:
    for name in candidates:
        if name in attributes:
            return _parse_container(attributes[name])
    return None


def _parse_container(value: Any) -> Any:
    """Return the list or the dict that a text holds as JSON, or else `value` itself."""
    if type(value) is str and value.startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _unflatten(fields: dict[str, Any], depth: int = 0) -> Any:
    """Return the nested lists and dicts that dotted names such as `0.message.role` describe."""
    if "" in fields or depth > _MAX_DEPTH:
        return fields.get("")
    groups: dict[str, dict[str, Any]] = {}
    for name, value in fields.items():
        first, _, rest = name.partition(".")
        groups.setdefault(first, {})[rest] = value
    values = {key: _unflatten(group, depth + 1) for key, group in groups.items()}
    if all(key.isdecimal() for key in values):
        return [values[key] for key in sorted(values, key=lambda key: (len(key), key))]
    if len(values) == 1 and next(iter(values)) in _WRAPPER_KEYS:
        return next(iter(values.values()))
    return _in_openai_form(values)


def _in_openai_form(fields: dict[str, Any]) -> dict[str, Any]:
    """Rename the fields of a message that the instrumentors spell in their own ways."""
    if "contents" in fields:
        fields["content"] = fields.pop("contents")
    elif "role" in fields:
        # OpenLLMetry writes a list of parts as JSON.
        content = _parse_container(fields.get("content"))
        is_parts = type(content) is list and all(type(p) is dict and "type" in p for p in content)
        fields["content"] = content if is_parts else fields.get("content")
    if type(fields.get("tool_calls")) is list:
        fields["tool_calls"] = [
            {"id": call.get("id"), "function": call.get("function", call)}
            for call in fields["tool_calls"]
            if type(call) is dict
        ]
    return fields
