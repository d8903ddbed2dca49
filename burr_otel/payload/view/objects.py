"""Shows the objects that JSON cannot express, and names their types.

The view of an object is a JSON scalar, a list or a dict, such as the fields of a dataclass. It is
only one level deep: its items may be objects that need views of their own.

The codecs in `burr_core.serde` do the work. This module adds the serializers of other hosts (Apache
Burr), and makes sure that no fault in a user's class reaches the app.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from burr_core.serde.codec import Codec
from burr_core.serde.placeholders import OPAQUE, Summary
from burr_core.serde.registered import codec_for, serialized_type_name, show_serialized
from burr_core.serde.type_names import FIELD, TypeName, unknown_type
from burr_otel.payload.secrets.names import Grade, grade_of
from burr_otel.payload.view import serializers


def view(value: Any) -> Any:
    """Return a JSON scalar, a list or a dict with text keys that shows `value`, or `OPAQUE`."""
    cls: type = type(value)
    if cls is Summary:
        return value
    try:
        codec = codec_for(cls)
        serializer = _other_hosts_serializer(codec, cls)
        if serializer is not None:
            return show_serialized(serializer, value)
        return _show_function(codec)(value)
    except Exception:
        return OPAQUE


def view_in_full(value: Any) -> Any:
    """Return the `view` of `value`, with its full text in place of a summary where it has one.

    This is for values that no checkpoint holds, which can only be rebuilt from their spans.
    """
    shown = view(value)
    if type(shown) is not Summary or shown is value:
        return shown
    in_full = codec_for(value.__class__).show_in_full(value)
    return in_full if type(in_full) is str else shown


def type_name(value: Any) -> TypeName:
    """Return the name of the type from which `view(value)` was made."""
    cls: type = type(value)
    if cls is serializers.StoredField:
        return TypeName(FIELD)
    try:
        codec = codec_for(cls)
        if _other_hosts_serializer(codec, cls) is not None:
            return serialized_type_name(value, view(value))
        return codec.type_name(value)
    except Exception:
        return unknown_type(value)


def type_identity(value: Any) -> object:
    """Return something that changes when the diff has to name the type of `value` anew."""
    cls: type = type(value)
    try:
        return codec_for(cls).type_identity(value)
    except Exception:
        return cls


def is_named_by(name: TypeName, value: Any) -> bool:
    """Return whether `name`, which was recorded for an earlier version of `value`, still fits."""
    try:
        return codec_for(value.__class__).is_named_by(name, value) or name == type_name(value)
    except Exception:
        return name == type_name(value)


def _other_hosts_serializer(codec: Codec, cls: type) -> serializers.Serializer | None:
    return serializers.other_hosts_serializer(cls) if codec.prefers_serializer else None


@functools.lru_cache(maxsize=1024)
def _show_function(codec: Codec) -> Callable[[Any], Any]:
    """Return the codec's function for making views, told which names suggest a secret."""
    return codec.show_function(lambda name: grade_of(name, ()) >= Grade.LIKELY)
