"""Finds what the assistant said in each turn, from the states before and after the turn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from burr_otel.history.messages import Message, as_messages, new_positions
from burr_otel.history.transcripts import message_lists
from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import value_at

_USUAL_NAMES = "messages", "history", "chat_history", "chat", "conversation"
_ROLES_OF_OTHERS = "user", "system", "tool", "item"


def find_chat(states: Iterable[dict[str, Any]], inputs: Iterable[Any] = ()) -> str | None:
    """Return the JSON pointer of the list that is most likely the chat with the user.

    An agent may also keep a longer list of messages for itself. So a list is preferred if it has a
    text from `inputs`, and then if it has one of the usual names.

    Args:
        states: Some states of the conversation, as plain JSON.
        inputs: The values that the conversation's turns were given.
    """
    said = {text.strip() for text in inputs if type(text) is str}
    ranks: dict[str, tuple[bool, bool, int]] = {}
    for state in states:
        for pointer, found in message_lists(state).items():
            if not found.has_standard_roles:
                continue
            best = ranks.get(pointer, (False, False, 0))
            has_input = best[0] or any(
                one.text.strip() in said for one in _messages(state, pointer)
            )
            has_usual_name = pointer_keys(pointer)[-1] in _USUAL_NAMES
            ranks[pointer] = max(best, (has_input, has_usual_name, found.length))
    return max(ranks, key=ranks.__getitem__, default=None)


def list_at(state: dict[str, Any], pointer: str | None) -> list[Any] | None:
    """Return the list at `pointer` in a plain state, or None if there is none."""
    with contextlib.suppress(LookupError, TypeError, ValueError):
        items = value_at(state, pointer_keys(pointer or ""))
        if type(items) is list:
            return items
    return None


def new_replies(before: dict[str, Any], after: dict[str, Any], pointer: str | None) -> list[str]:
    """Return the text of each message that the assistant added to the list at `pointer`."""
    old, new = _messages(before, pointer), _messages(after, pointer)
    added = (new[position] for position in new_positions(old, new))
    return [message.text for message in added if message.role not in _ROLES_OF_OTHERS]


def _messages(state: dict[str, Any], pointer: str | None) -> list[Message]:
    return [
        message for item in list_at(state, pointer) or () for message in as_messages(item, "item")
    ]
