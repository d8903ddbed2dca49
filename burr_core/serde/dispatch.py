"""Finds the serializer for a type and the deserializer for a tag."""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Callable, Iterable
from itertools import filterfalse
from typing import Any, TypeVar

from burr_core.errors import SerdeError
from burr_core.serde.flat import cells_of, flat_copy, is_table, keys_of

KEY = "__burr_serde__"

Encoder = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Codecs load on first need, so that importing the runtime imports no library. A stored tag can
# only pick among these modules: `<name>` or `<name>.<anything>` or `<name>_<anything>`.
_BUILT_IN = ("burr_core.serde.stdlib", "burr_core.serde.exceptions", "burr_core.serde.classes")
_BY_PACKAGE = {
    "langchain_core": "burr_core.integrations.serde.langchain",
    "pydantic": "burr_core.integrations.serde.pydantic",
    "pandas": "burr_core.integrations.serde.pandas",
    "numpy": "burr_core.integrations.serde.numpy",
}
_PACKAGE_BY_TAG = {"lc": "langchain_core"}

_MAX_PLAIN_INT_BITS = 10_000  # Python refuses to parse integers of over 4,300 digits
_SPLIT_PAIR = "[\ud800-\udbff][\udc00-\udfff]"  # JSON would read it as one character
_JSON_LEAVES = frozenset({str, int, float, bool, type(None)})
_FEW = 4  # items; a shorter list is walked sooner than its shape is found


def is_plain_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or not _has_split_pair(value))


def _has_split_pair(text: str) -> bool:
    try:
        text.encode("utf-16")  # refuses any surrogate, ten times as fast as a search finds none
    except UnicodeEncodeError:
        return re.search(_SPLIT_PAIR, text) is not None
    return False


def _are_plain_texts(values: Iterable[Any]) -> bool:
    texts = list(values)
    return {str}.issuperset(map(type, texts)) and not any(
        map(_has_split_pair, filterfalse(str.isascii, texts))
    )


def is_plain_dict(value: dict[Any, Any]) -> bool:
    """Whether the dict is stored as a JSON object with the same keys."""
    return KEY not in value and all(map(is_plain_text, value))


def _as_stored(items: list[Any]) -> list[Any] | None:
    """A copy of a chat history or of an embedding that JSON holds as it is. Else None."""
    if is_table(items):
        keys = list(keys_of(items))
        is_plain = _are_plain_texts(cells_of(items)) and _are_plain_texts(keys) and KEY not in keys
        return list(map(dict.copy, items)) if is_plain else None
    if {float}.issuperset(map(type, items)) and all(map(math.isfinite, items)):
        return items.copy()
    return None


def tagged(tag: str, **parts: Any) -> dict[str, Any]:
    return {KEY: tag, **parts}


def as_json_data(value: Any) -> Any:
    """What a user's serializer returned, as it will be read back."""
    import json

    return json.loads(json.dumps(value, allow_nan=False))


class Serializer:
    """`serialize(value)`, with `serialize.register(type)` for the user's own types."""

    def __init__(self) -> None:
        self._registered = functools.singledispatch(self._built_in)
        self._unregistered = self._registered.dispatch(object)

    def __call__(self, value: Any, **kwargs: Any) -> Any:
        kind = type(value)
        if value is None or kind is bool or is_plain_text(value):
            return value
        if kind is int and value.bit_length() <= _MAX_PLAIN_INT_BITS:
            return value
        if kind is float and math.isfinite(value):
            return value
        if kind is list:
            flat = _as_stored(value) if len(value) > _FEW else None
            return flat or [self(item, **kwargs) for item in value]
        if kind is dict and is_plain_dict(value):
            return {key: self(item, **kwargs) for key, item in value.items()}
        encode = self._registered.dispatch(kind)
        encoded = encode(value, **kwargs)
        return encoded if encode is self._unregistered else as_json_data(encoded)

    def register(self, cls: Any, func: Encoder | None = None) -> Any:
        """Register a serializer for a type and its subclasses, as `singledispatch` does."""
        return self._registered.register(cls, func)

    def is_registered(self, kind: type) -> bool:
        return self._registered.dispatch(kind) is not self._unregistered

    @staticmethod
    def _built_in(value: Any, **kwargs: Any) -> Any:
        kind: type = type(value)
        return _encoder_for(kind)(value, **kwargs)


@functools.lru_cache(maxsize=1024)
def _encoder_for(kind: type) -> Encoder:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    libraries = [module for package, module in _BY_PACKAGE.items() if package in packages]
    for module in (*libraries, *_BUILT_IN):
        encode: Encoder | None = importlib.import_module(module).encoder_for(kind)
        if encode is not None:
            return encode
    raise SerdeError(f"{kind.__module__}.{kind.__qualname__} has no serializer")


class StringDispatch:
    """Functions looked up by a tag."""

    def __init__(self) -> None:
        self.func_map: dict[str, Callable[..., Any]] = {}

    def register(self, key: str) -> Callable[[_Function], _Function]:
        """A decorator that makes a function the one for this tag."""

        def add(function: _Function) -> _Function:
            self.func_map[key] = function
            return function

        return add

    def call(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return (self.func_map.get(key) or self._fallback(key))(*args, **kwargs)

    def _fallback(self, key: str) -> Callable[..., Any]:
        raise SerdeError(
            f"nothing is registered for the tag {key!r}; "
            f"add it with @serde.deserializer.register({key!r})"
        )


class _Deserializer(StringDispatch):
    """The user's tags first, then ours."""

    def _fallback(self, key: str) -> Callable[..., Any]:
        return _decoder_for(key) or super()._fallback(key)


@functools.lru_cache(maxsize=1024)
def _decoder_for(tag: str) -> Callable[..., Any] | None:
    prefix = re.split("[._]", tag)[0]
    library = _BY_PACKAGE.get(_PACKAGE_BY_TAG.get(prefix, prefix))
    for module in (library,) if library else _BUILT_IN:
        decode: Callable[..., Any] | None = importlib.import_module(module).DECODERS.get(tag)
        if decode is not None:
            return decode
    return None


serialize = Serializer()
deserializer: StringDispatch = _Deserializer()


def deserialize(value: Any, **kwargs: Any) -> Any:
    """The value that `serialize` gave this JSON data for."""
    if isinstance(value, list):
        flat = flat_copy(value, _JSON_LEAVES) if type(value) is list else None
        if flat is not None and not (is_table(flat) and KEY in keys_of(flat)):
            return flat
        return [deserialize(item, **kwargs) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(KEY) is None:
        return {
            key: item if type(item) is str else deserialize(item, **kwargs)
            for key, item in value.items()
        }
    return deserializer.call(value[KEY], dict(value), **kwargs)
