"""Keeps a SQLite index up to date with some trace files, and loads spans and notes from it.

The index is only a cache. If it turns out to be damaged, it is rebuilt from the files. A *note*
is data that is computed from an app's spans, such as a summary, so that a search need not load
the app.
"""

from __future__ import annotations

import contextlib
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import filelock

from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.batches import read_batches
from burr_otel.reading.bookmarks import Bookmark, report_problems
from burr_otel.reading.errors import TraceError
from burr_otel.reading.formats import Resource
from burr_otel.reading.index import cache
from burr_otel.reading.index.fingerprint import FileChange
from burr_otel.reading.index.indexing import SPANS_PER_PORTION, Stage, index_files, update_notes
from burr_otel.reading.index.tables import DamagedIndex, IndexedFile, Tables, encode_app
from burr_otel.reading.paths import Place, TraceFile, find_trace_files
from burr_otel.reading.spans import AppKey, EvaluationRole, Span, Spans

_Result = TypeVar("_Result")

# These parts of SQLite's messages point to the disk or to another process, so rebuilding would
# not help. Any other error means damage. Python exposes SQLite's error codes only from 3.11 on.
_ENVIRONMENT_ERRORS = "disk is full", "disk I/O", "unable to open", "readonly", "locked"

Annotate = Callable[[Spans], Iterable[tuple[str, AppKey, Any]]]
"""Gets all the spans of some apps, and returns the kind, the app and the data of each note."""


class IndexUnavailable(Exception):
    """The index cannot be used, though the trace files may be fine."""


class _UpdatePlan(NamedTuple):
    """The result of comparing the trace files on disk with those in the index."""

    valid_files: dict[str, IndexedFile]
    """The indexed files whose spans stay, by path."""
    outdated_files: list[IndexedFile]
    """The indexed files whose spans must be removed."""
    files_to_read: list[TraceFile]
    """The files that are new, have grown or were replaced."""


class Index:
    """The index of some trace files.

    Call `refresh` first. Later answers come from a snapshot of that moment, whatever other
    commands do to the index. Any method that answers may raise `IndexUnavailable`.

    Args:
        places: The files, folders or patterns to index.
        annotate: Computes the notes, which must be plain data that `marshal` can store.
        salt: Text for anything else that the notes depend on. A new salt rebuilds the index.
        stage: Gets the progress of any long operation.
    """

    def __init__(
        self, places: Sequence[Place], annotate: Annotate, salt: str, stage: Stage
    ) -> None:
        self._places = places
        self._annotate = annotate
        self._stage = stage
        self._path = cache.index_path(places)
        self._code_version = cache.code_version(salt)
        self._open_tables: Tables | None = None
        self._files: list[TraceFile] = []
        self._indexed_files: dict[str, IndexedFile] = {}
        self.gaps: list[str] = []
        self.warnings: list[str] = []

    def refresh(self) -> bool:
        """Bring the index up to date with the files, and return whether any answer may change.

        Raises:
            TraceError: The trace files cannot be read.
            IndexUnavailable: The index cannot be used.
        """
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

    def close(self) -> None:
        """Close the database, which releases the snapshot."""
        if self._open_tables is not None:
            self._open_tables.close()
        self._open_tables = None

    def reopen(self) -> bool:
        """Open the index after `close`, and return whether it can answer without a `refresh`."""
        self.close()
        with contextlib.suppress(sqlite3.Error, OSError):
            if self._path.exists():
                self._tables.begin()
                return self._tables.load_files() == self._indexed_files
        return False

    def load_apps(
        self, wanted: Iterable[tuple[str | None, str]], with_originals: bool = False
    ) -> Spans:
        """Return the spans of some apps, and of every app that their answers depend on.

        Args:
            wanted: The partition key and the id of each app. A key of None means any partition.
            with_originals: Whether to fill `Spans.originals` too, which reads the trace files.
        """
        app_keys = set()
        for partition_key, app_id in wanted:
            # Spans truncate long ids, and `History` forgives spaces around a partition key.
            for spelling in (app_id, clip(app_id, MAX_LABEL_BYTES)):
                app_keys.add((partition_key, spelling))
                app_keys.add((partition_key and partition_key.strip(), spelling))

        def load() -> Spans:
            apps = [app for app_key in app_keys for app in self._tables.find_apps(*app_key)]
            family = self._tables.find_family(apps)
            span_rows = family.span_rows | self._tables.find_feedback_without_partition(family.apps)
            spans = self._load_spans(span_rows)
            if with_originals:
                spans.originals = self._read_originals(span_rows)
            return spans

        return self._run_with_repair(load)

    def load_apps_in_portions(self, apps: Sequence[AppKey]) -> Iterator[tuple[list[AppKey], Spans]]:
        """Yield `apps` in order, a few at a time, each portion with the spans that it needs."""
        apps_by_name = {encode_app(app): app for app in apps}
        pending_names = list(apps_by_name)

        def take_names() -> list[str]:
            return self._tables.take_apps(iter(pending_names), SPANS_PER_PORTION)

        while names := self._run_with_repair(take_names):
            del pending_names[: len(names)]
            portion = [apps_by_name[name] for name in names]
            yield portion, self.load_apps(portion)

    def has_evaluations(self, role: EvaluationRole) -> bool:
        """Return whether any span has this role."""
        return self._run_with_repair(lambda: bool(self._tables.find_evaluations(role, limit=1)))

    def load_evaluations(self, role: EvaluationRole) -> list[Span]:
        """Return each span that has this role once, without loading any app."""
        spans = self._run_with_repair(lambda: self._load_spans(self._tables.find_evaluations(role)))
        return list(spans.evaluations.values())

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Result]
    ) -> dict[AppKey, _Result]:
        """Return `read(note)` for each app's note of this `kind`. None stands for all apps."""

        def load() -> dict[AppKey, _Result]:
            return {app: read(note) for app, note in self._tables.load_notes(kind, apps)}

        return self._run_with_repair(load)

    @property
    def _tables(self) -> Tables:
        if self._open_tables is None:
            self._open_tables = cache.open_index(self._path)
            self._open_tables.prepare(self._code_version)
        return self._open_tables

    def _load_spans(self, span_rows: set[int]) -> Spans:
        spans = Spans(gaps=list(self.gaps), warnings=list(self.warnings))
        spans.keep(self._tables.load_spans(span_rows))
        return spans

    def _read_originals(self, span_rows: set[int]) -> list[Resource]:
        """Read these spans' batches from the trace files, since the index lacks complete OTLP."""
        offsets_by_file = self._tables.batch_offsets(span_rows)
        resources: list[Resource] = []
        for file in self._files:
            file_id = self._indexed_files[file.path].id
            resources += _read_resources_at(file, offsets_by_file.get(file_id, []))
        return resources

    def _run_with_repair(
        self, work: Callable[[], _Result], after_rebuild: Callable[[], _Result] | None = None
    ) -> _Result:
        """Return `work()`. If that finds the index damaged, rebuild it and try once more.

        Args:
            after_rebuild: What to call in place of `work` the second time.
        """
        try:
            try:
                return work()
            except sqlite3.DatabaseError as error:
                if not _is_damage(error):
                    raise
            self._update(rebuild=True)
            return (after_rebuild or work)()
        except (sqlite3.Error, OSError) as error:
            self.close()
            trace_paths = [file.path for file in self._files]
            if isinstance(error, OSError) and error.filename in trace_paths:
                raise TraceError(f"Cannot read {error.filename}: {error.strerror}.") from None
            raise IndexUnavailable(
                f"The index in {self._path.parent} cannot be used: {error}"
            ) from None

    def _update(self, rebuild: bool = False) -> None:
        """Apply the files' changes to the index, and take a snapshot of the result."""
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
            update_notes(tables, lambda rows: self._annotate(self._load_spans(rows)), self._stage)
            tables.commit()

            # The user deleted that data, so no copy of it may stay in the cache.
            failed_to_erase = must_erase and not tables.erase_deleted_data()
            tables.begin()
            self._indexed_files = tables.load_files()  # A transaction's first read is its snapshot.
        if failed_to_erase:  # Another command is reading the old pages, so start a new database.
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

    @contextlib.contextmanager
    def _hold_lock(self) -> Iterator[None]:
        lock = cache.make_lock(self._path)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5)
            except filelock.Timeout:
                self._stage("Waiting for another command's index", 0, 0)
        try:
            yield
        except BaseException:
            self.close()  # Closing rolls back the unfinished transaction.
            raise
        finally:
            lock.release()


def _any_has_traces(files: Iterable[IndexedFile]) -> bool:
    return any(file.bookmark.has_traces for file in files)


def _is_damage(error: sqlite3.DatabaseError) -> bool:
    if isinstance(error, DamagedIndex):
        return True
    return not any(text in str(error) for text in _ENVIRONMENT_ERRORS)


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
