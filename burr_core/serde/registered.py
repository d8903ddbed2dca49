"""The serializers that users register for their own types, and the codec that uses them."""

from __future__ import annotations

import contextlib
import copy
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from burr_core.serde.codec import KEY, Codec, Convert, CopyLevel, Options, Shape
from burr_core.serde.lookup import OPAQUE_CODEC, built_in_codec
from burr_core.serde.placeholders import OPAQUE, Summary
from burr_core.serde.type_names import STORED, UNKNOWN, TypeName, unknown_type

UserSerializer = Callable[..., Any]

PICKLE_TAG = "pickle"
_JSON_SCALARS = (str, int, float, bool, type(None))
_JSON_TYPES = (dict, list, *_JSON_SCALARS)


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
    """Return what a user's serializer gives for `value` as its shown form, or `OPAQUE`.

    A serializer is written for checkpoints, and hides nothing. So its output is not shown if
    `value` has a private part.
    """
    try:
        data = serializer(value)
        is_private = _has_private_part(value)
    except Exception:  # The serializer may need options that only the persister has.
        return OPAQUE
    if type(data) is dict and data.get(KEY) == PICKLE_TAG:  # Redaction cannot see into a pickle.
        checksum = zlib.crc32(str(data["value"]).encode())
        return Summary(f"<{type(value).__name__[:64]} pickled, crc32 {checksum:08x}>")
    if type(data) not in _JSON_TYPES or is_private:
        return OPAQUE
    return data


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

    def contents(self, value: Any) -> list[Any] | None:
        return None  # The user's serializer may look at anything.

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

    def is_named_by(self, name: TypeName, value: Any) -> bool:
        if name.kind == STORED:
            return super().is_named_by(name, value)
        return self._built_in.is_named_by(name, value)

    def _show(self, show_built_in: Convert, value: Any) -> Any:
        serialized = self._serialized_to_show(value)
        return show_built_in(value) if serialized is _USE_BUILT_IN else serialized

    def _serialized_to_show(self, value: Any) -> Any:
        if not self._needs_serializer(value):
            return _USE_BUILT_IN
        serialized = show_serialized(lambda item: self.store(item, {}), value)
        can_be_loaded = serialized_type_name(value, serialized).kind == STORED
        if can_be_loaded:
            return serialized
        is_withheld = serialized is OPAQUE and _has_private_part(value)
        if self._built_in.prefers_serializer and not is_withheld:
            return serialized
        return _USE_BUILT_IN

    def _needs_serializer(self, value: Any) -> bool:
        """Return whether the built-in codec's form would lack something of `value`."""
        if self._built_in.prefers_serializer:
            return True
        if self._built_in.type_name(value).kind == UNKNOWN:
            return True
        return any(map(_is_object_without_codec, _objects_in(value)))


_USE_BUILT_IN = object()


def _objects_in(value: Any) -> Iterator[Any]:
    """Yield `value` and the objects in it, except JSON scalars, as the built-in codecs see them."""
    pending, seen = [value], set()
    for item in pending:
        cls: type = type(item)
        if cls in _JSON_SCALARS or id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        codec = built_in_codec(cls)
        shown = codec.show(item)
        if type(shown) in (list, dict):
            pending += shown if type(shown) is list else shown.values()
        if codec.shape is Shape.RECORD:  # A record may have attributes besides its fields.
            pending += [part for _, part in codec.parts(item)]


def _is_object_without_codec(item: Any) -> bool:
    return codec_for(item.__class__) is OPAQUE_CODEC


def _has_private_part(value: Any) -> bool:
    """Return whether `value`, or anything inside it, keeps a part of itself out of spans."""
    return any(built_in_codec(item.__class__).has_private_part(item) for item in _objects_in(value))
