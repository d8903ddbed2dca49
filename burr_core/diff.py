"""Finds what changed in a state, in-place edits included.

A `Shadow` keeps a mirror of the last state: its own lists and dicts around the same strings.
It compares mirror and state at C speed, descends only where they differ, and patches the mirror.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from itertools import chain, islice
from operator import is_
from typing import Any, Literal, NamedTuple

Path = tuple[str | int, ...]

MAX_DEPTH = 48
MAX_NODES = 200_000  # mirrored under one top-level key in one update
_SHIFTS_TRIED = 4
_MOST_REMOVALS = 64  # a list that loses more, and over half of its items, is replaced
_LEAVES = frozenset({str, int, float, bool, type(None)})

OPAQUE: Any = object()
"""What a view returns for an object that it cannot look into."""


class Change(NamedTuple):
    op: Literal["add", "remove", "replace", "order"]
    path: Path
    """Keys and indexes. "-" is the end of a list."""
    live: Any = None
    """The new value itself, or for "order" the keys of the dict."""
    new: Any = None
    """Its mirror, valid until the next update."""
    old: Any = None
    """The mirror of what was there."""


_change = tuple.__new__  # a named tuple's own constructor takes three times as long


class Number:
    """A number that equals no number of another type, unlike 1, 1.0 and True."""

    __slots__ = ("value",)

    def __init__(self, value: float) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return other is self.value or _same_leaf(self.value, other)


class Viewed:
    """Any other object, mirrored through the view of it."""

    __slots__ = ("mirror", "shadow")

    def __init__(self, shadow: Shadow, mirror: Any) -> None:
        self.shadow, self.mirror = shadow, mirror

    def __eq__(self, other: object) -> bool:
        shadow = self.shadow
        return not shadow.is_plain(other) and shadow.same(self.mirror, shadow.view(other))


class Opaque:
    """Something not mirrored. Only its replacement, or a change of length, is noticed."""

    __slots__ = ("length", "reason", "value")

    def __init__(self, value: Any, reason: Literal["object", "cycle", "too deep", "too large"]):
        self.value, self.reason, self.length = value, reason, _length(value)

    def __eq__(self, other: object) -> bool:
        return other is self.value and _length(other) == self.length


class _TooLarge(Exception):
    pass


def _length(value: Any) -> int:
    return len(value) if type(value) in (list, dict, tuple, set) else 0


def _same_leaf(known: Any, live: Any) -> bool:
    kind = type(known)
    return kind is type(live) and (repr(known) == repr(live) if kind is float else known == live)


def _has_text_keys(value: dict[Any, Any]) -> bool:
    return {str}.issuperset(map(type, value))


def _equal(mirror: Any, live: Any) -> bool:
    try:
        return (mirror == live) is True
    except Exception:  # an array's truth value, or a user's __eq__
        return False


def identical(mirror: Any, live: Any) -> bool:
    """Unlike `==`, this sees key order, subclasses and number types in lists and dicts."""
    kind = type(mirror)
    if kind is Viewed:
        return bool(mirror == live)
    if kind is not type(live):
        return False
    if kind is dict:
        mirror, live = [mirror], [live]
    elif kind is not list:
        return mirror is live or _same_leaf(mirror, live)
    if len(mirror) != len(live):
        return False
    if set(map(type, mirror)) == set(map(type, live)) == {dict}:  # all rows at once, at C speed
        if list(map(len, mirror)) != list(map(len, live)):
            return False
        keys, live_keys = list(chain.from_iterable(mirror)), list(chain.from_iterable(live))
        if not _all_same(keys, live_keys):
            return False
        mirror = list(chain.from_iterable(map(dict.values, mirror)))
        live = list(chain.from_iterable(map(dict.values, live)))
    return _all_same(mirror, live)


def _all_same(mirrors: list[Any], lives: list[Any]) -> bool:
    if all(map(is_, mirrors, lives)):
        return True
    if {str}.issuperset(map(type, lives)):  # equal text, as after a load
        return mirrors == lives
    return all(
        mirror is live or identical(mirror, live)
        for mirror, live in zip(mirrors, lives, strict=True)
    )


class Shadow:
    """Follows one state from update to update.

    `view` turns any object but a JSON leaf, a list or a dict that `is_plain_dict` accepts into
    one of those, or into `OPAQUE`. An `exact` shadow reports key order too, and has no limits.
    A list for which `is_whole` holds, before or after, is replaced and never patched.
    """

    def __init__(
        self,
        view: Callable[[Any], Any],
        *,
        exact: bool = False,
        is_plain_dict: Callable[[dict[Any, Any]], bool] = _has_text_keys,
        is_whole: Callable[[list[Any]], bool] | None = None,
    ) -> None:
        self._is_whole = is_whole
        self.view = view
        self.same = identical if exact else _equal
        self._exact = exact
        self._is_plain_dict = is_plain_dict
        self._root: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._nodes_left = MAX_NODES

    def is_plain(self, value: Any) -> bool:
        kind = type(value)
        return kind in _LEAVES or kind is list or (kind is dict and self._is_plain_dict(value))

    def update(self, values: Mapping[str, Any]) -> list[Change]:
        """The changes since the last update, in the order in which they apply."""
        self._patch_dict(self._root, values, ())
        changes, self._changes = self._changes, []
        return changes

    def _mirror(self, value: Any, depth: int, ancestors: tuple[int, ...] = ()) -> Any:
        kind = type(value)
        if kind in _LEAVES:
            if self._exact or kind is str or value is None:
                return value
            # A box makes comparing slower, and only a round float equals a number of another type.
            return value if kind is float and not (value * 1024).is_integer() else Number(value)
        if not self._exact:
            if id(value) in ancestors:
                return Opaque(value, "cycle")
            if depth + len(ancestors) > MAX_DEPTH:
                return Opaque(value, "too deep")
            ancestors = (*ancestors, id(value))
        if kind is list:
            self._spend(value)
            return [self._mirror(item, depth, ancestors) for item in value]
        if kind is dict and self._is_plain_dict(value):
            self._spend(value)
            return {key: self._mirror(item, depth, ancestors) for key, item in value.items()}
        seen = self.view(value)
        if seen is OPAQUE:
            return Opaque(value, "object")
        return Viewed(self, self._mirror(seen, depth, ancestors))

    def _spend(self, container: Sized) -> None:
        self._nodes_left -= len(container)
        if self._nodes_left < 0 and not self._exact:
            raise _TooLarge

    def _add(self, live: Any, path: Path) -> Any:
        new = self._mirror(live, len(path))
        self._changes.append(_change(Change, ("add", path, live, new, None)))
        return new

    def _patch(self, mirror: Any, live: Any, path: Path) -> Any:
        """Record how `live` differs, and return its mirror."""
        kind = type(mirror)
        if kind is Number or kind in _LEAVES:
            if _same_leaf(mirror.value if kind is Number else mirror, live):
                return mirror
        elif kind is list:
            if type(live) is list and len(mirror) - len(live) <= max(len(live), _MOST_REMOVALS):
                if self._is_whole is None or not (self._is_whole(mirror) or self._is_whole(live)):
                    self._patch_list(mirror, live, path)
                    return mirror
                if self.same(mirror, live):
                    return mirror
        elif kind is dict:
            if type(live) is dict and self.same(mirror, live):
                return mirror
            if type(live) is dict and self._is_plain_dict(live):
                self._patch_dict(mirror, live, path)
                return mirror
        elif kind is Viewed and type(mirror.mirror) in (list, dict) and not self.is_plain(live):
            seen = self.view(live)
            if type(seen) is type(mirror.mirror):
                mirror.mirror = self._patch(mirror.mirror, seen, path)
                return mirror
        elif mirror == live:
            return mirror
        elif kind is Opaque and mirror.reason == "too large" and 0 < mirror.length <= _length(live):
            raise _TooLarge
        new = self._mirror(live, len(path))
        self._changes.append(_change(Change, ("replace", path, live, new, mirror)))
        return new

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
                mirror[key] = new = Opaque(item, "too large")
                op: Literal["add", "replace"] = "add" if known is OPAQUE else "replace"
                self._changes[recorded:] = [Change(op, (key,), item, new, known)]
        if self._exact and list(mirror) != list(live):
            self._changes.append(Change("order", path, list(live)))
            for key in live:
                mirror[key] = mirror.pop(key)

    def _patch_list(self, mirror: list[Any], live: list[Any], path: Path) -> None:
        known = len(mirror)
        if len(live) >= known:
            self._spend(range(known, len(live)))
            mirror += live[known:]  # lent for one comparison, which saves copying the rest
            only_grew = self.same(mirror, live)
            del mirror[known:]
            if only_grew:
                mirror += [self._add(item, (*path, "-")) for item in live[known:]]
                return
        at, end = self._patch_middle(mirror, live, path)
        for index in range(at, end):
            place = "-" if index == len(mirror) else index
            mirror.insert(index, self._add(live[index], (*path, place)))

    def _patch_middle(self, mirror: list[Any], live: list[Any], path: Path) -> tuple[int, int]:
        """Bring the lists into line but for a run of new items, whose bounds are returned."""
        start = self._run_of_same(mirror, live)
        tail = self._run_of_same(mirror[start:][::-1], live[start:][::-1])
        end = len(live) - tail
        shift = self._best_shift(mirror[start : len(mirror) - tail], live[start:end])
        self._remove(mirror, start, shift, path)
        for index in range(start, start - shift):
            mirror.insert(index, self._add(live[index], (*path, index)))
        paired_end = min(end, len(mirror) - tail)
        for index in range(start + max(0, -shift), paired_end):
            if not self.same(mirror[index], live[index]):
                mirror[index] = self._patch(mirror[index], live[index], (*path, index))
        self._remove(mirror, paired_end, len(mirror) - tail - paired_end, path)
        return paired_end, end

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
