"""Exports a value other than the state as one attribute: inputs, a result, a graph, a logged value.

A document that does not fit on its span is truncated to a preview there. Its full text can follow
on child spans, called continuations.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from burr_core.serde.placeholders import MAX_NODES
from burr_core.serde.type_names import UNKNOWN
from burr_otel.notation import markers
from burr_otel.notation.text import dumps, pointer_step, size
from burr_otel.notation.types import Types
from burr_otel.payload.fit.allowance import encode_within
from burr_otel.payload.fit.budget import NUMBER_SIZE
from burr_otel.payload.fit.previews import Shortener, best_preview
from burr_otel.payload.redact.exclusions import without_excluded
from burr_otel.payload.redact.redactor import NoRedactor
from burr_otel.payload.redact.renderer import LongText, Renderer, as_attribute, as_plain_json
from burr_otel.payload.redact.settings import Settings
from burr_otel.payload.redact.state_follower import user_values

_NO_REDACTOR = NoRedactor()


class Document:
    """One value. It is rendered at once, since it may be edited later, and truncated at the end.

    Args:
        settings: The rules for redaction and size.
        value: Any live value.
        name: The name under which the user logged the value, if it is a logged attribute. Such a
            value is never continued, and is not encoded as JSON if it is a scalar.
    """

    tree: Any
    """The rendered value."""
    value: Any
    """The attribute's value, or None if it is too large and has no preview (yet)."""
    size: int
    """The bytes that the attribute needs. This is an estimate if it exceeds `max_bytes`."""
    min_size: int
    """The same as `size`. Only a `Patch` has parts that it can do without."""
    is_preview = False
    """True if `value` was truncated."""
    omitted_changes = 0
    """Always zero. Only a `Patch` can omit changes."""
    _preview_bytes: int | None = None

    def __init__(self, settings: Settings, value: Any, name: str | None = None) -> None:
        self.can_continue = name is None
        self.secrets: list[Any] = []
        """The values that were hidden whole."""
        # Without continuations, one span must hold the value, and it cannot hold more items than
        # it has bytes.
        has_continuations = self.can_continue and settings.max_step_bytes > 0
        max_items = MAX_NODES if has_continuations else settings.max_bytes
        self._renderer = renderer = Renderer(settings.redactor, max_items)
        renderer.secrets = self.secrets
        if name is None:
            self.tree = renderer.render(without_excluded(settings, value, self.secrets))
        else:
            value = without_excluded(settings, {name: value}, self.secrets)[name]
            self.tree = renderer.render_named(name, value, pointer_step(name))
        self._set_value_and_size(settings)

    def hide_copies(self, settings: Settings) -> None:
        """Hide the secrets that `settings` has learned since the value was rendered."""
        self._renderer.redactor = settings.redactor
        self.tree = self._renderer.hide_copies(self.tree)
        self._set_value_and_size(settings)
        if self._preview_bytes is not None:
            self.keep_only_preview(self._preview_bytes)

    def _set_value_and_size(self, settings: Settings) -> None:
        renderer = self._renderer
        self.value = None
        self.size = renderer.characters
        if self.size <= settings.max_bytes:
            data = as_plain_json(self.tree) if renderer.has_long_text else self.tree
            self.value = self._encode(data)
            self.size = size(self.value) if isinstance(self.value, str) else NUMBER_SIZE
        self.min_size = self.size

    def _encode(self, data: Any) -> Any:
        """Return JSON data as an attribute's value: JSON text, or a logged scalar as it is."""
        scalar = None if self.can_continue else as_attribute(data)
        return dumps(data) if scalar is None else scalar

    @property
    def redacted(self) -> bool:
        """Whether something in the value is hidden."""
        return self._renderer.redacted

    @property
    def truncated(self) -> bool:
        """Whether something in the value is missing from the attribute."""
        return self.is_preview or self._renderer.truncated

    def types(self) -> Types:
        """Return the types in the value. If it cannot be rebuilt, its own type is unknown."""
        renderer = self._renderer
        types = renderer.types
        if renderer.redactor.functions:
            as_plain_json(self.tree)  # `rewritten` is final once the functions have seen each text.
        if renderer.rewritten:
            return {"": f"{UNKNOWN} redacted"}
        if renderer.truncated and not any(name.startswith(UNKNOWN) for name in types.values()):
            return {"": f"{UNKNOWN} private"}
        return types

    def keep_only_preview(self, target: int) -> None:
        """Truncate the value to about `target` bytes, however much room its span has."""
        self._preview_bytes, self.is_preview = target, False
        if self.size > target:
            self.truncate(target, 2 * target)
            self.size = self.min_size = size(self.value or "")

    def truncate(self, target: int, room: int) -> None:
        """Make `value` a preview of about `target` bytes, or None if none fits in `room` bytes."""
        preview = best_preview(lambda shorten: str(self._encode(shorten(self.tree))), target, room)
        if preview is None:
            self.value, self.is_preview = None, True
            return
        shorten = Shortener(preview.limits, room)
        self.value = self._encode(shorten(self.tree))
        self.is_preview = shorten.truncations > 0

    def continuation(self, room: int) -> str | None:
        """Return the value's JSON, with parts dropped to fit `room` bytes. None if nothing fits."""
        trees = [self._tree_to_continue()]
        return encode_within(trees, [0], lambda values: dumps(values[0].data), room, self.min_size)

    def _tree_to_continue(self) -> Any:
        return self.tree


class Verbatim(Document):
    """A document of plain JSON that is redacted already, or that holds none of a user's values."""

    def __init__(self, settings: Settings, value: Any, is_redacted: bool = False) -> None:
        self.can_continue, self.secrets = True, []
        self._data, self._text = value, dumps(value)
        self._renderer = Renderer(_NO_REDACTOR)
        self._renderer.redacted = is_redacted
        self.size = self.min_size = size(self._text)
        self.value = self._text if self.size <= settings.max_bytes else None

    @functools.cached_property
    def tree(self) -> Any:  # type: ignore[override,unused-ignore]
        """The rendered value. It is needed only to truncate the document."""
        return self._renderer.render(self._data)

    def continuation(self, room: int) -> str | None:
        return self._text if self.size <= room else super().continuation(room)


class Result(Document):
    """An action's result, whose continuation points to the state instead of repeating it.

    Many results repeat a part of the state, so a whole chat history would be sent at every step.
    """

    def __init__(self, settings: Settings, result: Any, state: Mapping[str, Any]) -> None:
        super().__init__(settings, result)
        self._result, self._state = result, state

    def _tree_to_continue(self) -> Any:
        if type(self._result) is not dict or type(self.tree) is not dict:
            return self.tree
        state_keys_by_id = {id(value): key for key, value in user_values(self._state).items()}
        tree = self.tree.copy()
        for key, value in self._result.items():
            if id(value) in state_keys_by_id and type(tree.get(key)) in (list, dict, LongText):
                state_key = self._renderer.render_key(state_keys_by_id[id(value)])
                tree[key] = markers.same_as(pointer_step(state_key))
        return tree
