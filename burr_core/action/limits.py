"""The versions of Python's operations that a `safe_expr` uses, which refuse to build huge values.

Each function here replaces an operation by which a short expression could take all of a machine's
memory or hours of its time. Any other operation takes about as long as reading its operands.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

MAX_SIZE = 1_000_000
"""The limit on the bits of an integer, and on the items and characters in a repeated sequence."""
MAX_TEXT_LENGTH = 20_000_000
"""The limit on a text from `str` or `%`. It is higher, because a whole history may be converted."""

# The width and the precision of a conversion such as `%-10.2f` or `%(name)*d`.
_WIDTH_AND_PRECISION = re.compile(r"%(?:\([^()]*\))?[-+ #0]*(\*|\d*)(?:\.(\*|\d*))?")
_NESTED_BRACKETS = re.compile(r"%\([^()]*\(")


class ValueTooLargeError(ValueError):
    """A `safe_expr` would build a value that is over a limit."""


def power(base: Any, exponent: Any) -> Any:
    """Return `base ** exponent`."""
    if isinstance(base, int) and isinstance(exponent, int) and exponent > 0:
        _check_size((base.bit_length() - 1) * exponent, "**")
    return base**exponent


def product(left: Any, right: Any) -> Any:
    """Return `left * right`."""
    if isinstance(left, int) and isinstance(right, int):
        _check_size(left.bit_length() + right.bit_length(), "*")
    for sequence, times in ((left, right), (right, left)):
        is_sequence = isinstance(sequence, str | bytes | list | tuple)
        if is_sequence and isinstance(times, int) and times > 1:
            _check_size(_total_size(sequence, MAX_SIZE) * times, "*")
    return left * right


def remainder(left: Any, right: Any) -> Any:
    """Return `left % right`, which formats `right` if `left` is a text."""
    if not isinstance(left, str):
        return left % right
    template = left.replace("%%", "")
    if _NESTED_BRACKETS.search(template):  # Any closing bracket may then be the end of a name.
        template = template.replace(")", "%")
    arguments = right if isinstance(right, tuple) else (right,)
    padding = 0.0
    for match in _WIDTH_AND_PRECISION.finditer(template):
        for width in filter(None, match.groups()):
            if width == "*":  # The width is one of the arguments.
                widths = [abs(argument) for argument in arguments if isinstance(argument, int)]
                padding += min(max(widths, default=0), MAX_SIZE + 1)
            else:
                padding += float(width)  # `int` refuses a text of thousands of digits.
            _check_size(padding, "%")
    # A template can use a value of a mapping any number of times.
    uses = template.count("%(")
    if uses:
        _check_size(uses * _total_size(right, MAX_TEXT_LENGTH), "%", MAX_TEXT_LENGTH)
    result = left % right
    _check_size(len(result), "%", MAX_TEXT_LENGTH)
    return result


def text(*arguments: Any) -> str:
    """Return `str(*arguments)`. Nested calls on lists would double each backslash without end."""
    result = str(*arguments)
    _check_size(len(result), "str", MAX_TEXT_LENGTH)
    return result


def total(items: Iterable[Any], start: Any = 0) -> Any:
    """Return `sum(items, start)`. The built-in takes quadratic time to join lists or tuples."""
    if not isinstance(start, list | tuple):
        return sum(items, start)
    empty = start[:0]
    joined = list(start)
    for item in items:
        joined += empty + item  # The addition raises TypeError for an item of another type.
    return type(empty)(joined)


def _check_size(size: float, operation: str, limit: int = MAX_SIZE) -> None:
    if size > limit:
        raise ValueTooLargeError(
            f"safe_expr cannot build a value of more than {limit:,} bits, items or characters. "
            f"Use smaller operands for `{operation}`."
        )


def _total_size(value: Any, limit: int) -> int:
    """Return the number of items, characters and digits in `value`, at any depth.

    An object counts each time that it occurs. Counting stops once the number is over `limit`.
    """
    size = 0
    pending = [value]
    while pending and size <= limit:
        item = pending.pop()
        if isinstance(item, str | bytes):
            size += len(item)
        elif isinstance(item, int):
            size += item.bit_length() // 4
        elif isinstance(item, dict):
            size += len(item)
            pending += dict.keys(item)
            pending += dict.values(item)
        elif isinstance(item, list | tuple | set | frozenset):
            size += len(item)
            pending += item
    return size
