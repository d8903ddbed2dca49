"""Defines the marks that keep a file readable while `erase` overwrites some of its JSON.

A write of many bytes can be cut short, which would leave broken JSON around other users' spans. A
write of one byte cannot. So `erase` first marks a range with two single bytes. An *end mark*
replaces the byte after the range, and a *start mark* replaces the range's first byte. Readers skip
whatever lies between the two, and take an end mark for the byte that it replaced.

The marks are control characters, which JSON never contains. They are removed once the range holds
only spaces, so a file keeps them only if `erase` was killed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

START_MARK = b"\x10"

_END_MARKS = b"\x11\x12\x13\x14"
_BYTES_AFTER_A_RANGE = b'{"]}'  # The next item or key begins there, or the container ends.
TO_END_MARK = bytes.maketrans(_BYTES_AFTER_A_RANGE, _END_MARKS)
FROM_END_MARK = bytes.maketrans(_END_MARKS, _BYTES_AFTER_A_RANGE)

_MARKED_RANGE = re.compile(rb"(?:\x10[^\x10-\x14]*)?[\x11-\x14]")
_TO_SPACES = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))


class ByteRange(NamedTuple):
    """The bytes from `start` up to `stop`, which is not included."""

    start: int
    stop: int


def has_marks(data: bytes) -> bool:
    """Return whether `data` has any byte that could be a mark."""
    return any(mark in data for mark in START_MARK + _END_MARKS)


def marked_ranges(data: bytes) -> list[ByteRange]:
    """Return the marked ranges in `data`. An end mark without a start mark gives an empty one."""
    return [ByteRange(match.start(), match.end() - 1) for match in _MARKED_RANGE.finditer(data)]


def as_spaces(data: bytes) -> bytes:
    """Return a space for each byte of `data`. Line ends stay, so that lines keep their numbers."""
    return data.translate(_TO_SPACES)


def with_spaces_in(data: bytes, ranges: list[ByteRange]) -> bytes:
    """Return `data` with spaces in each of `ranges`."""
    result = bytearray(data)
    for start, stop in ranges:
        result[start:stop] = as_spaces(data[start:stop])
    return bytes(result)


def apply_marks(data: bytes) -> bytes:
    """Return `data` as it will be when its marked ranges have been erased."""
    return with_spaces_in(data, marked_ranges(data)).translate(FROM_END_MARK)
