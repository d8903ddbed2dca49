"""The codecs of dataclasses, attrs classes, msgspec structs and named tuples.

A codec stores and loads a value for checkpoints, shows and rebuilds it for spans, and copies it.
The base class `Codec` documents each method and attribute. A record is made again without running
its constructor, which may validate or have effects. A private field is one with `repr=False` or
`exclude=True`. It is stored, but not shown.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Collection
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import (
    attributes_of,
    copy_attributes,
    data_attributes_of,
    serialize_where_possible,
    set_attributes,
)
from burr_core.serde.class_names import class_name, class_name_for_spans, loaded_class
from burr_core.serde.codec import (
    Codec,
    Convert,
    CopyLevel,
    FindClass,
    Options,
    Shape,
    Stored,
    tagged,
)
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.field_types import annotation_checksums, check_field_types
from burr_core.serde.private_fields import (
    has_private_values,
    with_private_defaults,
    without_private_values,
)
from burr_core.serde.record_fields import Field, match_fields, pydantic_fields
from burr_core.serde.type_names import TypeName, unknown_type


def is_dataclass(cls: type) -> bool:
    """Return whether `cls` is a dataclass, of the standard library or of pydantic."""
    return hasattr(cls, "__dataclass_fields__")


def has_declared_fields(cls: type) -> bool:
    """Return whether `cls` is a dataclass, an attrs class or a msgspec struct."""
    return is_dataclass(cls) or hasattr(cls, "__attrs_attrs__") or hasattr(cls, "__struct_fields__")


@functools.lru_cache(maxsize=1024)
def _field_names(cls: Any) -> tuple[str, ...]:
    if hasattr(cls, "__struct_fields__"):
        return tuple(cls.__struct_fields__)
    fields = dataclasses.fields(cls) if is_dataclass(cls) else cls.__attrs_attrs__
    return tuple(field.name for field in fields)


def _can_be_made(cls: Any) -> bool:
    """Return whether `cls` is a record that can be made without running a `__new__` of its own."""
    # A msgspec struct passes too, because its metaclass builds it and `__new__` is left as it is.
    return has_declared_fields(cls) and cls.__new__ is object.__new__


class DataclassCodec(Codec):
    """The codec of dataclasses.

    Only fields are shown. A record with other attributes can be rebuilt only if those are None, and
    the detail of its type name then lists them, as in `record(cursor) shop:Page`.
    """

    tags = ("py.dataclass", "py.record")
    kinds = ("record",)
    shape = Shape.RECORD

    def handles(self, cls: type) -> bool:
        return is_dataclass(cls)

    def store(self, value: Any, options: Options) -> Any:
        cls: type = type(value)
        if not _can_be_made(cls):
            return super().store(value, options)  # This raises the error for unstorable values.
        fields = {name: getattr(value, name) for name in _field_names(cls)}
        # These are the attributes that are not fields, as when `__post_init__` has set them.
        others = {k: item for k, item in data_attributes_of(value).items() if k not in fields}
        # A base class may keep a lock or the like in a slot, which was never part of the record.
        slot_names = sorted(others.keys() - getattr(value, "__dict__", {}))
        in_slots = {name: others.pop(name) for name in slot_names}
        data = serialize(fields | others, **options) | serialize_where_possible(in_slots, options)
        return tagged(
            "py.dataclass" if is_dataclass(cls) else "py.record",
            cls=class_name(cls),
            value=data,
            others=sorted(data.keys() - fields.keys()),
            types=annotation_checksums(cls, tuple(fields)),
        )

    def load(self, stored: Stored, options: Options) -> Any:
        cls = loaded_class(stored["cls"], _can_be_made)
        attributes = deserialize(stored["value"], **options)
        record = _make_record(cls, stored["cls"], attributes, stored.get("others"))
        field_names = tuple(name for name in attributes if name not in stored.get("others", ()))
        check_field_types(record, field_names, stored.get("types", ""))
        return record

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return [(f".{name}", item) for name, item in data_attributes_of(value).items()]

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        # Only a copy that must hold everything storable includes attrs classes and structs.
        return level >= (CopyLevel.RECORDS if is_dataclass(cls) else CopyLevel.STORED)

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return copy.copy(value)

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        copy_attributes(copied, copy_item)

    def contents(self, value: Any) -> list[Any] | None:
        cls: type = type(value)
        attributes = attributes_of(value)
        # A field that is no attribute is computed by a descriptor, which may read anything.
        has_plain_fields = all(map(attributes.__contains__, _field_names(cls)))
        return [attributes] if has_plain_fields and _can_be_made(cls) else None

    def show(self, value: Any) -> Any:
        cls: type = type(value)
        fields = {name: getattr(value, name, None) for name in _field_names(cls)}
        return without_private_values(cls, fields)

    def has_private_part(self, value: Any) -> bool:
        if any(name.startswith("_") for name in _other_attributes(value)):
            return True
        return has_private_values(type(value), data_attributes_of(value))

    def type_name(self, value: Any) -> TypeName:
        others = _other_attributes(value)
        if not all(item is None and name.isidentifier() for name, item in others.items()):
            return unknown_type(value)
        return TypeName("record", ",".join(others), class_name_for_spans(value.__class__))

    def type_identity(self, value: Any) -> Any:
        return type(value), [(key, item is None) for key, item in _other_attributes(value).items()]

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        cls = find_class(name, _can_be_made)
        others = dict.fromkeys(name.detail.split(",") if name.detail else ())
        attributes = with_private_defaults(cls, shown) | others
        return _make_record(cls, name.cls, attributes, non_field_names=others)


def _other_attributes(record: Any) -> dict[str, Any]:
    """Return the attributes of a record that are neither fields nor caches."""
    names = getattr(record, "__dict__", {}).keys() - _field_names(record.__class__)
    if not names:
        return {}
    return {name: item for name, item in data_attributes_of(record).items() if name in names}


class LibraryRecordCodec(DataclassCodec):
    """The codec of attrs classes and msgspec structs."""

    prefers_serializer = True

    def handles(self, cls: type) -> bool:
        return has_declared_fields(cls)


def _make_record(
    cls: Any, name: str, attributes: dict[str, Any], non_field_names: Collection[str] | None
) -> Any:
    """Return an instance of `cls` with these attributes, and with defaults for any new fields.

    Args:
        cls: The class as it is now. Its fields may have changed since the value was stored.
        name: The name of the class, for messages.
        attributes: The stored values by name.
        non_field_names: Those names in `attributes` that were not fields when they were stored, or
            None if an old checkpoint does not say. They help to notice a renamed field.
    """
    record = _blank_record(cls)
    if tuple(attributes) != _field_names(cls):
        fields = _fields_of(cls, record)
        field_values, other_values = match_fields(name, fields, attributes, non_field_names)
        attributes = field_values | other_values
    if hasattr(cls, "__attrs_attrs__") and _caches_its_hash(cls):
        attributes = attributes | {"_attrs_cached_hash": None}
    set_attributes(record, attributes)
    return record


def _blank_record(cls: Any) -> Any:
    """Return an instance whose fields are still to be set."""
    if not hasattr(cls, "__struct_fields__"):
        return object.__new__(cls)
    struct = _without_post_init(cls)(**dict.fromkeys(cls.__struct_fields__))
    # This does `struct.__class__ = cls`, in a way that a frozen struct cannot refuse.
    vars(object)["__class__"].__set__(struct, cls)
    return struct


@functools.lru_cache(maxsize=256)
def _without_post_init(cls: Any) -> Any:
    """Return a subclass whose `__post_init__` does nothing. msgspec would always run that."""
    if not hasattr(cls, "__post_init__"):
        return cls
    return type(cls)(cls.__name__, (cls,), {"__post_init__": lambda self: None})


def _caches_its_hash(cls: Any) -> bool:
    """Return whether an attrs class has `cache_hash=True`, which only its `__hash__` reveals."""
    code = getattr(cls.__hash__, "__code__", None)
    return "_attrs_cached_hash" in getattr(code, "co_names", ())


def _fields_of(cls: Any, blank_record: Any) -> list[Field]:
    if hasattr(cls, "__pydantic_fields__"):
        return pydantic_fields(cls)
    if is_dataclass(cls):
        return [_plain_field(field, dataclasses.MISSING) for field in dataclasses.fields(cls)]
    if hasattr(cls, "__struct_fields__"):
        import msgspec

        return [_plain_field(field, msgspec.NODEFAULT) for field in msgspec.structs.fields(cls)]
    return [_attrs_field(attribute, blank_record) for attribute in cls.__attrs_attrs__]


def _plain_field(field: Any, no_default: Any) -> Field:
    # A `Field` gives its default function the values of the earlier fields. These don't need them.
    if field.default_factory is not no_default:
        return Field(field.name, lambda earlier: field.default_factory())
    if field.default is not no_default:
        return Field(field.name, lambda earlier: field.default)
    return Field(field.name)


def _attrs_field(attribute: Any, blank_record: Any) -> Field:
    import attr

    default = attribute.default

    def make_default(earlier: dict[str, Any]) -> Any:
        if not hasattr(default, "takes_self"):  # Only an `attr.Factory` has this attribute.
            return default
        set_attributes(blank_record, earlier)
        return default.factory(blank_record) if default.takes_self else default.factory()

    return Field(attribute.name, None if default is attr.NOTHING else make_default)


class NamedTupleCodec(Codec):
    """The codec of named tuples."""

    tags = ("py.namedtuple",)
    kinds = ("namedtuple",)
    shape = Shape.CONTAINER
    copy_level = CopyLevel.CONTAINERS

    def handles(self, cls: type) -> bool:
        return issubclass(cls, tuple) and hasattr(cls, "_fields")

    def store(self, value: Any, options: Options) -> Any:
        cls: type = type(value)
        stored = tagged(
            "py.namedtuple",
            cls=class_name(cls),
            value=serialize(self.show(value), **options),
            types=annotation_checksums(cls, value._fields),
        )
        others = serialize_where_possible(data_attributes_of(value), options)
        if others:
            stored["others"] = others
        return stored

    def load(self, stored: Stored, options: Options) -> Any:
        cls = loaded_class(stored["cls"], self.handles)
        value = _make_named_tuple(cls, stored["cls"], deserialize(stored["value"], **options))
        set_attributes(value, deserialize(stored.get("others", {}), **options))
        check_field_types(value, tuple(stored["value"]), stored.get("types", ""))
        return value

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return [(f".{name}", item) for name, item in self.show(value).items()]

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return tuple.__new__(type(value), [copy_item(item) for item in value])

    def show(self, value: Any) -> Any:
        return dict(zip(value._fields, value, strict=True))

    def type_name(self, value: Any) -> TypeName:
        if getattr(value, "__dict__", None):
            return unknown_type(value)
        return TypeName("namedtuple", cls=class_name_for_spans(value.__class__))

    def type_identity(self, value: Any) -> Any:
        return type(value)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        return _make_named_tuple(find_class(name, self.handles), name.cls, shown)


def _make_named_tuple(cls: Any, name: str, fields: dict[str, Any]) -> Any:
    values = cls._field_defaults | fields
    if values.keys() != set(cls._fields):
        raise SerdeError(f"{name} has the fields {cls._fields}, not {tuple(values)}")
    return tuple.__new__(cls, [values[field] for field in cls._fields])


RECORD_CODEC = DataclassCodec()
CODECS = [NamedTupleCodec(), RECORD_CODEC, LibraryRecordCodec()]
