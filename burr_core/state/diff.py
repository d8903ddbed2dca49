"""Finds what changed in a state, in-place edits included.

A `Shadow` keeps a mirror of the last state: its own lists and dicts around the same strings.
It compares mirror and state at C speed, descends only where they differ, and patches the mirror.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from burr_core.serde.flat import flat_copy, is_table, keys_of
from burr_core.state.mirror import (
    LEAVES,
    OPAQUE,
    TEXTS,
    Number,
    Opaque,
    Summary,
    Viewed,
    equal,
    has_text_keys,
    identical,
    same_leaf,
)

__all__ = [
    "MAX_DEPTH",
    "MAX_NODES",
    "OPAQUE",
    "Change",
    "Number",
    "Opaque",
    "Path",
    "Shadow",
    "Summary",
    "Viewed",
    "has_text_keys",
]

Path = tuple[str | int, ...]

MAX_DEPTH = 48
MAX_NODES = 200_000  # mirrored under one top-level key in one update
_SHIFTS_TRIED = 4
_MOST_EDITS = 64  # a container that needs more may be replaced whole
_BYTES_AN_EDIT = 32  # about what a patch spends on one, beside its value
_UNBOXED = TEXTS | {type(None)}


class Change(NamedTuple):
    """One difference between the last state and this one."""

    op: Literal["add", "remove", "replace", "order"]
    path: Path
    """Keys and indexes. "-" is the end of a list."""
    live: Any = None
    """The new value itself, or for "order" the keys of the dict."""
    new: Any = None
    """Its mirror, valid until the next update."""
    old: Any = None
    """The mirror of what was there."""


class _TooLarge(Exception):
    pass


def _is_cheaper_whole(edits: int, kept: Iterable[Any]) -> bool:
    """Whether so many edits cost more than repeating these mirrors."""
    if edits <= _MOST_EDITS:
        return False
    spare, pending = edits * _BYTES_AN_EDIT, list(kept)
    while pending and spare >= 0:
        item = pending.pop()
        if type(item) is Viewed:
            item = item.mirror
        spare -= len(item) if type(item) is str else 8
        if type(item) is list or type(item) is dict:
            pending += item.values() if type(item) is dict else item
    return spare >= 0


class Shadow:
    """Follows one state from update to update.

    `view` turns any object but a JSON leaf, a list or a dict that `is_plain_dict` accepts into
    one of those, or into `OPAQUE`. `is_plain_dict` judges by the keys alone, each by itself.
    An object has changed if its type has, unless the `view_names_types` and so decides alone.
    An `exact` shadow reports key order too, and has no limits.
    A list or a dict for which `is_whole` holds, before or after, is replaced, never patched.
    """

    def __init__(
        self,
        view: Callable[[Any], Any],
        *,
        exact: bool = False,
        is_plain_dict: Callable[[dict[Any, Any]], bool] = has_text_keys,
        is_whole: Callable[[Any], bool] | None = None,
        view_names_types: bool = False,
    ) -> None:
        self._is_whole, self._view_names_types = is_whole, view_names_types
        self.view = view
        self.same = identical if exact else equal
        self._exact = exact
        self._is_plain_dict = is_plain_dict
        self._root: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._nodes_left = MAX_NODES

    def is_plain(self, value: Any) -> bool:
        kind = type(value)
        return kind in LEAVES or kind is list or (kind is dict and self._is_plain_dict(value))

    def update(self, values: Mapping[str, Any]) -> list[Change]:
        """The changes since the last update, in the order in which they apply."""
        self._patch_dict(self._root, values, ())
        changes, self._changes = self._changes, []
        return changes

    def mirror_of(self, key: str) -> Any:
        """That of a top-level key, or None. It is valid until the next update."""
        return self._root.get(key)

    def _mirror(self, value: Any, depth: int, ancestors: tuple[int, ...] = ()) -> Any:
        kind = type(value)
        if kind in LEAVES:
            if self._exact or kind in TEXTS or value is None:
                return value
            # A box makes comparing slower, and only a round float equals a number of another type.
            return value if kind is float and not (value * 1024).is_integer() else Number(value)
        if not self._exact:
            if id(value) in ancestors:
                return Opaque(self, value, "cycle")
            if depth + len(ancestors) > MAX_DEPTH:
                return Opaque(self, value, "too deep")
            if (kind is list or kind is dict) and len(value) > MAX_NODES:
                return Opaque(self, value, "too large")
            ancestors = (*ancestors, id(value))
        if kind is list:
            self._spend(value)
            flat = self._flat_mirror(value, depth + len(ancestors))
            return flat or [self._mirror(item, depth, ancestors) for item in value]
        if kind is dict and self._is_plain_dict(value):
            self._spend(value)
            return {
                key: item if type(item) is str else self._mirror(item, depth, ancestors)
                for key, item in value.items()
            }
        seen = self.view(value)
        if seen is OPAQUE:
            return Opaque(self, value, "object")
        return Viewed(self, self._mirror(seen, depth, ancestors), kind)

    def _flat_mirror(self, items: list[Any], depth: int) -> list[Any] | None:
        """A copy of a flat list, if that is all that its mirror would be."""
        flat = flat_copy(items, LEAVES if self._exact else _UNBOXED)
        if flat is None or not is_table(flat):
            return flat
        keys = list(keys_of(flat))
        is_within_limits = self._exact or (depth <= MAX_DEPTH and len(keys) <= self._nodes_left)
        # The types come first, since a subclass of `str` would pass for a key that it equals.
        has_plain_keys = {str}.issuperset(map(type, keys)) and self._is_plain_dict(
            dict.fromkeys(keys)
        )
        if not (is_within_limits and has_plain_keys):
            return None
        self._spend(keys)
        return flat

    def _spend(self, container: Sized) -> None:
        self._nodes_left -= len(container)
        if self._nodes_left < 0 and not self._exact:
            raise _TooLarge

    def _is_too_large(self, value: Any) -> bool:
        """Whether mirroring it would pass the limit. Counting by levels finds out far sooner."""
        level, nodes = [value], 0
        for _ in range(MAX_DEPTH):
            seen = (v if self.is_plain(v) else self.view(v) for v in level)
            containers = [v for v in seen if type(v) in (list, dict) and len(v) <= MAX_NODES]
            nodes += sum(map(len, containers))
            if nodes > MAX_NODES:
                return True
            level = [item for v in containers for item in (v if type(v) is list else v.values())]
        return False

    def _add(self, live: Any, path: Path) -> Any:
        new = self._mirror(live, len(path))
        self._changes.append(Change("add", path, live, new))
        return new

    def _patch(self, mirror: Any, live: Any, path: Path) -> Any:
        """Record how `live` differs, and return its mirror."""
        kind = type(mirror)
        if kind is Number or kind in LEAVES:
            if same_leaf(mirror.value if kind is Number else mirror, live):
                return mirror
        elif kind is list:
            if type(live) is list and self._patch_list(mirror, live, path):
                return mirror
        elif kind is dict:
            if type(live) is dict and self.same(mirror, live):
                return mirror
            if type(live) is dict and self._can_patch(mirror, live) and self._is_plain_dict(live):
                kept = (mirror[key] for key in mirror if key in live)
                if not _is_cheaper_whole(len(mirror.keys() ^ live.keys()), kept):
                    self._patch_dict(mirror, live, path)
                    return mirror
        elif kind is Viewed and type(mirror.mirror) in (list, dict) and mirror.is_like(live):
            seen = self.view(live)
            if type(seen) is type(mirror.mirror):
                mirror.mirror = self._patch(mirror.mirror, seen, path)
                return mirror
        elif kind is Opaque and mirror.reason == "too large" and mirror.length <= MAX_NODES:
            if self._is_too_large(live):
                if mirror == live:
                    return mirror
                raise _TooLarge
        elif mirror == live:
            return mirror
        new = self._mirror(live, len(path))
        self._changes.append(Change("replace", path, live, new, mirror))
        return new

    def _can_patch(self, mirror: Any, live: Any) -> bool:
        return self._is_whole is None or not (self._is_whole(mirror) or self._is_whole(live))

    def _patch_dict(self, mirror: dict[str, Any], live: Mapping[str, Any], path: Path) -> None:
        if not mirror.keys() <= live.keys():
            for key in [key for key in mirror if key not in live]:
                self._changes.append(Change("remove", (*path, key), old=mirror.pop(key)))
        for key, item in live.items():
            known = mirror.get(key, OPAQUE)
            if known is item or (type(known) is Number and known.value is item):
                continue
            if not path:
                self._nodes_left, recorded = MAX_NODES, len(self._changes)
            try:
                if known is OPAQUE:
                    mirror[key] = self._add(item, (*path, key))
                else:
                    mirror[key] = self._patch(known, item, (*path, key))
            except _TooLarge:
                if path:
                    raise
                mirror[key] = new = Opaque(self, item, "too large")
                op: Literal["add", "replace"] = "add" if known is OPAQUE else "replace"
                self._changes[recorded:] = [Change(op, (key,), item, new, known)]
        if self._exact and list(mirror) != list(live):
            self._changes.append(Change("order", path, list(live)))
            for key in live:
                mirror[key] = mirror.pop(key)

    def _patch_list(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        """Patch the list, unless it is better replaced. Returns whether it was patched."""
        known = len(mirror)
        if not self._can_patch(mirror, live):
            return self.same(mirror, live)
        has_lost_most = known - len(live) > max(len(live), _MOST_EDITS)
        if has_lost_most or _is_cheaper_whole(len(live) - known, mirror):
            return False
        if len(live) >= known:
            self._spend(range(known, len(live)))
            # Comparing with a slice of `live` would copy the whole history. Padding the mirror
            # with the new items, and taking them off again, copies only those.
            mirror += live[known:]
            only_grew = self.same(mirror, live)
            del mirror[known:]
            if only_grew:
                mirror += [self._add(item, (*path, "-")) for item in live[known:]]
                return True
        return self._patch_middle(mirror, live, path)

    def _patch_middle(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        """As `_patch_list`, for what lies between the items that both lists begin and end with."""
        start = self._run_of_same(mirror, live)
        tail = self._run_of_same(mirror[start:][::-1], live[start:][::-1])
        end = len(live) - tail
        old, new = mirror[start : len(mirror) - tail], live[start:end]
        shift = self._best_shift(old, new)
        pairs = zip(old[max(shift, 0) :], new[max(-shift, 0) :], strict=False)
        replaced = sum(type(item) in LEAVES and not self.same(was, item) for was, item in pairs)
        if _is_cheaper_whole(replaced, mirror):
            return False
        self._remove(mirror, start, shift, path)
        for index in range(start, start - shift):
            mirror.insert(index, self._add(live[index], (*path, index)))
        paired_end = min(end, len(mirror) - tail)
        for index in range(start + max(0, -shift), paired_end):
            if not self.same(mirror[index], live[index]):
                mirror[index] = self._patch(mirror[index], live[index], (*path, index))
        self._remove(mirror, paired_end, len(mirror) - tail - paired_end, path)
        for index in range(paired_end, end):
            place = "-" if index == len(mirror) else index
            mirror.insert(index, self._add(live[index], (*path, place)))
        return True

    def _remove(self, mirror: list[Any], index: int, count: int, path: Path) -> None:
        if count > 0:
            places = reversed(range(index, index + count))  # so that each keeps its old index
            self._changes += [Change("remove", (*path, at), old=mirror[at]) for at in places]
            del mirror[index : index + count]

    def _run_of_same(self, mirror: list[Any], live: list[Any]) -> int:
        """How many leading items match, found by comparing ever smaller slices."""
        matched, step, limit = 0, 1, min(len(mirror), len(live))
        while step and matched < limit:
            end = min(matched + step, limit)
            if self.same(mirror[matched:end], live[matched:end]):
                matched, step = end, step * 2
            else:
                limit, step = end - 1, step // 2
        return matched

    def _best_shift(self, mirror: list[Any], live: list[Any]) -> int:
        """How many items left the front, as in a sliding window. Negative if some joined it."""
        if not mirror or not live:
            return 0

        def cost(shift: int) -> int:
            old, new = mirror[max(shift, 0) :], live[max(-shift, 0) :]
            paired, matched = min(len(old), len(new)), self._run_of_same(old, new)
            edited = paired - matched - sum(map(self.same, old[matched:], new[matched:]))
            return abs(shift) + edited + abs(len(old) - len(new))

        def pairs() -> Any:
            for distance in range(1, max(len(mirror), len(live))):
                if distance < len(mirror) and self.same(mirror[distance], live[0]):
                    yield distance
                if distance < len(live) and self.same(mirror[0], live[distance]):
                    yield -distance

        best, lowest = 0, max(len(mirror), len(live)) + 1
        for shift in chain(islice(pairs(), _SHIFTS_TRIED), [0]):
            if (edits := cost(shift)) < lowest:
                best, lowest = shift, edits
            if lowest <= max(2, abs(len(mirror) - len(live))):
                break
        return best
