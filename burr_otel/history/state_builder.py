"""This module rebuilds an app's state by applying the patches of one step after another.

Each step has two patches, which are lists of JSON Patch operations: the edits made just before the
step, and the diff made by its action. A patch may be truncated, redacted or missing, so the builder
also keeps a `Gap` for each place in the state that it does not know exactly.

A place is given as a `Path`: the keys and list indexes that lead to it from the top of the state.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.attributes import string_list
from burr_otel.history.gaps import Gap, GapCause, GapKind, StepRef
from burr_otel.history.patches import (
    UNKNOWN_EDIT,
    InexactPlace,
    Operation,
    RecordedPatch,
    inexact_key_depth,
    inexact_places,
    is_exact,
)
from burr_otel.notation.markers import HIDDEN
from burr_otel.notation.splices import apply_splices
from burr_otel.notation.text import checksum, pointer_keys, pointer_step
from burr_otel.notation.trees import Path

ABSENT: Any = object()
"""What `StateBuilder.value_at` returns where the state has nothing."""

_INDEX_SHIFTS = {"add": 1, "remove": -1}
"""How far an operation on a list item moves the items after it."""


class RecordedStep(Protocol):
    """The part of `apps.Step` that a `StateBuilder` needs. That class documents each member."""

    gap_before: Gap | None

    @property
    def ref(self) -> StepRef: ...

    def __getitem__(self, attribute: str) -> Any: ...

    def json_attribute(self, attribute: str) -> tuple[Any, GapCause | None]: ...

    def recorded_patches(self) -> tuple[RecordedPatch, RecordedPatch]: ...

    def why_changes_are_missing(
        self, patches: tuple[RecordedPatch, RecordedPatch]
    ) -> GapCause | None: ...


class RebuiltState(NamedTuple):
    """A rebuilt state, with the gaps in it."""

    values: dict[str, Any]
    gaps: Mapping[str, Mapping[Path, Gap]]
    """The gap at each place that is not exact, grouped by top-level key."""
    keys_gap: Gap | None
    """Why keys may be missing altogether."""
    types: Mapping[str, str] = {}
    """The type name at each JSON pointer that is not plain JSON, if the types were tracked."""

    def as_data(self) -> tuple[Any, ...]:
        """Return this state as plain data, which the index can store."""
        gaps = {
            key: {place: gap.as_data() for place, gap in places.items()}
            for key, places in self.gaps.items()
        }
        return self.values, gaps, self.keys_gap and self.keys_gap.as_data(), dict(self.types)

    @classmethod
    def from_data(cls, data: tuple[Any, ...]) -> RebuiltState:
        """Return the state for which `as_data` gave `data`."""
        values, stored_gaps, keys_gap, types = data
        gaps = {
            key: {place: Gap.from_data(gap) for place, gap in places.items()}
            for key, places in stored_gaps.items()
        }
        return cls(values, gaps, keys_gap and Gap.from_data(keys_gap), types)


class StateBuilder:
    """A state that is rebuilt by applying the patches of one step after another.

    A key whose value is unknown is left out. A value with a truncated or redacted part keeps the
    marker that stands for that part.

    A gap belongs to one place. It moves with that place in a list, and ends when the place is
    replaced or removed.
    """

    def __init__(self) -> None:
        self.state: dict[str, Any] = {}
        self.keys_gap: Gap | None = None
        """Why keys may be missing altogether."""
        self._gaps: dict[Any, dict[Path, Gap]] = {}
        """The gap at each place that is not exact, grouped by top-level key."""

    @property
    def inexact_keys(self) -> set[str]:
        """The top-level keys that are left out, or not exact."""
        return {key for key, places in self._gaps.items() if places}

    @property
    def gaps(self) -> list[Gap]:
        """The gaps that keep the state from being exact, each once."""
        gaps = (gap for places in self._gaps.values() for gap in places.values())
        return list(dict.fromkeys(filter(None, (self.keys_gap, *gaps))))

    def advance(self, step: RecordedStep, complete: bool = False) -> list[list[Operation] | None]:
        """Apply the step's edits and its diff, and return the two. An unreadable one is None.

        Args:
            step: The next step.
            complete: Whether to return copies of the operations, each with the whole `old` value
                from the state. A span has at most a preview of a long old value.
        """
        return list(self.advance_in_stages(step, complete))

    def advance_in_stages(
        self, step: RecordedStep, complete: bool = False
    ) -> Iterator[list[Operation] | None]:
        """Apply and yield the step's edits, and then its diff. The arguments are as in `advance`.

        Between the two, the state is the one that the action got.
        """
        if step.gap_before:
            self._forget_state(step.gap_before)
        patches = self._read_patches(step)
        missing_cause = step.why_changes_are_missing(patches)

        edits = self._apply_patch(patches[0], step, complete)
        # The span does not say which keys were edited, so a missing edit may concern any of them.
        may_lack_edits = missing_cause is not None and edits != []
        if may_lack_edits:
            self._forget_state(Gap(GapKind.CHANGES_MISSING, step.ref, cause=missing_cause))
        yield edits

        diff = self._apply_patch(patches[1], step, complete)
        if missing_cause is not None:
            if may_lack_edits or diff is None or step[names.OMITTED_KEYS]:
                self._forget_state(Gap(GapKind.CHANGES_MISSING, step.ref, cause=missing_cause))
            else:  # The span lists every key that the action changed, so the others stay known.
                gap = Gap(GapKind.KEY_CHANGES_MISSING, step.ref, cause=missing_cause)
                for key in string_list(step[names.CHANGED]):
                    self._leave_out(key, gap)
        yield diff

    def copy(self) -> StateBuilder:
        """Return a copy of this builder that can be advanced independently."""
        other = copy.copy(self)
        other.state = own_copy(self.state)
        other._gaps = {key: places.copy() for key, places in self._gaps.items()}
        return other

    def rebuilt_state(self) -> RebuiltState:
        """Return the state with its gaps. Neither is copied."""
        return RebuiltState(self.state, self._gaps, self.keys_gap)

    def value_at(self, keys: list[str]) -> Any:
        """Return the value that the keys of a JSON pointer lead to, or `ABSENT`."""
        if not keys:
            return self.state
        container, path = self._locate(keys)
        return _item(container, path)

    def gaps_at(self, keys: list[str], ignored_keys: frozenset[str] = frozenset()) -> list[Gap]:
        """Return the gaps at, above and below the place that the keys of a JSON pointer lead to.

        A gap is left out if it is further down, under one of `ignored_keys`.
        """
        if self.keys_gap and keys[0] not in self.state:
            return [self.keys_gap]
        places = self._gaps.get(keys[0], {})
        return [
            gap
            for place, gap in places.items()
            if _overlap(_as_keys(place), keys) and ignored_keys.isdisjoint(place[len(keys) :])
        ]

    def _read_patches(self, step: RecordedStep) -> tuple[RecordedPatch, RecordedPatch]:
        """Return the edits and the diff to apply. A subclass may add notes to the operations."""
        return step.recorded_patches()

    def _forget_state(self, gap: Gap) -> None:
        self.state, self._gaps = {}, {}
        self.keys_gap = Gap(GapKind.EARLIER_KEYS_UNKNOWN, inner=gap)

    def _leave_out(self, key: str, gap: Gap) -> None:
        self.state.pop(key, None)
        self._gaps[key] = {(key,): gap._replace(pointer=pointer_step(key))}

    def _apply_patch(
        self, patch: RecordedPatch, step: RecordedStep, complete: bool
    ) -> list[Operation] | None:
        if patch.operations is None:
            return None
        return [
            self._apply(operation, step, patch.loss, complete) for operation in patch.operations
        ]

    def _apply(
        self, operation: Operation, step: RecordedStep, loss: GapCause | None, complete: bool
    ) -> Operation:
        """Apply one operation, and return it. With `complete`, return a completed copy."""
        keys = pointer_keys(operation["path"])
        container, path = self._locate(keys)
        old = ABSENT if operation["op"] == "add" else _item(container, path)

        can_apply = True
        if "splices" in operation:
            _resolve_splices(operation, old)
            if operation["value"] == UNKNOWN_EDIT:
                can_apply = self._is_untruncated_text(old, path)
        result = self._completed(operation, old, path) if complete else operation

        if not keys:
            self._replace_state(operation)
        elif can_apply and _change(container, path, operation):
            self._note_change(path, operation, type(container) is list)
        else:
            self._note_unapplied(keys, step)
            return result
        if not is_exact(operation):
            self._note_flaws(operation, path, step, loss)
        return result

    def _completed(self, operation: Operation, old: Any, path: Path) -> Operation:
        """Return a copy of `operation` with `old` as its old value, unless its own is better."""
        completed = copy.deepcopy(operation)
        if old is not ABSENT and ("old" not in completed or self._is_exact_at(path)):
            completed["old"] = old
        return completed

    def _replace_state(self, operation: Operation) -> None:
        value = operation.get("value")
        self.state = value if isinstance(value, dict) else {}
        self._gaps, self.keys_gap = {}, None
        self._note_change((), operation, False)

    def _locate(self, keys: list[str]) -> tuple[Any, Path]:
        """Return the list or dict that holds a place, or None if there is none, and its path.

        The path is `keys` with each list index turned into a number.
        """
        container: Any = None
        path: Path = ()
        for key in keys:
            container = _item(container, path) if path else self.state
            if type(container) is dict:
                path += (key,)
            elif type(container) is list and key == "-":  # This means the end of the list.
                path += (len(container),)
            elif type(container) is list and key.isdecimal():
                path += (int(key),)
            else:
                return None, path
        return container, path

    def _is_exact_at(self, path: Path) -> bool:
        return not any(_overlap(place, path) for place in self._gaps.get(path[0], ()))

    def _is_untruncated_text(self, old: Any, path: Path) -> bool:
        """Return whether `old` is a text that is exact, or redacted.

        If an edit of such a text fails, that is a new gap. A truncated text has a gap already,
        which says more about the cause.
        """
        return type(old) is str and (self._is_exact_at(path) or HIDDEN in old)

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        """Drop the gaps in a value that was replaced or removed, and move those after it."""
        places = self._gaps.get(path[0]) if path else None
        if not places:
            return
        shift = _INDEX_SHIFTS.get(operation["op"], 0) if is_in_list else 0
        is_insertion = shift == 1
        kept = {}
        for place, gap in places.items():
            if place[: len(path)] == path and not is_insertion:
                continue
            kept[_shifted(place, path, shift) if shift else place] = gap
        self._gaps[path[0]] = kept

    def _note_flaws(
        self, operation: Operation, path: Path, step: RecordedStep, loss: GapCause | None
    ) -> None:
        """Add a gap for each place in `operation` that is not exact."""
        inexact_depth = inexact_key_depth(operation)
        for flaw in inexact_places_in(step, operation, loss):
            place = (*path, *flaw.below)
            if inexact_depth is not None:
                # Truncated or redacted keys may collide, so the gap is about their container.
                place = path[: max(inexact_depth, 1)]
            if place:
                gap = Gap(GapKind.KEY_INEXACT, step.ref, pointer_step(str(place[0])), flaw.cause)
                self._gaps.setdefault(place[0], {}).setdefault(place, gap)
            else:
                self.keys_gap = Gap(GapKind.STATE_INEXACT, step.ref, cause=flaw.cause)

    def _note_unapplied(self, keys: list[str], step: RecordedStep) -> None:
        """Leave out the key of an operation that does not apply, unless a gap explains that."""
        places = self._gaps.get(keys[0], ())
        is_within_gap = any(_as_keys(place) == keys[: len(place)] for place in places)
        is_forgotten = keys[0] not in self.state and self.keys_gap is not None
        if not (is_within_gap or is_forgotten):
            self._leave_out(keys[0], Gap(GapKind.KEY_CHANGE_DOES_NOT_APPLY, step.ref))


def inexact_places_in(
    step: RecordedStep, operation: Operation, loss: GapCause | None
) -> Iterator[InexactPlace]:
    """Yield the `inexact_places` of an operation, with any closer cause that its step gives."""
    for flaw in inexact_places(operation, loss):
        if flaw.cause is GapCause.REWRITTEN and step[names.HIDES_NEW_VALUES]:
            yield InexactPlace(flaw.below, GapCause.HIDDEN_BY_FORK)
        else:
            yield flaw


def builder_after(steps: Iterable[RecordedStep], start: StateBuilder | None = None) -> StateBuilder:
    """Return a builder that has applied `steps`, to an empty state or to a copy of `start`."""
    builder = start.copy() if start else StateBuilder()
    for step in steps:
        builder.advance(step)
    return builder


def _as_keys(path: Path) -> list[str]:
    return list(map(str, path))


def _overlap(one: Path | list[str], other: Path | list[str]) -> bool:
    """Return whether two places are the same, or one is within the other."""
    return one[: len(other)] == other[: len(one)]


def _shifted(place: Path, changed: Path, shift: int) -> Path:
    """Return where `place` is after a list item was inserted or removed at the path `changed`."""
    depth = len(changed) - 1
    if len(place) <= depth or place[:depth] != changed[:depth]:
        return place
    index = int(place[depth])
    if index < int(changed[depth]):
        return place
    return (*place[:depth], index + shift, *place[depth + 1 :])


def _item(container: Any, path: Path) -> Any:
    try:
        return container[path[-1]]
    except (LookupError, TypeError):
        return ABSENT


def _resolve_splices(operation: Operation, old: Any) -> None:
    """Give the edited text as its `value` to an operation that has only the `splices` of `old`.

    If the result does not have the recorded checksum, the value is `UNKNOWN_EDIT`.
    """
    splices, expected_checksum = operation.pop("splices"), operation.pop("crc32", None)
    with contextlib.suppress(TypeError, ValueError):
        operation["value"] = apply_splices(old, splices)
        if checksum([operation["value"]]) == expected_checksum:
            return
    operation.update(value=UNKNOWN_EDIT, truncated=True)


def _change(container: Any, path: Path, operation: Operation) -> bool:
    """Apply `operation` to `container`, and return whether the state had a place for it.

    There is always a place for a top-level key, since the state may lack keys.
    """
    if container is None:
        return False
    key, op = path[-1], operation["op"]
    if op == "add" and type(container) is list and int(key) <= len(container):
        container.insert(int(key), operation.get("value"))
        return True
    exists = _item(container, path) is not ABSENT
    adds_key = op == "add" and type(container) is dict
    if not (exists or adds_key or len(path) == 1):
        return False
    if op != "remove" and "value" in operation:
        container[key] = operation["value"]
    elif exists:  # The value was removed, or its replacement was not exported.
        del container[key]
    return True
