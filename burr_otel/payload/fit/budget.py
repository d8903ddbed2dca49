"""Measures attributes, and divides a span's room among them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from burr_otel.notation.text import size

Attributes = dict[str, Any]

MAX_ATTRIBUTES = 63
ENTRY_OVERHEAD = 8  # bytes that OTLP spends around an attribute
NUMBER_SIZE = 20


def weigh(attributes: Mapping[str, Any]) -> int:
    """About how many bytes the attributes take as OTLP, and never fewer."""
    texts, total = list(attributes), ENTRY_OVERHEAD * len(attributes)
    for value in attributes.values():
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, tuple):
            texts += value
            total += 4 * len(value)
        else:
            total += NUMBER_SIZE
    return total + size("".join(texts))


def leading(items: Iterable[str], room: int) -> tuple[str, ...]:
    """As many of the items as fit."""
    kept = []
    for item in items:
        room -= size(item) + 4
        if room < 0:
            break
        kept.append(item)
    return tuple(kept)


def share(room: int, wants: Mapping[str, tuple[int, int]]) -> dict[str, int]:
    """Divide room among (size, weight) claims. What one does not need goes to the others."""
    shares, weights = {}, sum(weight for _, weight in wants.values())
    for name, (wanted, weight) in sorted(
        wants.items(), key=lambda claim: claim[1][0] / claim[1][1]
    ):
        shares[name] = min(wanted, max(room, 0) * weight // weights)
        room, weights = room - shares[name], weights - weight
    return shares
