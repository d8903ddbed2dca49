"""Takes apart and makes instances of subclasses of the built-in types, past any override."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from burr_core.serde.attributes import data_of, set_attributes

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_READERS: dict[type, Callable[[Any], Any]] = {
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


def _is_written_in_python(kind: type) -> bool:
    is_heap_type = kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return is_heap_type and not hasattr(kind, "n_sequence_fields")  # as `os.stat_result` has


@functools.lru_cache(maxsize=1024)
def base_of(kind: type) -> Any:
    """The built-in type that a Python class extends. None if an instance may hold more."""
    native = [base for base in kind.__mro__[:-1] if not _is_written_in_python(base)]
    native = [base for base in native if base.__module__ != "typing"]  # Generic holds nothing
    return native[0] if native and native[0] in _READERS and native[0] is not kind else None


def parts_of(value: Any) -> tuple[Any, dict[str, Any] | None]:
    """Its content and its attributes. None for a dict whose keys are its attributes."""
    kind: type = type(value)
    is_own_dict = getattr(value, "__dict__", None) is value
    return _READERS[base_of(kind)](value), None if is_own_dict else data_of(value)


def from_parts(kind: type, content: Any, attributes: dict[str, Any] | None) -> Any:
    """The reverse of `parts_of`."""
    instance = base_of(kind).__new__(kind, content)
    refill(instance, content, attributes)
    return instance


def refill(instance: Any, content: Any, attributes: dict[str, Any] | None) -> None:
    """Give an instance these parts. An immutable one has its content already."""
    kind: type = type(instance)
    base = base_of(kind)
    if issubclass(base, dict):
        for key, item in content.items():
            base.__setitem__(instance, key, item)
    elif base in (list, set):
        base.__init__(instance, content)
    if attributes is None:
        object.__setattr__(instance, "__dict__", instance)
    set_attributes(instance, attributes or {})
