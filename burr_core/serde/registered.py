"""The serializers that users register for their own types, and the codec that uses them."""

from __future__ import annotations

import contextlib
import copy
import functools
import zlib
from collections.abc import Callable
from typing import Any

from burr_core.serde.codec import KEY, Codec, Convert, CopyLevel, Options
from burr_core.serde.lookup import OPAQUE_CODEC, built_in_codec
from burr_core.serde.placeholders import MAX_NODES, OPAQUE, Summary
from burr_core.serde.private_fields import private_fields
from burr_core.serde.type_names import PRIVATE, STORED, UNKNOWN, TypeName, unknown_type

UserSerializer = Callable[..., Any]

PICKLE_TAG = "pickle"
_JSON_TYPES = (dict, list, str, int, float, bool, type(None))


@functools.singledispatch
def _serializers(value: Any, **kwargs: Any) -> Any:
    """Hold the registered serializers. Only its table is used, to look one up by class."""


_NO_SERIALIZER = _serializers.dispatch(object)


def register(cls: Any, serializer: UserSerializer | None = None) -> Any:
    """Register a serializer in any of the ways that `functools.singledispatch` allows."""
    if serializer is None and not hasattr(cls, "__code__"):  # This is the decorator's first call.
        _serializers.register(cls)  # This raises now if `cls` is not a class.
        return functools.partial(register, cls)
    registered = _serializers.register(cls, serializer)
    codec_for.cache_clear()
    return registered


@functools.lru_cache(maxsize=1024)
def codec_for(cls: type) -> Codec:
    """Return the codec for the instances of `cls`."""
    serializer = _serializers.dispatch(cls)
    if serializer is _NO_SERIALIZER:
        return built_in_codec(cls)
    return RegisteredCodec(serializer, built_in_codec(cls))


def as_json_data(value: Any) -> Any:
    """Return what a user's serializer gave, as it will be after a save and a load."""
    import json

    return json.loads(json.dumps(value, allow_nan=False))


def show_serialized(serializer: Convert, value: Any) -> Any:
    """Return what a user's serializer gives for `value` as its shown form, or `OPAQUE`."""
    try:
        data = serializer(value)
    except Exception:  # The serializer may need options that only the persister has.
        return OPAQUE
    if type(data) is dict and data.get(KEY) == PICKLE_TAG:  # Redaction cannot see into a pickle.
        checksum = zlib.crc32(str(data["value"]).encode())
        return Summary(f"<{type(value).__name__[:64]} pickled, crc32 {checksum:08x}>")
    return data if type(data) in _JSON_TYPES else OPAQUE


def serialized_type_name(value: Any, shown: Any) -> TypeName:
    """Name the type of a value that `show_serialized` showed. Only a tagged one can be loaded."""
    if type(shown) is dict and KEY in shown:
        return TypeName(STORED, "", type(value).__name__)
    return unknown_type(value)


class RegisteredCodec(Codec):
    """The codec of a class that has a serializer of the user's.

    The serializer stores the values. They are still shown by the built-in codec where that loses
    nothing, as with a date or a plain dataclass, because that form is easier to read.
    """

    def __init__(self, serializer: UserSerializer, built_in: Codec) -> None:
        self._serializer = serializer
        self._built_in = built_in
        self.shape = built_in.shape

    def store(self, value: Any, options: Options) -> Any:
        return as_json_data(self._serializer(value, **options))

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return self._built_in.parts(value)

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return level >= CopyLevel.RECORDS or self._built_in.is_copied(cls, level)

    def copy(self, value: Any, copy_item: Convert) -> Any:
        if self._built_in.is_copied(type(value), CopyLevel.RECORDS):
            return self._built_in.copy(value, copy_item)
        with contextlib.suppress(TypeError):  # A value that holds a lock or the like is shared.
            return copy.deepcopy(value)
        return value

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        if self._built_in.is_copied(type(copied), CopyLevel.RECORDS):
            self._built_in.copy_contents(copied, copy_item)

    def show(self, value: Any) -> Any:
        return self._show(self._built_in.show, value)

    def show_function(self, is_secret_name: Callable[[str], bool]) -> Convert:
        return functools.partial(self._show, self._built_in.show_function(is_secret_name))

    def type_name(self, value: Any) -> TypeName:
        serialized = self._serialized_to_show(value)
        if serialized is _USE_BUILT_IN:
            return self._built_in.type_name(value)
        return serialized_type_name(value, serialized)

    def type_identity(self, value: Any) -> object:
        return self._built_in.type_identity(value), self._needs_serializer(value)

    def _show(self, show_built_in: Convert, value: Any) -> Any:
        serialized = self._serialized_to_show(value)
        return show_built_in(value) if serialized is _USE_BUILT_IN else serialized

    def _serialized_to_show(self, value: Any) -> Any:
        if not self._needs_serializer(value):
            return _USE_BUILT_IN
        serialized = show_serialized(lambda item: self.store(item, {}), value)
        can_be_loaded = serialized_type_name(value, serialized).kind == STORED
        if can_be_loaded or self._built_in.prefers_serializer:
            return serialized
        return _USE_BUILT_IN

    def _needs_serializer(self, value: Any) -> bool:
        """Return whether the built-in codec's form would lack something that may be exported."""
        if self._built_in.prefers_serializer:
            return True
        name = self._built_in.type_name(value)
        if name == PRIVATE or private_fields(value.__class__):
            return False  # The serializer would reveal what the class keeps private.
        return name.kind == UNKNOWN or _has_object_without_codec(self._built_in.show(value))


_USE_BUILT_IN = object()


def _has_object_without_codec(shown: Any) -> bool:
    pending, seen = [shown], set()
    for item in pending:
        cls: type = type(item)
        if cls in (str, int, float, bool, type(None)) or id(item) in seen:
            continue
        seen.add(id(item))
        codec = codec_for(cls)
        if item is not OPAQUE and codec is OPAQUE_CODEC:
            return True
        if not isinstance(codec, RegisteredCodec) and len(pending) < MAX_NODES:
            inner = codec.show(item)
            if type(inner) in (list, dict):
                pending += inner if type(inner) is list else inner.values()
    return False
