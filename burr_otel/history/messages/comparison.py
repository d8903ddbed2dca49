"""This module relates messages to each other: which ones are new, and which result is whose."""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Iterable, Sequence

from burr_otel.history.messages.types import Message, Part


def new_positions(before: Sequence[Hashable], after: Sequence[Hashable]) -> list[int]:
    """Return the positions of the items in `after` that were not carried over from `before`.

    An app may append to its list, drop items from it, or replace its start with a summary. People
    also repeat themselves, so an item may be new although an equal one is in `before`.
    """
    positions_before: dict[Hashable, list[int]] = {}
    for position, item in enumerate(before):
        positions_before.setdefault(item, []).append(position)

    new = []
    search_from = 0
    for position, item in enumerate(after):
        candidates = positions_before.get(item, [])
        index = bisect.bisect_left(candidates, search_from)
        if index < len(candidates):
            search_from = candidates[index] + 1
        else:
            new.append(position)
    if not new or not before:
        return new

    # What follows a new item, such as a summary, is carried over only if it is the recent end of
    # the old list or most of that list. Otherwise it is equal to an old item by chance.
    later_items = after[new[0] :]
    carried_count = len(later_items) - len(new)
    if before[-1] in later_items or 2 * carried_count > len(before):
        return new
    return list(range(new[0], len(after)))


def tool_results(messages: Iterable[Message]) -> list[tuple[Part, Part | None]]:
    """Return each tool call in `messages` with its result, or with None if they have none.

    A result belongs to the call with its id. Without ids, the tool's name and the order decide.
    """
    pairs: list[tuple[Part, Part | None]] = []
    waiting: list[int] = []
    for role, part in ((message.role, part) for message in messages for part in message.parts):
        if role == "user" and part.kind == "text":
            waiting.clear()  # The chat went on, so a later result belongs to a later call.
        elif part.kind == "tool_call":
            waiting.append(len(pairs))
            pairs.append((part, None))
        elif part.kind == "tool_result":
            index = next((index for index in waiting if _is_answer(pairs[index][0], part)), None)
            if index is not None:
                waiting.remove(index)
                pairs[index] = pairs[index][0], part
    return pairs


def with_tool_names(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` with the name of the tool in each result whose call is among them."""
    names = {id(result): call.tool for call, result in tool_results(messages) if result}
    named = []
    for message in messages:
        if any(id(part) in names for part in message.parts):
            parts = (part._replace(tool=names.get(id(part), part.tool)) for part in message.parts)
            message = Message(message.role, tuple(parts))
        named.append(message)
    return named


def _is_answer(call: Part, result: Part) -> bool:
    if call.call_id and result.call_id:
        return call.call_id == result.call_id
    return result.tool in (None, call.tool)
