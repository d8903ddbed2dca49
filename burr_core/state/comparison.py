"""Compares a private copy of a value with the app's own value, more strictly than `==` does.

The copy is called the known value, and the app's own is called the live value.

The comparison sees the order of keys, subclasses and the types of numbers. It goes through a long
list level by level, so that built-in functions do the looping and not Python code.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterable
from itertools import chain, compress, repeat
from operator import is_, is_not
from typing import Any

from burr_core.serde.flat_lists import cells_of

_EXACTLY_COMPARED = frozenset({str, int, bool, type(None)})
"""The types for which `==` tells apart any two values of the same type."""
_SHORT_LIST = 12  # Fewer items than this are quicker to compare one by one.


def same_scalar(known: Any, live: Any) -> bool:
    """Return whether two scalars are equal and of one type. NaN matches NaN, but 0.0 not -0.0."""
    if type(known) is not type(live):
        return False
    if type(known) is float:
        return repr(known) == repr(live)
    return bool(known == live)


class Comparison:
    """A strict comparison of JSON data. Subclasses say how to compare other objects.

    The known value must not contain itself. The live value may be anything.
    """

    tag: str | None = None
    """A known dict with this key stands for an object, and is passed to `same_objects`."""

    def same(self, known: Any, live: Any) -> bool:
        """Return whether `live` is exactly what `known` is a copy of."""
        if known is live:
            return True
        cls = type(known)
        if cls is type(live):
            if cls is list:
                return self._same_lists(known, live)
            if cls is dict and not (self.tag and self.tag in known):
                return self._same_lists([*known, *known.values()], [*live, *live.values()])
            if cls in _EXACTLY_COMPARED or cls is float:
                return same_scalar(known, live)
        return self.same_objects([known], [live])

    def same_objects(self, knowns: list[Any], lives: list[Any]) -> bool:
        """Compare pairs that are not both plain JSON of one type. The knowns have one type."""
        return all(map(same_scalar, knowns, lives))

    def _same_lists(self, knowns: list[Any], lives: list[Any]) -> bool:
        if len(knowns) != len(lives):
            return False
        if all(map(is_, knowns, lives)):
            return True
        if len(knowns) < _SHORT_LIST:
            return all(map(self.same, knowns, lives))
        known_types = set(map(type, knowns))
        if len(known_types) == 1:
            return self._same_of_one_type(known_types.pop(), knowns, lives)
        are_other_objects = list(map(is_not, knowns, lives))
        knowns = list(compress(knowns, are_other_objects))
        lives = list(compress(lives, are_other_objects))
        for cls in set(map(type, knowns)):
            have_this_type = list(map(is_, map(type, knowns), repeat(cls)))
            group = list(compress(knowns, have_this_type)), list(compress(lives, have_this_type))
            if not self._same_of_one_type(cls, *group):
                return False
        return True

    def _same_of_one_type(self, cls: type, knowns: list[Any], lives: list[Any]) -> bool:
        """Compare two lists of one length, in which every known item has the type `cls`."""
        if not {cls}.issuperset(map(type, lives)):
            return all(map(self.same, knowns, lives))
        if cls in _EXACTLY_COMPARED:
            return knowns == lives
        if cls is float and array("d", knowns).tobytes() == array("d", lives).tobytes():
            return True
        if cls is not list and cls is not dict:
            return self.same_objects(knowns, lives)
        if cls is dict and self.tag and self.tag in set().union(*knowns):
            return all(map(self.same, knowns, lives))
        if list(map(len, knowns)) != list(map(len, lives)):
            return False
        # Iterating gives the items of a list, and the keys of a dict.
        if not self._same_inside(chain.from_iterable, knowns, lives):
            return False
        return cls is list or self._same_inside(cells_of, knowns, lives)

    def _same_inside(
        self, inside: Callable[[list[Any]], Iterable[Any]], knowns: list[Any], lives: list[Any]
    ) -> bool:
        """Compare everything that `inside` finds one level down, as two long lists."""
        if all(map(is_, inside(knowns), inside(lives))):
            return True
        return self._same_lists(list(inside(knowns)), list(inside(lives)))
