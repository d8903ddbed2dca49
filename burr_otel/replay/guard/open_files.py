"""Stops writes to files and pipes that were open before the replay, which no audit hook sees."""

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
_STANDARD_DESCRIPTORS = 1, 2
_DESCRIPTORS = "/dev/fd"

_found: weakref.WeakSet[Any] = weakref.WeakSet()
_files_opened_at_last_search = -1
_watched: dict[int, tuple[str, os.stat_result]] = {}
"""The descriptors of the files that are guarded, each with the file's name and identity."""


def install() -> None:
    """Guard the functions that write to a descriptor. NumPy writes to a duplicate of one."""
    check_before(os, "write writev pwrite pwritev sendfile ftruncate dup", _write_to_descriptor)
    audit.CHECKS["mmap.__new__"] = _map_into_memory


def _map_into_memory(descriptor: int, length: int, access: int, *arguments: Any) -> None:
    """Refuse a writable mapping, because the writes to its memory cannot be seen later."""
    if access not in (mmap.ACCESS_READ, mmap.ACCESS_COPY):
        _write_to_descriptor(descriptor)


def _write_to_descriptor(descriptor: int, *arguments: Any) -> None:
    if descriptor in _watched:
        name, status = _watched[descriptor]
        if os.path.samestat(status, os.fstat(descriptor)):  # The number may have been reused.
            stop(f"write to {name}")


def _file_objects() -> list[Any]:
    """Find them among all objects. That is slow, so it is done only after a file was opened."""
    global _files_opened_at_last_search
    if _files_opened_at_last_search != audit.files_opened_for_writing:
        _files_opened_at_last_search = audit.files_opened_for_writing
        objects = gc.get_objects()
        are_files = map(_FILE_TYPES.__contains__, map(type, objects))
        _found.update(itertools.compress(objects, are_files))
    return list(_found)


@contextlib.contextmanager
def guarding_open_files(scratch: str) -> Iterator[None]:
    """Guard every file that is open, except the standard streams and those in `scratch`."""
    with contextlib.ExitStack() as undo:
        for descriptor in os.listdir(_DESCRIPTORS) if os.path.isdir(_DESCRIPTORS) else ():
            with contextlib.suppress(OSError):  # It is closed by now.
                name = os.path.realpath(os.path.join(_DESCRIPTORS, descriptor))
                is_a_file = stat.S_ISREG(os.fstat(int(descriptor)).st_mode)
                if is_a_file and not (name.startswith(scratch) or _is_for_output(int(descriptor))):
                    _watch(int(descriptor), name, undo)
        for file in _file_objects():
            # It may be closed, or a wrapper around bytes in memory.
            with contextlib.suppress(OSError, ValueError, AttributeError):
                is_exempt = str(file.name).startswith(scratch) or _is_for_output(file.fileno())
                if file.writable() and not is_exempt:
                    _guard(file, undo)
        yield


def _is_for_output(descriptor: int) -> bool:
    """Return whether this is a standard stream, a terminal, or a temporary file with no name."""
    own, standard = os.fstat(descriptor), set(_STANDARD_DESCRIPTORS)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            standard.add(stream.fileno())
    is_nameless = stat.S_ISREG(own.st_mode) and own.st_nlink == 0
    if is_nameless or stat.S_ISCHR(own.st_mode):
        return True
    return any(os.path.samestat(own, os.fstat(other)) for other in standard)


def _guard(file: Any, undo: contextlib.ExitStack) -> None:
    name = "an open pipe or file" if isinstance(file.name, int) else os.fsdecode(file.name)
    if type(file) is io.TextIOWrapper:
        # A `csv.writer` holds the file's own `write`. So the text goes straight on to the binary
        # file below, which is guarded, and is not left in a buffer that is flushed later.
        undo.callback(_restore_buffering, file, file.write_through)
        file.reconfigure(write_through=True)
        return
    if type(file) is not io.FileIO:
        file.flush()  # Earlier data is not the replay's, and must not be stopped with its own.
    _watch(file.fileno(), name, undo)
    for method in _WRITING_METHODS:
        if method not in vars(file):
            setattr(file, method, functools.partial(_write, getattr(file, method), name))
            undo.callback(delattr, file, method)


def _watch(descriptor: int, name: str, undo: contextlib.ExitStack) -> None:
    _watched[descriptor] = name, os.fstat(descriptor)
    undo.callback(_watched.pop, descriptor, None)


def _write(original: Callable[..., Any], name: str, *arguments: Any) -> Any:
    if guarding_session() is not None:
        stop(f"write to {name}")
    return original(*arguments)


def _restore_buffering(file: io.TextIOWrapper, write_through: bool) -> None:
    with contextlib.suppress(OSError, ValueError):
        file.reconfigure(write_through=write_through)
