"""How a span names the type of a value that JSON lacks: `kind`, `kind(detail)`, `kind class`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

Types = dict[str, str]
"""By a pointer within a value, the type there. A place that is not listed is plain JSON."""

UNKNOWN = "unknown"
"""The kind of a value that cannot be rebuilt from what a span shows of it."""
STORED, FIELD = "stored", "field"
"""The kinds of a value that is shown as a checkpoint holds it, by its type or by its key."""

_PARTS = re.compile(r"(\w+)(?:\(([^)]*)\))?(?: (.*))?", re.DOTALL)


class TypeName(NamedTuple):
    kind: str
    detail: str = ""
    cls: str = ""

    def __str__(self) -> str:
        return self.kind + (self.detail and f"({self.detail})") + (self.cls and f" {self.cls}")

    @classmethod
    def parse(cls, text: str) -> TypeName:
        found = _PARTS.fullmatch(text)
        return cls(*found.groups("")) if found else cls(UNKNOWN, "", text)

    @property
    def short(self) -> str:
        """What a person calls it. It stays the same when a class is moved."""
        return re.split("[:.]", self.cls.partition("@")[0])[-1] or self.kind


def grouped(types: Mapping[str, str]) -> dict[str, list[str]]:
    """As it is exported: each type once, with its places."""
    places: dict[str, list[str]] = {}
    for pointer, name in types.items():
        places.setdefault(name, []).append(pointer)
    return places


def ungrouped(places: Mapping[str, list[str]]) -> Types:
    return {str(pointer): name for name, pointers in places.items() for pointer in pointers}
