"""An edited text as runs of words that were kept, removed and added."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from burr_otel.notation.splices import Splice, find_splices

_SHORTEST = 40  # characters; less is read at a glance
_MOST_REFINED = 800  # characters; difflib's time is quadratic
_CONTEXT = 120
_LETTER = r"[^\W\u2e80-\ud7ff]"  # Chinese and its neighbours have no spaces
_TOKEN = re.compile(rf"{_LETTER}+|\s+|.", re.DOTALL)
_WORD = re.compile(rf"{_LETTER}{{0,30}}")


class Run(NamedTuple):
    kind: Literal["kept", "removed", "added", "skipped"]
    text: str


def marked_words(old: object, new: object) -> list[Run] | None:
    """None unless `new` is a long text that is mostly the old one."""
    if type(old) is not str or type(new) is not str or old == new or not (old and new):
        return None
    longest = max(len(old), len(new))
    splices = find_splices(old, new)
    if splices is None and _SHORTEST <= longest <= _MOST_REFINED // 2:
        splices = [Splice(0, len(old), new)]
    runs = _joined(_runs(old, splices or ()))
    kept = sum(len(run.text) for run in runs if run.kind == "kept")
    if not splices or 2 * kept < min(len(old), len(new)):
        return None
    return [part for n, run in enumerate(runs) for part in _shortened(run, n, len(runs))]


def _runs(old: str, splices: list[Splice] | tuple[()]) -> Iterator[Run]:
    done = 0
    for number, (at, removed, inserted) in enumerate(splices, 1):
        # A splice may begin or end inside a word. People read whole ones.
        end, limit = at + removed, splices[number].at if number < len(splices) else len(old)
        head, tail = _word_at(old[done:at][::-1])[::-1], _word_at(old[end:limit])
        yield Run("kept", old[done : at - len(head)])
        yield from _refined(head + old[at:end] + tail, head + inserted + tail)
        done = end + len(tail)
    yield Run("kept", old[done:])


def _word_at(text: str) -> str:
    found = _WORD.match(text)
    return found[0] if found else ""


def _refined(old: str, new: str) -> Iterator[Run]:
    if max(len(old), len(new)) > _MOST_REFINED:
        yield from (Run("removed", old), Run("added", new))
        return
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    matcher = difflib.SequenceMatcher(str.isspace, before, after, autojunk=False)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        yield Run("kept" if tag == "equal" else "removed", "".join(before[start:end]))
        yield Run("added", "" if tag == "equal" else "".join(after[new_start:new_end]))


def _joined(runs: Iterator[Run]) -> list[Run]:
    found: list[Run] = []
    for run in runs:
        if found and found[-1].kind == run.kind:
            found[-1] = Run(run.kind, found[-1].text + run.text)
        elif run.text:
            found.append(run)
    return found


def _shortened(run: Run, number: int, count: int) -> list[Run]:
    """Of what was kept, only the words near a change."""
    start = run.text[:_CONTEXT] if number else ""
    end = run.text[-_CONTEXT:] if number < count - 1 else ""
    start, end = start.rpartition(" ")[0] or start, end.partition(" ")[2] or end
    skipped = len(run.text) - len(start) - len(end)
    if run.kind != "kept" or skipped < _CONTEXT:
        return [run]
    return [Run("kept", start), Run("skipped", f"{skipped:,} characters"), Run("kept", end)]
