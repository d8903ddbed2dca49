"""This module defines the placeholder for a value that the traces do not give exactly.

A replay runs an action even if part of its state was redacted or truncated, with an `UnknownValue`
in that place. If the action never uses the placeholder, the replay is exact. If it does,
`UnknownValueUsed` is raised and the step is skipped, so that no verdict rests on a guess.
"""

from __future__ import annotations

import os
from typing import Any

from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap
from burr_otel.notation.text import dumps


class CannotRebuildError(Exception):
    """A value or a step cannot be rebuilt exactly. `gap` says why."""

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap)
        self.gap = gap

    def __str__(self) -> str:
        return describe_gap(self.gap)


class UnknownValueUsed(BaseException):
    """Code used a value that is not known. `gap` says why it is not known.

    This is a `BaseException`, so that a user's `except Exception` cannot hide it.
    """

    def __init__(self, gap: Gap) -> None:
        super().__init__(gap)
        self.gap = gap

    def __str__(self) -> str:
        return describe_gap(self.gap)


class UnknownValue:
    """A placeholder for a value that is not known. Any use of it raises `UnknownValueUsed`."""

    def __init__(self, gap: Gap) -> None:
        # No attribute of the real value can have a space in its name, so none is hidden by this.
        self.__dict__[" gap"] = gap

    def _refuse(self, *arguments: Any) -> Any:
        raise UnknownValueUsed(self.__dict__[" gap"])

    __getattr__ = _refuse


# Python looks up special methods on the class and skips `__getattr__`, so each is set here.
_SPECIAL_METHODS = (
    "bool int float index round str repr format hash call enter "
    "len iter reversed contains getitem setitem delitem "
    "eq ne lt le gt ge neg pos abs "
    "add sub mul truediv floordiv mod pow radd rsub rmul rtruediv rfloordiv rmod rpow"
)
for _method in _SPECIAL_METHODS.split():
    setattr(UnknownValue, f"__{_method}__", UnknownValue._refuse)

# Code can pass a placeholder on without using it: into the state, or to a function such as
# `str.join` that checks only its type and raises a TypeError. All that then shows is the name of
# its class. That name has a random part, so that none of the user's own values can contain it.
_CLASS_NAME = f"UnknownValue_{os.urandom(4).hex()}"
UnknownValue.__name__ = UnknownValue.__qualname__ = _CLASS_NAME


def shows_unknown_value(plain: Any) -> bool:
    """Return whether an `UnknownValue` went into this JSON data, or into an error quoted in it."""
    return _CLASS_NAME in dumps(plain)
