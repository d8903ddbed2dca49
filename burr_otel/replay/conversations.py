"""Runs a recorded conversation again with the current code.

The runner starts an app from a recorded state and feeds it the recorded turns. All of the user's
code runs under the guard, and `conversation_calls.py` decides about each external call. The guard
and the stub hold for the whole process, so a process runs one conversation at a time.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from burr_core import Application, State
from burr_core.errors import BurrError, StepLimitError
from burr_core.lifecycle import PostRunStepHook, StepEnded, takes_event
from burr_core.visibility.external import marked_names, refuse_until_exit, stub_external_calls
from burr_otel import http_calls
from burr_otel.history.apps import Step
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallOptions, live_option_for_host
from burr_otel.replay.conversation_calls import ConversationCalls
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.guard import Guard, Stop, find_stop_in_causes, lasts_until_exit
from burr_otel.replay.overrides import validate_overrides
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_turns import TurnToFeed
from burr_otel.replay.starting_points import StartingPoint
from burr_otel.replay.turn_records import TurnRecords
from burr_otel.shown_values import describe_error


class ConversationStopped(BaseException):
    """Ends the user's code once the conversation has stopped.

    This is a `BaseException`, so that an SDK does not retry and a fallback does not run.
    """


@dataclass
class ConversationOutcome:
    """What came of running a conversation again."""

    until: Step
    """The original's last step in the turns that were run."""
    state: State[Any] = field(default_factory=State)
    has_run_a_step: bool = False
    next_action: str | None = None
    error: Exception | None = None
    """The error that the last turn raised."""
    stopped: str | None = None
    """Why the conversation could not go on, and the option that would let it."""
    notes: list[str] = field(default_factory=list)
    """Any other reason why fewer turns were run, or why the outcome may not be exact."""


class ConversationRunner(PostRunStepHook):
    """Runs one conversation. It must be among the hooks of the app that it runs.

    Args:
        agent: The current code.
        options: The user's choices of live calls and answers.
        records: All the calls of the recorded app.
        final_halts: The actions before which the conversation ends for good.
        max_steps: The most steps for one turn.
        get_settings: Gives the rules by which the app's hook hid parts of the recorded calls.
    """

    commits = True  # This hook must see a step before it is saved.

    def __init__(
        self,
        agent: Agent,
        options: CallOptions,
        records: Collection[CallRecord],
        final_halts: set[str],
        max_steps: int,
        get_settings: LazySettings,
    ) -> None:
        self._records = TurnRecords(agent.classes, get_settings)
        self.calls = ConversationCalls(
            agent.packages, options, records, self._records, self._stop, self.check_running
        )
        self._agent = agent
        self._get_settings = get_settings
        self._options = options
        self._final_halts = final_halts
        self._max_steps = max_steps
        self._has_async_action = any(action.is_async() for action in agent.actions.values())
        self._has_run_a_step = False
        # The user's code may catch or wrap any exception, so only this list says what happened.
        self._stops: list[Stop] = []
        self._own_stops: set[Stop] = set()
        """The stops that did not come from the guard. Each has its whole reason as its `effect`."""
        self._stopped_in: str | None = None

    def check_running(self) -> None:
        """Raise an exception if the conversation has stopped. A store calls this before it saves.

        A step may have caught the stop and returned a state that it would never have in
        production. So nothing is saved after a stop.
        """
        if self._stops:
            raise ConversationStopped("The conversation has stopped.")

    def _stop(self, reason: str) -> NoReturn:
        self._add_own_stop(reason)
        raise ConversationStopped(reason)

    def _add_own_stop(self, reason: str) -> None:
        self._own_stops.add(Stop(reason, None))
        self._stops.append(Stop(reason, None))

    @takes_event(StepEnded)
    def post_run_step(self, ended: StepEnded) -> None:
        """Note a stop that shows only in the step's error, and the step in which a stop came."""
        self._has_run_a_step = True
        self.calls.end_step(ended.step.app.app_id, ended.step.sequence_id)
        if isinstance(ended.exception, UnknownValueUsed):
            self._add_own_stop(str(ended.exception))
        elif stop_in_other_thread := find_stop_in_causes(ended.exception):
            self._stops.append(stop_in_other_thread)
        if self._stops and self._stopped_in is None:
            self._stopped_in = f"step {ended.step.sequence_id} ({ended.step.action.name})"

    def run(
        self,
        start: StartingPoint,
        build_app: Callable[[], Application[Any]],
        values: Mapping[str, Any],
        turns: list[TurnToFeed],
    ) -> ConversationOutcome:
        """Build the app, set `values` in its state, and feed it `turns`, the first from `start`.

        Raises:
            TraceError: The state cannot be loaded, lacks a key of `values`, or rejects a value. No
                action has run.
        """
        outcome = ConversationOutcome(start.step)
        with self._guarded():
            try:
                app = build_app()
            except (TraceError, BurrError):
                raise
            except Exception as error:
                text = describe_error(self._get_settings(), error)
                raise TraceError(f"The state cannot be loaded. That fails with {text}") from None
            overrides = validate_overrides(self._agent, app.state, values)
            self._records.add_given([app.state.get_all(), overrides])
            app.update_state(app.state.update(**overrides))
            try:
                self._run_turns(app, start, turns, overrides.keys(), outcome)
                next_action = None if outcome.error else app.get_next_action()
                outcome.next_action = next_action.name if next_action else None
            except Exception as error:  # A condition or `migrate` has failed between two turns.
                outcome.error = error
            finally:
                outcome.state = app.state
        outcome.has_run_a_step = self._has_run_a_step
        for reason in describe_gaps(self._records.gaps):
            outcome.notes.append(f"A recorded answer was used, though it may not fit. {reason}")
        if self._stops:
            outcome.error = outcome.next_action = None
            outcome.stopped = self._describe(self._stops[0])
        return outcome

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Run the user's code under the stub and the guard. After a stop, drop its exception."""
        options = self._options
        with contextlib.ExitStack() as stack:
            if not options.is_all_live:
                http_calls.install()
                if lasts_until_exit():  # A thread that an action starts may outlive this block.
                    refuse_until_exit()
                stack.enter_context(stub_external_calls(self.calls, dry_run=False))
                guard = Guard(self._agent.packages, allows_everything=not options.is_guarded)
                stack.enter_context(guard)
                stack.enter_context(self._records.watching())
                self._stops = stack.enter_context(guard.step())
            try:
                yield
            except UnknownValueUsed as unknown:
                self._add_own_stop(str(unknown))
            except ConversationStopped:
                pass

    def _describe(self, stop: Stop) -> str:
        place = f" in {self._stopped_in}" if self._stopped_in else ""
        if stop in self._own_stops:
            return f"The fork stopped{place}. {stop.effect}"
        line = f", at {stop.line}" if stop.line else ""
        if stop.call_name is None:
            option = "--no-guard"
        elif stop.call_name in marked_names:
            option = f"--live {stop.call_name}"
        else:
            option = live_option_for_host(stop.call_name)
        return (
            f"The fork stopped{place}. The guard stopped an attempt to {stop.effect}{line}. "
            f"To let that happen, pass {option}."
        )

    def _run_turns(
        self,
        app: Application[Any],
        start: StartingPoint,
        turns: list[TurnToFeed],
        overridden_keys: Collection[str],
        outcome: ConversationOutcome,
    ) -> None:
        for turn in turns:
            is_already_over = turn is turns[0] and _ends_at(start, turn, app, self._agent)
            if not is_already_over:
                self.calls.begin_turn(turn)
                if turn.restarts_at is not None:
                    app.reset_to_entrypoint()
                if turn.edits is not None:
                    kept_keys = () if self._has_run_a_step else overridden_keys
                    app.update_state(turn.edits.apply(self._agent, app.state, kept_keys))
                reason_to_end = self._reason_to_end(app, turn)
                if reason_to_end is not None:
                    outcome.notes.append(reason_to_end)
                    return
                outcome.until = turn.steps[-1] if turn.steps else start.step
                outcome.error = self._run_turn(app, turn)
                self.check_running()
                if isinstance(outcome.error, StepLimitError):
                    outcome.notes.append("To allow more steps per turn, pass --max-steps.")
            elif turn.steps:
                outcome.until = turn.steps[-1]
            # If the recorded turn failed too, its caller went on, and so does this one.
            if outcome.error is not None and not turn.has_failed:
                return

    def _reason_to_end(self, app: Application[Any], turn: TurnToFeed) -> str | None:
        """Return why the app cannot start `turn`, or None if it can."""
        next_action = app.get_next_action()
        if next_action is None:
            return "The fork has no next action, so it takes no more turns."
        if next_action.name in self._final_halts:
            return f"The fork stopped before {next_action.name}."
        required_inputs, _ = next_action.optional_and_required_inputs
        # The app itself supplies an input with `__` in its name, such as `__context`.
        missing = sorted(name for name in required_inputs - turn.inputs.keys() if "__" not in name)
        if missing:
            return (
                f"The fork stopped before {next_action.name}, which needs {', '.join(missing)}. "
                f"The recorded turn has {', '.join(turn.inputs) or 'no input'}."
            )
        return None

    def _run_turn(self, app: Application[Any], turn: TurnToFeed) -> Exception | None:
        """Run one turn, and return the error that it raises, if any."""
        try:
            with _without_unused_input_warnings():
                self._call_app(app, turn)
        except Exception as error:
            return error
        return None

    def _call_app(self, app: Application[Any], turn: TurnToFeed) -> None:
        is_async = self._has_async_action or turn.is_async
        if turn.is_single_step:
            if is_async:
                run_coroutine(app.astep(inputs=turn.inputs))
            else:
                app.step(inputs=turn.inputs)
            return
        options: dict[str, Any] = {
            "inputs": turn.inputs,
            "halt_before": sorted(self._final_halts | turn.halt_before),
            "halt_after": sorted(turn.halt_after),
            "max_steps": self._max_steps,
        }
        if is_async:
            run_coroutine(app.arun(**options))
        else:
            app.run(**options)


def _ends_at(start: StartingPoint, turn: TurnToFeed, app: Application[Any], agent: Agent) -> bool:
    """Return whether the recorded call would return at the starting point, with no more steps."""
    if start.is_before:
        return False
    next_action = app.get_next_action()
    if next_action is None or next_action.name in turn.halt_before:
        return True
    if start.step.status != "completed":
        return False
    is_halt = agent.current_name(start.step.action) in turn.halt_after
    return is_halt or (turn.is_single_step and not turn.steps)


@contextlib.contextmanager
def _without_unused_input_warnings() -> Iterator[None]:
    """Drop the warning about unused inputs, which a turn that starts halfway may well cause."""

    def keeps(record: logging.LogRecord) -> bool:
        return not hasattr(record, "is_about_unused_inputs")

    logger = logging.getLogger("burr_core")
    logger.addFilter(keeps)
    try:
        yield
    finally:
        logger.removeFilter(keeps)
