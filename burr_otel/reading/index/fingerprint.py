"""Tells a file that has grown from one that was replaced, cut or edited."""

from __future__ import annotations

import os
import zlib
from typing import Literal, NamedTuple

_BLOCK_BYTES = 64 * 1024
_BLOCKS = 256


class Fingerprint(NamedTuple):
    """A file as it was when it was read up to `offset`."""

    inode: int
    size: int
    times: tuple[int, int] | None
    """None if reading had not reached its end."""
    offset: int
    checksum: int

    @classmethod
    def take(cls, path: str, before: os.stat_result, offset: int, is_done: bool) -> Fingerprint:
        size, times = (before.st_size, _times(before)) if is_done else (offset, None)
        return cls(before.st_ino, size, times, offset, _sampled(path, offset))

    def is_gone(self, path: str) -> bool:
        """As far as can be told without reading the file."""
        try:
            now = os.stat(path)
        except OSError:
            return True
        is_edited = now.st_size == self.size and self.times != _times(now)
        return now.st_ino != self.inode or now.st_size < self.size or is_edited

    def compare(self, path: str) -> Literal["same", "grown", "other"]:
        if self.is_gone(path):
            return "other"
        if os.path.getsize(path) == self.size:
            return "same"
        return "grown" if _sampled(path, self.offset) == self.checksum else "other"


def _times(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_ctime_ns


def _sampled(path: str, length: int) -> int:
    """A checksum of the file's start. Of a long one it reads the end and evenly spaced blocks."""
    crc, stride = 0, max(_BLOCK_BYTES, length // _BLOCKS)
    with open(path, "rb", buffering=0) as file:
        for at in (*range(0, length, stride), max(length - _BLOCK_BYTES, 0)):
            file.seek(at)
            crc = zlib.crc32(file.read(min(_BLOCK_BYTES, length - at)), crc)
    return crc
