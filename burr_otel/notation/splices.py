"""Finds the places where a long text was edited, so that a span need not repeat the whole text.

Each place is a splice. The search takes linear time, so it may report nearby edits as one splice.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# With fewer characters in common, the new text counts as another text and not as an edit.
_MIN_KEPT_CHARACTERS = 100
# After an edit, this many characters must agree before the texts count as the same again.
_ANCHOR_LENGTH = 24
# Once a match is found, a nearer one is looked for only within this many characters.
_MAX_DISTANCE_TO_IMPROVE = 200
_MAX_SPLICES = 32
_MAX_SPLICES_DESCRIBED = 4
_MAX_CONTEXT_CHARACTERS = 40
_NOTE_LENGTH = 24  # Dropping the middle of a text must save more than the note about it takes.
# The range leaves out Chinese and its neighbours, which have no spaces between words. A decimal
# point belongs to its number.
_MAX_WORD_LENGTH = 20
_WORD = re.compile(rf"(?:[^\W\u2e80-\ud7ff]|\.(?=\d)){{0,{_MAX_WORD_LENGTH}}}")


class Splice(NamedTuple):
    """One edit: from index `at` of the old text, `removed` characters become `inserted`."""

    at: int
    removed: int
    inserted: str


def find_splices(old: str, new: str) -> list[Splice] | None:
    """Return the splices that turn `old` into `new`.

    The result is None if the texts are equal or short, or share less than half of the shorter one.
    """
    shorter_length = min(len(old), len(new))
    if shorter_length < _MIN_KEPT_CHARACTERS or old == new:
        return None
    old_at = new_at = common_prefix_length(old, new)
    suffix_length = _common_suffix_length(old[old_at:], new[new_at:])
    old_end, new_end = len(old) - suffix_length, len(new) - suffix_length
    splices: list[Splice] = []
    while old_at < old_end or new_at < new_end:
        old_rest, new_rest = old[old_at:old_end], new[new_at:new_end]
        match = _next_match(old_rest, new_rest) if len(splices) < _MAX_SPLICES else None
        removed, inserted = match or (len(old_rest), len(new_rest))
        splices.append(Splice(old_at, removed, new_rest[:inserted]))
        unchanged = common_prefix_length(old_rest[removed:], new_rest[inserted:])
        old_at += removed + unchanged
        new_at += inserted + unchanged
    kept = len(old) - sum(splice.removed for splice in splices)
    if kept < max(_MIN_KEPT_CHARACTERS, shorter_length // 2):
        return None
    return splices


def apply_splices(old: str, splices: list[Splice]) -> str:
    """Return the text that the splices make of `old`."""
    pieces, copied_up_to = [], 0
    for at, removed, inserted in splices:
        pieces += [old[copied_up_to:at], inserted]
        copied_up_to = at + removed
    return "".join([*pieces, old[copied_up_to:]])


def describe_splices(old: str, splices: list[Splice], length: int) -> str:
    """Return the first few edits for a person to read, as `context [-old-]{+new+} context`.

    Args:
        old: The text before the edits.
        splices: The edits.
        length: About how many characters to show of each removed or inserted text.
    """
    described = [
        _describe_splice(old, splice, length) for splice in splices[:_MAX_SPLICES_DESCRIBED]
    ]
    if len(splices) > len(described):
        described.append(f"and {len(splices) - len(described)} more")
    return " ".join(described)


def _describe_splice(old: str, splice: Splice, length: int) -> str:
    at, removed_length, inserted = splice
    end = at + removed_length
    removed = old[at:end]

    # A splice may begin or end inside a word. It is widened, because people read whole words.
    word_start = word_end = ""
    if leading_word(removed) or leading_word(inserted):
        word_start = trailing_word(old[max(at - 80, 0) : at])
    if trailing_word(removed) or trailing_word(inserted):
        word_end = leading_word(old[end : end + 80])
    start, stop = at - len(word_start), end + len(word_end)
    old_words = _without_middle(word_start + removed + word_end, length)
    new_words = _without_middle(word_start + inserted + word_end, length)

    context = min(length // 2, _MAX_CONTEXT_CHARACTERS)
    description = "…" if start > context else ""
    description += old[max(start - context, 0) : start]
    if old_words:
        description += f"[-{old_words}-]"
    if new_words:
        description += f"{{+{new_words}+}}"
    description += old[stop : stop + context]
    if stop + context < len(old):
        description += "…"
    return description


def leading_word(text: str) -> str:
    """Return the word or the number with which `text` begins, which may be empty."""
    word = _WORD.match(text)
    return word[0] if word else ""


def trailing_word(text: str) -> str:
    """Return the word or the number with which `text` ends, which may be empty."""
    return leading_word(text[-_MAX_WORD_LENGTH:][::-1])[::-1]


def _without_middle(text: str, length: int) -> str:
    if len(text) <= length + _NOTE_LENGTH:
        return text
    half = length // 2
    return f"{text[:half]}…[{len(text) - 2 * half} characters]…{text[len(text) - half :]}"


def _common_suffix_length(old: str, new: str) -> int:
    # Reversing a long text is slow, and two unrelated texts differ within their last few words.
    if not old.endswith(new[-64:]):
        old, new = old[-64:], new[-64:]
    return common_prefix_length(old[::-1], new[::-1])


def common_prefix_length(first: str, second: str) -> int:
    """Return how many leading characters agree. A binary search compares slices at C speed."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def _next_match(old: str, new: str) -> tuple[int, int] | None:
    """Return the indexes in `old` and in `new` at which the two texts begin to agree again.

    Short samples of `old`, taken at growing distances, are looked up in `new`. The nearest match
    is taken, because in a text that repeats itself the first one may be in another sentence.
    """
    nearest = None
    old_at = 0
    while old_at + _ANCHOR_LENGTH <= len(old):
        if nearest is not None and old_at > min(max(nearest), _MAX_DISTANCE_TO_IMPROVE):
            break
        new_at = new.find(old[old_at : old_at + _ANCHOR_LENGTH])
        if new_at >= 0:
            agreeing_before = _common_suffix_length(old[:old_at], new[:new_at])
            match = old_at - agreeing_before, new_at - agreeing_before
            nearest = min(nearest or match, match, key=max)
        old_at += old_at // 2 + 8
    return nearest
