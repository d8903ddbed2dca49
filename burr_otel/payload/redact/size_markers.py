"""Makes the marker that gives only the length and the checksum of a value that a span omits."""

from __future__ import annotations

import json
from typing import Any

from burr_otel.notation import markers
from burr_otel.notation.text import checksum
from burr_otel.payload.redact.renderer import LongText

# A long text is encoded as it is. Only the checksum is exported, so it need not be redacted.
_encode_raw = json.JSONEncoder(
    ensure_ascii=False, separators=(",", ":"), default=lambda long_text: long_text.raw
).encode


def size_marker_for(tree: Any, is_excluded: bool = False) -> str:
    """Return the size marker for `tree`, a value that a `Renderer` has rendered.

    The checksum of a text covers the text itself. That of any other value covers its JSON.
    """
    plain = tree.raw if type(tree) is LongText else tree
    if isinstance(plain, str):
        return markers.size_marker(len(plain), "characters", checksum([plain]), is_excluded)
    length = len(plain) if isinstance(plain, list | dict) else 1
    return markers.size_marker(length, "items", checksum([_encode_raw(plain)]), is_excluded)
