"""This module follows a list of chat messages in an app's state, and gives it as a transcript.

The transcript follows the list through every step. So it also has the messages that the app
dropped later, and knows which step added each.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.messages import (
    OPAQUE_KEYS,
    STANDARD_ROLES,
    Message,
    Part,
    as_messages,
    is_extension,
    new_positions,
    read_messages,
    with_tool_names,
)
from burr_otel.history.patches import top_level_key
from burr_otel.history.state_builder import StateBuilder, builder_after
from burr_otel.notation.text import as_pointer, pointer_keys, pointer_step
from burr_otel.reading.errors import TraceError

_LEVELS_SEARCHED = 3
_ITEMS_SAMPLED = 20
_UNSHOWN_KEYS = OPAQUE_KEYS | {"inline_data", "inlineData", "bytes"}
"""A transcript shows neither signatures nor the bytes of media, so it does not miss them."""


@dataclass(repr=False)
class ChatMessage:
    """One message of a transcript."""

    step: Step
    """The step that added the message, or just before which it was added."""
    value: Any
    """The item of the list as the state has it, in plain JSON."""
    message: Message

    def __repr__(self) -> str:
        return f"<Message of {self.role!r} at step {self.step.sequence_id}>"

    @property
    def role(self) -> str:
        """The role of the message, or `item` if `value` does not look like a message."""
        return self.message.role

    @property
    def parts(self) -> tuple[Part, ...]:
        return self.message.parts

    @property
    def text(self) -> str:
        return self.message.text


@dataclass(repr=False)
class Chat:
    """A transcript. It is complete if `gaps` is empty."""

    pointer: str
    """The JSON pointer of the list in the state."""
    messages: list[ChatMessage]
    """Every message that was ever in the list, including those that were dropped later."""
    gaps: list[str]
    gap_records: list[Gap]
    """The `gaps` as data."""

    def __repr__(self) -> str:
        return f"<Chat in {self.pointer!r}: {len(self.messages):,} messages>"


class ListRank(NamedTuple):
    """How likely a list is to be the chat. The greatest rank is the most likely."""

    has_standard_roles: bool
    """A list of documents may look like messages too, since each has a type and a text."""
    length: int


def message_lists(
    value: Any, pointer: str = "", levels: int = _LEVELS_SEARCHED
) -> dict[str, ListRank]:
    """Return the rank of each list of messages in a state, by its JSON pointer.

    A list counts if more than half of its last items look like messages.

    Args:
        value: The state, or a part of it.
        pointer: The pointer of `value` in the state.
        levels: How many levels of nested dicts to search.
    """
    ranks: dict[str, ListRank] = {}
    if type(value) is list:
        sample = value[-_ITEMS_SAMPLED:]
        roles = [messages[0].role for messages in map(read_messages, sample) if messages]
        if 2 * len(roles) > len(sample):
            ranks[pointer] = ListRank(not set(roles).isdisjoint(STANDARD_ROLES), len(value))
    elif type(value) is dict and levels:
        for key, item in value.items():
            ranks |= message_lists(item, pointer + pointer_step(key), levels - 1)
    return ranks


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
    transcript = _Transcript()
    has_seen_list = False
    gaps: list[Gap | None] = []
    for step in steps:
        # A window over a chat that repeats itself may be written again without any change.
        may_have_rewritten = step.status == "completed" and keys[0] in string_list(
            step[names.WRITES]
        )
        stages = zip(builder.advance_in_stages(step), (False, True), strict=True)
        for operations, is_by_action in stages:
            is_written = is_by_action and may_have_rewritten
            if is_written or any(top_level_key(op) in (keys[0], None) for op in operations or ()):
                items = builder.value_at(keys)
                if type(items) is list:
                    transcript.update(step, items, is_by_action)
                    has_seen_list = True
        gaps += [step.gap_before, *builder.gaps_at(keys, _UNSHOWN_KEYS)]
    if not has_seen_list and not any(gaps):
        raise TraceError(f"The state of {app.app_id!r} never had a list at {pointer}.")
    entries = transcript.entries
    for entry, named in zip(
        entries, with_tool_names([one.message for one in entries]), strict=True
    ):
        entry.message = named
    gap_records = list(dict.fromkeys(filter(None, [*gaps, *app.gaps_at_end()])))
    return Chat(pointer, entries, describe_gaps(gap_records), gap_records)


def _longest_message_list(app: App, steps: list[Step]) -> str:
    ranks = message_lists(builder_after(steps).state)
    if not any(rank.has_standard_roles for rank in ranks.values()):
        builder = StateBuilder()  # The app may have emptied its list, so look at earlier states.
        for step in steps:
            builder.advance(step)
            ranks |= message_lists(builder.state)
    if not ranks:
        raise TraceError(
            f"No list in the state of {app.app_id!r} looks like messages, with a role and a "
            "content. On the command line, --chat-key names one."
        )
    return max(ranks, key=ranks.__getitem__)


class _Transcript:
    """Collects what was said, from one version of a list after another."""

    def __init__(self) -> None:
        self.entries: list[ChatMessage] = []
        self._items: list[Any] = []
        """A copy of the list's latest version."""
        self._message_counts: list[int] = []
        """The number of messages up to the end of each item."""
        self._current: list[ChatMessage] = []
        """The messages in those items."""

    def update(self, step: Step, items: list[Any], is_by_action: bool) -> None:
        """Add what was said by changing the list to `items`, in `step` or just before it."""
        # Only the items after the unchanged start are read, which keeps a long chat quick.
        kept = len(self._items)
        if items[:kept] != self._items:
            pairs = zip(items, self._items, strict=False)
            kept = next((at for at, (new, old) in enumerate(pairs) if new != old), len(items))
        unchanged = self._message_counts[kept - 1] if kept else 0
        before = self._current[unchanged:]
        del self._items[kept:], self._message_counts[kept:], self._current[unchanged:]
        for item in copy.deepcopy(items[kept:]):  # The state builder changes its list in place.
            self._items.append(item)
            self._current += [ChatMessage(step, item, one) for one in as_messages(item, "item")]
            self._message_counts.append(len(self._current))

        after = self._current[unchanged:]
        if after and not before:
            self.entries += after
            return
        old = [_without_extras(entry.message) for entry in before]
        new = [_without_extras(entry.message) for entry in after]
        positions = {unchanged + position for position in new_positions(old, new)}
        positions -= {unchanged + position for position in _shortened_in_place(old, new)}
        new_turn = self._positions_from_input_on(step) if is_by_action else range(0)
        place = _place_of_latest(old, new) if before else None
        if place is not None and unchanged + place not in new_turn:
            latest, position = before[-1].message, unchanged + place
            if latest == self.entries[-1].message and is_extension(latest, after[place].message):
                self._replace_last_entry(after[place])
                positions = set(range(position + 1, len(self._current)))
        for position in sorted({*positions, *new_turn}):
            self.entries.append(dataclasses.replace(self._current[position], step=step))

    def _replace_last_entry(self, extended: ChatMessage) -> None:
        last = self.entries[-1]
        step = last.step
        if step.app is not extended.step.app and extended.message != last.message:
            step = extended.step  # A fork extended its parent's message, so the parent never did.
        self.entries[-1] = ChatMessage(step, extended.value, extended.message)

    def _positions_from_input_on(self, step: Step) -> range:
        """Return the positions from the user's last message on, if the step got it as an input.

        When a list is rewritten, it cannot show whether an "ok" was kept or said again. The inputs
        of a new turn can.
        """
        inputs = step.inputs
        is_new_turn = self.entries and self.entries[-1].step.span.parent != step.span.parent
        positions = [at for at, entry in enumerate(self._current) if entry.role == "user"]
        if is_new_turn and positions and type(inputs) is dict:
            # An action may trim its input, or put a label before it.
            said = " " + " ".join(self._current[positions[-1]].text.split())
            texts = (" ".join(value.split()) for value in inputs.values() if type(value) is str)
            if any(text and said.endswith(f" {text}") for text in texts):
                return range(positions[-1], len(self._current))
        return range(0)


def _without_extras(message: Message) -> Message:
    """Return a message without the parts that apps strip from earlier turns to save tokens."""
    parts = tuple(part for part in message.parts if part.kind not in ("reasoning", "media"))
    return Message(message.role, parts) if parts else message


def _shortened_in_place(old: list[Message], new: list[Message]) -> Iterator[int]:
    """Yield the positions of earlier messages that the app cut, such as an old tool's result."""
    for position, (was, now) in enumerate(zip(old[:-1], new[:-1], strict=False)):
        is_edited = was != now and was.role == now.role != "system"
        if not is_edited or new[position + 1] != old[position + 1]:
            continue
        call_ids = [part.call_id for part in now.parts]
        is_same_result = now.role == "tool" and call_ids == [part.call_id for part in was.parts]
        if (is_same_result and any(call_ids)) or was.text.startswith(now.text):
            yield position


def _place_of_latest(old: list[Message], new: list[Message]) -> int | None:
    """Return where the last of `old` would be in `new`, which may have lost some at its start."""
    earlier = old[:-1]
    for dropped_count in range(max(len(earlier), 1)):
        place = len(earlier) - dropped_count
        if place < len(new) and new[:place] == earlier[dropped_count:]:
            return place
    return None
