"""Truncates rendered values to previews for a person to read.

A preview is still valid JSON, because each text, list and dict in it is truncated separately. A
`Shortener` applies one set of `Limits`, and `best_preview` searches for the most generous that fit.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from burr_otel.notation import markers
from burr_otel.notation.text import clip, size
from burr_otel.payload.redact.renderer import LongText, MoreItems

PREVIEW_BYTES = 1024
"""The target size for the preview of a value whose full text follows on child spans."""

_SHORTEST_TEXT = 16
_READABLE_TEXT = 48
_USUAL_ITEMS = 12
_LONGEST_KEY = 200
_NOTE_LENGTH = 24  # Truncating a text must save more than the note about it takes.
_MAX_INTERPOLATIONS = 4
_UNUSED_FRACTION = 1 / 8  # `good_fit` may leave this much of the spare room empty.


class Limits(NamedTuple):
    """How many characters of each text, items of each list and keys of each dict are kept."""

    characters: int
    items: int
    keys: int


class NoRoom(Exception):
    """The preview has outgrown its room, so there is no need to finish it."""


class Shortener:
    """Truncates rendered values to `limits`, and raises `NoRoom` once they pass `room` bytes."""

    def __init__(self, limits: Limits, room: int) -> None:
        self.limits, self._room = limits, room
        self.truncations = 0
        """The number of texts, numbers, keys and containers truncated so far."""

    def __call__(self, tree: Any) -> Any:
        """Return a rendered value as plain JSON data, truncated to the limits."""
        if type(tree) is list or type(tree) is dict:
            self._spend(2)
            return self._container(tree)
        max_characters = self.limits.characters
        missing = 0
        if type(tree) is LongText:
            tree, missing = tree.redact_start(max_characters)
        if isinstance(tree, str):
            if missing or len(tree) > max_characters + _NOTE_LENGTH:
                kept = tree[:max_characters]
                tree = markers.truncated_text(kept, missing + len(tree) - len(kept))
                self.truncations += 1
        elif type(tree) is int and tree.bit_length() > 3 * max_characters + 64:
            # A digit holds about three bits, and a 64-bit number is always kept.
            tree = f"<int of {tree.bit_length()} bits>"
            self.truncations += 1
        self._spend(len(tree) if isinstance(tree, str) else 1)
        return tree

    def key(self, key: str) -> str:
        """Return a dict key, or one step of a JSON pointer, truncated if it is very long."""
        if len(key) > _LONGEST_KEY:
            key = clip(key, _LONGEST_KEY)
            self.truncations += 1
        self._spend(len(key))
        return key

    def _container(self, tree: Any) -> Any:
        is_dict = type(tree) is dict
        present, missing = len(tree), 0
        last = next(reversed(tree.values() if is_dict else tree), None)
        if isinstance(last, MoreItems):  # The renderer has truncated this container already.
            present, missing = present - 1, last.missing
        count = min(present, self.limits.keys if is_dict else self.limits.items)
        if count < present:
            missing += present - count
            self.truncations += 1
        if is_dict:
            kept = itertools.islice(tree.items(), count)
            entries = {self.key(key): self(item) for key, item in kept}
            if missing:
                entries[markers.MORE_KEY] = markers.more(missing)
            return entries
        items = list(map(self, tree[:count]))
        if missing:
            items.append(markers.more(missing))
        return items

    def _spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise NoRoom


def largest_fit(encode: Callable[[int], str], max_n: int, room: int) -> int | None:
    """Return the largest n up to `max_n` for which `encode(n)` fits into `room` bytes, or None."""
    low, high, best = 0, max_n, None
    while low <= high:
        middle = (low + high) // 2
        if _encoded_size(encode, middle) <= room:
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best


def good_fit(encode: Callable[[int], str], max_n: int, room: int) -> int | None:
    """Return an n up to `max_n` for which `encode(n)` fits into `room` bytes, or None.

    The n is the largest, or one that nearly fills the room. That takes fewer calls of `encode` than
    `largest_fit` does: sizes grow about linearly with n, so a few interpolations mostly find it.
    If they do not, a binary search takes over.
    """
    low_size = _encoded_size(encode, 0)
    if low_size > room:
        # A larger n may still fit, because a marker can be longer than the value it replaces.
        return largest_fit(encode, max_n, room) if low_size <= room * 3 // 2 else None
    slack = (room - low_size) * _UNUSED_FRACTION
    low, high = 0, max_n + 1  # `low` is known to fit, and `high` is known not to.
    guess = max_n // 8
    for attempt in itertools.count():
        if high - low == 1 or room - low_size < slack:
            break
        if attempt < _MAX_INTERPOLATIONS:
            n = min(max(guess, low + 1), high - 1)
        else:
            n = (low + high) // 2
        n_size = _encoded_size(encode, n)
        slope = (n_size - low_size) / (n - low)
        if n_size <= room:
            low, low_size = n, n_size
        else:
            high = n
        if slope == math.inf:
            guess = (low + high) // 2
        elif slope > 0:
            guess = low + int((room - slack / 2 - low_size) / slope)
        else:
            guess = max_n
    return low


def _encoded_size(encode: Callable[[int], str], n: int) -> float:
    try:
        return size(encode(n))
    except NoRoom:
        return math.inf


class _Stage(NamedTuple):
    """A series of limits to try, which grow more generous as n goes from 0 to `max_n`."""

    limits_for: Callable[[int], Limits]
    max_n: int
    room: int


class Preview(NamedTuple):
    """The text of a preview, and the limits that it was made with."""

    text: str
    limits: Limits


def best_preview(encode: Callable[[Shortener], str], target: int, room: int) -> Preview | None:
    """Return the preview with the most generous limits that fits, or None if none does.

    All texts get the same length, so that no long one crowds out another.

    Args:
        encode: Makes the preview's text with the shortener that it is given.
        target: The size in bytes to aim at, for as long as the texts stay readable.
        room: The bytes that the preview may take if it cannot meet `target`.
    """
    stages = [
        # Readable texts that meet the target are the best outcome.
        _Stage(lambda n: Limits(_READABLE_TEXT + n, _USUAL_ITEMS + n // 4, room), target, target),
        # Failing that, the texts get shorter, then the lists, and only then are keys dropped.
        _Stage(
            lambda n: Limits(_SHORTEST_TEXT + n, _USUAL_ITEMS, room),
            _READABLE_TEXT - _SHORTEST_TEXT,
            room,
        ),
        _Stage(lambda n: Limits(_SHORTEST_TEXT, n, room), _USUAL_ITEMS, room),
        _Stage(lambda n: Limits(_SHORTEST_TEXT, min(n, 2), n), room, room),
    ]

    tried: dict[int, str] = {}

    def encode_in_stage(stage: _Stage, n: int) -> str:
        tried[n] = encode(Shortener(stage.limits_for(n), stage.room))
        return tried[n]

    for stage in stages:
        n = good_fit(functools.partial(encode_in_stage, stage), stage.max_n, stage.room)
        if n is not None:
            return Preview(tried[n], stage.limits_for(n))
    return None
