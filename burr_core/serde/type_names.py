"""The names by which a span says what type a value had before it became plain JSON."""

from __future__ import annotations

import re
from typing import NamedTuple

UNKNOWN = "unknown"
"""The kind of a value that cannot be rebuilt from what is shown of it."""
STORED = "stored"
"""The kind of a value that is shown as the serializer of its type gave it."""
FIELD = "field"
"""The kind of a value that is shown as the serializer of its state key gave it."""
DEFAULT = "default"
"""The kind of a private field that has its default value. The value is not shown."""

_KIND_DETAIL_AND_CLASS = re.compile(r"(\w+)(?:\(([^)]*)\))?(?: (.*))?", re.DOTALL)


class TypeName(NamedTuple):
    """The name of a type, written as in `Decimal`, `deque(3)` or `enum shop:Colour`.

    Names are exported without redaction, so they never hold any part of the value.
    """

    kind: str
    """The word that selects the codec."""
    detail: str = ""
    """Whatever else the codec needs, such as a time zone. It has no closing bracket."""
    cls: str = ""
    """The class, if the kind covers several. For `UNKNOWN` it may name a cause instead."""

    def __str__(self) -> str:
        text = self.kind
        if self.detail:
            text += f"({self.detail})"
        if self.cls:
            text += f" {self.cls}"
        return text

    @classmethod
    def parse(cls, text: str) -> TypeName:
        """Return the name that `text` spells. Text in any other form gives an unknown type."""
        match = _KIND_DETAIL_AND_CLASS.fullmatch(text)
        if match is None:
            return cls(UNKNOWN, "", text)
        return cls(*match.groups(""))

    @property
    def short(self) -> str:
        """The name that a person would use. It stays the same when a class is moved."""
        qualified_name = self.cls.partition("@")[0]
        return re.split("[:.]", qualified_name)[-1] or self.kind


PRIVATE = TypeName(UNKNOWN, "", "private")
"""The name of a value that cannot be rebuilt because its class keeps a part of it private."""


def unknown_type(value: object) -> TypeName:
    """Return the name which says that `value` cannot be rebuilt."""
    return TypeName(UNKNOWN, "", type(value).__name__[:64])
