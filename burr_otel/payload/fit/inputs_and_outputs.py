"""The short input and output that Phoenix and Langfuse show for a span."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from burr_otel.notation.text import dumps, escaped, size
from burr_otel.payload.fit.budget import Attributes
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.previews import Cut, NoRoom, Shortener, best_cut
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings

_ITEMS_RENDERED = 256
_PLACES_KEPT = 12
_ITEMS_KEPT = 3
_ASSISTANT = ("assistant", "ai", "model")


def rendered(settings: Settings, values: Mapping[str, Any]) -> Any:
    """As much of them as a glimpse can use. One text alone needs no name."""
    renderer = Renderer(settings.redactor, _ITEMS_RENDERED)
    tree = renderer.render(without_excluded(settings, dict(values)))
    if type(tree) is dict and len(tree) == 1 and _is_text(only := next(iter(tree.values()))):
        return only
    return tree


def glimpse(tree: Any, value_name: str, type_name: str, room: int) -> Attributes:
    """A rendered value in `room` bytes: a text as it is, and anything else as JSON."""

    def text(shorten: Shortener) -> str:
        shown = shorten(tree)
        return escaped(shown) if isinstance(shown, str) else dumps(shown)

    if tree is None or tree == {}:
        return {}
    shown = None
    with contextlib.suppress(NoRoom):
        shown = text(Shortener(Cut(room, room, room), room))
    if shown is None or size(shown) > room:
        if (cut := best_cut(text, room, room)) is None:
            return {}
        shown = text(Shortener(cut, room))
    return {value_name: shown} | ({} if _is_text(tree) else {type_name: "application/json"})


def _is_text(tree: Any) -> bool:
    return isinstance(tree, str | LongText)


class Output:
    """What one step or more gave: the last reply in a chat, else results and new values."""

    def __init__(self) -> None:
        self._reply: Any = None
        self._result: Any = None
        self._latest_last: dict[str, Any] = {}

    def add(self, operations: Iterable[Operation], result: Any) -> None:
        """Take in a step's diff and its rendered result."""
        self._result, kept = result, self._latest_last
        for operation in operations:
            place, value = operation.pointer[1:], operation.value
            if value is None:
                continue
            if place.endswith("/-"):
                earlier = kept.get(place := place[:-2])
                value = [*earlier[1 - _ITEMS_KEPT :], value] if type(earlier) is list else [value]
            if type(value) is list and value:
                self._reply = _reply_in(value[-1]) or self._reply
            kept.pop(place, None)
            kept[place] = value
            if len(kept) > _PLACES_KEPT:
                del kept[next(iter(kept))]

    def tree(self) -> Any:
        """As a rendered value."""
        if self._reply is not None:
            return self._reply
        changes = dict(reversed(self._latest_last.items()))
        if type(self._result) is dict:
            return self._result | {k: v for k, v in changes.items() if k not in self._result}
        return changes if self._result is None else self._result


def _reply_in(message: Any) -> Any:
    is_reply = type(message) is dict and message.get("role", message.get("type")) in _ASSISTANT
    return message.get("content") if is_reply else None
