"""The one table of what kind of thing a value is, for copying, storing and showing it."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, Literal

__all__ = ["Kind", "field_names", "kind_of"]

Kind = Literal[
    "none", "enum", "text", "int", "float", "bytes", "time", "scalar",
    "mapping", "list", "tuple", "named tuple", "deque", "set",
    "namespace", "dataclass", "record", "model", "array", "error", "object",
]  # fmt: skip

# By name, so that no module has to be imported. A class has the kind of the first entry that is
# among its bases.
_BY_BASE: dict[Kind, str] = {
    "none": "builtins.NoneType",
    "enum": "enum.Enum",
    "text": "builtins.str",
    "int": "builtins.int",
    "float": "builtins.float",
    "bytes": "builtins.bytes builtins.bytearray",
    "time": "datetime.date datetime.time",
    "scalar": "builtins.complex builtins.range datetime.timedelta decimal.Decimal "
    "fractions.Fraction pathlib.PurePath uuid.UUID",
    "mapping": "builtins.dict builtins.mappingproxy burr_core.State",
    "list": "builtins.list",
    "tuple": "builtins.tuple",
    "deque": "collections.deque",
    "set": "builtins.set builtins.frozenset",
    "namespace": "types.SimpleNamespace",
}


@functools.lru_cache(maxsize=1024)
def kind_of(cls: type) -> Kind:
    """The kind of a class's instances.

    A `scalar` is one whose `str` is its whole value, and a `record` is of attrs or msgspec.
    """
    bases = {f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__}
    for kind, names in _BY_BASE.items():
        if not bases.isdisjoint(names.split()):
            return "named tuple" if kind == "tuple" and hasattr(cls, "_fields") else kind
    if hasattr(cls, "__dataclass_fields__"):
        return "dataclass"
    if hasattr(cls, "__pydantic_fields__"):
        return "model"
    if hasattr(cls, "__attrs_attrs__") or hasattr(cls, "__struct_fields__"):
        return "record"
    if hasattr(cls, "__array__") and hasattr(cls, "copy"):
        return "array"
    return "error" if issubclass(cls, BaseException) else "object"


def has_fields(cls: type) -> bool:
    """Whether it is a record of any library, even if its kind is that of a container it extends."""
    return hasattr(cls, "__dataclass_fields__") or kind_of(cls) in ("model", "record", "namespace")


def field_names(cls: Any) -> list[str]:
    """The fields of a `dataclass` or of a `record`, in order."""
    if hasattr(cls, "__struct_fields__"):
        return list(cls.__struct_fields__)
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__
    return [field.name for field in fields]
