"""This module converts the messages of a conversation once, though every prompt repeats them."""

from __future__ import annotations

from collections.abc import Callable
from itertools import compress
from operator import not_
from typing import Any, Generic, TypeVar

_Result = TypeVar("_Result")


class ItemCache(Generic[_Result]):
    """Applies a function to the items of lists, once for each object. No item may be edited."""

    def __init__(self, convert: Callable[[Any], _Result]) -> None:
        self._convert = convert
        self._results_by_id: dict[int, _Result] = {}
        self._items: list[Any] = []  # An id is unique only while its object lives.

    def converted(self, items: list[Any]) -> list[_Result]:
        """Return the result for each item. No loop in Python visits those that are known."""
        ids = list(map(id, items))
        is_new = map(not_, map(self._results_by_id.__contains__, ids))
        for item in compress(items, is_new):
            self._items.append(item)
            self._results_by_id[id(item)] = self._convert(item)
        return list(map(self._results_by_id.__getitem__, ids))
