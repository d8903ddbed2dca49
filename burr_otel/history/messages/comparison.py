"""This module relates messages to each other: which ones are new, and which result is whose."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence

from burr_otel.history.messages.types import Message, Part


def new_positions(before: Sequence[Message], after: Sequence[Message]) -> list[int]:
    """Return the positions of the messages in `after` that were not carried over from `before`.

    An app may append to its list, drop messages from it, or replace its start with a summary.
    People and models repeat themselves, so a message may be new although `before` has its equal.
    """
    positions_before: dict[Message, list[int]] = {}
    for position, message in enumerate(before):
        positions_before.setdefault(message, []).append(position)

    new = []
    search_from = 0
    for position, message in enumerate(after):
        candidates = positions_before.get(message, [])
        index = bisect.bisect_left(candidates, search_from)
        if index < len(candidates):
            search_from = candidates[index] + 1
        else:
            new.append(position)
    if not new or not before:
        return new

    # What follows a new message, such as a summary, is carried over only if it is the recent end
    # of the old list or most of that list. Otherwise it is equal to an old message by chance.
    later = after[new[0] :]
    carried_count = len(later) - len(new)
    if before[-1] not in later and 2 * carried_count <= len(before):
        return list(range(new[0], len(after)))

    # The reply to a new question is new. But a summary may be in the name of the user too.
    question = len(after) - 2
    may_be_summary = new[0] == question and len(after) < len(before)
    if new[-1] == question and after[question].role == "user" and not may_be_summary:
        new.append(question + 1)
    return new


def is_extension(old: Message, new: Message) -> bool:
    """Return whether `new` may be a later version of a reply that is being streamed into `old`."""
    if old.role != new.role or old.role == "user" or len(new.parts) < len(old.parts):
        return False
    for old_part, part in zip(old.parts, new.parts, strict=False):
        is_same_call = (
            part.kind == "tool_call" and part.call_id and part.call_id == old_part.call_id
        )
        if part.kind != old_part.kind or not (is_same_call or part.text.startswith(old_part.text)):
            return False
    return True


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
