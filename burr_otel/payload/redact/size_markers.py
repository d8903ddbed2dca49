"""The marker that gives only the length and the checksum of a value that a span leaves out."""

from __future__ import annotations

import json
from typing import Any

from burr_otel.notation import markers
from burr_otel.notation.text import checksum
from burr_otel.payload.redact.renderer import LongText

_encode_raw = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda text: text.raw
).encode


def marker_for(tree: Any, is_excluded: bool = False) -> str:
    """The length and the checksum of a rendered value: of a text itself, else of its JSON."""
    plain = tree.raw if type(tree) is LongText else tree
    if isinstance(plain, str):
        return markers.measured(len(plain), "characters", checksum([plain]), is_excluded)
    length = len(plain) if isinstance(plain, list | dict) else 1
    return markers.measured(length, "items", checksum([_encode_raw(plain)]), is_excluded)
