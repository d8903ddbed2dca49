"""Packs users' values into the JSON of a page, for `static/packed_values.js` to read on demand.

A report shows the state after every step, and most of it is the same each time. So a state is
stored as a patch on the previous one, a long text is stored once, and an edited text is stored as
its edit. The size of a page then depends on how much changed, and not on the size of the state.

    value                    packed as
    dict                     an object with "." before each key, so that JavaScript neither
                             reorders numeric keys nor treats "__proto__" specially
    list                     an array
    number, bool or None     its JSON text as a string, because JavaScript would round a number
    short text               a string with "'" before it
    long text                a number: its index in `texts`

An entry of `texts` is a string, or an edit: `[index of the old text, [start, end, new], ...]`.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from burr_core.serde.placeholders import OPAQUE
from burr_core.state.diff import ChangeTracker
from burr_otel.notation.splices import Splice, find_splices

_MIN_LONG_TEXT = 48
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class PackedValues:
    """Collects the values of a page or a report. The HTML refers to each by its index."""

    def __init__(self) -> None:
        self._texts: list[Any] = []
        self._text_indexes: dict[str, int] = {}
        self._value_indexes: dict[str, int] = {}  # by the JSON text of the packed value
        self._patches: list[list[Any]] = []
        self._tracker = ChangeTracker(lambda value: OPAQUE, exact=True)

    def add(self, value: Any) -> int:
        """Store a JSON value, and return its index. Equal values share one index."""
        return self._value_indexes.setdefault(_dumps(self._pack(value)), len(self._value_indexes))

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
        values = ",".join(self._value_indexes)
        return escape_for_script(f'{{"texts":{texts},"values":[{values}],"patches":{patches}}}')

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
