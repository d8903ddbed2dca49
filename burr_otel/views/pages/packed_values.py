"""Packs users' values into the JSON of a page, for `static/packed_values.js` to read on demand.

A report shows the state after every step, and most of it is the same each time. So a state is
stored as a patch on the previous one, a long text is stored once, and an edited text is stored as
its edit. A long list, such as a prompt, refers to the items that an earlier one has too. The size
of a page then depends on how much changed, and not on the size of the state.

    value                    packed as
    dict                     an object with "." before each key, so that JavaScript neither
                             reorders numeric keys nor treats "__proto__" specially
    list                     an array
    long list outside a state  an object whose key "list" has its index in `lists`
    number, bool or None     its JSON text as a string, because JavaScript would round a number
    short text               a string with "'" before it
    long text                a number: its index in `texts`

An entry of `texts` is a string, or an edit: `[index of the old text, [start, end, new], ...]`.
An entry of `lists` has runs, each `[item]` or `[index of an earlier list, start, end]`.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Hashable, Iterable
from typing import Any

from markupsafe import Markup

from burr_core.state.json_diff import JsonTracker
from burr_otel.history.messages import Message
from burr_otel.notation.splices import Splice, find_splices

_MIN_LONG_TEXT = 48
_MIN_TEXT_TO_COMPARE = 400
_MIN_LONG_LIST = 8
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class PackedValues:
    """Collects the values of a page or a report. The HTML refers to each by its index."""

    def __init__(self) -> None:
        self._texts: list[Any] = []
        self._text_indexes: dict[str, int] = {}
        self._value_indexes: dict[str, int] = {}  # by the JSON text of the packed value
        self._last_text_by_place: dict[Hashable, str] = {}
        self._packed_messages: dict[Message, str] = {}
        self._lists = _SharedLists()
        self._patches: list[list[Any]] = []
        self._tracker = JsonTracker({})

    def add(self, value: Any, place: Hashable = None) -> int:
        """Store a JSON value, and return its index. Equal values share one index.

        `place` says what the value is, such as the arguments of one function. A long text is
        stored as an edit of the last one in the same place, if they are alike.
        """
        return self._add_packed(self._pack_shared(value, place))

    def add_parts(self, message: Message, place: Hashable = None) -> int:
        """Store a message in the form that `static/messages.js` reads, and return its index."""
        return self.add(_as_list(message), (place, message.role))

    def add_messages(self, messages: Iterable[Message]) -> int:
        """Store a list of messages, and return its index."""
        items = []
        for message in messages:
            if message not in self._packed_messages:
                self._packed_messages[message] = _dumps(self._pack_shared(_as_list(message), None))
            items.append(self._packed_messages[message])
        return self._add_packed({"list": self._lists.add(tuple(items))})

    def add_state(self, state: dict[str, Any]) -> int:
        """Store a state, and return its index. Add states in order, to keep the patches small."""
        patch = []
        for change in self._tracker.update(state):
            if change.op != "order":
                path = [f".{key}" if type(key) is str else key for key in change.path]
                patch.append([change.op, path, self._pack(change.live, change.old)])
        self._patches.append(patch)
        return len(self._patches) - 1

    def as_script(self) -> Markup:
        """Return everything that was stored, as JSON for a `script` element."""
        texts, patches = _dumps(self._texts), _dumps(self._patches)
        values, lists = ",".join(self._value_indexes), ",".join(self._lists.entries)
        return escape_for_script(
            f'{{"texts":{texts},"values":[{values}],"lists":[{lists}],"patches":{patches}}}'
        )

    def _add_packed(self, packed: Any) -> int:
        return self._value_indexes.setdefault(_dumps(packed), len(self._value_indexes))

    def _pack_shared(self, value: Any, place: Hashable) -> Any:
        """Pack a value that is not part of a state, so it can refer to earlier lists and texts."""
        if type(value) is dict:
            return {f".{key}": self._pack_shared(item, (place, key)) for key, item in value.items()}
        if type(value) is list:
            items = [self._pack_shared(item, place) for item in value]
            if len(items) < _MIN_LONG_LIST:
                return items
            return {"list": self._lists.add(tuple(map(_dumps, items)))}
        if type(value) is not str or len(value) < _MIN_TEXT_TO_COMPARE:
            return self._pack(value)
        packed = self._pack(value, self._last_text_by_place.get(place))
        self._last_text_by_place[place] = value
        return packed

    def _pack(self, value: Any, old_value: Any = None) -> Any:
        if type(value) is dict:
            return {f".{key}": self._pack(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(self._pack, value))
        if type(value) is not str:
            return _dumps(value)
        if len(value) < _MIN_LONG_TEXT:
            return f"'{value}"
        if value not in self._text_indexes:
            self._texts.append(self._text_entry(value, old_value))
            self._text_indexes[value] = len(self._texts) - 1
        return self._text_indexes[value]

    def _text_entry(self, text: str, old_value: Any) -> Any:
        """Return `text` as an edit of the value that it replaced if possible, and else as it is."""
        if type(old_value) is not str or old_value not in self._text_indexes:
            return text
        splices = find_splices(old_value, text)
        if not splices:
            return text
        return [self._text_indexes[old_value], *_utf16_splices(old_value, splices)]


class _SharedLists:
    """Stores lists of JSON texts. Each refers to the runs of items that earlier lists have."""

    def __init__(self) -> None:
        self.entries: list[str] = []
        """The runs of each list, as JSON."""
        self._indexes: dict[tuple[str, ...], int] = {}
        self._lists: list[tuple[str, ...]] = []
        self._latest_places: dict[str, tuple[int, int]] = {}
        """The last list that has each item, and the item's first position in it."""

    def add(self, items: tuple[str, ...]) -> int:
        """Store a list unless it is stored already, and return its index."""
        if items in self._indexes:
            return self._indexes[items]
        items = tuple(map(sys.intern, items))  # All the lists then share one copy of each item.
        runs = []
        position = 0
        while position < len(items):
            if items[position] not in self._latest_places:
                runs.append(f"[{items[position]}]")
                position += 1
                continue
            source, start = self._latest_places[items[position]]
            earlier, end = self._lists[source], start
            while end < len(earlier) and position < len(items) and earlier[end] == items[position]:
                end, position = end + 1, position + 1
            runs.append(f"[{source},{start},{end}]")
        index = self._indexes[items] = len(self._lists)
        self._lists.append(items)
        self.entries.append(f"[{','.join(runs)}]")
        for position in reversed(range(len(items))):
            self._latest_places[items[position]] = index, position
        return index


def _as_list(message: Message) -> list[Any]:
    parts = ([part.kind, part.text, part.tool, part.is_error] for part in message.parts)
    return [message.role, *parts]


def _utf16_splices(old: str, splices: Iterable[Splice]) -> list[tuple[int, int, str]]:
    """Return each splice's start, end and new text. JavaScript counts positions in UTF-16 units."""

    def utf16_offset(index: int) -> int:
        return len(old[:index].encode("utf-16-le", "surrogatepass")) // 2

    return [
        (utf16_offset(start), utf16_offset(start + removed), inserted)
        for start, removed, inserted in splices
    ]


def escape_for_script(json_text: str) -> Markup:
    """Escape the `<` that could close a `script` element, and lone surrogates, in JSON text."""
    return Markup(json_text.replace("<", "\\u003c").encode(errors="backslashreplace").decode())
