"""Shortens the record of a step's external calls by referring to values that the state holds.

A prompt mostly repeats the state, and a reply mostly ends up in it. Spans export the state anyway,
so the record replaces such values with references:

- `<as /question before the step>` replaces a text, or a part of a longer text.
- `<items 0 to 3 of /history after the step>` replaces consecutive items of a list.
- `<as text 2 of the step>` replaces a text that the record itself has already, as when a marked
  function passes its argument on to a model. The record's long texts are numbered from 0.

The end of a reference, from its JSON pointer or the word `text` on, is called its target below.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from burr_otel.notation.text import checksum

_MIN_REFERENCED_CHARACTERS = 64  # A reference to less would save nothing.
# Only so many texts are searched for inside a longer text. Equal texts are always found.
_MAX_SUBSTRINGS_SEARCHED = 256
_MAX_TEXTS_CONSIDERED = 1024
_MAX_TEXT_DEPTH = 8
_MAX_LIST_DEPTH = 3

# These limits keep `find_text` cheap on a large state.
_MAX_SEARCH_DEPTH = 6
_LAST_ITEMS_SEARCHED = 4
_LARGEST_DICT_SEARCHED = 64

_PLAIN_KEY = re.compile(r"[\w.-]{1,64}")
_TARGET = r"((?:/[\w.-]{1,64})+) (before|after) the step>"
_TEXT_REFERENCE = re.compile(rf"<as (?:{_TARGET}|text (\d+) of the step>)")
_ITEMS_REFERENCE = re.compile(rf"<items (\d+) to (\d+) of {_TARGET}")
_END_OF_REFERENCE = re.compile("(?:before|after|of) the step>")
_encode_sorted = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class EndOfList(NamedTuple):
    """The last items of a list in the state. References point only to those."""

    first_index: int
    items: list[Any]


class StateIndex:
    """The texts and lists that references can point to, in the state before and after a step.

    Args:
        may_name: Returns whether a key may appear in a reference. A key with a secret may not.
    """

    def __init__(self, may_name: Callable[[str], bool]) -> None:
        self._may_name = may_name
        self._text_targets: dict[str, str] = {}
        """The target of each long text."""
        self._own_text_count = 0
        self._lists: dict[str, EndOfList] = {}
        """The `repr` of the last items of each list, by the list's target."""
        self._item_positions: dict[str, tuple[str, int]] = {}
        """The list's target and the position among its last items, by each item's `repr`."""

    def add(self, values: Mapping[str, Any], when: str) -> None:
        """Index some keys of the state, given as plain JSON. `when` is `before` or `after`."""
        self._add(dict(values), "", f" {when} the step>", _MAX_TEXT_DEPTH)

    def _add(self, container: Any, pointer: str, ending: str, depth: int) -> None:
        """Index the texts and lists up to `depth` levels inside a dict or a list."""
        entries: Iterable[tuple[Any, Any]]
        if type(container) is dict:
            entries = container.items()
        else:
            end = container if type(container) is EndOfList else EndOfList(0, container)
            if not end.items:
                return
            if pointer.count("/") <= _MAX_LIST_DEPTH:
                self._add_list(end, pointer + ending)
            if type(end.items[0]) not in (str, dict, list):
                return
            entries = enumerate(end.items, end.first_index)
        for key, value in entries:
            is_long_text = type(value) is str and len(value) >= _MIN_REFERENCED_CHARACTERS
            if not is_long_text and type(value) not in (dict, list, EndOfList):
                continue
            if type(key) is str and not (_PLAIN_KEY.fullmatch(key) and self._may_name(key)):
                continue
            if is_long_text:
                self._text_targets.setdefault(value, f"{pointer}/{key}{ending}")
            elif depth > 1:
                self._add(value, f"{pointer}/{key}", ending, depth - 1)

    def _add_list(self, end: EndOfList, target: str) -> None:
        items = list(map(repr, end.items))  # Unlike `==`, this tells 1 from 1.0.
        self._lists[target] = EndOfList(end.first_index, items)
        for position, item in enumerate(items):
            self._item_positions.setdefault(item, (target, position))

    def with_references(self, value: Any) -> Any:
        """Return a copy of JSON data that uses references.

        Call this once, with the whole record, since it numbers the texts on its way.
        """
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
        encoded = list(map(repr, items))
        shortened, index = [], 0
        while index < len(items):
            if encoded[index] in self._item_positions:
                target, position = self._item_positions[encoded[index]]
                known = self._lists[target]
                count = _count_equal_items(encoded, index, known.items, position)
                if sum(map(len, encoded[index : index + count])) >= _MIN_REFERENCED_CHARACTERS:
                    first = known.first_index + position
                    shortened.append(f"<items {first} to {first + count - 1} of {target}")
                    index += count
                    continue
            shortened.append(self.with_references(items[index]))
            index += 1
        return shortened

    def _text_with_references(self, text: str) -> str:
        if text in self._text_targets:
            return f"<as {self._text_targets[text]}"
        newest_texts = itertools.islice(reversed(self._text_targets), _MAX_TEXTS_CONSIDERED)
        shorter_texts = [known for known in newest_texts if len(known) < len(text)]
        shortened = text
        for known in sorted(shorter_texts[:_MAX_SUBSTRINGS_SEARCHED], key=len, reverse=True):
            shortened = shortened.replace(known, f"<as {self._text_targets[known]}")
        self._text_targets[text] = f"text {self._own_text_count} of the step>"
        self._own_text_count += 1
        return shortened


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


def as_record(calls: list[Any], state_index: StateIndex) -> dict[str, Any]:
    """Return the value of the `burr.calls` attribute: the calls with references, and a checksum."""
    text = _encode_sorted(calls)
    record: dict[str, Any] = {"crc32": checksum([text])}
    # If the user's own words look like a reference, a reader must not expand anything.
    if " the step>" in text and _END_OF_REFERENCE.search(text):
        return record | {"literal": True, "calls": calls}
    return record | {"calls": state_index.with_references(calls)}


def checksum_of(calls: Any) -> str:
    """Return the checksum of recorded calls. It ignores the order of keys, which spans may lose."""
    return checksum([_encode_sorted(calls)])


def expand_references(record: Any, find: Callable[[str, str], Any]) -> Any:
    """Return a copy of a record in which each reference is replaced by what it points to.

    Args:
        record: JSON data that may hold references.
        find: Gets a pointer and the word `before` or `after`, and returns that value of the state.
    """
    own_texts: list[str] = []

    def look_up(reference: re.Match[str]) -> Any:
        pointer, when, number = reference.groups()
        return find(pointer, when) if number is None else own_texts[int(number)]

    def expand(value: Any) -> Any:
        if type(value) is str:
            text = _TEXT_REFERENCE.sub(look_up, value)
            if len(text) >= _MIN_REFERENCED_CHARACTERS and not _TEXT_REFERENCE.fullmatch(value):
                own_texts.append(text)
            return text
        if type(value) is dict:
            return {key: expand(item) for key, item in value.items()}
        if type(value) is not list:
            return value
        items = []
        for item in value:
            reference = _ITEMS_REFERENCE.fullmatch(item) if type(item) is str else None
            if reference:
                first, last, pointer, when = reference.groups()
                items += find(pointer, when)[int(first) : int(last) + 1]
            else:
                items.append(expand(item))
        return items

    return expand(record)
