"""Finds which PostgreSQL tables a persister's `table_name` refers to.

A name such as "Agents" or "app.state" has two possible meanings. We quote names, so ours is taken
exactly as written. Apache Burr does not quote them, so PostgreSQL folds the name to lower case, and
reads the part before a dot as a schema. This module looks under both the exact and the folded
name, so that a persister also finds a table that Apache Burr created.
"""

from __future__ import annotations

import re

from burr_core.log import logger
from burr_core.persistence.tables import TABLE_SUFFIXES, Execute, TableSet, quote_identifier

# This matches a name that is valid without quotes. Its groups are the schema, if any, and table.
_UNQUOTED_NAME = re.compile(r"(?:([^\W\d][\w$]*)\.)?([^\W\d][\w$]*)")

# The query takes the names of the plain (n = 1), compact (n = 2) and children (n = 3) tables. For
# each usable table, it returns n and whether the table has a JSONB state column.
#
# A grant on the plain table alone must be enough, so the other two count as missing if the database
# role may not use them. The exception is a compact table with data, since ignoring that table
# would hide checkpoints.
_FIND_USABLE_TABLES = """
    SELECT found.n, EXISTS (
        SELECT 1 FROM pg_attribute
        WHERE attrelid = oid AND attname = 'state' AND atttypid = 'jsonb'::regtype)
    FROM unnest(%s::text[]) WITH ORDINALITY AS found (name, n), to_regclass(name) AS oid
    WHERE oid IS NOT NULL AND (n = 1 OR n = 2 AND pg_relation_size(oid) > 0
        OR has_table_privilege(oid, 'SELECT')
        AND (n = 2 OR has_table_privilege(oid, 'INSERT, DELETE')))
    ORDER BY n"""
_FIND_USABLE_SCHEMA = (
    "SELECT 1 FROM pg_namespace WHERE nspname = %s AND has_schema_privilege(oid, 'USAGE')"
)

_names_warned_about: set[str] = set()


def find_tables(execute: Execute, table_name: str) -> TableSet:
    """Return the tables to use for `table_name`, under either its exact or its folded name.

    If tables exist under both names, the exact name wins unless only the folded name has rows. If
    none exist, the result names the tables to create. Those have the exact name, unless it starts
    with a schema that the database role may use.
    """
    exact = _look_up_tables(execute, None, table_name)
    match = _UNQUOTED_NAME.fullmatch(table_name)
    if match is None:  # Apache Burr could not have created a table with this name.
        return exact
    schema, name = match.groups()
    if schema is None and name == name.lower():  # The name has only one meaning.
        return exact
    if schema is not None:
        schema = _fold_case(schema)
        if not execute(_FIND_USABLE_SCHEMA, (schema,)):
            return exact
    folded = _look_up_tables(execute, schema, _fold_case(name))

    if "plain" not in exact.existing:
        if schema is not None or "plain" in folded.existing:
            return folded
        return exact
    if "plain" not in folded.existing or exact.names == folded.names:
        return exact
    if not _has_rows(execute, exact):
        return folded if _has_rows(execute, folded) else exact
    if table_name not in _names_warned_about and _has_rows(execute, folded):
        _names_warned_about.add(table_name)
        logger().warning(
            "The tables %s and %s both hold checkpoints, and only the first is used. To use the "
            "second, write table_name in lower case, or rename the first table.",
            exact.names["plain"],
            folded.names["plain"],
        )
    return exact


def _fold_case(identifier: str) -> str:
    """Convert only the ASCII letters to lower case, as PostgreSQL does with an unquoted name."""
    return identifier.encode().lower().decode()


def _look_up_tables(execute: Execute, schema: str | None, name: str) -> TableSet:
    """Ask the database which of the three tables exist under exactly this schema and name."""
    prefix = f"{quote_identifier(schema)}." if schema else ""
    names = {
        role: prefix + quote_identifier(name + suffix) for role, suffix in TABLE_SUFFIXES.items()
    }
    usable_tables = execute(_FIND_USABLE_TABLES, (list(names.values()),))
    roles = list(TABLE_SUFFIXES)
    return TableSet(
        # The names become part of statements, where psycopg would read "%" as a parameter.
        names={role: sql_name.replace("%", "%%") for role, sql_name in names.items()},
        existing=[roles[number - 1] for number, _ in usable_tables],
        is_jsonb=any(is_jsonb for _, is_jsonb in usable_tables),
    )


def _has_rows(execute: Execute, tables: TableSet) -> bool:
    return any(
        execute(f"SELECT 1 FROM {tables.names[role]} LIMIT 1", ()) for role in tables.existing
    )
