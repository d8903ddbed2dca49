"""Finds a store's tables in PostgreSQL, where a name can be read in two ways.

We quote it. Apache Burr does not, so that it folds to lower case and may begin with a schema.
"""

from __future__ import annotations

import re

from burr_core.log import logger
from burr_core.persistence.tables import SUFFIXES, Execute, Layout, quoted

_UNQUOTED = re.compile(r"(?:([^\W\d][\w$]*)\.)?([^\W\d][\w$]*)")
# An empty table that the role may not use does not count, so a grant on the plain one is enough.
_USABLE = """
    SELECT found.n, EXISTS (
        SELECT 1 FROM pg_attribute
        WHERE attrelid = oid AND attname = 'state' AND atttypid = 'jsonb'::regtype)
    FROM unnest(%s::text[]) WITH ORDINALITY AS found (name, n), to_regclass(name) AS oid
    WHERE oid IS NOT NULL AND (n = 1 OR n = 2 AND pg_relation_size(oid) > 0
        OR has_table_privilege(oid, 'SELECT')
        AND (n = 2 OR has_table_privilege(oid, 'INSERT, DELETE')))
    ORDER BY n"""

_warned_of: set[str] = set()


def _layout(execute: Execute, schema: str | None, name: str) -> Layout:
    prefix = f"{quoted(schema)}." if schema else ""
    names = {table: prefix + quoted(name + suffix) for table, suffix in SUFFIXES.items()}
    rows = execute(_USABLE, (list(names.values()),))
    return Layout(
        {table: spelled.replace("%", "%%") for table, spelled in names.items()},
        [list(SUFFIXES)[n - 1] for n, _ in rows],
        any(is_jsonb for _, is_jsonb in rows),
    )


def _has_rows(execute: Execute, layout: Layout) -> bool:
    return any(execute(f"SELECT 1 FROM {layout.names[t]} LIMIT 1", ()) for t in layout.present)


def survey(execute: Execute, table_name: str) -> Layout:
    """The tables that exist under either reading, or else those to create."""
    ours, parts = _layout(execute, None, table_name), _UNQUOTED.fullmatch(table_name)
    if parts is None or parts[2] == table_name == table_name.lower():
        return ours
    schema, name = (part and part.encode().lower().decode() for part in parts.groups())
    may_use = "SELECT 1 FROM pg_namespace WHERE nspname = %s AND has_schema_privilege(oid, 'USAGE')"
    if schema and not execute(may_use, (schema,)):
        return ours
    theirs = _layout(execute, schema, name)
    if "plain" not in ours.present:
        return theirs if schema or "plain" in theirs.present else ours
    if "plain" not in theirs.present or ours.names == theirs.names:
        return ours
    if not _has_rows(execute, ours):
        return theirs if _has_rows(execute, theirs) else ours
    if table_name not in _warned_of and _has_rows(execute, theirs):
        _warned_of.add(table_name)
        logger().warning(
            "Both %s and %s hold checkpoints, and the first is used. For the other, write "
            "table_name in lower case, or rename the first.",
            *(ours.names["plain"], theirs.names["plain"]),
        )
    return ours
