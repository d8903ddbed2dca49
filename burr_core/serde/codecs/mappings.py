"""The codecs of dicts and of the standard library's other mappings.

A dict with text keys is plain JSON. Any other mapping is stored as a list of pairs.
"""

from __future__ import annotations

from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from collections.abc import Iterable
from types import MappingProxyType
from typing import Any

from burr_core.errors import SerdeError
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
from burr_core.serde.codecs.keys import key_types, with_original_keys, with_text_keys
from burr_core.serde.codecs.simple import is_plain_subclass
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.placeholders import MAX_NODES, OPAQUE
from burr_core.serde.type_names import TypeName, unknown_type

_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, str, Counter, deque)}
_IMMUTABLE = frozenset({str, int, float, bool, type(None), bytes})


class MappingCodec(Codec):
    """The codec of one class of mapping. The other codecs here adapt it."""

    shape = Shape.CONTAINER

    def __init__(self, cls: Any) -> None:
        self.exact_class = self.cls = cls
        self.tags = (f"py.{cls.__name__}",)
        self.kinds = (cls.__name__,)

    def handles(self, cls: type) -> bool:
        return issubclass(cls, self.cls)

    def entries(self, mapping: Any) -> Iterable[tuple[Any, Any]]:
        """Return the keys and values. No method that a subclass overrides is called."""
        return self.cls.items(mapping)  # type: ignore[no-any-return]

    def to_stored(self, mapping: Any) -> Any:
        """Return the simpler value that is stored for the mapping."""
        return [[key, item] for key, item in self.entries(mapping)]

    def from_stored(self, simpler: Any) -> Any:
        """Return the mapping for which `to_stored` gave this value."""
        return self.cls(dict(simpler))

    def store(self, value: Any, options: Options) -> Any:
        if type(value) is not self.cls:
            return super().store(value, options)
        return tagged(self.tags[0], value=serialize(self.to_stored(value), **options))

    def load(self, stored: Stored, options: Options) -> Any:
        return self.from_stored(deserialize(stored["value"], **options))

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        entries = as_plain(stored["value"])
        return entries if type(entries) is dict else _plain_dict(entries)

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        entries = list(self.entries(value))
        keys = [(f" (the key {key!r:.40})", key) for key, _ in entries]
        return keys + [(f"[{key!r:.40}]", item) for key, item in entries]

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return cls is self.cls

    def copy(self, value: Any, copy_item: Convert) -> Any:
        return value.copy()

    def copy_contents(self, copied: Any, copy_item: Convert) -> None:
        for key, item in list(copied.items()):
            if type(item) not in _IMMUTABLE:
                copied[key] = copy_item(item)

    def show(self, value: Any) -> Any:
        return OPAQUE if len(value) > MAX_NODES else with_text_keys(self.entries(value))

    def type_name(self, value: Any) -> TypeName:
        types = key_types(value) if type(value) is self.cls else None
        return unknown_type(value) if types is None else TypeName(self.kinds[0], types)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        return self.cls(with_original_keys(shown, name.detail, find_class))


def _plain_dict(pairs: list[Any]) -> dict[str, Any]:
    plain: dict[str, Any] = {}
    for key, item in pairs:
        name = str(key)
        while name in plain:  # Two keys can have the same text, as 1 and "1" do.
            name += "*"
        plain[name] = item
    return plain


class DefaultDictCodec(MappingCodec):
    """The codec of a `defaultdict` whose factory is a built-in type, or that has none."""

    def to_stored(self, mapping: Any) -> Any:
        factory_name = _factory_name(mapping)
        if factory_name is None:
            raise SerdeError(f"a defaultdict's factory must be one of {', '.join(_FACTORIES)}")
        return [factory_name or None, super().to_stored(mapping)]

    def from_stored(self, simpler: Any) -> Any:
        factory_name, pairs = simpler
        return defaultdict(_FACTORIES[factory_name] if factory_name else None, pairs)

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        return _plain_dict(as_plain(stored["value"][1]))

    def type_name(self, value: Any) -> TypeName:
        name, factory_name = super().type_name(value), _factory_name(value)
        if name.kind not in self.kinds or factory_name is None:
            return unknown_type(value)
        return name._replace(detail=f"{name.detail},{factory_name}")

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        types, _, factory_name = name.detail.partition(",")
        return self.from_stored([factory_name, with_original_keys(shown, types, find_class)])


def _factory_name(mapping: defaultdict[Any, Any]) -> str | None:
    """Return the name of the factory, "" if there is none, or None if it cannot be stored."""
    factory = mapping.default_factory
    if factory is None:
        return ""
    return factory.__name__ if factory in _FACTORIES.values() else None


class MappingProxyCodec(MappingCodec):
    """The codec of a read-only view of a mapping. It is stored as a dict, and never copied."""

    def to_stored(self, mapping: Any) -> Any:
        return dict(mapping)

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return False


class UserDictCodec(MappingCodec):
    """The codec of a `UserDict`, which keeps its entries in the dict `data`."""

    shape = Shape.OBJECT
    prefers_serializer = True

    def handles(self, cls: type) -> bool:
        return is_plain_subclass(cls, UserDict)

    def entries(self, mapping: Any) -> Iterable[tuple[Any, Any]]:
        return dict.items(mapping.data)

    def to_stored(self, mapping: Any) -> Any:
        return mapping.data

    def is_copied(self, cls: type, level: CopyLevel) -> bool:
        return cls is UserDict and level >= CopyLevel.STORED


# A subclass is shown by the first codec that handles it, so `dict` comes after its subclasses.
CODECS = [
    MappingCodec(OrderedDict),
    MappingCodec(Counter),
    DefaultDictCodec(defaultdict),
    MappingCodec(dict),
    MappingProxyCodec(MappingProxyType),
    UserDictCodec(UserDict),
]
