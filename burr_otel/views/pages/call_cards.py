"""Prepares the calls of a step for `calls.html`: each prompt, what changed in it, and the answer.

A prompt mostly repeats the one before it. So the messages that are new or edited stand out, and a
long run of the others is folded.
"""

from __future__ import annotations

from itertools import groupby
from typing import Any, NamedTuple

from burr_otel.analysis import Call, Message, Part, Step
from burr_otel.analysis.prompts import PromptChanges, Prompts, ToolResult
from burr_otel.history import model_bodies
from burr_otel.history.messages import with_tool_names
from burr_otel.views.text import counted
from burr_otel.views.word_diff import Segment, diff_lines, diff_words

MAX_CALLS = 100
_MIN_MESSAGES_TO_FOLD = 3
_NEW_MESSAGES_UNFOLDED = 8
_LONGEST_MARKED_CHANGE = 240
_MAX_SEGMENTS = 40


class PromptMessage(NamedTuple):
    """One message of a prompt."""

    message: Message
    change: str = ""
    """`new` or `edited`, or empty if the previous prompt has it too, or there is no such prompt."""
    marked_words: list[Segment] | None = None
    """What an edit changed."""


class Run(NamedTuple):
    """Consecutive messages of a prompt, which are all folded or all shown."""

    messages: list[PromptMessage]
    is_folded: bool


class CallCard(NamedTuple):
    """One call, as a step's page shows it."""

    call: Call
    prompt: list[Run]
    """This is empty for a call that has no prompt, such as that of a tool."""
    previous: Call | None
    """The call with whose prompt this one is compared."""
    changes: str
    """A summary of that comparison."""
    answer: list[Message]
    """The answer without its tool calls."""
    tools: list[tuple[Part, ToolResult | None]]
    values: dict[str, Any]
    """The arguments and the answer by their labels, as far as they are not messages."""


def call_cards(prompts: Prompts, step: Step, visible_steps: set[Step] | None) -> list[CallCard]:
    """Return a card for each of the first `MAX_CALLS` calls of `step`.

    A result that comes from outside `visible_steps` is left out, unless that is None.
    """
    step_calls = prompts.calls(step.app).by_step.get(step, [])
    cards = []
    # A marked function around a model call comes last, so that the page leads with the prompt.
    for call in sorted(step_calls[:MAX_CALLS], key=prompts.is_wrapper):
        if not call.prompt or call.is_embedding or prompts.is_wrapper(call):
            answer = call.answer if call.kind != "function" else []
            cards.append(CallCard(call, [], None, "", answer, [], _values(call, bool(answer))))
            continue
        changes = prompts.changes(call)
        messages, dropped_count = _prompt_messages(call.prompt, changes)
        tools = []
        for part, result in prompts.tool_results(call):
            is_visible = result and (visible_steps is None or result.step in visible_steps)
            tools.append((part, result if is_visible else None))
        cards.append(
            CallCard(
                call,
                _runs(messages, is_compared=changes is not None),
                changes and changes.previous,
                _summary(messages, dropped_count, changes) if changes else "",
                _without_tools(call.answer),
                tools,
                _answer_as_value(call) if not call.answer else {},
            )
        )
    return cards


def _prompt_messages(
    prompt: list[Message], changes: PromptChanges | None
) -> tuple[list[PromptMessage], int]:
    """Return the messages with their changes, and how many of the previous prompt's are gone."""
    messages = list(map(PromptMessage, with_tool_names(prompt)))
    if changes is None:
        return messages, 0
    dropped = list(changes.dropped)
    for position in changes.new_positions:
        message = prompt[position]
        messages[position] = messages[position]._replace(change="new")
        # A new message is an edit if it is like the first dropped message of its role.
        old = next((one for one in dropped if one.role == message.role), None)
        if old is None:
            continue
        words = diff_words(old.text, message.text)
        is_in_same_place = changes.previous.prompt[position : position + 1] == [old]
        if message.role == "system" or (words and is_in_same_place):
            dropped.remove(old)
            words = words or diff_lines(old.text, message.text)
            messages[position] = PromptMessage(message, "edited", _shortened(words))
    return messages, len(dropped)


def _shortened(segments: list[Segment]) -> list[Segment]:
    """Return the segments with only the start of each long change. The message has all of it."""
    shortened = []
    for kind, text in segments[:_MAX_SEGMENTS]:
        excess = len(text) - _LONGEST_MARKED_CHANGE
        if kind in ("removed", "added") and excess > _LONGEST_MARKED_CHANGE:
            shortened.append(Segment(kind, text[:_LONGEST_MARKED_CHANGE]))
            shortened.append(Segment("skipped", f"{excess:,} more {kind}"))
        else:
            shortened.append(Segment(kind, text))
    if any(segment.kind in ("removed", "added") for segment in segments[_MAX_SEGMENTS:]):
        shortened.append(Segment("skipped", "more changes"))
    return shortened


def _runs(messages: list[PromptMessage], is_compared: bool) -> list[Run]:
    def may_fold(position: int) -> bool:
        message, change, _ = messages[position]
        from_end = len(messages) - position
        is_instruction = position < 2 and message.role not in ("user", "assistant", "tool")
        if change == "edited" or from_end == 1 or is_instruction:
            return False
        return from_end > _NEW_MESSAGES_UNFOLDED or (is_compared and not change)

    runs = []
    for is_foldable, positions in groupby(range(len(messages)), may_fold):
        run = [messages[position] for position in positions]
        runs.append(Run(run, is_foldable and len(run) >= _MIN_MESSAGES_TO_FOLD))
    return runs


def _summary(messages: list[PromptMessage], dropped_count: int, changes: PromptChanges) -> str:
    counts = {kind: sum(one.change == kind for one in messages) for kind in ("new", "edited")}
    counts["dropped"] = dropped_count
    phrases = [counted(count, f"{kind} message") for kind, count in counts.items() if count]
    if changes.changed_settings:
        phrases.append(f"a change to {', '.join(changes.changed_settings)}")
    return ", ".join(phrases) or "no change"


def _without_tools(answer: list[Message]) -> list[Message]:
    messages = []
    for role, parts in answer:
        said = tuple(part for part in parts if part.kind not in ("tool_call", "tool_result"))
        if said:
            messages.append(Message(role, said))
    return messages


def _values(call: Call, has_answer: bool) -> dict[str, Any]:
    values = {"arguments": call.arguments} if call.arguments else {}
    return values if has_answer else values | _answer_as_value(call)


def _answer_as_value(call: Call) -> dict[str, Any]:
    values = {}
    if items := call.entry.get("yielded"):
        is_text = all(type(item) is str for item in items)
        values["yielded"] = "".join(items) if is_text else items
    if "returned" not in call.entry or (items and call.returned is None):
        return values
    if call.kind != "model" or type(call.returned) is not dict:
        return values | {"returned": call.returned}
    body = call.returned.get("json", call.returned.get("text"))
    if count := model_bodies.count_embeddings(body):
        return {"returned": counted(count, "embedding")}
    return {"returned": body} if body and not call.error else {}
