"""The SQL statements that find, read and insert a single checkpoint, for `sql.SQLPersister`.

Each function normally runs one statement, and so takes one round trip to the database.
`tables.Session.run` explains the names in braces in the SQL.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from burr_core.errors import CorruptCheckpointError
from burr_core.persistence import compact
from burr_core.persistence.base import id_as_text, utc_now
from burr_core.persistence.catalog import AppKey
from burr_core.persistence.tables import Session
from burr_core.types import ParentPointer

MATCHES_APP = "partition_key = ? AND app_id = ?"
MATCHES_STEP = f"{MATCHES_APP} AND sequence_id = ?"

_Condition = tuple[str, tuple[Any, ...]]
"""The SQL of a WHERE condition, and the values of its parameters."""
_ALWAYS_TRUE: _Condition = "1 = 1", ()


class RowHeader(NamedTuple):
    """The columns that describe a stored checkpoint, without its state."""

    table: str
    """The role of the table that holds the row, either "plain" or "compact"."""
    app_id: str
    sequence_id: int
    position: str
    status: str
    created_at: str
    checksum: int | None
    """The stored checksum. A row of the plain table has none."""


def find_header(
    session: Session, partition_key: str, app_id: str | None, sequence_id: int | None = None
) -> RowHeader | None:
    """Find a checkpoint in the plain or the compact table, and return its header or None.

    Without `sequence_id`, find the app's newest checkpoint. Without `app_id`, find the newest
    checkpoint in the partition.
    """
    parameters: tuple[Any, ...]
    if app_id is None:
        where = "partition_key = ? ORDER BY {write_order} DESC"
        parameters = (partition_key,)
    elif sequence_id is None:
        where = f"{MATCHES_APP} ORDER BY sequence_id DESC"
        parameters = (partition_key, app_id)
    else:
        where = MATCHES_STEP
        parameters = (partition_key, app_id, sequence_id)
    # The statement returns the best match in each table, and the newer of the two wins.
    tables = session.checkpoint_tables
    selects = []
    for table in tables:
        checksum = "checksum" if table == "compact" else "CAST(NULL AS BIGINT)"
        selects.append(
            f"SELECT * FROM (SELECT '{table}', CAST(app_id AS TEXT), sequence_id, "
            f"CAST(position AS TEXT), CAST(status AS TEXT), {{created_at_text}}, {checksum} "
            f"FROM {{{table}}} WHERE {where} LIMIT 1) AS newest"
        )
    matches = session.run(" UNION ALL ".join(selects), *parameters * len(tables))
    headers = map(RowHeader._make, matches)
    if app_id is None:
        return max(headers, key=lambda header: header.created_at, default=None)
    return max(headers, key=lambda header: header.sequence_id, default=None)


def read_state(
    session: Session, app: AppKey, header: RowHeader, known: compact.StoredState | None = None
) -> compact.StoredState:
    """Read the serialized state of the checkpoint that `header` describes.

    Args:
        session: The transaction to use.
        app: The app that the checkpoint belongs to.
        header: The checkpoint's header.
        known: A state of the app that was read or written earlier. If the database still has the
            rows that it was built from, only the later rows are read, and it is edited in place.

    Raises:
        ValueError: A row that the state depends on is damaged or missing.
    """
    sequence_id = header.sequence_id
    if header.table == "plain":
        sql = f"SELECT CAST(state AS TEXT) FROM {{plain}} WHERE {MATCHES_STEP} AND position = ?"
        text = session.run(sql, *app, sequence_id, header.position)[0][0]
        stored = compact.StoredState(json.loads(text))
    else:
        new_rows = None if known is None else _read_rows_after(session, app, known, sequence_id)
        if known is None or new_rows is None:
            known = compact.StoredState()
            sql, parameters = _select_rows(app, 0, sequence_id)
            new_rows = session.run(f"{sql} ORDER BY sequence_id", *parameters)
        stored = known
        stored.apply_rows(app[1], new_rows, sequence_id)
    if not isinstance(stored.document, dict):
        raise ValueError("the stored state is not a JSON object")
    return stored


def _read_rows_after(
    session: Session, app: AppKey, known: compact.StoredState, sequence_id: int
) -> list[tuple[Any, ...]] | None:
    """Return the rows that lead from `known` to a step, or None if `known` is of no use.

    Since it was read, the app may have been pruned, or deleted and written again.
    """
    if known.sequence_id is None or known.sequence_id > sequence_id:
        return None
    sql, parameters = _select_rows(app, known.sequence_id + 1, sequence_id)
    # The first row of the result is made up. It carries the sum of the known rows' checksums.
    summary, *new_rows = session.run(
        f"{sql} UNION ALL SELECT ?, NULL, NULL, NULL, NULL, CAST(SUM(checksum) AS BIGINT) "
        f"FROM {{compact}} WHERE {MATCHES_APP} AND sequence_id BETWEEN ? AND ? ORDER BY 1",
        *(*parameters, known.sequence_id, *app, known.snapshot_id, known.sequence_id),
    )
    return new_rows if summary[-1] == known.checksum_total else None


def _select_rows(app: AppKey, first_id: int, last_id: int) -> tuple[str, tuple[Any, ...]]:
    """Build the query for the compact rows in a range, from the range's last snapshot if any."""
    sql = (
        "SELECT sequence_id, position, status, base, body, checksum FROM {compact} "
        f"WHERE {MATCHES_APP} AND sequence_id <= ? AND sequence_id >= COALESCE("
        f"(SELECT sequence_id FROM {{compact}} WHERE {MATCHES_APP} AND sequence_id BETWEEN ? AND ? "
        "AND base IS NULL ORDER BY sequence_id DESC LIMIT 1), ?)"
    )
    return sql, (*app, last_id, *app, first_id, last_id, first_id)


def insert_plain(
    session: Session,
    app: AppKey,
    row: compact.Row,
    only_if_newest: bool,
    follows: ParentPointer | None = None,
) -> bool:
    """Insert a row into the plain table, and return whether it was inserted.

    Args:
        session: The transaction to use.
        app: The app that the row belongs to.
        row: The row, whose body is the whole serialized state.
        only_if_newest: Whether to insert nothing if the app has this step or a later one.
        follows: If this is given, nothing is inserted if the app it points to has been deleted.
    """
    condition, parameters = _ALWAYS_TRUE
    if only_if_newest:
        condition, parameters = _no_step_from(session, app, row.sequence_id)
    if follows is not None:
        is_deleted, deletion_parameters = _deletion_condition(session, follows)
        condition += f" AND NOT ({is_deleted})"
        parameters += deletion_parameters
    inserted = session.run(
        "INSERT INTO {plain} (partition_key, app_id, sequence_id, position, status, state, "
        f"created_at) SELECT ?, ?, ?, ?, ?, ?, ? WHERE {condition}",
        *(*app, row.sequence_id, row.position, row.status, row.body, utc_now(), *parameters),
    )
    return bool(inserted)


def insert_compact(
    session: Session,
    app: AppKey,
    row: compact.Row,
    checksum: int,
    depends_on: tuple[RowHeader, int] | None = None,
) -> tuple[RowHeader, bool]:
    """Insert a row into the compact table.

    Args:
        session: The transaction to use.
        app: The app that the row belongs to.
        row: The row to insert.
        checksum: The checksum of the row.
        depends_on: The header of the previous row, and the sequence id of the latest snapshot.
            If this is given, nothing is inserted unless that previous row is unchanged and is
            still the app's newest, and the snapshot's row still exists.

    Returns:
        The header of the new row, and whether the row was inserted.
    """
    condition, parameters = _ALWAYS_TRUE
    if depends_on is not None:
        # Since the previous row was cached, the app may have been pruned, or deleted and rewritten.
        previous, snapshot_id = depends_on
        condition, parameters = _no_step_from(session, app, previous.sequence_id + 1)
        condition += (
            f" AND EXISTS (SELECT 1 FROM {{compact}} WHERE {MATCHES_STEP}"
            " AND checksum = ? AND {created_at_text} = ?)"
            f" AND EXISTS (SELECT 1 FROM {{compact}} WHERE {MATCHES_STEP})"
        )
        previous_row = previous.sequence_id, previous.checksum, previous.created_at
        parameters += (*app, *previous_row, *app, snapshot_id)
    now = utc_now()
    inserted = session.run(
        "INSERT INTO {compact} (partition_key, app_id, sequence_id, position, status, base, body, "
        f"checksum, created_at) SELECT ?, ?, ?, ?, ?, ?, ?, ?, ? WHERE {condition}",
        *(*app, *row, checksum, now, *parameters),
    )
    header = RowHeader("compact", app[1], row.sequence_id, row.position, row.status, now, checksum)
    return header, bool(inserted)


def has_been_deleted(session: Session, checkpoint: ParentPointer) -> bool:
    """Return whether a checkpoint has been deleted along with its app.

    A checkpoint that was only pruned does not count as deleted, because later ones remain.
    """
    condition, parameters = _deletion_condition(session, checkpoint)
    return bool(session.run(f"SELECT 1 WHERE {condition}", *parameters))


def _deletion_condition(session: Session, checkpoint: ParentPointer) -> _Condition:
    """Build the condition that neither this checkpoint nor a later one of its app exists."""
    app = id_as_text(checkpoint.partition_key), checkpoint.app_id
    return _no_step_from(session, app, int(checkpoint.sequence_id or 0))


def _no_step_from(session: Session, app: AppKey, sequence_id: int) -> _Condition:
    """Build the condition that an app has no row with this sequence id or a higher one."""
    clauses = [
        f"NOT EXISTS (SELECT 1 FROM {{{table}}} WHERE {MATCHES_APP} AND sequence_id >= ?)"
        for table in session.checkpoint_tables
    ]
    return " AND ".join(clauses), (*app, sequence_id) * len(clauses)


@contextlib.contextmanager
def report_errors_as_corruption(app_id: str, sequence_id: int) -> Iterator[None]:
    """Turn an error from decoding a checkpoint into a `CorruptCheckpointError` that names it."""
    try:
        yield
    except (ValueError, TypeError, RecursionError) as error:
        raise CorruptCheckpointError.at(app_id, sequence_id, error) from error
