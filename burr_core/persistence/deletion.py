"""The SQL statements that prune and delete apps, for `sql.SQLPersister`."""

from __future__ import annotations

from typing import Any

from burr_core.persistence import compact, listing, rows
from burr_core.persistence.catalog import AppKey
from burr_core.persistence.rows import MATCHES_APP, MATCHES_STEP, RowHeader
from burr_core.persistence.tables import Session


def prune(session: Session, app: AppKey, keep_last: int) -> int:
    """Delete all but the newest `keep_last` checkpoints of an app, and return how many went."""
    sequence_ids = listing.read_sequence_ids(session, app)
    if len(sequence_ids) <= keep_last:
        return 0
    oldest_kept_id = sequence_ids[-keep_last]
    oldest_kept = rows.find_header(session, *app, oldest_kept_id)
    if oldest_kept is not None and oldest_kept.table == "compact":
        # The row may hold edits to the rows that are about to be deleted.
        _rewrite_as_snapshot(session, app, oldest_kept)
    sql = f"DELETE FROM {{table}} WHERE {MATCHES_APP} AND sequence_id < ?"
    session.run_on_both_tables(sql, *app, oldest_kept_id)
    return len(sequence_ids) - keep_last


def _rewrite_as_snapshot(session: Session, app: AppKey, header: RowHeader) -> None:
    """Replace the body of a compact row with the whole state at its step."""
    with rows.report_errors_as_corruption(app[1], header.sequence_id):
        body = compact.dumps(rows.read_state(session, app, header).document)
    row = compact.Row(header.sequence_id, header.position, header.status, None, body)
    sql = f"UPDATE {{compact}} SET base = NULL, body = ?, checksum = ? WHERE {MATCHES_STEP}"
    session.run(sql, body, row.checksum(app[1]), *app, row.sequence_id)


def find_app_and_descendants(session: Session, app: AppKey) -> list[Any]:
    """Return the keys of an app and of its sub-applications at any depth."""
    family: list[Any] = [app]
    if "children" not in session.tables.existing:
        return family
    sql = (
        "SELECT partition_key, app_id FROM {children} "
        "WHERE parent_partition_key = ? AND parent_app_id = ?"
    )
    # The list grows as the loop runs. Leaving out `app` ends it even if the links form a cycle.
    for member in family:
        family += [child for child in session.run(sql, *member) if child != app]
    return family


def read_activity(session: Session, apps: list[AppKey]) -> tuple[int, list[str]]:
    """Return how many checkpoints the apps have, and when each app last saved to each table."""
    sql = f"SELECT COUNT(*), {{max_created_at_text}} FROM {{table}} WHERE {MATCHES_APP}"
    row_count, last_save_times = 0, []
    for app in apps:
        for count, last_save_time in session.run_on_both_tables(sql, *app):
            if count:
                row_count += count
                last_save_times.append(last_save_time)
    return row_count, last_save_times


def delete_app(session: Session, app: AppKey) -> None:
    """Delete the checkpoints of one app, and its link to its parent."""
    for table in session.tables.existing:
        session.run(f"DELETE FROM {{table}} WHERE {MATCHES_APP}", *app, table=table)
