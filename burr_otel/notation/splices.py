"""Where a long text was edited. The search takes linear time, so it may join nearby places."""

from __future__ import annotations

import re
from typing import NamedTuple

_LEAST_KEPT = 100  # characters; with fewer in common, the new text is simply another text
_ANCHOR = 24  # characters that must agree before the texts count as the same again
_MOST_SPLICES = 32
_PLACES_SHOWN = 4
_WORD = re.compile(r"[^\W\u2e80-\ud7ff]{0,20}")  # Chinese and its neighbours have no spaces


class Splice(NamedTuple):
    """At this character of the old text, so many characters gave way to `inserted`."""

    at: int
    removed: int
    inserted: str


def find_splices(old: str, new: str) -> list[Splice] | None:
    """The splices that lead from `old` to `new`, or None unless half of the shorter is kept."""
    if min(len(old), len(new)) < _LEAST_KEPT or old == new:
        return None
    at = new_at = _shared_start(old, new)
    tail = _shared_start(old[at:][::-1], new[at:][::-1])
    old_middle, new_middle = old[: len(old) - tail], new[: len(new) - tail]
    found: list[Splice] = []
    while at < len(old_middle) or new_at < len(new_middle):
        old_rest, new_rest = old_middle[at:], new_middle[new_at:]
        match = _next_match(old_rest, new_rest) if len(found) < _MOST_SPLICES else None
        removed, inserted = match or (len(old_rest), len(new_rest))
        found.append(Splice(at, removed, new_rest[:inserted]))
        run = _shared_start(old_rest[removed:], new_rest[inserted:])
        at, new_at = at + removed + run, new_at + inserted + run
    kept = len(old) - sum(splice.removed for splice in found)
    return found if kept >= max(_LEAST_KEPT, min(len(old), len(new)) // 2) else None


def apply_splices(old: str, splices: list[Splice]) -> str:
    """The new text."""
    pieces, done = [], 0
    for at, removed, inserted in splices:
        pieces += [old[done:at], inserted]
        done = at + removed
    return "".join([*pieces, old[done:]])


def describe_splices(old: str, splices: list[Splice], length: int) -> str:
    """The changed words as `[-old-]{+new+}`, each about `length` long, and a few around them."""
    shown, context = [], min(length // 2, 40)
    for at, removed, inserted in splices[:_PLACES_SHOWN]:
        end = at + removed
        before, gone, after = old[max(at - 80, 0) : at], old[at:end], old[end : end + 80]
        # A splice may begin or end inside a word. People read whole ones.
        head = _word_at(before[::-1])[::-1] if _word_at(gone) or _word_at(inserted) else ""
        tail = _word_at(after) if _word_at(gone[-1:]) or _word_at(inserted[-1:]) else ""
        start, stop = at - len(head), end + len(tail)
        gone, came = (_ends(head + words + tail, length) for words in (gone, inserted))
        shown.append(
            ("…" if start > context else "")
            + old[max(start - context, 0) : start]
            + (gone and f"[-{gone}-]")
            + (came and f"{{+{came}+}}")
            + old[stop : stop + context]
            + ("…" if stop + context < len(old) else "")
        )
    unshown = len(splices) - len(shown)
    return " ".join(shown) + (f" and {unshown} more" if unshown else "")


def _word_at(text: str) -> str:
    found = _WORD.match(text)
    return found[0] if found else ""


def _ends(text: str, length: int) -> str:
    if len(text) <= length + 24:
        return text
    half = length // 2
    return f"{text[:half]}…[{len(text) - 2 * half} characters]…{text[len(text) - half :]}"


def _shared_start(first: str, second: str) -> int:
    """How many leading characters agree, found by halving."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _next_match(old: str, new: str) -> tuple[int, int] | None:
    """How far into each text they begin to agree again. It probes at growing distances."""
    skipped = 0
    while skipped + _ANCHOR <= len(old):
        found = new.find(old[skipped : skipped + _ANCHOR])
        if found >= 0:
            earlier = _shared_start(old[:skipped][::-1], new[:found][::-1])
            return skipped - earlier, found - earlier
        skipped += skipped // 2 + 8
    return None
