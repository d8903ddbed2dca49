"""This module follows a list of chat messages in an app's state, and gives it as a transcript.

The transcript follows the list through every step. So it also has the messages that the app
dropped later, and knows which step added each.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.messages import (
    STANDARD_ROLES,
    Message,
    Part,
    as_messages,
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
        for operations in builder.advance_in_stages(step):
            if not any(top_level_key(op) in (keys[0], None) for op in operations or ()):
                continue
            items = builder.value_at(keys)
            if type(items) is list:
                transcript.update(step, items)
                has_seen_list = True
        gaps += [step.gap_before, *builder.gaps_at(keys)]
    if not has_seen_list and not any(gaps):
        raise TraceError(f"The state of {app.app_id!r} never had a list at {pointer}.")
    entries = transcript.entries
    for entry, named in zip(
        entries, with_tool_names([one.message for one in entries]), strict=True
    ):
        entry.message = named
    return Chat(pointer, entries, describe_gaps([*gaps, *app.gaps_at_end()]))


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
        """For each of the items, the number of messages up to its end."""
        self._current: list[ChatMessage] = []
        """The messages in those items."""

    def update(self, step: Step, items: list[Any]) -> None:
        """Add what `step` said by changing the list to `items`."""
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
        if not before:
            self.entries += after
            return
        old, new = [entry.message for entry in before], [entry.message for entry in after]
        if self._was_extended(old, new):
            self._replace_last_entry(after[len(old) - 1])
            old[-1] = new[len(old) - 1]
        positions = set(new_positions(old, new))
        if new[: len(old)] != old:
            positions.update(self._positions_since_repeated_input(step, unchanged, positions))
        self.entries += [self._current[unchanged + position] for position in sorted(positions)]

    def _was_extended(self, old: list[Message], new: list[Message]) -> bool:
        """Return whether the latest message is still in its place, with the same text or more.

        A message gains text when a reply is streamed into it.
        """
        position = len(old) - 1
        if len(new) < len(old) or old[-1] != self.entries[-1].message:
            return False
        extended = new[position]
        has_same_start = extended.role == old[-1].role and extended.text.startswith(old[-1].text)
        return has_same_start and new[:position] == old[:position]

    def _replace_last_entry(self, extended: ChatMessage) -> None:
        last = self.entries[-1]
        step = last.step
        if step.app is not extended.step.app and extended.message != last.message:
            step = extended.step  # A fork extended its parent's message, so the parent never did.
        self.entries[-1] = ChatMessage(step, extended.value, extended.message)

    def _positions_since_repeated_input(self, step: Step, unchanged: int, new: set[int]) -> range:
        """Return the positions from the user's last message on, if the step got it as an input.

        When a list is rewritten, it cannot show whether an "ok" was kept or said again. The inputs
        of a new turn can. Positions count from the end of the `unchanged` messages.
        """
        inputs = step.inputs
        if type(inputs) is not dict or self.entries[-1].step.span.parent == step.span.parent:
            return range(0)
        for index in reversed(range(len(self._current))):
            if self._current[index].role == "user":
                if self._current[index].text in inputs.values() and index - unchanged not in new:
                    return range(index - unchanged, len(self._current) - unchanged)
                break
        return range(0)
