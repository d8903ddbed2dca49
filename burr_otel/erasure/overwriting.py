"""Replaces parts of a trace file with spaces, in a way that is safe to interrupt at any moment.

A plain file is changed in place and keeps its length, so an agent or a Collector can go on
appending to it. `reading/formats/erasure_marks.py` explains how it stays readable meanwhile. A gzip
file is written anew and then renamed.
"""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

from burr_otel.reading.errors import TraceError
from burr_otel.reading.formats import erasure_marks
from burr_otel.reading.formats.erasure_marks import ByteRange
from burr_otel.reading.index import fingerprint

_BLOCK_BYTES = 1024**2
_GZIP_LEVEL = 6


class Edit(NamedTuple):
    """A change to some whole lines of a file."""

    lines: ByteRange
    find_ranges: Callable[[bytes], list[ByteRange]]
    """Gets the lines as they are now, and returns the ranges within them to erase, in order."""
    is_valid_json: bool
    """True if readers must be able to parse the lines at every moment."""


class FileChangedError(Exception):
    """A file was rotated, replaced or truncated after it was read."""


def check_writable(path: str, name: str, is_compressed: bool) -> None:
    """Raise a TraceError if this account could not erase a part of the file at `path`."""
    try:
        open(path, "r+b").close()
        status = os.stat(path)
    except FileNotFoundError:  # It has just been rotated, and will be found under its new name.
        return
    except OSError as error:
        raise TraceError(f"Cannot write {name}: {error.strerror}. Nothing was erased.") from None
    needs_folder = is_compressed or fingerprint.needs_erasure_stamp(status.st_size)
    if needs_folder and not os.access(os.path.dirname(path), os.W_OK):
        raise TraceError(f"Cannot write to the folder of {name}. Nothing was erased.")
    if is_compressed and not _can_create_with_owner_of(status):
        raise TraceError(
            f"{name} would lose its owner or its group if this account wrote it anew. "
            "Nothing was erased. Run the command as its owner or as root."
        )


def _can_create_with_owner_of(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid") or os.geteuid() == 0:
        return True
    return status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups())


def edit_in_place(paths: Sequence[str], status: os.stat_result, edits: Iterable[Edit]) -> None:
    """Make `edits` in the plain file that has these hard links, and had this `status`.

    Raises:
        FileChangedError: The file is not the one that was read. It has not been changed.
    """
    with _open_same_file(paths[0], status, "r+b") as file:
        in_json: list[ByteRange] = []
        in_damage: list[ByteRange] = []
        for edit in edits:
            ranges = in_json if edit.is_valid_json else in_damage
            file.seek(edit.lines.start)
            _, found = _read_and_find_ranges(file, edit)
            for start, stop in found:
                ranges.append(ByteRange(edit.lines.start + start, edit.lines.start + stop))
        try:
            _erase_ranges(file, paths, in_json, in_damage)
        except KeyboardInterrupt:
            # Other tools cannot read a line that has marks, so the work is finished first.
            _erase_ranges(file, paths, in_json, in_damage)
            raise


def _erase_ranges(
    file: IO[bytes], paths: Sequence[str], in_json: list[ByteRange], in_damage: list[ByteRange]
) -> None:
    """Erase the ranges in five stages. Each stage is on the disk before the next one begins."""
    after_ranges = [ByteRange(stop, stop + 1) for _, stop in in_json]
    first_bytes = [ByteRange(start, start + 1) for start, stop in in_json if start < stop]
    other_bytes = [ByteRange(start + 1, stop) for start, stop in in_json]

    _replace(file, after_ranges, lambda byte: byte.translate(erasure_marks.TO_END_MARK))
    _replace(file, first_bytes, lambda byte: erasure_marks.START_MARK)
    _replace(file, other_bytes + in_damage, erasure_marks.as_spaces)
    # If the process is killed before it writes the stamp, the marks make the next one write it.
    if fingerprint.needs_erasure_stamp(os.fstat(file.fileno()).st_size):
        for path in paths:
            fingerprint.write_erasure_stamp(path)
    _replace(file, first_bytes, erasure_marks.as_spaces)
    _replace(file, after_ranges, lambda byte: byte.translate(erasure_marks.FROM_END_MARK))


def _replace(file: IO[bytes], ranges: list[ByteRange], convert: Callable[[bytes], bytes]) -> None:
    for start, stop in ranges:
        for position in range(start, stop, _BLOCK_BYTES):
            size = min(_BLOCK_BYTES, stop - position)
            file.seek(position)
            old_bytes = file.read(size)
            if len(old_bytes) == size:  # Otherwise logrotate has just emptied the file.
                _write_at(file, position, convert(old_bytes))
    os.fsync(file.fileno())


def _write_at(file: IO[bytes], position: int, data: bytes) -> None:
    file.seek(position)
    while data:
        data = data[file.write(data) :]


def edit_gzip(path: str, status: os.stat_result, edits: Iterable[Edit]) -> os.stat_result:
    """Replace the gzip file that had this `status` with an edited copy, and return its status.

    Args:
        edits: The edits, sorted by their positions.

    Raises:
        FileChangedError: The file is not the one that was read. It has not been changed.
    """
    # The name is always the same, so the next run replaces a draft that a killed one has left.
    draft_path = os.path.join(os.path.dirname(path), f".{os.path.basename(path)}.erasing")
    try:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft_path)
        with (
            _open_same_file(path, status, "rb") as original,
            open(draft_path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as draft,
        ):
            _copy_with_edits(original, draft, edits)
            draft.flush()
            os.fsync(draft.fileno())
            if os.fstat(original.fileno()).st_size != status.st_size:
                raise FileChangedError
        if hasattr(os, "chown"):
            os.chown(draft_path, status.st_uid, status.st_gid)
        shutil.copystat(path, draft_path)
        _open_same_file(path, status, "rb").close()
        os.replace(draft_path, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft_path)
    return os.stat(path)


def _copy_with_edits(original: IO[bytes], draft: IO[bytes], edits: Iterable[Edit]) -> None:
    with (
        gzip.GzipFile(fileobj=original, mode="rb") as source,
        gzip.GzipFile("", "wb", _GZIP_LEVEL, draft) as target,
    ):
        for edit in edits:
            for position in range(source.tell(), edit.lines.start, _BLOCK_BYTES):
                target.write(source.read(min(_BLOCK_BYTES, edit.lines.start - position)))
            data, ranges = _read_and_find_ranges(source, edit)
            data = erasure_marks.with_spaces_in(data, ranges)
            target.write(data.translate(erasure_marks.FROM_END_MARK))
        shutil.copyfileobj(source, target)


def _read_and_find_ranges(
    file: IO[bytes] | gzip.GzipFile, edit: Edit
) -> tuple[bytes, list[ByteRange]]:
    """Read the lines of `edit`, at which `file` must stand, and find what to erase in them."""
    size = edit.lines.stop - edit.lines.start
    data = file.read(size)
    if len(data) != size:
        raise FileChangedError
    try:
        return data, edit.find_ranges(data)
    except ValueError:
        raise FileChangedError from None


def _open_same_file(path: str, status: os.stat_result, mode: str) -> IO[bytes]:
    try:
        file = open(path, mode, buffering=0)  # noqa: SIM115 - The caller closes the file.
    except FileNotFoundError:
        raise FileChangedError from None
    if not os.path.samestat(status, os.fstat(file.fileno())):
        file.close()
        raise FileChangedError
    return file
