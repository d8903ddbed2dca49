"""A tracker's changes as an RFC 6902 patch that is safe to export."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from burr_core.serde.placeholders import Summary
from burr_core.state.diff import Change
from burr_otel.notation import markers
from burr_otel.notation.text import dumps, size
from burr_otel.notation.types import grouped
from burr_otel.payload.fit.allowance import within
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.previews import Cut, Shortener, best_cut, good_fit, largest_fit
from burr_otel.payload.redact.settings import Settings

_OnPath = TypeVar("_OnPath", Change, Operation)

_SMALLEST_OPERATION = 32  # bytes
_TIGHTEST = Cut(characters=16, items=2, keys=4)
_OLD_TEXT_SHOWN = 160
_READABLE_EDIT = 48


class Patch:
    """The edits or the diff of a step.

    Where one key has too many operations, the first are kept, and a last one replaces that key
    with a marker. So the other keys stay exact.
    """

    can_continue = True
    is_cut = False
    """`value` lacks something that rebuilding the state needs."""
    omitted = 0
    """How many operations `value` lacks with nothing to stand for them."""
    has_types = False
    _has_cut_old = False

    def __init__(self, settings: Settings, changes: list[Change]) -> None:
        self._settings = settings
        self._changes = changes = _by_top_level_key(changes) if settings.keys_only else changes
        most = max(settings.max_bytes, settings.max_step_bytes) // _SMALLEST_OPERATION
        if len(changes) > most:
            changes = _first_of_each_key(changes, max(most // len(self._totals), 1))[:most]
        self._is_all = len(changes) == len(self._changes)
        self.operations: list[Operation] = []
        self.value: str | None = None
        self.size = 0
        for change in changes:
            self.operations.append(operation := Operation(settings, change))
            self.size += operation.characters
            if operation.types:
                self.has_types = True
        if self.size <= settings.max_bytes and self._is_all:
            self.value = dumps(list(map(Operation.whole, self.operations)))
            self.size = size(self.value)
        else:
            self.size = max(self.size, settings.max_bytes)

    @functools.cached_property
    def _totals(self) -> Counter[Any]:
        return Counter(change.path[:1] for change in self._changes)

    def types(self) -> list[Any]:
        """For each operation with any: its path, how many before it have that path, and them."""
        found, seen = [], Counter[str]()
        for operation in self.operations:
            if operation.types:
                found.append([operation.pointer, seen[operation.pointer], grouped(operation.types)])
            seen[operation.pointer] += 1
        return found

    @property
    def least_size(self) -> int:
        """A lower bound of its size without the old values."""
        return sum(operation.new_characters for operation in self.operations)

    @property
    def redacted(self) -> bool:
        """Whether something in it is hidden."""
        return any(map(Operation.has_hidden, self.operations))

    @property
    def truncated(self) -> bool:
        """Whether something in it is missing."""
        return self._has_cut_old or any(map(Operation.has_missing, self.operations))

    def cut_to(self, aim: int, room: int) -> None:
        """Cut old values first, since replay does not need them; then new ones; then operations.

        A preview takes about `aim` bytes, and never more than `room`.
        """
        self._has_cut_old = True
        if self._is_all and self.least_size <= room and self._cut_old(aim, room):
            return
        self.is_cut = True
        shown = self._folded(len(self._changes))
        cut = best_cut(functools.partial(_previews, shown), aim, room)
        if cut is None or cut.keys < _TIGHTEST.keys:
            cut, shown = _TIGHTEST, self._most_that_fit(room)
        self.value = _previews(shown, Shortener(cut, room))
        self.omitted = self._unrepresented(shown)

    def continuation(self, room: int) -> str | None:
        """The patch without old values, and without what must give way. None if nothing fits."""
        each = max(self._totals.values())
        while each and not self._unrepresented(operations := self._folded(each)):
            carried = [operation.to_continue() for operation in operations]
            keys = [operation.path[:1] for operation in operations]
            write = functools.partial(_continued, operations)
            if text := within(carried, keys, write, room, self.least_size):
                return text
            each = min(each, len(operations)) // 2
        return None

    def _cut_old(self, aim: int, room: int) -> bool:
        """Keep the new values whole, if shortening the old ones is enough."""

        def text(length: int) -> str:
            shorten = Shortener(Cut(length, length // 4, length // 4), room)
            return dumps([operation.whole(shorten) for operation in self.operations])

        length = good_fit(text, room if aim == room else _OLD_TEXT_SHOWN, room)
        if length is None or (length < _READABLE_EDIT and self._should_spare_room_for_edits()):
            return False
        self.value = text(length)
        return True

    def _should_spare_room_for_edits(self) -> bool:
        """The words that changed come before the new values, if those can follow elsewhere."""
        can_follow = self._settings.max_step_bytes >= 3 * self._settings.max_bytes
        return can_follow and any(operation.is_edit for operation in self.operations)

    def _most_that_fit(self, room: int) -> list[Operation]:
        def text(operations: list[Operation]) -> str:
            return _previews(operations, Shortener(_TIGHTEST, room))

        most = room // _SMALLEST_OPERATION
        if (each := largest_fit(lambda n: text(self._folded(n)), most, room)) is not None:
            return self._folded(each)
        one_a_key = self._folded(0)
        return one_a_key[: largest_fit(lambda n: text(one_a_key[:n]), most, room) or 0]

    def _folded(self, each: int) -> list[Operation]:
        """Up to `each` operations on each key, and one that stands for the rest of them."""
        kept = _first_of_each_key(self.operations, each)
        counts = Counter(operation.path[:1] for operation in kept)
        for key, first in {op.path[:1]: op for op in self.operations}.items():
            missing = self._totals[key] - counts[key]
            if missing == self._totals[key] == 1:
                kept.append(first)
            elif missing:
                marker = Summary(markers.more(missing, "changes"))
                kept.append(Operation(self._settings, Change("replace", key, None, marker, marker)))
        return kept

    def _unrepresented(self, operations: list[Operation]) -> int:
        keys = {operation.path[:1] for operation in operations}
        return len(self._changes) - sum(self._totals[key] for key in keys)


def _previews(operations: list[Operation], shorten: Shortener) -> str:
    return dumps([operation.preview(shorten) for operation in operations])


def _continued(operations: list[Operation], values: list[tuple[Any, bool]]) -> str:
    return dumps([op.continued(*value) for op, value in zip(operations, values, strict=True)])


def _first_of_each_key(items: Sequence[_OnPath], each: int) -> list[_OnPath]:
    seen: Counter[Any] = Counter()
    kept = []
    for item in items:
        seen[item.path[:1]] += 1
        if seen[item.path[:1]] <= each:
            kept.append(item)
    return kept


def _by_top_level_key(changes: list[Change]) -> list[Change]:
    if changes and not changes[0].path:  # the whole state
        return [Change("add", (key,)) for key in changes[0].new]
    merged = {
        change.path[:1]: Change(change.op if len(change.path) == 1 else "replace", change.path[:1])
        for change in changes
    }
    return list(merged.values())
