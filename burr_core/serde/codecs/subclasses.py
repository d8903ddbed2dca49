"""The codec of users' subclasses of `str`, `int`, `list`, `dict` and the other built-in types.

An instance has two parts: its *content*, which is a value of the built-in type, and its attributes.
Both are read and set through the built-in type, so no method of the subclass runs.
"""

from __future__ import annotations

import ast
import functools
from collections import OrderedDict
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.attributes import data_attributes_of, set_attributes
from burr_core.serde.class_names import class_name, class_name_for_spans, loaded_class
from burr_core.serde.codec import (
    Codec,
    Convert,
    CopyLevel,
    FindClass,
    Options,
    Shape,
    Stored,
    tagged,
)
from burr_core.serde.codecs.keys import key_types, with_original_keys
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.lookup import built_in_codec
from burr_core.serde.type_names import TypeName, unknown_type

# These are two of the flags in a class's `__flags__`.
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8

_CONTENT_READERS: dict[type, Convert] = {
    str: str.__str__,
    int: int.__int__,
    float: float.__float__,
    bytes: lambda value: bytes(memoryview(value)),
    tuple: lambda value: list(tuple.__iter__(value)),
    frozenset: lambda value: set(frozenset.__iter__(value)),
    list: list.copy,
    set: lambda value: set(set.__iter__(value)),
    dict: lambda value: dict(dict.items(value)),
    OrderedDict: lambda value: dict(OrderedDict.items(value)),
}

_KEYS_ARE_ATTRIBUTES = "attributes"
"""The end of the detail for a dict that is its own `__dict__`, so that `d.x` is `d["x"]`."""


def _is_written_in_python(cls: type) -> bool:
    is_heap_type = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_heap_type and not hasattr(cls, "n_sequence_fields")  # `os.stat_result` has those.


@functools.lru_cache(maxsize=1024)
def _base_of(cls: type) -> Any:
    """Return the built-in type that a class extends, or None if its instances may hold more."""
    for base in cls.__mro__[:-1]:
        if not _is_written_in_python(base) and base.__module__ != "typing":  # Generic is empty.
            return base if base in _CONTENT_READERS and base is not cls else None
    return None


def _content_of(value: Any) -> Any:
    cls: type = type(value)
    return _CONTENT_READERS[_base_of(cls)](value)


def _attributes_of(value: Any) -> dict[str, Any] | None:
    """Return an instance's attributes, or None for a dict that is its own `__dict__`."""
    if getattr(value, "__dict__", None) is value:
        return None
    return data_attributes_of(value)


def _make_instance(cls: type, content: Any, attributes: dict[str, Any] | None) -> Any:
    instance = _base_of(cls).__new__(cls, content)
    _fill_instance(instance, content, attributes)
    return instance


def _fill_instance(instance: Any, content: Any, attributes: dict[str, Any] | None) -> None:
    """Give an instance these parts. An immutable one got its content when it was made."""
    cls: type = type(instance)
    base = _base_of(cls)
    if issubclass(base, dict):
        for key, item in content.items():
            base.__setitem__(instance, key, item)
    elif base in (list, set):
        base.__init__(instance, content)
    if attributes is None:
        object.__setattr__(instance, "__dict__", instance)
    else:
        set_attributes(instance, attributes)


class SubclassCodec(Codec):
    """Stores the content and the attributes, and shows the content alone.

    So an instance can be rebuilt from a span only if it has no attributes.
    """

    tags = ("py.subclass",)
    kinds = ("subclass",)
    shape = Shape.CONTAINER

    def handles(self, cls: type) -> bool:
        has_codec_of_its_own = issubclass(cls, tuple) and hasattr(cls, "_fields")
        return _base_of(cls) is not None and not has_codec_of_its_own

    def _is_expected(self, cls: type) -> bool:
        return built_in_codec(cls) is self

    def store(self, value: Any, options: Options) -> Any:
        parts = serialize([_content_of(value), _attributes_of(value)], **options)
        return tagged("py.subclass", cls=class_name(type(value)), value=parts)

    def load(self, stored: Stored, options: Options) -> Any:
        cls = loaded_class(stored["cls"], self._is_expected)
        content, attributes = deserialize(stored["value"], **options)
        instance = _make_instance(cls, content, attributes)
        if type(content) is not type(_content_of(instance)):
            raise SerdeError(f"{stored['cls']} extends another type than it did at the save")
        return instance

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return as_plain(stored["value"][0])

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        content = _content_of(value)
        attributes = _attributes_of(value) or {}
        parts = built_in_codec(content.__class__).parts(content)
        return parts + [(f".{name}", item) for name, item in attributes.items()]

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        if hasattr(cls, "__dataclass_fields__"):
            return level >= CopyLevel.RECORDS
        return level >= CopyLevel.STORED and issubclass(cls, list | dict | set)

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return _make_instance(type(value), _content_of(value), _attributes_of(value))

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        def with_copied_items(part: Any) -> Any:
            if type(part) is dict:
                return {key: copy_item(item) for key, item in part.items()}
            return [copy_item(item) for item in part] if type(part) is list else part

        parts = _content_of(copied), _attributes_of(copied)
        _fill_instance(copied, *map(with_copied_items, parts))

    def show(self, value: Any) -> Any:
        content = _content_of(value)
        return built_in_codec(content.__class__).show(content)

    def show_in_full(self, value: Any) -> Any:
        content = _content_of(value)
        return built_in_codec(content.__class__).show_in_full(content)

    def type_name(self, value: Any) -> TypeName:
        """Name the base type in the detail, and for a dict the types of its keys too."""
        cls: type = type(value)
        attributes = _attributes_of(value)
        details = [_base_of(cls).__name__]
        if isinstance(value, dict):
            details.append(key_types(dict.keys(value)))
        if attributes is None:
            details.append(_KEYS_ARE_ATTRIBUTES)
        if attributes or None in details:
            return unknown_type(value)
        return TypeName("subclass", ",".join(details), class_name_for_spans(cls))

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        cls = find_class(name, self._is_expected)
        base = _base_of(cls)
        base_name, *details = name.detail.split(",")
        if base.__name__ != base_name:
            raise SerdeError(f"{name.cls} extends another type than it did when it was recorded")
        if issubclass(base, dict):
            content = with_original_keys(shown, details[0], find_class)
        else:
            content = ast.literal_eval(shown) if base is bytes else shown
        return _make_instance(cls, content, None if _KEYS_ARE_ATTRIBUTES in details else {})


CODECS = [SubclassCodec()]
