"""The parts that a mirror is made of, and the functions that compare a mirror with live values.

A mirror is a private copy of a state: its own lists and dicts, around the same strings. Whatever
else is in it defines `==` so that one comparison, at C speed, says whether anything has changed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from burr_core.serde.flat_lists import cells_of, is_table, keys_of
from burr_core.serde.placeholders import OPAQUE, Summary
from burr_core.state.comparison import same_scalar

SCALARS = frozenset({str, Summary, int, float, bool, type(None)})
TEXTS = frozenset({str, Summary})

_CONTAINERS = frozenset({list, dict})


@dataclass(slots=True)
class Viewer:
    """The functions through which a mirror sees the objects that are not plain JSON."""

    view: Callable[[Any], Any]
    """Turns such an object into a scalar, a list or a plain dict, or else returns `OPAQUE`."""
    type_identity: Callable[[Any], object]
    """Returns something that differs between two objects whose types count as different."""
    type_name: Callable[[Any], Any]
    """Returns what the mirror remembers of an object's type for its readers."""


class Number:
    """A number in a mirror. It equals no number of another type, whereas 1 == 1.0 == True."""

    __slots__ = ("value",)

    def __init__(self, value: float) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return other is self.value or same_scalar(self.value, other)


class Viewed:
    """An object in a mirror, such as a tuple or a model. It holds the mirror of its view."""

    __slots__ = ("mirror", "type_identity", "type_name", "viewer")

    def __init__(self, viewer: Viewer, mirror: Any, value: Any) -> None:
        self.viewer = viewer
        self.mirror = mirror
        self.type_identity = viewer.type_identity(value)
        self.type_name = viewer.type_name(value)

    def has_same_type(self, other: object) -> bool:
        """Return False if the type has changed, as when a tuple becomes a set of the same items."""
        return not is_plain(other) and self.viewer.type_identity(other) == self.type_identity

    def __eq__(self, other: object) -> bool:
        return self.has_same_type(other) and equal_in_order(self.mirror, self.viewer.view(other))


class Opaque:
    """A value that is not mirrored, with the reason.

    It counts as changed only when it is replaced or resized, or when it can be viewed after all.
    """

    __slots__ = ("length", "reason", "value", "viewer")

    def __init__(
        self,
        viewer: Viewer,
        value: Any,
        reason: Literal["object", "cycle", "too deep", "too large"],
    ) -> None:
        self.viewer = viewer
        self.value = value
        self.reason = reason
        self.length = _length(value)

    def __eq__(self, other: object) -> bool:
        if other is not self.value or _length(other) != self.length:
            return False
        return self.reason != "object" or self.viewer.view(other) is OPAQUE


def _length(value: Any) -> int:
    return len(value) if type(value) in (list, dict, tuple, set) else 0


def has_text_keys(value: dict[Any, Any]) -> bool:
    """Return whether a dict can be a JSON object as it is."""
    return TEXTS.issuperset(map(type, value))


def is_plain(value: Any) -> bool:
    """Return whether a value needs no view, because it is a scalar, a list or such a dict."""
    cls = type(value)
    return cls in SCALARS or cls is list or (cls is dict and has_text_keys(value))


def equal(mirror: Any, live: Any) -> bool:
    """Return `mirror == live`, or False if that raises or does not give a bool."""
    try:
        return (mirror == live) is True
    except Exception:  # An array has no single truth value, and a user's `__eq__` may raise.
        return False


def equal_in_order(mirror: Any, live: Any) -> bool:
    """Return whether the two are `equal` and all their dicts have their keys in the same order."""
    try:
        return (mirror == live) is True and _has_same_key_order(mirror, live)
    except Exception:
        return False


def _has_same_key_order(mirror: Any, live: Any) -> bool:
    """Compare the order of keys in a mirror and a live value that are known to be equal."""
    if type(mirror) is dict:
        if list(mirror) != list(live):
            return False
        mirrors, lives = mirror.values(), live.values()
    elif is_table(mirror):
        if list(keys_of(mirror)) != list(keys_of(live)):
            return False
        mirrors, lives = list(cells_of(mirror)), cells_of(live)  # type: ignore[assignment]
    elif type(mirror) is list:
        mirrors, lives = mirror, live  # type: ignore[assignment]
    else:
        return True
    if _CONTAINERS.isdisjoint(map(type, mirrors)):
        return True
    return all(
        _has_same_key_order(inner_mirror, inner_live)
        for inner_mirror, inner_live in zip(mirrors, lives, strict=True)
        if type(inner_mirror) in _CONTAINERS and inner_mirror is not inner_live
    )
