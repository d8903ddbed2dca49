"""In a record of external calls, what the state has too is only pointed at.

A prompt mostly repeats the state, and a reply mostly ends up in it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from burr_otel.notation.text import checksum, dumps

_SHORTEST = 64  # characters; a pointer to less would save nothing
_TEXTS_SOUGHT = 256  # within a longer one. Any number are found whole
_LEVELS = 8
_PLAIN_KEY = re.compile(r"[\w.-]{1,64}")
_PLACE = r"((?:/[\w.-]{1,64})+) (before|after) the step>"
_TEXT, _ITEMS = re.compile(f"<as {_PLACE}"), re.compile(rf"<items (\d+) to (\d+) of {_PLACE}")
_SIGN = re.compile("(?:before|after) the step>")


class Sources:
    """The texts and the lists of a state, before a step and after it."""

    def __init__(self, may_name: Callable[[str], bool]) -> None:
        self._may_name = may_name
        self._texts: dict[str, str] = {}
        self._lists: dict[str, list[str]] = {}
        self._items: dict[str, tuple[str, int]] = {}

    def add(self, values: Mapping[str, Any], when: str) -> None:
        """Take in plain JSON. `when` is `before` or `after`."""
        for pointer, value in self._places(dict(values), "", _LEVELS):
            place = f"{pointer} {when} the step>"
            if type(value) is str and len(value) >= _SHORTEST:
                self._texts.setdefault(value, place)
            elif type(value) is list and pointer.count("/") <= 3 and value:
                self._lists[place] = items = list(map(dumps, value))
                for index, item in enumerate(items):
                    self._items.setdefault(item, (place, index))

    def _places(self, value: Any, pointer: str, levels: int) -> Iterator[tuple[str, Any]]:
        yield pointer, value
        if type(value) is list and levels and value and type(value[0]) in (str, dict, list):
            for index, item in enumerate(value):
                yield from self._places(item, f"{pointer}/{index}", levels - 1)
        for key, item in value.items() if type(value) is dict and levels else ():
            if _PLAIN_KEY.fullmatch(key) and self._may_name(key):
                yield from self._places(item, f"{pointer}/{key}", levels - 1)

    def shortened(self, value: Any) -> Any:
        """The value with references. Check `can_be_shortened` first."""
        if type(value) is dict:
            return {key: self.shortened(item) for key, item in value.items()}
        if type(value) is list:
            return list(self._with_runs(value))
        return self._in_text(value) if type(value) is str and len(value) >= _SHORTEST else value

    def _with_runs(self, items: list[Any]) -> Iterator[Any]:
        texts, at = list(map(dumps, items)) if self._items else [], 0
        while at < len(items):
            place, first = self._items.get(texts[at], ("", 0)) if texts else ("", 0)
            source, count = self._lists.get(place, ()), 0
            while (
                texts[at + count : at + count + 1]
                == source[first + count : first + count + 1]
                != []
            ):
                count += 1
            if sum(map(len, texts[at : at + count])) >= _SHORTEST:
                yield f"<items {first} to {first + count - 1} of {place}"
                at += count
            else:
                yield self.shortened(items[at])
                at += 1

    def _in_text(self, text: str) -> str:
        if text in self._texts:
            return f"<as {self._texts[text]}"
        shorter = [one for one in self._texts if len(one) < len(text)][-_TEXTS_SOUGHT:]
        for one in sorted(shorter, key=len, reverse=True):
            text = text.replace(one, f"<as {self._texts[one]}")
        return text


def place_of(
    text: str,
    values: Mapping[str, Any],
    view: Callable[[Any], Any],
    may_name: Callable[[str], bool],
) -> str | None:
    """A pointer to this very text, if it is near the top of the values or the end of a list."""
    pending: list[tuple[str, Any]] = [("", dict(values))]
    for pointer, value in pending:
        if type(value) is str and value == text:
            return pointer
        if type(value) not in (str, int, float, bool, type(None), list, dict):
            value = view(value)
        if type(value) is list and pointer.count("/") < 3:
            pending += [(f"{pointer}/{n}", value[n]) for n in range(len(value))[-4:]]
        elif type(value) is dict and pointer.count("/") < 3 and len(value) <= 64:
            named = (k for k in value if type(k) is str and _PLAIN_KEY.fullmatch(k) and may_name(k))
            pending += [(f"{pointer}/{key}", value[key]) for key in named]
    return None


def checksum_of(calls: Any) -> str:
    """Whatever the order of their keys, which a state's spans do not keep."""
    return checksum([json.dumps(calls, sort_keys=True)])


def can_be_shortened(text: str) -> bool:
    """False if this JSON has words of the user's that would pass for a reference."""
    return not _SIGN.search(text)


def expanded(value: Any, find: Callable[[str, str], Any]) -> Any:
    """The value without references. `find` gets a pointer, and `before` or `after`."""
    if type(value) is dict:
        return {key: expanded(item, find) for key, item in value.items()}
    if type(value) is list:
        items = []
        for item in value:
            if type(item) is str and (run := _ITEMS.fullmatch(item)):
                items += find(run[3], run[4])[int(run[1]) : int(run[2]) + 1]
            else:
                items.append(expanded(item, find))
        return items
    return _TEXT.sub(lambda found: find(*found.groups()), value) if type(value) is str else value
