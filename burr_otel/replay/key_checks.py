"""Compares the recorded value of one state key with the value that the current code gave it.

Values are compared as spans show them, together with their types and the order of their keys.
`matchers.py` says what may differ and still match.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.type_names import UNKNOWN, TypeName
from burr_otel.analysis.compare import differences
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValue
from burr_otel.notation.text import dumps, pointer_step
from burr_otel.replay.matchers import ValueMatcher, is_identical, reordered_dicts
from burr_otel.replay.verdicts import Difference, without_indexes
from burr_otel.shown_values import Shown

_RECORD_KINDS = "record", "model", "error"


class KeyComparison:
    """Compares the keys of one state.

    Args:
        classes: How to find the user's classes.
        values: Compares the plain values.
        live_state: The current state, for what spans do not show of it.
        gaps: The list to which the reasons are added why something could not be compared.
    """

    def __init__(
        self,
        classes: ClassLookup,
        values: ValueMatcher,
        live_state: Mapping[str, Any],
        gaps: list[Gap],
    ) -> None:
        self._classes = classes
        self._values = values
        self._live_state = live_state
        self._gaps = gaps

    def compare(
        self,
        kind: Literal["state", "result"],
        key: str,
        value: RecordedValue | None,
        current: Shown | None,
    ) -> Iterator[Difference]:
        """Compare a key's recorded `value` with its `current` one. None means that it is absent."""
        if value and current and _is_exactly_as_recorded(value, current):
            self._gaps += value.incomparable_places().values()
            return
        recorded = value.as_shown_now(self._classes) if value else None
        gaps = value.incomparable_places() if value else {}
        self._gaps += gaps.values()
        if "" in gaps:  # The whole value is unknown.
            return
        key_pointer = pointer_step(key)
        gap_pointers = [key_pointer + pointer for pointer in gaps]
        old = {} if recorded is None else {key: recorded.plain}
        new = self._values.aligned(old, {} if current is None else {key: current.plain})
        operations = [
            operation
            for operation in differences(old, new)
            if not _overlaps_any(operation["path"], gap_pointers)
        ]
        for operation in operations:
            path = operation["path"]
            if kind == "result":
                path = path.removeprefix(key_pointer)
            yield Difference(kind, path, operation | {"path": path})
        if operations or gaps or value is None or recorded is None or current is None:
            return
        # The two look the same, so compare what their JSON does not show.
        current_types = self._values.aligned(recorded.types, current.types)
        yield from _compare_types(key_pointer, recorded, current._replace(types=current_types))
        for pointer in reordered_dicts(old[key], new[key]):
            # The result's own keys are like the state's, and an object's fields have no order.
            is_record = TypeName.parse(current_types.get(pointer, "dict")).kind in _RECORD_KINDS
            if not is_record and (kind == "state" or pointer):
                place = (key_pointer if kind == "state" else "result") + pointer
                subject = f"{place} has its keys in another order"
                yield Difference(kind, subject, pattern=f"{without_indexes(place)} order")
        if value.is_from_checkpoint and (_is_shown_in_part(recorded) or _is_shown_in_part(current)):
            yield from self._compare_stored_forms(key, value)

    def _compare_stored_forms(self, key: str, value: RecordedValue) -> Iterator[Difference]:
        """Compare a key as checkpoints hold it, which includes a private field, for example."""
        recorded = value.live(self._classes)
        current = self._live_state.get(key)
        try:
            recorded_json = dumps(serde.serialize_field(key, recorded))
            current_json = dumps(serde.serialize_field(key, current))
        except SerdeError as error:
            self._gaps.append(Gap.of_key(GapKind.KEY_NOT_COMPARABLE, key, detail=str(error)))
            return
        if not self._values.matches(json.loads(recorded_json), json.loads(current_json)):
            yield Difference("state", f"{pointer_step(key)} differs where spans do not show it")


def _is_exactly_as_recorded(value: RecordedValue, current: Shown) -> bool:
    # The second test is needed because `==` takes 1 for 1.0, and ignores the order of keys.
    return current == value.as_recorded and is_identical(value.plain, current.plain)


def _overlaps_any(path: str, pointers: Collection[str]) -> bool:
    """Return whether an operation's `path` is at, inside or around one of the JSON `pointers`."""
    place = path.removesuffix("/-") + "/"  # An append counts as a change of the whole list.
    return any(
        place.startswith(pointer + "/") or (pointer + "/").startswith(place) for pointer in pointers
    )


def _is_shown_in_part(value: Shown) -> bool:
    return not value.is_whole or any(name.startswith(UNKNOWN) for name in value.types.values())


def _compare_types(key_pointer: str, recorded: Shown, current: Shown) -> Iterator[Difference]:
    """Yield a difference for the first place at which two values have different types."""
    for pointer in {**recorded.types, **current.types}:
        old_type = _describe_type(recorded, pointer)
        new_type = _describe_type(current, pointer)
        if old_type != new_type:
            subject = f"{key_pointer}{pointer} is {new_type}, where it was {old_type}"
            pattern = f"{without_indexes(key_pointer + pointer)} {new_type} {old_type}"
            yield Difference("type", subject, pattern=pattern)
            return


def _describe_type(value: Shown, pointer: str) -> str:
    if pointer not in value.types:
        return "plain"
    return f"a {TypeName.parse(value.types[pointer]).short}"
