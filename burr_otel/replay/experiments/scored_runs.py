"""Defines `Conversation`, which a scorer is given, and builds it for a recording and a new run.

Both must list the same calls if the code is unchanged. A new run does not enter a marked function
that the record answers, so it takes over the calls that the recording has inside that function.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from burr_core.state.copies import own_copy
from burr_otel.history.apps import App, Step
from burr_otel.history.call_answers import has_excluded_value
from burr_otel.history.call_contents import Call
from burr_otel.history.calls import Calls, calls
from burr_otel.history.gaps import SECRET_CAUSES, Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.model_calls import Spending
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.snapshots import state_at
from burr_otel.history.transcripts import ChatMessage, chat
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.notation import markers
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.replay.conversation_calls import AnsweredCall
from burr_otel.replay.experiments.results import Totals
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.replay.replies import find_chat


class RunOfConversation:
    """The steps and the calls of a recording or of a new run.

    Args:
        app: The app in the spans.
        steps: Its own steps that count, and those of the apps that it was forked from.
        get_state: Returns the last state, with today's keys.
    """

    def __init__(
        self, app: App, steps: list[Step], get_state: Callable[[], RecordedValues]
    ) -> None:
        self.app = app
        self.get_state = functools.cache(get_state)
        self.gaps_in_calls: list[Gap] = []
        self.is_redacted_alike = True
        """False for a recording whose hook hid things that its new run will show."""
        self.steps = steps
        self._calls_of_apps: dict[App, Calls] = {}
        self.calls_by_step = {step: self._own_calls(step) for step in _with_children(steps)}

    def _own_calls(self, step: Step) -> list[Call]:
        if step.app not in self._calls_of_apps:
            self._calls_of_apps[step.app] = calls(step.app)
        app_calls = self._calls_of_apps[step.app]
        self.gaps_in_calls += app_calls.gaps_by_step.get(step, ())
        # A hook's calls are left out, since the app's hooks do not run in an experiment.
        return [call for call in app_calls.by_step.get(step, ()) if not call.entry.get("spare")]

    @property
    def calls(self) -> list[Call]:
        """The calls of the steps and of their children."""
        return [call for step_calls in self.calls_by_step.values() for call in step_calls]

    @property
    def totals(self) -> Totals:
        """The counts of the run. Errors are failed steps, and turns that failed outside a step."""
        steps = set(self.steps)
        owners = dict.fromkeys(step.app for step in self.steps)
        turns = (
            turn for app in owners for turn in app.turns if turn.steps and turn.steps[-1] in steps
        )
        errors = sum(bool(one.error) for one in self.steps) + sum(bool(one.error) for one in turns)
        spending = Spending.of(call.model_call for call in self.calls if call.model_call)
        return Totals(errors, len(steps), spending)

    def leave_out_model_calls(self) -> None:
        """Drop the model calls, as for the new run of a recording that has none of its own."""
        for step, step_calls in self.calls_by_step.items():
            self.calls_by_step[step] = [call for call in step_calls if call.kind != "model"]

    def take_over_inner_calls(
        self,
        recording: RunOfConversation,
        conversation: RecordedConversation,
        answered_calls: Iterable[AnsweredCall],
    ) -> None:
        """Add to this new run the recorded calls inside each function that the record answered.

        The app ids in `answered_calls` must be those on the spans.
        """
        steps = {(step.app.app_id, step.sequence_id): step for step in self.calls_by_step}
        recorded_steps = {step.span_id: step for step in recording.calls_by_step}
        ordinals = [_ordinals_of_functions(turn.calls) for turn in conversation.turns]
        groups = functools.cache(lambda step: _grouped_by_function(recording.calls_by_step[step]))
        inner_calls: dict[Step, list[list[Call]]] = {}
        for app_id, sequence_id, turn_index, position in answered_calls:
            record = conversation.turns[turn_index].calls[position]
            step, recorded_step = (
                steps.get((app_id, sequence_id or 0)),
                recorded_steps.get(record["step"]),
            )
            if step is None or recorded_step is None:
                continue
            if record.get("spare"):  # A retried map found this child finished in its store then.
                self.calls_by_step[step] = []
            elif position in ordinals[turn_index]:
                ordinal = ordinals[turn_index][position]
                inner_calls.setdefault(step, []).extend(
                    groups(recorded_step)[ordinal : ordinal + 1]
                )
        for step, step_groups in inner_calls.items():
            self.calls_by_step[step] = list(
                _with_inner_calls(self.calls_by_step[step], step_groups)
            )


def _with_children(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for child in step.children:
            for turn in child.turns:
                if turn.enclosing_step is step:
                    yield from _with_children(turn.steps)


def _is_outer_function(record: dict[str, Any]) -> bool:
    return "function" in record and not record.keys() & {"kind", "inside", "spare"}


def _ordinals_of_functions(records: list[dict[str, Any]]) -> dict[int, int]:
    """Map the position of each marked call among `records` to its ordinal within its step."""
    counts = Counter[str]()
    ordinals = {}
    for position, record in enumerate(records):
        if _is_outer_function(record):
            ordinals[position] = counts[record["step"]]
            counts[record["step"]] += 1
    return ordinals


def _grouped_by_function(step_calls: list[Call]) -> list[list[Call]]:
    """Return each marked call of a step, followed by the calls that were made inside it."""
    groups: list[list[Call]] = []
    for call in step_calls:
        if _is_outer_function(call.entry):
            groups.append([call])
        elif groups and (not call.entry or "inside" in call.entry):
            task = call.entry.get("task")
            in_same_task = [group for group in groups if group[0].entry.get("task") == task]
            (in_same_task or groups)[-1].append(call)
    return groups


def _with_inner_calls(step_calls: list[Call], groups: list[list[Call]]) -> Iterator[Call]:
    for call in step_calls:
        yield call
        if not _is_outer_function(call.entry):
            continue
        group = next((one for one in groups if one[0].function == call.function), None)
        if group is not None:
            groups.remove(group)
            call.model_call = call.model_call or group[0].model_call
            yield from group[1:]


class Conversation:
    """One run of a conversation, as a scorer gets it: the recording, or else the new run.

    Using a part that the traces do not give exactly raises an exception, so that score is missing.

    Attributes:
        app_id: The id of the recorded app, for both runs.
        partition_key: Its partition key, or "".
    """

    def __init__(
        self, app_id: str, partition_key: str, run: RunOfConversation, classes: ClassLookup
    ) -> None:
        self.app_id = app_id
        self.partition_key = partition_key
        self._run = run
        self._classes = classes

    def __repr__(self) -> str:
        return f"<Conversation {self.app_id!r}>"

    @functools.cached_property
    def state(self) -> dict[str, Any]:
        """The last state, with its values in their own classes, as the actions have them."""
        state = self._run.get_state()
        if state.keys_gap:
            raise UnknownValueUsed(state.keys_gap)
        values = {key: value.live(self._classes) for key, value in state.values.items()}
        exact_values = {key: values[key] for key in values if not state.values[key].gaps}
        return values | own_copy(exact_values, stored=True)

    @functools.cached_property
    def messages(self) -> list[ChatMessage]:
        """Every message of the chat, also those that the app dropped later.

        Each has `role`, `text` and `parts`. The list is empty if the state has no list of messages.
        """
        run = self._run
        state = state_at(run.app).state
        inputs = (value for step in run.steps for value in (step.inputs or {}).values())
        try:
            transcript = chat(run.app, find_chat([state], inputs))
        except TraceError:
            for key, value in state.items():
                if type(value) is str and has_excluded_value(value):  # This may be the chat.
                    raise UnknownValueUsed(
                        Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=GapCause.EXCLUDED)
                    ) from None
            return []
        for gap in transcript.gap_records:
            if gap.cause not in SECRET_CAUSES or not run.is_redacted_alike:
                raise UnknownValueUsed(gap)
        return transcript.messages

    @property
    def calls(self) -> list[Call]:
        """The calls of models and tools, as `show --calls` has them, also a map's children's."""
        if self._run.gaps_in_calls:
            raise UnknownValueUsed(self._run.gaps_in_calls[0])
        for call in () if self._run.is_redacted_alike else self._run.calls:
            if markers.HIDDEN in dumps(call.entry):
                name = call.function or "a model"
                raise UnknownValueUsed(
                    Gap(GapKind.ANSWER_UNKNOWN, cause=GapCause.REDACTED, name=name)
                )
        return self._run.calls
