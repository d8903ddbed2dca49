"""Answers the external calls of a replayed step from the step's record.

An external call is a call of a `@trace(external=True)` function, a model call, or another recorded
HTTP request. A replay never makes one. It finds the recorded call that matches, and gives its
answer. A call that matches no record is a difference, and one whose record is incomplete is a gap.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncIterator, Generator, Iterator
from contextvars import ContextVar
from typing import Any

from burr_core import ApplicationContext
from burr_core.visibility.external import ExternalCall, stub_external_calls
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.replay.argument_edits import repeat_edits
from burr_otel.replay.branches import current_branch
from burr_otel.replay.call_matcher import CallMatcher, Claim
from burr_otel.replay.call_order import CallOrder, order_difference, renumbered
from burr_otel.replay.guard.stops import current_owner
from burr_otel.replay.matchers import ValueMatcher
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.verdicts import Difference

# The recorder finds a call's step through the context, so a call without it was never recorded.
_answers_of_context: ContextVar[RecordedAnswers | None] = ContextVar(
    "burr_otel_recorded_answers", default=None
)


class NoRecordedAnswer(BaseException):
    """Ends an action that makes a call which matches no record.

    This is a `BaseException`, so that a user's `except Exception` cannot hide it.
    """


def refuse_call(call: ExternalCall) -> Any:
    """Refuse a call of a marked function that is made outside any action, as in a condition."""
    if call.kind != "function":  # The guard decides about an HTTP request.
        return call.make()
    raise UnknownValueUsed(Gap(GapKind.CALL_OUTSIDE_ACTION, name=call.name))


class RecordedAnswers:
    """The stub that answers every external call while one step is replayed.

    What goes wrong is also listed here, because the action may catch the error.

    Args:
        recording: The step.
        classes: How to find the user's classes when an answer is rebuilt.
        values: Compares the arguments, and later the step's outcome.
        order: Checks the order of the calls, and holds each back until its turn.
        get_settings: Gives the rules of the app's hook.
        accepts_new_arguments: If True, calls may come in any order, and one with other arguments
            gets the answer of the most similar record.
    """

    def __init__(
        self,
        recording: Recording,
        classes: ClassLookup,
        values: ValueMatcher,
        order: CallOrder,
        get_settings: LazySettings,
        accepts_new_arguments: bool = False,
    ) -> None:
        self.differences: list[Difference] = []
        self.gaps: list[Gap] = []
        """Why a call got no answer."""
        self.raised_errors: list[BaseException] = []
        """The recorded errors that were raised again as answers."""
        self._recording = recording
        self._values = values
        self._accepts_new_arguments = accepts_new_arguments
        self._matcher = CallMatcher(recording.calls, classes, values, get_settings)
        self._order = order
        self._accepted_records: dict[int, CallRecord] = {}
        """Each record that was used, as a case should have it from now on, in the order of use."""
        self._is_reordered = False
        self._has_guessed = False

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        """Answer the external calls of the whole process during the block, which runs the step."""
        token = _answers_of_context.set(self)
        try:
            with stub_external_calls(self):
                yield
        finally:
            _answers_of_context.reset(token)

    @property
    def may_have_mixed_up_calls(self) -> bool:
        """Whether concurrent calls may have got their answers in another way than they did then."""
        if self._is_reordered:  # The code has put them in another order.
            return False
        return self._order.was_not_repeated or self._has_guessed

    def accepted_records(self) -> list[CallRecord]:
        """Return the records of the calls that were made, with their current arguments."""
        records = list(self._recording.calls)
        for position, record in self._accepted_records.items():
            records[position] = record
        return renumbered(records, list(self._accepted_records), self._is_reordered)

    def missing_calls(self) -> list[Difference]:
        """Return a difference for each function that was called less often than in the record."""
        return self._matcher.missing_calls()

    def __call__(self, call: ExternalCall) -> Any:
        """Answer one call, with a coroutine or a generator if its function would give one.

        Raises:
            NoRecordedAnswer: No record matches the call, or it comes in another order.
            UnknownValueUsed: The record is too incomplete to match the call, or to answer it.
        """
        if call.kind == "request" and not self._records_request():
            return call.make()  # The guard decides about it, as about any other side effect.
        with self._noting_gaps(), self._matcher.lock:
            claim = self._claim(call)
            self._check_order(claim)
        if inspect.isasyncgenfunction(call.function):
            return self._yield_items_async(claim)
        if inspect.iscoroutinefunction(call.function):
            return self._finish_async(claim)
        if inspect.isgeneratorfunction(call.function):
            return self._yield_items(claim)
        self._order.wait_for_turn(claim.position)
        return self._finish(claim, may_edit=self._order.is_alone())

    def _records_request(self) -> bool:
        """Return whether the hook would have recorded a request that the current code makes."""
        owner = current_owner()
        is_telemetry = owner is not None and owner.is_telemetry
        is_in_step = _answers_of_context.get() is self and not is_telemetry
        return is_in_step and self._recording.record_calls == "http"

    @contextlib.contextmanager
    def _noting_gaps(self) -> Iterator[None]:
        try:
            yield
        except UnknownValueUsed as unknown:
            self.gaps.append(unknown.gap)
            raise

    def _claim(self, call: ExternalCall) -> Claim:
        # Only `burr_core` records the calls of marked functions, but every host's model calls are.
        if call.kind == "function":
            is_in_step = ApplicationContext.get() is not None
        else:
            is_in_step = _answers_of_context.get() is self
        if not is_in_step:
            raise UnknownValueUsed(Gap(GapKind.CALL_OUTSIDE_ACTION, name=call.name))

        is_racing = current_branch().is_racing and not self._has_guessed
        has_choice = is_racing and self._matcher.has_different_matches(call)
        claim = self._matcher.claim(call) or self._claim_for_unmatched_call(call)
        self._has_guessed |= has_choice and not self._order.is_alone()
        if self._accepts_new_arguments:
            self._accepted_records[claim.position] = claim.record_for_case()
        return claim

    def _claim_for_unmatched_call(self, call: ExternalCall) -> Claim:
        """Take the most similar record if new arguments are accepted. Otherwise raise."""
        recording = self._recording
        # After an earlier gap, the action has gone on without the answer of that call.
        calls_gap = self.gaps[0] if self.gaps else recording.calls_gap
        if gap := self._matcher.reason_not_to_compare(call, recording.record_calls, calls_gap):
            raise UnknownValueUsed(gap)
        position, differences = self._matcher.most_similar(call)
        if self._accepts_new_arguments and position is not None:
            return self._matcher.take(position, call)
        self.differences += differences
        raise NoRecordedAnswer

    def _check_order(self, claim: Claim) -> None:
        overtaker = self._order.begin(claim.position)
        if overtaker is None:
            return
        self._is_reordered = True
        if self._accepts_new_arguments:
            return
        first, second = overtaker["function"], claim.call.name
        if "began" not in claim.record:
            self._values.gaps.append(Gap(GapKind.CALL_ORDER_NOT_RECORDED, name=second))
            return
        self.differences.append(order_difference(first, second))
        raise NoRecordedAnswer

    def _finish(self, claim: Claim, may_edit: bool) -> Any:
        """Repeat the call's edits, and then return what it returned or raise what it raised."""
        try:
            with self._noting_gaps(), self._matcher.lock:
                repeat_edits(claim, self._values, may_edit)
                result = claim.result()
            if claim.call.kind == "function":
                return result
            return result | {"read_on": lambda: self._refuse_to_read_on(claim.call)}
        except Exception as error:
            self.raised_errors.append(error)
            raise
        finally:
            self._order.finish(claim.position)

    def _refuse_to_read_on(self, call: ExternalCall) -> None:
        """End an action that reads more of a response than it did when it was recorded."""
        with self._noting_gaps():
            raise UnknownValueUsed(Gap(GapKind.CALL_UNFINISHED, name=call.name))

    async def _finish_async(self, claim: Claim) -> Any:
        try:
            await self._order.await_turn(claim.position)
            return self._finish(claim, may_edit=self._order.is_alone())
        finally:
            self._order.finish(claim.position)  # The task may have been cancelled.

    def _yield_items(self, claim: Claim) -> Generator[Any, Any, Any]:
        try:
            with self._noting_gaps():
                yield from claim.items()
            self._order.wait_for_turn(claim.position)
            return self._finish(claim, may_edit=False)
        finally:
            self._order.finish(claim.position)  # The caller may have left it early.

    async def _yield_items_async(self, claim: Claim) -> AsyncIterator[Any]:
        try:
            with self._noting_gaps():
                for item in claim.items():
                    yield item
            await self._order.await_turn(claim.position)
            self._finish(claim, may_edit=False)
        finally:
            self._order.finish(claim.position)
