"""Makes the short previews of a span's input and output, which Phoenix and Langfuse display.

These previews are for people only. No reader rebuilds a value from them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from burr_otel.notation.text import dumps, escaped, size
from burr_otel.payload.fit.budget import Attributes
from burr_otel.payload.fit.operations import Operation
from burr_otel.payload.fit.previews import Limits, NoRoom, Shortener, best_preview
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings

_MAX_ITEMS_RENDERED = 256
_MAX_NEW_VALUES = 12
_MAX_APPENDED_ITEMS = 3
_ASSISTANT_ROLES = ("assistant", "ai", "model")


def render_input(settings: Settings, values: Mapping[str, Any]) -> Any:
    """Render as much of `values` as a preview can use. A single text is shown without its name."""
    renderer = Renderer(settings.redactor, _MAX_ITEMS_RENDERED)
    tree = renderer.render(without_excluded(settings, dict(values)))
    if type(tree) is dict and len(tree) == 1:
        [only_value] = tree.values()
        if _is_text(only_value):
            return only_value
    return tree


def preview_attributes(tree: Any, value_name: str, type_name: str, room: int) -> Attributes:
    """Return the attributes that preview a value, or none if it is empty or nothing fits.

    Args:
        tree: A rendered value. A text is shown as it is, and anything else as JSON.
        value_name: The name of the attribute for the preview.
        type_name: The name of the attribute for the MIME type, which is set only for JSON.
        room: The bytes that the preview may take.
    """

    def encode(shorten: Shortener) -> str:
        data = shorten(tree)
        return escaped(data) if isinstance(data, str) else dumps(data)

    if tree is None or tree == {}:
        return {}
    # Most values fit as they are, which saves the search for the best limits.
    preview = None
    with contextlib.suppress(NoRoom):
        preview = encode(Shortener(Limits(room, room, room), room))
    if preview is None or size(preview) > room:
        best = best_preview(encode, room, room)
        if best is None:
            return {}
        preview = best.text
    if _is_text(tree):
        return {value_name: preview}
    return {value_name: preview, type_name: "application/json"}


def _is_text(tree: Any) -> bool:
    return isinstance(tree, str | LongText)


class Output:
    """The output of one or more steps, for a preview.

    In a chat, the output is the assistant's last reply. Otherwise it is the last step's result,
    together with the values that were most recently written to the state.
    """

    def __init__(self) -> None:
        self._reply: Any = None
        self._result: Any = None
        self._new_values: dict[str, Any] = {}
        """The rendered values by their paths in the state, the most recently written last."""

    def add(self, operations: Iterable[Operation], result: Any) -> None:
        """Add the operations of one step's diff, and the step's rendered result."""
        self._result = result
        new_values = self._new_values
        for operation in operations:
            path, value = operation.pointer[1:], operation.value
            if value is None:
                continue
            if path.endswith("/-"):  # An item was appended. It joins the last few before it.
                path = path[:-2]
                earlier = new_values.get(path)
                if type(earlier) is list:
                    value = [*earlier[1 - _MAX_APPENDED_ITEMS :], value]
                else:
                    value = [value]
            if type(value) is list and value:
                self._reply = _assistant_reply(value[-1]) or self._reply
            new_values.pop(path, None)
            new_values[path] = value
            if len(new_values) > _MAX_NEW_VALUES:
                del new_values[next(iter(new_values))]

    def tree(self) -> Any:
        """Return the output as a rendered value."""
        reply, result = self._reply, self._result
        if reply is not None:
            return reply
        newest_first = dict(reversed(self._new_values.items()))
        if type(result) is dict:
            return result | {key: item for key, item in newest_first.items() if key not in result}
        return newest_first if result is None else result


def _assistant_reply(message: Any) -> Any:
    """Return the content of a chat message from the assistant, or None for any other value."""
    if type(message) is dict and message.get("role", message.get("type")) in _ASSISTANT_ROLES:
        return message.get("content")
    return None
