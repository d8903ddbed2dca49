"""This module holds the recorded values that a replay gives to the user's code.

A span shows a value as plain JSON, with a table of the types that JSON cannot express, and may
have truncated or redacted parts of it. A checkpoint stores the value exactly, in its own format.
A `RecordedValue` holds either form. From it, a replay rebuilds the live Python object that the
action had.

A list that grows from step to step, such as a chat history, would take quadratic time if each step
rebuilt all of it. So the values of such a list share a `GrowingList`, which keeps what it rebuilds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from burr_core.serde.plain import as_plain
from burr_core.serde.type_names import FIELD, UNKNOWN
from burr_core.state.copies import own_copy
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup, rebuild_value
from burr_otel.history.reused_copies import ReusedCopy
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValue
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import Types
from burr_otel.shown_values import Shown, shown

_Entry = TypeVar("_Entry")


class _Sentinel(Enum):  # Unlike a plain object, a member of an enum survives pickling.
    WHOLLY_UNKNOWN = auto()


WHOLLY_UNKNOWN: Any = _Sentinel.WHOLLY_UNKNOWN
"""The `plain` of a key whose value is not known at all."""


@dataclass(eq=False)
class RecordedValue:
    """The recorded value of one state key or one input.

    Its data never changes, so the steps that leave the key alone share one `RecordedValue`.
    """

    key: str
    plain: Any
    """The value as JSON data, from a span or from a checkpoint."""
    types: Types = field(default_factory=dict)
    """The names of the types that JSON cannot express, by JSON pointer within the value."""
    gaps: dict[str, Gap] = field(default_factory=dict)
    """The gap at each place that is not known, by JSON pointer within the value."""
    _cached_live: Any = WHOLLY_UNKNOWN
    _cached_view: Shown | None = None
    _growing: GrowingList | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the data, since the cached live value may be of any class."""
        return RecordedValue, (self.key, self.plain, self.types, self.gaps)

    @classmethod
    def from_checkpoint(cls, key: str, data: Any) -> RecordedValue:
        """Return the value of a key that a checkpoint stores as `data`."""
        return cls(key, data, {"": FIELD})

    @property
    def is_from_checkpoint(self) -> bool:
        """Whether `plain` is in the format of a checkpoint, and not in that of a span."""
        return self.types.get("") == FIELD

    def with_unknown_types_as_gaps(self, kind: GapKind) -> RecordedValue:
        """Turn each type that is `unknown` into a gap of this kind, and return this value."""
        for pointer, type_name in list(self.types.items()):
            if type_name.startswith(UNKNOWN):
                gap = Gap.of_key(kind, self.key).for_unknown_type(type_name)
                self.gaps.setdefault(pointer, gap)
                del self.types[pointer]
        return self

    @property
    def length(self) -> int:
        """The number of items, if the value is a list."""
        return len(self.plain)

    def extended(self, added: RecordedValue) -> RecordedValue:
        """Return this plain list with the items of the list `added` appended to it."""
        if self._growing is None or self._growing.length != self.length:
            self._growing = GrowingList(self.with_gaps(self.gaps))
        self._growing.add_part(added)
        return _ExtendedValue(self._growing, self.gaps | _moved_by(self.length, added.gaps))

    def items_added_since(self, earlier: RecordedValue) -> RecordedValue | None:
        """Return the list from which `earlier.extended` made this value, if it did so."""
        if self._growing is None or self._growing is not earlier._growing:
            return None
        return self._growing.part_between(earlier.length, self.length)

    def with_gaps(self, gaps: dict[str, Gap]) -> RecordedValue:
        """Return this value with other gaps."""
        caches = self._cached_live, self._cached_view
        return RecordedValue(self.key, self.plain, self.types, gaps, *caches)

    def growing_list(self, classes: ClassLookup) -> GrowingList | None:
        """Return the `GrowingList`, if this value has one and it can be rebuilt part by part."""
        if self._growing is None or classes.has_field_deserializer(self.key):
            return None
        return self._growing if self._growing.rebuild(self.length, classes) else None

    def live(self, classes: ClassLookup) -> Any:
        """Return the value as the action had it, with an `UnknownValue` at each gap.

        Every call returns the same object, so copy it before user code gets it. If the value cannot
        be rebuilt, all of it becomes one gap.
        """
        if self._cached_live is WHOLLY_UNKNOWN:
            self._cached_live = self._rebuild(classes)
        return self._cached_live

    def _rebuild(self, classes: ClassLookup) -> Any:
        if growing := self.growing_list(classes):
            return growing.live_items[: self.length]
        try:
            return rebuild_value(self.plain, self.types, classes, self.gaps, self.key)
        except CannotRebuildError as error:
            self.gaps = {"": Gap.of_key(GapKind.KEY_NOT_REBUILT, self.key, inner=error.gap)}
            return UnknownValue(self.gaps[""])

    def first_gap(self, classes: ClassLookup) -> Gap | None:
        """Return the first gap in what `live` gives, or None if that is exact."""
        self.live(classes)
        return next(iter(self.gaps.values()), None)

    def incomparable_places(self) -> dict[str, Gap]:
        """Return the gaps, except at long bytes, which are compared by length and checksum."""
        if not self.gaps:
            return {}
        checksummed = {
            pointer
            for pointer, text in texts_in(self.plain)
            if self.types.get(pointer) in ("bytes", "bytearray")
            and markers.BYTES_CHECKSUM.fullmatch(text)
        }
        return {pointer: gap for pointer, gap in self.gaps.items() if pointer not in checksummed}

    def as_shown_now(self, classes: ClassLookup) -> Shown:
        """Return the value as a span would show it with the current code.

        That can differ from the recording, since a class may have gained a field. A value with a
        gap cannot be rebuilt and shown again, so its recorded data is returned.
        """
        if self.types and self.first_gap(classes) is None:
            if self._cached_view is None:
                self._cached_view = self._show(classes)
            return self._cached_view
        if self.is_from_checkpoint:
            return Shown(as_plain(self.plain), {}, False)
        return self.as_recorded

    def _show(self, classes: ClassLookup) -> Shown:
        growing = self.growing_list(classes)
        view = growing.shown_up_to(self.length, classes) if growing else None
        return view or shown(self.live(classes), self.key)

    @property
    def as_recorded(self) -> Shown:
        """The value as it was recorded, without being rebuilt."""
        return Shown(self.plain, self.types, not self.gaps)


class _ExtendedValue(RecordedValue):
    """The value that a `GrowingList` has now. Its parts are joined only if that is needed."""

    def __init__(self, growing: GrowingList, gaps: dict[str, Gap]) -> None:
        self.key = growing.first_part.key
        self.gaps = gaps
        self._growing: GrowingList = growing
        self._length = growing.length

    @property
    def length(self) -> int:
        return self._length

    @property
    def is_from_checkpoint(self) -> bool:
        return self._growing.first_part.is_from_checkpoint

    @cached_property
    def plain(self) -> Any:
        return self._growing.recorded.items[: self._length]

    @cached_property
    def types(self) -> Types:  # type: ignore[override]
        if self.is_from_checkpoint:
            return {"": FIELD}
        return self._growing.recorded.types_up_to(self._length)


class _JoinedParts:
    """The JSON data of a list's parts, joined into one list with one table of types."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self.is_whole_up_to = {0: True}
        self._types: Types = {}
        self._type_counts = {0: 0}

    def add(self, part: Shown) -> None:
        start = len(self.items)
        self.items += part.plain
        self._types |= _moved_by(start, part.types)
        self._type_counts[len(self.items)] = len(self._types)
        self.is_whole_up_to[len(self.items)] = part.is_whole and self.is_whole_up_to[start]

    def types_up_to(self, length: int) -> Types:
        types = self._types.copy()
        while len(types) > self._type_counts[length]:
            types.popitem()
        return types


class GrowingList:
    """The parts of a list that steps have only appended to. Each part is itself a list.

    Attributes:
        first_part: The list before it grew.
        recorded: All the parts as they were recorded.
        live_items: The items of the parts that have been rebuilt so far.
        copy: The copy of those items that the user's code gets.
    """

    def __init__(self, first_part: RecordedValue) -> None:
        self.first_part = first_part
        self.recorded = _JoinedParts()
        self.live_items: list[Any] = []
        self.copy = ReusedCopy()
        self._parts_by_start: dict[int, RecordedValue] = {}
        self._shown = _JoinedParts()
        self.add_part(first_part)

    @property
    def length(self) -> int:
        """The number of items in all the parts."""
        return len(self.recorded.items)

    def add_part(self, part: RecordedValue) -> None:
        """Add a part at the end."""
        self._parts_by_start[self.length] = part
        types = {} if part.is_from_checkpoint else part.types
        self.recorded.add(part.as_recorded._replace(types=types))

    def part_between(self, start: int, end: int) -> RecordedValue | None:
        """Return the part that has exactly the items from index `start` to `end`, if any."""
        part = self._parts_by_start.get(start)
        return part if part and start + part.length == end else None

    def rebuild(self, length: int, classes: ClassLookup) -> bool:
        """Make `live_items` at least this long, and return whether that was possible."""
        while len(self.live_items) < length:
            part = self._parts_by_start[len(self.live_items)]
            items = part.live(classes)
            if type(items) is not list:
                return False
            self.live_items += items
        return True

    def copy_up_to(self, length: int, classes: ClassLookup) -> list[Any]:
        """Return the first `length` items for the user's code, which may edit them in place."""

        def copy_part(start: int) -> Any:
            # The part is rebuilt anew, since `own_copy` shares some objects, such as errors.
            part = self._parts_by_start[start]
            plain = own_copy({"": part.plain})[""]
            return RecordedValue(part.key, plain, part.types, part.gaps).live(classes)

        return self.copy.up_to(length, copy_part)

    def shown_up_to(self, length: int, classes: ClassLookup) -> Shown | None:
        """Return the first `length` items as a span would show them with the current code.

        The result is None if a part is too long for a span to show each of its items.
        """
        joined = self._shown
        while len(joined.items) < length:
            part = self._parts_by_start[len(joined.items)]
            view = part.as_shown_now(classes)
            if type(view.plain) is not list or len(view.plain) != part.length:
                return None
            joined.add(view)
        is_whole = joined.is_whole_up_to[length]
        return Shown(joined.items[:length], joined.types_up_to(length), is_whole)


def _moved_by(offset: int, table: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """Return a table by JSON pointers into a list, with `offset` added to each index."""
    moved = {}
    for pointer, entry in table.items():
        index, slash, rest = pointer[1:].partition("/")
        moved[f"/{int(index) + offset}{slash}{rest}"] = entry
    return moved


class RecordedValues(NamedTuple):
    """The recorded values of a state, or of a step's inputs, by key."""

    values: dict[str, RecordedValue]
    keys_gap: Gap | None = None
    """Why there may have been more keys than these."""

    def searchable_values(self, classes: ClassLookup) -> dict[str, Any]:
        """Return the values, to be searched for secrets. One with a gap is as it was recorded."""
        return {
            key: value.plain if value.first_gap(classes) else value.live(classes)
            for key, value in self.values.items()
        }

    @property
    def has_gaps(self) -> bool:
        return bool(self.keys_gap) or any(value.gaps for value in self.values.values())


def values_by_key(
    plain: Mapping[str, Any], types: Types, gaps: Mapping[str, Gap], prefix: str = ""
) -> dict[str, RecordedValue]:
    """Return a `RecordedValue` for each key of `plain`, with its share of the types and the gaps.

    Args:
        plain: A state or some inputs, as JSON data.
        types: The type names, by JSON pointer.
        gaps: The gaps, by JSON pointer. A key that has a gap gets a value even if `plain` lacks it.
        prefix: The pointer of `plain` itself. Types and gaps that are not below it are ignored.
    """
    values = {key: RecordedValue(key, item) for key, item in plain.items()}
    for key, pointer, type_name in _entries_by_key(types, prefix):
        if key in values:
            values[key].types[pointer] = type_name
    for key, pointer, gap in _entries_by_key(gaps, prefix):
        values.setdefault(key, RecordedValue(key, WHOLLY_UNKNOWN)).gaps[pointer] = gap
    return values


def _entries_by_key(table: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str, Any]]:
    """Yield each entry below `prefix` as its key, its pointer within that key, and its value."""
    for full_pointer, entry in table.items():
        if full_pointer.startswith(prefix + "/"):
            pointer = full_pointer.removeprefix(prefix)
            key = pointer_keys(pointer)[0]
            yield key, pointer.removeprefix(pointer_step(key)), entry


def texts_in(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in JSON data with its pointer, and each key with that of its dict."""
    if type(value) is str:
        yield pointer, value
    elif type(value) is list:
        for index, item in enumerate(value):
            if type(item) in (str, list, dict):  # This keeps a long list of numbers fast.
                yield from texts_in(item, f"{pointer}/{index}")
    elif type(value) is dict:
        for key, item in value.items():
            yield pointer, key
            yield from texts_in(item, pointer + pointer_step(key))
