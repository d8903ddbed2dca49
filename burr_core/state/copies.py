"""Copies the values of a state, so that edits in place cannot reach the copy.

Unlike `copy.deepcopy`, these functions share the objects that are not data, such as locks and
clients. Each type's codec says whether and how it is copied.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from burr_core.serde import has_field_serde
from burr_core.serde.codec import Codec, CopyLevel
from burr_core.serde.flat_lists import flat_copy
from burr_core.serde.registered import codec_for

_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes})
_MAX_TUPLE_DEPTH = 100


def own_copy(
    values: Mapping[str, Any], *, records: bool = False, stored: bool = False
) -> dict[str, Any]:
    """Copy the built-in containers in `values` at any depth, and share every other object.

    Args:
        values: The values by name.
        records: Also copy dataclasses, models, arrays, data frames and types with a serializer.
        stored: Also copy those, and every other value that a checkpoint can hold.
    """
    level = CopyLevel.CONTAINERS
    if stored or records:
        level = CopyLevel.STORED if stored else CopyLevel.RECORDS
    copies: dict[int, Any] = {}
    # An id is unique only while its object lives, and a codec may pass us temporary objects.
    originals: list[Any] = []
    # These copies still share their items with the originals. Filling them from a list, and not by
    # recursion, means that deep nesting and cycles need no special care.
    unfilled: list[tuple[Codec | None, Any]] = []
    depth = 0

    def copy_item(value: Any) -> Any:
        nonlocal depth
        cls: Any = type(value)
        if cls in _IMMUTABLE:
            return value
        if id(value) in copies:
            return copies[id(value)]
        if cls is list or cls is dict:  # Most of a state is these, so they do without a codec.
            copied = _copy_if_flat(value)
            if copied is None:
                copied = value.copy()
                unfilled.append((None, copied))
        else:
            codec = codec_for(cls)
            if depth > _MAX_TUPLE_DEPTH or not codec.is_copied(cls, level):
                return value
            depth += 1  # The codec of a tuple has to copy its items at once, by recursion.
            copied = codec.copy(value, copy_item)
            depth -= 1
            if copied is not value:
                unfilled.append((codec, copied))
        copies[id(value)] = copied
        originals.append(value)
        return copied

    result = {key: copy_item(value) for key, value in values.items()}
    while unfilled:
        codec, copied = unfilled.pop()
        if codec is not None:
            codec.copy_contents(copied, copy_item)
        elif type(copied) is list:
            copied[:] = [copy_item(item) for item in copied]
        else:
            for key, item in list(copied.items()):
                if type(item) not in _IMMUTABLE:
                    copied[key] = copy_item(item)
    # `copy_item` refers to itself, so it would hold these until a garbage collection.
    copies.clear()
    originals.clear()
    return result


def _copy_if_flat(container: list[Any] | dict[Any, Any]) -> Any:
    if isinstance(container, list):
        return flat_copy(container, _IMMUTABLE)
    return container.copy() if _IMMUTABLE.issuperset(map(type, container.values())) else None


def copy_for_undo(values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy everything in a state that a checkpoint would hold, so that a step can be undone."""
    copied = own_copy(values, stored=True)
    for key in filter(has_field_serde, values):
        # The key's own serializer may look into an object of any class.
        with contextlib.suppress(Exception):  # The value holds a lock, or the like.
            copied[key] = copy.deepcopy(values[key])
    return copied
