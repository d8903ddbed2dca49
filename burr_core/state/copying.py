"""Copies that in-place edits cannot reach, made without copying locks or clients."""

from __future__ import annotations

import contextlib
import copy
from array import array
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Any

from burr_core.serde import has_field_serde, serialize
from burr_core.serde.attributes import attributes_of, set_attributes
from burr_core.serde.flat import flat_copy
from burr_core.serde.kinds import has_fields, kind_of
from burr_core.serde.subclasses import base_of, from_parts, parts_of, refill

__all__ = ["own_copy"]

_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes})
_DICTS = frozenset({dict, OrderedDict, defaultdict, Counter})
_WRAPPERS = (UserDict, UserList, ChainMap, array)
_MAX_TUPLE_DEPTH = 100


def own_copy(
    values: Mapping[str, Any], *, records: bool = False, stored: bool = False
) -> dict[str, Any]:
    """Copy the containers at any depth, and share every other object.

    With `records`, dataclasses, models, arrays, data frames and types with a serializer are
    copied too. `stored` adds whatever else a checkpoint can hold: there it is data, not a handle.
    """
    records = records or stored
    copies: dict[int, Any] = {}
    unfilled: list[Any] = []

    def shell(value: Any, depth: int = 0) -> Any:
        kind: Any = type(value)
        if kind in _IMMUTABLE:
            return value
        if id(value) in copies:
            return copies[id(value)]
        if kind is list and (flat := flat_copy(value, _IMMUTABLE)) is not None:
            made: Any = flat
        elif kind is dict and _IMMUTABLE.issuperset(map(type, value.values())):
            made = value.copy()
        elif kind is list or kind is deque or kind in _DICTS:
            made = value.copy()
            unfilled.append(made)
        elif kind is set or kind is bytearray:
            made = value.copy()
        elif kind is tuple or kind_of(kind) == "named tuple":
            if depth > _MAX_TUPLE_DEPTH:
                return value
            made = tuple.__new__(kind, [shell(item, depth + 1) for item in value])
        elif records and (hasattr(kind, "__dataclass_fields__") or kind_of(kind) == "model"):
            made = copy.copy(value)
            unfilled.append(made)
        elif stored and not serialize.is_registered(kind) and _is_editable(kind):
            made = from_parts(kind, *parts_of(value)) if base_of(kind) else copy.copy(value)
            unfilled.append(made)
        elif records and kind_of(kind) == "array":
            made = _copy_array(value, shell)
        elif records and serialize.is_registered(kind):
            made = value
            with contextlib.suppress(TypeError):  # it holds a lock, or the like
                made = copy.deepcopy(value)
        else:
            return value
        copies[id(value)] = made
        return made

    def shell_inside(held: Any) -> Any:
        if type(held) is dict:
            return {key: shell(item) for key, item in held.items()}
        return [shell(item) for item in held] if type(held) is list else held

    result = {key: shell(value) for key, value in values.items()}
    while unfilled:  # a work list, so that depth and cycles need no care
        made = unfilled.pop()
        if type(made) is list or type(made) is deque:
            items = [shell(item) for item in made]
            made.clear()
            made.extend(items)
        elif type(made) in _DICTS:
            for key, item in list(made.items()):
                if type(item) not in _IMMUTABLE:
                    made[key] = shell(item)
        elif base_of(made.__class__):
            refill(made, *map(shell_inside, parts_of(made)))
        else:
            set_attributes(made, shell_inside(attributes_of(made)))
    copies.clear()  # `shell` refers to itself, so it would hold these until a collection
    return result


def copy_for_undo(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy everything in a state that a checkpoint would hold, so that a step can be undone."""
    copied = own_copy(values, stored=True)
    for key in filter(has_field_serde, values):
        # The key's own serializer may look into an object of any class.
        with contextlib.suppress(Exception):  # The value holds a lock, or the like.
            copied[key] = copy.deepcopy(values[key])
    return copied


def _copy_array(array: Any, copy_cell: Callable[[Any], Any]) -> Any:
    """Copy an array, a series or a data frame. Its own `copy` shares the objects in its cells."""
    made = array.copy()
    if hasattr(made, "isetitem"):  # a data frame
        for position, dtype in enumerate(made.dtypes):
            if str(dtype) == "object":
                made.isetitem(position, _copy_array(made.iloc[:, position], copy_cell))
    elif str(getattr(made, "dtype", None)) == "object" and not hasattr(made, "get_loc"):
        # An index, which has `get_loc`, is immutable. For the others this is a view of the cells.
        cells = getattr(made, "array", made).reshape(-1)
        for index, cell in enumerate(cells):
            cells[index] = copy_cell(cell)
    return made


def _is_editable(kind: type) -> bool:
    if issubclass(kind, list | dict | set):
        return base_of(kind) is not None
    return kind in _WRAPPERS or has_fields(kind)
