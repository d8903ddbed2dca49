"""Keeps a SQLite index up to date with a Jaeger server, by way of a local copy of its traces.

Commands with different periods or services share the copy, and each has an index of its own part.
A command may take an index's lock while it holds the copy's, but never the other way round.
"""

from __future__ import annotations

import contextlib
import math
import sqlite3

from burr_otel.reading.batches import Batch
from burr_otel.reading.errors import TraceError
from burr_otel.reading.formats import Resource
from burr_otel.reading.index import cache
from burr_otel.reading.index.base import Annotate, Index, is_damage
from burr_otel.reading.index.indexing import Stage
from burr_otel.reading.jaeger import fetcher
from burr_otel.reading.jaeger.local_copy import FORMAT, LocalCopy, Selection
from burr_otel.reading.jaeger.request import JaegerRequest
from burr_otel.reading.spans import parse_document

_TRACES_PER_COMMIT = 1000


class JaegerIndex(Index):
    """The index of the traces that answer `request`. `Index` has the other arguments."""

    def __init__(self, request: JaegerRequest, annotate: Annotate, salt: str, stage: Stage) -> None:
        self._request = request
        self._copy_path = cache.jaeger_copy_path(request.url, request.headers, FORMAT)
        path = cache.jaeger_index_path(self._copy_path, math.ceil(request.days), request.service)
        super().__init__(path, annotate, salt, stage)
        self._fetches: dict[str, fetcher.Fetched] = {}
        """The outcome of the last fetch, under the identity of the copy that it filled."""
        self._trace_ids: dict[int, str] = {}
        self._has_refreshed = False

    def fetch(self) -> None:
        cache.delete_outdated_indexes()
        try:
            self._fetch_with_repair()
        except (sqlite3.Error, OSError) as error:
            raise self._explain(error) from None

    def refresh(self) -> bool:
        before = self._trace_ids, self.gaps
        is_first = not self._has_refreshed
        self.close()
        self._run_with_repair(self._update, after_rebuild=lambda: None)
        self._has_refreshed = True
        return is_first or (self._trace_ids, self.gaps) != before

    def _fetch_with_repair(self, is_damaged: bool = False) -> None:
        with cache.hold_lock(
            self._copy_path, lambda: self._stage("Waiting for another command's fetch", 0, 0)
        ):
            if not is_damaged:
                try:
                    self._fetch_into_copy()
                    return
                except sqlite3.DatabaseError as error:
                    if not is_damage(error):
                        raise
            self._delete_other_indexes()
            cache.delete_index(self._copy_path)
            self._fetch_into_copy()

    def _fetch_into_copy(self) -> None:
        self._copy_path.touch(0o600)  # SQLite gives its journal the same mode.
        with contextlib.closing(LocalCopy(self._copy_path)) as copy:
            copy.prepare_to_write()
            fetched = fetcher.fetch(self._request, copy, self._stage, self._delete_other_indexes)
            self._fetches = {copy.identity: fetched}

    def _delete_other_indexes(self) -> None:
        """Delete the copy's other indexes, which would keep expired traces until they are used."""
        cache.delete_other_jaeger_indexes(self._copy_path, keep=self._path)

    def _open_fetched_copy(self, must_check: bool = False) -> tuple[LocalCopy, fetcher.Fetched]:
        """Open the copy that the last fetch filled. If it is gone or damaged, fetch it again."""
        while True:
            is_damaged = False
            with contextlib.suppress(sqlite3.DatabaseError), contextlib.ExitStack() as cleanup:
                copy = LocalCopy(self._copy_path)
                cleanup.callback(copy.close)
                fetched = self._fetches.get(copy.identity)
                is_damaged = must_check and not copy.is_intact()
                if fetched is not None and not is_damaged:
                    cleanup.pop_all()
                    return copy, fetched
            self._fetch_with_repair(is_damaged)
            must_check = False

    def _is_as_last_updated(self) -> bool:
        return self._tables.load_trace_ids() == self._trace_ids

    def _update(self, rebuild: bool = False) -> None:
        copy, fetched = self._open_fetched_copy(must_check=rebuild)
        with contextlib.closing(copy), self._hold_lock():
            is_clean = self._apply_changes(copy, fetched.selection, rebuild)
            self._trace_ids = self._tables.load_trace_ids()  # This read takes the snapshot.
            partial_traces = copy.partial_traces()
        self.gaps = [
            f"Trace {trace_id} is not whole. {partial_traces[trace_id]}"
            for trace_id in sorted(partial_traces.keys() & self._trace_ids.values())
        ]
        self.gaps += fetched.gaps
        if not is_clean:
            self._update(rebuild=True)

    def _apply_changes(self, copy: LocalCopy, selection: Selection, rebuild: bool) -> bool:
        """Make the index hold the selected traces, and return what `_finish_update` returns."""
        wanted = copy.versions(selection)
        indexed = {} if rebuild else self._tables.load_trace_ids()
        # If no trace stays, deleting the database is quicker than deleting its rows.
        if rebuild or (indexed and indexed.keys().isdisjoint(wanted)):
            self.close()
            cache.delete_index(self._path)
            indexed = {}

        tables = self._tables
        tables.begin()
        outdated = indexed.keys() - wanted.keys()
        for version in outdated:
            tables.remove_file(version)
        missing = [version for version in wanted if version not in indexed]
        for count, version in enumerate(missing, start=1):
            # Another command may have removed the trace just now, because it has expired.
            _, spans = parse_document(copy.document(wanted[version]) or {})
            tables.save_trace_id(version, wanted[version])
            tables.add(version, Batch(0, [], spans))
            if count % _TRACES_PER_COMMIT == 0:
                tables.commit()
                tables.begin()
            self._stage("Reading spans", count, len(missing))
        removed_ids = set(indexed.values()) - set(wanted.values())
        has_expired = not all(map(copy.has_trace, removed_ids))
        return self._finish_update(has_expired)

    def _read_originals(self, span_rows: set[int]) -> list[Resource]:
        versions = self._tables.batch_offsets(span_rows)
        copy, _ = self._open_fetched_copy()
        resources: list[Resource] = []
        with contextlib.closing(copy):
            for version, trace_id in self._trace_ids.items():
                if version not in versions:
                    continue
                document = copy.document(trace_id)
                if document is None:
                    raise TraceError(f"Trace {trace_id} expired while it was read. Try again.")
                resources += document["resourceSpans"]
        return resources
