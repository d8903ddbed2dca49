"""Keeps track of the trace files of an erasure while others append to them and rotate them."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Container, Iterator, Sequence

import filelock

from burr_otel.erasure.overwriting import FileChangedError
from burr_otel.erasure.records import Record
from burr_otel.erasure.scanned_file import ScannedFile
from burr_otel.reading.errors import TraceError
from burr_otel.reading.paths import Place, TraceFile, find_trace_files
from burr_otel.reading.spans import SpanKey

_MAX_ATTEMPTS = 20
_SECONDS_TO_ROTATE = 0.2

_FileId = tuple[int, int]
"""The device and the inode of a file, which stay the same when it is renamed."""


class TraceFiles:
    """The files in some places, each with what it held when `refresh` was last called.

    Args:
        places: Files, folders or glob patterns.
        database_paths: The files of the open database, which may be among those. They are never
            opened here, because closing one would release this process's locks on it.
    """

    def __init__(self, places: Sequence[Place], database_paths: set[str]) -> None:
        self._places = places
        self._database_paths = database_paths
        self.files: list[ScannedFile] = []

    def refresh(self) -> None:
        """Read each file that is new or has changed.

        Raises:
            TraceError: A place does not exist or is a pipe, or a file cannot be read.
        """
        earlier = {_file_id(file.status): file for file in self.files}
        current: dict[_FileId, ScannedFile] = {}
        # A file that is rotated meanwhile gets a name that the first list lacks.
        for _ in range(_MAX_ATTEMPTS):
            listed = self._list()
            if listed.keys() <= current.keys():
                self.files = [current[file_id] for file_id in listed]
                return
            for file_id, (links, status) in listed.items():
                if file_id in current:
                    continue
                file = earlier.pop(file_id, None)
                if file is None or file.has_changed(status):
                    file = _scan(links, status)
                if file is not None:
                    file.links = links
                    current[file_id] = file
        raise TraceError("New trace files appear faster than they can be read. Try again.")

    def _list(self) -> dict[_FileId, tuple[list[TraceFile], os.stat_result]]:
        listed: dict[_FileId, tuple[list[TraceFile], os.stat_result]] = {}
        try:
            files = find_trace_files(self._places)
        except TraceError:
            time.sleep(_SECONDS_TO_ROTATE)  # While a file is rotated, no file has its name.
            files = find_trace_files(self._places)
        for file in files:
            if file.path in self._database_paths:
                continue
            is_stream = os.path.exists(file.path) and not os.path.isfile(file.path)
            if is_stream or not os.path.isabs(file.path):
                raise TraceError(f"Cannot erase from {file.name}, since it is not a regular file.")
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(file.path)
                links, _ = listed.setdefault(_file_id(status), ([], status))
                links.append(file)
        return listed

    def records(self) -> dict[SpanKey, Record]:
        """Return the records of all the files. A whole span is preferred to its fragment."""
        records: dict[SpanKey, Record] = {}
        for file in self.files:
            for key, record in file.records.items():
                if record.role != "fragment" or key not in records:
                    records[key] = record
        return records

    def finish_earlier_erasure(self) -> None:
        """Finish what a killed erasure had begun to overwrite."""
        self._change_each(ScannedFile.finish_earlier_erasure)

    def erase(self, keys: Container[SpanKey]) -> None:
        """Remove the spans with these keys. A file that has been replaced is left as it is."""
        self._change_each(lambda file: file.erase(keys))

    def _change_each(self, change: Callable[[ScannedFile], None]) -> None:
        for file in self.files:
            try:
                change(file)
            except FileChangedError:
                renamed = self._list().get(_file_id(file.status))
                if renamed is not None:
                    file.links = renamed[0]
                    with contextlib.suppress(FileChangedError):
                        change(file)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Make any other erasure in the same folders wait, whichever account runs it.

        The folders are locked in place of the files, which may be rotated or written anew.
        """
        if sys.platform == "win32":  # Windows cannot lock a folder.
            with filelock.FileLock(os.path.join(tempfile.gettempdir(), "burr-otel-erase.lock")):
                yield
            return
        import fcntl

        folders = {
            os.path.dirname(link.path) for links, _ in self._list().values() for link in links
        }
        folders_by_id = {_file_id(os.stat(folder)): folder for folder in folders}
        with contextlib.ExitStack() as stack:
            for _, folder in sorted(folders_by_id.items()):  # One order prevents a deadlock.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield


def _scan(links: list[TraceFile], status: os.stat_result) -> ScannedFile | None:
    """Read a file, or return None if another one has taken its name meanwhile."""
    try:
        file = ScannedFile(links, status)
    except (TraceError, OSError, EOFError, zlib.error):
        if _is_same_file(links[0].path, status):
            raise
        return None
    return file if _is_same_file(links[0].path, status) else None


def _is_same_file(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)
    except FileNotFoundError:
        return False


def _file_id(status: os.stat_result) -> _FileId:
    return status.st_dev, status.st_ino
