"""This module relates a call to a model to the calls and the messages around it.

It answers two questions: what changed in the prompt since the previous call, and what came of each
tool that the model asked for.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from burr_otel.history.apps import App, Step
from burr_otel.history.call_contents import Call
from burr_otel.history.calls import Calls, calls
from burr_otel.history.messages import Message, Part, new_positions, tool_results
from burr_otel.history.transcripts import ChatMessage, chat
from burr_otel.reading import TraceError

_EARLIER_CALLS_SEARCHED = 50
_LATER_CALLS_SEARCHED = 10
_PROMPTS_COMPARED = 10


class PromptChanges(NamedTuple):
    """How a prompt differs from that of an earlier call."""

    previous: Call
    new_positions: list[int]
    """The positions of the messages that the earlier prompt does not have."""
    dropped: list[Message]
    """The messages that only the earlier prompt has."""
    changed_settings: list[str]
    """The names of the request's other fields that differ, such as `temperature`."""

    @property
    def size(self) -> int:
        return len(self.new_positions) + len(self.dropped)


class ToolResult(NamedTuple):
    """The result of a tool that a model asked for."""

    part: Part
    step: Step
    """The step that added the result to the chat, or else the one that sent it to a model."""


class Prompts:
    """Answers questions about the calls of one app, and reads each app's calls only once.

    Args:
        app: The app.
        parent: The app that it was forked from, if its prompts may be compared with that one's.
        read_calls: Returns the calls of an app that may be shown.
    """

    def __init__(
        self, app: App, parent: App | None = None, read_calls: Callable[[App], Calls] = calls
    ) -> None:
        self._read_calls = read_calls
        self._app = app
        self._parent = parent
        self._calls_by_app: dict[App, Calls] = {}
        self._step_indexes = {step: index for index, step in enumerate(app.steps)}

    def calls(self, app: App) -> Calls:
        """Return the calls of the app, or of one that it was forked from."""
        if app not in self._calls_by_app:
            self._calls_by_app[app] = self._read_calls(app)
        return self._calls_by_app[app]

    def is_wrapper(self, call: Call) -> bool:
        """Return whether `call` is a marked function around a model call that has its prompt."""
        if call.kind != "function" or not call.prompt:
            return False
        for other in self.calls(call.step.app).by_step[call.step]:
            if other.kind != "model" or not other.has_prompt:
                continue
            if other.entry.get("inside") == call.function:
                return True
            if other.on_span and call.prompt[-1].text in other.prompt[-1].text:
                return True
        return False

    def changes(self, call: Call) -> PromptChanges | None:
        """Return how the prompt differs from the previous one, or None if there is none like it.

        An agent often has several kinds of prompt. So the previous prompt is the most similar one
        among the action's last few, or that of the call just before if this one continues it. For
        an action's first call in a fork, it is the prompt that the parent sent in its place.
        """
        if call.continues_on_server:
            return None
        earlier = islice(self._earlier_calls(call), _EARLIER_CALLS_SEARCHED)
        candidates = [one for one in earlier if one.has_prompt and one.kind == call.kind]
        same_action = [one for one in candidates if _caller(one) == _caller(call)]
        is_first_in_app = all(one.step.app is not self._app for one in same_action)
        if is_first_in_app and (counterpart := self._counterpart_in_parent(call)):
            return _compare(counterpart, call)
        options = []
        for previous in same_action[:_PROMPTS_COMPARED]:
            options.append(_compare(previous, call))
            if 2 * len(options[-1].dropped) < len(previous.prompt):
                break  # This prompt continues that one, so no older one is more similar.
        if candidates and candidates[0] not in same_action:
            just_before = _compare(candidates[0], call)
            if 2 * len(just_before.dropped) < len(candidates[0].prompt):
                options.append(just_before)
        return min(options, key=lambda one: one.size, default=None)

    def _counterpart_in_parent(self, call: Call) -> Call | None:
        """Return the parent's first call of the same kind after the point at which they parted."""
        if self._parent is None or not self._parent.steps:
            return None
        inherited = set(call.step.line())
        for step in self._parent.line():
            if step not in inherited and step.action == call.step.action:
                step_calls = self.calls(step.app).by_step.get(step, ())
                alike = (one for one in step_calls if _caller(one) == _caller(call))
                return next((one for one in alike if one.has_prompt), None)
        return None

    def tool_results(self, call: Call) -> list[tuple[Part, ToolResult | None]]:
        """Return each tool call in the answer with its result, which is None if unknown."""
        pairs = tool_results(call.answer)
        asked = [part for part, _ in pairs]
        if not asked:
            return []
        sources = [
            [(part, ToolResult(result, call.step)) for part, result in pairs if result],
            self._results_in_chat(call, asked),
        ]
        if not any(sources):
            sources = [self._results_in_later_prompt(call, asked)]
        found = [pair for source in sources for pair in source]
        results: list[tuple[Part, ToolResult | None]] = []
        for part in asked:
            index = next((i for i, (other, _) in enumerate(found) if _is_same(part, other)), None)
            if index is None:
                results.append((part, None))
            else:
                _, (result, step) = found.pop(index)
                results.append((part, ToolResult(result._replace(tool=part.tool), step)))
        return results

    def _earlier_calls(self, call: Call) -> Iterator[Call]:
        """Yield the calls before `call`, the latest first. A fork's go on in its parent."""
        for step in reversed(call.step.line()):
            step_calls = self.calls(step.app).by_step.get(step, [])
            if step is call.step:
                step_calls = step_calls[: step_calls.index(call)]
            yield from reversed(step_calls)

    def _later_calls(self, call: Call) -> Iterator[Call]:
        by_step = self.calls(self._app).by_step
        own_calls = by_step[call.step]
        yield from own_calls[own_calls.index(call) + 1 :]
        for step in self._app.steps[self._step_indexes[call.step] + 1 :]:
            yield from by_step.get(step, ())

    @functools.cached_property
    def _chat(self) -> list[ChatMessage]:
        with contextlib.suppress(TraceError):  # The state may have no list of messages.
            return chat(self._app).messages
        return []

    def _results_in_chat(self, call: Call, asked: list[Part]) -> list[tuple[Part, ToolResult]]:
        """Return the results that follow the answer in the chat, if its step put it there."""
        step_calls = self.calls(self._app).by_step[call.step]
        earlier_in_step = step_calls[: step_calls.index(call)]
        # A step with a loop of its own may have asked for the very same before.
        times_asked_before = sum(_asks_for(one.answer, asked[0]) for one in earlier_in_step)
        starts = [
            index
            for index, entry in enumerate(self._chat)
            if entry.step is call.step and _asks_for([entry.message], asked[0])
        ]
        if times_asked_before >= len(starts):
            return []
        following: list[ChatMessage] = []
        for entry in islice(self._chat, starts[times_asked_before], None):
            has_results = any(one.role == "tool" for one in following)
            if entry.role != "tool" and (has_results or entry.step is not call.step):
                break
            following.append(entry)
        steps = {id(part): entry.step for entry in following for part in entry.parts}
        pairs = tool_results(entry.message for entry in following)
        return [(part, ToolResult(result, steps[id(result)])) for part, result in pairs if result]

    def _results_in_later_prompt(
        self, call: Call, asked: list[Part]
    ) -> list[tuple[Part, ToolResult]]:
        for later in islice(self._later_calls(call), _LATER_CALLS_SEARCHED):
            added = [later.prompt[at] for at in new_positions(call.prompt, later.prompt)]
            if not _asks_for(added, asked[0]):
                # With `previous_response_id`, a prompt has the results without their calls.
                added = [*call.answer, *(message for message in added if message.role == "tool")]
            found = [
                (part, ToolResult(result, later.step))
                for part, result in tool_results(added)
                if result and any(_is_same(part, one) for one in asked)
            ]
            if found or _asks_for(later.answer, asked[0]):
                return found
        return []


def _caller(call: Call) -> tuple[str, str | None]:
    return call.step.action, call.function


def _compare(previous: Call, call: Call) -> PromptChanges:
    new = new_positions(previous.prompt, call.prompt)
    carried_over = Counter(call.prompt) - Counter(call.prompt[position] for position in new)
    dropped = []
    for message in previous.prompt:
        carried_over[message] -= 1
        if carried_over[message] < 0:
            dropped.append(message)
    old_settings, settings = previous.settings, call.settings
    changed = [
        name for name in settings | old_settings if settings.get(name) != old_settings.get(name)
    ]
    return PromptChanges(previous, new, dropped, changed)


def _is_same(first: Part, second: Part) -> bool:
    """Return whether two tool calls are one. A framework may give a call an id of its own."""
    return (first.tool, first.text) == (second.tool, second.text)


def _asks_for(messages: list[Message], tool_call: Part) -> bool:
    parts = (part for message in messages for part in message.parts)
    return any(part.kind == "tool_call" and _is_same(part, tool_call) for part in parts)
