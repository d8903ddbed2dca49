"""Keeps an index in step with its files, and answers from one moment of it."""

from __future__ import annotations

import contextlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import filelock

from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.batches import Bookmark, batches
from burr_otel.reading.errors import TraceError
from burr_otel.reading.files import report, size_of
from burr_otel.reading.index import cache
from burr_otel.reading.index.fingerprint import Fingerprint
from burr_otel.reading.index.tables import Known, Tables, name_of
from burr_otel.reading.otlp import AppKey, Spans
from burr_otel.reading.paths import Place, TraceFile, trace_files

_Found = TypeVar("_Found")

_BYTES_A_COMMIT = 64 * 1024**2
_SPANS_AT_ONCE = 3000
# What a disk or another process can cause. Any other complaint of SQLite's means damage.
_NOT_DAMAGE = "disk is full", "disk I/O", "unable to open", "readonly", "locked"

Annotate = Callable[[Spans], Iterable[tuple[str, AppKey, Any]]]
"""Gets all the spans of some apps, and gives notes of plain data, each with its kind and app."""
Stage = Callable[[str, int, int], None]
"""Gets what is being done, how much of it is done, and how much there is."""


class Unavailable(Exception):
    """The index cannot be used, though the files may be fine."""


class Index:
    """Call `refresh` first. The answers are of that moment, whatever other commands do."""

    def __init__(
        self, places: Sequence[Place], annotate: Annotate, salt: str, stage: Stage
    ) -> None:
        self._places, self._annotate, self._stage = places, annotate, stage
        self._path, self._edition = cache.path_for(places), cache.edition(salt)
        self._open: Tables | None = None
        self._files: list[TraceFile] = []
        self._known: dict[str, Known] = {}
        self.gaps: list[str] = []
        self.warnings: list[str] = []

    def close(self) -> None:
        if self._open is not None:
            self._open.db.close()
        self._open = None

    @property
    def _tables(self) -> Tables:
        if self._open is None:
            self._open = cache.opened(self._path)
            self._open.prepare(self._edition)
        return self._open

    def refresh(self) -> bool:
        """Take in what has changed in the files, and say whether anything has."""
        before = self._known
        self.close()
        try:
            self._files = trace_files(self._places)
        except TraceError:
            cache.sweep()
            raise
        cache.sweep(but=self._path)
        self._mending(lambda: self._update(from_nothing=False), lambda: None)
        marks = [self._known[file.path].mark for file in self._files]
        self.gaps, self.warnings = [], []
        report(self._places, self._files, marks, self.gaps, self.warnings)
        return self._known != before

    def reopen(self) -> bool:
        """After `close`, go on answering, and return False if it takes a `refresh` to do that."""
        self.close()
        with contextlib.suppress(sqlite3.Error, OSError):
            if self._path.exists():
                self._tables.db.execute("BEGIN")
                return self._tables.files() == self._known
        return False

    def _mending(self, work: Callable[[], _Found], again: Callable[[], _Found]) -> _Found:
        """If `work` finds the index damaged, build a new one and call `again`."""
        try:
            try:
                return work()
            except sqlite3.DatabaseError as error:
                if any(words in str(error) for words in _NOT_DAMAGE):
                    raise
            self._update(from_nothing=True)
            return again()
        except (sqlite3.Error, OSError) as error:
            self.close()
            if isinstance(error, OSError) and any(f.path == error.filename for f in self._files):
                raise TraceError(f"Cannot read {error.filename}: {error.strerror}.") from None
            raise Unavailable(f"The index in {self._path.parent} cannot be used: {error}") from None

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        lock = cache.lock(self._path)
        while not lock.is_locked:
            try:
                lock.acquire(timeout=0.5)
            except filelock.Timeout:
                self._stage("Waiting for another command's index", 0, 0)
        try:
            yield
        except BaseException:
            self.close()  # which rolls back
            raise
        finally:
            lock.release()

    def _update(self, from_nothing: bool) -> None:
        with self._locked():
            known = {} if from_nothing else self._tables.files()
            states = {path: self._state(path, one) for path, one in known.items()}
            kept = {path: one for path, one in known.items() if states[path] != "other"}
            had_traces = any(known[path].mark.has_traces for path in known.keys() - kept.keys())
            if from_nothing or (had_traces and not any(k.mark.has_traces for k in kept.values())):
                self.close()
                cache.delete(self._path)
                known, kept = {}, {}
            db = self._tables.db
            db.execute("BEGIN")
            for path in known.keys() - kept.keys():
                self._tables.forget_file(known[path].id)
            due = [f for f in self._files if f.path not in kept or states[f.path] == "grown"]
            self._read(due, kept)
            self._renew_notes()
            db.execute("COMMIT")
            is_clean = not had_traces or self._tables.purge_log()
            db.execute("BEGIN")
            self._known = self._tables.files()  # the first read fixes the moment
        if not is_clean:  # Another command is reading the old pages, so they cannot be erased.
            self._update(from_nothing=True)

    def _state(self, path: str, known: Known) -> str:
        if all(file.path != path for file in self._files):
            return "other"
        state = known.fingerprint.compare(path)
        return "other" if state == "grown" and not known.mark.can_go_on else state

    def _commit(self) -> None:
        """An interrupted command leaves its work so far to the next."""
        self._tables.db.execute("COMMIT")
        self._tables.db.execute("BEGIN")

    def _read(self, files: list[TraceFile], kept: dict[str, Known]) -> None:
        marks = [kept[file.path].mark if file.path in kept else Bookmark() for file in files]
        sizes = [size_of(file) - mark.offset for file, mark in zip(files, marks, strict=True)]
        done, total = 0, sum(sizes)
        free_id = max((known.id for known in kept.values()), default=0) + 1
        for file, mark, size in zip(files, marks, sizes, strict=True):
            number, free_id = kept[file.path].id if file.path in kept else free_id, free_id + 1
            self._read_file(file, number, mark, done - mark.offset, total)
            done += size

    def _read_file(
        self, file: TraceFile, number: int, mark: Bookmark, before: int, total: int
    ) -> None:
        def save(is_done: bool) -> None:
            length = mark.offset if mark.can_go_on else 0
            fingerprint = Fingerprint.take(file.path, status, length, is_done)
            self._tables.save_file(file.path, Known(number, fingerprint, mark))

        status, saved_at = os.stat(file.path), mark.offset
        for batch in batches(
            file, mark, lambda at: self._stage("Reading spans", before + at, total)
        ):
            self._tables.add(number, batch)
            if mark.offset > saved_at + _BYTES_A_COMMIT:
                save(is_done=False)
                self._commit()
                saved_at = mark.offset
        save(is_done=True)

    def _renew_notes(self) -> None:
        stale, done = self._tables.stale(), set[str]()
        pending = (app for app in stale if app not in done)
        while apps := self._tables.first_of(pending, _SPANS_AT_ONCE):
            related, rows = self._tables.closure(apps)
            self._tables.replace_notes(related, self._annotate(self._spans(rows)))
            self._commit()
            done |= related
            self._stage("Indexing apps", min(len(done), len(stale)), len(stale))

    def _spans(self, rows: set[int]) -> Spans:
        spans = Spans(gaps=list(self.gaps), warnings=list(self.warnings))
        spans.keep(self._tables.spans(rows))
        return spans

    def spans_about(
        self, wanted: Iterable[tuple[str | None, str]], with_originals: bool = False
    ) -> Spans:
        """All that bear on these apps. A partition key of None stands for any."""
        spellings = {(key, name) for key, id in wanted for name in (id, clip(id, MAX_LABEL_BYTES))}

        def read() -> Spans:
            apps = [app for spelling in spellings for app in self._tables.named(*spelling)]
            spans = self._spans(rows := self._tables.closure(apps)[1])
            if with_originals:
                files = {self._known[file.path].id: file for file in self._files}
                spans.originals = list(_originals(files, self._tables.places(rows)))
            return spans

        return self._mending(read, read)

    def in_portions(self, apps: Sequence[AppKey]) -> Iterator[tuple[list[AppKey], Spans]]:
        """Some of these apps at a time, in order, with the spans that bear on them."""
        by_name = {name_of(app): app for app in apps}
        pending = list(by_name)

        def take() -> list[str]:
            return self._tables.first_of(iter(pending), _SPANS_AT_ONCE)

        while taken := self._mending(take, take):
            portion, pending = [by_name[name] for name in taken], pending[len(taken) :]
            yield portion, self.spans_about(portion)

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Found]
    ) -> dict[AppKey, _Found]:
        """What `read` makes of the notes of this kind, for these apps or for all."""

        def each() -> dict[AppKey, _Found]:
            return {app: read(note) for app, note in self._tables.notes(kind, apps)}

        return self._mending(each, each)


def _originals(files: dict[int, TraceFile], places: list[tuple[int, int]]) -> Iterator[Any]:
    for number, file in files.items():
        offsets = [offset for owner, offset in places if owner == number]
        while offsets:
            mark = Bookmark(offsets[0], has_traces=True)
            with contextlib.closing(batches(file, mark)) as reading:
                for batch in reading:
                    if batch.offset >= offsets[0]:
                        yield from batch.resources
                        offsets.pop(0)
                    # Gzip has no way to a place but through all that is before it.
                    if not offsets or mark.can_go_on:
                        break
                else:
                    raise TraceError(f"{file.name} changed while it was read. Try again.")
