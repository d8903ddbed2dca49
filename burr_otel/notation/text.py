"""JSON text, pointers, checksums and shortened identifiers."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MAX_LABEL_BYTES = 256
_CHARACTERS_AT_ONCE = 1 << 20

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def escaped(text: str) -> str:
    """Spell out lone surrogates. One of them makes the SDK lose a whole batch."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dumps(tree: Any) -> str:
    """Compact JSON that keeps every alphabet readable."""
    return escaped(_encode(tree))


def size(text: str) -> int:
    """Its bytes in UTF-8."""
    return len(text) if text.isascii() else len(text.encode(errors="backslashreplace"))


def checksum(texts: Iterable[str]) -> str:
    """The CRC-32 of the texts, joined, in UTF-8. No large one is copied whole."""
    crc = 0
    for text in texts:
        for at in range(0, len(text), _CHARACTERS_AT_ONCE):
            piece = text[at : at + _CHARACTERS_AT_ONCE]
            crc = zlib.crc32(piece.encode(errors="backslashreplace"), crc)
    return f"{crc:08x}"


def piece_checksum(attribute: str, index: int | str, count: int | str, text: str) -> str:
    """The checksum of a continuation. It covers the piece's place, as well as its text."""
    return checksum([f"{attribute} {index} {count} ", text])


def clip(text: str, limit: int) -> str:
    """An identifier within `limit` bytes. Two that differ stay different."""
    if len(text) <= limit and text.isascii():
        return text
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    return f"{data[: limit - 11].decode(errors='ignore')}…{zlib.crc32(data):08x}"


def pointer_step(key: str) -> str:
    """One step of a JSON pointer, with its slash."""
    return "/" + (key.replace("~", "~0").replace("/", "~1") if "/" in key or "~" in key else key)


def as_pointer(key: str) -> str:
    """A top-level key as a pointer. A pointer stays as it is."""
    return key if key.startswith("/") else pointer_step(key)


def pointer_keys(pointer: str) -> list[str]:
    """The keys that a JSON pointer leads through."""
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def without_credentials(url: str) -> str:
    """The URL without its user and password."""
    return re.sub(r"//[^/]*@", "//", url)


def spellings(secret: str) -> set[str]:
    """Return the ways in which another text may repeat a secret: bare, in a URL, or escaped."""
    url_safe = escaped(secret)
    quoted = {quote(url_safe, safe=""), quote_plus(url_safe), unquote(secret)}
    scheme, _, token = secret.partition(" ")
    bare = token if scheme.lower() in ("bearer", "basic", "token") else secret.strip()
    return {secret, bare, repr(secret)[1:-1], json.dumps(secret)[1:-1], *quoted}
