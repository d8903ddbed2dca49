"""Stops writes to the files and pipes that were already open when the replay began.

Opening a file raises an audit event, but writing to it does not. So this module finds the open
files at the start of a replay, and guards both ways of writing to them: the methods of each file
object, and the `os` functions that take a file descriptor.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import itertools
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from burr_otel.replay.guard import audit
from burr_otel.replay.guard.patches import check_before
from burr_otel.replay.guard.stops import guarding_session, stop

_FILE_TYPES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO})
_WRITING_METHODS = "write", "truncate"
_STDOUT_AND_STDERR = 1, 2
_DESCRIPTORS_FOLDER = "/dev/fd"

_known_file_objects: weakref.WeakSet[Any] = weakref.WeakSet()
_files_opened_at_last_search = -1
_guarded_descriptors: dict[int, tuple[str, os.stat_result]] = {}
"""A map from each guarded descriptor to its file's name, and to a `stat` that identifies it."""


def install() -> None:
    """Add a check to the functions that write to a file descriptor or map it into memory."""
    # `dup` is included because NumPy writes to a duplicate of a file's descriptor.
    check_before(os, "write writev pwrite pwritev sendfile ftruncate dup", _check_descriptor_write)
    audit.CHECKS_BY_EVENT["mmap.__new__"] = _check_mmap


def _check_mmap(descriptor: int, length: int, access: int, *unused: Any) -> None:
    """Treat a writable mapping as a write, because later writes to its memory cannot be seen."""
    if access not in (mmap.ACCESS_READ, mmap.ACCESS_COPY):
        _check_descriptor_write(descriptor)


def _check_descriptor_write(descriptor: int, *unused: Any) -> None:
    if descriptor in _guarded_descriptors:
        name, original_stat = _guarded_descriptors[descriptor]
        # The file may have been closed since, and its descriptor reused for another file.
        if os.path.samestat(original_stat, os.fstat(descriptor)):
            stop(f"write to {name}")


@contextlib.contextmanager
def guard_open_files(scratch_folder: str) -> Iterator[None]:
    """Guard the files that are open now, for the duration of a block.

    The standard streams, terminals and temporary files, such as those in `scratch_folder`, stay
    writable.
    """
    with contextlib.ExitStack() as cleanup:
        for descriptor in _list_descriptors():
            with contextlib.suppress(OSError):  # The descriptor may have been closed meanwhile.
                name = os.path.realpath(os.path.join(_DESCRIPTORS_FOLDER, str(descriptor)))
                is_regular_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
                if is_regular_file and not _is_exempt(descriptor, name, scratch_folder):
                    _guard_descriptor(descriptor, name, cleanup)
        for file in _find_file_objects():
            # The object may be closed, or may wrap bytes in memory and have no name or descriptor.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                is_exempt = _is_exempt(file.fileno(), str(file.name), scratch_folder)
                if file.writable() and not is_exempt:
                    _guard_file_object(file, cleanup)
        yield


def _list_descriptors() -> list[int]:
    """Return the process's open file descriptors, or none if the system does not list them."""
    if not os.path.isdir(_DESCRIPTORS_FOLDER):
        return []
    return [int(entry) for entry in os.listdir(_DESCRIPTORS_FOLDER)]


def _find_file_objects() -> list[Any]:
    """Return the process's file objects.

    They are found by searching all the objects that the garbage collector tracks. That is slow, so
    the search is repeated only if a file has been opened for writing since the last one.
    """
    global _files_opened_at_last_search
    if _files_opened_at_last_search != audit.files_opened_for_writing:
        _files_opened_at_last_search = audit.files_opened_for_writing
        objects = gc.get_objects()
        # `map` and `compress` filter the objects in C, much faster than a Python loop could.
        is_file_flags = map(_FILE_TYPES.__contains__, map(type, objects))
        _known_file_objects.update(itertools.compress(objects, is_file_flags))
    return list(_known_file_objects)


def _is_exempt(descriptor: int, name: str, scratch_folder: str) -> bool:
    """Return whether an open file is a temporary file, a terminal or a standard stream."""
    if name.startswith(scratch_folder):
        return True
    file_stat = os.fstat(descriptor)
    is_unnamed_temporary_file = stat.S_ISREG(file_stat.st_mode) and file_stat.st_nlink == 0
    is_terminal_or_device = stat.S_ISCHR(file_stat.st_mode)
    if is_unnamed_temporary_file or is_terminal_or_device:
        return True
    standard_descriptors = set(_STDOUT_AND_STDERR)
    for stream in (sys.stdout, sys.stderr):  # These may have been redirected.
        with contextlib.suppress(OSError, ValueError, AttributeError):
            standard_descriptors.add(stream.fileno())
    return any(os.path.samestat(file_stat, os.fstat(other)) for other in standard_descriptors)


def _guard_file_object(file: Any, cleanup: contextlib.ExitStack) -> None:
    """Add a check to the writing methods of `file`, and register its removal with `cleanup`."""
    name = "an open pipe or file" if isinstance(file.name, int) else os.fsdecode(file.name)
    if type(file) is io.TextIOWrapper:
        # Replacing `write` would not be enough, since a `csv.writer` keeps the original method. So
        # the text file is made to pass each write straight to its binary file, which is guarded
        # too. Otherwise the text would wait in a buffer, and be written after the replay.
        cleanup.callback(_restore_buffering, file, file.write_through)
        file.reconfigure(write_through=True)
        return
    if type(file) is not io.FileIO:
        file.flush()  # Data that was buffered before the replay must still reach the file.
    _guard_descriptor(file.fileno(), name, cleanup)
    for method_name in _WRITING_METHODS:
        if method_name not in vars(file):  # An outer guard may have replaced it already.
            original = getattr(file, method_name)
            setattr(file, method_name, functools.partial(_checked_write, original, name))
            cleanup.callback(delattr, file, method_name)


def _guard_descriptor(descriptor: int, name: str, cleanup: contextlib.ExitStack) -> None:
    _guarded_descriptors[descriptor] = name, os.fstat(descriptor)
    cleanup.callback(_guarded_descriptors.pop, descriptor, None)


def _checked_write(original: Callable[..., Any], file_name: str, *args: Any) -> Any:
    if guarding_session() is not None:
        stop(f"write to {file_name}")
    return original(*args)


def _restore_buffering(file: io.TextIOWrapper, write_through: bool) -> None:
    with contextlib.suppress(OSError, ValueError):  # The file may have been closed.
        file.reconfigure(write_through=write_through)
