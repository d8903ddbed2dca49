"""Answers the external calls of a replayed step from the step's record.

An external call is a call of a function that is marked `@trace(external=True)`. A replay never
makes one. It finds the recorded call with the same function and arguments, and gives its answer.
A call that matches no record is a difference, and one whose record is incomplete is a gap.
"""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from burr_core import ApplicationContext
from burr_core.visibility.external import ExternalCall
from burr_otel.history.call_answers import CallAnswer, CallRecord, has_excluded_value
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.unknown_values import (
    CannotRebuildError,
    UnknownValueUsed,
    shows_unknown_value,
)
from burr_otel.notation.types import ungrouped
from burr_otel.replay import matchers
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import shown_arguments, shown_arguments_like

# How many iterations of the event loop an async call waits for the calls that ended before it.
# The wait has a limit because the current code may no longer make those calls.
_MAX_LOOP_ITERATIONS = 200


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
    """The stub that is called in place of every external function while one step is replayed.

    A call gets the first unused record with its function and arguments, so the order of the calls
    does not matter. What goes wrong is also listed here, because the action may catch the error.

    Args:
        records: The step's recorded calls.
        records_gap: Why the step may have made more calls than these, or None.
        classes: How to find the user's classes when an answer is rebuilt.
        accepts_new_arguments: If True, a call with other arguments gets the answer of the most
            similar record, and that record is updated with the new arguments.
    """

    def __init__(
        self,
        records: list[CallRecord],
        records_gap: Gap | None,
        classes: ClassLookup,
        accepts_new_arguments: bool = False,
    ) -> None:
        self.differences: list[Difference] = []
        self.gaps: list[Gap] = []
        self.raised_errors: list[BaseException] = []
        """The recorded errors that were raised again as answers."""
        self._records = records
        self._records_gap = records_gap
        self._classes = classes
        self._accepts_new_arguments = accepts_new_arguments
        self._unused = dict(enumerate(records))
        self._answered_indexes: set[int] = set()
        self._lock = threading.Lock()

    def used_records(self) -> list[CallRecord]:
        """Return the records of the calls that the action has made."""
        return [record for index, record in enumerate(self._records) if index not in self._unused]

    def missing_calls(self) -> list[Difference]:
        """Return a difference for each function that was called less often than in the record."""
        function_names = dict.fromkeys(
            record["function"] for record in self._unused.values() if _must_be_made(record)
        )
        return [
            Difference("call", f"makes fewer calls of {name}()", function=name)
            for name in function_names
        ]

    def __call__(self, call: ExternalCall) -> Any:
        """Answer one call, with a coroutine or a generator if its function would give one.

        Raises:
            NoRecordedAnswer: No record matches the call.
            UnknownValueUsed: The record is too incomplete to match the call, or to answer it.
        """
        try:
            if ApplicationContext.get() is None:
                refuse_call(call)
            with self._lock:
                index = self._claim(call.name, call.arguments or {})
        except UnknownValueUsed as unknown:
            self.gaps.append(unknown.gap)
            raise
        function = call.function
        answer = CallAnswer(self._records[index], function, self._classes)
        if inspect.isasyncgenfunction(function):
            return self._yield_items_async(index, answer)
        if inspect.iscoroutinefunction(function):
            return self._finish_in_recorded_order(index, answer)
        self._answered_indexes.add(index)
        if inspect.isgeneratorfunction(function):
            return self._yield_items(index, answer)
        return self._finish(index, answer)

    def _claim(self, name: str, live_arguments: dict[str, Any]) -> int:
        """Mark the record for this call as used, and return its index."""
        candidates = {
            index: record for index, record in self._unused.items() if record["function"] == name
        }
        arguments = shown_arguments(live_arguments)
        index = _first_match(candidates, lambda recorded: arguments)
        if index is None:  # The record may only describe an object that we can show now.
            index = _first_match(
                candidates, lambda recorded: shown_arguments_like(recorded, live_arguments)
            )
        if index is None:
            index = self._handle_unmatched_call(name, arguments, candidates)
            candidates[index]["arguments"] = arguments
        del self._unused[index]
        return index

    def _handle_unmatched_call(
        self, name: str, arguments: dict[str, Any], candidates: dict[int, CallRecord]
    ) -> int:
        """Return the index of the most similar record if new arguments are accepted, else raise."""
        # The mismatch proves nothing unless both the record and the call are fully known.
        if self._records_gap:
            raise UnknownValueUsed(self._records_gap)
        for record in candidates.values():
            if gap := _excluded_argument(record) or _unknown_argument(record):
                raise UnknownValueUsed(gap)
        if shows_unknown_value(arguments):
            raise UnknownValueUsed(Gap(GapKind.CALL_GIVEN_UNKNOWN_VALUE, name=name))

        if not candidates:
            subject = f"makes a call of {name}() that was not recorded"
            self.differences.append(Difference("call", subject, function=name))
            raise NoRecordedAnswer
        changes = {
            index: matchers.differences_beyond_secrets(record["arguments"], arguments)
            for index, record in candidates.items()
        }
        most_similar = min(changes, key=lambda index: len(changes[index]))
        if self._accepts_new_arguments:
            return most_similar
        for operation in changes[most_similar]:
            self.differences.append(Difference("call", operation["path"], operation, name))
        raise NoRecordedAnswer

    def _finish(self, index: int, answer: CallAnswer) -> Any:
        """Return what the recorded call returned, or raise what it raised."""
        try:
            if answer.has_returned:
                return answer.return_value()
            error = answer.error()
        except CannotRebuildError as inexact:
            raise self._report_gap(index, inexact.gap) from None
        self.raised_errors.append(error)
        raise error

    async def _finish_in_recorded_order(self, index: int, answer: CallAnswer) -> Any:
        """Finish an async call after the calls that overlapped it and ended before it."""
        earlier_indexes = self._indexes_that_ended_before(self._records[index])
        if earlier_indexes:
            for _ in range(_MAX_LOOP_ITERATIONS):
                is_next = earlier_indexes <= self._answered_indexes
                await asyncio.sleep(0)  # Even then, the earlier callers get to go on first.
                if is_next:
                    break
        self._answered_indexes.add(index)
        return self._finish(index, answer)

    def _indexes_that_ended_before(self, record: CallRecord) -> set[int]:
        if "ended" not in record:  # Only calls that overlapped have their order recorded.
            return set()
        return {
            index
            for index, other in enumerate(self._records)
            if other.get("step") == record.get("step") and other.get("ended", 0) < record["ended"]
        }

    def _yield_items(self, index: int, answer: CallAnswer) -> Generator[Any, Any, Any]:
        for position in range(answer.item_count):
            try:
                item = answer.item(position)
            except CannotRebuildError as inexact:
                raise self._report_gap(index, inexact.gap) from None
            sent_value = yield item
            if sent_value is not None:
                raise self._report_gap(index, Gap(GapKind.VALUE_SENT_TO_GENERATOR))
        return self._finish(index, answer)

    async def _yield_items_async(self, index: int, answer: CallAnswer) -> AsyncIterator[Any]:
        for item in self._yield_items(index, answer):
            yield item

    def _report_gap(self, index: int, gap: Gap) -> UnknownValueUsed:
        """Add a gap about the record at `index` to `gaps`, and return the error to raise."""
        gap = gap._replace(name=self._records[index]["function"])
        self.gaps.append(gap)
        return UnknownValueUsed(gap)


def _first_match(candidates: dict[int, CallRecord], show_call: Callable[[Any], Any]) -> int | None:
    """Return the index of the first record whose arguments match what `show_call` gives for them.

    Raises:
        UnknownValueUsed: That record's arguments are not fully known, so the match proves nothing.
    """
    for index, record in candidates.items():
        if matchers.matches(record["arguments"], show_call(record["arguments"])):
            if gap := _unknown_argument(record):
                raise UnknownValueUsed(gap)
            return index
    return None


def _must_be_made(record: CallRecord) -> bool:
    """Return False for a call that never finished, or that an earlier attempt of the step made."""
    has_answer = "returned" in record or "raised" in record or "yielded" in record
    return has_answer and not record.get("spare")


def _unknown_argument(record: CallRecord) -> Gap | None:
    type_name = ungrouped(record.get("types", {})).get("/arguments")
    if not type_name:
        return None
    return Gap(GapKind.ARGUMENT_UNKNOWN, name=record["function"]).for_unknown_type(type_name)


def _excluded_argument(record: CallRecord) -> Gap | None:
    if not has_excluded_value(record["arguments"]):
        return None
    return Gap(GapKind.ARGUMENT_UNKNOWN, cause=GapCause.EXCLUDED, name=record["function"])
