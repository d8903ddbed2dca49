"""Users' values, packed for `static/values.js`, which unfolds them on demand.

A long text is kept once, and an edited one as its edit. A state is a patch on the one packed
before it. So the size follows the changes.
"""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from burr_core.serde.placeholders import OPAQUE
from burr_core.state.diff import ChangeTracker
from burr_otel.notation.splices import find_splices

_SHORTEST_SHARED = 48


class Values:
    def __init__(self) -> None:
        self._text_numbers: dict[str, int] = {}
        self._texts: list[Any] = []
        self._values: dict[str, int] = {}
        self._patches: list[list[Any]] = []
        self._tracker = ChangeTracker(lambda value: OPAQUE, exact=True)

    def add(self, value: Any) -> int:
        """Its number."""
        return self._values.setdefault(_dumps(self._packed(value)), len(self._values))

    def add_state(self, state: dict[str, Any]) -> int:
        """Its number. Add a line's states in order, so that the patches are small."""
        patch = []
        for change in self._tracker.update(state):
            if change.op != "order":
                path = [f".{key}" if type(key) is str else key for key in change.path]
                patch.append([change.op, path, self._packed(change.live, change.old)])
        self._patches.append(patch)
        return len(self._patches) - 1

    def as_script(self) -> Markup:
        """JSON that is safe within a `script` element."""
        parts = _dumps(self._texts), f"[{','.join(self._values)}]", _dumps(self._patches)
        return script_data('{{"texts":{},"values":{},"patches":{}}}'.format(*parts))

    def _packed(self, value: Any, earlier: Any = None) -> Any:
        """A scalar becomes text, since JavaScript would round it, and keys get a leading dot."""
        if type(value) is dict:
            return {f".{key}": self._packed(item) for key, item in value.items()}
        if type(value) is list:
            return list(map(self._packed, value))
        if type(value) is not str:
            return _dumps(value)
        return f"'{value}" if len(value) < _SHORTEST_SHARED else self._text(value, earlier)

    def _text(self, text: str, earlier: Any) -> int:
        if text not in self._text_numbers:
            base = self._text_numbers.get(earlier) if type(earlier) is str else None
            splices = None if base is None else find_splices(earlier, text)
            self._text_numbers[text] = len(self._texts)
            self._texts.append([base, *_in_utf16(earlier, splices)] if splices else text)
        return self._text_numbers[text]


def _in_utf16(old: str, splices: Iterable[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """Each splice's start, end and new text, counted as JavaScript counts."""

    def place(at: int) -> int:
        return len(old[:at].encode("utf-16-le", "surrogatepass")) // 2

    return [(place(at), place(at + removed), inserted) for at, removed, inserted in splices]


_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def script_data(text: str) -> Markup:
    """JSON with nothing that could end its element, and no lone surrogate."""
    return Markup(text.replace("<", "\\u003c").encode(errors="backslashreplace").decode())
