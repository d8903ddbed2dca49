"""Finds, reads and inserts one checkpoint, each in one statement."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from burr_core.persistence import compact
from burr_core.persistence.base import as_key, utc_now
from burr_core.persistence.catalog import App
from burr_core.persistence.tables import Session
from burr_core.types import ParentPointer

OF_APP = "partition_key = ? AND app_id = ?"
OF_STEP = f"{OF_APP} AND sequence_id = ?"
_ALWAYS: tuple[str, tuple[Any, ...]] = "1 = 1", ()


class Head(NamedTuple):
    """A row without its state."""

    table: str
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str
    checksum: int | None


def find(
    db: Session, partition_key: str, app_id: str | None, sequence_id: int | None = None
) -> Head | None:
    """That row, else the app's newest, else with no app id the partition's newest."""
    parameters: tuple[Any, ...]
    if app_id is None:
        where, parameters = "partition_key = ? ORDER BY {written} DESC", (partition_key,)
    elif sequence_id is None:
        where, parameters = f"{OF_APP} ORDER BY sequence_id DESC", (partition_key, app_id)
    else:
        where, parameters = (OF_STEP, (partition_key, app_id, sequence_id))
    sql = " UNION ALL ".join(
        f"SELECT * FROM (SELECT '{table}', CAST(app_id AS TEXT), sequence_id, "
        "CAST(position AS TEXT), CAST(status AS TEXT), {time}, "
        f"{'checksum' if table == 'compact' else 'CAST(NULL AS BIGINT)'} "
        f"FROM {{{table}}} WHERE {where} LIMIT 1) AS newest"
        for table in db.tables
    )
    heads = map(Head._make, db(sql, *parameters * len(db.tables)))
    return max(heads, key=lambda h: h.created_at if app_id is None else h.sequence_id, default=None)


def read(db: Session, app: App, head: Head) -> compact.Replayed:
    """The state's JSON at that row."""
    if head.table == "compact":
        chain = db(
            "SELECT sequence_id, position, status, base, body, checksum FROM {compact} "
            f"WHERE {OF_APP} AND sequence_id <= ? AND sequence_id >= COALESCE("
            f"(SELECT sequence_id FROM {{compact}} WHERE {OF_APP} AND sequence_id <= ? "
            "AND base IS NULL ORDER BY sequence_id DESC LIMIT 1), 0) ORDER BY sequence_id",
            *(*app, head.sequence_id) * 2,
        )
        stored = compact.replay(app[1], chain, head.sequence_id)
    else:
        sql = f"SELECT CAST(state AS TEXT) FROM {{plain}} WHERE {OF_STEP} AND position = ?"
        text = db(sql, *app, head.sequence_id, head.position)[0][0]
        stored = compact.Replayed(json.loads(text), head.sequence_id, len(text), len(text))
    if not isinstance(stored.document, dict):
        raise ValueError("the row holds no state")
    return stored


def insert_plain(
    db: Session, app: App, row: compact.Row, if_newest: bool, follows: ParentPointer | None = None
) -> bool:
    """Insert a row, and return whether it was added.

    With `if_newest`, it is not added if the app has that step or a later one. With `follows`, it
    is not added if that row's app has been deleted.
    """
    condition, parameters = _none_from(db, app, row.sequence_id) if if_newest else _ALWAYS
    if follows is not None:
        is_deleted, more = _deleted(db, follows)
        condition, parameters = f"{condition} AND NOT ({is_deleted})", (*parameters, *more)
    inserted = db(
        "INSERT INTO {plain} (partition_key, app_id, sequence_id, position, status, state, "
        f"created_at) SELECT ?, ?, ?, ?, ?, ?, ? WHERE {condition}",
        *(*app, row.sequence_id, row.position, row.status, row.body, utc_now(), *parameters),
    )
    return bool(inserted)


def insert_compact(
    db: Session, app: App, row: compact.Row, builds_on: tuple[Head, int] | None = None
) -> tuple[Head, bool]:
    """Gives the row's head, and whether it was added.

    `builds_on` is a row that must be the app's newest, and a snapshot that must still be there.
    """
    condition, parameters = _ALWAYS
    if builds_on is not None:  # the app may have been cut short, or deleted and written anew
        after, snapshot_id = builds_on
        condition, parameters = _none_from(db, app, after.sequence_id + 1)
        exists = f" AND EXISTS (SELECT 1 FROM {{compact}} WHERE {OF_STEP}"
        condition += f"{exists} AND checksum = ? AND {{time}} = ?){exists})"
        parameters += (*app, after.sequence_id, after.checksum, after.created_at, *app, snapshot_id)
    checksum, now = row.checksum(app[1]), utc_now()
    inserted = db(
        "INSERT INTO {compact} (partition_key, app_id, sequence_id, position, status, base, body, "
        f"checksum, created_at) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? WHERE {condition}",
        *(*app, *row, checksum, now, *parameters),
    )
    return Head("compact", app[1], *row[:3], now, checksum), bool(inserted)


def has_been_deleted(db: Session, row: ParentPointer) -> bool:
    """Return whether a row is gone. One that was pruned does not count, since later ones remain."""
    condition, parameters = _deleted(db, row)
    return bool(db(f"SELECT 1 WHERE {condition}", *parameters))


def _deleted(db: Session, row: ParentPointer) -> tuple[str, tuple[Any, ...]]:
    return _none_from(db, (as_key(row.partition_key), row.app_id), int(row.sequence_id or 0))


def _none_from(db: Session, app: App, sequence_id: int) -> tuple[str, tuple[Any, ...]]:
    """The condition that the app has no row from that step on, with its parameters."""
    tests = [
        f"NOT EXISTS (SELECT 1 FROM {{{table}}} WHERE {OF_APP} AND sequence_id >= ?)"
        for table in db.tables
    ]
    return " AND ".join(tests), (*app, sequence_id) * len(tests)
