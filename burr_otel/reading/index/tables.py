"""The tables of one index: the spans by app, and notes on each app that a search can read fast."""

from __future__ import annotations

import json
import marshal
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading.batches import Batch, Bookmark
from burr_otel.reading.index.fingerprint import Fingerprint
from burr_otel.reading.otlp import AppKey, Span

_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, progress BLOB);
CREATE TABLE spans (id INTEGER PRIMARY KEY, file, offset, app TEXT, key, parent, body);
CREATE INDEX spans_by_file ON spans (file);
CREATE INDEX spans_by_app ON spans (app, key);
CREATE INDEX spans_by_key ON spans (key);
CREATE INDEX spans_by_parent ON spans (parent);
-- Apps that must be read together: a fork or a child, and where it came from.
CREATE TABLE ties (app TEXT, other TEXT, file, PRIMARY KEY (app, other, file)) WITHOUT ROWID;
-- The span that a fork links to. If the fork's run span is lost, only that names its parent.
CREATE TABLE origins (app TEXT, key, file);
CREATE INDEX origins_by_app ON origins (app);
CREATE INDEX origins_by_key ON origins (key);
CREATE TABLE stale (app TEXT NOT NULL UNIQUE);
CREATE TABLE notes (kind TEXT, app TEXT, body, UNIQUE (kind, app));
CREATE INDEX notes_by_app ON notes (app);
PRAGMA user_version = {edition};
COMMIT;
"""
_MILLISECONDS_FOR_READERS = 500
_LISTED = "(SELECT value FROM json_each(?))"
_BELOW = f"""
WITH RECURSIVE below (id, key, app) AS (
    SELECT id, key, app FROM spans WHERE app IN {_LISTED}
    UNION SELECT spans.id, spans.key, spans.app FROM below JOIN spans ON spans.parent = below.key)
SELECT id, app FROM below"""
_MARK_STALE = """
WITH RECURSIVE above (app, parent) AS (
    SELECT app, parent FROM spans WHERE file = ? AND id > ?
    UNION SELECT spans.app, spans.parent FROM above JOIN spans ON spans.key = above.parent)
INSERT OR IGNORE INTO stale SELECT app FROM above"""
_LINKED = f"""
SELECT spans.app FROM origins CROSS JOIN spans USING (key) WHERE origins.app IN {_LISTED}
UNION SELECT origins.app FROM spans CROSS JOIN origins USING (key) WHERE spans.app IN {_LISTED}"""
_MARK_KIN_STALE = """
INSERT OR IGNORE INTO stale SELECT app FROM ties WHERE file = :file
UNION SELECT origins.app FROM origins CROSS JOIN spans USING (key) WHERE spans.file = :file
UNION SELECT spans.app FROM origins CROSS JOIN spans USING (key) WHERE origins.file = :file"""


class Known(NamedTuple):
    """A file in the index."""

    id: int
    fingerprint: Fingerprint
    mark: Bookmark


class Tables:
    """Its methods raise `sqlite3.DatabaseError` if the index is damaged."""

    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    def prepare(self, edition: int) -> None:
        """Make the tables if there are none. Those of another edition count as damaged."""
        self.db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
            "PRAGMA cache_size = -100000; PRAGMA journal_size_limit = 0;"
        )
        if (found := self._column("PRAGMA user_version")[0]) == 0:
            self.db.executescript(_SCHEMA.format(edition=edition))
        elif found != edition:
            raise sqlite3.DatabaseError("another release made it")

    def purge_log(self) -> bool:
        """Overwrite what was deleted, and empty the log. Return False if a reader prevents that."""
        self.db.execute(f"PRAGMA busy_timeout = {_MILLISECONDS_FOR_READERS}")
        return not self._column("PRAGMA wal_checkpoint(TRUNCATE)")[0]

    def _column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.db.execute(sql, parameters)]

    def files(self) -> dict[str, Known]:
        found = {}
        for number, path, progress in self.db.execute("SELECT * FROM files").fetchall():
            fingerprint, mark = _unpacked(progress)
            found[os.fsdecode(path)] = Known(number, Fingerprint(*fingerprint), Bookmark(*mark))
        return found

    def save_file(self, path: str, known: Known) -> None:
        progress = _packed((tuple(known.fingerprint), tuple(vars(known.mark).values())))
        row = known.id, os.fsencode(path), progress
        self.db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", row)

    def forget_file(self, file: int) -> None:
        self.db.execute(_MARK_STALE, (file, 0))
        self.db.execute(_MARK_KIN_STALE, {"file": file})
        for table in ("spans", "origins", "ties"):
            self.db.execute(f"DELETE FROM {table} WHERE file = ?", (file,))
        self.db.execute("DELETE FROM files WHERE id = ?", (file,))

    def add(self, file: int, batch: Batch) -> None:
        last = self._column("SELECT COALESCE(MAX(id), 0) FROM spans")[0]
        rows, ties = [], set()
        for span in batch.spans:
            app, found = _app_of(span), span.attributes
            ids = _id(span.key[1]), _id(span.parent[1])
            rows.append((file, batch.offset, app, *ids, _packed(tuple(span))))
            if app is not None:
                ties |= {(app, other) for other in _sources(found) if other != app}
            if found.get(names.ORIGIN_KIND) == "fork":
                origin = _id(found.get(names.ORIGIN_SPAN_ID, ""))
                self.db.execute("INSERT INTO origins VALUES (?, ?, ?)", (app, origin, file))
        self.db.executemany("INSERT INTO spans VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
        both_ways = [(*pair, file) for tie in ties for pair in (tie, tie[::-1])]
        self.db.executemany("INSERT OR IGNORE INTO ties VALUES (?, ?, ?)", both_ways)
        self.db.execute(_MARK_STALE, (file, last))

    def named(self, partition_key: str | None, app_id: str) -> list[str]:
        """The apps with this id, in that partition or in any."""
        if partition_key is not None:
            return [name_of((partition_key, app_id))]
        start = json.dumps([app_id])[:-1]
        sql = "SELECT DISTINCT app FROM spans WHERE app > ? AND app < ?"
        return self._column(sql, start + ",", start + "-")

    def first_of(self, apps: Iterator[str], spans: int) -> list[str]:
        """Take apps until they have this many spans of their own."""
        taken = []
        for app in apps:
            taken.append(app)
            spans -= self._column("SELECT COUNT(*) FROM spans WHERE app = ?", app)[0]
            if spans <= 0:
                break
        return taken

    def stale(self) -> list[str]:
        return self._column("SELECT app FROM stale ORDER BY rowid")

    def closure(self, apps: Iterable[str]) -> tuple[set[str], set[int]]:
        """These apps with all that bear on them, and the rows of their spans."""
        known: set[str] = set()
        rows: set[int] = set()
        pending = set(apps)
        while pending:
            known |= pending
            listed = json.dumps(list(pending))
            below = dict(self.db.execute(_BELOW, (listed,)))
            rows.update(below)
            tied = self._column(f"SELECT other FROM ties WHERE app IN {_LISTED}", listed)
            linked = self._column(_LINKED, listed, listed)
            pending = {*below.values(), *tied, *linked} - known - {None}
        return known, rows

    def spans(self, rows: set[int]) -> Iterator[Span]:
        """In the order in which the files are read whole, since of two copies the later counts."""
        sql = f"SELECT file, id, body FROM spans WHERE id IN {_LISTED}"
        paths = {n: os.fsdecode(path) for n, path in self.db.execute("SELECT id, path FROM files")}
        found = self.db.execute(sql, (json.dumps(list(rows)),)).fetchall()
        found.sort(key=lambda row: (paths.get(row[0], ""), row[1]), reverse=True)
        while found:
            yield Span(*_unpacked(found.pop()[2]))

    def places(self, rows: set[int]) -> list[tuple[int, int]]:
        """The file and the offset of each document that has one of these spans."""
        sql = f"SELECT DISTINCT file, offset FROM spans WHERE id IN {_LISTED} ORDER BY 1, 2"
        return self.db.execute(sql, (json.dumps(list(rows)),)).fetchall()

    def replace_notes(self, apps: set[str], notes: Iterable[tuple[str, AppKey, Any]]) -> None:
        for table in ("notes", "stale"):
            self.db.execute(f"DELETE FROM {table} WHERE app IN {_LISTED}", (json.dumps([*apps]),))
        rows = ((kind, name_of(app), _packed((app, note))) for kind, app, note in notes)
        self.db.executemany("INSERT INTO notes VALUES (?, ?, ?)", rows)

    def notes(self, kind: str, apps: Iterable[AppKey] | None) -> Iterator[tuple[AppKey, Any]]:
        sql, parameters = "SELECT body FROM notes WHERE kind = ?", [kind]
        if apps is not None:
            sql += f" AND app IN {_LISTED}"
            parameters.append(json.dumps(list(map(name_of, apps))))
        return (_unpacked(body) for (body,) in self.db.execute(sql, parameters))


def name_of(app: AppKey) -> str:
    """How the tables name an app. Those with one id sort together."""
    return json.dumps(app[::-1])


def _app_of(span: Span) -> str | None:
    found = span.attributes
    if names.APP_ID not in found:
        return None
    return name_of((found.get(names.PARTITION_KEY, ""), found[names.APP_ID]))


def _sources(found: dict[str, Any]) -> Iterator[str]:
    partition_key = found.get(names.PARTITION_KEY, "")
    for attribute in (names.LINEAGE_ROOT, names.SPAWN_APP_ID, names.ORIGIN_APP_ID):
        if found.get(attribute, found[names.APP_ID]) != found[names.APP_ID]:
            yield name_of((partition_key, found[attribute]))
    if names.FORK_APP_ID in found:
        yield name_of((found.get(names.FORK_PARTITION_KEY, ""), found[names.FORK_APP_ID]))


def _id(span_id: str) -> bytes | None:
    return span_id.encode(errors="backslashreplace") or None


def _packed(value: Any) -> bytes:
    """With a checksum, since SQLite notices no damage within a value."""
    data = marshal.dumps(value)
    return data + zlib.crc32(data).to_bytes(4, "big")


def _unpacked(body: Any) -> Any:
    data = memoryview(body if type(body) is bytes else b"")[:-4]
    if not data or zlib.crc32(data).to_bytes(4, "big") != body[-4:]:
        raise sqlite3.DatabaseError("a value fails its checksum")
    return marshal.loads(data)
