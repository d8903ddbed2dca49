"""Copies the new spans of trace files into an index.

The caller holds the index's lock and has begun a transaction. The work is committed in parts, so
that an interrupted command leaves what it has done to the next one.
"""

from __future__ import annotations

import os
from collections.abc import Callable

from burr_otel.reading.batches import read_batches
from burr_otel.reading.bookmarks import Bookmark
from burr_otel.reading.files import file_size
from burr_otel.reading.index.fingerprint import Fingerprint
from burr_otel.reading.index.tables import IndexedFile, Tables
from burr_otel.reading.paths import TraceFile

_BYTES_PER_COMMIT = 64 * 1024**2

Stage = Callable[[str, int, int], None]
"""A progress callback. It gets what is being done, how much of it is done, and the total."""


def index_files(
    tables: Tables, files: list[TraceFile], indexed: dict[str, IndexedFile], stage: Stage
) -> None:
    """Add the spans of `files` that the index does not have yet.

    Args:
        files: The files that are new or have grown.
        indexed: All the files in the index, by path. Reading resumes at their bookmarks.
    """
    next_id = max((file.id for file in indexed.values()), default=0) + 1
    readings = []
    for file in files:
        if file.path in indexed:
            file_id, _, bookmark = indexed[file.path]
        else:
            file_id, bookmark = next_id, Bookmark()
            next_id += 1
        readings.append(_FileReading(tables, file, file_id, bookmark))

    total_bytes = sum(reading.unread_bytes for reading in readings)
    earlier_bytes = 0

    def show_progress(bytes_read: int) -> None:
        stage("Reading spans", earlier_bytes + bytes_read, total_bytes)

    for reading in readings:
        reading.run(show_progress)
        earlier_bytes += reading.unread_bytes


class _FileReading:
    """The job of copying the spans of one file into the index, from its bookmark to its end."""

    def __init__(self, tables: Tables, file: TraceFile, file_id: int, bookmark: Bookmark) -> None:
        self._tables = tables
        self._file = file
        self._file_id = file_id
        self._bookmark = bookmark
        self.unread_bytes = file_size(file) - bookmark.offset

    def run(self, progress: Callable[[int], None]) -> None:
        """Copy the spans, and tell `progress` how many bytes this job has read."""
        bookmark = self._bookmark
        stat_before = os.stat(self._file.path)
        start = committed_offset = bookmark.offset
        for batch in read_batches(self._file, bookmark, lambda offset: progress(offset - start)):
            self._tables.add(self._file_id, batch)
            if bookmark.offset > committed_offset + _BYTES_PER_COMMIT:
                self._save_position(stat_before, is_done=False)
                self._tables.commit()
                self._tables.begin()
                committed_offset = bookmark.offset
        self._save_position(stat_before, is_done=True)

    def _save_position(self, stat_before: os.stat_result, is_done: bool) -> None:
        path = self._file.path
        # A file that cannot be resumed is read again after any change, so it needs no checksum.
        offset = self._bookmark.offset if self._bookmark.can_resume else 0
        fingerprint = Fingerprint.take(path, stat_before, offset, is_done)
        self._tables.save_file(path, IndexedFile(self._file_id, fingerprint, self._bookmark))
