"""This module holds the recorded values that a replay gives to the user's code.

A span shows a value as plain JSON, with a table of the types that JSON cannot express, and may
have truncated or redacted parts of it. A checkpoint stores the value exactly, in its own format.
A `RecordedValue` holds either form. From it, a replay rebuilds the live Python object that the
action had.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from burr_core.serde.plain import as_plain
from burr_core.serde.type_names import FIELD, UNKNOWN
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup, rebuild_value
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValue
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import Types
from burr_otel.shown_values import Shown, shown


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

    def live(self, classes: ClassLookup) -> Any:
        """Return the value as the action had it, with an `UnknownValue` at each gap.

        Every call returns the same object, so copy it before user code gets it. If the value cannot
        be rebuilt, all of it becomes one gap.
        """
        if self._cached_live is WHOLLY_UNKNOWN:
            try:
                self._cached_live = rebuild_value(
                    self.plain, self.types, classes, self.gaps, self.key
                )
            except CannotRebuildError as error:
                self.gaps = {"": Gap.of_key(GapKind.KEY_NOT_REBUILT, self.key, inner=error.gap)}
                self._cached_live = UnknownValue(self.gaps[""])
        return self._cached_live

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
                self._cached_view = shown(self.live(classes), self.key)
            return self._cached_view
        if self.is_from_checkpoint:
            return Shown(as_plain(self.plain), {}, False)
        return self.as_recorded

    @property
    def as_recorded(self) -> Shown:
        """The value as it was recorded, without being rebuilt."""
        return Shown(self.plain, self.types, not self.gaps)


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
