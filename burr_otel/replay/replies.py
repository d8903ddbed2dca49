"""Finds what the assistant said in each turn, from the states before and after the turn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from burr_otel.history.messages import Message, as_messages, new_positions
from burr_otel.history.transcripts import ListRank, message_lists
from burr_otel.notation.text import pointer_keys
from burr_otel.notation.trees import value_at


def find_chat(states: Iterable[dict[str, Any]]) -> str | None:
    """Return the JSON pointer of the list that is most likely the chat in these plain states."""
    ranks: dict[str, ListRank] = {}
    for state in states:
        for pointer, rank in message_lists(state).items():
            ranks[pointer] = max(rank, ranks.get(pointer, rank))
    chats = [pointer for pointer, rank in ranks.items() if rank.has_standard_roles]
    return max(chats, key=ranks.__getitem__, default=None)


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
    return [message.text for message in added if message.role == "assistant"]


def _messages(state: dict[str, Any], pointer: str | None) -> list[Message]:
    return [
        message for item in list_at(state, pointer) or () for message in as_messages(item, "item")
    ]
