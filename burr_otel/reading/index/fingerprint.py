"""Tells a file that was only appended to from one that was replaced, truncated or edited.

The index reads just the new part of a file that has grown. After any other change, it must read
the whole file again.

Only samples of a large file are compared, so they can miss an edit. An erasure must never be
missed, even by an index of another account. So `erase` touches an empty hidden file beside a large
file, which is called its *erasure stamp*.
"""

from __future__ import annotations

import enum
import os
import zlib
from pathlib import Path
from typing import NamedTuple

_BLOCK_BYTES = 64 * 1024
_BLOCKS = 256
"""About how many blocks of a long file go into its checksum."""


class FileChange(enum.Enum):
    """What has happened to a file since its fingerprint was taken."""

    UNCHANGED = enum.auto()
    GROWN = enum.auto()
    REPLACED = enum.auto()
    """The file was deleted, replaced, truncated or edited."""


class Fingerprint(NamedTuple):
    """A summary of a file at the time when it had been read up to `offset`."""

    inode: int
    size: int
    """The size of the file, or `offset` if reading had not reached its end."""
    times: tuple[int, int] | None
    """The file's mtime and ctime, or None if reading had not reached its end."""
    offset: int
    checksum: int
    """A checksum of the bytes before `offset`."""
    modified_at: int = 0
    """The file's mtime before it was read."""

    @classmethod
    def take(cls, path: str, stat: os.stat_result, offset: int, is_done: bool) -> Fingerprint:
        """Return the fingerprint of a file that has been read up to `offset`.

        Args:
            stat: The file's status from before it was read, so that a write that happened during
                the reading shows up as a change.
            is_done: Whether reading reached the end. If not, the file will count as grown.
        """
        checksum = _sampled_checksum(path, offset)
        if is_done:
            return cls(
                stat.st_ino, stat.st_size, _change_times(stat), offset, checksum, stat.st_mtime_ns
            )
        return cls(stat.st_ino, offset, None, offset, checksum, stat.st_mtime_ns)

    def is_clearly_replaced(self, path: str) -> bool:
        """Return whether the file's status alone shows a change other than growth."""
        try:
            stat = os.stat(path)
        except OSError:
            return True
        if stat.st_size == self.size:
            is_edited = self.times != _change_times(stat)
        else:
            is_edited = _was_erased_since(path, self.modified_at)
        return stat.st_ino != self.inode or stat.st_size < self.size or is_edited

    def compare(self, path: str) -> FileChange:
        """Return how the file at `path` has changed. This reads samples of a file that grew."""
        if self.is_clearly_replaced(path):
            return FileChange.REPLACED
        if os.path.getsize(path) == self.size:
            return FileChange.UNCHANGED
        if _sampled_checksum(path, self.offset) == self.checksum:
            return FileChange.GROWN
        return FileChange.REPLACED


def needs_erasure_stamp(size: int) -> bool:
    """Return whether the checksum of a file of this size could miss an edit."""
    return size > _BLOCKS * _BLOCK_BYTES


def write_erasure_stamp(path: str) -> None:
    """Make every index read the file at `path` again. Its folder must be writable."""
    stamp = _erasure_stamp(path)
    stamp.unlink(missing_ok=True)  # Another account's stamp could not be touched.
    stamp.touch()


def _erasure_stamp(path: str) -> Path:
    return Path(path).with_name(f".{os.path.basename(path)}.erased")


def _was_erased_since(path: str, nanoseconds: int) -> bool:
    try:
        return _erasure_stamp(path).stat().st_mtime_ns >= nanoseconds
    except OSError:
        return False


def _change_times(stat: os.stat_result) -> tuple[int, int]:
    return stat.st_mtime_ns, stat.st_ctime_ns


def _sampled_checksum(path: str, length: int) -> int:
    """Return a checksum of a file's first `length` bytes.

    If `length` is large, only evenly spaced blocks and the last block are read.
    """
    stride = max(_BLOCK_BYTES, length // _BLOCKS)
    last_block_start = max(length - _BLOCK_BYTES, 0)
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        for start in (*range(0, length, stride), last_block_start):
            file.seek(start)
            checksum = zlib.crc32(file.read(min(_BLOCK_BYTES, length - start)), checksum)
    return checksum
