"""Pairs each turn of a recorded conversation with the same turn of its new run.

The turns have the numbers that a result uses. If the original is a fork, its first turns are those
of its parent, while the new run has repeated all of them itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, takewhile
from typing import Any, Literal, NamedTuple

from burr_otel.history.apps import App, Step, Turn, numbered_turns
from burr_otel.history.messages import Message
from burr_otel.history.transcripts import Chat, chat
from burr_otel.reading import TraceError
from burr_otel.replay.turn_reader import split_at_edits

_ROLES_THAT_ASK = "system", "user"
_TOOL_PARTS = "tool_call", "tool_result"


class TurnOfRun(NamedTuple):
    """What one of the two runs did in a turn."""

    steps: list[Step]
    messages: list[Message]
    """The messages that the turn added, without the `opening` of its `TurnPair`."""
    error: str | None
    """The error that ended the turn, if any did."""

    @property
    def tool_use(self) -> list[Message]:
        """The messages up to the last one that has a tool's call or result."""
        for count in range(len(self.messages), 0, -1):
            if any(part.kind in _TOOL_PARTS for part in self.messages[count - 1].parts):
                return self.messages[:count]
        return []

    @property
    def replies(self) -> list[Message]:
        """The messages after `tool_use`."""
        return self.messages[len(self.tool_use) :]

    @property
    def tools(self) -> list[str]:
        """The names of the tools that were called, each once."""
        parts = (part for message in self.tool_use for part in message.parts)
        return list(dict.fromkeys(part.tool for part in parts if part.tool))


class TurnPair(NamedTuple):
    """One turn in both runs. A side is None if that run is missing or did not take the turn."""

    number: int
    inputs: Any
    """The inputs of the turn's first step, or None."""
    opening: list[Message]
    """The messages that both runs were given, which is usually one message of the user."""
    original: TurnOfRun | None
    new: TurnOfRun | None

    @property
    def what_differs(self) -> Literal["replies", "tool calls", "errors"] | None:
        """The first of these that differs, or None if none does or a side is missing."""
        if self.original is None or self.new is None:
            return None
        if self.original.replies != self.new.replies:
            return "replies"
        if self.original.tool_use != self.new.tool_use:
            return "tool calls"
        return "errors" if self.original.error != self.new.error else None


class SideBySide(NamedTuple):
    """Two runs of one conversation, turn by turn."""

    turns: list[TurnPair]
    has_chat: bool
    """Whether the state of either run has a list of messages."""
    gaps: list[str]
    """The reasons why the messages may not be exact."""

    @property
    def last_new_turn(self) -> TurnPair | None:
        """The last turn that the new run took, or None if it took none."""
        return next((turn for turn in reversed(self.turns) if turn.new is not None), None)


def side_by_side(original: App | None, new: App | None) -> SideBySide:
    """Return the turns of both runs. Pass None for a run that is not in the traces."""
    original_chat = _chat_of(original, None)
    new_chat = _chat_of(new, original_chat.pointer if original_chat else None)
    original_messages, new_messages = _messages_by_step(original_chat), _messages_by_step(new_chat)

    pairs = []
    for number, turn, steps, new_turns in _match_turns(original, new):
        before = after = None
        if turn is not None:
            before = _turn_of_run(turn, steps, original_messages)
        if new_turns:
            new_steps = [step for new_turn in new_turns for step in new_turn.steps]
            after = _turn_of_run(new_turns[-1], new_steps, new_messages)
        pairs.append(_pair(number, before, after))

    chats = [one for one in (original_chat, new_chat) if one is not None]
    gaps = dict.fromkeys(gap for one in chats for gap in one.gaps)
    return SideBySide(pairs, bool(chats), list(gaps))


def _chat_of(app: App | None, preferred_pointer: str | None) -> Chat | None:
    """Return the transcript of the preferred list, or else of the app's longest one, or None."""
    if app is None:
        return None
    for pointer in dict.fromkeys([preferred_pointer, None]):  # The new code may rename the list.
        with contextlib.suppress(TraceError):
            return chat(app, pointer)
    return None


def _messages_by_step(transcript: Chat | None) -> dict[Step, list[Message]]:
    messages: dict[Step, list[Message]] = {}
    for entry in transcript.messages if transcript else ():
        # A model makes up a new id for each tool call, which is no difference to a reader.
        parts = tuple(part._replace(call_id=None) for part in entry.parts)
        messages.setdefault(entry.step, []).append(Message(entry.role, parts))
    return messages


def _match_turns(
    original: App | None, new: App | None
) -> Iterator[tuple[int, Turn | None, list[Step], list[Turn]]]:
    """Yield each turn's number, the recorded turn, its steps, and the turns that repeated it."""
    new_turns = iter(new.turns if new else ())
    line = original.line() if original else []
    steps_in_line = set(line)
    number = 0
    # If a fork began within a turn, the turn has one part in each app.
    for number, parts in groupby(numbered_turns(line), key=lambda part: part[0]):
        steps: list[Step] = []
        repeating_turns: list[Turn] = []
        for _, turn in parts:
            part_steps = [step for step in turn.steps if step in steps_in_line]
            steps += part_steps
            repeating_turns += islice(new_turns, _count_repeating_turns(turn, part_steps))
        yield number, turn, steps, repeating_turns
    for later_number, new_turn in enumerate(new_turns, number + 1):
        yield later_number, None, [], [new_turn]


def _count_repeating_turns(turn: Turn, steps: list[Step]) -> int:
    """Return how many calls of the app an experiment makes to repeat `steps`. It is usually one.

    It makes no call for steps that the caller left before any had completed.
    """
    count = 0
    for part in split_at_edits(steps):
        has_completed_step = any(step.status == "completed" for step in part)
        if has_completed_step or not turn.was_left_after(part[-1]):
            count += 1
    return count


def _turn_of_run(turn: Turn, steps: list[Step], messages: dict[Step, list[Message]]) -> TurnOfRun:
    error = None
    if steps[-1:] == turn.steps[-1:]:  # A fork may have left the turn before it failed.
        error = turn.error or (steps[-1].error if steps else None)
    said = [message for step in steps for message in messages.get(step, ())]
    return TurnOfRun(steps, said, error)


def _pair(number: int, original: TurnOfRun | None, new: TurnOfRun | None) -> TurnPair:
    """Return the two sides of a turn, with the messages that open both taken out of each."""
    sides = [side for side in (original, new) if side is not None]
    opening = _opening([side.messages for side in sides if side.messages])

    def without_opening(side: TurnOfRun | None) -> TurnOfRun | None:
        return side and side._replace(messages=side.messages[len(opening) :])

    inputs = next((side.steps[0].inputs for side in sides if side.steps), None)
    return TurnPair(number, inputs, opening, without_opening(original), without_opening(new))


def _opening(chats: Sequence[list[Message]]) -> list[Message]:
    """Return the start that `chats` share, up to its last message of the user or the system."""
    same_rows = takewhile(lambda row: row[0] == row[-1], zip(*chats, strict=False))
    shared = [row[0] for row in same_rows]
    while shared and shared[-1].role not in _ROLES_THAT_ASK:
        shared.pop()
    return shared
