"""Reads, sets and copies an instance's own attributes without running any code of its class."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from types import MemberDescriptorType
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.codec import Convert, Options
from burr_core.serde.dispatch import serialize

_DERIVED_ATTRIBUTES = ("__orig_class__", "_attrs_cached_hash")


@functools.lru_cache(maxsize=1024)
def _slots_of(cls: type) -> dict[str, Any]:
    return {
        name: slot
        for base in reversed(cls.__mro__)
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType
    }


def attributes_of(instance: Any) -> dict[str, Any]:
    """Return the attributes in an instance's slots and in its `__dict__`."""
    cls: type = type(instance)
    in_slots = {}
    for name, slot in _slots_of(cls).items():
        try:
            in_slots[name] = slot.__get__(instance)
        except AttributeError:  # The slot was never set.
            continue
    return in_slots | getattr(instance, "__dict__", {})


def data_attributes_of(instance: Any) -> dict[str, Any]:
    """Return an instance's attributes, without the caches that can be computed again."""
    return {
        name: item
        for name, item in attributes_of(instance).items()
        if name not in _DERIVED_ATTRIBUTES
        and not isinstance(getattr(type(instance), name, None), functools.cached_property)
    }


def serialize_where_possible(attributes: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """Return the stored forms of these attributes, leaving out those that cannot be stored."""
    stored = {}
    for name, item in attributes.items():
        with contextlib.suppress(SerdeError, RecursionError):
            stored[name] = serialize(item, **options)
    return stored


def set_attributes(instance: Any, attributes: Mapping[str, Any]) -> None:
    """Set attributes, even on a frozen instance. Raise a `SerdeError` if one has no slot."""
    cls: type = type(instance)
    slots = _slots_of(cls)
    for name, item in attributes.items():
        if name in slots:
            slots[name].__set__(instance, item)
        elif hasattr(instance, "__dict__"):
            vars(instance)[name] = item
        else:
            raise SerdeError(
                f"{cls.__qualname__} has no field {name!r} any more, and no room for its value; "
                "put the field back, with a default"
            )


def with_attributes(cls: type, attributes: Mapping[str, Any]) -> Any:
    """Return a new instance of `cls` that has just these attributes."""
    instance: Any = object.__new__(cls)
    set_attributes(instance, attributes)
    return instance


def copy_attributes(instance: Any, copy_item: Convert) -> None:
    """Replace each attribute of `instance` by its copy."""
    attributes = attributes_of(instance)
    set_attributes(instance, {name: copy_item(item) for name, item in attributes.items()})
