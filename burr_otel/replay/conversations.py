"""Runs a recorded conversation again with the current code, for a fork, an experiment or a case.

The runner starts an app from a recorded state and feeds it the recorded turns. All of the user's
code runs under the guard, and `conversation_calls.py` decides about each external call. The guard
and the stub hold for the whole process, so a process runs one conversation at a time.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from burr_core import Application, State
from burr_core.errors import BurrError
from burr_core.lifecycle import (
    CallEnded,
    PostApplicationExecuteCallHook,
    PostRunStepHook,
    StepEnded,
    takes_event,
)
from burr_core.visibility.external import marked_names, refuse_until_exit, stub_external_calls
from burr_otel import http_calls
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import Gap
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallOptions, advice_for_host
from burr_otel.replay.clock import clock_set_to
from burr_otel.replay.conversation_calls import ConversationCalls
from burr_otel.replay.guard import Guard, Stop, find_stop_in_causes, lasts_until_exit
from burr_otel.replay.overrides import validate_overrides
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_turns import Pause, RecordedTurn
from burr_otel.replay.turn_feeding import entrypoint_for, feed_turn, missing_inputs
from burr_otel.replay.turn_records import TurnRecords
from burr_otel.shown_values import describe_error


class ConversationStopped(BaseException):
    """Ends the user's code once the conversation has stopped.

    This is a `BaseException`, so that an SDK does not retry and a fallback does not run.
    """


class TurnOutcome(NamedTuple):
    """What came of feeding one turn."""

    turn: RecordedTurn
    """The turn, with the current ids and times in its inputs and its edits."""
    state: State[Any]
    error: BaseException | None
    pause: Pause | None


class Stopped(NamedTuple):
    """Why a conversation could not go on."""

    reason: str
    """The reason in words, with the option that would let the conversation go on."""
    gap: Gap | None
    """The reason as data, unless it is only that the current code makes another call."""
    step: str | None
    """The step in which it stopped, such as `step 3 (refund)`."""


@dataclass
class ConversationOutcome:
    """What came of running a conversation again."""

    state: State[Any] = field(default_factory=State)
    last_turn: int = 0
    """The index of the last turn that was begun."""
    has_run_a_step: bool = False
    next_action: str | None = None
    error: BaseException | None = None
    """The error that the last turn raised."""
    stopped: Stopped | None = None
    obstacle: str | None = None
    """Why the app could not take the turn after `last_turn`, as the rest of a sentence about it."""


class ConversationRunner(PostRunStepHook, PostApplicationExecuteCallHook):
    """Runs one conversation. It must be among the hooks of the app that it runs.

    Args:
        agent: The current code.
        options: What becomes of the calls that the record lacks.
        records: All the calls of the recorded app.
        get_settings: Gives the rules by which the app's hook hid parts of the recorded calls.
        is_dry_run: If True, no app saves a checkpoint, and each turn starts at its recorded time.
        final_halts: The actions before which the conversation ends for good.
        max_steps: The most steps for one turn, as for `feed_turn`.
    """

    commits = True  # This hook must see a step before it is saved.

    def __init__(
        self,
        agent: Agent,
        options: CallOptions,
        records: Collection[CallRecord],
        get_settings: LazySettings,
        *,
        is_dry_run: bool,
        final_halts: Collection[str] = (),
        max_steps: int | None = None,
    ) -> None:
        self.records = TurnRecords(agent.classes, get_settings, options.asks_models)
        self.calls = ConversationCalls(
            agent.packages, options, records, self.records, self.stop, self.check_running
        )
        self._agent = agent
        self._get_settings = get_settings
        self._options = options
        self._is_dry_run = is_dry_run
        self._final_halts = set(final_halts)
        self._max_steps = max_steps
        self._last_action: str | None = None
        self._pause: Pause | None = None
        self._end_of_last_turn = 0.0
        # The user's code may catch or wrap any exception, so only this list says what happened.
        self._stops: list[Stop] = []
        self._own_stops: dict[Stop, Gap | None] = {}
        """The stops that did not come from the guard. Each has its whole reason as its `effect`."""
        self._stopped_in: str | None = None

    def check_running(self) -> None:
        """Raise an exception if the conversation has stopped. A store calls this before it saves.

        A step may have caught the stop and returned a state that it would never have in
        production. So nothing is saved after a stop.
        """
        if self._stops:
            raise ConversationStopped("The conversation has stopped.")

    def stop(self, reason: str, gap: Gap | None = None) -> NoReturn:
        """Stop the conversation, and raise the exception that ends the user's code."""
        self._add_own_stop(reason, gap)
        raise ConversationStopped(reason)

    def _add_own_stop(self, reason: str, gap: Gap | None) -> None:
        self._own_stops[Stop(reason, None)] = gap
        self._stops.append(Stop(reason, None))

    @takes_event(StepEnded)
    def post_run_step(self, ended: StepEnded) -> None:
        """Note a stop that shows only in the step's error, and the step in which a stop came."""
        self._last_action = ended.step.action.name
        self.calls.end_step(ended.step.app.app_id, ended.step.sequence_id)
        if isinstance(ended.exception, UnknownValueUsed):
            self._add_own_stop(str(ended.exception), ended.exception.gap)
        elif stop_in_other_thread := find_stop_in_causes(ended.exception):
            self._stops.append(stop_in_other_thread)
        if self._stops and self._stopped_in is None:
            self._stopped_in = f"step {ended.step.sequence_id} ({ended.step.action.name})"
        if self._is_dry_run:  # There is no store to end a turn whose step caught the stop.
            self.check_running()

    @takes_event(CallEnded)
    def post_run_execute_call(self, ended: CallEnded) -> None:
        """Note where the turn paused."""
        next_action = ended.next_action.name if ended.next_action else ""
        self._pause = Pause.of(ended.stop_reason, self._last_action or "", next_action)

    def run(
        self,
        build_app: Callable[[], Application[Any]],
        values: Mapping[str, Any],
        turns: list[RecordedTurn],
        is_first_turn_over: Callable[[Application[Any]], bool] = lambda app: False,
        after_turn: Callable[[TurnOutcome], None] = lambda outcome: None,
        before_turns: Callable[[State[Any]], None] = lambda state: None,
    ) -> ConversationOutcome:
        """Build the app, set `values` in its state, and feed it `turns`.

        Args:
            build_app: Returns the app. It is called under the guard, as the other functions are.
            values: New values for keys of the state.
            turns: The turns to feed.
            is_first_turn_over: Returns whether the new app stands where the first turn would end.
            after_turn: Is called after each turn that did not stop. It may call `stop`.
            before_turns: Is called with the first state, once `values` are in it.

        Raises:
            TraceError: The state cannot be loaded, lacks a key of `values`, or rejects a value. No
                action has run.
        """
        outcome = ConversationOutcome()
        with self._guarded():
            with self._clock_for(turns[0]):
                app = self._start_app(build_app, values)
                before_turns(app.state)
            try:
                self._run_turns(app, turns, values.keys(), outcome, is_first_turn_over, after_turn)
                next_action = None if outcome.error else app.get_next_action()
                outcome.next_action = next_action.name if next_action else None
            except Exception as error:  # A condition or `migrate` has failed between two turns.
                outcome.error = error
            finally:
                outcome.state = app.state
        outcome.has_run_a_step = self._last_action is not None
        if self._stops:
            outcome.error = outcome.next_action = None
            outcome.stopped = self._describe(self._stops[0])
        return outcome

    def _start_app(
        self, build_app: Callable[[], Application[Any]], values: Mapping[str, Any]
    ) -> Application[Any]:
        try:
            app = build_app()
        except (TraceError, BurrError):
            raise
        except Exception as error:
            text = describe_error(self._get_settings(), error)
            raise TraceError(f"The state cannot be loaded. That fails with {text}") from None
        overrides = validate_overrides(self._agent, app.state, values)
        self.records.add_given([app.state.get_all(), overrides])
        app.update_state(app.state.update(**overrides))
        return app

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Run the user's code under the stub and the guard. After a stop, drop its exception."""
        options = self._options
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._without_needless_logs())
            if self._is_dry_run or not options.is_all_live:
                http_calls.install()
                if lasts_until_exit():  # A thread that an action starts may outlive this block.
                    refuse_until_exit()
                stack.enter_context(stub_external_calls(self.calls, self._is_dry_run))
                guard = Guard(self._agent.packages, allows_everything=not options.is_guarded)
                stack.enter_context(guard)
                stack.enter_context(self.records.watching())
                self._stops = stack.enter_context(guard.step())
            try:
                yield
            except UnknownValueUsed as unknown:
                self._add_own_stop(str(unknown), unknown.gap)
            except ConversationStopped:
                pass

    @contextlib.contextmanager
    def _without_needless_logs(self) -> Iterator[None]:
        """Keep the runtime from logging what only comes of running a conversation again.

        A turn that starts halfway may leave inputs unused, and a stop causes other errors.
        """

        def keeps(record: logging.LogRecord) -> bool:
            return not (self._stops or hasattr(record, "is_about_unused_inputs"))

        logger = logging.getLogger("burr_core")
        logger.addFilter(keeps)
        try:
            yield
        finally:
            logger.removeFilter(keeps)

    @contextlib.contextmanager
    def _clock_for(self, turn: RecordedTurn) -> Iterator[None]:
        """In a dry run, set the clock back to the turn's time. A prompt often has the date."""
        if not self._is_dry_run or turn.period is None:
            yield
            return
        # The previous turn may have taken longer than it did then, and time must not run backwards.
        with clock_set_to(max(turn.period.start, self._end_of_last_turn), turn.period.utc_offset):
            yield
            self._end_of_last_turn = time.time()

    def _describe(self, stop: Stop) -> Stopped:
        if stop in self._own_stops:
            return Stopped(stop.effect, self._own_stops[stop], self._stopped_in)
        line = f", at {stop.line}" if stop.line else ""
        if stop.call_name is None:
            advice = (
                "Mark the function that does this with @trace(external=True). "
                "To let every side effect really happen, pass --no-guard."
            )
        elif stop.call_name in marked_names:
            advice = f"To let that happen, pass --live {stop.call_name}."
        else:
            advice = advice_for_host(stop.call_name)
        reason = f"The guard stopped an attempt to {stop.effect}{line}. {advice}"
        gap = self._agent.gap_for_stop(stop, self._get_settings())
        return Stopped(reason, gap, self._stopped_in)

    def _run_turns(
        self,
        app: Application[Any],
        turns: list[RecordedTurn],
        overridden_keys: Collection[str],
        outcome: ConversationOutcome,
        is_first_turn_over: Callable[[Application[Any]], bool],
        after_turn: Callable[[TurnOutcome], None],
    ) -> None:
        for index, recorded in enumerate(turns):
            if index == 0 and is_first_turn_over(app):
                continue
            with self._clock_for(recorded):
                turn = self.calls.begin_turn(recorded)
                if entrypoint := entrypoint_for(self._agent, turn, turns):
                    app._machine.entrypoint = entrypoint  # An app may be built with several.
                    app.reset_to_entrypoint()
                if turn.edits is not None:
                    kept_keys = overridden_keys if self._last_action is None else ()
                    app.update_state(turn.edits.apply(self._agent, app.state, kept_keys))
                outcome.obstacle = self._obstacle(app, turn)
                if outcome.obstacle is not None:
                    return
                outcome.last_turn, outcome.error, self._pause = index, None, None
                try:
                    feed_turn(self._agent, app, turn, self._final_halts, self._max_steps)
                except (Exception, SystemExit, asyncio.CancelledError) as error:
                    outcome.error = error
                self.check_running()
                self.records.end_turn()
                after_turn(TurnOutcome(turn, app.state, outcome.error, self._pause))
            # If the recorded turn failed too, its caller went on, and so does this one.
            if outcome.error is not None and turn.error is None:
                return

    def _obstacle(self, app: Application[Any], turn: RecordedTurn) -> str | None:
        """Return why the app cannot start `turn`, or None if it can."""
        if turn.ended_by == "caller" and not turn.steps:
            return None
        next_action = app.get_next_action()
        if next_action is None:
            return "has no next action, so it takes no more turns."
        if next_action.name in self._final_halts:
            return f"stopped before {next_action.name}."
        if missing := missing_inputs(next_action, turn):
            given = ", ".join(map(repr, turn.inputs.values)) or "no input"
            return (
                f"stopped before {next_action.name}, which needs the input {missing[0]!r}. "
                f"The recorded turn has {given}."
            )
        return None
