"""Defines the SQLite tables of an index, and holds all the SQL that uses them.

The index stores each span under its app, so that one app can be loaded without reading the files.
It also stores *notes*: data that was computed from an app's spans, such as a summary, which a
search can read without loading the app.

Each app has a *version*, which is a random number. A commit that changes any span that an app's
answers depend on gives the app a new version, and deletes its notes. A note is stored and used only
for the version that it was computed from, so commands with different snapshots can share notes.

A column called `app` holds an app's name as `encode_app` gives it. `key` and `parent` hold span
ids, and `file` holds an id from the `files` table. In an index of Jaeger, each trace takes the
place of a file: its version is the id, and its trace id is the path.
"""

from __future__ import annotations

import functools
import json
import marshal
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from burr_otel import names
from burr_otel.reading.batches import Batch
from burr_otel.reading.bookmarks import Bookmark
from burr_otel.reading.index.fingerprint import Fingerprint
from burr_otel.reading.spans import AppKey, EvaluationRole, Span

_SCHEMA = """
BEGIN IMMEDIATE;
-- `progress` holds the file's fingerprint and bookmark.
CREATE TABLE files (id INTEGER PRIMARY KEY, path BLOB UNIQUE, progress BLOB);
-- `offset` is where the span's batch starts in its file. `app` is NULL if the span names no app.
CREATE TABLE spans (id INTEGER PRIMARY KEY, file, offset, app TEXT, key, parent, role, body);
CREATE INDEX spans_by_file ON spans (file);
CREATE INDEX spans_by_app ON spans (app, key);
CREATE INDEX spans_by_key ON spans (key);
CREATE INDEX spans_by_parent ON spans (parent);
CREATE INDEX evaluations ON spans (role) WHERE role NOT IN ('run', 'step');
-- Two apps are relatives if one is a fork or a child of the other. They must be read together.
-- Each pair is stored in both orders.
CREATE TABLE relatives (app TEXT, other TEXT, file, PRIMARY KEY (app, other, file)) WITHOUT ROWID;
-- The span that each fork links to. If the fork's run span is lost, only this names its parent.
CREATE TABLE origins (app TEXT, key, file);
CREATE INDEX origins_by_app ON origins (app);
CREATE INDEX origins_by_key ON origins (key);
-- The apps that have a run or a step.
CREATE TABLE apps (app TEXT UNIQUE, version);
CREATE TABLE notes (kind TEXT, app TEXT, version, body, UNIQUE (kind, app));
CREATE INDEX notes_by_app ON notes (app);
PRAGMA user_version = {code_version};
COMMIT;
"""

# This follows `IN`, and takes a list of any length as one parameter that holds a JSON array.
_JSON_LIST = "(SELECT value FROM json_each(?))"

# Finds the spans of the listed apps, and all the descendants of those spans.
_SELECT_SPANS_AND_DESCENDANTS = f"""
WITH RECURSIVE below (id, key, app) AS (
    SELECT id, key, app FROM spans WHERE app IN {_JSON_LIST}
    UNION SELECT spans.id, spans.key, spans.app FROM below JOIN spans ON spans.parent = below.key)
SELECT id, app FROM below"""

# SQLite uses the partial index `evaluations` only if the query repeats that index's condition.
_SELECT_EVALUATIONS = """
SELECT id FROM spans WHERE role NOT IN ('run', 'step') AND role = ? LIMIT ?"""
_NO_LIMIT = -1

# Finds the parents and the forks of the listed apps, through the spans that forks link to.
# In SQLite, CROSS JOIN is a plain join that always scans the left table first.
_SELECT_LINKED_APPS = f"""
SELECT spans.app FROM origins CROSS JOIN spans USING (key) WHERE origins.app IN {_JSON_LIST}
UNION SELECT origins.app FROM spans CROSS JOIN origins USING (key) WHERE spans.app IN {_JSON_LIST}
"""

# For each listed app whose runs lie within the steps of exactly one other app, finds that app.
# An app with several callers is the child of none, so its answers do not depend on them.
_SELECT_ONLY_CALLERS = f"""
WITH RECURSIVE above (callee, app, role, parent) AS (
    SELECT app, NULL, NULL, parent FROM spans WHERE app IN {_JSON_LIST} AND role = 'run'
    UNION SELECT above.callee, spans.app, spans.role, spans.parent
    FROM above JOIN spans ON spans.key = above.parent WHERE above.role IS NULL)
SELECT MIN(app) FROM above WHERE role = 'step' AND app != callee
GROUP BY callee HAVING COUNT(DISTINCT app) = 1"""

# Finds the apps whose runs lie within a file's spans, since they may lose their caller with it.
_SELECT_CALLEES_OF_FILE = """
WITH RECURSIVE below (app, key) AS (
    SELECT app, key FROM spans WHERE file = ?
    UNION SELECT spans.app, spans.key FROM below JOIN spans ON spans.parent = below.key)
SELECT DISTINCT app FROM below WHERE app IS NOT NULL"""

# Finds the apps of a file's spans after a given row, and the apps of those spans' ancestors.
_SELECT_OWNERS = """
WITH RECURSIVE above (app, parent) AS (
    SELECT app, parent FROM spans WHERE file = ? AND id > ?
    UNION SELECT spans.app, spans.parent FROM above JOIN spans ON spans.key = above.parent)
SELECT DISTINCT app FROM above WHERE app IS NOT NULL"""

# Finds the apps that a file connects to another app, as relatives or through a fork's link.
_SELECT_RELATIVES_OF_FILE = """
SELECT app FROM relatives WHERE file = ?
UNION SELECT origins.app FROM origins CROSS JOIN spans USING (key)
WHERE spans.file = ? AND origins.app IS NOT NULL
UNION SELECT spans.app FROM origins CROSS JOIN spans USING (key)
WHERE origins.file = ? AND spans.app IS NOT NULL"""

_DELETE_EMPTY_APPS = f"""
DELETE FROM apps WHERE app IN {_JSON_LIST} AND NOT EXISTS (
    SELECT 1 FROM spans WHERE spans.app = apps.app AND role IN ('run', 'step'))"""

# Stores a note, unless its app is gone or has another version by now.
_INSERT_NOTE = """
INSERT OR IGNORE INTO notes SELECT ?, app, version, ? FROM apps WHERE app = ? AND version = ?"""

_SETTINGS = """
PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 0;"""

_WAIT_FOR_READERS_MILLISECONDS = 500
_CHECKSUM_BYTES = 4

Note = tuple[str, AppKey, Any]
"""The kind of a note, its app, and its data."""


class DamagedIndex(sqlite3.DatabaseError):
    """The index must be rebuilt, for a reason that SQLite itself cannot notice."""


class IndexedFile(NamedTuple):
    """What the index knows about one trace file."""

    id: int
    fingerprint: Fingerprint
    bookmark: Bookmark


class Family(NamedTuple):
    """Some apps, together with every app that their answers depend on."""

    apps: set[str]
    span_rows: set[int]
    """The row ids of all the spans of `apps`."""


class Tables:
    """A connection to one index. Any method raises `sqlite3.DatabaseError` if it is damaged."""

    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        # `_db` stays in one transaction while a command answers, which gives it a snapshot. Notes
        # are written during that time, so they need a connection of their own.
        self._notes_db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._is_new = False
        """Whether this object created the tables, so that all the apps in them are new."""
        self._changed_apps: set[str] = set()
        """The apps that have gained or lost a span or a relative in the open transaction."""

    def prepare(self, code_version: int) -> None:
        """Configure the connections, and create the tables if there are none.

        Raises:
            DamagedIndex: Another `code_version` made the tables.
        """
        self._db.executescript(_SETTINGS + "PRAGMA cache_size = -100000;")
        self._notes_db.executescript(_SETTINGS)
        stored_version = self._first_column("PRAGMA user_version")[0]
        if stored_version == 0:
            self._db.executescript(_SCHEMA.format(code_version=code_version))
            self._is_new = True
        elif stored_version != code_version:
            raise DamagedIndex("another release made it")
        # The first read opens SQLite's log by its name, which may later be that of a new index.
        self._notes_db.execute("PRAGMA user_version").fetchall()

    def begin(self) -> None:
        self._db.execute("BEGIN")

    def commit(self) -> None:
        """Give a new version to each app that the transaction affects, and commit it."""
        if self._is_new:
            self._renew_versions(self._first_column("SELECT app FROM apps"))
        elif self._changed_apps:
            self._db.execute(_DELETE_EMPTY_APPS, (json.dumps(list(self._changed_apps)),))
            self._renew_versions(self.find_family(self._changed_apps).apps)
        self._changed_apps.clear()
        self._db.execute("COMMIT")

    def _renew_versions(self, apps: Iterable[str]) -> None:
        app_list = json.dumps(list(apps))
        self._db.execute(f"DELETE FROM notes WHERE app IN {_JSON_LIST}", (app_list,))
        sql = f"UPDATE apps SET version = ? WHERE app IN {_JSON_LIST}"
        self._db.execute(sql, (secrets.randbits(63), app_list))

    def close(self) -> None:
        """Close the connections, which rolls back any open transaction."""
        self._notes_db.close()
        self._db.close()

    def erase_deleted_data(self) -> bool:
        """Overwrite deleted rows on disk and empty SQLite's log, and return whether that worked.

        It fails while another connection is still reading the old pages.
        """
        self._db.execute(f"PRAGMA busy_timeout = {_WAIT_FOR_READERS_MILLISECONDS}")
        is_blocked = self._first_column("PRAGMA wal_checkpoint(TRUNCATE)")[0]
        return not is_blocked

    def load_files(self) -> dict[str, IndexedFile]:
        """Return the trace files in the index, by path."""
        files = {}
        for file_id, path, progress in self._db.execute("SELECT * FROM files").fetchall():
            fingerprint, bookmark = _unpack(progress)
            file = IndexedFile(file_id, Fingerprint(*fingerprint), Bookmark(*bookmark))
            files[os.fsdecode(path)] = file
        return files

    def save_file(self, path: str, file: IndexedFile) -> None:
        """Record how far the trace file at `path` has been read."""
        progress = tuple(file.fingerprint), tuple(vars(file.bookmark).values())
        row = file.id, os.fsencode(path), _pack(progress)
        self._db.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?)", row)

    def load_trace_ids(self) -> dict[int, str]:
        """Return the ids of the traces in an index of Jaeger, by their versions."""
        return dict(self._db.execute("SELECT id, CAST(path AS TEXT) FROM files"))

    def save_trace_id(self, version: int, trace_id: str) -> None:
        """Record that an index of Jaeger has this version of a trace."""
        self._db.execute("INSERT INTO files VALUES (?, ?, NULL)", (version, trace_id.encode()))

    def remove_file(self, file_id: int) -> None:
        """Delete all that came from a trace file."""
        self._changed_apps.update(
            self._first_column(_SELECT_OWNERS, file_id, 0),
            self._first_column(_SELECT_CALLEES_OF_FILE, file_id),
            self._first_column(_SELECT_RELATIVES_OF_FILE, file_id, file_id, file_id),
        )
        for table in ("spans", "origins", "relatives"):
            self._db.execute(f"DELETE FROM {table} WHERE file = ?", (file_id,))
        self._db.execute("DELETE FROM files WHERE id = ?", (file_id,))

    def add(self, file_id: int, batch: Batch) -> None:
        """Store a batch of a trace file's spans."""
        last_old_row = self._first_column("SELECT COALESCE(MAX(id), 0) FROM spans")[0]
        span_rows = []
        app_rows: dict[tuple[str | None], None] = {}  # This serves as a set that keeps its order.
        relative_rows = set()
        for span in batch.spans:
            attributes = span.attributes
            app = _app_of(attributes)
            span_id = _encode_span_id(span.key[1])
            parent_id = _encode_span_id(span.parent[1])
            body = _pack(tuple(span))
            role = span.role
            span_rows.append((file_id, batch.offset, app, span_id, parent_id, role, body))
            if role in ("run", "step"):
                app_rows[(app,)] = None
            if app is not None:
                for ancestor in _ancestor_apps(attributes):
                    if ancestor != app:
                        relative_rows.add((app, ancestor, file_id))
                        relative_rows.add((ancestor, app, file_id))
            if attributes.get(names.ORIGIN_KIND) == "fork":
                origin_id = _encode_span_id(attributes.get(names.ORIGIN_SPAN_ID, ""))
                self._db.execute("INSERT INTO origins VALUES (?, ?, ?)", (app, origin_id, file_id))
        self._db.executemany("INSERT INTO spans VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", span_rows)
        self._db.executemany("INSERT OR IGNORE INTO relatives VALUES (?, ?, ?)", relative_rows)
        self._db.executemany("INSERT OR IGNORE INTO apps VALUES (?, NULL)", app_rows)
        if not self._is_new:
            self._changed_apps.update(self._first_column(_SELECT_OWNERS, file_id, last_old_row))

    def find_apps(self, partition_key: str | None, app_id: str) -> list[str]:
        """Return the apps with `app_id` in one partition, or in any if `partition_key` is None."""
        if partition_key is not None:
            return [encode_app((partition_key, app_id))]
        sql = "SELECT DISTINCT app FROM spans WHERE app > ? AND app < ?"
        return self._first_column(sql, *_names_around(app_id))

    def find_evaluations(self, role: EvaluationRole, limit: int = _NO_LIMIT) -> set[int]:
        """Return the row ids of the spans that have this role, whichever apps they belong to."""
        return set(self._first_column(_SELECT_EVALUATIONS, role, limit))

    def find_feedback_without_partition(self, apps: Iterable[str]) -> set[int]:
        """Return the row ids of the feedback that names one of `apps` by its id alone.

        Such feedback is about an app only if no other partition has an app with that id.
        """
        rows: set[int] = set()
        for app_id in {json.loads(app)[0] for app in apps}:
            sql = "SELECT id FROM spans WHERE app = ? AND role = 'feedback'"
            feedback_rows = self._first_column(sql, encode_app(("", app_id)))
            if feedback_rows:
                sql = "SELECT DISTINCT app FROM spans WHERE app > ? AND app < ? "
                sql += "AND role IN ('run', 'step') LIMIT 2"
                if len(self._first_column(sql, *_names_around(app_id))) == 1:
                    rows.update(feedback_rows)
        return rows

    def take_apps(self, apps: Iterator[str], span_count: int) -> list[str]:
        """Take apps from the iterator until they have `span_count` spans of their own in total."""
        taken = []
        for app in apps:
            taken.append(app)
            span_count -= self._first_column("SELECT COUNT(*) FROM spans WHERE app = ?", app)[0]
            if span_count <= 0:
                break
        return taken

    def app_versions(self, apps: Iterable[AppKey] | None) -> dict[str, int]:
        """Return the versions of `apps`, in the order of their arrival. None stands for all."""
        if apps is None:
            return dict(self._db.execute("SELECT app, version FROM apps ORDER BY rowid"))
        sql = f"SELECT app, version FROM apps WHERE app IN {_JSON_LIST} ORDER BY rowid"
        return dict(self._db.execute(sql, (json.dumps(list(map(encode_app, apps))),)))

    def find_family(self, apps: Iterable[str]) -> Family:
        """Return `apps` with their relatives, callers and the apps that they ran, transitively."""
        family = Family(apps=set(), span_rows=set())
        new_apps = set(apps)
        while new_apps:
            family.apps.update(new_apps)
            app_list = json.dumps(list(new_apps))
            app_by_row = dict(self._db.execute(_SELECT_SPANS_AND_DESCENDANTS, (app_list,)))
            family.span_rows.update(app_by_row)
            sql = f"SELECT other FROM relatives WHERE app IN {_JSON_LIST}"
            relatives = self._first_column(sql, app_list)
            linked_apps = self._first_column(_SELECT_LINKED_APPS, app_list, app_list)
            callers = self._first_column(_SELECT_ONLY_CALLERS, app_list)
            related_apps = {*app_by_row.values(), *relatives, *linked_apps, *callers}
            new_apps = related_apps - family.apps - {None}
        return family

    def load_spans(self, span_rows: set[int]) -> Iterator[Span]:
        """Yield the spans with these row ids, in the order that reading the files would give.

        The order matters if a span occurs twice, because the later copy replaces the earlier.
        """
        sql = f"SELECT file, id, body FROM spans WHERE id IN {_JSON_LIST}"
        rows = self._db.execute(sql, (json.dumps(list(span_rows)),)).fetchall()
        sql = f"SELECT id, path FROM files WHERE id IN {_JSON_LIST}"
        files = self._db.execute(sql, (json.dumps(list({row[0] for row in rows})),))
        paths = {file_id: os.fsdecode(path) for file_id, path in files}
        # Sort by path and id in reverse, so that popping frees each row as soon as it is unpacked.
        rows.sort(key=lambda row: (paths.get(row[0], ""), row[1]), reverse=True)
        while rows:
            _, _, body = rows.pop()
            yield Span(*_unpack(body))

    def batch_offsets(self, span_rows: set[int]) -> dict[int, list[int]]:
        """Return the sorted offsets of the batches that hold these spans, by file id."""
        sql = f"SELECT DISTINCT file, offset FROM spans WHERE id IN {_JSON_LIST} ORDER BY 1, 2"
        offsets: dict[int, list[int]] = {}
        for file_id, offset in self._db.execute(sql, (json.dumps(list(span_rows)),)):
            offsets.setdefault(file_id, []).append(offset)
        return offsets

    def save_notes(self, notes: Iterable[Note], versions: Mapping[str, int]) -> None:
        """Store notes that were computed from these `versions` of their apps, and commit them."""
        with self._notes_db:  # This commits at the end, or rolls back after an exception.
            self._notes_db.execute("BEGIN IMMEDIATE")
            for kind, app, data in notes:
                name = encode_app(app)
                self._notes_db.execute(
                    _INSERT_NOTE, (kind, _pack((app, data)), name, versions[name])
                )

    def load_notes(
        self, kind: str, versions: Mapping[str, int]
    ) -> Iterator[tuple[str, AppKey, Any]]:
        """Yield the name, the key and the note of each app that has one for the given version."""
        sql = f"SELECT app, version, body FROM notes WHERE kind = ? AND app IN {_JSON_LIST}"
        for name, version, body in self._notes_db.execute(sql, (kind, json.dumps(list(versions)))):
            if version == versions.get(name):
                app, data = _unpack(body)
                yield name, app, data

    def _first_column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self._db.execute(sql, parameters)]


@functools.lru_cache(maxsize=1024)  # The spans of an app mostly arrive together.
def encode_app(app: AppKey) -> str:
    """Return an app's name in the tables. The id is first, so apps with one id sort together."""
    partition_key, app_id = app
    return json.dumps([app_id, partition_key])


def _names_around(app_id: str) -> tuple[str, str]:
    """Return the two texts between which the names of all the apps with this id sort."""
    # Those names all start with `["<app id>",` and "-" is the character after ",".
    prefix = json.dumps([app_id]).removesuffix("]")
    return prefix + ",", prefix + "-"


def _app_of(attributes: dict[str, Any]) -> str | None:
    if names.APP_ID not in attributes:
        return None
    return encode_app((attributes.get(names.PARTITION_KEY, ""), attributes[names.APP_ID]))


def _ancestor_apps(attributes: dict[str, Any]) -> Iterator[str]:
    """Yield the apps that a span's app was forked or spawned from, as far as the span says."""
    partition_key = attributes.get(names.PARTITION_KEY, "")
    for name in (names.LINEAGE_ROOT, names.SPAWN_APP_ID, names.ORIGIN_APP_ID):
        if name in attributes and attributes[name] != attributes[names.APP_ID]:
            yield encode_app((partition_key, attributes[name]))
    if names.FORK_APP_ID in attributes:
        parent_partition = attributes.get(names.FORK_PARTITION_KEY, "")
        yield encode_app((parent_partition, attributes[names.FORK_APP_ID]))


def _encode_span_id(span_id: str) -> bytes | None:
    """Return a span id as bytes. An empty id becomes NULL, which matches nothing in a join."""
    return span_id.encode(errors="backslashreplace") or None


def _pack(value: Any) -> bytes:
    """Serialize `value` with a checksum, because SQLite does not notice damage within a value."""
    data = marshal.dumps(value)
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "big")


def _unpack(body: Any) -> Any:
    if type(body) is bytes:  # A damaged row may hold any type.
        data = memoryview(body)[:-_CHECKSUM_BYTES]
        if data and zlib.crc32(data).to_bytes(_CHECKSUM_BYTES, "big") == body[-_CHECKSUM_BYTES:]:
            return marshal.loads(data)
    raise DamagedIndex("a value fails its checksum")
