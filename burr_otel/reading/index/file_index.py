"""Keeps a SQLite index up to date with some trace files."""

from __future__ import annotations

import contextlib
import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from burr_otel.reading.batches import read_batches
from burr_otel.reading.bookmarks import Bookmark, report_problems
from burr_otel.reading.errors import TraceError
from burr_otel.reading.formats import Resource
from burr_otel.reading.index import cache
from burr_otel.reading.index.base import Annotate, Index
from burr_otel.reading.index.fingerprint import FileChange
from burr_otel.reading.index.indexing import Stage, index_files
from burr_otel.reading.index.tables import IndexedFile
from burr_otel.reading.paths import Place, TraceFile, find_trace_files


class _UpdatePlan(NamedTuple):
    """The result of comparing the trace files on disk with those in the index."""

    valid_files: dict[str, IndexedFile]
    """The indexed files whose spans stay, by path."""
    outdated_files: list[IndexedFile]
    """The indexed files whose spans must be removed."""
    files_to_read: list[TraceFile]
    """The files that are new, have grown or were replaced."""


class FileIndex(Index):
    """The index of the files, folders or patterns in `places`. `Index` has the other arguments."""

    def __init__(
        self, places: Sequence[Place], annotate: Annotate, salt: str, stage: Stage
    ) -> None:
        super().__init__(cache.index_path(places), annotate, salt, stage)
        self._places = places
        self._files: list[TraceFile] = []
        self._indexed_files: dict[str, IndexedFile] = {}

    def refresh(self) -> bool:
        previous_files, previous_gaps = self._indexed_files, self.gaps
        self.close()
        try:
            self._files = find_trace_files(self._places)
        except TraceError:
            cache.delete_outdated_indexes()  # This one too, since its files may be gone.
            raise
        cache.delete_outdated_indexes(keep=self._path)
        self._run_with_repair(self._update, after_rebuild=lambda: None)
        bookmarks = [self._indexed_files[file.path].bookmark for file in self._files]
        self.gaps = []
        self.warnings = []
        report_problems(self._places, self._files, bookmarks, self.gaps, self.warnings)
        # An unfinished last line becomes a gap as time passes, though its file stays the same.
        return self._indexed_files != previous_files or self.gaps != previous_gaps

    def _is_as_last_updated(self) -> bool:
        return self._tables.load_files() == self._indexed_files

    def _read_originals(self, span_rows: set[int]) -> list[Resource]:
        offsets_by_file = self._tables.batch_offsets(span_rows)
        resources: list[Resource] = []
        for file in self._files:
            file_id = self._indexed_files[file.path].id
            resources += _read_resources_at(file, offsets_by_file.get(file_id, []))
        return resources

    def _explain(self, error: sqlite3.Error | OSError) -> Exception:
        if isinstance(error, OSError) and error.filename in [file.path for file in self._files]:
            return TraceError(f"Cannot read {error.filename}: {error.strerror}.")
        return super()._explain(error)

    def _update(self, rebuild: bool = False) -> None:
        with self._hold_lock():
            old_files = {} if rebuild else self._tables.load_files()
            valid_files, outdated_files, files_to_read = self._compare_files(old_files)
            must_erase = _any_has_traces(outdated_files)
            # If no span stays, deleting the database is quicker than deleting its rows.
            if rebuild or (must_erase and not _any_has_traces(valid_files.values())):
                self.close()
                cache.delete_index(self._path)
                valid_files, outdated_files, files_to_read = {}, [], self._files

            tables = self._tables
            tables.begin()
            for file in outdated_files:
                tables.remove_file(file.id)
            index_files(tables, files_to_read, valid_files, self._stage)
            is_clean = self._finish_update(must_erase)
            self._indexed_files = tables.load_files()  # A transaction's first read is its snapshot.
        if not is_clean:
            self._update(rebuild=True)

    def _compare_files(self, old_files: dict[str, IndexedFile]) -> _UpdatePlan:
        current_paths = {file.path for file in self._files}
        plan = _UpdatePlan({}, [], [])
        unchanged_paths = set()
        for path, file in old_files.items():
            if path not in current_paths:
                plan.outdated_files.append(file)
                continue
            change = file.fingerprint.compare(path)
            if change is FileChange.UNCHANGED:
                plan.valid_files[path] = file
                unchanged_paths.add(path)
            elif change is FileChange.GROWN and file.bookmark.can_resume:
                plan.valid_files[path] = file
            else:
                plan.outdated_files.append(file)
        plan.files_to_read.extend(file for file in self._files if file.path not in unchanged_paths)
        return plan


def _any_has_traces(files: Iterable[IndexedFile]) -> bool:
    return any(file.bookmark.has_traces for file in files)


def _read_resources_at(file: TraceFile, offsets: list[int]) -> Iterator[Resource]:
    """Yield the OTLP resources of the batches of `file` that start at the sorted `offsets`."""
    pending = deque(offsets)
    while pending:
        bookmark = Bookmark(offset=pending[0], has_traces=True)
        with contextlib.closing(read_batches(file, bookmark)) as batches:
            for batch in batches:
                if batch.offset >= pending[0]:
                    yield from batch.resources
                    pending.popleft()
                # A plain file is opened again at the next offset. A gzip file is read straight
                # through, because seeking in it decompresses everything before the offset.
                if not pending or bookmark.can_resume:
                    break
            else:
                raise TraceError(f"{file.name} changed while it was read. Try again.")
