"""Pickle, for the types that the user registers and no others."""

from __future__ import annotations

import base64
import io
import pickle
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.dispatch import deserializer, serialize, tagged

__all__ = ["register_type_to_pickle"]

_registered: dict[tuple[str, str], type] = {}


class _RegisteredOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _registered:
            raise SerdeError(f"{module}.{name} is not registered with register_type_to_pickle()")
        return _registered[module, name]


def _decode(stored: dict[str, Any], **kwargs: Any) -> Any:
    return _RegisteredOnly(io.BytesIO(base64.b64decode(stored["value"]))).load()


def _encode(value: Any, **kwargs: Any) -> dict[str, Any]:
    stored = tagged("pickle", value=base64.b64encode(pickle.dumps(value, protocol=5)).decode())
    _decode(stored)  # fail now, not at the resume, if it holds a type that is not registered
    return stored


def register_type_to_pickle(cls: type, *held_types: type) -> None:
    """Store `cls` by pickle. Name the classes that it holds too, since no others will load."""
    _registered.update({(kind.__module__, kind.__qualname__): kind for kind in (cls, *held_types)})
    serialize.register(cls, _encode)
    deserializer.register("pickle")(_decode)
