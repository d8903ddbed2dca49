"""The values that a codec shows in place of something that it cannot show."""

from __future__ import annotations

from collections import deque
from typing import Any

MAX_NODES = 200_000
"""The most items that are followed under one key of a state, or shown of one container."""
MAX_CELLS = 4096
"""The most items that are shown of a set or an array, which are converted anew at each step."""

OPAQUE: Any = object()
"""What a codec shows for a value that it cannot look into."""


class Summary(str):
    """A text that only describes a value or a key, such as `<2048 bytes, crc32 0a1b2c3d>`."""


NOT_SHOWN = Summary("<not shown>")
"""The text that is shown for a private field."""


class HiddenDefault:
    """Stands for a private field that has its default value, which its class can supply again."""


HIDDEN_DEFAULT = HiddenDefault()


def describe(value: Any) -> str:
    """Return a short text for a value that cannot be shown, such as `<Lock>`.

    The value's `repr` is never called, because it may be slow, do I/O or reveal a secret.
    """
    name = type(value).__name__[:64]
    try:
        if isinstance(value, bytes | bytearray | list | tuple | dict | set | frozenset | deque):
            return f"<{name} of length {len(value)}>"
        if hasattr(type(value), "shape"):
            return f"<{name} of shape {tuple(value.shape)}>"
    except Exception:  # The length or the shape may be a property of the user's.
        pass
    return f"<{name}>"
