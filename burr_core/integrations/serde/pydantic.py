"""Pydantic models, stored field by field and rebuilt without running their validators."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel

from burr_core.errors import SerdeError
from burr_core.serde.classes import class_name, loaded_class
from burr_core.serde.dispatch import KEY, Encoder, deserialize, serialize, tagged


def is_model(kind: type) -> bool:
    return issubclass(kind, BaseModel)


def _is_url(kind: type) -> bool:
    return kind.__module__.startswith("pydantic") and hasattr(kind, "unicode_string")


def encode_model(model: BaseModel, **kwargs: Any) -> dict[str, Any]:
    parts = {
        "fields": {
            name: item for name, item in vars(model).items() if name in type(model).model_fields
        },
        "set": sorted(model.model_fields_set),
        "extra": model.__pydantic_extra__,
        "private": model.__pydantic_private__,
    }
    return tagged("pydantic.model", cls=class_name(type(model)), value=serialize(parts, **kwargs))


def decode_model(stored: dict[str, Any], **kwargs: Any) -> BaseModel:
    kind: type[BaseModel] = loaded_class(stored["cls"], is_model)
    parts = deserialize(stored["value"], **kwargs)
    fields = parts["fields"]
    for name, field in kind.model_fields.items():
        if name not in fields:
            if field.is_required():
                raise SerdeError(f"{stored['cls']} has a new field {name!r} with no default")
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    model = kind.__new__(kind)
    model.__setstate__(
        {
            "__dict__": fields,
            "__pydantic_fields_set__": set(parts["set"]),
            "__pydantic_extra__": parts["extra"],
            "__pydantic_private__": parts["private"],
        }
    )
    return model


def _decode_apache_model(stored: dict[str, Any], **kwargs: Any) -> Any:
    del stored[KEY]
    name = ":".join(stored.pop("__pydantic_class").rsplit(".", 1))
    return loaded_class(name, is_model).model_validate(stored, by_name=True)


def _encode_url(url: Any, **kwargs: Any) -> dict[str, Any]:
    return tagged("pydantic.url", cls=class_name(type(url)), value=str(url))


def encoder_for(kind: type) -> Encoder | None:
    return encode_model if is_model(kind) else _encode_url if _is_url(kind) else None


DECODERS = {
    "pydantic.model": decode_model,
    "pydantic.url": lambda stored, **kwargs: loaded_class(stored["cls"], _is_url)(stored["value"]),
    "pydantic": _decode_apache_model,
}
