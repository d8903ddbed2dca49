"""Freezes the values of a state, so that undoing, saving and tracing share one copy of it.

A frozen value is a private copy. It is made of ordinary lists, dicts and objects, but nobody edits
it. Freezing compares the app's live value with the earlier frozen one, which finds any edit in
place. What has not changed is shared with the earlier one, down to the old items of a list. So
whoever holds both can tell by identity alone what is unchanged.

Some values cannot be frozen, because an edit to them could go unseen. Examples are an array and an
object with a serializer of the user's. A value that holds one container twice is not frozen either,
since it may contain itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from operator import is_
from types import MappingProxyType
from typing import Any, NamedTuple

from burr_core.serde import has_field_serde
from burr_core.serde.attributes import attributes_of, with_attributes
from burr_core.serde.codec import CopyLevel, Shape
from burr_core.serde.flat_lists import flat_copy
from burr_core.serde.registered import codec_for
from burr_core.state.alignment import MAX_EDITS, matching_prefix
from burr_core.state.base import State, is_reserved
from burr_core.state.comparison import Comparison

FrozenValues = Mapping[str, Any]
"""The frozen copy of each value of a state that has one, by key. Texts and numbers need none."""

NOTHING_FROZEN: FrozenValues = MappingProxyType({})

_SCALARS = frozenset({str, int, float, bool, type(None)})
# The values of a small dict near the top are frozen one by one, since one may be a long history.
_MAX_KEYS_FROZEN_SINGLY = 32
_MAX_DEPTH_FROZEN_SINGLY = 2
_MIN_ITEMS_AFTER_DROP = 8


class _CannotFreezeError(Exception):
    """The signal that a value cannot be frozen."""


class _ContentsComparison(Comparison):
    """Compares two objects by what their codec says that they consist of."""

    def same_objects(self, knowns: list[Any], lives: list[Any]) -> bool:
        cls: type = type(knowns[0])
        if not {cls}.issuperset(map(type, lives)):
            return False
        if cls in _SCALARS:
            return super().same_objects(knowns, lives)
        contents_of = codec_for(cls).contents
        # Many small lists that all stay alive would keep the garbage collector busy.
        known_parts: list[Any] = []
        live_parts: list[Any] = []
        for known, live in zip(map(contents_of, knowns), map(contents_of, lives), strict=True):
            if known is None or live is None or len(known) != len(live):
                return False
            known_parts += known
            live_parts += live
        return self.same(known_parts, live_parts)


is_unedited = _ContentsComparison().same
"""Takes a frozen value and a live one, and returns whether they still match exactly."""


class Freezer:
    """Keeps the frozen values of one application up to date.

    Args:
        hooks_may_edit: Whether the app has a hook that may edit the state in place. The values are
            then compared again whenever a hook asks for them.
    """

    def __init__(self, hooks_may_edit: bool) -> None:
        self.hooks_may_edit = hooks_may_edit
        self.state: State[Any] | None = None
        """The state that `values` are copies of."""
        self.values: FrozenValues = {}
        self.has_all_values = True
        """False if the state has a value that is not a scalar and was not frozen."""
        self._refused_keys: set[Any] = set()
        """The keys that could not be frozen once. Trying again at each step would waste time."""

    def update(self, state: State[Any]) -> None:
        """Freeze the values of `state`. This is the comparison that sees edits in place."""
        frozen_values, has_all_values = {}, True
        for key, live in state._values.items():
            if type(live) in _SCALARS:
                continue
            frozen = None
            is_users_key = type(key) is str and not is_reserved(key)
            if is_users_key and key not in self._refused_keys and not has_field_serde(key):
                frozen = freeze(live, self.values.get(key))
            if frozen is None:
                self._refused_keys.add(key)
                has_all_values = False
            else:
                frozen_values[key] = frozen
        self.state, self.values, self.has_all_values = state, frozen_values, has_all_values

    def offer(self, state: State[Any]) -> None:
        """Make `state` the one whose frozen values the hooks can ask for."""
        if self.hooks_may_edit:
            self.state = state
        else:
            self.update(state)

    def values_of(self, state: State[Any]) -> FrozenValues:
        """Return the frozen values of `state`, or none if it is not the state that was offered."""
        if state is not self.state:
            return NOTHING_FROZEN
        if self.hooks_may_edit:
            self.update(state)
        return self.values


def thaw(frozen: Any) -> Any:
    """Return a copy of a frozen value, which may be edited."""
    return _copy(frozen, set())


def freeze(live: Any, earlier: Any = None) -> Any:
    """Return a frozen copy that shares what it can with `earlier`, or None if there can be none."""
    try:
        return _refreeze(live, earlier, set(), 0)
    except Exception:  # Besides our own signal, the value may be nested too deeply.
        return None


def _refreeze(live: Any, earlier: Any, seen_ids: set[int], depth: int) -> Any:
    cls = type(live)
    if cls in _SCALARS or cls is not type(earlier):
        return _copy(live, seen_ids)
    if cls is list:
        kept = _kept_items(earlier, live)
        if len(kept) == len(earlier) == len(live):
            return earlier
        return kept + _copy_items(live[len(kept) :], seen_ids)
    if cls is dict and len(live) <= _MAX_KEYS_FROZEN_SINGLY and depth < _MAX_DEPTH_FROZEN_SINGLY:
        _check_keys(live)
        frozen = {
            key: _refreeze(item, earlier.get(key), seen_ids, depth + 1)
            for key, item in live.items()
        }
        return earlier if is_unedited(earlier, frozen) else frozen
    return earlier if is_unedited(earlier, live) else _copy(live, seen_ids)


def _kept_items(earlier: list[Any], live: list[Any]) -> list[Any]:
    """Return the frozen items that `live` still begins with. A few may have been dropped."""
    if is_unedited(earlier, live[: len(earlier)]):
        return earlier
    start = matching_prefix(is_unedited, earlier, live)
    # A sliding window drops the oldest items, or those after a system prompt.
    for resume_at in range(start + 1, min(len(earlier), start + 1 + MAX_EDITS)):
        rest = earlier[resume_at:]
        if is_unedited(rest[:1], live[start : start + 1]):
            if is_unedited(rest, live[start : start + len(rest)]):
                return earlier[:start] + rest
            break
    return earlier[:start]


def _copy(value: Any, seen_ids: set[int]) -> Any:
    """Return a copy of `value` that shares nothing mutable with it, or with any other copy."""
    cls: Any = type(value)
    if cls in _SCALARS:
        return value
    if cls is not list and cls is not dict:
        codec = codec_for(cls)
        if codec.contents(value) is None:
            raise _CannotFreezeError
        is_immutable = not codec.is_copied(cls, CopyLevel.STORED)
        if is_immutable or (cls is tuple and _SCALARS.issuperset(map(type, value))):
            return value
    if id(value) in seen_ids:
        raise _CannotFreezeError
    seen_ids.add(id(value))
    if cls is list:
        return _copy_items(value, seen_ids)
    if cls is dict:
        _check_keys(value)
        return _copy_values(value, seen_ids)
    if codec.shape is Shape.RECORD:  # A class's own way to copy itself may share or drop a part.
        return with_attributes(cls, _copy_values(attributes_of(value), seen_ids))
    return codec.copy(value, lambda item: _copy(item, seen_ids))


def _copy_items(items: list[Any], seen_ids: set[int]) -> list[Any]:
    copied = flat_copy(items, _SCALARS)
    if not copied:
        return [_copy(item, seen_ids) for item in items]
    if type(copied[0]) is dict:
        _check_keys(set().union(*copied))
    return copied


def _copy_values(values: dict[Any, Any], seen_ids: set[int]) -> dict[Any, Any]:
    return {
        key: item if type(item) in _SCALARS else _copy(item, seen_ids)
        for key, item in values.items()
    }


def _check_keys(keys: Iterable[Any]) -> None:
    """Raise unless the keys of a dict are immutable, since its copy shares them."""
    for key in keys:
        if type(key) is tuple:
            _check_keys(key)
        elif type(key) not in _SCALARS and _copy(key, set()) is not key:
            raise _CannotFreezeError


class DroppedItems(NamedTuple):
    """A run of items that a list has lost."""

    start: int
    length: int


def dropped_items(earlier: Any, later: Any) -> DroppedItems | None:
    """Say how one frozen list became another, if it lost at most one run and then only grew."""
    if type(earlier) is not list or type(later) is not list:
        return None
    are_kept = [*map(is_, earlier, later), False]
    start = are_kept.index(False)
    if start == len(earlier):
        return DroppedItems(start, 0)
    for length in range(1, min(len(earlier) - start, MAX_EDITS + 1)):
        if start < len(later) and earlier[start + length] is later[start]:
            rest = earlier[start + length :]
            # A few matching items may be chance, and replacing an item is then the plainer change.
            is_long_enough = _MIN_ITEMS_AFTER_DROP <= len(rest) <= len(later) - start
            is_rest_kept = is_long_enough and all(map(is_, rest, later[start:]))
            return DroppedItems(start, length) if is_rest_kept else None
    return None
