"""Shortens values for a person to read: inside each value, never through the JSON."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from burr_otel.notation import markers
from burr_otel.notation.text import clip, size
from burr_otel.payload.redact.renderer import LongText, MoreItems

PREVIEW_BYTES = 1024
"""What the preview of a continued value aims at. It takes more if its keys need more."""

_SHORTEST_TEXT = 16
_READABLE_TEXT = 48
_ITEMS_SHOWN = 12
_LONGEST_KEY = 200
_GUESSES = 4
_NEARLY_FULL = 8  # one part in so many of the spare room may stay empty
_NOTE_LENGTH = 24  # a cut must save more than its note takes


class Cut(NamedTuple):
    """How many characters of a text, items of a list and keys of a dict are kept."""

    characters: int
    items: int
    keys: int


class NoRoom(Exception):
    """The preview has outgrown its room, so there is no need to finish it."""


class Shortener:
    """Applies one cut to rendered values, and gives up as soon as they pass `room` bytes."""

    def __init__(self, cut: Cut, room: int) -> None:
        self.cut, self._room = cut, room
        self.cuts_made = 0

    def __call__(self, tree: Any) -> Any:
        """The value as plain JSON data, shortened."""
        if type(tree) is list or type(tree) is dict:
            self._spend(2)
            return self._container(tree)
        missing = 0
        if type(tree) is LongText:
            tree, missing = tree.start(self.cut.characters)
        if isinstance(tree, str):
            if missing or len(tree) > self.cut.characters + _NOTE_LENGTH:
                kept = tree[: self.cut.characters]
                tree = self._noted(markers.cut_text(kept, missing + len(tree) - len(kept)))
        elif type(tree) is int and tree.bit_length() > 3 * self.cut.characters + 64:
            tree = self._noted(f"<int of {tree.bit_length()} bits>")
        self._spend(len(tree) if isinstance(tree, str) else 1)
        return tree

    def key(self, key: str) -> str:
        """A key, or one step of a pointer."""
        shown = key if len(key) <= _LONGEST_KEY else self._noted(clip(key, _LONGEST_KEY))
        self._spend(len(shown))
        return shown

    def _container(self, tree: Any) -> Any:
        is_dict = type(tree) is dict
        last = next(reversed(tree.values() if is_dict else tree), None)
        present = len(tree) - isinstance(last, MoreItems)
        count = min(present, self.cut.keys if is_dict else self.cut.items)
        missing = present - count + getattr(last, "missing", 0)
        self.cuts_made += count < present
        if not is_dict:
            return [*map(self, tree[:count]), *([markers.more(missing)] if missing else ())]
        kept = itertools.islice(tree.items(), count)
        shown = {self.key(key): self(item) for key, item in kept}
        return shown | ({markers.MORE_KEY: markers.more(missing)} if missing else {})

    def _noted(self, text: str) -> str:
        self.cuts_made += 1
        return text

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise NoRoom


def largest_fit(make: Callable[[int], str], most: int, room: int) -> int | None:
    """The largest n up to `most` for which `make(n)` fits, found by halving."""
    low, high, best = 0, most, None
    while low <= high:
        middle = (low + high) // 2
        if _size_of(make, middle) <= room:
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best


def good_fit(make: Callable[[int], str], most: int, room: int) -> int | None:
    """An n up to `most` for which `make(n)` fits: the largest, or one that all but fills the room.

    Sizes grow about in line with n, so a few guesses mostly find it. Halving does otherwise.
    """
    if (low_size := _size_of(make, 0)) > room:
        # Markers can be longer than the short values that they stand for.
        return largest_fit(make, most, room) if low_size <= room * 3 // 2 else None
    slack = (room - low_size) / _NEARLY_FULL
    low, high, guess = 0, most + 1, most // 8
    for attempt in itertools.count():
        if high - low == 1 or room - low_size < slack:
            break
        n = min(max(guess, low + 1), high - 1) if attempt < _GUESSES else (low + high) // 2
        found = _size_of(make, n)
        slope = (found - low_size) / (n - low)
        low, low_size, high = (n, found, high) if found <= room else (low, low_size, n)
        if slope == math.inf:
            guess = (low + high) // 2
        else:
            guess = low + int((room - slack / 2 - low_size) / slope) if slope > 0 else most
    return low


def _size_of(make: Callable[[int], str], n: int) -> float:
    try:
        return size(make(n))
    except NoRoom:
        return math.inf


def best_cut(make: Callable[[Shortener], str], aim: int, room: int) -> Cut | None:
    """The mildest cut with which `make` fits. None if even empty values do not.

    All texts get the same length, so no long one crowds out another. They shrink until the whole
    is within `aim`, or until they are barely readable. Only then are keys dropped.
    """
    for most, limit, cut in _stages(aim, room):
        found = good_fit(lambda n: make(Shortener(cut(n), limit)), most, limit)  # noqa: B023
        if found is not None:
            return cut(found)
    return None


def _stages(aim: int, room: int) -> Iterator[tuple[int, int, Callable[[int], Cut]]]:
    yield aim, aim, lambda n: Cut(_READABLE_TEXT + n, _ITEMS_SHOWN + n // 4, room)
    yield (
        _READABLE_TEXT - _SHORTEST_TEXT,
        room,
        lambda n: Cut(_SHORTEST_TEXT + n, _ITEMS_SHOWN, room),
    )
    yield _ITEMS_SHOWN, room, lambda n: Cut(_SHORTEST_TEXT, n, room)
    yield room, room, lambda n: Cut(_SHORTEST_TEXT, min(n, 2), n)
