"""This module lets a search treat a `Decimal`, a `Fraction` or an infinity as a number.

Spans show these as texts, such as "500.00". In an expression they behave as numbers, so that
`amount > 100` holds. Compared with a text, they are still the text that the span shows.
"""

from __future__ import annotations

import contextlib
from decimal import Decimal
from fractions import Fraction
from typing import Any

from burr_otel.history.live_values import ClassLookup, rebuild_value
from burr_otel.history.unknown_values import CannotRebuildError


class _AlsoText:
    """A mixin for a number that equals its own text."""

    text = ""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.text == other
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        if isinstance(other, str):
            return self.text != other
        return super().__ne__(other)

    def __hash__(self) -> int:
        return super().__hash__()

    def __str__(self) -> str:
        return self.text


class _Integer(_AlsoText, int):
    """A whole number, which stays exact however large it is."""


class _Float(_AlsoText, float):
    """Any other number. It is a float because the `19.99` in an expression is one."""


def as_number(text: str, type_name: str | None) -> Any:
    """Return the number that a span shows as `text`, or `text` itself if it is not a number.

    `type_name` is the type that the span records for the value, or None for a real string.
    """
    if type_name is None or not type_name.isalpha():  # Only a standard type is just one word.
        return text
    with contextlib.suppress(CannotRebuildError, ArithmeticError, ValueError):
        value: Any = rebuild_value(text, {"": type_name}, ClassLookup())
        if isinstance(value, Decimal | Fraction | float):
            is_whole = float(value).is_integer() and value == int(value)
            number = _Integer(value) if is_whole else _Float(value)
            number.text = text
            return number
    return text
