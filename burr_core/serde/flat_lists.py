"""Recognizes and copies flat lists at C speed, where a loop in Python would visit each item.

Most of a large state is in such lists: an embedding is a list of scalars, and a chat history is a
*table*, which means a list of dicts.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

_ONLY_DICTS = frozenset({dict})


def is_table(container: Any) -> bool:
    """Return whether `container` is a list of one or more dicts, and of nothing else."""
    return (
        type(container) is list
        and len(container) > 0
        and _ONLY_DICTS.issuperset(map(type, container))
    )


def cells_of(table: list[dict[Any, Any]]) -> Iterable[Any]:
    """Return the values of all the dicts in a table, in order."""
    return chain.from_iterable(map(dict.values, table))


def keys_of(table: Iterable[dict[Any, Any]]) -> Iterable[Any]:
    """Return the keys of all the dicts in a table, in order and with repeats."""
    return chain.from_iterable(table)


def flat_copy(items: list[Any], scalar_types: frozenset[Any]) -> list[Any] | None:
    """Copy a list of scalars, or a table of them. Return None for any other list."""
    if scalar_types.issuperset(map(type, items)):
        return items.copy()
    if is_table(items) and scalar_types.issuperset(map(type, cells_of(items))):
        return list(map(dict.copy, items))
    return None
