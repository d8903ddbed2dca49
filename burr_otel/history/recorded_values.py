"""Recorded values: what is shown of each, its types, and where it is not known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_core.serde.plain import as_plain
from burr_core.serde.type_names import FIELD, UNKNOWN
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import Classes, rebuilt
from burr_otel.history.unknown_values import Inexact, UnknownValue
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.types import Types
from burr_otel.shown_values import Shown, shown

ABSENT: Any = object()
"""The `plain` of a key whose value is not known at all."""


@dataclass(eq=False)
class Value:
    """One key's. It never changes, so the steps that leave the key alone share it."""

    key: str
    plain: Any
    types: Types = field(default_factory=dict)
    gaps: dict[str, Gap] = field(default_factory=dict)
    """The places in it that are not known, by their pointers within it."""
    _live: Any = ABSENT
    _viewed: Shown | None = None

    @classmethod
    def stored(cls, key: str, data: Any) -> Value:
        """From a checkpoint."""
        return cls(key, data, {"": FIELD})

    @property
    def is_stored(self) -> bool:
        """Whether `plain` is as a checkpoint holds it."""
        return self.types.get("") == FIELD

    def with_unknown_types_as_gaps(self, kind: GapKind) -> Value:
        """Turn each type that is `unknown` into a gap of this kind, and return this value."""
        for pointer, name in list(self.types.items()):
            if name.startswith(UNKNOWN):
                gap = Gap.of_key(kind, self.key).for_unknown_type(name)
                self.gaps.setdefault(pointer, gap)
                del self.types[pointer]
        return self

    def live(self, classes: Classes) -> Any:
        """Return the value as the action had it, with an `UnknownValue` at each gap.

        Every call returns the same object, so copy it before user code gets it.
        """
        if self._live is ABSENT:
            try:
                self._live = rebuilt(self.plain, self.types, classes, self.gaps, self.key)
            except Inexact as error:
                self.gaps = {"": Gap.of_key(GapKind.KEY_NOT_REBUILT, self.key, inner=error.gap)}
                self._live = UnknownValue(self.gaps[""])
        return self._live

    def first_gap(self, classes: Classes) -> Gap | None:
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

    def viewed(self, classes: Classes) -> Shown:
        """As a span would show it today, when its classes may have gained a field."""
        if self.types and self.first_gap(classes) is None:
            self._viewed = self._viewed or shown(self.live(classes), self.key)
            return self._viewed
        return Shown(as_plain(self.plain), {}, False) if self.is_stored else self.as_recorded

    @property
    def as_recorded(self) -> Shown:
        return Shown(self.plain, self.types, not self.gaps)


class Known(NamedTuple):
    """A state, or a step's inputs."""

    values: dict[str, Value]
    lacks_keys: Gap | None = None
    """Why it may have more keys than these."""

    def searchable_values(self, classes: Classes) -> dict[str, Any]:
        """Return the values, to be searched for secrets. One with a gap is as it was recorded."""
        values = self.values.items()
        return {
            key: one.plain if one.first_gap(classes) else one.live(classes) for key, one in values
        }

    @property
    def has_gaps(self) -> bool:
        return bool(self.lacks_keys) or any(value.gaps for value in self.values.values())


def split(
    plain: Mapping[str, Any], types: Types, gaps: Mapping[str, Gap], prefix: str = ""
) -> dict[str, Value]:
    """A value for each key, from tables whose pointers begin with `prefix` and the key."""
    values = {key: Value(key, item) for key, item in plain.items()}
    for table, name in ((types, "types"), (gaps, "gaps")):
        for pointer, entry in table.items():
            if pointer.startswith(prefix + "/"):
                key = pointer_keys(pointer := pointer.removeprefix(prefix))[0]
                if key in values or name == "gaps":
                    value = values.setdefault(key, Value(key, ABSENT))
                    getattr(value, name)[pointer.removeprefix(pointer_step(key))] = entry
    return values


def texts_in(value: Any, pointer: str = "") -> Iterator[tuple[str, str]]:
    """Each text and each key in plain JSON, with the pointer to it or to what has that key."""
    if type(value) is str:
        yield pointer, value
    elif type(value) is list:
        for index, item in enumerate(value):
            if type(item) in (str, list, dict):
                yield from texts_in(item, f"{pointer}/{index}")
    elif type(value) is dict:
        for key, item in value.items():
            yield pointer, key
            yield from texts_in(item, pointer + pointer_step(key))


def is_cut(text: str) -> bool:
    is_marker = markers.MORE.fullmatch(text) or markers.GAVE_WAY.fullmatch(text)
    return bool(is_marker or markers.CUT_TEXT.search(text[-64:]))
