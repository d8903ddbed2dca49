"""A codec that is put together from a few small functions. Most standard types use it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from burr_core.serde.codec import Codec, Convert, FindClass, Options, Shape, Stored, tagged
from burr_core.serde.dispatch import deserialize, serialize
from burr_core.serde.type_names import TypeName, unknown_type


@dataclass(eq=False)
class SimpleCodec(Codec):
    """The codec of one class, whose tag is `py.<class name>` and whose kind is the class name.

    An instance of a subclass is shown in the same way. It is neither stored nor rebuilt, because
    it may hold more than its base class does.
    """

    cls: Any
    to_stored: Convert
    """Turns a value into a simpler one, which is then stored by its own codec."""
    from_stored: Convert
    to_shown: Convert
    from_shown: Callable[..., Any]
    """Takes the shown form, and then the detail if the codec has `detail_of`."""
    detail_of: Callable[[Any], str | None] | None = None
    """Returns the detail for a value's type name, or None if the value cannot be rebuilt."""
    is_stored_form_readable: bool = True
    """False if people should be given the shown form of a stored value, as for a time span."""
    prefers_serializer: bool = False

    shape = Shape.SCALAR

    def __post_init__(self) -> None:
        self.exact_class = self.cls
        self.tags = (f"py.{self.cls.__name__}",)
        self.kinds = (self.cls.__name__,)

    def handles(self, cls: type) -> bool:
        return issubclass(cls, self.cls)

    def store(self, value: Any, options: Options) -> Any:
        if type(value) is not self.cls:
            return super().store(value, options)
        return tagged(self.tags[0], value=serialize(self.to_stored(value), **options))

    def load(self, stored: Stored, options: Options) -> Any:
        return self.from_stored(deserialize(stored["value"], **options))

    def plain(self, stored: Stored, as_plain: Convert) -> Any:
        if self.is_stored_form_readable:
            return super().plain(stored, as_plain)
        return self.show(self.load(stored, {}))

    def show(self, value: Any) -> Any:
        return self.to_shown(value)

    def type_name(self, value: Any) -> TypeName:
        if type(value) is not self.cls:
            return unknown_type(value)
        detail = "" if self.detail_of is None else self.detail_of(value)
        if detail is None:
            return unknown_type(value)
        return TypeName(self.kinds[0], detail)

    def type_identity(self, value: Any) -> Any:
        if self.detail_of is None or type(value) is not self.cls:
            return type(value)
        return type(value), self.detail_of(value)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        if self.detail_of is None:
            return self.from_shown(shown)
        return self.from_shown(shown, name.detail)


def text_codec(cls: Any, parse: Convert | None = None) -> SimpleCodec:
    """Return the codec of a class whose `str` is its whole value. By default `cls` parses that."""
    parse = parse or cls
    return SimpleCodec(cls, to_stored=str, from_stored=parse, to_shown=str, from_shown=parse)


def is_plain_subclass(cls: Any, base: Any) -> bool:
    """Return whether `cls` is `base`, or a subclass of it that has no `repr` of its own.

    A wrapper with its own `repr` may be there to mask a secret, so its contents are not shown.
    """
    return issubclass(cls, base) and cls.__repr__ is base.__repr__
