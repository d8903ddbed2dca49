"""Defines the tables in which a span lists the types that JSON cannot express.

A span shows a tuple as a list, for example, and the table lets a reader rebuild the tuple. The
type names come from `burr_core.serde.type_names`.
"""

from __future__ import annotations

from collections.abc import Mapping

Types = dict[str, str]
"""The type name at each JSON pointer within a value. A place that is not listed is plain JSON."""


def grouped(types: Mapping[str, str]) -> dict[str, list[str]]:
    """Return a table as it is exported, with each name once and all of its pointers."""
    pointers_by_name: dict[str, list[str]] = {}
    for pointer, name in types.items():
        pointers_by_name.setdefault(name, []).append(pointer)
    return pointers_by_name


def ungrouped(pointers_by_name: Mapping[str, list[str]]) -> Types:
    """Return the table that `grouped` was given."""
    return {
        str(pointer): name for name, pointers in pointers_by_name.items() for pointer in pointers
    }
