"""This module reads a list of chat messages in an app's state as a transcript.

Frameworks shape messages differently, so they are recognized by their looks: a dict with a role
and a content, or a pair such as `["user", "hi"]`. The transcript follows the list through every
step, so it also has the messages that the app dropped later, and knows which step added each.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from burr_core.state.copies import own_copy
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import top_level_key
from burr_otel.history.state_builder import StateBuilder, builder_after
from burr_otel.notation.text import as_pointer, pointer_keys, pointer_step
from burr_otel.reading.errors import TraceError

_ROLE_KEYS = "role", "type", "speaker", "sender", "author"
_CONTENT_KEYS = "content", "text", "parts", "message", "refusal"
_ARGUMENT_KEYS = "arguments", "args", "input"
_TOOL_CALL_KEYS = "function", "functionCall", "function_call"
_REASONING_KEYS = "thinking", "reasoning", "summary", "content", "text"
_ROLES_OF_ITEMS = {
    "function_call": "assistant",
    "custom_tool_call": "assistant",
    "reasoning": "assistant",
    "function_call_output": "tool",
    "custom_tool_call_output": "tool",
}
_ROLES_IN_PAIRS = "user", "human", "assistant", "ai", "system"
_LEVELS_SEARCHED = 3
_MAX_JSON_CHARACTERS = 400


@dataclass(repr=False)
class Message:
    """One message of a transcript."""

    step: Step
    """The step that added the message, or just before which it was added."""
    value: Any
    """The message as the state has it, in plain JSON."""

    def __repr__(self) -> str:
        return f"<Message of {role_of(self.value)!r} at step {self.step.sequence_id}>"


@dataclass(repr=False)
class Chat:
    """A transcript. It is complete if `gaps` is empty."""

    pointer: str
    """The JSON pointer of the list in the state."""
    messages: list[Message]
    """Every message that was ever in the list, including those that were dropped later."""
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Chat in {self.pointer!r}: {len(self.messages):,} messages>"


def role_of(message: Any) -> str | None:
    """Return the role of `message`, or None if the value does not look like a message."""
    if type(message) is list and len(message) == 2 and type(message[0]) is str:
        return message[0] if message[0] in _ROLES_IN_PAIRS else None
    if type(message) is not dict:
        return None
    if role := _role_of_item(message):
        return role
    if message.keys().isdisjoint((*_CONTENT_KEYS, "tool_calls")):
        return None
    for key in _ROLE_KEYS:
        role = message.get(key)
        if type(role) is str:
            return role
    return None


def _role_of_item(message: dict[str, Any]) -> str | None:
    """Return the role of an item of OpenAI's Responses API that is a single part, and has none."""
    item_type = message.get("type")
    return _ROLES_OF_ITEMS.get(item_type) if type(item_type) is str else None


def text_of(message: Any, is_whole: bool = False) -> str:
    """Return the text of `message`, with its reasoning, its tool calls and its tool results.

    Any other part is shown as JSON, which is truncated unless `is_whole`.
    """
    if role_of(message) is None or (type(message) is dict and _role_of_item(message)):
        return _part_as_text(message, is_whole)
    if type(message) is list:
        return _part_as_text(message[1], is_whole)
    contents = [message[key] for key in _CONTENT_KEYS if message.get(key) is not None]
    parts = contents[:1]
    if parts and type(parts[0]) is list:
        parts = parts[0]
    if type(message.get("tool_calls")) is list:
        parts = parts + message["tool_calls"]
    return _parts_as_text(parts, is_whole)


def _parts_as_text(parts: list[Any], is_whole: bool) -> str:
    return "\n".join(filter(None, (_part_as_text(part, is_whole) for part in parts)))


def _part_as_text(part: Any, is_whole: bool) -> str:
    if type(part) is str:
        return part
    if type(part) is dict:
        for read in (_tool_call, _tool_result, _reasoning, _plain_text):
            if (text := read(part)) is not None:
                return text
    text = json.dumps(part, ensure_ascii=False)
    excess = len(text) - _MAX_JSON_CHARACTERS
    if excess > 0 and not is_whole:
        return f"{text[:_MAX_JSON_CHARACTERS]}… ({excess:,} more)"
    return text


# Each of these functions returns the text of one kind of part, or None for a part of another kind.


def _tool_call(part: dict[str, Any]) -> str | None:
    inner_calls = [part[key] for key in _TOOL_CALL_KEYS if type(part.get(key)) is dict]
    tool_call = inner_calls[0] if inner_calls else part
    arguments = [tool_call[key] for key in _ARGUMENT_KEYS if key in tool_call]
    if "name" not in tool_call or not (arguments or inner_calls):
        return None
    return f"→ {tool_call['name']}({_arguments_as_text(arguments[0]) if arguments else ''})"


def _arguments_as_text(arguments: Any) -> str:
    """Return a tool's arguments as JSON, spelled the same whether they came as data or as text."""
    if type(arguments) is str:
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            return str(arguments)
    return json.dumps(arguments, ensure_ascii=False)


def _tool_result(part: dict[str, Any]) -> str | None:
    response = part.get("functionResponse") or part.get("function_response")
    if type(response) is dict:
        result = response.get("response")
    elif part.get("type") in ("tool_result", "function_call_output", "custom_tool_call_output"):
        result = part.get("content", part.get("output", ""))
    else:
        return None
    return "← " + _parts_as_text(result if type(result) is list else [result], is_whole=True)


def _reasoning(part: dict[str, Any]) -> str | None:
    has_type = part.get("type") in ("thinking", "redacted_thinking", "reasoning")
    if not has_type and part.get("thought") is not True:
        return None
    thoughts: Any = next(filter(None, map(part.get, _REASONING_KEYS)), [])
    text = _parts_as_text(thoughts if type(thoughts) is list else [thoughts], is_whole=True)
    return f"(thinking) {text}".rstrip()


def _plain_text(part: dict[str, Any]) -> str | None:
    texts = (part[key] for key in ("text", "refusal") if type(part.get(key)) is str)
    return next(texts, None)


def message_lists(value: Any, pointer: str = "", levels: int = _LEVELS_SEARCHED) -> dict[str, int]:
    """Return the length of each list of messages in a state, by its JSON pointer.

    A list counts if more than half of its items look like messages.

    Args:
        value: The state, or a part of it.
        pointer: The pointer of `value` in the state.
        levels: How many levels of nested dicts to search.
    """
    if type(value) is list:
        message_count = sum(role_of(item) is not None for item in value)
        return {pointer: len(value)} if 2 * message_count > len(value) else {}
    lengths: dict[str, int] = {}
    if type(value) is dict and levels:
        for key, item in value.items():
            lengths |= message_lists(item, pointer + pointer_step(key), levels - 1)
    return lengths


def chat(app: App, key: str | None = None) -> Chat:
    """Return the transcript of a list of messages in the app's state.

    Args:
        app: The app to read.
        key: The list's state key or JSON pointer. The default is the longest list of messages.

    Raises:
        TraceError: The state never had such a list.
    """
    steps = app.line()
    pointer = _longest_message_list(app, steps) if key is None else as_pointer(key)
    keys = pointer_keys(pointer)
    builder = StateBuilder()
    messages: list[Message] = []
    previous_items: list[Any] | None = None
    gaps: list[Gap | None] = []
    for step in steps:
        for operations in builder.advance_in_stages(step):
            if not any(top_level_key(op) in (keys[0], None) for op in operations or ()):
                continue
            items = builder.value_at(keys)
            if type(items) is list:
                items = own_copy({"": items})[""]  # The builder changes its own list in place.
                _update_transcript(messages, step, previous_items or [], items)
                previous_items = items
        gaps += [step.gap_before, *builder.gaps_at(keys)]
    if previous_items is None and not any(gaps):
        raise TraceError(f"The state of {app.app_id!r} never had a list at {pointer}.")
    return Chat(pointer, messages, describe_gaps([*gaps, *app.gaps_at_end()]))


def _longest_message_list(app: App, steps: list[Step]) -> str:
    lengths = message_lists(builder_after(steps).state)
    if not lengths:  # The app may have emptied its list at the end, so look at earlier states.
        builder = StateBuilder()
        for step in steps:
            builder.advance(step)
            lengths |= message_lists(builder.state)
    if not lengths:
        raise TraceError(
            f"No list in the state of {app.app_id!r} looks like messages, with a role and a "
            "content. On the command line, --chat-key names one."
        )
    return max(lengths, key=lengths.__getitem__)


def _update_transcript(
    messages: list[Message], step: Step, before: list[Any], after: list[Any]
) -> None:
    """Add to `messages` what `step` said by changing the list from `before` to `after`."""
    if messages and _last_message_was_extended(messages[-1].value, before, after):
        last, extended = messages[-1], after[len(before) - 1]
        if last.step.app is not step.app and extended != before[-1]:
            last.step = step  # A fork extended its parent's message, so the parent never said this.
        last.value = extended
        before = [*before[:-1], extended]
    messages += [Message(step, item) for item in _added_items(before, after)]


def _last_message_was_extended(last: Any, before: list[Any], after: list[Any]) -> bool:
    """Return whether the message `last` is still in its place, with the same text or more.

    A message gains text when a reply is streamed into it.
    """
    if not 0 < len(before) <= len(after) or last != before[-1]:
        return False
    position = len(before) - 1
    new = after[position]
    has_same_start = role_of(new) == role_of(last) and text_of(new).startswith(text_of(last))
    return has_same_start and after[:position] == before[:position]


def _added_items(before: list[Any], after: list[Any]) -> list[Any]:
    """Return the new items in `after`. The list may also have lost items, or been replaced."""
    if after[: len(before)] == before:
        return after[len(before) :]
    added, search_from = [], 0
    for item in after:
        try:
            search_from = before.index(item, search_from) + 1
        except ValueError:
            added.append(item)
    return added
