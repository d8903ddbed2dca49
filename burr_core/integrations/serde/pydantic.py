"""The codecs of pydantic's models, URLs and secrets.

A model is stored field by field, and is made again without running its validators. This module
imports pydantic only where it must, so that a row can be read where pydantic is not installed.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import types
import typing
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import (
    copy_attributes,
    data_attributes_of,
    serialize_where_possible,
    set_attributes,
)
from burr_core.serde.class_names import class_name, class_name_for_spans, loaded_class
from burr_core.serde.codec import (
    KEY,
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
from burr_core.serde.placeholders import OPAQUE
from burr_core.serde.private_fields import (
    has_private_values,
    is_default,
    with_private_defaults,
    without_private_values,
)
from burr_core.serde.record_fields import match_fields, pydantic_fields
from burr_core.serde.type_names import PRIVATE, TypeName, unknown_type

# Model clients do not validate their replies, and their classes change with each release.
_CLIENT_PACKAGES = ("openai.", "anthropic.", "langchain_core.")
# The private attributes of these packages' models hold nothing but the id of a request.
_PACKAGES_WITH_REQUEST_IDS = ("openai.", "anthropic.")

_CONTAINERS = {cls.__name__: cls for cls in (list, dict, set, frozenset, tuple)}
_SPECIAL_TYPES = {"None": type(None), "Any": Any, "...": ...}
_UNION = "|"


def _has_base(cls: type, *names: str) -> bool:
    return any(f"{base.__module__}.{base.__name__}" in names for base in cls.__mro__)


def _is_model(cls: type) -> bool:
    return _has_base(cls, "pydantic.main.BaseModel") and hasattr(cls, "__pydantic_fields__")


class ModelCodec(Codec):
    """The codec of pydantic models.

    The detail of a type name lists the fields that were not set, as in `model(note) shop:Order`.
    """

    tags: tuple[str, ...] = ("pydantic.model", "pydantic")
    kinds: tuple[str, ...] = ("model",)
    shape = Shape.RECORD
    copy_level = CopyLevel.RECORDS

    def handles(self, cls: type) -> bool:
        return _is_model(cls)

    def store(self, value: Any, options: Options) -> Any:
        cls: Any = type(value)
        fields, set_names, attributes = cls.model_fields, value.model_fields_set, vars(value)
        parts = {
            "fields": {name: item for name, item in attributes.items() if name in fields},
            "set": sorted(set_names),
            "extra": value.__pydantic_extra__,
            "private": value.__pydantic_private__,
        }
        absent = [name for name in fields if name not in attributes]  # A partial reply has some.
        if absent:
            parts["absent"] = absent
        # A field that the class has dropped was kept as an attribute when the model was loaded.
        dropped_names = set_names.difference(fields)
        dropped = {name: item for name, item in attributes.items() if name in dropped_names}
        data = serialize(parts, **options)
        data["removed"] = serialize_where_possible(dropped, options)
        stored = tagged("pydantic.model", **_model_class_as_data(cls), value=data)
        if not cls.__module__.startswith(_CLIENT_PACKAGES):
            stored["types"] = annotation_checksums(cls, tuple(data["fields"]))
        return stored

    def load(self, stored: Stored, options: Options) -> Any:
        if stored[KEY] == "pydantic":
            return _load_apache_burrs_form(copy.deepcopy(stored))
        cls = _model_class_from_data(stored)
        parts = deserialize(stored["value"], **options)
        model = _make_model(cls, stored["cls"], parts)
        if not cls.__module__.startswith(_CLIENT_PACKAGES):
            check_field_types(model, tuple(parts["fields"]), stored.get("types", ""))
        return model

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        if stored[KEY] == "pydantic":
            names = [name for name in stored if name not in (KEY, "__pydantic_class")]
            return {name: as_plain(stored[name]) for name in names}
        parts = stored["value"]
        return as_plain(parts["fields"]) | (as_plain(parts["extra"]) or {})

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        fields = dict(value) | (value.__pydantic_private__ or {})
        return [(f".{name}", item) for name, item in fields.items()]

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return copy.copy(value)

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        copy_attributes(copied, copy_item)

    def contents(self, value: Any) -> list[Any] | None:
        set_names = "\0".join(sorted(value.__pydantic_fields_set__))
        return [vars(value), set_names, value.__pydantic_extra__, value.__pydantic_private__]

    def show(self, value: Any) -> Any:
        fields = vars(value)
        if not fields.keys() <= value.__pydantic_fields__.keys():  # It also has caches or clients.
            fields = {name: item for name, item in fields.items() if not name.startswith("_")}
        fields = without_private_values(type(value), fields)
        return fields | value.__pydantic_extra__ if value.__pydantic_extra__ else fields

    def has_private_part(self, value: Any) -> bool:
        attributes = vars(value)
        if not type(value).__module__.startswith(_PACKAGES_WITH_REQUEST_IDS):
            attributes = attributes | (value.__pydantic_private__ or {})
        if any(name.startswith("_") and item is not None for name, item in attributes.items()):
            return True
        return has_private_values(type(value), attributes)

    def type_name(self, value: Any) -> TypeName:
        if _has_own_private_attributes(value):
            return PRIVATE
        unset = ",".join(_unset_fields(value))
        return TypeName("model", unset, class_name_for_spans(value.__class__))

    def type_identity(self, value: Any) -> Any:
        # This leaves out the unset fields, so that setting one does not replace the whole model.
        return type(value), _has_own_private_attributes(value)

    def is_named_by(self, name: TypeName, value: Any) -> bool:
        current_name = self.type_name(value)
        if name == current_name:
            return True
        if name.kind != current_name.kind:
            return False
        return _still_unset(type(value), name, vars(value)) == set(_unset_fields(value))

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        cls = find_class(name, _is_model)
        fields = cls.__pydantic_fields__
        shown = with_private_defaults(cls, shown)
        extra = {}
        if cls.model_config.get("extra") == "allow":
            extra = {key: item for key, item in shown.items() if key not in fields}
        still_unset = _still_unset(cls, name, shown)
        parts = {
            "fields": {key: item for key, item in shown.items() if key not in extra},
            "set": [key for key in shown if key not in still_unset],
            "extra": extra,
            "private": None,
            "removed": {},
        }
        return _make_model(cls, name.cls, parts)


def _has_own_private_attributes(model: Any) -> bool:
    """Return whether a model has a `PrivateAttr` value that its class cannot supply again."""
    values = model.__pydantic_private__
    if not values or type(model).__module__.startswith(_PACKAGES_WITH_REQUEST_IDS):
        return False
    declared = model.__private_attributes__
    return not all(
        name in declared
        and declared[name].default_factory is None
        and is_default(item, declared[name].default)
        for name, item in values.items()
    )


def _unset_fields(model: Any) -> list[str]:
    set_names = model.__pydantic_fields_set__
    return [name for name in type(model).__pydantic_fields__ if name not in set_names]


def _still_unset(cls: Any, name: TypeName, values: dict[str, Any]) -> set[str]:
    """Return the fields that were unset when `name` was recorded, and that still seem to be."""
    fields = cls.__pydantic_fields__
    unset = fields.keys() & name.detail.split(",")
    return {key for key in unset if _may_be_unset(fields[key], values.get(key))}


def _may_be_unset(field: Any, value: Any) -> bool:
    """Return whether `value` could be what this field holds when nobody has set it."""
    if field.is_required():  # A client leaves such a field None if the server did not send it.
        return value is None
    if field.default_factory is not None:  # What the factory made cannot be known.
        return True
    if type(value) is not type(field.default):
        return False
    with contextlib.suppress(Exception):  # An array has no single truth value.
        return bool(field.default == value)
    return True


def _make_model(cls: Any, name: str, parts: dict[str, Any]) -> Any:
    """Return a model from the parts that `ModelCodec.store` lists.

    The value of a field that the class has dropped stays on the model, and is stored again.
    """
    takes_extra = cls.model_config.get("extra") == "allow"
    non_field_names = (parts["extra"] or {}) | parts.get("removed", {})
    values = parts["fields"] | non_field_names
    unclaimed: dict[str, Any] = {}
    absent = parts.get("absent", ())
    fields = [f for f in pydantic_fields(cls) if f.name not in absent or f.make_default]
    set_names = set(parts["set"])
    if list(values) != [field.name for field in fields]:
        if takes_extra and cls.__module__.startswith(_CLIENT_PACKAGES):
            # Users cannot add an alias there, so nothing counts as a rename.
            non_field_names = values
        elif "removed" not in parts:
            non_field_names = None
        values, unclaimed = match_fields(name, fields, values, non_field_names)
        set_names |= {field.name for field in fields if set_names.intersection(field.former_names)}
    if takes_extra:
        attributes, extra = values, unclaimed
        set_names &= values.keys() | unclaimed.keys()
    else:
        attributes, extra = values | unclaimed, None
        set_names = (set_names & values.keys()) | unclaimed.keys()
    model = cls.__new__(cls)
    model.__setstate__(
        {
            "__dict__": attributes,
            "__pydantic_fields_set__": set_names,
            "__pydantic_extra__": extra,
            "__pydantic_private__": _private_attributes(cls, parts["private"]),
        }
    )
    return model


def _private_attributes(cls: Any, stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the stored private attributes, with the defaults of those that were added since."""
    if not cls.__private_attributes__:
        return stored
    from pydantic_core import PydanticUndefined

    values = dict(stored or {})
    for name, attribute in cls.__private_attributes__.items():
        if name not in values:
            default = (attribute.default_factory or attribute.get_default)()
            if default is not PydanticUndefined:
                values[name] = default
    return values


def _load_apache_burrs_form(stored: Stored) -> Any:
    del stored[KEY]
    dotted_name = stored.pop("__pydantic_class").partition("[")[0]
    name = ":".join(dotted_name.rsplit(".", 1))
    return loaded_class(name, _is_model).model_validate(stored, by_name=True)


def _model_class_as_data(cls: Any) -> dict[str, Any]:
    """Return the name of a model's class, and its type arguments if it is generic.

    A class that pydantic or a client derived at run time goes by the class that the user wrote.
    """
    generic = cls.__pydantic_generic_metadata__
    if generic["origin"] is not None:
        data = _model_class_as_data(generic["origin"])
        with contextlib.suppress(SerdeError):  # Without its arguments the model is still equal.
            data["args"] = [_type_as_data(argument) for argument in generic["args"]]
        return data
    try:
        return {"cls": class_name(cls)}
    except SerdeError:
        for base in filter(_is_model, cls.__mro__[1:]):
            has_same_name = cls.__name__.removeprefix("Partial") == base.__name__
            if has_same_name and base.model_fields.keys() == cls.model_fields.keys():
                return _model_class_as_data(base)
        raise


def _model_class_from_data(data: dict[str, Any]) -> Any:
    try:
        cls = loaded_class(data["cls"], _is_model)
    except SerdeError:  # An older row names `Box[Item]`, which exists only once it has been used.
        cls = loaded_class(data["cls"].partition("[")[0], _is_model)
    if "args" in data:
        with contextlib.suppress(SerdeError, TypeError):  # A changed argument loses no value.
            return cls[tuple(map(_type_from_data, data["args"]))]
    return cls


def _type_as_data(annotation: Any) -> Any:
    """Return a type argument as JSON, such as `["list", "builtins:int"]` for `list[int]`."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return [_UNION, *map(_type_as_data, arguments)]
    if origin in _CONTAINERS.values():
        return [origin.__name__, *map(_type_as_data, arguments)]
    for name, special in _SPECIAL_TYPES.items():
        if annotation is special:
            return name
    if origin is not None or not isinstance(annotation, type):
        raise SerdeError(f"{annotation} has no name")
    return _model_class_as_data(annotation) if _is_model(annotation) else class_name(annotation)


def _type_from_data(data: Any) -> Any:
    if isinstance(data, dict):
        return _model_class_from_data(data)
    if isinstance(data, str):
        return _SPECIAL_TYPES.get(data) or loaded_class(data, lambda cls: True)
    arguments = tuple(map(_type_from_data, data[1:]))
    if data[0] == _UNION:
        return functools.reduce(operator.or_, arguments)
    return types.GenericAlias(_CONTAINERS[data[0]], arguments)


class UrlCodec(Codec):
    """The codec of `HttpUrl` and pydantic's other URL classes."""

    tags = ("pydantic.url",)
    kinds = ("pydantic_url",)

    def handles(self, cls: type) -> bool:
        return cls.__module__.startswith("pydantic") and hasattr(cls, "unicode_string")

    def store(self, value: Any, options: Options) -> Any:
        return tagged("pydantic.url", cls=class_name(type(value)), value=str(value))

    def load(self, stored: Stored, options: Options) -> Any:
        return loaded_class(stored["cls"], self.handles)(stored["value"])

    def show(self, value: Any) -> Any:
        return str(value)

    def type_name(self, value: Any) -> TypeName:
        return TypeName("pydantic_url", "", class_name_for_spans(value.__class__))

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        return find_class(name, self.handles)(shown)


class WrapperCodec(Codec):
    """The codec of `NameEmail`, and of `SecretStr` and the other secrets, which are never shown."""

    tags = ("pydantic.wrapper",)
    kinds = ("pydantic_wrapper",)
    prefers_serializer = True

    def handles(self, cls: type) -> bool:
        secrets = (f"pydantic.types.{name}" for name in ("Secret", "SecretStr", "SecretBytes"))
        return _has_base(cls, *secrets, "pydantic.networks.NameEmail")

    def store(self, value: Any, options: Options) -> Any:
        attributes = serialize(data_attributes_of(value), **options)
        return tagged("pydantic.wrapper", cls=class_name(type(value)), value=attributes)

    def load(self, stored: Stored, options: Options) -> Any:
        value = object.__new__(loaded_class(stored["cls"], self.handles))
        set_attributes(value, deserialize(stored["value"], **options))
        return value

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        attributes = as_plain(stored["value"])
        return attributes.get("_secret_value", attributes)

    def show(self, value: Any) -> Any:
        return OPAQUE if self.has_private_part(value) else data_attributes_of(value)

    def has_private_part(self, value: Any) -> bool:
        return hasattr(value, "get_secret_value")

    def type_name(self, value: Any) -> TypeName:
        if self.has_private_part(value):
            return unknown_type(value)
        return TypeName("pydantic_wrapper", "", class_name_for_spans(value.__class__))

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        value = object.__new__(find_class(name, self.handles))
        set_attributes(value, shown)
        return value


CODECS = [ModelCodec(), UrlCodec(), WrapperCodec()]
