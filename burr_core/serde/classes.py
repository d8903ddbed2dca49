"""Codecs for enums, named tuples and dataclasses, found by name among loaded modules.

A stored name imports nothing, and no constructor of the named class runs.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import sys
from collections.abc import Callable
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged
from burr_core.serde.kinds import kind_of


def class_name(kind: type) -> str:
    """A name that `loaded_class` resolves to this very class."""
    module = "__main__" if kind.__module__ == "__mp_main__" else kind.__module__
    name = f"{module}:{kind.__qualname__}"
    if _look_up(name) is not kind:
        raise SerdeError(
            f"class {kind.__qualname__} cannot be found again by name; "
            "define it at the top level of a module"
        )
    return name


def loaded_class(name: str, is_expected: Callable[[type], bool]) -> Any:
    found = _look_up(name)
    if found is None:
        raise SerdeError(f"class {name} is not loaded; import it before loading the checkpoint")
    if not (isinstance(found, type) and is_expected(found)):
        raise SerdeError(f"{name} is not the kind of class that the row says it is")
    return found


def _look_up(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # getattr could run a lazy import
    return found


def _is_dataclass(kind: Any) -> bool:
    """One with a `__new__` of its own could not be made again without running that."""
    return kind_of(kind) == "dataclass" and kind.__new__ is object.__new__


def _encode_enum(member: enum.Enum, **kwargs: Any) -> dict[str, Any]:
    identity = member.value if isinstance(member, enum.Flag) else member.name
    return tagged("py.enum", cls=class_name(type(member)), value=identity)


def _decode_enum(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], lambda found: kind_of(found) == "enum")
    if issubclass(kind, enum.Flag):
        return kind(stored["value"])
    if stored["value"] not in kind.__members__:
        raise SerdeError(f"{stored['cls']} has no member {stored['value']!r}")
    return kind[stored["value"]]


def _encode_named_tuple(value: Any, **kwargs: Any) -> dict[str, Any]:
    fields = serialize(dict(zip(value._fields, value, strict=True)), **kwargs)
    return tagged("py.namedtuple", cls=class_name(type(value)), value=fields)


def _decode_named_tuple(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], lambda found: kind_of(found) == "named tuple")
    values = kind._field_defaults | deserialize(stored["value"], **kwargs)
    if values.keys() != set(kind._fields):
        raise SerdeError(f"{stored['cls']} has the fields {kind._fields}, not {tuple(values)}")
    return tuple.__new__(kind, [values[name] for name in kind._fields])


def _encode_dataclass(value: Any, **kwargs: Any) -> dict[str, Any]:
    kind = type(value)
    attributes = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for name, item in getattr(value, "__dict__", {}).items():
        is_cache = isinstance(getattr(kind, name, None), functools.cached_property)
        if not is_cache and name != "__orig_class__":
            attributes[name] = item
    return tagged("py.dataclass", cls=class_name(kind), value=serialize(attributes, **kwargs))


def _decode_dataclass(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], _is_dataclass)
    attributes = deserialize(stored["value"], **kwargs)
    instance = object.__new__(kind)
    for field in dataclasses.fields(kind):
        if field.name in attributes:
            item = attributes.pop(field.name)
        elif field.default_factory is not dataclasses.MISSING:
            item = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            item = field.default
        else:
            raise SerdeError(f"{stored['cls']} has a new field {field.name!r} with no default")
        object.__setattr__(instance, field.name, item)
    if attributes:
        vars(instance).update(attributes)
    return instance


def encoder_for(kind: type) -> Encoder | None:
    if kind_of(kind) == "enum":
        return _encode_enum
    if kind_of(kind) == "named tuple":
        return _encode_named_tuple
    return _encode_dataclass if _is_dataclass(kind) else None


DECODERS = {
    "py.enum": _decode_enum,
    "py.namedtuple": _decode_named_tuple,
    "py.dataclass": _decode_dataclass,
}
