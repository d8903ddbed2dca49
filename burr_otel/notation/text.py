"""Provides the text functions that writers and readers of spans share.

They encode JSON, measure and truncate texts, compute checksums, and build JSON pointers. A JSON
pointer (RFC 6901) is a path such as `/history/0/role`, and each part after a slash is one step.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MAX_LABEL_BYTES = 256
"""The size to which an identifier, such as an app id, is truncated."""
_CHARACTERS_AT_ONCE = 1 << 20
_CLIP_SUFFIX_BYTES = 11  # An ellipsis takes three bytes, and a checksum eight.

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def escaped(text: str) -> str:
    """Return `text` with lone surrogates escaped. Just one makes the SDK lose a batch of spans."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dumps(tree: Any) -> str:
    """Return `tree` as compact JSON, in which letters outside ASCII stay readable."""
    return escaped(_encode(tree))


def size(text: str) -> int:
    """Return the number of bytes that `text` takes in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="backslashreplace"))


def checksum(texts: Iterable[str]) -> str:
    """Return the CRC-32 of the joined texts in UTF-8, without copying a large text whole."""
    crc = 0
    for text in texts:
        for at in range(0, len(text), _CHARACTERS_AT_ONCE):
            piece = text[at : at + _CHARACTERS_AT_ONCE]
            crc = zlib.crc32(piece.encode(errors="backslashreplace"), crc)
    return f"{crc:08x}"


def piece_checksum(attribute: str, index: int | str, count: int | str, text: str) -> str:
    """Return the checksum of one piece of a long attribute that is split among child spans.

    The checksum covers the attribute's name and the piece's position as well as the piece's text.
    """
    return checksum([f"{attribute} {index} {count} ", text])


def clip(text: str, limit: int) -> str:
    """Truncate an identifier to `limit` bytes. A checksum at its end keeps it distinct."""
    if len(text) <= limit and text.isascii():
        return text
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    start = data[: limit - _CLIP_SUFFIX_BYTES].decode(errors="ignore")
    return f"{start}…{zlib.crc32(data):08x}"


def pointer_step(key: str) -> str:
    """Return `key` as one step of a JSON pointer, with its leading slash."""
    if "/" in key or "~" in key:
        key = key.replace("~", "~0").replace("/", "~1")
    return "/" + key


def as_pointer(key: str) -> str:
    """Return the pointer to a top-level key. If `key` is already a pointer, return it as it is."""
    return key if key.startswith("/") else pointer_step(key)


def pointer_keys(pointer: str) -> list[str]:
    """Return the keys that a JSON pointer leads through."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def without_credentials(url: str) -> str:
    """Return the URL without its user and password."""
    return re.sub(r"//[^/]*@", "//", url)


def spellings(secret: str) -> set[str]:
    """Return the ways in which another text may repeat a secret: bare, in a URL, or escaped."""
    url_safe = escaped(secret)
    quoted = {quote(url_safe, safe=""), quote_plus(url_safe), unquote(secret)}
    scheme, _, token = secret.partition(" ")
    bare = token if scheme.lower() in ("bearer", "basic", "token") else secret.strip()
    return {secret, bare, repr(secret)[1:-1], json.dumps(secret)[1:-1], *quoted}
