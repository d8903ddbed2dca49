"""`serialize` and `deserialize`: they pass plain JSON through, and give the rest to its codec."""

from __future__ import annotations

import copy
import math
import re
from collections.abc import Callable, Collection, Iterable
from itertools import filterfalse
from typing import Any, TypeVar

from burr_core.errors import SerdeError
from burr_core.serde import registered
from burr_core.serde.codec import KEY
from burr_core.serde.flat_lists import cells_of, flat_copy, is_table, keys_of
from burr_core.serde.lookup import codec_for_tag
from burr_core.serde.registered import RegisteredCodec, UserSerializer, codec_for

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MAX_PLAIN_INT_BITS = 10_000  # Python refuses to parse an integer of over 4,300 digits.
_SURROGATE_PAIR = "[\ud800-\udbff][\udc00-\udfff]"  # JSON would read these two as one character.
_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
_SHORT_LIST = 4  # Walking a list of this length is quicker than checking whether it is flat.


def is_plain_text(value: Any) -> bool:
    """Return whether `value` is a text that comes back from JSON unchanged."""
    return type(value) is str and (value.isascii() or not _has_surrogate_pair(value))


def _has_surrogate_pair(text: str) -> bool:
    try:
        text.encode("utf-16")  # This refuses any surrogate, and is ten times as fast as a search.
    except UnicodeEncodeError:
        return re.search(_SURROGATE_PAIR, text) is not None
    return False


def _are_plain_texts(values: Iterable[Any]) -> bool:
    texts = list(values)
    if not {str}.issuperset(map(type, texts)):
        return False
    return not any(map(_has_surrogate_pair, filterfalse(str.isascii, texts)))


def is_plain_dict(keys: Collection[Any]) -> bool:
    """Return whether a dict with these keys is stored as a JSON object with the same keys."""
    return KEY not in keys and all(map(is_plain_text, keys))


def _copy_if_plain_json(items: list[Any]) -> list[Any] | None:
    """Return a copy of a list of dicts of texts, or of finite floats. Return None for others."""
    if is_table(items):
        keys = list(keys_of(items))
        # The types are checked first, since a subclass of `str` would pass for a key it equals.
        has_plain_keys = {str}.issuperset(map(type, keys)) and is_plain_dict(set(keys))
        if has_plain_keys and _are_plain_texts(cells_of(items)):
            return list(map(dict.copy, items))
    elif {float}.issuperset(map(type, items)) and all(map(math.isfinite, items)):
        return items.copy()
    return None


class Serializer:
    """The type of `serialize`: a function with which users can register their own types."""

    def __call__(self, value: Any, **kwargs: Any) -> Any:
        """Return `value` as JSON data from which `deserialize` makes an equal value.

        Args:
            value: The value to store.
            **kwargs: Options that are passed on to the registered serializers.

        Raises:
            SerdeError: The value holds something that would not come back as it is.
        """
        cls: type = type(value)
        if value is None or cls is bool or is_plain_text(value):
            return value
        if cls is int and value.bit_length() <= _MAX_PLAIN_INT_BITS:
            return value
        if cls is float and math.isfinite(value):
            return value
        if cls is list:
            copied = _copy_if_plain_json(value) if len(value) > _SHORT_LIST else None
            return copied or [self(item, **kwargs) for item in value]
        if cls is dict and is_plain_dict(value):
            return {key: self(item, **kwargs) for key, item in value.items()}
        return codec_for(cls).store(value, kwargs)

    def register(self, cls: Any, func: UserSerializer | None = None) -> Any:
        """Register a serializer for a type and its subclasses, as `singledispatch` does.

        Args:
            cls: The type.
            func: A function that takes a value and `**kwargs`, and returns JSON data. For the
                value to come back, that is a dict with a tag under `KEY`, and the tag has a
                function in `deserializer`. Leave `func` out to use this method as a decorator.
        """
        return registered.register(cls, func)

    def is_registered(self, kind: type) -> bool:
        """Return whether the user has registered a serializer that applies to this class."""
        return isinstance(codec_for(kind), RegisteredCodec)


class StringDispatch:
    """A table of functions that are looked up by a tag."""

    def __init__(self) -> None:
        self.func_map: dict[str, Callable[..., Any]] = {}

    def register(self, key: str) -> Callable[[_Function], _Function]:
        """Return a decorator that registers a function for the tag `key`."""

        def add(function: _Function) -> _Function:
            self.func_map[key] = function
            return function

        return add

    def call(self, key: str, *args: Any, **kwargs: Any) -> Any:
        """Call the function for the tag `key`. Raise a `SerdeError` if there is none."""
        if key not in self.func_map:
            raise SerdeError(
                f"nothing is registered for the tag {key!r}; "
                f"add it with @serde.deserializer.register({key!r})"
            )
        return self.func_map[key](*args, **kwargs)


class _Deserializer(StringDispatch):
    """Loads a tagged value by the user's function for its tag, or else by the built-in codec."""

    def call(self, key: str, *args: Any, **kwargs: Any) -> Any:
        codec = None if key in self.func_map else codec_for_tag(key)
        if codec is None:
            # The user's function may keep or edit the data, which a persister may have cached.
            return super().call(key, copy.deepcopy(args[0]), *args[1:], **kwargs)
        return codec.load(args[0], kwargs)


serialize = Serializer()
deserializer: StringDispatch = _Deserializer()


def deserialize(value: Any, **kwargs: Any) -> Any:
    """Return the value for which `serialize` gave this JSON data.

    The data is left as it is, and the value shares no list or dict with it.

    Args:
        value: The JSON data.
        **kwargs: Options that are passed on to the registered deserializers.

    Raises:
        SerdeError: A tag has no deserializer, or a class is not loaded or has changed too much.
    """
    if isinstance(value, list):
        copied = flat_copy(value, _JSON_SCALARS) if type(value) is list else None
        if copied and (type(copied[0]) is not dict or KEY not in set().union(*copied)):
            return copied
        return [deserialize(item, **kwargs) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get(KEY) is None:
        return {
            key: item if type(item) is str else deserialize(item, **kwargs)
            for key, item in value.items()
        }
    return deserializer.call(value[KEY], dict(value), **kwargs)
