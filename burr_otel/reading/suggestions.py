"""This module finds the name that a user means, or may have meant if it is misspelt."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return " Did you mean ...?" with the known name that is closest to `name`, or else "".

    `cutoff` is the least similarity that counts as close, from 0 (any name) to 1 (the same name).
    """
    matches = difflib.get_close_matches(name, sorted(known), n=1, cutoff=cutoff)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def names_meant(typed: str, known: Iterable[str]) -> set[str]:
    """Return the known names that the user means.

    An exact match wins. Without one, surrounding spaces are ignored, and then letter case too.
    """
    known_names = set(known)
    for spelling in (typed, typed.strip()):
        if spelling in known_names:
            return {spelling}
    return {name for name in known_names if name.casefold() == typed.strip().casefold()}
