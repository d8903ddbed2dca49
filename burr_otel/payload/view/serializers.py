"""Finds the serializers that users have registered for a state key, or with another host.

A host is a runtime that we trace: `burr_core` or Apache Burr. Spans show a value through a user's
serializer if no codec of `burr_core.serde` can show it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from burr_core import serde
from burr_core.serde.registered import show_serialized

Serializer = Callable[[Any], Any]


class StoredField(dict[str, Any]):
    """The output of a state key's own serializer, shown in place of a value that has no view."""


class Registry(NamedTuple):
    """The functions that look up the serializers which are registered with one host."""

    for_type: Callable[[type], Serializer | None]
    for_field: Callable[[str], Serializer | None]


registries: list[Registry] = []
"""The registries of the hosts other than `burr_core`. They are global, as the serializers are."""


def other_hosts_serializer(cls: type) -> Serializer | None:
    """Return the serializer that another host has for this class, if one has."""
    for registry in registries:
        serializer = registry.for_type(cls)
        if serializer is not None:
            return serializer
    return None


def field_serializer(key: str) -> Serializer | None:
    """Return a function that shows a key's value as its own serializer stores it, if it has one."""
    if serde.has_field_serde(key):
        return functools.partial(show_serialized, functools.partial(serde.serialize_field, key))
    for registry in registries:
        serializer = registry.for_field(key)
        if serializer is not None:
            return functools.partial(show_serialized, serializer)
    return None
