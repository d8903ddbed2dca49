"""Rebuilds the answer of a recorded external call: what it returned, yielded or raised.

An external call is a call of a function that is marked `@trace(external=True)`, or an HTTP request.
Its record is one entry of `burr.calls`, with its answer as JSON and a table of the types in it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.type_names import UNKNOWN
from burr_core.state.copies import own_copy
from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup, annotations_of, classes_in, rebuild_value
from burr_otel.history.patches import is_exclusion_marker
from burr_otel.history.recorded_errors import rebuild_error
from burr_otel.history.recorded_values import texts_in
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.notation.types import Types, ungrouped

CallRecord = dict[str, Any]
"""One entry of `burr.calls`."""


class CallAnswer:
    """The answer in one call's record. Its methods raise `CannotRebuildError` if it is inexact.

    Args:
        record: The record of the call.
        function: The function as it is now. Its return annotation may name the answer's class.
        classes: How to find the user's classes.
    """

    def __init__(
        self, record: CallRecord, function: Callable[..., Any], classes: ClassLookup
    ) -> None:
        self._record = record
        self._function = function
        self._classes = classes
        self._types_by_part = _types_by_part(record)

    @property
    def item_count(self) -> int:
        """The number of items that the call yielded, if the function is a generator."""
        return len(self._record.get("yielded", ()))

    @property
    def has_returned(self) -> bool:
        """Whether the call returned. Otherwise it raised, or it never finished."""
        return self._record.get("stored") is not None or "returned" in self._record

    def item(self, index: int) -> Any:
        """Return one of the items that the call yielded."""
        return self._rebuild(self._record["yielded"][index], f"/yielded/{index}")

    def return_value(self) -> Any:
        """Return the value that the call returned."""
        answer = self._record.get("stored")  # A checkpoint has it without the redaction.
        if answer is None:
            answer = self._rebuild(self._record["returned"], "/returned")
        return answer

    def edited_argument(self, name: str) -> Any:
        """Return the value that an argument had after the call, which edited it in place."""
        return self._rebuild(self._record["edited"][name], f"/edited/{name}")

    def error(self) -> BaseException:
        """Return the exception that the call raised."""
        if "raised" not in self._record:
            raise CannotRebuildError(Gap(GapKind.CALL_UNFINISHED))
        raised = self._rebuild(self._record["raised"], "/raised")
        try:
            return rebuild_error(raised)
        except (SerdeError, TypeError, ValueError, LookupError, AttributeError, UnknownValueUsed):
            raise CannotRebuildError(
                Gap(GapKind.ERROR_NOT_REBUILT, detail=str(raised.get("type")))
            ) from None

    def _rebuild(self, plain: Any, part: str) -> Any:
        types = self._types_by_part.get(part, {})
        for type_name in types.values():
            if type_name.startswith(UNKNOWN):
                raise CannotRebuildError(Gap(GapKind.ANSWER_UNKNOWN).for_unknown_type(type_name))
        if has_excluded_value(plain):
            raise CannotRebuildError(Gap(GapKind.ANSWER_UNKNOWN, cause=GapCause.EXCLUDED))
        plain = own_copy({"": plain})[""]  # The action may edit its answer in place.
        try:
            return rebuild_value(plain, types, self._classes)
        except CannotRebuildError:
            # Annotations are slow to resolve, so the function's are consulted only now.
            return_classes = classes_in([annotations_of(self._function).get("return")])
        classes = self._classes._replace(annotated={**return_classes, **self._classes.annotated})
        try:
            return rebuild_value(plain, types, classes)
        except CannotRebuildError as error:
            raise CannotRebuildError(Gap(GapKind.ANSWER_NOT_REBUILT, inner=error.gap)) from None


def has_excluded_value(plain: Any) -> bool:
    """Return whether JSON data has the marker of a value that the hook's `exclude` left out."""
    return any(is_exclusion_marker(text) for _, text in texts_in(plain))


def _types_by_part(record: CallRecord) -> dict[str, Types]:
    """Split a record's types by its parts, such as `/returned` or `/yielded/0`."""
    types_by_part: dict[str, Types] = {}
    for pointer, type_name in ungrouped(record.get("types", {})).items():
        depth = 3 if pointer.startswith(("/yielded/", "/edited/")) else 2
        part = "/".join(pointer.split("/")[:depth])
        types_by_part.setdefault(part, {})[pointer.removeprefix(part)] = type_name
    return types_by_part
