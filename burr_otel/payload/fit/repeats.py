"""Leaves out the parts of a model request that the spans have already.

Each request repeats the whole conversation so far. Exporting and redacting all of that every time
would take bytes and time that grow with the square of the conversation's length. So a request's
record has only what is new, and a list of `repeats` that say where a reader finds the rest:

- A run of messages that the state held before the step is found there. That needs no other span.
- If the state has the messages in another form, as LangChain's are, they are found in the record of
  an earlier call, which may be in an earlier turn.
- Another large value, such as the list of tools, is found in an earlier call of the same turn.

Earlier requests are recognized by digests. Those never go into a span, since a secret could be
guessed from them. A checkpoint keeps a few, for the process that takes the next turn.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import marshal
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from burr_otel.notation.text import pointer_step

ANNOTATION = "burr_otel.earlier_requests_v1"

Repeat = dict[str, Any]
"""One entry of a call's `repeats`, as docs/reference/spans.md describes it."""

_MIN_REPEATED_BYTES = 256  # A repeat of less would save nothing.
_MAX_CONVERSATIONS = 4
_MAX_VALUES = 64
# Spans expire, so a conversation is recorded whole again when its earlier calls are this old.
_MAX_AGE_SECONDS = 24 * 60 * 60
_LEADING_ROLES = "system", "developer"
# The last messages of a request may not recur as they are: they may have a cache marker, or
# documents that are added only once. So the request is also remembered without this many of them.
_LAST_MESSAGES_LEFT_OUT = 0, 1, 3
_LAST_ITEMS_TRIED = 3


class CallAddress(NamedTuple):
    """The place of a call's record."""

    span_id: str
    """The span of the step that made the call."""
    number: int
    """The call's position among the calls of that step."""


class _Conversation(NamedTuple):
    """The messages of an earlier request, after its leading system messages."""

    address: CallAddress
    first: int
    """The position of the first of these messages in that request."""
    digests: dict[str, int]
    """How many messages each digest covers, counted from `first`."""
    since: int
    """When the oldest of the calls that a reader needs for these messages was made, in seconds."""


class _Run(NamedTuple):
    """Consecutive messages of a request that are found elsewhere."""

    start: int
    length: int
    source: dict[str, Any]


class EarlierRequests:
    """What one app remembers of the model requests that it has recorded.

    Args:
        annotations: Those of the checkpoint from which the app was resumed.
    """

    def __init__(self, annotations: Mapping[str, str]) -> None:
        self._conversations: list[_Conversation] = []
        self._values: dict[tuple[str, str], CallAddress] = {}
        """The call that has each large value, by the value's key and digest."""
        self._lock = threading.Lock()
        with contextlib.suppress(TypeError, ValueError):  # A damaged annotation costs only bytes.
            self._conversations = [
                _Conversation(CallAddress(*address), int(first), dict(digests), int(since))
                for address, first, digests, since in json.loads(annotations.get(ANNOTATION, "[]"))
            ]

    def as_annotations(self) -> dict[str, str]:
        """Return what a checkpoint keeps. Its size does not depend on the conversation's length."""
        if not self._conversations:
            return {}
        return {ANNOTATION: json.dumps(self._conversations, separators=(",", ":"))}

    def start_turn(self) -> None:
        """Forget the large values, so that a turn depends on earlier ones only where it must."""
        self._values = {}

    def without_repeats(
        self,
        body: dict[str, Any],
        conversation_key: str | None,
        address: CallAddress,
        state_lists: Iterable[tuple[str, list[Any]]],
    ) -> tuple[dict[str, Any], list[Repeat]]:
        """Return a request's body with a placeholder for each repeat, and the repeats.

        Args:
            body: The request's JSON. It is not changed.
            conversation_key: The key of its list of messages.
            address: Where the request will be recorded, for later requests to refer to.
            state_lists: The lists in the state before the step, each after its pointer.
        """
        shortened, repeats = dict(body), []
        with self._lock:
            for key, value in body.items():
                if key == conversation_key and type(value) is list:
                    run = self._find_run(value, address, state_lists)
                    if run is None:
                        continue
                    end = run.start + run.length
                    placeholder = f"<{run.length} earlier messages>"
                    shortened[key] = [*value[: run.start], placeholder, *value[end:]]
                    at = f"{pointer_step(key)}/{run.start}"
                    repeats.append({"at": at, "count": run.length, **run.source})
                elif earlier := self._find_value(key, value, address):
                    shortened[key] = "<as in an earlier call>"
                    repeats.append({"at": pointer_step(key), **_as_source(earlier)})
        return shortened, repeats

    def _find_value(self, key: str, value: Any, address: CallAddress) -> CallAddress | None:
        encoded = _encode(value)
        if len(encoded) < _MIN_REPEATED_BYTES:
            return None
        if len(self._values) >= _MAX_VALUES:
            del self._values[next(iter(self._values))]
        earlier = self._values.setdefault((key, hashlib.sha256(encoded).hexdigest()), address)
        return None if earlier == address else earlier

    def _find_run(
        self,
        messages: list[Any],
        address: CallAddress,
        state_lists: Iterable[tuple[str, list[Any]]],
    ) -> _Run | None:
        """Return the longest run of `messages` that is found elsewhere, preferring the state."""
        first = 0
        while first < len(messages) and _role_of(messages[first]) in _LEADING_ROLES:
            first += 1
        runs = [
            run for pointer, items in state_lists if (run := _in_state(messages, pointer, items))
        ]
        longest = max(runs, key=lambda run: run.length, default=None)
        messages_left = len(messages) - first - (longest.length if longest else 0)
        if messages_left > _LAST_ITEMS_TRIED:
            run = self._in_earlier_call(messages, first, address)
            if run is not None and (longest is None or run.length > longest.length):
                return run
        return longest

    def _in_earlier_call(
        self, messages: list[Any], first: int, address: CallAddress
    ) -> _Run | None:
        """Return the run that an earlier request began with, and remember this request instead."""
        count = len(messages) - first
        counts_to_keep = {count - left_out for left_out in _LAST_MESSAGES_LEFT_OUT}
        counts_to_find = {known for one in self._conversations for known in one.digests.values()}
        digests = _prefix_digests(messages[first:], counts_to_keep | counts_to_find)

        now = int(time.time())
        self._conversations = [
            one for one in self._conversations if now - one.since < _MAX_AGE_SECONDS
        ]
        found, run = None, None
        for conversation in self._conversations:
            for digest, length in conversation.digests.items():
                if digests.get(length) == digest and (run is None or length > run.length):
                    source = _as_source(conversation.address) | {"first": conversation.first}
                    found, run = conversation, _Run(first, length, source)
        kept = {digests[length]: length for length in sorted(counts_to_keep) if length in digests}
        if kept:
            others = [one for one in self._conversations if one is not found]
            if len(others) >= _MAX_CONVERSATIONS:  # The shortest is the cheapest to send again.
                others.remove(min(others, key=lambda one: max(one.digests.values())))
            since = now if found is None else found.since
            self._conversations = [*others, _Conversation(address, first, kept, since)]
        return run


def _role_of(message: Any) -> Any:
    return message.get("role") if type(message) is dict else None


def _as_source(address: CallAddress) -> dict[str, Any]:
    return {"step": address.span_id, "call": address.number}


def _encode(value: Any) -> bytes:
    # This is far faster than JSON. Version 2 is the last in which equal values give equal bytes.
    return marshal.dumps(value, 2)


def _prefix_digests(messages: list[Any], counts: set[int]) -> dict[int, str]:
    """Return the digest of the first so many messages, for each count that is worth a repeat."""
    digests = {}
    hasher, size = hashlib.sha256(), 0
    for count, message in enumerate(messages, 1):
        encoded = _encode(message)
        hasher.update(encoded)
        size += len(encoded)
        if count in counts and size >= _MIN_REPEATED_BYTES:
            digests[count] = hasher.hexdigest()[:16]
    return digests


def _in_state(messages: list[Any], pointer: str, items: list[Any]) -> _Run | None:
    """Return the run of `messages` that ends with one of the last items of a list in the state."""
    newest_first = messages[::-1]
    for last_item in range(len(items) - 1, -1, -1)[:_LAST_ITEMS_TRIED]:
        if type(items[last_item]) is not dict or items[last_item] not in newest_first:
            continue
        last_message = len(messages) - 1 - newest_first.index(items[last_item])
        length, max_length = 1, min(last_item, last_message) + 1
        while length < max_length and items[last_item - length] == messages[last_message - length]:
            length += 1
        start = last_message - length + 1
        # A short run is left in the record, where it is easier to read.
        if length > 8 or len(_encode(messages[start : start + length])) >= _MIN_REPEATED_BYTES:
            return _Run(start, length, {"state": pointer, "first": last_item - length + 1})
    return None
