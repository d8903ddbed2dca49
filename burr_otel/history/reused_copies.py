"""This module keeps one copy of a growing list's items for all the steps that are replayed.

The user's code must never get the recorded values themselves, since it may edit them in place. But
to copy a conversation's history for each step takes time in proportion to its length. So the copies
are used again for as long as nothing in them has been edited, which is far quicker to check.
"""

from __future__ import annotations

import gc
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain
from operator import is_
from pathlib import PurePath
from typing import Any

_IMMUTABLE = frozenset(
    {str, int, float, bool, type(None), bytes, date, datetime, time, timedelta, Decimal}
)


class ReusedCopy:
    """Copies of the items of a list that only grows."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._watch = _EditWatch()
        self._may_be_edited = False

    def up_to(self, length: int, copy_part: Callable[[int], list[Any]]) -> list[Any]:
        """Return a new list with copies of the first `length` items.

        Args:
            length: The number of items.
            copy_part: Gets an index, and returns new copies of one or more items from there on.
        """
        if length < len(self._items) or not self._is_unedited():
            self._items, self._watch = [], _EditWatch()
        while len(self._items) < length:
            new_items = copy_part(len(self._items))
            self._items += new_items
            self._watch.add(new_items)
        self._may_be_edited = True
        return self._items.copy()

    def items_appended(self, current: Any) -> list[Any] | None:
        """Return what `current` has after the items of the latest copy.

        The result is None unless `current` is a list that begins with those items, all unedited.
        """
        if type(current) is not list or len(current) < len(self._items):
            return None
        if all(map(is_, self._items, current)) and self._is_unedited():
            return current[len(self._items) :]
        return None

    def _is_unedited(self) -> bool:
        if self._may_be_edited:
            self._may_be_edited = self._watch.may_have_changed()
        return not self._may_be_edited


class _EditWatch:
    """Notices any edit in place of some values, at any depth.

    It lists the objects that each container refers to, and later checks that they are still the
    very same objects. Unlike `==`, that sees a new order of keys, 1.0 in the place of 1, and a
    model's private attributes. It also runs none of the user's code, and no loop in Python.
    """

    def __init__(self) -> None:
        self._containers: list[Any] = []
        self._referents: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._collections: list[Any] = []
        self._lengths: list[int] = []
        self._sees_everything = True

    def add(self, values: list[Any]) -> None:
        """Watch these values too."""
        pending = values.copy()
        seen_ids = set()
        while pending and self._sees_everything:
            value = pending.pop()
            cls: Any = type(value)
            if cls in _IMMUTABLE or id(value) in seen_ids:
                continue
            seen_ids.add(id(value))
            if cls is dict or cls is list or cls is set:
                self._collections.append(value)
                self._lengths.append(len(value))
            elif issubclass(cls, type | Enum | PurePath):
                continue
            elif cls.__new__ is not object.__new__ and not issubclass(cls, tuple | frozenset):
                self._sees_everything = False  # An array, for example, has data outside objects.
            elif hasattr(value, "__dict__"):  # Python may create this dict only when it is used.
                pending.append(vars(value))
            if cls is dict:  # The garbage collector does not list the keys that are texts.
                self._dicts.append(value)
                self._keys += value
            referents = gc.get_referents(value)
            self._containers.append(value)
            self._referents += referents
            pending += referents

    def may_have_changed(self) -> bool:
        """Return False if it is certain that none of the values has been edited."""
        if not self._sees_everything or list(map(len, self._collections)) != self._lengths:
            return True
        referents = gc.get_referents(*self._containers)
        return not (
            len(referents) == len(self._referents)
            and all(map(is_, referents, self._referents))
            and all(map(is_, chain.from_iterable(self._dicts), self._keys))
        )
