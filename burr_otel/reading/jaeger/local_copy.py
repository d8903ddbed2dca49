"""Stores the traces that were fetched from one Jaeger server, and what has been searched there.

The store is a SQLite database, on disk or in memory. It keeps each trace as complete OTLP, which
`export` needs and an index does not have.
"""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading.jaeger.api import Search
from burr_otel.reading.jaeger.coverage import Coverage
from burr_otel.reading.jaeger.traces import Trace
from burr_otel.reading.resources import SERVICE
from burr_otel.reading.spans import partial_traces_in

FORMAT = 1
"""Raise this number whenever the tables, or the values in them, change."""

_SCHEMA = """
BEGIN IMMEDIATE;
-- `gap` says why Jaeger returned only a part of the trace. `body` is compressed JSON.
CREATE TABLE IF NOT EXISTS traces (id TEXT PRIMARY KEY, version, last_start, ended, gap, body);
CREATE INDEX IF NOT EXISTS traces_by_start ON traces (last_start, version, id);
CREATE INDEX IF NOT EXISTS traces_by_end ON traces (ended, id);
CREATE INDEX IF NOT EXISTS partial_traces ON traces (id, gap) WHERE gap IS NOT NULL;
-- The apps that each trace names, as JSON. `service` is NULL for feedback.
CREATE TABLE IF NOT EXISTS apps (trace REFERENCES traces ON DELETE CASCADE, service, app, root);
CREATE INDEX IF NOT EXISTS apps_by_trace ON apps (trace, service);
CREATE INDEX IF NOT EXISTS apps_by_service ON apps (service);
CREATE INDEX IF NOT EXISTS apps_by_id ON apps (app);
CREATE INDEX IF NOT EXISTS apps_by_root ON apps (root);
CREATE TABLE IF NOT EXISTS searches (search TEXT PRIMARY KEY, coverage);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value);
COMMIT;
"""

_SELECT_VERSIONS = """
SELECT version, id FROM traces WHERE last_start >= :since AND (:services IS NULL OR EXISTS (
    SELECT 1 FROM apps WHERE trace = traces.id
    AND (service IS NULL OR service IN (SELECT value FROM json_each(:services)))))"""

_WAIT_FOR_OTHER_COMMANDS_SECONDS = 60
_FASTEST_COMPRESSION = 1


class Selection(NamedTuple):
    """The part of a copy that answers a request."""

    since: int
    services: list[str] | None
    """The services whose runs and steps are wanted, or None for all."""


class LocalCopy:
    """A connection to a copy. Any method raises `sqlite3.DatabaseError` if it is damaged.

    Args:
        path: An existing file, which may be empty. With None the copy is held in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        address = ":memory:" if path is None else f"{path.absolute().as_uri()}?mode=rw"
        self._db = sqlite3.connect(
            address, timeout=_WAIT_FOR_OTHER_COMMANDS_SECONDS, check_same_thread=False, uri=True
        )

    def prepare_to_write(self) -> None:
        """Configure the connection, and create the tables if there are none."""
        # There is no write-ahead log, because it would keep the bytes of expired traces.
        self._db.executescript("PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON;" + _SCHEMA)
        if self.fact("identity") is None:
            self.set_fact("identity", os.urandom(16).hex())

    def close(self) -> None:
        self._db.close()

    @property
    def identity(self) -> str:
        """A random text that tells this copy from one that was later made in its place."""
        return str(self.fact("identity"))

    def is_intact(self) -> bool:
        """Read the whole copy, and return whether it is free of damage."""
        with contextlib.suppress(sqlite3.DatabaseError):
            for trace_id in self._first_column("SELECT id FROM traces"):
                self.document(trace_id)
            return self._first_column("PRAGMA integrity_check") == ["ok"]
        return False

    def fact(self, name: str) -> Any:
        """Return what `set_fact` has stored under `name`, or None."""
        values = self._first_column("SELECT value FROM facts WHERE name = ?", name)
        return values[0] if values else None

    def set_fact(self, name: str, value: str | int) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, value))

    def coverage(self, search: Search) -> Coverage | None:
        """Return what has been fetched for `search`, or None if it was never made."""
        sql = "SELECT coverage FROM searches WHERE search = ?"
        texts = self._first_column(sql, json.dumps(search))
        return _parse_coverage(texts[0]) if texts else None

    def save_coverage(self, search: Search, coverage: Coverage) -> None:
        with self._db:
            self._write_coverage(json.dumps(search), coverage)

    def add(self, traces: Iterable[Trace]) -> list[Trace]:
        """Store those of `traces` that name an app and are new or changed, and return them."""
        added = []
        with self._db:
            for trace in traces:
                if not any(span.role for span in trace.spans):
                    continue
                stored = self._first_column("SELECT version FROM traces WHERE id = ?", trace.id)
                if stored != [trace.version]:
                    self._write_trace(trace)
                    added.append(trace)
        return added

    def trace_by_age(self, position: int) -> tuple[str, int] | None:
        """Return the id and the end of a trace, where position 0 is the one that ended first."""
        sql = "SELECT id, ended FROM traces ORDER BY ended, id LIMIT 1 OFFSET ?"
        row: tuple[str, int] | None = self._db.execute(sql, (position,)).fetchone()
        return row

    def remove_until(self, time: int) -> None:
        """Delete the traces that had ended by `time`, and forget that their time was searched."""
        with self._db:
            self._db.execute("DELETE FROM traces WHERE ended <= ?", (time,))
            for search, text in self._db.execute("SELECT * FROM searches").fetchall():
                coverage = _parse_coverage(text)
                coverage.forget_until(time)
                self._write_coverage(search, coverage)

    def has_steps_or_runs_of(self, service: str) -> bool:
        sql = "SELECT 1 FROM apps WHERE service = ? LIMIT 1"
        return bool(self._first_column(sql, json.dumps(service)))

    def roots_of(self, app_ids: Iterable[str]) -> set[str]:
        """Return the ids of the apps from which these apps descend by forking."""
        return self._look_up("SELECT root FROM apps WHERE app = ? AND root IS NOT NULL", app_ids)

    def apps_under(self, root_ids: Iterable[str]) -> set[str]:
        """Return the ids of the apps that descend from these apps by forking."""
        return self._look_up("SELECT app FROM apps WHERE root = ?", root_ids)

    def versions(self, selection: Selection) -> dict[int, str]:
        """Return the ids of the selected traces, by their versions."""
        services = None
        if selection.services is not None:
            services = json.dumps(list(map(_encode, selection.services)))
        parameters = {"since": selection.since, "services": services}
        return dict(self._db.execute(_SELECT_VERSIONS, parameters))

    def partial_traces(self) -> dict[str, str]:
        """Return the reason why Jaeger returned only a part of a trace, by trace id."""
        return dict(self._db.execute("SELECT id, gap FROM traces WHERE gap IS NOT NULL"))

    def has_trace(self, trace_id: str) -> bool:
        return bool(self._first_column("SELECT 1 FROM traces WHERE id = ?", trace_id))

    def document(self, trace_id: str) -> dict[str, Any] | None:
        """Return a trace as an OTLP export request, or None if the copy does not have it."""
        bodies = self._first_column("SELECT body FROM traces WHERE id = ?", trace_id)
        if not bodies:
            return None
        try:
            return {"resourceSpans": json.loads(zlib.decompress(bodies[0]))}
        except (zlib.error, TypeError) as error:
            raise sqlite3.DatabaseError("a trace fails its checksum") from error

    def _write_trace(self, trace: Trace) -> None:
        body = zlib.compress(json.dumps(trace.resources).encode(), _FASTEST_COMPRESSION)
        gap = partial_traces_in(trace.spans).get(trace.id)
        row = trace.id, trace.version, max(trace.starts), trace.end, gap, body
        self._db.execute("DELETE FROM traces WHERE id = ?", (trace.id,))
        self._db.execute("INSERT INTO traces VALUES (?, ?, ?, ?, ?, ?)", row)
        self._db.executemany("INSERT INTO apps VALUES (?, ?, ?, ?)", set(_app_rows(trace)))

    def _write_coverage(self, search: str, coverage: Coverage) -> None:
        row = search, json.dumps(vars(coverage))
        self._db.execute("REPLACE INTO searches VALUES (?, ?)", row)

    def _look_up(self, sql: str, app_ids: Iterable[str]) -> set[str]:
        found = set()
        for app_id in app_ids:
            found.update(self._first_column(sql, _encode(app_id)))
        return set(map(json.loads, found))

    def _first_column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self._db.execute(sql, parameters)]


def _app_rows(trace: Trace) -> Iterator[tuple[str | None, ...]]:
    for span in trace.spans:
        if span.role is None:
            continue
        attributes = span.attributes
        service = attributes.get(SERVICE, "") if span.role in ("run", "step") else None
        texts = service, attributes[names.APP_ID], attributes.get(names.LINEAGE_ROOT)
        yield trace.id, *map(_encode, texts)


def _encode(text: str | None) -> str | None:
    """Return `text` as JSON, because SQLite refuses text that is not valid Unicode."""
    return None if text is None else json.dumps(text)


def _parse_coverage(text: str) -> Coverage:
    try:
        return Coverage(**json.loads(text))
    except (ValueError, TypeError) as error:
        raise sqlite3.DatabaseError("the record of a search is damaged") from error
