"""Checks that the current graph chooses each recorded action, and stops where the recording did.

After a step that completed, the graph's conditions are run on the recorded state. After a step that
failed, its retry policy and its `on_error` transitions are asked about the recorded error. No
action runs here. A turn is one call of the app, such as `run`, and takes one or more steps.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from burr_core.state import PRIOR_STEP, SEQUENCE_ID
from burr_otel import names
from burr_otel.history.action_arguments import copies_for_user
from burr_otel.history.apps import Step, Turn
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_errors import error_classes_named
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.step_states import StepStates
from burr_otel.history.typed_state_builder import recorded_types
from burr_otel.history.unknown_values import UnknownValue, UnknownValueUsed
from burr_otel.replay.agent import Agent
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import describe_error

_PRESENT_TENSE = {"go": "goes to", "stop": "stops", "retry": "retries", "fail": "fails with"}
_PAST_TENSE = {"go": "went to", "stop": "stopped", "retry": "retried", "fail": "failed with"}


class _Move(NamedTuple):
    """What an app does after a step."""

    kind: Literal["go", "stop", "retry", "fail"]
    subject: str = ""
    """The action that the app goes to, or the class of the error with which a condition fails."""

    def describe(self, verbs: dict[str, str]) -> str:
        return f"{verbs[self.kind]} {self.subject}".rstrip()


_STOP = _Move("stop")
_RETRY = _Move("retry")


def _move_to(action_name: str | None) -> _Move:
    return _STOP if action_name is None else _Move("go", action_name)


def _contrast(current: _Move, recorded: _Move) -> str:
    return f"it {current.describe(_PRESENT_TENSE)}, where it {recorded.describe(_PAST_TENSE)}"


class RouteChecker:
    """Checks an agent's routing against recorded steps.

    Each check returns a `Difference`, or None if the routing is the same. It raises
    `UnknownValueUsed` if the answer depends on something that the record lacks.
    """

    def __init__(self, agent: Agent) -> None:
        self.reproduced_errors: dict[Step, BaseException] = {}
        """The live error of each failed step that was run again and failed in the same way."""
        self._agent = agent
        self._loaded_error_classes = functools.cache(error_classes_named)
        self._transitions: dict[str, list[Any]] = {}
        """The transitions from each action, other than its `on_error` ones."""
        for transition in agent.graph.transitions:
            if not getattr(transition.condition, "errors", ()):
                self._transitions.setdefault(transition.from_.name, []).append(transition)

    def check_way_in(
        self, step_states: StepStates, get_settings: LazySettings
    ) -> Difference | None:
        """Check that the graph still leads to the action of the step in `around`."""
        step = step_states.step
        action = self._agent.current_name(step.action)
        if action not in self._agent.actions:
            return Difference("route", f"the graph has no action {step.action}")
        if step.attempt > 1 or step[names.TRANSITION_ERROR] is not None:
            return self._check_retry_or_fallback(step)
        is_start = step[names.TRANSITION_FROM] is None and step[names.FIRST_STEP]
        if is_start and not step.app.names_its_parent:
            if self._agent.entrypoint in (None, action):
                return None
            return Difference("route", f"the app starts at {self._agent.entrypoint}")
        source = self._previous_action(step)
        # If the graph has lost the previous action, that action's own step reports it.
        if not source or not self._has_action(source):
            return None
        recorded = self._recorded_move_to(step.action)
        return self._check_transition(
            source, step.sequence_id - 1, step_states.before, recorded, get_settings
        )

    def check_way_out(
        self,
        step_states: StepStates,
        turn: Turn,
        next_step: Step | None,
        get_settings: LazySettings,
    ) -> Difference | None:
        """Check where the graph leads after the last step of a turn.

        Args:
            step_states: The step, with the states around it.
            turn: The turn that the step ends.
            next_step: The recorded step that continues from this one in a later turn, if any.
            get_settings: Gives the rules by which secrets are removed from a condition's error.
        """
        step = step_states.step
        stop_reason, next_action = turn[names.STOP_REASON], turn[names.NEXT_ACTION]
        is_last_step = turn[names.LAST_SEQUENCE_ID] == step.sequence_id
        if not self._has_action(step.action) or not is_last_step:
            return None
        if step.status == "failed":
            has_given_up = stop_reason == "error" and turn.error is None
            if has_given_up and not self._was_interrupted(step):
                return self._check_recovery(step, _STOP)
            return None
        is_next_move_recorded = next_action is not None or stop_reason == "no_next_action"
        if step.status != "completed" or not is_next_move_recorded:
            return None
        if next_step and next_step[names.EDITS] is None and next_step[names.TRANSITION_FROM]:
            return None  # The way into the next step is the same decision, and is checked there.
        recorded = self._recorded_move_to(next_action)
        return self._check_transition(
            step.action, step.sequence_id, step_states.after, recorded, get_settings
        )

    def _has_action(self, recorded_name: str) -> bool:
        return self._agent.current_name(recorded_name) in self._agent.actions

    def _recorded_move_to(self, recorded_name: str | None) -> _Move:
        return _move_to(recorded_name and self._agent.current_name(recorded_name))

    def _previous_action(self, step: Step) -> str | None:
        """Return the action whose transition led to `step`, if that is known."""
        source: str | None = step[names.TRANSITION_FROM]
        if source is not None or self._agent.host.records_every_transition:
            return source
        if step[names.ORIGIN_KIND] is not None or step.previous is None or step.gap_before:
            return None
        return step.previous.action

    def _check_transition(
        self,
        source: str,
        sequence_id: int,
        state: RecordedValues,
        recorded: _Move,
        get_settings: LazySettings,
    ) -> Difference | None:
        """Check the move after the action `source`, which ran as `sequence_id` and left `state`."""
        source = self._agent.current_name(source)
        gaps_behind_error: list[Gap] = []
        try:
            current = _move_to(self._next_action(source, sequence_id, state, gaps_behind_error))
            detailed = current
        except Exception as error:
            state_values = state.searchable_values(self._agent.classes)
            current = _Move("fail", type(error).__name__)
            error_text = describe_error(get_settings(), error, state_values)
            detailed = _Move("fail", error_text or current.subject)
        if current == recorded:
            return None
        # A test such as `is None` does not raise on an unknown value, so the condition may have
        # taken a wrong branch and failed there.
        if gaps_behind_error:
            raise UnknownValueUsed(gaps_behind_error[0])
        subject = f"after {source} {_contrast(detailed, recorded)}"
        return Difference("route", subject, pattern=" ".join((source, *current, *recorded)))

    def _next_action(
        self, source: str, sequence_id: int, state: RecordedValues, gaps_behind_error: list[Gap]
    ) -> str | None:
        """Return the action that the graph chooses after `source`, or None if it chooses none.

        If a condition raises, the gaps in the keys that it reads are added to `gaps_behind_error`.
        """
        classes = self._agent.classes
        values: dict[str, Any] | None = None
        for transition in self._transitions.get(source, ()):
            condition = transition.condition
            if condition.name == "default":
                return str(transition.to.name)
            if values is None:  # The state is rebuilt only if a condition needs it.
                state = upgraded_state(self._agent, state)
                values = {key: value.live(classes) for key, value in state.values.items()}
                values |= {PRIOR_STEP: source, SEQUENCE_ID: sequence_id}
            read_values = _copy_read_values(condition.reads, values, state, classes)
            try:
                is_met = condition.run(self._agent.make_state(values | read_values))["PROCEED"]
            except Exception:
                for key in read_values:
                    if key in state.values:
                        gaps_behind_error += state.values[key].gaps.values()
                raise
            if is_met:
                return str(transition.to.name)
        return None

    def _check_retry_or_fallback(self, step: Step) -> Difference | None:
        """Check that the failure before `step` still leads to it."""
        failed = step.previous
        if step.gap_before:
            raise UnknownValueUsed(step.gap_before)
        if failed is None or failed.error_type is None:
            raise UnknownValueUsed(Gap(GapKind.FAILURE_MISSING, step.ref))
        if failed.status != "failed" or self._was_interrupted(failed):
            return None
        recorded = _RETRY if step.attempt > 1 else self._recorded_move_to(step.action)
        return self._check_recovery(failed, recorded)

    def _check_recovery(self, failed: Step, recorded: _Move) -> Difference | None:
        """Check the move after a failed step: a retry, a fallback, or a stop."""
        if not self._agent.host.has_retries or not self._has_action(failed.action):
            return None
        possible_moves = list(self._possible_recoveries(failed))
        if recorded in possible_moves:
            return None
        failure = f"after {failed.action} fails with {failed.error_type}"
        if failed.attempt > 1:
            failure += f" at attempt {failed.attempt}"
        return Difference("route", f"{failure} {_contrast(possible_moves[0], recorded)}")

    def _possible_recoveries(self, failed: Step) -> Iterator[_Move]:
        """Yield each move that the graph could make after a failed step."""
        graph = self._agent.graph
        action = self._agent.current_name(failed.action)
        transitions = graph.error_transitions(action)
        retry = graph.policy_of(action).retry
        if retry is not None and failed.attempt >= retry.attempts:
            retry = None
        error_filters = {cls for transition in transitions for cls in transition.condition.errors}
        if retry is not None:
            error_filters.update(retry.on if isinstance(retry.on, tuple) else [retry.on])
        for error in self._possible_errors(failed, error_filters - {Exception}):
            if retry is not None and retry.allows(error, failed.attempt):
                yield _RETRY
                # A stream that has delivered an item is not retried, so its fallback may apply.
                if not failed[names.STREAM_ITEMS]:
                    continue
            fallbacks = (t.to.name for t in transitions if t.condition.catches(error))
            yield _move_to(next(fallbacks, None))

    def _possible_errors(self, failed: Step, error_filters: set[Any]) -> list[Any]:
        """Return an object for each error that the recorded one may have been.

        A span has only the error's class and message. That is enough for `error_filters` that are
        classes, but not for a function, nor to see what an exception group held.
        """
        if failed in self.reproduced_errors:
            return [self.reproduced_errors[failed]]
        classes = self._error_classes(failed)
        if error_filters and not classes:
            raise UnknownValueUsed(
                Gap(GapKind.ERROR_CLASS_NOT_LOADED, name=failed.error_type or "")
            )
        has_function_filter = not all(isinstance(one, type) for one in error_filters)
        if has_function_filter or (error_filters and any(map(_is_exception_group, classes))):
            raise UnknownValueUsed(Gap(GapKind.RECOVERY_DEPENDS_ON_ERROR))
        return [_stub_instance(cls) for cls in classes or [Exception]]

    def _error_classes(self, failed: Step) -> list[type[BaseException]]:
        """Return the loaded classes that the error of a failed step may have had.

        A class must have the recorded name. One in the recorded module is preferred, but if that
        module has none now, the class may have moved to any other.
        """
        classes = self._loaded_error_classes(failed.error_type or "")
        types = recorded_types(failed)
        if isinstance(types, str):
            return classes
        module = str(types.get("error")).partition(":")[0]
        return [cls for cls in classes if cls.__module__ == module] or classes

    def _was_interrupted(self, failed: Step) -> bool:
        """Return whether the step failed with a `BaseException`, such as a cancellation."""
        classes = self._error_classes(failed)
        return bool(classes) and not any(issubclass(cls, Exception) for cls in classes)


def _copy_read_values(
    reads: list[str], values: dict[str, Any], state: RecordedValues, classes: ClassLookup
) -> dict[str, Any]:
    """Return copies of the `values` that a condition reads, so that it cannot edit the record.

    Raises:
        UnknownValueUsed: One of the keys is wholly unknown, or may have been lost.
    """
    for key in reads:
        if key not in values and state.keys_gap:
            raise UnknownValueUsed(state.keys_gap)
        if type(values.get(key)) is UnknownValue:
            raise UnknownValueUsed(state.values[key].gaps[""])
    return copies_for_user({key: values[key] for key in reads if key in values}, state, classes)


def _is_exception_group(cls: type) -> bool:
    # The name is compared because Python 3.10 has this class only in a backport.
    return any(base.__name__ == "BaseExceptionGroup" for base in cls.__mro__)


def _stub_instance(cls: type) -> Any:
    """Return an object that `isinstance` takes for a `cls`, without calling its constructor."""
    return type("StubError", (), {"__class__": cls})()
