"""Pydantic's models, stored field by field and rebuilt without running their validators."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
import typing
from typing import Any

from pydantic import BaseModel, NameEmail, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticUndefined

from burr_core.errors import SerdeError
from burr_core.serde.attributes import data_of, set_attributes, storable
from burr_core.serde.dispatch import KEY, Encoder, deserialize, serialize, tagged
from burr_core.serde.evolving import fit, pydantic_fields
from burr_core.serde.field_types import check_field_types, checksums
from burr_core.serde.naming import class_name, loaded_class

_CONTAINERS = {kind.__name__: kind for kind in (list, dict, set, frozenset, tuple)}
_CLIENTS = ("openai.", "anthropic.", "langchain_core.")
_SPECIAL_TYPES = {"None": type(None), "Any": Any, "...": ...}


def is_model(kind: type) -> bool:
    return issubclass(kind, BaseModel)


def _is_url(kind: type) -> bool:
    return kind.__module__.startswith("pydantic") and hasattr(kind, "unicode_string")


def _is_wrapper(kind: type) -> bool:
    return issubclass(kind, SecretStr | SecretBytes | Secret | NameEmail)


def _named(kind: Any) -> dict[str, Any]:
    """The class that the user knows, for one that pydantic or a client made at run time."""
    generic = kind.__pydantic_generic_metadata__
    if generic["origin"] is not None:
        named = _named(generic["origin"])
        with contextlib.suppress(SerdeError):  # without its arguments it is still equal
            named["args"] = [_type_as_data(argument) for argument in generic["args"]]
        return named
    try:
        return {"cls": class_name(kind)}
    except SerdeError:
        for base in filter(is_model, kind.__mro__[1:]):
            is_renamed = kind.__name__.removeprefix("Partial") == base.__name__
            if is_renamed and base.model_fields.keys() == kind.model_fields.keys():
                return _named(base)
        raise


def _type_as_data(kind: Any) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType, *_CONTAINERS.values()):
        name = origin.__name__ if origin in _CONTAINERS.values() else "|"
        return [name, *map(_type_as_data, arguments)]
    if special := [name for name, one in _SPECIAL_TYPES.items() if one is kind]:
        return special[0]
    if origin is not None or not isinstance(kind, type):
        raise SerdeError(f"{kind} has no name")
    return _named(kind) if is_model(kind) else class_name(kind)


def _type_from(data: Any) -> Any:
    if isinstance(data, dict):
        return _model_class(data)
    if isinstance(data, str):
        return _SPECIAL_TYPES.get(data) or loaded_class(data, lambda found: True)
    arguments = tuple(map(_type_from, data[1:]))
    if data[0] == "|":
        return functools.reduce(operator.or_, arguments)
    return types.GenericAlias(_CONTAINERS[data[0]], arguments)


def _model_class(stored: dict[str, Any]) -> Any:
    try:
        kind = loaded_class(stored["cls"], is_model)
    except SerdeError:  # an older row names `Box[Item]`, which exists only once it has been used
        kind = loaded_class(stored["cls"].partition("[")[0], is_model)
    if "args" in stored:
        with contextlib.suppress(SerdeError, TypeError):  # a changed argument loses no value
            return kind[tuple(map(_type_from, stored["args"]))]
    return kind


def encode_model(model: BaseModel, **kwargs: Any) -> dict[str, Any]:
    fields, given = type(model).model_fields, model.model_fields_set
    parts = {
        "fields": {name: item for name, item in vars(model).items() if name in fields},
        "set": sorted(given),
        "extra": model.__pydantic_extra__,
        "private": model.__pydantic_private__,
    }
    if absent := [name for name in fields if name not in vars(model)]:  # as in a partial reply
        parts["absent"] = absent
    no_fields = given.difference(fields)
    removed = {name: item for name, item in vars(model).items() if name in no_fields}
    data = serialize(parts, **kwargs) | {"removed": storable(removed, **kwargs)}
    kind: type = type(model)
    stored = tagged("pydantic.model", **_named(kind), value=data)
    if not kind.__module__.startswith(_CLIENTS):  # A client does not validate its replies.
        stored["types"] = checksums(kind, tuple(data["fields"]))
    return stored


def decode_model(stored: dict[str, Any], **kwargs: Any) -> BaseModel:
    """The value of a field that the class has dropped stays on the model, and is stored again."""
    kind: type[BaseModel] = _model_class(stored)
    parts = deserialize(stored["value"], **kwargs)
    no_fields = (parts["extra"] or {}) | parts.get("removed", {})
    fields, takes_extra = pydantic_fields(kind), kind.model_config.get("extra") == "allow"
    absent, all_stored = parts.get("absent", ()), parts["fields"] | no_fields
    fields = [field for field in fields if field.name not in absent or field.default]
    # A client's classes change with its releases, where the user can name no alias.
    is_a_clients = takes_extra and kind.__module__.startswith(_CLIENTS)
    given = set(parts["set"])
    if list(all_stored) == [field.name for field in fields]:
        values, left = all_stored, dict[str, Any]()
    else:
        known = all_stored if is_a_clients else no_fields if "removed" in parts else None
        values, left = fit(stored["cls"], fields, all_stored, known)
        given |= {field.name for field in fields if given.intersection(field.former_names)}
    given = given & (values | left).keys() if takes_extra else given & values.keys() | left.keys()
    model = kind.__new__(kind)
    model.__setstate__(
        {
            "__dict__": values if takes_extra else values | left,
            "__pydantic_fields_set__": given,
            "__pydantic_extra__": left if takes_extra else None,
            "__pydantic_private__": _private(kind, parts["private"]),
        }
    )
    if not kind.__module__.startswith(_CLIENTS):
        check_field_types(model, tuple(parts["fields"]), stored)
    return model


def _private(kind: type[BaseModel], stored: dict[str, Any] | None) -> dict[str, Any] | None:
    """With the defaults of those that were added since."""
    values = dict(stored or {})
    for name, attribute in kind.__private_attributes__.items():
        if name not in values:
            factory: Any = attribute.default_factory
            if (
                default := factory() if factory else attribute.get_default()
            ) is not PydanticUndefined:
                values[name] = default
    return values if values or kind.__private_attributes__ else stored


def _decode_apache_model(stored: dict[str, Any], **kwargs: Any) -> Any:
    del stored[KEY]
    name = ":".join(stored.pop("__pydantic_class").partition("[")[0].rsplit(".", 1))
    return loaded_class(name, is_model).model_validate(stored, by_name=True)


def _encode_url(url: Any, **kwargs: Any) -> dict[str, Any]:
    return tagged("pydantic.url", cls=class_name(type(url)), value=str(url))


def _encode_wrapper(value: Any, **kwargs: Any) -> dict[str, Any]:
    parts = serialize(data_of(value), **kwargs)
    return tagged("pydantic.wrapper", cls=class_name(type(value)), value=parts)


def _decode_wrapper(stored: dict[str, Any], **kwargs: Any) -> Any:
    value = object.__new__(loaded_class(stored["cls"], _is_wrapper))
    set_attributes(value, deserialize(stored["value"], **kwargs))
    return value


def encoder_for(kind: type) -> Encoder | None:
    if _is_wrapper(kind):
        return _encode_wrapper
    return encode_model if is_model(kind) else _encode_url if _is_url(kind) else None


DECODERS = {
    "pydantic.model": decode_model,
    "pydantic.url": lambda stored, **kwargs: loaded_class(stored["cls"], _is_url)(stored["value"]),
    "pydantic.wrapper": _decode_wrapper,
    "pydantic": _decode_apache_model,
}
