"""Finds the fields that a record's class marks as private, and keeps them out of its shown form.

A field is private if its class leaves it out of its `repr` (`repr=False`) or out of its dumps
(`exclude=True`).
"""

from __future__ import annotations

import enum
import functools
import typing
from collections.abc import Mapping
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.placeholders import HIDDEN_DEFAULT, NOT_SHOWN

# These libraries use `repr=False` only to keep the `repr` of a chat message short.
_MODULES_WITHOUT_PRIVATE_FIELDS = ("langchain_core.messages", "pydantic_ai.messages")

_SCALARS = (str, bytes, int, float, bool, type(None))
_CONTAINERS = (list, dict, set, frozenset, tuple)


@functools.lru_cache(maxsize=1024)
def private_fields(cls: Any) -> Mapping[str, Any]:
    """Return the private fields of a dataclass, a model or an attrs class, with their defaults."""
    if cls.__module__.startswith(_MODULES_WITHOUT_PRIVATE_FIELDS):
        return {}
    fields = [
        *getattr(cls, "__dataclass_fields__", {}).items(),
        *getattr(cls, "__pydantic_fields__", {}).items(),
        *((field.name, field) for field in getattr(cls, "__attrs_attrs__", ())),
    ]
    return {
        name: _default_of(field)
        for name, field in fields
        if not field.repr or getattr(field, "exclude", False)
    }


def _default_of(field: Any) -> Any:
    """Return a field's default, or its library's marker if the default cannot be known.

    A factory of the user's is never called, because it may have effects.
    """
    factory = getattr(field, "default_factory", None) or getattr(field.default, "factory", None)
    factory = typing.get_origin(factory) or factory  # `dict[str, int]` makes a dict.
    if any(factory is container for container in _CONTAINERS):
        return factory()  # type: ignore[misc]
    return field.default


def is_default(value: Any, default: Any) -> bool:
    """Return whether `value` is certainly the same as a simple default, such as 5 or `[]`."""
    if type(value) is not type(default):
        return False
    if type(value) in _CONTAINERS:
        return not value and not default
    return (type(value) in _SCALARS or isinstance(value, enum.Enum)) and bool(value == default)


def is_empty_default(value: Any, default: Any) -> bool:
    """Return whether a private field has a default such as None or `{}`, which is no secret."""
    return is_default(value, default) and (type(value) is bool or not value)


def has_private_values(cls: type, values: Mapping[str, Any]) -> bool:
    """Return whether an instance of `cls` with these fields has a value that is never shown."""
    return any(
        name in values and not is_empty_default(values[name], default)
        for name, default in private_fields(cls).items()
    )


def without_private_values(cls: type, values: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of an instance of `cls`, with `NOT_SHOWN` for each private value.

    A private field that has its default value can still be rebuilt. An empty default is shown. Any
    other default may itself be a secret, so `HIDDEN_DEFAULT` stands for it.
    """
    private = private_fields(cls)
    if not private:
        return values
    shown = dict(values)
    for name, default in private.items():
        if name in values and not is_empty_default(values[name], default):
            shown[name] = HIDDEN_DEFAULT if is_default(values[name], default) else NOT_SHOWN
    return shown


def with_private_defaults(cls: type, shown: dict[str, Any]) -> dict[str, Any]:
    """Return the shown fields of an instance of `cls`, with each hidden default filled in.

    Raises:
        SerdeError: Such a field no longer has a default that is known.
    """
    fields = dict(shown)
    for name, value in shown.items():
        if value is HIDDEN_DEFAULT:
            fields[name] = default = private_fields(cls).get(name, value)
            if not is_default(default, default):
                raise SerdeError(f"{cls.__qualname__}.{name} no longer has its private default")
    return fields
