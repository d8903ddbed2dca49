"""What a shadow's mirror is made of, and how it is compared with the live values."""

from __future__ import annotations

from array import array
from operator import is_
from typing import TYPE_CHECKING, Any, Literal

from burr_core.serde.flat import cells_of, is_table, keys_of

if TYPE_CHECKING:
    from burr_core.state.diff import Shadow

OPAQUE: Any = object()
"""What a view returns for an object that it cannot look into."""


class Summary(str):
    """Text that a view gives in place of a value, or of a key, that it cannot give whole."""


LEAVES = frozenset({str, Summary, int, float, bool, type(None)})
TEXTS = frozenset({str, Summary})


class Number:
    """A number that equals no number of another type, unlike 1, 1.0 and True."""

    __slots__ = ("value",)

    def __init__(self, value: float) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return other is self.value or same_leaf(self.value, other)


class Viewed:
    """Any other object, mirrored through the view of it."""

    __slots__ = ("kind", "mirror", "shadow")

    def __init__(self, shadow: Shadow, mirror: Any, kind: type) -> None:
        self.shadow, self.mirror, self.kind = shadow, mirror, kind

    def is_like(self, other: object) -> bool:
        """A tuple that becomes a set has changed, though its view has not."""
        is_of_kind = type(other) is self.kind or self.shadow._view_names_types
        return is_of_kind and not self.shadow.is_plain(other)

    def __eq__(self, other: object) -> bool:
        return self.is_like(other) and self.shadow.same(self.mirror, self.shadow.view(other))


class Opaque:
    """Something not mirrored. It changes when it is replaced, resized or can be mirrored again."""

    __slots__ = ("length", "reason", "shadow", "value")

    def __init__(
        self,
        shadow: Shadow,
        value: Any,
        reason: Literal["object", "cycle", "too deep", "too large"],
    ) -> None:
        self.shadow, self.value, self.reason, self.length = shadow, value, reason, _length(value)

    def __eq__(self, other: object) -> bool:
        if other is not self.value or _length(other) != self.length:
            return False
        return self.reason != "object" or self.shadow.view(other) is OPAQUE


def _length(value: Any) -> int:
    return len(value) if type(value) in (list, dict, tuple, set) else 0


def same_leaf(known: Any, live: Any) -> bool:
    """Equal and of one type. NaN is the same as NaN, and 0.0 is not -0.0."""
    kind = type(known)
    return kind is type(live) and (repr(known) == repr(live) if kind is float else known == live)


def has_text_keys(value: dict[Any, Any]) -> bool:
    """Whether the dict can be a JSON object as it is."""
    return TEXTS.issuperset(map(type, value))


def equal(mirror: Any, live: Any) -> bool:
    """`==`, and False where that raises or gives no bool."""
    try:
        return (mirror == live) is True
    except Exception:  # an array's truth value, or a user's __eq__
        return False


def identical(mirror: Any, live: Any) -> bool:
    """Unlike `==`, this sees key order, subclasses and number types in lists and dicts."""
    kind = type(mirror)
    if kind is Viewed:
        return bool(mirror == live)
    if kind is not type(live):
        return False
    if kind is not dict and kind is not list:
        return mirror is live or same_leaf(mirror, live)
    if len(mirror) != len(live):
        return False
    if kind is dict:
        return _all_same([*mirror, *mirror.values()], [*live, *live.values()])
    if is_table(live) and is_table(mirror):
        return _same_rows(mirror, live)
    return _all_same(mirror, live)


def _same_rows(mirror: list[Any], live: list[Any]) -> bool:
    """All of them at once, at C speed."""
    cells = list(cells_of(live))
    if {str}.issuperset(map(type, cells)):  # then `==` misses only the keys' order and types
        has_same_cells = mirror == live
    else:
        has_same_lengths = list(map(len, mirror)) == list(map(len, live))
        has_same_cells = has_same_lengths and _all_same(list(cells_of(mirror)), cells)
    return has_same_cells and _all_same(list(keys_of(mirror)), list(keys_of(live)))


def _all_same(mirrors: list[Any], lives: list[Any]) -> bool:
    if all(map(is_, mirrors, lives)):
        return True
    # Equal values may be other objects, as after a load.
    if {str}.issuperset(map(type, lives)):
        return mirrors == lives
    are_floats = {float}.issuperset(map(type, lives)) and {float}.issuperset(map(type, mirrors))
    if are_floats and array("d", mirrors).tobytes() == array("d", lives).tobytes():
        return True
    return all(
        mirror is live or identical(mirror, live)
        for mirror, live in zip(mirrors, lives, strict=True)
    )
