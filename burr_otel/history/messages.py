"""A list of messages in the state, read as a conversation."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from burr_core.state.copies import own_copy
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import top_level_key
from burr_otel.history.state_builder import StateBuilder, builder_after
from burr_otel.notation.text import as_pointer, pointer_keys, pointer_step
from burr_otel.reading.errors import TraceError

_ROLES = "role", "type", "speaker", "sender", "author"
_CONTENTS = "content", "text", "parts", "message"
_LEVELS_SEARCHED = 3


@dataclass(repr=False)
class Message:
    step: Step
    """The one that added it, or that it was added just before."""
    value: Any

    def __repr__(self) -> str:
        return f"<Message of {role_of(self.value)!r} at step {self.step.sequence_id}>"


@dataclass(repr=False)
class Chat:
    """A transcript. It is whole if `gaps` is empty."""

    pointer: str
    messages: list[Message]
    """Also those that were dropped from the list later."""
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Chat in {self.pointer!r}: {len(self.messages):,} messages>"


def role_of(message: Any) -> str | None:
    """None unless it looks like a message."""
    if type(message) is list and len(message) == 2 and type(message[0]) is str:
        return message[0] if message[0] in ("user", "human", "assistant", "ai", "system") else None
    if type(message) is not dict or message.keys().isdisjoint((*_CONTENTS, "tool_calls")):
        return None
    return next((role for name in _ROLES if type(role := message.get(name)) is str), None)


def text_of(message: Any) -> str:
    """What it says, with its tool calls. Any part that is not text is shown as JSON."""
    if role_of(message) is None:
        return _part(message)
    if type(message) is list:
        return _part(message[1])
    content: Any = next((message[name] for name in _CONTENTS if message.get(name) is not None), [])
    parts = content if type(content) is list else [content]
    calls = message.get("tool_calls")
    return "\n".join(filter(None, map(_part, parts + (calls if type(calls) is list else []))))


def _part(part: Any) -> str:
    if type(part) is str:
        return part
    if type(part) is dict:
        call = part["function"] if type(part.get("function")) is dict else part
        given = [call[name] for name in ("arguments", "args", "input") if name in call]
        if "name" in call and given:
            return f"→ {call['name']}({_part(given[0])})"
        if type(part.get("text")) is str:
            return str(part["text"])
    shown = json.dumps(part, ensure_ascii=False)
    return shown if len(shown) <= 400 else f"{shown[:400]}… ({len(shown) - 400:,} more)"


def message_lists(value: Any, pointer: str = "", levels: int = _LEVELS_SEARCHED) -> dict[str, int]:
    """The pointer and the length of each list of messages in a state."""
    if type(value) is list:
        count = sum(role_of(item) is not None for item in value)
        return {pointer: len(value)} if 2 * count > len(value) else {}
    found: dict[str, int] = {}
    for key, item in value.items() if type(value) is dict and levels else ():
        found |= message_lists(item, pointer + pointer_step(key), levels - 1)
    return found


def chat(app: App, key: str | None = None) -> Chat:
    """The messages of the list under this key or pointer; by default, of the longest such list."""
    line = app.line()
    pointer = _longest_list(app, line) if key is None else as_pointer(key)
    keys, builder = pointer_keys(pointer), StateBuilder()
    messages: list[Message] = []
    before: list[Any] = []
    gaps: list[Gap] = []
    was_a_list = False
    for step in line:
        for operations in builder.stages(step):
            is_touched = any(top_level_key(op) in (keys[0], None) for op in operations or ())
            if is_touched and type(now := builder.value_at(keys)) is list:
                now = own_copy({"": now})[""]  # the builder edits its own in place
                if messages and _has_only_grown(messages[-1].value, before, now):
                    if messages[-1].step.app is not step.app and before[-1] != now[len(before) - 1]:
                        messages[-1].step = step  # the parent never said this
                    messages[-1].value = before[-1] = now[len(before) - 1]
                messages += [Message(step, item) for item in _added(before, now)]
                before, was_a_list = now.copy(), True
        gaps += [*filter(None, [step.gap_before]), *builder.gaps_at(keys)]
    if not was_a_list and not gaps:
        raise TraceError(f"The state of {app.app_id!r} never had a list at {pointer}.")
    return Chat(pointer, messages, describe_all([*gaps, *app.gaps_at_end()]))


def _longest_list(app: App, line: list[Step]) -> str:
    found, builder = message_lists(builder_after(line).state), StateBuilder()
    for step in () if found else line:  # it may have been emptied at the end
        builder.advance(step)
        found |= message_lists(builder.state)
    if not found:
        raise TraceError(
            f"No list in the state of {app.app_id!r} looks like messages, with a role and a "
            "content. On the command line, --chat-key names one."
        )
    return max(found, key=found.__getitem__)


def _has_only_grown(last: Any, before: list[Any], now: list[Any]) -> bool:
    """Whether the last message is still there, with more text, as when a reply is streamed in."""
    if not 0 < len(before) <= len(now) or last != before[-1]:
        return False
    new = now[len(before) - 1]
    is_longer = role_of(new) == role_of(last) and text_of(new).startswith(text_of(last))
    return is_longer and now[: len(before) - 1] == before[:-1]


def _added(before: list[Any], now: list[Any]) -> list[Any]:
    """A list may also lose its oldest items, or be replaced whole."""
    if now[: len(before)] == before:
        return now[len(before) :]
    added, start = [], 0
    for item in now:
        try:
            start = before.index(item, start) + 1
        except ValueError:
            added.append(item)
    return added
