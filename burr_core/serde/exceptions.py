"""Stores a caught exception: its class, its arguments, and the attributes that can be stored.

One that cannot be rebuilt with the same message is stored as an `ErrorStandIn`.
"""

from __future__ import annotations

import contextlib
from typing import Any

from burr_core.errors import ErrorStandIn, SerdeError
from burr_core.serde.attributes import data_of, set_attributes, storable
from burr_core.serde.dispatch import Encoder, deserialize, serialize, tagged
from burr_core.serde.naming import class_name, loaded_class


def _built_in_base(kind: type) -> Any:
    """The one whose constructor sets such fields as `errno`."""
    return next(base for base in kind.__mro__ if base.__module__ == "builtins")


def _whole(error: BaseException, **kwargs: Any) -> dict[str, Any]:
    attributes = storable(data_of(error), **kwargs)  # which an HTTP response is not
    arguments = list(_built_in_base(type(error)).__reduce__(error)[1])
    return tagged(
        "py.error",
        cls=class_name(type(error)),
        args=serialize(arguments, **kwargs),
        value=attributes,
        message=str(error),
    )


def stand_in_for(error: BaseException) -> ErrorStandIn:
    """Its type's name and its message."""
    return ErrorStandIn(type(error).__qualname__, str(error))


def _encode(error: BaseException, **kwargs: Any) -> dict[str, Any]:
    with contextlib.suppress(Exception):
        stored = _whole(error, **kwargs)
        if str(_decode(stored, **kwargs)) == str(error):
            return stored
    return _whole(stand_in_for(error))


def _decode(stored: dict[str, Any], **kwargs: Any) -> BaseException:
    try:
        kind = loaded_class(stored["cls"], lambda found: issubclass(found, BaseException))
    except SerdeError:  # a library's errors are often imported only by the action that met them
        if "message" not in stored:
            raise
        return ErrorStandIn(stored["cls"].partition(":")[2].partition("@")[0], stored["message"])
    base, arguments = _built_in_base(kind), deserialize(stored["args"], **kwargs)
    error: BaseException = base.__new__(kind, *arguments)
    base.__init__(error, *arguments)
    set_attributes(error, {key: deserialize(one, **kwargs) for key, one in stored["value"].items()})
    return error


def encoder_for(kind: type) -> Encoder | None:
    return _encode if issubclass(kind, BaseException) else None


DECODERS = {"py.error": _decode}
