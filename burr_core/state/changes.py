"""`Change`, and the base class of the trackers that list the changes from one state to the next.

A tracker keeps a mirror, which is its own copy of the last state that it saw. It compares the
mirror with the new state, descends only where they differ, and patches the mirror. `diff.py` has
the tracker for spans, and `json_diff.py` has the exact one for checkpoints.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from burr_core.state.alignment import (
    MAX_EDITS,
    Same,
    best_shift,
    is_cheaper_to_replace,
    matching_prefix,
)
from burr_core.state.frozen import NOTHING_FROZEN, FrozenValues, dropped_items
from burr_core.state.mirror import SCALARS

Path = tuple[str | int, ...]

MISSING: Any = object()
"""The mirror of a key that the last state did not have."""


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


class Tracker(abc.ABC):
    """Follows one state from update to update, and lists what changed each time.

    Args:
        same: Returns whether a mirror still matches a live value.
        root: The mirror of the state to start from. The tracker edits it in place.
    """

    def __init__(self, same: Same, root: dict[str, Any]) -> None:
        self._same = same
        self._root = root
        self._changes: list[Change] = []
        self._frozen = self._earlier_frozen = NOTHING_FROZEN

    def update(
        self, values: Mapping[str, Any], frozen: FrozenValues = NOTHING_FROZEN
    ) -> list[Change]:
        """Return the changes since the last update, in the order in which they apply.

        Args:
            values: The new state.
            frozen: Frozen values. Where `values` holds one of them, and did so in the last update
                too, the tracker need not compare it with the mirror.
        """
        if frozen:
            frozen = {key: value for key, value in frozen.items() if values.get(key) is value}
        self._earlier_frozen, self._frozen = self._frozen, frozen
        self._patch_dict(self._root, values, ())
        changes, self._changes = self._changes, []
        return changes

    @abc.abstractmethod
    def _mirror(self, value: Any, depth: int) -> Any:
        """Return a new mirror of `value`, which lies at this depth in the state."""

    @abc.abstractmethod
    def _try_to_patch(self, mirror: Any, live: Any, path: Path) -> bool:
        """Bring `mirror` up to date in place. Return False if it must be replaced whole."""

    @abc.abstractmethod
    def _can_patch(self, mirror: Any, live: Any) -> bool:
        """Return whether a change may lead into these two lists or these two dicts."""

    def _moved_keys(self, mirror: dict[str, Any], live: dict[str, Any]) -> list[str]:
        """Return the keys to remove and add again, so that a dict gets its new order."""
        return []

    def _add(self, live: Any, path: Path) -> Any:
        """Record that `live` was added, and return its mirror."""
        new = self._mirror(live, len(path))
        self._changes.append(Change("add", path, live, new))
        return new

    def _patch(self, mirror: Any, live: Any, path: Path) -> Any:
        """Record how `live` differs from `mirror`, and return the mirror of `live`."""
        if self._try_to_patch(mirror, live, path):
            return mirror
        new = self._mirror(live, len(path))
        self._changes.append(Change("replace", path, live, new, mirror))
        return new

    def _try_to_patch_container(self, mirror: Any, live: Any, path: Path) -> bool:
        """Patch the mirror of a list or a dict. Return False if it is better replaced whole."""
        if type(live) is not type(mirror):
            return False
        if type(live) is list:
            return self._try_to_patch_list(mirror, live, path)
        return self._try_to_patch_dict(mirror, live, path)

    def _try_to_patch_dict(self, mirror: dict[str, Any], live: dict[Any, Any], path: Path) -> bool:
        # A frozen dict is compared value by value below, where identity spares most of the work.
        if self._frozen_before(live, path) is None and self._same(mirror, live):
            return True
        if not self._can_patch(mirror, live):
            return self._same(mirror, live)
        moved = self._moved_keys(mirror, live)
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
        unchanged = self._earlier_frozen
        if path:
            unchanged = self._frozen_before(live, path) or NOTHING_FROZEN
        for key, item in live.items():
            known = mirror.get(key, MISSING)
            if known is MISSING or (known is not item and unchanged.get(key, MISSING) is not item):
                mirror[key] = self._patch_entry(known, item, (*path, key))

    def _patch_entry(self, known: Any, live: Any, path: Path) -> Any:
        """Record how one value of a dict has changed, and return its mirror."""
        if known is MISSING:
            return self._add(live, path)
        return self._patch(known, live, path)

    def _try_to_patch_list(self, mirror: list[Any], live: list[Any], path: Path) -> bool:
        if not self._can_patch(mirror, live):
            return self._same(mirror, live)
        growth = len(live) - len(mirror)
        has_lost_most = -growth > max(len(live), MAX_EDITS)
        if has_lost_most or is_cheaper_to_replace(growth, mirror):
            return False
        dropped = dropped_items(self._frozen_before(live, path), live)
        if dropped is not None:
            self._remove(mirror, dropped.start, dropped.length, path)
        elif growth < 0 or not self._begins_with(mirror, live):
            return self._try_to_patch_middle(mirror, live, path)
        self._append(mirror, live[len(mirror) :], path)
        return True

    def _frozen_before(self, live: Any, path: Path) -> Any:
        """If `live` is a frozen container, return the one that was at `path` before, or None."""
        earlier: Any = self._earlier_frozen
        current: Any = self._frozen
        for key in path:
            if type(key) is not str or type(earlier) is not dict or type(current) is not dict:
                return None
            earlier, current = earlier.get(key), current.get(key)
        return earlier if current is live and type(earlier) is type(live) else None

    def _append(self, mirror: list[Any], items: list[Any], path: Path) -> None:
        mirror += [self._add(item, (*path, "-")) for item in items]

    def _begins_with(self, mirror: list[Any], live: list[Any]) -> bool:
        """Return whether the first items of `live` match all of `mirror`."""
        return self._same(mirror, live[: len(mirror)])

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
