"""Rebuilds states from patches, keeping track of each place that the spans do not give exactly."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.gaps import Cause, Gap, GapKind, StepRef
from burr_otel.history.patches import (
    UNKNOWN_EDIT,
    Operation,
    Path,
    Recorded,
    flaws,
    inexact_step,
    is_exact,
    texts,
)
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.splices import apply_splices
from burr_otel.notation.text import checksum, pointer_keys, pointer_step

ABSENT: Any = object()
"""What `StateBuilder.value_at` gives where the state has nothing."""


class RecordedStep(Protocol):
    """The part of `apps.Step` that a `StateBuilder` needs. That class documents each member."""

    gap_before: Gap | None

    @property
    def ref(self) -> StepRef: ...

    def __getitem__(self, attribute: str) -> Any: ...

    def document(self, attribute: str) -> tuple[Any, Cause | None]: ...

    def recorded(self) -> tuple[Recorded, Recorded]: ...

    def why_changes_are_missing(self, patches: tuple[Recorded, Recorded]) -> Cause | None: ...


class KnownState(NamedTuple):
    """A rebuilt state, with the gaps in it."""

    values: dict[str, Any]
    gaps: Mapping[str, Mapping[Path, Gap]]
    """By top-level key, the gap at each place that is not exact."""
    lacks_keys: Gap | None
    """Why keys may be missing altogether."""
    types: Mapping[str, str] = {}
    """The type name at each JSON pointer that is not plain JSON, if the types were tracked."""

    def as_data(self) -> tuple[Any, ...]:
        """Return this state as plain data, which the index can store."""
        gaps = {
            key: {place: gap.as_data() for place, gap in places.items()}
            for key, places in self.gaps.items()
        }
        return self.values, gaps, self.lacks_keys and self.lacks_keys.as_data(), dict(self.types)

    @classmethod
    def from_data(cls, data: tuple[Any, ...]) -> KnownState:
        """Return the state for which `as_data` gave `data`."""
        values, stored_gaps, lacks_keys, types = data
        gaps = {
            key: {place: Gap.from_data(gap) for place, gap in places.items()}
            for key, places in stored_gaps.items()
        }
        return cls(values, gaps, lacks_keys and Gap.from_data(lacks_keys), types)


class StateBuilder:
    """A state that is rebuilt by applying the patches of one step after another.

    A key whose value is unknown is left out. One with a truncated or hidden part keeps its marker.

    A gap belongs to one place. It moves with that place in a list, and ends when the place is
    replaced or removed.
    """

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.lacks_keys: Gap | None = None
        """Why keys may be missing altogether."""
        self._gaps: dict[Any, dict[Path, Gap]] = {}

    @property
    def inexact_keys(self) -> set[str]:
        """The top-level keys that are left out, or not exact."""
        return {key for key, places in self._gaps.items() if places}

    @property
    def gaps(self) -> list[Gap]:
        """The gaps that keep the state from being exact, each once."""
        gaps = (gap for places in self._gaps.values() for gap in places.values())
        return list(dict.fromkeys(filter(None, (self.lacks_keys, *gaps))))

    def advance(self, step: RecordedStep, complete: bool = False) -> list[list[Operation] | None]:
        """Apply the step's edits and its diff.

        With `complete` it returns them, with the whole values that the state before supplies.
        """
        return list(self.stages(step, complete))

    def stages(
        self, step: RecordedStep, complete: bool = False
    ) -> Iterator[list[Operation] | None]:
        """As `advance`, with a stop after the edits, at the state that the action got."""
        if step.gap_before:
            self._forget(step.gap_before)
        patches = self._patches(step)
        cause = step.why_changes_are_missing(patches)
        done = (
            patch.operations
            and [self._apply(op, step, patch.loss, complete) for op in patch.operations]
            for patch in patches
        )
        edits = next(done)
        if cause and edits != []:
            self._forget(Gap(GapKind.CHANGES_MISSING, step.ref, cause=cause))
        yield edits
        diff = next(done)
        if cause:
            if edits or edits is None or diff is None or step[names.OMITTED_KEYS]:
                self._forget(Gap(GapKind.CHANGES_MISSING, step.ref, cause=cause))
            else:
                for key in texts(step[names.CHANGED]):
                    self._leave_out(key, Gap(GapKind.KEY_CHANGES_MISSING, step.ref, cause=cause))
        yield diff

    def branched(self) -> StateBuilder:
        """A copy that can go its own way."""
        other = copy.copy(self)
        other.state = own_copy(self.state)
        other._gaps = {key: places.copy() for key, places in self._gaps.items()}
        return other

    def known(self) -> KnownState:
        """The state and its gaps, not copied."""
        return KnownState(self.state, self._gaps, self.lacks_keys)

    def value_at(self, keys: list[str]) -> Any:
        """The value that these keys lead to, or `ABSENT`."""
        return _item(*self._locate(keys)) if keys else self.state

    def gaps_at(self, keys: list[str]) -> list[Gap]:
        """Why the value that these keys lead to is not exact."""
        if self.lacks_keys and keys[0] not in self.state:
            return [self.lacks_keys]
        return [
            gap
            for place, gap in self._gaps.get(keys[0], {}).items()
            if list(map(str, place[: len(keys)])) == keys[: len(place)]
        ]

    def _patches(self, step: RecordedStep) -> tuple[Recorded, Recorded]:
        return step.recorded()

    def _forget(self, gap: Gap) -> None:
        self.state, self._gaps = {}, {}
        self.lacks_keys = Gap(GapKind.EARLIER_KEYS_UNKNOWN, inner=gap)

    def _leave_out(self, key: str, gap: Gap) -> None:
        self.state.pop(key, None)
        self._gaps[key] = {(key,): gap._replace(pointer=pointer_step(key))}

    def _apply(
        self, operation: Operation, step: RecordedStep, loss: Cause | None, complete: bool
    ) -> Operation:
        keys = pointer_keys(operation["path"])
        holder, path = self._locate(keys)
        old = ABSENT if operation["op"] == "add" else _item(holder, path)
        if is_spliced := "splices" in operation:
            _splice(operation, old)
        shown = copy.deepcopy(operation) if complete else operation
        if complete and old is not ABSENT and ("old" not in shown or self._is_known(path)):
            shown["old"] = old
        if not keys:
            whole = operation.get("value")
            self.state, self._gaps = whole if isinstance(whole, dict) else {}, {}
            self.lacks_keys = None
            self._note_change((), operation, False)
        elif is_spliced and operation["value"] == UNKNOWN_EDIT and not self._has_text(old, path):
            self._note_unapplied(keys, step)
            return shown
        elif _change(holder, path, operation):
            self._note_change(path, operation, type(holder) is list)
        else:
            self._note_unapplied(keys, step)
            return shown
        if not is_exact(operation):
            self._note_flaws(operation, path, step, loss)
        return shown

    def _locate(self, keys: list[str]) -> tuple[Any, Path]:
        """The container that holds a place, or None, and the place with numbers for indexes."""
        holder: Any = None
        path: Path = ()
        for key in keys:
            holder = _item(holder, path) if path else self.state
            if type(holder) is dict:
                path += (key,)
            elif type(holder) is list and (key == "-" or key.isdecimal()):
                path += (len(holder) if key == "-" else int(key),)
            else:
                return None, path
        return holder, path

    def _is_known(self, path: Path) -> bool:
        places = self._gaps.get(path[0], ())
        return not any(place[: len(path)] == path[: len(place)] for place in places)

    def _has_text(self, old: Any, path: Path) -> bool:
        """Whether an edit that fails is news, as against one of a text that is cut already."""
        return type(old) is str and (self._is_known(path) or HIDDEN in old)

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        """Move or drop the gaps about the place that has changed."""
        if not path or not (places := self._gaps.get(path[0])):
            return
        depth, kept = len(path) - 1, {}
        shift = {"add": 1, "remove": -1}.get(operation["op"], 0) if is_in_list else 0
        for place, gap in places.items():
            if place[: depth + 1] == path and shift != 1:
                continue
            if shift and len(place) > depth and place[:depth] == path[:depth]:
                index = int(place[depth])
                if index >= int(path[depth]):
                    place = (*place[:depth], index + shift, *place[depth + 1 :])
            kept[place] = gap
        self._gaps[path[0]] = kept

    def _note_flaws(
        self, operation: Operation, path: Path, step: RecordedStep, loss: Cause | None
    ) -> None:
        depth = inexact_step(operation)
        for below, cause in flaws(operation, loss):
            # Keys that are cut or hidden may collide, so the gap is about what holds them.
            place = (*path, *below) if depth is None else path[: max(depth, 1)]
            if place:
                gap = Gap(GapKind.KEY_INEXACT, step.ref, pointer_step(str(place[0])), cause)
                self._gaps.setdefault(place[0], {}).setdefault(place, gap)
            else:
                self.lacks_keys = Gap(GapKind.STATE_INEXACT, step.ref, cause=cause)

    def _note_unapplied(self, keys: list[str], step: RecordedStep) -> None:
        """A change to what is unknown anyway needs no gap of its own."""
        places = self._gaps.get(keys[0], ())
        if any(list(map(str, place)) == keys[: len(place)] for place in places):
            return
        if keys[0] in self.state or self.lacks_keys is None:
            self._leave_out(keys[0], Gap(GapKind.KEY_CHANGE_DOES_NOT_APPLY, step.ref))


def _item(holder: Any, path: Path) -> Any:
    try:
        return holder[path[-1]]
    except (LookupError, TypeError):
        return ABSENT


def _splice(operation: Operation, old: Any) -> None:
    """Turn an edit of a text into its new value, if the result has the right checksum."""
    splices, expected = operation.pop("splices"), operation.pop("crc32", None)
    with contextlib.suppress(TypeError, ValueError):
        operation["value"] = apply_splices(old, splices)
        if checksum([operation["value"]]) == expected:
            return
    operation.update(value=UNKNOWN_EDIT, truncated=True)


def _change(holder: Any, path: Path, operation: Operation) -> bool:
    """Make the change, if the state has a place for it. A top-level key always has."""
    if holder is None:
        return False
    key, op, is_there = path[-1], operation["op"], _item(holder, path) is not ABSENT
    if op == "add" and type(holder) is list and int(key) <= len(holder):
        holder.insert(int(key), operation.get("value"))
    elif not (is_there or len(path) == 1 or (op == "add" and type(holder) is dict)):
        return False
    elif op != "remove" and "value" in operation:
        holder[key] = operation["value"]
    elif is_there:
        del holder[key]
    return True


def builder_after(steps: Iterable[RecordedStep], after: StateBuilder | None = None) -> StateBuilder:
    """The state after these steps, from nothing or from a copy of `after`."""
    builder = after.branched() if after else StateBuilder()
    for step in steps:
        builder.advance(step)
    return builder
