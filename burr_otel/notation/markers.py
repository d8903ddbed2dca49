"""Defines the markers: texts that a span shows where a value was redacted, truncated or dropped.

The functions write markers. The regular expressions let a reader of spans recognize them.
"""

from __future__ import annotations

import re

HIDDEN = "[REDACTED]"
"""Replaces a secret."""
MAX_SPACES_IN_SECRET = 4
"""How long a secret inside a text is taken to be at most, unless a rule says otherwise."""
EXCLUDED = "<excluded>"
"""Replaces a secret that the `exclude` setting names. Other excluded values get a size marker."""
MORE_KEY = "…"
"""The key of the last entry of a truncated dict."""
MAX_KEY_LENGTH = 8192
"""A dict key with more characters than this is truncated."""

TRUNCATED_TEXT = re.compile(r"…\[\d+ more characters\]\Z")
"""Matches the end of a text that `truncated_text` wrote."""
MORE = re.compile(r"\[\d+ more (?:items|changes)\]")
"""Matches the marker that `more` writes."""
DROPPED = re.compile(r"<\d+ (?:characters|items), crc32 \w{8}>")
"""Matches the size marker of a value that was dropped to keep a step within `max_step_bytes`."""
DESCRIBED = re.compile(r"<(?!excluded\b|/)[^<>]{1,120}>")
"""Matches any value that is only described, such as `<Lock>`."""
BYTES_CHECKSUM = re.compile(r"<\d+ bytes, crc32 \w{8}>")
"""Matches the description of bytes that are not shown."""
TOO_MANY_ITEMS = re.compile(r"<\w+ of (?:length|shape) .+>")
"""Matches the description of a container or an array that is too large to show."""
SAME_AS = re.compile(r"<as (/[^/]*) in the state>")
"""Matches the marker that `same_as` writes."""
INEXACT_KEY = re.compile(r"…\w{8}\**\Z|<.+>")
"""Matches a dict key that was truncated, or that only describes an object."""


def truncated_text(kept: str, missing: int) -> str:
    """Return the start of a truncated text, followed by the number of missing characters."""
    return f"{kept}…[{missing} more characters]"


def more(missing: int, what: str = "items") -> str:
    """Return the marker that ends a truncated list, dict, or series of changes to one key."""
    return f"[{missing} more {what}]"


def size_marker(length: int, unit: str, checksum: str, is_excluded: bool = False) -> str:
    """Return the marker that gives only the length and the checksum of a value."""
    prefix = "excluded: " if is_excluded else ""
    return f"<{prefix}{length} {unit}, crc32 {checksum}>"


def same_as(pointer: str) -> str:
    """Return the marker for a part of an action's result that the state holds at `pointer`."""
    return f"<as {pointer} in the state>"
