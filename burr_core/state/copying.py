"""Copies that in-place edits cannot reach, made without copying locks or clients."""

from __future__ import annotations

import contextlib
import copy
from array import array
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Mapping
from itertools import chain
from typing import Any

from burr_core.serde import serialize
from burr_core.serde.attributes import attributes_of, set_attributes
from burr_core.serde.kinds import has_fields, kind_of

__all__ = ["own_copy"]

_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes})
_DICTS = frozenset({dict, OrderedDict, defaultdict, Counter})
_EDITABLE = (list, dict, set, UserDict, UserList, ChainMap, array)
_MAX_TUPLE_DEPTH = 100


def own_copy(values: Mapping[str, Any], *, records: bool = False) -> dict[str, Any]:
    """Copy the containers at any depth, and share every other object.

    With `records`, so are records, models, subclasses of containers, arrays and types with a
    serializer. That suits a stored state, where they are data and not handles.
    """
    copies: dict[int, Any] = {}
    unfilled: list[Any] = []

    def shell(value: Any, depth: int = 0) -> Any:
        kind: Any = type(value)
        if kind in _IMMUTABLE:
            return value
        if id(value) in copies:
            return copies[id(value)]
        if kind is list and _holds_flat_dicts(value):
            made = list(map(dict.copy, value))
        elif kind is list or kind is deque or kind in _DICTS:
            made = value.copy()
            unfilled.append(made)
        elif kind is set or kind is bytearray:
            made = value.copy()
        elif kind is tuple or kind_of(kind) == "named tuple":
            if depth > _MAX_TUPLE_DEPTH:
                return value
            made = tuple.__new__(kind, [shell(item, depth + 1) for item in value])
        elif records and (has_fields(kind) or _is_editable(kind)):
            try:
                made = copy.copy(value)
            except Exception:  # as from a dict whose `__getattr__` raises KeyError
                return value
            unfilled.append(made)
        elif records and kind_of(kind) == "array":
            made = value.copy()
        elif records and serialize.is_registered(kind):
            made = value
            with contextlib.suppress(TypeError):  # it holds a lock, or the like
                made = copy.deepcopy(value)
        else:
            return value
        copies[id(value)] = made
        return made

    result = {key: shell(value) for key, value in values.items()}
    while unfilled:  # a work list, so that depth and cycles need no care
        made = unfilled.pop()
        if isinstance(made, list | deque):
            items = [shell(item) for item in made]
            made.clear()
            made.extend(items)
        elif isinstance(made, dict):
            for key, item in list(dict.items(made)):
                dict.__setitem__(made, key, shell(item))
        if type(made) is not list and type(made) is not dict:
            set_attributes(made, {name: shell(item) for name, item in attributes_of(made).items()})
    copies.clear()  # `shell` refers to itself, so it would hold these until a collection
    return result


def _is_editable(kind: type) -> bool:
    return issubclass(kind, _EDITABLE) and not serialize.is_registered(kind)


def _holds_flat_dicts(items: list[Any]) -> bool:
    """The shape of a chat history, checked at C speed."""
    return set(map(type, items)) == {dict} and _IMMUTABLE.issuperset(
        map(type, chain.from_iterable(map(dict.values, items)))
    )
