"""Freezes the values of a state, so that undoing, saving and tracing share one copy of it.

A frozen value is a private copy that nobody edits. Freezing a state compares it with the frozen
values of the state before, which finds any edit in place. What has not changed is shared with
those, and the same goes for the old items of a list that has grown. So whoever holds two frozen
values can tell by identity alone that nothing has changed, or that items were only appended.

Some values cannot be frozen, because an edit to them could go unseen. Examples are an array and an
object with a serializer of the user's. Their keys are left out, and are examined in full each time.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from operator import is_
from types import MappingProxyType
from typing import Any

from burr_core.serde import has_field_serde
from burr_core.serde.codec import CopyLevel
from burr_core.serde.flat_lists import flat_copy
from burr_core.serde.registered import codec_for
from burr_core.state.comparison import Comparison
from burr_core.state.copies import IMMUTABLE

FrozenValues = Mapping[str, Any]
"""The frozen copy of each value of a state that has one, by key. Texts and numbers need none."""

NOTHING_FROZEN: FrozenValues = MappingProxyType({})


class _CannotFreezeError(Exception):
    """The signal that a value holds an object whose edits could go unseen."""


class _ContentsComparison(Comparison):
    """Compares two objects by what their codec says that they consist of."""

    def same_objects(self, knowns: list[Any], lives: list[Any]) -> bool:
        cls: type = type(knowns[0])
        if not {cls}.issuperset(map(type, lives)):
            return False
        if cls in IMMUTABLE:
            return super().same_objects(knowns, lives)
        contents_of = codec_for(cls).contents
        live_contents = list(map(contents_of, lives))
        if None in live_contents:
            return False
        return self.same(list(map(contents_of, knowns)), live_contents)


_same = _ContentsComparison().same


def freeze(values: Mapping[str, Any], earlier: FrozenValues) -> FrozenValues:
    """Return the frozen copies of `values`, which share what they can with the `earlier` ones."""
    frozen = {}
    for key, live in values.items():
        if type(live) in IMMUTABLE or type(key) is not str or has_field_serde(key):
            continue
        # Besides our own signal, a value may contain itself, or its class may refuse a copy.
        with contextlib.suppress(Exception):
            frozen[key] = _freeze_value(live, earlier.get(key))
    return frozen


def _freeze_value(live: Any, known: Any) -> Any:
    if type(live) is list and type(known) is list and len(live) > len(known):
        if _same(known, live[: len(known)]):
            return known + _copy(live[len(known) :])
    elif known is not None and _same(known, live):
        return known
    return _copy(live)


def _copy(value: Any) -> Any:
    """Return a copy of `value` that shares nothing mutable with it, or with any other copy."""
    cls: Any = type(value)
    if cls in IMMUTABLE:
        return value
    if cls is list:
        copied = flat_copy(value, IMMUTABLE)
        if not copied:
            return list(map(_copy, value))
        if type(copied[0]) is dict:
            _check_keys(set().union(*copied))
        return copied
    if cls is dict:
        _check_keys(value)
        return {key: item if type(item) is str else _copy(item) for key, item in value.items()}

    codec = codec_for(cls)
    contents = codec.contents(value)
    if contents is None:
        raise _CannotFreezeError
    if not codec.is_copied(cls, CopyLevel.STORED):  # The value is immutable.
        return value
    copied = codec.copy(value, _copy)
    # A class's own `__copy__` may return the object itself, or leave something out.
    if (copied is value and contents) or not _same(copied, value):
        raise _CannotFreezeError
    codec.copy_contents(copied, _copy)
    return copied


def _check_keys(keys: Iterable[Any]) -> None:
    """Raise unless the keys of a dict are immutable, since its copy shares them."""
    for key in keys:
        if type(key) is tuple:
            _check_keys(key)
        elif type(key) not in IMMUTABLE and _copy(key) is not key:
            raise _CannotFreezeError


def has_only_grown(earlier: Any, later: Any) -> bool:
    """Return whether two frozen values are lists, and `later` begins with all of `earlier`."""
    if type(earlier) is not list or type(later) is not list:
        return False
    return len(earlier) <= len(later) and all(map(is_, earlier, later))
