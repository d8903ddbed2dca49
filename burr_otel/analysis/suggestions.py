"""This module suggests the name that a user may have meant, for an error or a warning."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the known name that is closest to `name`, or else "".

    `cutoff` is the least similarity that counts as close, from 0 (any name) to 1 (the same name).
    """
    matches = difflib.get_close_matches(name, sorted(known), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""
