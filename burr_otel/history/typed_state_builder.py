"""Rebuilds states from spans together with the types of their values.

A span shows a step's changes as two JSON patches: the caller's edits before the step, and the
action's diff. JSON cannot say that a list was a tuple or a text was a date, so the `burr.types`
attribute names those types for each operation of the patches. The builders here follow the types
as the patches are applied. A type name that starts with `UNKNOWN` marks a value that cannot be
rebuilt, and its next word says why.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from burr_core.serde.type_names import UNKNOWN
from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import (
    Operation,
    RecordedPatch,
    is_exact,
    is_exclusion_marker,
    is_truncation_marker,
    top_level_key,
)
from burr_otel.history.recorded_values import (
    WHOLLY_UNKNOWN,
    RecordedValue,
    RecordedValues,
    texts_in,
)
from burr_otel.history.state_builder import RebuiltState, RecordedStep, StateBuilder
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.notation.trees import Path, path_as_pointer
from burr_otel.notation.types import Types, ungrouped


@dataclass
class _TypeTree:
    """The types at and below one place in a state."""

    type_name: str | None = None
    children: dict[str, _TypeTree] = field(default_factory=dict)
    """The subtrees by key. A list index is kept as text, as a JSON pointer has it."""

    def find(self, keys: list[str]) -> _TypeTree | None:
        """Return the subtree that `keys` lead to, or None if there is none."""
        tree = self
        for key in keys:
            if key not in tree.children:
                return None
            tree = tree.children[key]
        return tree

    def set_type(self, keys: list[str], type_name: str) -> None:
        tree = self
        for key in keys:
            tree = tree.children.setdefault(key, _TypeTree())
        tree.type_name = type_name

    def shift_indexes(self, start: int, offset: int) -> None:
        """Move the types of a list's items from index `start` on by `offset` places."""
        shifted = {}
        for key, child in self.children.items():
            index = int(key)
            if index >= start:
                index += offset
            shifted[str(index)] = child
        self.children = shifted

    def entries(self, pointer: str = "") -> Iterator[tuple[str, str]]:
        """Yield the JSON pointer and the name of each type in this tree."""
        if self.type_name is not None:
            yield pointer, self.type_name
        for key, child in self.children.items():
            yield from child.entries(pointer + pointer_step(key))


class _TypesByPointer(Mapping[str, str]):
    """A view of a `_TypeTree` as a table. It takes no time to make, however large the tree is."""

    def __init__(self, tree: _TypeTree) -> None:
        self._tree = tree

    def __getitem__(self, pointer: str) -> str:
        subtree = self._tree.find(pointer_keys(pointer))
        if subtree is None or subtree.type_name is None:
            raise KeyError(pointer)
        return subtree.type_name

    def __iter__(self) -> Iterator[str]:
        return (pointer for pointer, _ in self._tree.entries())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return next(self._tree.entries(), None) is not None


def recorded_types(step: RecordedStep) -> dict[str, Any] | str:
    """Return the step's `burr.types`, or else the word for why they are unknown.

    The word is the one that follows `UNKNOWN` in a type name: `old` if the span is from before
    types were recorded, or `lost` if the attribute was dropped or truncated.
    """
    if step[names.SCOPE_VERSION_ATTRIBUTE] is None:
        return "old"
    types, loss = step.json_attribute(names.TYPES)
    if types is None and step[names.TYPES] is None and not step[names.OMITTED_ATTRIBUTES]:
        return {}
    if type(types) is not dict or loss is not None:
        return "lost"
    if step[names.TRUNCATED] and any(is_truncation_marker(text) for _, text in texts_in(types)):
        return "lost"
    return types


class TypeTrackingBuilder(StateBuilder):
    """A `StateBuilder` that also keeps track of the type at each place in the state."""

    def __init__(self) -> None:
        super().__init__()
        self._types = _TypeTree()

    def rebuilt_state(self) -> RebuiltState:
        """Return the state with its gaps and its types. None of them is copied."""
        return super().rebuilt_state()._replace(types=_TypesByPointer(self._types))

    def _read_patches(self, step: RecordedStep) -> tuple[RecordedPatch, RecordedPatch]:
        """Return the step's two patches, with the types of each operation under its `types` key."""
        patches = step.recorded_patches()
        types = recorded_types(step)
        for patch_name, patch in zip(("edits", "diff"), patches, strict=True):
            # A patch may have several operations at one path, so they are numbered from zero.
            tables: dict[tuple[str, int], Types] = {}
            if not isinstance(types, str):
                try:
                    for path, number, table in types.get(patch_name, ()):
                        tables[path, number] = ungrouped(table)
                except (TypeError, ValueError, AttributeError):
                    types = "lost"
            operations_seen = Counter[str]()
            for operation in patch.operations or ():
                if isinstance(types, str):
                    operation["types"] = _unknown_types(operation, reason=types)
                else:
                    path = operation["path"]
                    operation["types"] = tables.get((path, operations_seen[path]), {})
                    operations_seen[path] += 1
        return patches

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        super()._note_change(path, operation, is_in_list)
        keys = list(map(str, path))
        if keys:
            self._clear_old_types(keys, operation, is_in_list)
        else:
            self._types = _TypeTree()
        for pointer, type_name in operation["types"].items():
            self._types.set_type(keys + pointer_keys(pointer), type_name)

    def _clear_old_types(self, keys: list[str], operation: Operation, is_in_list: bool) -> None:
        """Drop the types of a replaced or removed value, and move those of later list items."""
        parent = self._types.find(keys[:-1])
        if parent is None:
            return
        is_insertion = is_in_list and operation["op"] == "add"
        is_deletion = is_in_list and operation["op"] == "remove"
        if not is_insertion:
            parent.children.pop(keys[-1], None)
        is_at_end = operation["path"].endswith("/-")
        if (is_insertion or is_deletion) and not is_at_end:
            parent.shift_indexes(start=int(keys[-1]), offset=1 if is_insertion else -1)


class TypedStateBuilder(TypeTrackingBuilder):
    """A builder that gives each key as a `RecordedValue`, from which its object can be rebuilt.

    Args:
        types_kept_on_resume: The kinds of type that survive in the app's checkpoints, or None if
            all of them do. When an app is resumed or forked, a value of any other type is unknown,
            because the action did not get the value that the spans show.
    """

    def __init__(self, types_kept_on_resume: tuple[str, ...] | None = None) -> None:
        super().__init__()
        self._types_kept_on_resume = types_kept_on_resume
        self._values: dict[str, RecordedValue] = {}
        """A cache, so that the steps which leave a key alone share its `RecordedValue`."""
        self._grown_keys: set[str] = set()
        """The keys whose lists have had items appended since their values were cached."""
        self._cached_state = self.state

    def typed_state(self) -> RecordedValues:
        """Return the current state. Later steps do not change the result."""
        if self._cached_state is not self.state:  # The state was forgotten, or replaced whole.
            self._values = {}
            self._cached_state = self.state
        values = {}
        for key in (*self.state, *(self.inexact_keys - self.state.keys())):
            if key not in self._values:
                self._values[key] = self._make_value(key)
            elif key in self._grown_keys:
                self._values[key] = self._grown_value(self._values[key])
            values[key] = self._values[key]
        self._grown_keys.clear()
        return RecordedValues(values, self.keys_gap)

    def _make_value(self, key: str) -> RecordedValue:
        gaps = {path_as_pointer(path[1:]): gap for path, gap in self._gaps.get(key, {}).items()}
        if key not in self.state:
            return RecordedValue(key, WHOLLY_UNKNOWN, {}, gaps)
        tree = self._types.children.get(key)
        types = {} if tree is None else dict(tree.entries())
        plain = own_copy({"": self.state[key]})[""]
        return RecordedValue(key, plain, types, gaps).with_unknown_types_as_gaps(
            GapKind.KEY_UNKNOWN
        )

    def _grown_value(self, earlier: RecordedValue) -> RecordedValue:
        """Return the value of a list that has only been appended to since it was `earlier`."""
        key = earlier.key
        is_plain_list = pointer_step(key) not in _TypesByPointer(self._types)
        if not is_plain_list or "" in earlier.gaps:
            return self._make_value(key)
        start = earlier.length
        items = own_copy({"": self.state[key][start:]})[""]
        types: Types = {}
        for index in range(len(items)):
            if tree := self._types.find([key, str(start + index)]):
                types.update(tree.entries(f"/{index}"))
        added = RecordedValue(key, items, types).with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)
        return earlier.extended(added)

    def _read_patches(self, step: RecordedStep) -> tuple[RecordedPatch, RecordedPatch]:
        if self._types_kept_on_resume is not None and step[names.ORIGIN_KIND]:
            self._forget_types_except(self._types_kept_on_resume)
        return super()._read_patches(step)

    def _note_change(self, path: Path, operation: Operation, is_in_list: bool) -> None:
        operation["types"] = operation["types"] | _types_of_excluded(operation.get("value"))
        key = top_level_key(operation) or ""
        is_append = is_in_list and operation["path"] == f"{pointer_step(key)}/-"
        if is_append and is_exact(operation):
            self._grown_keys.add(key)
        else:
            self._values.pop(key, None)
        super()._note_change(path, operation, is_in_list)

    def _leave_out(self, key: str, gap: Gap) -> None:
        super()._leave_out(key, gap)
        self._values.pop(key, None)

    def _forget_types_except(self, kept_kinds: tuple[str, ...]) -> None:
        """Mark each key as unknown unless its value, or else each of its items, is of these kinds.

        A value that is unknown already keeps its reason.
        """
        for key, tree in self._types.children.items():
            outermost = [tree] if tree.type_name else tree.children.values()
            type_names = (subtree.type_name or "" for subtree in outermost)
            if not all(name.startswith((*kept_kinds, UNKNOWN)) for name in type_names):
                tree.type_name = f"{UNKNOWN} resumed"
                self._values.pop(key, None)


def _unknown_types(operation: Operation, reason: str) -> Types:
    """Return the types for an operation whose real types were not recorded or were lost."""
    value = operation.get("value")
    unknown = f"{UNKNOWN} {reason}"
    if not operation["path"] and type(value) is dict:  # The value is the whole state.
        return {pointer_step(key): unknown for key in value}
    if value is None or type(value) is bool:  # Only null, true and false never show another type.
        return {}
    return {"": unknown}


def _types_of_excluded(value: Any) -> Types:
    """Return an unknown type for each place in `value` that the hook's `exclude` left out."""
    if type(value) not in (str, list, dict):
        return {}
    return {
        pointer: f"{UNKNOWN} excluded"
        for pointer, text in texts_in(value)
        if text[:1] == "<" and is_exclusion_marker(text)  # The first test is only for speed.
    }
