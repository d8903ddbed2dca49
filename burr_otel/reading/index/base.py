"""Loads spans and notes from a SQLite index. A subclass keeps the index up to date.

The index is only a cache. If it turns out to be damaged, it is rebuilt from its source. A *note*
is data that is computed from an app's spans, such as a summary, so that a search need not load
the app. Notes take longer to compute than spans take to read, so each is computed only when a
question first needs it.
"""

from __future__ import annotations

import abc
import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.formats import Resource
from burr_otel.reading.index import cache
from burr_otel.reading.index.indexing import Stage
from burr_otel.reading.index.tables import DamagedIndex, Note, Tables, encode_app
from burr_otel.reading.spans import AppKey, EvaluationRole, Span, Spans

_Result = TypeVar("_Result")

# These parts of SQLite's messages point to the disk or to another process, so rebuilding would
# not help. Any other error means damage. Python exposes SQLite's error codes only from 3.11 on.
_ENVIRONMENT_ERRORS = "disk is full", "disk I/O", "unable to open", "readonly", "locked"

_SPANS_PER_PORTION = 3000
"""To bound memory, apps are loaded in portions that have about this many spans of their own."""

Annotate = Callable[[str, Spans, Callable[[AppKey], bool]], list[Note]]
"""Computes notes. It gets a kind, all the spans of some apps, and a test of which apps to cover.

It may return notes of other kinds too, which are then stored for later questions.
"""


class IndexUnavailable(Exception):
    """The index cannot be used, though the traces may be fine."""


class Index(abc.ABC):
    """An index of spans.

    Call `fetch` and then `refresh` first. Later answers come from a snapshot of that moment,
    whatever other commands do to the index. Any method that answers may raise `IndexUnavailable`.

    Args:
        path: The index's file.
        annotate: Computes the notes, which must be plain data that `marshal` can store.
        salt: Text for anything else that the notes depend on. A new salt rebuilds the index.
        stage: Gets the progress of any long operation.
    """

    def __init__(self, path: Path, annotate: Annotate, salt: str, stage: Stage) -> None:
        self._path = path
        self._annotate = annotate
        self._stage = stage
        self._code_version = cache.code_version(salt)
        self._open_tables: Tables | None = None
        self.gaps: list[str] = []
        self.warnings: list[str] = []

    def fetch(self) -> None:  # noqa: B027
        """Download what is new, if the source is a server. Another thread may answer meanwhile.

        Raises:
            TraceError: The server cannot be read.
            IndexUnavailable: The cache cannot be used.
        """

    @abc.abstractmethod
    def refresh(self) -> bool:
        """Bring the index up to date with its source, and return whether any answer may change.

        Raises:
            TraceError: The traces cannot be read.
            IndexUnavailable: The index cannot be used.
        """

    @abc.abstractmethod
    def _update(self, rebuild: bool = False) -> None:
        """Apply the source's changes to the index, and take a snapshot of the result."""

    @abc.abstractmethod
    def _is_as_last_updated(self) -> bool:
        """Return whether the open index holds what it held after the last `_update`."""

    @abc.abstractmethod
    def _read_originals(self, span_rows: set[int]) -> list[Resource]:
        """Read these spans from the source, since the index lacks complete OTLP."""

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
                return self._is_as_last_updated()
        return False

    def load_apps(
        self, wanted: Iterable[tuple[str | None, str]], with_originals: bool = False
    ) -> Spans:
        """Return the spans of some apps, and of every app that their answers depend on.

        Args:
            wanted: The partition key and the id of each app. A key of None means any partition.
            with_originals: Whether to fill `Spans.originals` too, which reads the source.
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
            return self._tables.take_apps(iter(pending_names), _SPANS_PER_PORTION)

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
            results = {}
            missing = self._tables.app_versions(apps)
            for name, app, note in self._tables.load_notes(kind, dict(missing)):
                results[app] = read(note)
                del missing[name]
            for app, note in self._compute_notes(kind, missing):
                results[app] = read(note)
            return results

        return self._run_with_repair(load)

    def _compute_notes(self, kind: str, versions: dict[str, int]) -> Iterator[tuple[AppKey, Any]]:
        """Yield each app in `versions` with a new note, and store the notes a portion at a time."""
        pending = set(versions)
        # This generator is lazy, so it skips an app that was covered with an earlier app's family.
        next_apps = (name for name in versions if name in pending)
        while portion := self._tables.take_apps(next_apps, _SPANS_PER_PORTION):
            self._stage("Indexing apps", len(versions) - len(pending), len(versions))
            spans = self._load_spans(self._tables.find_family(portion).span_rows)
            notes = self._annotate(kind, spans, lambda app: encode_app(app) in pending)
            self._try_to_save(notes, versions)
            for note_kind, app, note in notes:
                if note_kind == kind:
                    pending.remove(encode_app(app))
                    yield app, note
        if pending:
            raise DamagedIndex("an app has no spans")

    def _try_to_save(self, notes: list[Note], versions: dict[str, int]) -> None:
        """Store notes if the disk allows it. The current question can be answered either way."""
        try:
            with cache.hold_lock(self._path, self._show_waiting):
                self._tables.save_notes(notes, versions)
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise
        except OSError:
            pass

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
                if not is_damage(error):
                    raise
            self._update(rebuild=True)
            return (after_rebuild or work)()
        except (sqlite3.Error, OSError) as error:
            self.close()
            raise self._explain(error) from None

    def _explain(self, error: sqlite3.Error | OSError) -> Exception:
        """Return the exception to raise for an error that rebuilding cannot help."""
        return IndexUnavailable(f"The index in {self._path.parent} cannot be used: {error}")

    def _finish_update(self, must_erase: bool) -> bool:
        """Commit, and begin the transaction that later answers come from.

        Args:
            must_erase: Whether deleted rows held data of which no copy may stay in the cache.

        Returns:
            False if that data is still there, because another command is reading the old pages.
            The caller must then start a new database.
        """
        tables = self._tables
        tables.commit()
        is_clean = not must_erase or tables.erase_deleted_data()
        tables.begin()
        return is_clean

    @contextlib.contextmanager
    def _hold_lock(self) -> Iterator[None]:
        with cache.hold_lock(self._path, self._show_waiting):
            try:
                yield
            except BaseException:
                self.close()  # Closing rolls back the unfinished transaction.
                raise

    def _show_waiting(self) -> None:
        self._stage("Waiting for another command's index", 0, 0)


def is_damage(error: sqlite3.DatabaseError) -> bool:
    """Return whether `error` means that the database must be made again."""
    if isinstance(error, DamagedIndex):
        return True
    return not any(text in str(error) for text in _ENVIRONMENT_ERRORS)
