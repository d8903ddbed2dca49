"""Finds what changed in a state for its spans, including the edits that were made in place.

A `ChangeTracker` looks into objects, and has limits on size and depth. Its mirror is made of the
parts in `mirror.py`, which let one `==` compare it with the new state at C speed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from itertools import islice
from typing import Any

from burr_core.serde.flat_lists import flat_copy, is_table, keys_of
from burr_core.serde.placeholders import MAX_NODES, OPAQUE
from burr_core.state.alignment import moved_keys
from burr_core.state.changes import MISSING, Change, Path, Tracker
from burr_core.state.comparison import same_scalar
from burr_core.state.frozen import NOTHING_FROZEN, FrozenValues
from burr_core.state.mirror import (
    SCALARS,
    TEXTS,
    Number,
    Opaque,
    Viewed,
    Viewer,
    equal,
    equal_in_order,
    has_text_keys,
    is_plain,
)

MAX_DEPTH = 48
"""How many levels of nesting are followed under one key of a state."""

_OWN_MIRRORS = TEXTS | {type(None)}
"""The types whose values never need a `Number` around them."""


class _TooLarge(Exception):
    """The value under one top-level key has more than `MAX_NODES` items."""


class ChangeTracker(Tracker):
    """A tracker whose changes can be written as a JSON Patch.

    A new order of keys is spelled by removing and adding them, and is ignored at the top level.

    Args:
        view: Turns an object that is not plain JSON into a scalar, a list or a plain dict. It
            returns `OPAQUE` for one that it cannot look into.
        must_stay_whole: Returns whether a list or a dict may only be replaced, and never patched.
        type_identity: An object is replaced whole when the result of this function changes.
        type_name: The result of this function is kept in the mirror of each viewed object.
        is_named_by: Gets such a name and the changed object. If it returns False, the object is
            replaced whole, and not patched.
    """

    def __init__(
        self,
        view: Callable[[Any], Any],
        *,
        must_stay_whole: Callable[[Any], bool] | None = None,
        type_identity: Callable[[Any], object] = type,
        type_name: Callable[[Any], Any] = type,
        is_named_by: Callable[[Any, Any], bool] = lambda name, value: True,
    ) -> None:
        super().__init__(equal_in_order, {})
        self._must_stay_whole = must_stay_whole
        self._is_named_by = is_named_by
        self.viewer = Viewer(view, type_identity, type_name)
        self._nodes_left = MAX_NODES
        # By the id of its mirror, each list of flat dicts with all its keys in order. A chat
        # history is one. Remembering the keys saves two passes over it at every step.
        self._table_keys: dict[int, tuple[list[Any], list[str]]] = {}
        self._earlier_table_keys: dict[int, tuple[list[Any], list[str]]] = {}

    def update(
        self, values: Mapping[str, Any], frozen: FrozenValues = NOTHING_FROZEN
    ) -> list[Change]:
        if self._table_keys or self._earlier_table_keys:
            self._earlier_table_keys, self._table_keys = self._table_keys, {}
        return super().update(values, frozen)

    def mirror_of(self, key: str) -> Any:
        """Return the mirror of a top-level key, or None. It is valid until the next update."""
        return self._root.get(key)

    def _mirror(self, value: Any, depth: int, ancestors: tuple[int, ...] = ()) -> Any:
        """Return a new mirror of `value`. `ancestors` has the ids of the containers around it."""
        cls = type(value)
        if cls in SCALARS:
            if cls in _OWN_MIRRORS:
                return value
            # A `Number` is slower to compare. Only a round float can equal a number of another
            # type, and only NaN differs from itself.
            if cls is float and not (value * 1024).is_integer() and value == value:
                return value
            return Number(value)
        if id(value) in ancestors:
            return Opaque(self.viewer, value, "cycle")
        if depth + len(ancestors) > MAX_DEPTH:
            return Opaque(self.viewer, value, "too deep")
        if (cls is list or cls is dict) and len(value) > MAX_NODES:
            return Opaque(self.viewer, value, "too large")
        ancestors = (*ancestors, id(value))
        if cls is list:
            self._count_nodes(value)
            flat = self._flat_mirror(value, depth + len(ancestors))
            return flat or [self._mirror(item, depth, ancestors) for item in value]
        if cls is dict and has_text_keys(value):
            self._count_nodes(value)
            return {
                key: item if type(item) is str else self._mirror(item, depth, ancestors)
                for key, item in value.items()
            }
        shown = self.viewer.view(value)
        if shown is OPAQUE:
            return Opaque(self.viewer, value, "object")
        return Viewed(self.viewer, self._mirror(shown, depth, ancestors), value)

    def _flat_mirror(self, items: list[Any], depth: int) -> list[Any] | None:
        """Return a copy of a flat list if that is all that its mirror would be, and else None."""
        flat = flat_copy(items, _OWN_MIRRORS)
        if not flat or type(flat[0]) is not dict:
            return flat
        keys = list(keys_of(flat))
        if depth > MAX_DEPTH or len(keys) > self._nodes_left:
            return None
        if not {str}.issuperset(map(type, keys)):
            return None
        self._count_nodes(keys)
        self._table_keys[id(flat)] = flat, keys
        return flat

    def _count_nodes(self, container: Sized) -> None:
        self._nodes_left -= len(container)
        if self._nodes_left < 0:
            raise _TooLarge

    def _is_too_large(self, value: Any) -> bool:
        """Return whether mirroring `value` would pass the limit. Counting is far quicker."""
        level, nodes, viewer = [value], 0, self.viewer
        for _ in range(MAX_DEPTH):
            views = (item if is_plain(item) else viewer.view(item) for item in level)
            containers = [v for v in views if type(v) in (list, dict) and len(v) <= MAX_NODES]
            nodes += sum(map(len, containers))
            if nodes > MAX_NODES:
                return True
            level = []
            for container in containers:
                level += container if type(container) is list else container.values()
        return False

    def _patch_entry(self, known: Any, live: Any, path: Path) -> Any:
        if type(known) is Number and known.value is live:
            return known
        if len(path) > 1:
            return super()._patch_entry(known, live, path)
        # Each top-level key has a limit of its own.
        self._nodes_left, changes_before = MAX_NODES, len(self._changes)
        try:
            return super()._patch_entry(known, live, path)
        except _TooLarge:
            new = Opaque(self.viewer, live, "too large")
            change = Change("replace", path, live, new, known)
            if known is MISSING:
                change = Change("add", path, live, new)
            self._changes[changes_before:] = [change]
            return new

    def _try_to_patch(self, mirror: Any, live: Any, path: Path) -> bool:
        cls = type(mirror)
        if cls is Number or cls in SCALARS:
            return same_scalar(mirror.value if cls is Number else mirror, live)
        if cls is list or cls is dict:
            return self._try_to_patch_container(mirror, live, path)
        if cls is Viewed and type(mirror.mirror) in (list, dict):
            return self._try_to_patch_object(mirror, live, path)
        if cls is Opaque and mirror.reason == "too large" and mirror.length <= MAX_NODES:
            if not self._is_too_large(live):
                return False
            if mirror != live:
                raise _TooLarge
        return bool(mirror == live)

    def _try_to_patch_object(self, mirror: Viewed, live: Any, path: Path) -> bool:
        """Patch the mirror of an object's view. Return False if the object needs a new name."""
        if not (mirror.has_same_type(live) and self._is_named_by(mirror.type_name, live)):
            return False
        return self._try_to_patch_container(mirror.mirror, self.viewer.view(live), path)

    def _can_patch(self, mirror: Any, live: Any) -> bool:
        if type(live) is dict and not has_text_keys(live):
            return False
        must_stay_whole = self._must_stay_whole
        return must_stay_whole is None or not (must_stay_whole(mirror) or must_stay_whole(live))

    def _moved_keys(self, mirror: dict[str, Any], live: dict[str, Any]) -> list[str]:
        return moved_keys(mirror, live)

    def _append(self, mirror: list[Any], items: list[Any], path: Path) -> None:
        old_length = len(mirror)
        self._count_nodes(items)
        super()._append(mirror, items, path)
        table, added = self._earlier_table_keys.pop(id(mirror), None), mirror[old_length:]
        if table is not None and (not added or is_table(flat_copy(added, _OWN_MIRRORS))):
            table[1].extend(keys_of(added))
            self._table_keys[id(mirror)] = table

    def _remove(self, mirror: list[Any], start: int, count: int, path: Path) -> None:
        if count > 0:
            self._earlier_table_keys.pop(id(mirror), None)
        super()._remove(mirror, start, count, path)

    def _begins_with(self, mirror: list[Any], live: list[Any]) -> bool:
        old_length, table = len(mirror), self._earlier_table_keys.get(id(mirror))
        # Comparing with a slice of `live` would copy the whole list. Padding the mirror with the
        # new items, and taking them off again, copies only those.
        mirror += live[old_length:]
        if table is None:
            is_prefix = equal_in_order(mirror, live)
        else:
            is_prefix = equal(mirror, live) and list(keys_of(islice(live, old_length))) == table[1]
        del mirror[old_length:]
        return is_prefix
