"""Replaces the images, sounds and files in a model request with their length and checksum.

One image is larger than a step's whole budget, and nobody reads it as base64. A replay puts the
same marker into today's request, so it still notices when the image changes.
"""

from __future__ import annotations

import re
from typing import Any

from burr_otel.notation.text import checksum
from burr_otel.notation.trees import transform

_SHORTEST_MEDIA = 8192
_BASE64 = re.compile(r"(?:data:[^,]{0,100};base64,)?[A-Za-z0-9+/_-]+=*")


def without_media(value: Any) -> Any:
    """Return a copy of JSON data with a marker in place of each long text in base64."""
    return transform(value, _marker_if_media)


def _marker_if_media(leaf: Any) -> Any:
    if type(leaf) is str and len(leaf) >= _SHORTEST_MEDIA and _BASE64.fullmatch(leaf):
        return f"<media: {len(leaf)} characters, crc32 {checksum([leaf])}>"
    return leaf
