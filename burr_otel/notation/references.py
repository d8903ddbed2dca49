"""Shortens the record of a step's external calls by referring to values that the state holds.

A prompt mostly repeats the state, and a reply mostly ends up in it. Spans export the state anyway,
so the record replaces such values with two kinds of reference:

- `<as /question before the step>` replaces a text, or a part of a longer text.
- `<items 0 to 3 of /history after the step>` replaces consecutive items of a list.

The end of a reference, from its JSON pointer on, is called its target below.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from burr_otel.notation.text import checksum, dumps

_MIN_REFERENCED_CHARACTERS = 64  # A reference to less would save nothing.
# Only so many texts are searched for inside a longer text. Equal texts are always found.
_MAX_SUBSTRINGS_SEARCHED = 256
_MAX_TEXT_DEPTH = 8
_MAX_LIST_DEPTH = 3

# These limits keep `find_text` cheap on a large state.
_MAX_SEARCH_DEPTH = 3
_LAST_ITEMS_SEARCHED = 4
_LARGEST_DICT_SEARCHED = 64

_PLAIN_KEY = re.compile(r"[\w.-]{1,64}")
_TARGET = r"((?:/[\w.-]{1,64})+) (before|after) the step>"
_TEXT_REFERENCE = re.compile(f"<as {_TARGET}")
_ITEMS_REFERENCE = re.compile(rf"<items (\d+) to (\d+) of {_TARGET}")
_END_OF_REFERENCE = re.compile("(?:before|after) the step>")


class StateIndex:
    """The texts and lists that references can point to, in the state before and after a step.

    Args:
        may_name: Returns whether a key may appear in a reference. A key with a secret may not.
    """

    def __init__(self, may_name: Callable[[str], bool]) -> None:
        self._may_name = may_name
        self._text_targets: dict[str, str] = {}
        """The target of each long text."""
        self._lists: dict[str, list[str]] = {}
        """The JSON of the items of each list, by the list's target."""
        self._item_positions: dict[str, tuple[str, int]] = {}
        """The list's target and the index at which each item first occurs, by the item's JSON."""

    def add(self, values: Mapping[str, Any], when: str) -> None:
        """Index some keys of the state, given as plain JSON. `when` is `before` or `after`."""
        for pointer, value in self._referable_values(dict(values), "", _MAX_TEXT_DEPTH):
            target = f"{pointer} {when} the step>"
            if type(value) is str and len(value) >= _MIN_REFERENCED_CHARACTERS:
                self._text_targets.setdefault(value, target)
            elif type(value) is list and pointer.count("/") <= _MAX_LIST_DEPTH and value:
                self._lists[target] = items = list(map(dumps, value))
                for index, item in enumerate(items):
                    self._item_positions.setdefault(item, (target, index))

    def _referable_values(self, value: Any, pointer: str, depth: int) -> Iterator[tuple[str, Any]]:
        """Yield `value` and the values up to `depth` levels inside it, each after its pointer."""
        yield pointer, value
        if not depth:
            return
        if type(value) is list and value and type(value[0]) in (str, dict, list):
            for index, item in enumerate(value):
                yield from self._referable_values(item, f"{pointer}/{index}", depth - 1)
        elif type(value) is dict:
            for key, item in value.items():
                if _PLAIN_KEY.fullmatch(key) and self._may_name(key):
                    yield from self._referable_values(item, f"{pointer}/{key}", depth - 1)

    def with_references(self, value: Any) -> Any:
        """Return a copy of JSON data that uses references. Check `can_use_references` first."""
        if type(value) is dict:
            return {key: self.with_references(item) for key, item in value.items()}
        if type(value) is list:
            return self._list_with_references(value)
        if type(value) is str and len(value) >= _MIN_REFERENCED_CHARACTERS:
            return self._text_with_references(value)
        return value

    def _list_with_references(self, items: list[Any]) -> list[Any]:
        if not self._item_positions:
            return [self.with_references(item) for item in items]
        encoded = list(map(dumps, items))
        shortened, index = [], 0
        while index < len(items):
            target, first = self._item_positions.get(encoded[index], ("", 0))
            count = _count_equal_items(encoded, index, self._lists.get(target, []), first)
            if sum(map(len, encoded[index : index + count])) >= _MIN_REFERENCED_CHARACTERS:
                shortened.append(f"<items {first} to {first + count - 1} of {target}")
                index += count
            else:
                shortened.append(self.with_references(items[index]))
                index += 1
        return shortened

    def _text_with_references(self, text: str) -> str:
        if text in self._text_targets:
            return f"<as {self._text_targets[text]}"
        shorter_texts = [known for known in self._text_targets if len(known) < len(text)]
        for known in sorted(shorter_texts[-_MAX_SUBSTRINGS_SEARCHED:], key=len, reverse=True):
            text = text.replace(known, f"<as {self._text_targets[known]}")
        return text


def _count_equal_items(left: list[str], left_start: int, right: list[str], right_start: int) -> int:
    """Return how many consecutive items of two lists are equal, from the given indexes on."""
    available = min(len(left) - left_start, len(right) - right_start)
    count = 0
    while count < available and left[left_start + count] == right[right_start + count]:
        count += 1
    return count


def find_text(
    text: str,
    values: Mapping[str, Any],
    view: Callable[[Any], Any],
    may_name: Callable[[str], bool],
) -> str | None:
    """Return the pointer to a value that equals `text`, or None if a quick search finds none.

    Args:
        text: The text to find.
        values: Live values of the state. Only their top levels and the ends of lists are searched.
        view: Turns an object that is not plain JSON into a scalar, a list or a dict.
        may_name: Returns whether a key may appear in the pointer.
    """
    pending: list[tuple[str, Any]] = [("", dict(values))]
    for pointer, value in pending:
        if type(value) is str and value == text:
            return pointer
        if type(value) not in (str, int, float, bool, type(None), list, dict):
            value = view(value)
        if pointer.count("/") >= _MAX_SEARCH_DEPTH:
            continue
        if type(value) is list:
            last_indexes = range(len(value))[-_LAST_ITEMS_SEARCHED:]
            pending += [(f"{pointer}/{index}", value[index]) for index in last_indexes]
        elif type(value) is dict and len(value) <= _LARGEST_DICT_SEARCHED:
            for key, item in value.items():
                if type(key) is str and _PLAIN_KEY.fullmatch(key) and may_name(key):
                    pending.append((f"{pointer}/{key}", item))
    return None


def checksum_of(calls: Any) -> str:
    """Return the checksum of recorded calls. It ignores the order of keys, which spans may lose."""
    return checksum([json.dumps(calls, sort_keys=True)])


def can_use_references(json_text: str) -> bool:
    """Return False if the user's own words in `json_text` could be mistaken for a reference."""
    return not _END_OF_REFERENCE.search(json_text)


def expand_references(value: Any, find: Callable[[str, str], Any]) -> Any:
    """Return a copy of JSON data in which each reference is replaced by what it points to.

    Args:
        value: JSON data that may hold references.
        find: Gets a pointer and the word `before` or `after`, and returns that value of the state.
    """
    if type(value) is str:
        return _TEXT_REFERENCE.sub(lambda reference: find(*reference.groups()), value)
    if type(value) is dict:
        return {key: expand_references(item, find) for key, item in value.items()}
    if type(value) is not list:
        return value
    items = []
    for item in value:
        reference = _ITEMS_REFERENCE.fullmatch(item) if type(item) is str else None
        if reference:
            first, last, pointer, when = reference.groups()
            items += find(pointer, when)[int(first) : int(last) + 1]
        else:
            items.append(expand_references(item, find))
    return items
