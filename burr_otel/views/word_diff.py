"""Compares two versions of a text word by word, so that a page or a line can mark what changed.

There are two passes. `find_splices` quickly finds the regions that differ, even in a long text.
Then `difflib`, which is precise but slow, compares the words inside each small region.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Literal, NamedTuple

from burr_otel.notation.splices import Splice, find_splices, leading_word, trailing_word

# These three lengths are in characters.
_MIN_LENGTH = 40  # Shorter texts are easy to compare by eye.
_MAX_DIFFLIB_LENGTH = 800  # difflib takes quadratic time.
_CONTEXT_LENGTH = 120  # This much unchanged text is shown on each side of a change.

_MAX_LINE_PAIRS = 1_000_000
_MAX_EDITED_LINES = 20

# Chinese, Japanese and Korean characters count as one word each, because a text in those scripts
# may have no spaces. A number with a decimal point is one word too.
_TOKEN = re.compile(r"(?:[^\W\u2e80-\ud7ff]|(?<=\d)\.(?=\d))+|\s+|.", re.DOTALL)


class Segment(NamedTuple):
    """A stretch of the edited text. For a `skipped` one, `text` only says how long it is."""

    kind: Literal["kept", "removed", "added", "skipped"]
    text: str


def diff_words(old: object, new: object) -> list[Segment] | None:
    """Return the segments that turn the text `old` into the text `new`.

    Return None if it is clearer to show both values in full: they are not texts, are short or
    equal, or share less than half of the shorter one.
    """
    if type(old) is not str or type(new) is not str:
        return None
    if not old or not new or old == new:
        return None
    splices = find_splices(old, new)
    if splices is None and _MIN_LENGTH <= max(len(old), len(new)) <= _MAX_DIFFLIB_LENGTH // 2:
        splices = [Splice(0, len(old), new)]  # The texts are short enough for difflib alone.
    if not splices:
        return None

    segments = _merge_adjacent(_segments(old, splices))
    kept_length = sum(len(segment.text) for segment in segments if segment.kind == "kept")
    if 2 * kept_length < min(len(old), len(new)):
        return None
    return _without_long_kept_segments(segments)


def diff_lines(old: str, new: str) -> list[Segment]:
    """Return the segments that turn `old` into `new`, however little the two texts share.

    This finds an edited sentence in a prompt even if the documents below it were all replaced.
    """
    old_lines, new_lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if len(old_lines) * len(new_lines) > _MAX_LINE_PAIRS:
        return diff_words(old, new) or [Segment("removed", old), Segment("added", new)]
    segments = []
    matcher = difflib.SequenceMatcher(str.isspace, old_lines, new_lines, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag == "equal":
            segments.append(Segment("kept", "".join(old_lines[old_start:old_end])))
        else:
            segments += _compare_lines(old_lines[old_start:old_end], new_lines[new_start:new_end])
    return _without_long_kept_segments(_merge_adjacent(iter(segments)))


def _compare_lines(old: list[str], new: list[str]) -> list[Segment]:
    """Mark the words in the edited lines at either end of a block, and the rest as a whole."""

    def edits(old_lines: Iterable[str], new_lines: Iterable[str]) -> list[list[Segment]]:
        pairs = islice(zip(old_lines, new_lines, strict=False), _MAX_EDITED_LINES)
        return list(takewhile(bool, (_edit_of_line(*pair) for pair in pairs)))

    first = edits(old, new)
    old, new = old[len(first) :], new[len(first) :]
    last = edits(reversed(old), reversed(new))[::-1]
    old, new = old[: len(old) - len(last)], new[: len(new) - len(last)]
    middle = [Segment("removed", "".join(old)), Segment("added", "".join(new))]
    return [segment for segments in (*first, middle, *last) for segment in segments]


def _edit_of_line(old: str, new: str) -> list[Segment]:
    """Return the segments of a line that was edited, or none if it was replaced."""
    segments = list(_segments(old, find_splices(old, new) or [Splice(0, len(old), new)]))
    kept_length = sum(len(segment.text) for segment in segments if segment.kind == "kept")
    return segments if 2 * kept_length >= max(len(old), len(new)) else []


def _without_long_kept_segments(segments: list[Segment]) -> list[Segment]:
    shortened = []
    for index, segment in enumerate(segments):
        shortened += _skip_middle(segment, is_first=index == 0, is_last=index == len(segments) - 1)
    return shortened


def _segments(old: str, splices: list[Splice]) -> Iterator[Segment]:
    position = 0
    for index, (start, removed_length, inserted) in enumerate(splices):
        end = start + removed_length
        next_start = splices[index + 1].at if index + 1 < len(splices) else len(old)
        # A splice may begin or end inside a word. Widen it, because people read whole words.
        word_start = trailing_word(old[position:start])
        word_end = leading_word(old[end:next_start])
        yield Segment("kept", old[position : start - len(word_start)])
        yield from _compare_words(
            word_start + old[start:end] + word_end, word_start + inserted + word_end
        )
        position = end + len(word_end)
    yield Segment("kept", old[position:])


def _compare_words(old: str, new: str) -> Iterator[Segment]:
    if max(len(old), len(new)) > _MAX_DIFFLIB_LENGTH:
        yield Segment("removed", old)
        yield Segment("added", new)
        return
    old_tokens, new_tokens = _TOKEN.findall(old), _TOKEN.findall(new)
    matcher = difflib.SequenceMatcher(str.isspace, old_tokens, new_tokens, autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_text = "".join(old_tokens[old_start:old_end])
        if tag == "equal":
            yield Segment("kept", old_text)
        else:
            yield Segment("removed", old_text)
            yield Segment("added", "".join(new_tokens[new_start:new_end]))


def _merge_adjacent(segments: Iterator[Segment]) -> list[Segment]:
    """Join neighbouring segments of the same kind, and drop the empty ones."""
    merged: list[Segment] = []
    for segment in segments:
        if merged and merged[-1].kind == segment.kind:
            merged[-1] = Segment(segment.kind, merged[-1].text + segment.text)
        elif segment.text:
            merged.append(segment)
    return merged


def _skip_middle(segment: Segment, is_first: bool, is_last: bool) -> list[Segment]:
    """Shorten a long unchanged segment to the words that are next to a change."""
    if segment.kind != "kept":
        return [segment]
    start = "" if is_first else segment.text[:_CONTEXT_LENGTH]
    end = "" if is_last else segment.text[-_CONTEXT_LENGTH:]
    # Break at a space where there is one.
    start = start.rpartition(" ")[0] or start
    end = end.partition(" ")[2] or end
    skipped_length = len(segment.text) - len(start) - len(end)
    if skipped_length < _CONTEXT_LENGTH:
        return [segment]
    skipped = Segment("skipped", f"{skipped_length:,} characters")
    return [Segment("kept", start), skipped, Segment("kept", end)]
