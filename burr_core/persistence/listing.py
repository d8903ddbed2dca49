"""The SQL queries that list apps, forks and steps, for `sql.SQLPersister`."""

from __future__ import annotations

from burr_core.errors import CorruptCheckpointError
from burr_core.lifecycle.checkpoint_metadata import CheckpointMetadata
from burr_core.persistence import rows
from burr_core.persistence.base import id_as_text
from burr_core.persistence.catalog import AppKey, AppSummary
from burr_core.persistence.rows import MATCHES_APP
from burr_core.persistence.tables import Session


def read_app_ids(session: Session, partition_key: str) -> list[str]:
    """Return the ids of the apps in a partition, with the most recently saved first."""
    sql = (
        "SELECT app_id, {max_created_at_text} FROM {table} "
        "WHERE partition_key = ? GROUP BY app_id ORDER BY MAX({write_order}) DESC"
    )
    last_saves = session.run_on_both_tables(sql, partition_key)
    # Merge the results of the two tables by time. An app may appear in both.
    last_saves.sort(key=lambda row: row[1], reverse=True)
    return list(dict.fromkeys(app_id for app_id, _ in last_saves))


def read_summaries(session: Session, partition_key: str | None) -> list[AppSummary]:
    """Return a summary of each app in a partition, or in all partitions if the key is None."""
    where, parameters = "", []
    if partition_key is not None:
        where, parameters = "WHERE partition_key = ?", [partition_key]
    # In the results of both queries, the first two columns are the app's key.
    parent_by_child = {}
    if "children" in session.tables.existing:
        links = session.run(f"SELECT * FROM {{children}} {where}", *parameters)
        parent_by_child = {link[:2]: link[2:] for link in links}
    newest_rows = session.run_on_both_tables(
        "SELECT partition_key, app_id, sequence_id, position, status, "
        "{created_at_text} FROM {table} JOIN (SELECT partition_key, app_id, "
        f"MAX(sequence_id) AS sequence_id FROM {{table}} {where} GROUP BY 1, 2) AS newest "
        "USING (partition_key, app_id, sequence_id)",
        *parameters,
    )
    # Sorting by sequence id makes the newer row win when an app is in both tables.
    newest_rows.sort(key=lambda row: row[2])
    row_by_app = {row[:2]: row for row in newest_rows}
    return [AppSummary._make((*row, parent_by_child.get(app))) for app, row in row_by_app.items()]


def read_sequence_ids(session: Session, app: AppKey) -> list[int]:
    """Return the sequence ids of an app's checkpoints, in order."""
    sql = f"SELECT sequence_id FROM {{table}} WHERE {MATCHES_APP}"
    return sorted({sequence_id for (sequence_id,) in session.run_on_both_tables(sql, *app)})


def read_forks(session: Session) -> dict[AppKey, AppKey]:
    """Return the key of each fork, mapped to the key of the app that it was forked from."""
    parents = {}
    for table in session.checkpoint_tables:
        # An app's oldest row holds a whole state, in the compact table too.
        column = "body" if table == "compact" else "state"
        candidates = session.run(
            "SELECT partition_key, app_id, sequence_id FROM {table} JOIN (SELECT "
            "partition_key, app_id, MIN(sequence_id) AS sequence_id FROM {table} "
            "GROUP BY 1, 2) AS oldest USING (partition_key, app_id, sequence_id) "
            f"WHERE CAST({column} AS TEXT) LIKE ?",
            '%"parent"%',
            table=table,
        )
        for partition_key, app_id, sequence_id in candidates:
            parent = _read_fork_parent(session, (partition_key, app_id), sequence_id)
            if parent is not None:
                parents[partition_key, app_id] = parent
    return parents


def _read_fork_parent(session: Session, app: AppKey, sequence_id: int) -> AppKey | None:
    """Return the app that a checkpoint was forked from, or None if it names none or is damaged."""
    header = rows.find_header(session, *app, sequence_id)
    if header is None:
        return None
    try:
        document = rows.read_state(session, app, header).document
        parent = CheckpointMetadata.read(document, app[1], sequence_id).lineage.parent
    except (ValueError, TypeError, RecursionError, CorruptCheckpointError):
        return None
    if parent is None:
        return None
    return id_as_text(parent.partition_key), parent.app_id
