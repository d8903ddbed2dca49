"""Phrases that several answers share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to add to an error, with a space before it. Empty if no name is near."""
    close = difflib.get_close_matches(name, sorted(known), 1, cutoff)
    return f" Did you mean {close[0]!r}?" if close else ""
