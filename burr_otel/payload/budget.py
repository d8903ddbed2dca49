"""Measures attributes, and cuts them to fit: inside a value, never through the JSON."""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

Attributes = dict[str, Any]

MAX_ATTRIBUTES = 63
ENTRY_OVERHEAD = 8  # bytes that OTLP spends around an attribute
NUMBER_SIZE = 20
MORE_KEY = "…"

# What json.dumps builds anew on every call, which takes longer than encoding a small patch.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, None, json.encoder.encode_basestring, None, ":", ",", False, False, True
)


def escaped(text: str) -> str:
    """Spell out lone surrogates. One of them makes the SDK lose a whole batch."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def dumps(tree: Any) -> str:
    text = "".join(_encode(tree, 0))
    return text if text.isascii() else escaped(text)


def size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())


def weigh(attributes: Mapping[str, Any]) -> int:
    total = 0
    for key, value in attributes.items():
        total += size(key) + ENTRY_OVERHEAD
        if isinstance(value, str):
            total += size(value)
        else:
            total += (
                sum(size(item) + 4 for item in value) if isinstance(value, tuple) else NUMBER_SIZE
            )
    return total


def clip(text: str, limit: int) -> str:
    """An identifier within `limit` bytes. Two that differ stay different."""
    if len(text) <= limit and text.isascii():
        return text
    data = text.encode(errors="backslashreplace")
    if len(data) <= limit:
        return data.decode()
    return f"{data[: limit - 11].decode(errors='ignore')}…{zlib.crc32(data):08x}"


def leading(items: Iterable[str], room: int) -> tuple[str, ...]:
    """As many of the items as fit."""
    kept = []
    for item in items:
        room -= size(item) + 4
        if room < 0:
            break
        kept.append(item)
    return tuple(kept)


class CutText(str):
    """Text that says how much of it is missing, and remembers, in case it is cut again."""

    kept: str
    missing: int

    def __new__(cls, kept: str, missing: int) -> CutText:
        text = super().__new__(cls, f"{kept}…[{missing} more characters]")
        text.kept, text.missing = kept, missing
        return text


class MoreItems(str):
    """The last entry of a list or a dict that was cut."""

    missing: int

    def __new__(cls, missing: int) -> MoreItems:
        text = super().__new__(cls, f"[{missing} more items]")
        text.missing = missing
        return text


def shrunk(tree: Any, length: int) -> Any:
    """The tree with no text over `length` characters, and containers cut in proportion."""
    if isinstance(tree, str):
        kept, missing = (tree.kept, tree.missing) if isinstance(tree, CutText) else (tree, 0)
        if len(tree) <= length + 24:  # the note would be no shorter
            return tree
        return CutText(kept[:length], missing + max(0, len(kept) - length))
    if isinstance(tree, int) and tree.bit_length() > 3 * length + 64:
        return f"<int of {tree.bit_length()} bits>"
    if not isinstance(tree, list | dict):
        return tree
    items = list(tree.values()) if isinstance(tree, dict) else tree
    total = len(items)
    if items and isinstance(items[-1], MoreItems):
        total, items = total - 1 + items[-1].missing, items[:-1]
    items = [shrunk(item, length) for item in islice(items, length // 4)]
    more = [MoreItems(total - len(items))] if total > len(items) else []
    if isinstance(tree, list):
        return items + more
    return dict(zip(tree, items, strict=False)) | dict(zip([MORE_KEY], more, strict=False))


def largest_fit(make: Callable[[int], str], most: int, room: int) -> int | None:
    """The largest n up to `most` for which `make(n)` fits, found by halving."""
    low, high, best = 0, most, None
    while low <= high:
        middle = (low + high) // 2
        if size(make(middle)) <= room:
            best, low = middle, middle + 1
        else:
            high = middle - 1
    return best


def share(room: int, wants: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """Divide room among (size, weight) claims. What one does not need goes to the others."""
    shares, weights = {}, sum(weight for _, weight in wants.values())
    for name, (wanted, weight) in sorted(
        wants.items(), key=lambda claim: claim[1][0] / claim[1][1]
    ):
        shares[name] = min(wanted, max(room, 0) * weight // weights)
        room, weights = room - shares[name], weights - weight
    return shares
