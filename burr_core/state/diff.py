"""Finds what changed in a state, including the edits that were made in place.

A `ChangeTracker` keeps a mirror of the last state that it saw (see `mirror.py`). It compares the
mirror with the new state at C speed, descends only where they differ, and patches the mirror.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sized
from itertools import islice
from typing import Any, Literal, NamedTuple

from burr_core.serde.flat_lists import flat_copy, is_table, keys_of
from burr_core.serde.placeholders import MAX_NODES, OPAQUE
from burr_core.state.alignment import (
    MAX_EDITS,
    best_shift,
    is_cheaper_to_replace,
    matching_prefix,
    moved_keys,
)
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
    identical,
    same_scalar,
)

Path = tuple[str | int, ...]

MAX_DEPTH = 48
"""How many levels of nesting are followed under one key of a state."""

_OWN_MIRRORS = TEXTS | {type(None)}
"""The types whose values never need a `Number` around them."""
_MISSING: Any = object()


class Change(NamedTuple):
    """One difference between the last state and the new one."""

    op: Literal["add", "remove", "replace", "order"]
    path: Path
    """The keys and indexes that lead to the change. "-" means the end of a list."""
    live: Any = None
    """The new value itself. For "order" it is the dict's keys in their new order."""
    new: Any = None
    """The mirror of the new value. It is valid until the next update."""
    old: Any = None
    """The mirror of the value that was there."""


class _TooLarge(Exception):
    """The value under one top-level key has more than `MAX_NODES` items."""


def _is_plain(is_plain_dict: Callable[[dict[Any, Any]], bool], value: Any) -> bool:
    cls = type(value)
    return cls in SCALARS or cls is list or (cls is dict and is_plain_dict(value))


class ChangeTracker:
    """Follows one state from update to update, and lists what changed each time.

    Args:
        view: Turns an object that is not plain JSON into a scalar, a list or a plain dict. It
            returns `OPAQUE` for one that it cannot look into.
        exact: If true, there are no limits on size and depth, subclasses of the plain types are
            always noticed, and a new order of keys is one "order" change. If false, a new order is
            spelled with the other operations, and is ignored among the top-level keys.
        is_plain_dict: Returns whether a dict needs no view. It may look only at the keys, and must
            check each key by itself.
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
        exact: bool = False,
        is_plain_dict: Callable[[dict[Any, Any]], bool] = has_text_keys,
        must_stay_whole: Callable[[Any], bool] | None = None,
        type_identity: Callable[[Any], object] = type,
        type_name: Callable[[Any], Any] = type,
        is_named_by: Callable[[Any, Any], bool] = lambda name, value: True,
    ) -> None:
        self._exact = exact
        self._is_plain_dict = is_plain_dict
        self._must_stay_whole = must_stay_whole
        self._is_named_by = is_named_by
        self._same = identical if exact else equal_in_order
        is_plain = functools.partial(_is_plain, is_plain_dict)
        self.viewer = Viewer(view, type_identity, type_name, is_plain, self._same)
        self._root: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._nodes_left = MAX_NODES
        # By the id of its mirror, each list of flat dicts with all its keys in order. A chat
        # history is one. Remembering the keys saves two passes over it at every step.
        self._table_keys: dict[int, tuple[list[Any], list[str]]] = {}
        self._earlier_table_keys: dict[int, tuple[list[Any], list[str]]] = {}

    def update(self, values: Mapping[str, Any]) -> list[Change]:
        """Return the changes since the last update, in the order in which they apply."""
        if self._table_keys or self._earlier_table_keys:
            self._earlier_table_keys, self._table_keys = self._table_keys, {}
        self._patch_dict(self._root, values, ())
        changes, self._changes = self._changes, []
        return changes

    def mirror_of(self, key: str) -> Any:
        """Return the mirror of a top-level key, or None. It is valid until the next update."""
        return self._root.get(key)

    def _mirror(self, value: Any, depth: int, ancestors: tuple[int, ...] = ()) -> Any:
        """Return a new mirror of `value`. `ancestors` has the ids of the containers around it."""
        cls = type(value)
        if cls in SCALARS:
            if self._exact or cls in _OWN_MIRRORS:
                return value
            # A `Number` is slower to compare. Only a round float can equal a number of another
            # type, and only NaN differs from itself.
            if cls is float and not (value * 1024).is_integer() and value == value:
                return value
            return Number(value)
        if not self._exact:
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
        if cls is dict and self._is_plain_dict(value):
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
        flat = flat_copy(items, SCALARS if self._exact else _OWN_MIRRORS)
        if not flat or type(flat[0]) is not dict:
            return flat
        keys = list(keys_of(flat))
        if not self._exact and (depth > MAX_DEPTH or len(keys) > self._nodes_left):
            return None
        # Check the types first, since a subclass of `str` would pass for a key that it equals.
        if not ({str}.issuperset(map(type, keys)) and self._is_plain_dict(dict.fromkeys(keys))):
            return None
        self._count_nodes(keys)
        if not self._exact:
            self._table_keys[id(flat)] = flat, keys
        return flat

    def _count_nodes(self, container: Sized) -> None:
        self._nodes_left -= len(container)
        if self._nodes_left < 0 and not self._exact:
            raise _TooLarge

    def _is_too_large(self, value: Any) -> bool:
        """Return whether mirroring `value` would pass the limit. Counting is far quicker."""
        level, nodes, viewer = [value], 0, self.viewer
        for _ in range(MAX_DEPTH):
            views = (item if viewer.is_plain(item) else viewer.view(item) for item in level)
            containers = [v for v in views if type(v) in (list, dict) and len(v) <= MAX_NODES]
            nodes += sum(map(len, containers))
            if nodes > MAX_NODES:
                return True
            level = []
            for container in containers:
                level += container if type(container) is list else container.values()
        return False

    def _add(self, live: Any, path: Path) -> Any:
        """Record that `live` was added, and return its mirror."""
        new = self._mirror(live, len(path))
        self._changes.append(Change("add", path, live, new))
        return new

    def _patch(self, mirror: Any, live: Any, path: Path) -> Any:
        """Record how `live` differs from `mirror`, and return the mirror of `live`."""
        cls = type(mirror)
        if cls is Number or cls in SCALARS:
            if same_scalar(mirror.value if cls is Number else mirror, live):
                return mirror
        elif cls is list or cls is dict:
            if self._try_to_patch_container(mirror, live, path):
                return mirror
        elif cls is Viewed and type(mirror.mirror) in (list, dict):
            if self._try_to_patch_object(mirror, live, path):
                return mirror
        elif cls is Opaque and mirror.reason == "too large" and mirror.length <= MAX_NODES:
            if self._is_too_large(live):
                if mirror == live:
                    return mirror
                raise _TooLarge
        elif mirror == live:
            return mirror
        new = self._mirror(live, len(path))
        self._changes.append(Change("replace", path, live, new, mirror))
        return new

    def _try_to_patch_object(self, mirror: Viewed, live: Any, path: Path) -> bool:
        """Patch the mirror of an object's view. Return False if the object needs a new name."""
        if not (mirror.has_same_type(live) and self._is_named_by(mirror.type_name, live)):
            return False
        return self._try_to_patch_container(mirror.mirror, self.viewer.view(live), path)

    def _try_to_patch_container(self, mirror: Any, live: Any, path: Path) -> bool:
        """Patch the mirror of a list or a dict. Return False if it is better replaced whole."""
        if type(live) is not type(mirror):
            return False
        if type(live) is list:
            return self._try_to_patch_list(mirror, live, path)
        return self._try_to_patch_dict(mirror, live, path)

    def _can_patch(self, mirror: Any, live: Any) -> bool:
        must_stay_whole = self._must_stay_whole
        return must_stay_whole is None or not (must_stay_whole(mirror) or must_stay_whole(live))

    def _try_to_patch_dict(self, mirror: dict[str, Any], live: dict[Any, Any], path: Path) -> bool:
        if self._same(mirror, live):
            return True
        if not (self._can_patch(mirror, live) and self._is_plain_dict(live)):
            return False
        moved = [] if self._exact else moved_keys(mirror, live)
        edits = len(mirror.keys() ^ live.keys()) + 2 * len(moved)
        unchanged = (mirror[key] for key in mirror if key in live)
        if 2 * len(moved) > len(live) or is_cheaper_to_replace(edits, unchanged):
            return False
        for key in moved:
            self._changes.append(Change("remove", (*path, key), old=mirror.pop(key)))
        self._patch_dict(mirror, live, path)
        return True

    def _patch_dict(self, mirror: dict[str, Any], live: Mapping[str, Any], path: Path) -> None:
        if not mirror.keys() <= live.keys():
            for key in [key for key in mirror if key not in live]:
                self._changes.append(Change("remove", (*path, key), old=mirror.pop(key)))
        for key, item in live.items():
            known = mirror.get(key, _MISSING)
            if known is item or (type(known) is Number and known.value is item):
                continue
            if not path:  # Each top-level key has a limit of its own.
                self._nodes_left, changes_before = MAX_NODES, len(self._changes)
            try:
                if known is _MISSING:
                    mirror[key] = self._add(item, (*path, key))
                else:
                    mirror[key] = self._patch(known, item, (*path, key))
            except _TooLarge:
                if path:
                    raise
                mirror[key] = new = Opaque(self.viewer, item, "too large")
                change = Change("replace", (key,), item, new, known)
                if known is _MISSING:
                    change = Change("add", (key,), item, new)
                self._changes[changes_before:] = [change]
        if self._exact and list(mirror) != list(live):
            self._changes.append(Change("order", path, list(live)))
            for key in live:
                mirror[key] = mirror.pop(key)

    def _try_to_patch_list(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        if not self._can_patch(mirror, live):
            return self._same(mirror, live)
        growth = len(live) - len(mirror)
        has_lost_most = -growth > max(len(live), MAX_EDITS)
        if has_lost_most or is_cheaper_to_replace(growth, mirror):
            return False
        if growth >= 0 and self._try_to_append(mirror, live, path):
            return True
        return self._try_to_patch_middle(mirror, live, path)

    def _try_to_append(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        """Patch the mirror of a list that has only grown at its end. Return False for any other."""
        old_length = len(mirror)
        appended = live[old_length:]
        self._count_nodes(appended)
        table = self._earlier_table_keys.pop(id(mirror), None)
        # Comparing with a slice of `live` would copy the whole list. Padding the mirror with the
        # new items, and taking them off again, copies only those.
        mirror += appended
        if table is None:
            has_only_grown = self._same(mirror, live)
        else:
            old_rows = islice(live, old_length)
            has_only_grown = equal(mirror, live) and list(keys_of(old_rows)) == table[1]
        del mirror[old_length:]
        if not has_only_grown:
            return False
        added = [self._add(item, (*path, "-")) for item in appended]
        mirror += added
        if table is not None and (not added or is_table(flat_copy(added, _OWN_MIRRORS))):
            table[1].extend(keys_of(added))
            self._table_keys[id(mirror)] = table
        return True

    def _try_to_patch_middle(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        """Patch what lies between the items that the old and the new list begin and end with."""
        same = self._same
        start = matching_prefix(same, mirror, live)
        tail = matching_prefix(same, mirror[start:][::-1], live[start:][::-1])
        end = len(live) - tail
        old, new = mirror[start : len(mirror) - tail], live[start:end]
        shift = best_shift(same, old, new)
        pairs = zip(old[max(shift, 0) :], new[max(-shift, 0) :], strict=False)
        replaced = sum(type(item) in SCALARS and not same(was, item) for was, item in pairs)
        if is_cheaper_to_replace(replaced, mirror):
            return False
        # First remove or insert the items by which the list has shifted.
        self._remove(mirror, start, shift, path)
        for index in range(start, start - shift):
            mirror.insert(index, self._add(live[index], (*path, index)))
        # Then patch the items that stand at the same index in both lists.
        paired_end = min(end, len(mirror) - tail)
        for index in range(start + max(0, -shift), paired_end):
            if not same(mirror[index], live[index]):
                mirror[index] = self._patch(mirror[index], live[index], (*path, index))
        # Last, remove the old items or insert the new items that are left over.
        self._remove(mirror, paired_end, len(mirror) - tail - paired_end, path)
        for index in range(paired_end, end):
            place = "-" if index == len(mirror) else index
            mirror.insert(index, self._add(live[index], (*path, place)))
        return True

    def _remove(self, mirror: list[Any], start: int, count: int, path: Path) -> None:
        if count > 0:
            indexes = reversed(range(start, start + count))  # This way each keeps its old index.
            self._changes += [Change("remove", (*path, at), old=mirror[at]) for at in indexes]
            del mirror[start : start + count]
