"""The codecs of values that a checkpoint cannot hold, but that can be shown or copied.

Their classes are recognized by name or by their methods, so no library has to be imported.
"""

from __future__ import annotations

import re
from typing import Any

from burr_core.serde.codec import Codec, Convert, CopyLevel, FindClass, Shape
from burr_core.serde.codecs.keys import with_text_keys
from burr_core.serde.placeholders import HIDDEN_DEFAULT, NOT_SHOWN, HiddenDefault
from burr_core.serde.type_names import DEFAULT, TypeName

_URL_CLASS = re.compile(
    r"(pydantic|pydantic_core|httpx\d*|yarl|starlette|furl|hyperlink)\b.*\.\w*(URL|Url|furl)"
)


def _names_of_bases(cls: type) -> list[str]:
    return [f"{base.__module__}.{base.__name__}" for base in cls.__mro__]


class UrlCodec(Codec):
    """Shows the URL objects of HTTP libraries as text."""

    def handles(self, cls: type) -> bool:
        return any(map(_URL_CLASS.fullmatch, _names_of_bases(cls)))

    def show(self, value: Any) -> Any:
        return str(value)


class StateCodec(Codec):
    """Shows a `State` that is inside another value, as in an action's result."""

    shape = Shape.CONTAINER

    def handles(self, cls: type) -> bool:
        return "burr_core.state.base.State" in _names_of_bases(cls)

    def parts(self, value: Any) -> list[tuple[str, Any]]:
        return [(f"[{key!r:.40}]", item) for key, item in value.items()]

    def show(self, value: Any) -> Any:
        return with_text_keys(value.items())


class ArrayCodec(Codec):
    """Copies the arrays of any library. It shows none, since reading one may compute or load it."""

    shape = Shape.CONTAINER
    copy_level: CopyLevel | None = CopyLevel.RECORDS
    prefers_serializer = True

    def handles(self, cls: type) -> bool:
        return hasattr(cls, "__array__") and hasattr(cls, "copy")

    def copy(self, value: Any, copy_item: Convert) -> Any:
        copied = value.copy()
        if str(getattr(copied, "dtype", None)) == "object":
            # The array's own `copy` shares the objects in its cells. This is a view of the cells.
            cells = getattr(copied, "array", copied).reshape(-1)
            for index, cell in enumerate(cells):
                cells[index] = copy_item(cell)
        return copied


class HiddenDefaultCodec(Codec):
    """Shows the placeholder of a private field that has its default value."""

    exact_class = HiddenDefault
    kinds = (DEFAULT,)

    def show(self, value: Any) -> Any:
        return str.__str__(NOT_SHOWN)  # This is plain text, since a `Summary` would be a gap.

    def type_name(self, value: Any) -> TypeName:
        return TypeName(DEFAULT)

    def rebuild(self, shown: Any, name: TypeName, find_class: FindClass) -> Any:
        return HIDDEN_DEFAULT


CODECS = [HiddenDefaultCodec(), UrlCodec(), StateCodec(), ArrayCodec()]
