"""Codecs for enums, records and subclasses of built-in types. No constructor of theirs runs."""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import data_of, set_attributes, storable
from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged
from burr_core.serde.evolving import Field, fit, pydantic_fields
from burr_core.serde.field_types import check_field_types, checksums
from burr_core.serde.kinds import field_names, kind_of
from burr_core.serde.naming import class_name, loaded_class
from burr_core.serde.subclasses import base_of, from_parts, parts_of


def _encode_enum(member: enum.Enum, **kwargs: Any) -> dict[str, Any]:
    name = class_name(type(member))
    if not isinstance(member, enum.Flag):
        return tagged("py.enum", cls=name, value=member.name)
    parts = {key: one.value for key, one in type(member).__members__.items() if one in member}
    is_named = functools.reduce(operator.or_, parts.values(), 0) == member.value
    single = [key for key, bits in parts.items() if bits.bit_count() == 1]
    names = single if len(single) >= member.value.bit_count() else list(parts)
    return tagged("py.enum", cls=name, value=member.value, **{"names": names} if is_named else {})


def _decode_enum(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], lambda found: kind_of(found) == "enum")
    is_flag = issubclass(kind, enum.Flag)
    if is_flag and "names" not in stored:
        return kind(stored["value"])
    # A flag goes by its names, since `auto()` numbers them anew when one is added.
    names = stored["names"] if is_flag else [stored["value"]]
    if missing := [name for name in names if name not in kind.__members__]:
        raise SerdeError(f"{stored['cls']} has no member {missing[0]!r}; add it as an alias")
    members = [kind[name] for name in names]
    return functools.reduce(operator.or_, members, kind(0)) if is_flag else members[0]


def _encode_named_tuple(value: Any, **kwargs: Any) -> dict[str, Any]:
    fields = serialize(dict(zip(value._fields, value, strict=True)), **kwargs)
    kind: type = type(value)
    types = checksums(kind, value._fields)
    stored = tagged("py.namedtuple", cls=class_name(kind), value=fields, types=types)
    return stored | {"others": others} if (others := storable(data_of(value), **kwargs)) else stored


def _decode_named_tuple(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], lambda found: kind_of(found) == "named tuple")
    values = kind._field_defaults | deserialize(stored["value"], **kwargs)
    if values.keys() != set(kind._fields):
        raise SerdeError(f"{stored['cls']} has the fields {kind._fields}, not {tuple(values)}")
    instance = tuple.__new__(kind, [values[name] for name in kind._fields])
    set_attributes(instance, deserialize(stored.get("others", {}), **kwargs))
    check_field_types(instance, tuple(stored["value"]), stored)
    return instance


def _is_record(kind: Any) -> bool:
    """One with a `__new__` of its own could not be made again without running that."""
    return kind_of(kind) in ("dataclass", "record") and kind.__new__ is object.__new__


def _fields(kind: Any, instance: Any) -> list[Field]:
    if hasattr(kind, "__pydantic_fields__"):
        return pydantic_fields(kind)
    if dataclasses.is_dataclass(kind):
        return [_field(f, dataclasses.MISSING) for f in dataclasses.fields(kind)]
    if hasattr(kind, "__struct_fields__"):
        import msgspec

        return [_field(f, msgspec.NODEFAULT) for f in msgspec.structs.fields(kind)]
    return [_attrs_field(attribute, instance) for attribute in kind.__attrs_attrs__]


def _field(field: Any, missing: Any) -> Field:
    if field.default_factory is not missing:
        return Field(field.name, lambda _: field.default_factory())
    return Field(field.name, None if field.default is missing else lambda _: field.default)


def _attrs_field(attribute: Any, instance: Any) -> Field:
    import attr

    default = attribute.default

    def make(earlier: dict[str, Any]) -> Any:
        if not hasattr(default, "takes_self"):
            return default
        set_attributes(instance, earlier)
        return default.factory(instance) if default.takes_self else default.factory()

    return Field(attribute.name, None if default is attr.NOTHING else make)


def _blank(kind: Any) -> Any:
    """An instance whose fields are still to be set."""
    if not hasattr(kind, "__struct_fields__"):
        return object.__new__(kind)
    instance = _without_post_init(kind)(**dict.fromkeys(kind.__struct_fields__))
    vars(object)["__class__"].__set__(instance, kind)
    return instance


@functools.lru_cache(maxsize=256)
def _without_post_init(kind: Any) -> Any:
    """Msgspec makes a struct only by its constructor, which would run that."""
    if not hasattr(kind, "__post_init__"):
        return kind
    return type(kind)(kind.__name__, (kind,), {"__post_init__": lambda self: None})


def _caches_its_hash(kind: Any) -> bool:
    return "_attrs_cached_hash" in getattr(getattr(kind.__hash__, "__code__", None), "co_names", ())


def _encode_record(value: Any, **kwargs: Any) -> dict[str, Any]:
    kind: type = type(value)
    fields = {name: getattr(value, name) for name in field_names(kind)}
    others = {name: item for name, item in data_of(value).items() if name not in fields}
    # A base class may keep a lock or the like in a slot, which was never part of the record.
    in_slots = {name: others.pop(name) for name in others.keys() - getattr(value, "__dict__", {})}
    data = serialize(fields | others, **kwargs) | storable(dict(sorted(in_slots.items())), **kwargs)
    tag = "py.dataclass" if kind_of(kind) == "dataclass" else "py.record"
    other_names, types = sorted(data.keys() - fields.keys()), checksums(kind, tuple(fields))
    return tagged(tag, cls=class_name(kind), value=data, others=other_names, types=types)


def _decode_record(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], _is_record)
    attributes, instance = deserialize(stored["value"], **kwargs), _blank(kind)
    if list(attributes) == field_names(kind):
        values, left = attributes, dict[str, Any]()
    else:
        values, left = fit(stored["cls"], _fields(kind, instance), attributes, stored.get("others"))
    if hasattr(kind, "__attrs_attrs__") and _caches_its_hash(kind):
        values["_attrs_cached_hash"] = None
    set_attributes(instance, values | left)
    stored_fields = tuple(name for name in attributes if name not in stored.get("others", ()))
    check_field_types(instance, stored_fields, stored)
    return instance


def _encode_subclass(value: Any, **kwargs: Any) -> dict[str, Any]:
    parts = serialize(list(parts_of(value)), **kwargs)
    return tagged("py.subclass", cls=class_name(type(value)), value=parts)


def _is_subclass(kind: type) -> bool:
    return base_of(kind) is not None and kind_of(kind) not in ("enum", "named tuple")


def _decode_subclass(stored: dict[str, Any], **kwargs: Any) -> Any:
    kind = loaded_class(stored["cls"], _is_subclass)
    content, attributes = deserialize(stored["value"], **kwargs)
    instance = from_parts(kind, content, attributes)
    if type(content) is not type(parts_of(instance)[0]):
        raise SerdeError(f"{stored['cls']} extends another type than it did at the save")
    return instance


def encoder_for(kind: type) -> Encoder | None:
    if kind_of(kind) == "enum":
        return _encode_enum
    if kind_of(kind) == "named tuple":
        return _encode_named_tuple
    if _is_record(kind):
        return _encode_record
    return _encode_subclass if _is_subclass(kind) else None


DECODERS = {
    "py.enum": _decode_enum,
    "py.namedtuple": _decode_named_tuple,
    "py.dataclass": _decode_record,
    "py.record": _decode_record,
    "py.subclass": _decode_subclass,
}
