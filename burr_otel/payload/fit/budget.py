"""Measures span attributes in bytes, and divides the bytes that a span has left among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from burr_otel.notation.text import size

Attributes = dict[str, Any]

MAX_ATTRIBUTES = 63
ENTRY_OVERHEAD = 8
"""The bytes that OTLP, OpenTelemetry's wire format, spends around one attribute."""
NUMBER_SIZE = 20
"""The bytes that are counted for a number or a boolean."""
_ITEM_OVERHEAD = 4  # OTLP spends these bytes around each item of an array.


class Claim(NamedTuple):
    """One attribute's request for a part of a span's bytes."""

    size: int
    weight: int
    """If bytes are short, they are divided in proportion to the weights."""


def otlp_size(attributes: Mapping[str, Any]) -> int:
    """Return an estimate, which is never too low, of the bytes that the attributes take as OTLP."""
    texts, total = list(attributes), ENTRY_OVERHEAD * len(attributes)
    for value in attributes.values():
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, tuple):
            texts += value
            total += _ITEM_OVERHEAD * len(value)
        else:
            total += NUMBER_SIZE
    return total + size("".join(texts))


def items_that_fit(items: Iterable[str], room: int) -> tuple[str, ...]:
    """Return as many of the first items as fit into `room` bytes as an array attribute."""
    kept = []
    for item in items:
        room -= size(item) + _ITEM_OVERHEAD
        if room < 0:
            break
        kept.append(item)
    return tuple(kept)


def divide_room(room: int, claims: Mapping[str, Claim]) -> dict[str, int]:
    """Return each claim's share of `room` bytes. What one does not need goes to the others."""
    shares = {}
    total_weight = sum(claim.weight for claim in claims.values())
    for name in sorted(claims, key=lambda name: claims[name].size / claims[name].weight):
        claim = claims[name]
        shares[name] = min(claim.size, max(room, 0) * claim.weight // total_weight)
        room -= shares[name]
        total_weight -= claim.weight
    return shares
