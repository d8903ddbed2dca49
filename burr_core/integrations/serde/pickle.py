"""Stores values by pickle, for the types that the user registers and for no others."""

from __future__ import annotations

import base64
import io
import pickle
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.codec import tagged
from burr_core.serde.dispatch import deserializer, serialize
from burr_core.serde.registered import PICKLE_TAG

__all__ = ["register_type_to_pickle"]

_allowed_classes: dict[tuple[str, str], type] = {}


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler that loads only registered classes, so that a row cannot choose code to run."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _allowed_classes:
            raise SerdeError(f"{module}.{name} is not registered with register_type_to_pickle()")
        return _allowed_classes[module, name]


def _load(stored: dict[str, Any], **kwargs: Any) -> Any:
    return _RestrictedUnpickler(io.BytesIO(base64.b64decode(stored["value"]))).load()


def _store(value: Any, **kwargs: Any) -> dict[str, Any]:
    stored = tagged(PICKLE_TAG, value=base64.b64encode(pickle.dumps(value, protocol=5)).decode())
    _load(stored)  # A value that holds an unregistered type must fail now, and not at the resume.
    return stored


def register_type_to_pickle(cls: type, *held_types: type) -> None:
    """Store the instances of a class by pickle.

    Spans show only a checksum of such a value, because redaction cannot see into a pickle.

    Args:
        cls: The class.
        *held_types: The classes of the objects inside its instances. Saving an instance that holds
            any other class raises a `SerdeError`.
    """
    for allowed in (cls, *held_types):
        _allowed_classes[allowed.__module__, allowed.__qualname__] = allowed
    serialize.register(cls, _store)
    deserializer.register(PICKLE_TAG)(_load)
