"""The shapes that hold most of a large state, such as a chat history or an embedding.

They are recognized and copied at C speed, where a walk in Python would visit each item.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any

_ONLY_DICTS = frozenset({dict})


def is_table(container: Any) -> bool:
    """Whether it is a list of one or more dicts, and of nothing else."""
    return (
        type(container) is list
        and len(container) > 0
        and _ONLY_DICTS.issuperset(map(type, container))
    )


def cells_of(table: list[dict[Any, Any]]) -> Iterable[Any]:
    return chain.from_iterable(map(dict.values, table))


def keys_of(table: list[dict[Any, Any]]) -> Iterable[Any]:
    return chain.from_iterable(table)


def flat_copy(items: list[Any], leaves: frozenset[Any]) -> list[Any] | None:
    """A copy of a list of values of these types, or of dicts of them. None for any other list."""
    if leaves.issuperset(map(type, items)):
        return items.copy()
    if is_table(items) and leaves.issuperset(map(type, cells_of(items))):
        return list(map(dict.copy, items))
    return None
