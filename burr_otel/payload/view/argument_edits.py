"""Finds what an external function did to its arguments, such as appending to a list.

A replay does not call the function, so it has to repeat those edits itself.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from burr_otel.payload.view.arguments import (
    SCALARS,
    describe_non_data,
    has_receiver,
    public_scalars,
)

_ABSENT = object()

# A method may count its calls in `self.calls`. The value then depends on every earlier call in the
# process, which a replay does not make, so the attribute cannot identify a call of any method.
_varying_attributes: WeakKeyDictionary[type, frozenset[str]] = WeakKeyDictionary()


class ArgumentWatch:
    """A copy of a call's arguments from before the call, with which its edits are found."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self._arguments = arguments
        self._receiver_class = type(arguments["self"]) if has_receiver(arguments) else None
        self._attributes = public_scalars(arguments["self"]) if self._receiver_class else {}
        self._copies = {
            name: _copy(value)
            for name, value in arguments.items()
            if name != "self" and type(value) not in SCALARS
        }

    @property
    def varying_attributes(self) -> frozenset[str]:
        """The attributes of `self` that a marked method of its class has been seen to change."""
        if self._receiver_class is None:
            return frozenset()
        return _varying_attributes.get(self._receiver_class, frozenset())

    def edited_arguments(self) -> dict[str, Any]:
        """Return the arguments that have changed. For `self`, give only its changed attributes."""
        edited = {
            name: self._arguments[name]
            for name, copy in self._copies.items()
            if _differ(copy, _copy(self._arguments[name]))
        }
        if self._receiver_class is not None:
            before, after = self._attributes, public_scalars(self._arguments["self"])
            names = [
                name
                for name in before | after
                if _differ(before.get(name, _ABSENT), after.get(name, _ABSENT))
            ]
            if names:
                _varying_attributes[self._receiver_class] = self.varying_attributes.union(names)
                edited["self"] = {name: after[name] for name in names if name in after}
        return edited


def _copy(value: Any, depth: int = 4) -> Any:
    """Return a copy of `value` to compare later. Plain data, such as a history, is copied fast."""
    if depth and type(value) is list:
        return [item if type(item) is str else _copy(item, depth - 1) for item in value]
    if depth and type(value) is dict:
        return {
            key: item if type(item) is str else _copy(item, depth - 1)
            for key, item in value.items()
        }
    return describe_non_data(value, None)


def _differ(before: Any, after: Any) -> bool:
    with contextlib.suppress(Exception):  # Comparing arrays gives an array with no truth value.
        return before is not after and bool(before != after)
    return True
