"""Answers a step's external calls from its record."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from burr_core import ApplicationContext
from burr_core.errors import SerdeError
from burr_core.serde.type_names import UNKNOWN
from burr_core.state.copies import own_copy
from burr_core.visibility.external import recorded_name
from burr_otel.history.gaps import Cause, Gap, GapKind
from burr_otel.history.live_values import Classes, classes_in, hints_of, rebuilt
from burr_otel.history.patches import is_excluded
from burr_otel.history.recorded_errors import rebuilt_error
from burr_otel.history.recorded_values import texts_in
from burr_otel.history.unknown_values import Inexact, NotKnown, shows_unknown_value
from burr_otel.notation.types import ungrouped
from burr_otel.replay import matchers
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import shown_arguments

Record = dict[str, Any]

_TURNS_WAITED = 200  # of the event loop, for the calls that ended earlier


class Diverged(BaseException):
    """Ends an action that makes a call with no recorded answer. `except Exception` lets it by."""


def refuse(function: Callable[..., Any], arguments: dict[str, Any] | None) -> Any:
    """Refuse an external call that is made outside any action, as in a condition."""
    raise NotKnown(Gap(GapKind.CALL_OUTSIDE_ACTION, name=recorded_name(function)))


class RecordedAnswers:
    """The recorded answers of one step, which replace its external functions during a replay.

    A call gets the first unused record with its function and arguments, so order is free.

    If it `accepts`, a call with other arguments gets the nearest record, which takes them over.
    """

    def __init__(
        self, calls: list[Record], calls_gap: Gap | None, classes: Classes, accepts: bool = False
    ) -> None:
        self._calls, self._calls_gap, self._classes, self._accepts = (
            calls,
            calls_gap,
            classes,
            accepts,
        )
        self._unused, self._answered = dict(enumerate(calls)), set[int]()
        self._lock = threading.Lock()
        self.differences: list[Difference] = []
        self.gaps: list[Gap] = []
        self.raised: list[BaseException] = []

    @property
    def made(self) -> list[Record]:
        return [call for number, call in enumerate(self._calls) if number not in self._unused]

    def not_made(self) -> list[Difference]:
        due = [call for call in self._unused.values() if not call.get("spare") and _has_end(call)]
        names = dict.fromkeys(call["function"] for call in due)
        return [Difference("call", f"makes fewer calls of {n}()", None, n) for n in names]

    def __call__(self, function: Callable[..., Any], arguments: dict[str, Any] | None) -> Any:
        try:
            if ApplicationContext.get() is None:
                refuse(function, arguments)
            with self._lock:
                number = self._take(recorded_name(function), shown_arguments(arguments or {}))
        except NotKnown as unknown:
            self.gaps.append(unknown.gap)
            raise
        answer = _Answer(self._calls[number], function, self._classes, self)
        if inspect.isasyncgenfunction(function):
            return answer.async_items()
        if inspect.iscoroutinefunction(function):
            return self._in_turn(number, answer)
        self._answered.add(number)
        return answer.items() if inspect.isgeneratorfunction(function) else answer.end()

    def _take(self, name: str, arguments: dict[str, Any]) -> int:
        own = {n: call for n, call in self._unused.items() if call["function"] == name}
        matches = (n for n, call in own.items() if matchers.may_be(call["arguments"], arguments))
        if (number := next(matches, None)) is None:
            number = self._nearest(name, arguments, own)
            own[number]["arguments"] = arguments
        elif gap := _unknown_in_arguments(own[number]):
            raise NotKnown(gap)
        del self._unused[number]
        return number

    def _nearest(self, name: str, arguments: dict[str, Any], own: dict[int, Record]) -> int:
        argument_gaps = filter(None, map(_gap_in_arguments, own.values()))
        if gap := self._calls_gap or next(argument_gaps, None):
            raise NotKnown(gap)
        if shows_unknown_value(arguments):
            raise NotKnown(Gap(GapKind.CALL_GIVEN_UNKNOWN_VALUE, name=name))
        if not own:
            words = f"makes a call of {name}() that was not recorded"
            self.differences.append(Difference("call", words, None, name))
            raise Diverged
        found = {n: matchers.changes(call["arguments"], arguments) for n, call in own.items()}
        number = min(found, key=lambda n: len(found[n]))
        if not self._accepts:
            self.differences += [Difference("call", op["path"], op, name) for op in found[number]]
            raise Diverged
        return number

    async def _in_turn(self, number: int, answer: _Answer) -> Any:
        """Calls that overlapped end in the order in which they did."""
        own = self._calls[number]
        earlier = {
            n
            for n, call in enumerate(self._calls if "ended" in own else ())
            if call.get("step") == own.get("step") and call.get("ended", 0) < own["ended"]
        }
        for _ in range(_TURNS_WAITED if earlier else 0):
            is_next = earlier <= self._answered
            await asyncio.sleep(0)
            if is_next:
                break
        self._answered.add(number)
        return answer.end()


def _has_end(call: Record) -> bool:
    return not call.keys().isdisjoint(("returned", "raised", "yielded"))


def _unknown_in_arguments(call: Record) -> Gap | None:
    type_name = ungrouped(call.get("types", {})).get("/arguments")
    if not type_name:
        return None
    return Gap(GapKind.ARGUMENT_UNKNOWN, name=call["function"]).for_unknown_type(type_name)


def _gap_in_arguments(call: Record) -> Gap | None:
    if any(is_excluded(text) for _, text in texts_in(call["arguments"])):
        return Gap(GapKind.ARGUMENT_UNKNOWN, cause=Cause.EXCLUDED, name=call["function"])
    return _unknown_in_arguments(call)


class _Answer:
    def __init__(
        self, call: Record, function: Callable[..., Any], classes: Classes, owner: RecordedAnswers
    ) -> None:
        self._call, self._function, self._classes, self._owner = call, function, classes, owner
        self._types: dict[str, dict[str, str]] = {}
        for pointer, name in ungrouped(call.get("types", {})).items():
            depth = 3 if pointer.startswith("/yielded/") else 2
            place = "/".join(pointer.split("/")[:depth])
            self._types.setdefault(place, {})[pointer.removeprefix(place)] = name

    def _give_up(self, gap: Gap) -> NotKnown:
        """Note a gap about this call, in case the action hides the error, and return the error."""
        gap = gap._replace(name=self._call["function"])
        self._owner.gaps.append(gap)
        return NotKnown(gap)

    def _value(self, plain: Any, place: str) -> Any:
        types = self._types.get(place, {})
        for name in (name for name in types.values() if name.startswith(UNKNOWN)):
            raise self._give_up(Gap(GapKind.ANSWER_UNKNOWN).for_unknown_type(name))
        if any(is_excluded(text) for _, text in texts_in(plain)):
            raise self._give_up(Gap(GapKind.ANSWER_UNKNOWN, cause=Cause.EXCLUDED))
        plain = own_copy({"": plain})[""]
        try:
            return rebuilt(plain, types, self._classes)
        except Inexact:
            annotated = classes_in([hints_of(self._function).get("return")])
        try:
            return rebuilt(plain, types, annotated | dict(self._classes))
        except Inexact as error:
            raise self._give_up(Gap(GapKind.ANSWER_NOT_REBUILT, inner=error.gap)) from None

    def end(self) -> Any:
        """Return what it returned, or raise what it raised."""
        if self._call.get("stored") is not None:
            return self._call["stored"]
        if "returned" in self._call:
            return self._value(self._call["returned"], "/returned")
        if "raised" not in self._call:
            raise self._give_up(Gap(GapKind.CALL_UNFINISHED))
        raised = self._value(self._call["raised"], "/raised")
        try:
            error = rebuilt_error(raised)
        except (SerdeError, TypeError, ValueError, LookupError, AttributeError, NotKnown):
            gap = Gap(GapKind.ERROR_NOT_REBUILT, detail=str(raised.get("type")))
            raise self._give_up(gap) from None
        self._owner.raised.append(error)
        raise error

    def items(self) -> Generator[Any, Any, Any]:
        for index, item in enumerate(self._call.get("yielded", ())):
            if (yield self._value(item, f"/yielded/{index}")) is not None:
                raise self._give_up(Gap(GapKind.VALUE_SENT_TO_GENERATOR))
        return self.end()

    async def async_items(self) -> AsyncIterator[Any]:
        for item in self.items():
            yield item
