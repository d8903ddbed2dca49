"""Finds the bytes to replace with spaces, so that JSON documents lose some spans and stay valid.

A scope, a resource or a trace that loses all of its spans goes too, since its attributes may name
the user. The outermost object always stays, so that each line remains a document.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

from burr_otel.erasure.records import key_of_log, key_of_span
from burr_otel.reading.formats.erasure_marks import ByteRange
from burr_otel.reading.spans import SpanKey

# In all the formats that we read, these keys lead from a document down to its lists of spans.
_KEYS_ABOVE_SPANS = {
    *("result", "resourceSpans", "scopeSpans", "resourceLogs", "scopeLogs"),
    *("trace", "batches", "instrumentationLibrarySpans", "data"),
}
_KEY_FUNCTION_BY_LIST = {"spans": key_of_span, "logRecords": key_of_log}

_DOCUMENT_START = re.compile(r"[{\[]")
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")
_decode = json.JSONDecoder().raw_decode


@dataclass
class _Value:
    """A JSON value, and what is to be erased inside it."""

    start: int
    """The position of the value, or of its key if it is a member of an object."""
    stop: int = 0
    has_erased_spans: bool = False
    has_kept_spans: bool = False
    kept_processes: set[str] = field(default_factory=set)
    """The ids of the processes that the kept spans name, in a download from Jaeger."""
    ranges: list[ByteRange] = field(default_factory=list)

    @property
    def loses_all_spans(self) -> bool:
        return self.has_erased_spans and not self.has_kept_spans

    def include(self, part: _Value) -> None:
        """Add what is known of the spans in `part`, which is inside this value."""
        self.has_erased_spans |= part.has_erased_spans
        self.has_kept_spans |= part.has_kept_spans
        self.kept_processes |= part.kept_processes


def find_span_ranges(data: bytes, keys: Container[SpanKey]) -> list[ByteRange]:
    """Return the ranges of `data` that hold the spans with these keys.

    The documents are valid after any number of the ranges have been erased in the order given.

    Raises:
        ValueError: `data` is not a run of whole JSON documents.
    """
    # In Latin-1 each byte is one character, so a position in the text is one in the file too.
    finder = _RangeFinder(data.decode("latin-1"), keys)
    ranges: list[ByteRange] = []
    position = 0
    try:
        while opening := _DOCUMENT_START.search(finder.text, position):
            document = finder.read_container(opening.start())
            ranges += document.ranges
            position = document.stop
    except (IndexError, AttributeError, TypeError) as error:
        raise ValueError("The data is not in a format of traces.") from error
    return ranges


class _RangeFinder:
    """Reads JSON down to its spans, and notes where each value begins and ends."""

    def __init__(self, text: str, keys: Container[SpanKey]) -> None:
        self.text = text
        self._keys = keys

    def read_container(self, start: int) -> _Value:
        """Read a value that may have spans somewhere inside it."""
        if self.text[start] == "[":
            return self._read_list(start, self.read_container)
        if self.text[start] == "{":
            return self._read_object(start)
        return self._skip(start)

    def _skip(self, start: int) -> _Value:
        return _Value(start, _decode(self.text, start)[1])

    def _next_token(self, position: int) -> int:
        separators = _SEPARATORS.match(self.text, position)
        assert separators is not None  # The pattern also matches an empty text.
        return separators.end()

    def _read_list(self, start: int, read_item: Callable[[int], _Value]) -> _Value:
        result = _Value(start)
        items = []
        position = self._next_token(start + 1)
        while self.text[position] != "]":
            item = read_item(position)
            items.append(item)
            result.include(item)
            if not item.loses_all_spans:
                result.ranges += item.ranges
            position = self._next_token(item.stop)
        result.stop = position + 1
        result.ranges += self._removal(items, [item.loses_all_spans for item in items], position)
        return result

    def _read_members(
        self, start: int, read_value: Callable[[str, int], _Value]
    ) -> tuple[dict[str, _Value], int]:
        """Return the members of the object at `start`, and the position of its closing brace."""
        members = {}
        position = self._next_token(start + 1)
        while self.text[position] != "}":
            name, name_end = _decode(self.text, position)
            member = members[name] = read_value(name, self._next_token(name_end))
            member.start = position
            position = self._next_token(member.stop)
        return members, position

    def _read_object(self, start: int) -> _Value:
        members, closing = self._read_members(start, self._read_member)
        result = _Value(start, closing + 1)
        for member in members.values():
            result.include(member)
            result.ranges += member.ranges
        if result.loses_all_spans:
            # Tempo's status goes first, because a partial answer with no spans is an error.
            is_status = [name == "status" for name in members]
            result.ranges[:0] = self._removal(list(members.values()), is_status, closing)
        if result.has_erased_spans and "processes" in members:
            # Jaeger's processes go last, because a span without its process is not read.
            opening = self.text.index("{", members["processes"].start)
            processes, closing = self._read_members(opening, lambda _, at: self._skip(at))
            is_unused = [name not in result.kept_processes for name in processes]
            result.ranges += self._removal(list(processes.values()), is_unused, closing)
        return result

    def _read_member(self, name: str, start: int) -> _Value:
        if name in _KEY_FUNCTION_BY_LIST and self.text[start] == "[":
            key_of = _KEY_FUNCTION_BY_LIST[name]
            return self._read_list(start, lambda position: self._read_span(position, key_of))
        if name in _KEYS_ABOVE_SPANS:
            return self.read_container(start)
        return self._skip(start)

    def _read_span(self, start: int, key_of: Callable[[dict[str, Any]], SpanKey]) -> _Value:
        span, stop = _decode(self.text, start)
        if key_of(span) in self._keys:
            return _Value(start, stop, has_erased_spans=True)
        return _Value(start, stop, has_kept_spans=True, kept_processes={span.get("processID")})

    def _removal(self, items: list[_Value], is_erased: list[bool], closing: int) -> list[ByteRange]:
        """Return the ranges that remove some items of a list or an object, with their commas.

        Each range ends where a kept item begins, or at the closing bracket.
        """
        ranges = []
        first_erased = last_kept = None
        for item, erased in zip(items, is_erased, strict=True):
            if not erased:
                if first_erased is not None:
                    ranges.append(ByteRange(first_erased.start, item.start))
                first_erased, last_kept = None, item
            elif first_erased is None:
                first_erased = item
        if first_erased is not None:
            start = first_erased.start
            if last_kept is not None:  # The last item that stays must not be followed by a comma.
                start = self.text.index(",", last_kept.stop)
            ranges.append(ByteRange(start, closing))
        return ranges
