"""Exports a list of changes to the state as one attribute, which holds a JSON Patch (RFC 6902).

A patch that does not fit on its span is truncated to a preview there. Its full text can follow on
child spans, called continuations. "Key" in this module always means a top-level key of the state.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from burr_core.serde.placeholders import Summary
from burr_core.state.changes import Change
from burr_otel.notation import markers
from burr_otel.notation.text import dumps, size
from burr_otel.notation.types import grouped
from burr_otel.payload.fit.allowance import FittedValue, encode_within
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.previews import Limits, Shortener, best_preview, good_fit, largest_fit
from burr_otel.payload.redact.settings import Settings

_WithPath = TypeVar("_WithPath", Change, Operation)

_MIN_OPERATION_BYTES = 32
_TIGHTEST_LIMITS = Limits(characters=16, items=2, keys=4)
_OLD_CHARACTERS_IN_PREVIEW = 160
_MIN_READABLE_EDIT_CHARACTERS = 48


class Patch:
    """The changes that a step's action made, or those that were made before the step.

    If one key has too many operations, they are folded: the first few are kept, and a last one
    replaces that key with a marker such as `[40 more changes]`. The other keys then stay exact.
    """

    value: str | None = None
    """The attribute's value, or None if it is too large and has no preview yet."""
    size: int
    """The bytes that the attribute needs. This is an estimate while `value` is None."""
    can_continue = True
    is_preview = False
    """True if `value` lacks something that rebuilding the state needs."""
    omitted_changes = 0
    """The number of changes that `value` lacks, without even a marker on their keys."""
    has_types = False
    """True if a new value holds a type that JSON cannot express."""
    _was_truncated = False

    def __init__(self, settings: Settings, changes: list[Change]) -> None:
        self._settings = settings
        if settings.keys_only:
            changes = _one_change_per_key(changes)
        self._changes = changes
        # Changes that could never be exported, even on continuations, are not rendered.
        max_operations = max(settings.max_bytes, settings.max_step_bytes) // _MIN_OPERATION_BYTES
        self._has_all_changes = len(changes) <= max_operations
        if not self._has_all_changes:
            per_key = max(max_operations // len(self._changes_per_key), 1)
            changes = _first_of_each_key(changes, per_key)[:max_operations]

        self.operations: list[Operation] = []
        self.size = 0
        for change in changes:
            operation = Operation(settings, change)
            self.operations.append(operation)
            self.size += operation.characters
            if operation.types:
                self.has_types = True
        if self.size <= settings.max_bytes and self._has_all_changes:
            self.value = dumps(list(map(Operation.full_form, self.operations)))
            self.size = size(self.value)
        else:
            self.size = max(self.size, settings.max_bytes)

    @functools.cached_property
    def _changes_per_key(self) -> Counter[Any]:
        return Counter(change.path[:1] for change in self._changes)

    def types(self) -> list[Any]:
        """Return `[pointer, occurrence, types]` for each operation whose value has any types.

        `occurrence` is the number of earlier operations with the same pointer.
        """
        entries = []
        occurrences: Counter[str] = Counter()
        for operation in self.operations:
            pointer = operation.pointer
            if operation.types:
                entries.append([pointer, occurrences[pointer], grouped(operation.types)])
            occurrences[pointer] += 1
        return entries

    @property
    def min_size(self) -> int:
        """A lower bound on the patch's size in bytes without the old values."""
        return sum(operation.new_characters for operation in self.operations)

    @property
    def redacted(self) -> bool:
        """Whether something in the patch is hidden."""
        return any(map(Operation.is_redacted, self.operations))

    @property
    def truncated(self) -> bool:
        """Whether something is missing from the attribute, even if only a part of an old value."""
        return self._was_truncated or any(map(Operation.is_truncated, self.operations))

    def truncate(self, target: int, room: int) -> None:
        """Make `value` fit into `room` bytes. If it must be a preview, aim at `target` bytes.

        Old values are truncated first, since a replay does not need them. If that is not enough,
        the new values are truncated, and finally operations are folded or omitted.
        """
        self._was_truncated = True
        could_keep_new_values = self._has_all_changes and self.min_size <= room
        if could_keep_new_values and self._truncate_only_old_values(target, room):
            return
        self.is_preview = True
        operations = self._folded(len(self._changes))
        preview = best_preview(functools.partial(_encode_previews, operations), target, room)
        if preview is not None and preview.limits.keys >= _TIGHTEST_LIMITS.keys:
            self.value = preview.text
        else:
            operations = self._operations_that_fit(room)
            self.value = _encode_previews(operations, Shortener(_TIGHTEST_LIMITS, room))
        self.omitted_changes = self._count_omitted(operations)

    def continuation(self, room: int) -> str | None:
        """Return the patch without old values, in `room` bytes, or None if it cannot fit.

        Large values are dropped and operations are folded as needed, but no key is left out.
        """
        per_key = max(self._changes_per_key.values())
        while per_key:
            operations = self._folded(per_key)
            if self._count_omitted(operations):
                break
            trees = [operation.tree_to_continue() for operation in operations]
            keys = [operation.path[:1] for operation in operations]
            encode = functools.partial(_encode_continued, operations)
            text = encode_within(trees, keys, encode, room, self.min_size)
            if text:
                return text
            per_key = min(per_key, len(operations)) // 2
        return None

    def _truncate_only_old_values(self, target: int, room: int) -> bool:
        """Try to fit `value` with its new values whole, and return whether that worked."""

        def encode(old_length: int) -> str:
            shorten = Shortener(Limits(old_length, old_length // 4, old_length // 4), room)
            return dumps([operation.full_form(shorten) for operation in self.operations])

        max_old_length = room if target == room else _OLD_CHARACTERS_IN_PREVIEW
        old_length = good_fit(encode, max_old_length, room)
        if old_length is None:
            return False
        if old_length < _MIN_READABLE_EDIT_CHARACTERS and self._prefers_readable_edits():
            return False
        self.value = encode(old_length)
        return True

    def _prefers_readable_edits(self) -> bool:
        """Return whether the changed words of a long text should get room before the new values.

        That is so if continuations have enough room to carry the new values instead.
        """
        has_continuations = self._settings.max_step_bytes >= 3 * self._settings.max_bytes
        return has_continuations and any(operation.is_text_edit for operation in self.operations)

    def _operations_that_fit(self, room: int) -> list[Operation]:
        """Return as many operations as fit with the tightest limits, on all keys if possible."""

        def encode(operations: list[Operation]) -> str:
            return _encode_previews(operations, Shortener(_TIGHTEST_LIMITS, room))

        max_operations = room // _MIN_OPERATION_BYTES
        per_key = largest_fit(lambda n: encode(self._folded(n)), max_operations, room)
        if per_key is not None:
            return self._folded(per_key)
        one_per_key = self._folded(0)
        count = largest_fit(lambda n: encode(one_per_key[:n]), max_operations, room)
        return one_per_key[: count or 0]

    def _folded(self, per_key: int) -> list[Operation]:
        """Return up to `per_key` operations on each key, and a marker for the rest of them."""
        kept = _first_of_each_key(self.operations, per_key)
        kept_per_key = Counter(operation.path[:1] for operation in kept)
        last_by_key = {operation.path[:1]: operation for operation in self.operations}
        for key, last in last_by_key.items():
            total = self._changes_per_key[key]
            missing = total - kept_per_key[key]
            if missing == total == 1:  # A marker would be no shorter than the only operation.
                kept.append(last)
            elif missing:
                marker = Summary(markers.more(missing, "changes"))
                kept.append(Operation(self._settings, Change("replace", key, None, marker, marker)))
        return kept

    def _count_omitted(self, operations: list[Operation]) -> int:
        """Return the number of changes to the keys that none of these operations mentions."""
        keys = {operation.path[:1] for operation in operations}
        return len(self._changes) - sum(self._changes_per_key[key] for key in keys)


def _encode_previews(operations: list[Operation], shorten: Shortener) -> str:
    return dumps([operation.preview(shorten) for operation in operations])


def _encode_continued(operations: list[Operation], values: list[FittedValue]) -> str:
    pairs = zip(operations, values, strict=True)
    return dumps([operation.continued_form(value) for operation, value in pairs])


def _first_of_each_key(items: Sequence[_WithPath], per_key: int) -> list[_WithPath]:
    counts: Counter[Any] = Counter()
    kept = []
    for item in items:
        key = item.path[:1]
        counts[key] += 1
        if counts[key] <= per_key:
            kept.append(item)
    return kept


def _one_change_per_key(changes: list[Change]) -> list[Change]:
    """Return one change, with no values and no inner path, for each key that changed."""
    if changes and not changes[0].path:  # The whole state is replaced.
        return [Change("add", (key,)) for key in changes[0].new]
    merged = {
        change.path[:1]: Change(change.op if len(change.path) == 1 else "replace", change.path[:1])
        for change in changes
    }
    return list(merged.values())
