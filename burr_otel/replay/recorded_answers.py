"""Answers a step's external calls from its record."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any

from burr_core import ApplicationContext
from burr_core.errors import SerdeError
from burr_core.state.copying import own_copy
from burr_core.visibility.external import name_of
from burr_otel.history import skip_remedies as remedies
from burr_otel.history.live_values import Classes, Inexact, classes_in, hints_of, rebuilt
from burr_otel.history.recorded_errors import rebuilt_error
from burr_otel.history.recorded_values import is_excluded, texts_in
from burr_otel.history.unknown_values import NotKnown, UnknownValue
from burr_otel.notation.text import dumps
from burr_otel.notation.types import UNKNOWN, TypeName, ungrouped
from burr_otel.replay import matchers
from burr_otel.replay.verdicts import Difference
from burr_otel.values import shown_arguments

Record = dict[str, Any]

_TURNS_WAITED = 200  # of the event loop, for the calls that ended earlier


class Diverged(BaseException):
    """Ends an action that makes a call with no recorded answer. `except Exception` lets it by."""


def refuse(function: Callable[..., Any], arguments: dict[str, Any] | None) -> Any:
    """The stand-in outside any action, as in a condition."""
    raise NotKnown(
        f"{name_of(function)}() is called where no call is recorded. {remedies.IN_CONTEXT}"
    )


class RecordedAnswers:
    """A call gets the first unused record with its function and arguments, so order is free.

    If it `accepts`, a call with other arguments gets the nearest record, which takes them over.
    """

    def __init__(
        self, calls: list[Record], doubt: str | None, classes: Classes, accepts: bool = False
    ) -> None:
        self._calls, self._calls_gap, self._classes, self._accepts = calls, doubt, classes, accepts
        self._unused, self._answered = dict(enumerate(calls)), set[int]()
        self._lock = threading.Lock()
        self.differences: list[Difference] = []
        self.gaps: list[str] = []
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
                number = self._take(name_of(function), shown_arguments(arguments or {}))
        except NotKnown as doubt:
            self.gaps.append(str(doubt))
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
        elif doubt := _unknown_in_arguments(own[number]):
            raise NotKnown(doubt)
        del self._unused[number]
        return number

    def _nearest(self, name: str, arguments: dict[str, Any], own: dict[int, Record]) -> int:
        if doubt := self._calls_gap or next(
            filter(None, map(_gap_in_arguments, own.values())), None
        ):
            raise NotKnown(doubt)
        if f"<{UnknownValue.__name__}>" in dumps(arguments):
            raise NotKnown(
                f"{name}() is given a value that is not known. {remedies.FROM_THE_DATABASE}"
            )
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


def _unknown_in_arguments(call: Record) -> str | None:
    name = ungrouped(call.get("types", {})).get("/arguments", "")
    what = f"An argument of {call['function']}()"
    return remedies.for_unknown_type(what, TypeName.parse(name).cls) if name else None


def _gap_in_arguments(call: Record) -> str | None:
    if any(is_excluded(text) for _, text in texts_in(call["arguments"])):
        return remedies.for_unknown_type(f"An argument of {call['function']}()", "excluded")
    return _unknown_in_arguments(call)


class _Answer:
    def __init__(
        self, call: Record, function: Callable[..., Any], classes: Classes, owner: RecordedAnswers
    ) -> None:
        self._call, self._function, self._classes, self._owner = call, function, classes, owner
        self._what = f"The answer of {call['function']}()"
        self._types: dict[str, dict[str, str]] = {}
        for pointer, name in ungrouped(call.get("types", {})).items():
            depth = 3 if pointer.startswith("/yielded/") else 2
            place = "/".join(pointer.split("/")[:depth])
            self._types.setdefault(place, {})[pointer.removeprefix(place)] = name

    def _give_up(self, reason: str) -> NotKnown:
        self._owner.gaps.append(reason)
        return NotKnown(reason)

    def _value(self, plain: Any, place: str) -> Any:
        types = self._types.get(place, {})
        for name in (name for name in types.values() if name.startswith(UNKNOWN)):
            raise self._give_up(remedies.for_unknown_type(self._what, TypeName.parse(name).cls))
        if any(is_excluded(text) for _, text in texts_in(plain)):
            raise self._give_up(remedies.for_unknown_type(self._what, "excluded"))
        plain = own_copy({"": plain})[""]
        try:
            return rebuilt(plain, types, self._classes)
        except Inexact:
            annotated = classes_in([hints_of(self._function).get("return")])
        try:
            return rebuilt(plain, types, annotated | dict(self._classes))
        except Inexact as error:
            raise self._give_up(f"{self._what} cannot be rebuilt: {error}") from None

    def end(self) -> Any:
        """Return what it returned, or raise what it raised."""
        if self._call.get("stored") is not None:
            return self._call["stored"]
        if "returned" in self._call:
            return self._value(self._call["returned"], "/returned")
        if "raised" not in self._call:
            raise self._give_up(f"{self._what} was not recorded. {remedies.UNFINISHED}")
        raised = self._value(self._call["raised"], "/raised")
        try:
            error = rebuilt_error(raised)
        except (SerdeError, TypeError, ValueError, LookupError, AttributeError, NotKnown):
            raise self._give_up(
                f"The error of {self._call['function']}(), {raised.get('type')}, cannot be made "
                "again. Raise a plainer one, or import its class if the agent's module does not."
            ) from None
        self._owner.raised.append(error)
        raise error

    def items(self) -> Generator[Any, Any, Any]:
        for index, item in enumerate(self._call.get("yielded", ())):
            if (yield self._value(item, f"/yielded/{index}")) is not None:
                raise self._give_up("What is sent to a generator is not recorded. Pass arguments.")
        return self.end()

    async def async_items(self) -> AsyncIterator[Any]:
        for item in self.items():
            yield item
