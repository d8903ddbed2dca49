"""Matches the random ids that the current code makes with those that the recorded run made.

An id is a UUID or a run of hexadecimal digits. It is new if the code was not given it in the state,
the inputs or an answer. A checksum or a number can look like an id, so the current one must also be
random: a UUID of a random version that is not written in the source code, or digits that were just
drawn from the operating system, as by `uuid4().hex[:8]` or `secrets.token_hex()`.
"""

from __future__ import annotations

import contextlib
import functools
import os
import random
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from burr_otel.history.gaps import Gap, GapKind
from burr_otel.replay.guard.callers import is_library_file

_MIN_DIGITS = 6
ID_PATTERN = (
    rf"[0-9a-fA-F]{{8,}}(?:-[0-9a-fA-F]{{4}}){{1,3}}(?:-[0-9a-fA-F]{{12,}})?"
    rf"|[0-9a-fA-F]{{{_MIN_DIGITS},}}"
)
"""A regular expression for a UUID, for its first groups, and for a run of hexadecimal digits."""

_RANDOM_UUID = re.compile(r"[0-9a-f]{12}[1467][0-9a-f]{3}[89ab][0-9a-f]{15}")
# A word next to an id may end or begin with hexadecimal digits, as in `ORD1A2B3C4D`.
_MAX_ADJACENT_LETTERS = 4
_MAX_BYTES_PER_ID = 64
# A short number is found by chance among many random digits, so it is sought only in the latest.
_LATEST_DIGITS_SEARCHED = {6: 1 << 9, 7: 1 << 12, 8: 1 << 16, 9: 1 << 20}

_drawn_digits = bytearray()
"""The random bytes that were drawn while they were watched, in hexadecimal."""


@contextlib.contextmanager
def watch_random_bytes() -> Iterator[None]:
    """Note the random bytes that `uuid` and `secrets` draw during the block, to recognize ids."""
    modules: Any = os, random
    original, original_in_random = os.urandom, modules[1]._urandom
    if getattr(original, "is_watched", False):
        yield
        return

    def urandom(size: int, /) -> bytes:
        drawn = original(size)
        if size <= _MAX_BYTES_PER_ID:
            _drawn_digits.extend(f"{drawn.hex()} ".encode())
        if size == 16:  # `uuid4` overwrites six of the bits.
            _drawn_digits.extend(f"{uuid.UUID(bytes=drawn, version=4).hex} ".encode())
        return drawn

    urandom.is_watched = True  # type: ignore[attr-defined]
    modules[0].urandom = modules[1]._urandom = urandom
    try:
        yield
    finally:
        modules[0].urandom, modules[1]._urandom = original, original_in_random
        _drawn_digits.clear()
        _text_written_by_user.cache_clear()


class NewIds:
    """The pairs of a recorded id and a current one. Each id is in at most one pair.

    Args:
        given_at: Takes digits in lower case and without dashes. It returns the `drawn_so_far()` of
            the moment when the code was first given them, or None if it never was.
        gaps: The list to which a pair that may be wrong adds its reason.
    """

    def __init__(self, given_at: Callable[[str], int | None], gaps: list[Gap]) -> None:
        self._given_at = given_at
        self._gaps = gaps
        self._current_by_recorded: dict[str, str] = {}
        self._paired_current: set[str] = set()

    def __len__(self) -> int:
        return len(self._current_by_recorded)

    def forget_pairs_after(self, count: int) -> None:
        """Undo all but the first `count` pairs, after a comparison that failed elsewhere."""
        while len(self._current_by_recorded) > count:
            self._paired_current.remove(self._current_by_recorded.popitem()[1])

    def match(self, recorded: str, current: str) -> bool:
        """Return whether two different ids stand for each other, and pair them if both are new."""
        if not _have_same_form(recorded, current):
            return False
        for old, new in _without_adjacent_letters(id_digits(recorded), id_digits(current)):
            if old in self._current_by_recorded or new in self._paired_current:
                return self._current_by_recorded.get(old) == new
            if _is_random(new):
                if self._given_at(new) is not None or _is_constant(old, new):
                    return False
                answered_at = self._given_at(old)
                if answered_at is not None:
                    if not _was_drawn(new, before=answered_at):
                        return False
                    # The answer may have repeated an id from a header, which is not recorded.
                    self._gaps.append(Gap(GapKind.ID_MAY_BE_ECHOED))
                self._current_by_recorded[old] = new
                self._paired_current.add(new)
                return True
        return False

    def current_id(self, recorded: str) -> str:
        """Return the pair of a recorded id, written in the same way, or else the id itself."""
        digits = id_digits(recorded)
        for old, _ in _without_adjacent_letters(digits, digits):
            if old in self._current_by_recorded:
                new_digits = digits.replace(old, self._current_by_recorded[old])
                characters = iter(new_digits.upper() if recorded.isupper() else new_digits)
                return "".join("-" if one == "-" else next(characters) for one in recorded)
        return recorded


def id_digits(text: str) -> str:
    """Return a text in the form in which ids are compared: in lower case, and without dashes."""
    return text.replace("-", "").lower()


def _have_same_form(recorded: str, current: str) -> bool:
    if list(map(len, recorded.split("-"))) != list(map(len, current.split("-"))):
        return False
    has_changed_case = (recorded.isupper() and current.islower()) or (
        recorded.islower() and current.isupper()
    )
    return not has_changed_case


def _without_adjacent_letters(old: str, new: str) -> Iterator[tuple[str, str]]:
    """Yield both ids whole, and then without a few characters that they share at either end."""
    for start in range(_MAX_ADJACENT_LETTERS + 1):
        for end in range(len(old), len(old) - _MAX_ADJACENT_LETTERS - 1, -1):
            if end - start >= _MIN_DIGITS and old[:start] == new[:start] and old[end:] == new[end:]:
                yield old[start:end], new[start:end]


def drawn_so_far() -> int:
    """Return a number that grows with each random id, to tell which ones were made earlier."""
    return len(_drawn_digits)


def _was_drawn(digits: str, before: int | None = None) -> bool:
    searched = _LATEST_DIGITS_SEARCHED.get(len(digits), len(_drawn_digits))
    start = max(0, len(_drawn_digits) - searched)
    return _drawn_digits.rfind(digits.encode(), start, before) >= 0


def _is_random(digits: str) -> bool:
    # A UUID may also have been made before the replay began, or by a library written in C or Rust.
    return bool(_RANDOM_UUID.fullmatch(digits)) or _was_drawn(digits)


def _is_constant(old: str, new: str) -> bool:
    """Return whether the current id was written down by the user, or differs only by a typo."""
    if _was_drawn(new):
        return False
    if old[-12:] == new[-12:] or sum(map(str.__ne__, old, new)) < 6:
        return True
    return new in _text_written_by_user(len(sys.modules))


@functools.lru_cache(maxsize=1)
def _text_written_by_user(module_count: int) -> str:
    """Return the environment and the source of the user's modules. Each import renews the cache."""
    texts = list(os.environ.values())
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__file__")
        if type(path) is str and path.endswith(".py") and not is_library_file(path):
            with contextlib.suppress(OSError):
                texts.append(Path(path).read_text(errors="replace"))
    return id_digits(" ".join(texts))
