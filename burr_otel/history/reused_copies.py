"""This module keeps one copy of a growing list's items for all the steps that are replayed.

The user's code must never get the recorded values themselves, since it may edit them in place. But
to copy a conversation's history for each step takes time in proportion to its length. So the copies
are used again for as long as nothing in them has been edited, which is far quicker to check.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import is_
from typing import Any

from burr_core.state.frozen import freeze, is_unedited


class ReusedCopy:
    """Copies of the items of a list that only grows."""

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._frozen: list[Any] | None = []
        """Frozen copies of the items, or None if an edit to one of them could go unseen."""
        self._may_be_edited = False

    def up_to(self, length: int, copy_part: Callable[[int], list[Any]]) -> list[Any]:
        """Return a new list with copies of the first `length` items.

        Args:
            length: The number of items.
            copy_part: Gets an index, and returns new copies of one or more items from there on.
        """
        if length < len(self._items) or not self._is_unedited():
            self._items, self._frozen = [], []
        while len(self._items) < length:
            new_items = copy_part(len(self._items))
            self._items += new_items
            new_frozen = freeze(new_items)
            if self._frozen is None or new_frozen is None:
                self._frozen = None
            else:
                self._frozen += new_frozen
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
        if self._may_be_edited and self._frozen is not None:
            self._may_be_edited = not is_unedited(self._frozen, self._items)
        return not self._may_be_edited
