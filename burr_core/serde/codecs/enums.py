"""The codec of the members of enums and flags."""

from __future__ import annotations

import enum
import functools
import operator
from typing import Any

from burr_core.errors import SerdeError
from burr_core.serde.class_names import class_name, class_name_for_spans, loaded_class
from burr_core.serde.codec import Codec, FindClass, Options, Shape, Stored, tagged
from burr_core.serde.type_names import TypeName


class EnumCodec(Codec):
    """Stores a member by its name, since `auto()` numbers the members anew when one is added."""

    tags = ("py.enum",)
    kinds = ("enum",)
    shape = Shape.SCALAR

    def handles(self, cls: type) -> bool:
        return issubclass(cls, enum.Enum)

    def store(self, value: Any, options: Options) -> Any:
        name = class_name(type(value))
        if not isinstance(value, enum.Flag):
            return tagged("py.enum", cls=name, value=value.name)
        stored = tagged("py.enum", cls=name, value=value.value)
        flag_names = _names_in(value)
        if flag_names is not None:
            stored["names"] = flag_names
        return stored

    def load(self, stored: Stored, options: Options) -> Any:
        cls = loaded_class(stored["cls"], self.handles)
        if not issubclass(cls, enum.Flag):
            return _member(cls, stored["value"], stored)
        if "names" not in stored:
            return cls(stored["value"])
        members = [_member(cls, name, stored) for name in stored["names"]]
        return functools.reduce(operator.or_, members, cls(0))

    def show(self, value: Any) -> Any:
        if type(value.value) in (str, int):
            return value.value
        return f"{type(value).__name__}.{value.name}"

    def type_name(self, value: Any) -> TypeName:
        return TypeName("enum", "", class_name_for_spans(value.__class__))

    def type_identity(self, value: Any) -> Any:
        return type(value)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        cls = find_class(name, self.handles)
        for member in cls:
            if self.show(member) == shown:
                return member
        if type(shown) is str and shown.lstrip("-").isdecimal():  # A dict's key is shown as text.
            return cls(int(shown))
        return cls(shown)


def _names_in(flags: enum.Flag) -> list[str] | None:
    """Return the names of the members that make up `flags`, or None if some bit has no name."""
    members = type(flags).__members__
    bits_by_name = {name: member.value for name, member in members.items() if member in flags}
    if functools.reduce(operator.or_, bits_by_name.values(), 0) != flags.value:
        return None
    single_bits = [name for name, bits in bits_by_name.items() if bits.bit_count() == 1]
    return single_bits if len(single_bits) >= flags.value.bit_count() else list(bits_by_name)


def _member(cls: Any, name: str, stored: Stored) -> Any:
    if name not in cls.__members__:
        raise SerdeError(f"{stored['cls']} has no member {name!r}; add it as an alias")
    return cls[name]


CODECS = [EnumCodec()]
