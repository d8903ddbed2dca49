"""The texts that stand where a value was hidden, cut or left out."""

from __future__ import annotations

import re

HIDDEN = "[REDACTED]"
EXCLUDED = "<excluded>"
MORE_KEY = "…"
"""The key of the last entry of a dict that was cut."""

CUT_TEXT = re.compile(r"…\[\d+ more characters\]\Z")
MORE = re.compile(r"\[\d+ more (?:items|changes)\]")
GAVE_WAY = re.compile(r"<\d+ (?:characters|items), crc32 \w{8}>")
DESCRIBED = re.compile(r"<(?!excluded\b|/)[^<>]{1,120}>")
"""Any value that is only described, such as `<Lock>`."""
BYTES_CHECKSUM = re.compile(r"<\d+ bytes, crc32 \w{8}>")
TOO_MANY_ITEMS = re.compile(r"<\w+ of (?:length|shape) .+>")
MAX_KEY_LENGTH = 8192
INEXACT_KEY = re.compile(r"…\w{8}\**\Z|<.+>")


def cut_text(kept: str, missing: int) -> str:
    """The start of a text, and how much of it is missing."""
    return f"{kept}…[{missing} more characters]"


def more(missing: int, what: str = "items") -> str:
    """The last entry of a list or a dict that was cut, or a key's last change."""
    return f"[{missing} more {what}]"


def measured(length: int, unit: str, checksum: str, is_excluded: bool = False) -> str:
    """A value of which only the length and the checksum are left."""
    return f"<{'excluded: ' if is_excluded else ''}{length} {unit}, crc32 {checksum}>"


def same_as(pointer: str) -> str:
    """A part of a result that the state has too."""
    return f"<as {pointer} in the state>"
