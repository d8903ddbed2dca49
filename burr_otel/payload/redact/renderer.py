"""Turns any value into JSON data that is safe to export, in bounded time and memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import islice
from typing import Any

from burr_core.serde.placeholders import MAX_NODES, NOT_SHOWN, OPAQUE, Summary, describe
from burr_core.serde.type_names import FIELD, PRIVATE, STORED, UNKNOWN, TypeName
from burr_core.state.diff import MAX_DEPTH
from burr_core.state.mirror import Number, Opaque, Viewed, has_text_keys
from burr_otel.notation import markers
from burr_otel.notation.text import clip, escaped, pointer_step
from burr_otel.notation.types import Types
from burr_otel.payload.redact.redactor import SCRUB_MARGIN, NoRedactor, Redactor
from burr_otel.payload.secrets.containers import CONCEALED, conceal, is_concealed
from burr_otel.payload.view.objects import type_name, view

_MAX_INT_BITS = 10_000  # Python refuses to print an integer of over 4,300 digits
_MAX_EXACT_INT = 2**53
_LONGEST_SHORT_TEXT = 1024
_MOST_SCRUBBED_AT_ONCE = 8192
_ITEMS_OF_A_CUT_CONTAINER = 2048


class MoreItems(str):
    """The last entry of a list or a dict that was cut. It remembers, in case of a second cut."""

    missing: int

    def __new__(cls, missing: int) -> MoreItems:
        text = super().__new__(cls, markers.more(missing))
        text.missing = missing
        return text


class LongText:
    """A text that is redacted only once it is known how much of it will be exported."""

    __slots__ = ("_read", "_renderer", "_shown", "pointer", "raw")

    def __init__(self, renderer: Renderer, raw: str, pointer: str) -> None:
        self._renderer, self.raw, self.pointer = renderer, raw, pointer
        self._read = 0

    def whole(self) -> Any:
        """All of it, redacted. The user's function may have made it something other than text."""
        return self.start(len(self.raw))[0]

    def start(self, length: int) -> tuple[Any, int]:
        """About `length` characters or more, redacted, and how many that leaves out."""
        if self._renderer.redactor.needs_whole_texts:
            length = len(self.raw)
        # A preview tries several lengths, and one reading serves them all.
        wanted = min(len(self.raw), max(length, _LONGEST_SHORT_TEXT) + SCRUB_MARGIN)
        if self._read < wanted or not self._read:
            self._shown = self._renderer.scrubbed(self.raw[:wanted], self.pointer)
            self._read = wanted  # last, since threads share a graph's texts
        if self._read == len(self.raw) or type(self._shown) is not str:
            return self._shown, 0
        kept = self._shown[:-SCRUB_MARGIN]
        return kept, len(self.raw) - len(kept)


class Renderer:
    """Renders one value, or a tracker's mirror of it, and notes what it had to change.

    The result is JSON data, but for a `LongText` in the place of each long text.
    """

    truncated = False
    redacted = False
    rewritten = False
    """The user's function changed something, which leaves no marker to find it by."""
    has_long_text = False
    characters = 0
    """About the size of the JSON."""
    secrets: list[Any] | None = None
    """If a list, it collects what was hidden for its name."""

    def __init__(
        self, redactor: Redactor, max_items: int = MAX_NODES, view: Callable[[Any], Any] = view
    ) -> None:
        self.redactor, self._items_left, self._view = redactor, max_items, view
        # Each entry is a pointer and a type name. A pointer starts empty, and each container puts
        # its own step in front on the way back up, so plain values never pay for pointers.
        self._types: list[list[Any]] = []

    @property
    def types(self) -> Types:
        """The types in the rendered value that JSON cannot express, by pointer within the value."""
        return {pointer: str(name) for pointer, name in self._types}

    @property
    def own_type(self) -> TypeName | None:
        """The type of the rendered value itself, or None if that is plain JSON."""
        is_typed = self._types and self._types[0][0] == ""
        return self._types[0][1] if is_typed else None

    def render(self, value: Any, pointer: str = "", ancestors: tuple[int, ...] = ()) -> Any:
        """`pointer` is the value's place, for `allow_paths` and for the user's function."""
        kind = type(value)
        if kind is Number:
            value = value.value
            kind = type(value)
        if kind is str:
            return self.text(value, pointer)
        if kind is int:
            if value.bit_length() > _MAX_INT_BITS:
                return self._marker(f"<int of {value.bit_length()} bits>")
            self.characters += value.bit_length() // 4
            is_a_copy = self.redactor.secrets and str(value) in self.redactor.secrets
            if is_a_copy and not self.redactor.is_allowed(pointer):
                return self.hidden(value)
        elif kind is float:
            if not math.isfinite(value):
                self._types.append(["", TypeName("float")])
                value = {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
        elif kind is not bool and value is not None:
            return self._composite(value, pointer, ancestors)
        return self._ask_user(value, pointer) if self.redactor.functions else value

    def _composite(self, value: Any, pointer: str, ancestors: tuple[int, ...]) -> Any:
        kind = type(value)
        if kind is Viewed:
            return self._typed(value.mirror, value.type_name, pointer, ancestors)
        if kind is Summary:
            if value is NOT_SHOWN:
                self._types.append(["", PRIVATE])
            return self._marker(str(value))
        if kind is Opaque:
            if value.reason == "object":
                self._types.append(["", type_name(value.value)])
            is_described = value.reason in ("object", "too large")
            return self._marker(describe(value.value) if is_described else f"<{value.reason}>")
        if id(value) in ancestors:
            return self._marker("<cycle>")
        if len(ancestors) > MAX_DEPTH:
            return self._marker("<too deep>")
        ancestors = (*ancestors, id(value))
        if (kind is list or kind is dict) and len(value) > MAX_NODES:
            return self._marker(describe(value))
        if kind is list:
            return self._list(conceal(self.redactor.grade, value), pointer, ancestors)
        if kind is dict and CONCEALED in value:
            if self.redactor.is_allowed(pointer):
                return self.render(value[CONCEALED], pointer, ancestors)
            return self.hidden(value)
        if kind is dict and has_text_keys(value):
            return self._dict(conceal(self.redactor.grade, value), pointer, ancestors)
        shown = self._view(value)
        if shown is OPAQUE:
            shown = Summary(describe(value))
        return self._typed(shown, type_name(value), pointer, ancestors)

    def _typed(self, shown: Any, name: TypeName, pointer: str, ancestors: tuple[int, ...]) -> Any:
        """Render the view of an object, and note the object's type."""
        self._types.append(["", name])
        first_inner = len(self._types)
        rendered = self.render(shown, pointer, ancestors)
        # The inner types are of no use unless the object's codec rebuilds it from its items.
        if name.kind in (STORED, FIELD, UNKNOWN) or type(shown) not in (list, dict):
            del self._types[first_inner:]
        return rendered

    def _put_types_under(self, step: str, first: int) -> int:
        """Prefix the pointers of the types from position `first` on. Return the next position."""
        for entry in self._types[first:]:
            entry[0] = step + entry[0]
        return len(self._types)

    def _affordable(self, items: int) -> int:
        """How many of a container's items to render. One that is cut leaves room for others."""
        if items > self._items_left:
            items, self.truncated = min(self._items_left // 2, _ITEMS_OF_A_CUT_CONTAINER), True
        self._items_left -= items
        self.characters += 2 * items
        return items

    def _list(self, items: list[Any], pointer: str, ancestors: tuple[int, ...]) -> list[Any]:
        has_places, count = self.redactor.needs_paths, self._affordable(len(items))
        shown, types, first_type = [], self._types, len(self._types)
        for index, item in enumerate(items[:count]):
            shown.append(self.render(item, f"{pointer}/{index}" if has_places else "", ancestors))
            if len(types) > first_type:
                first_type = self._put_types_under(f"/{index}", first_type)
        return shown if count == len(items) else [*shown, MoreItems(len(items) - count)]

    def _dict(
        self, items: dict[str, Any], pointer: str, ancestors: tuple[int, ...]
    ) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        count = self._affordable(len(items))
        types, first_type = self._types, len(self._types)
        for key, item in islice(items.items(), count):
            name = self.key(key)
            while name in shown:  # two keys that were both hidden
                name += "*"
            self.characters += len(name)
            place = pointer + pointer_step(key) if self.redactor.needs_paths else ""
            shown[name] = self.named(key, item, place, ancestors)
            if len(types) > first_type:
                first_type = self._put_types_under(pointer_step(name), first_type)
        if count < len(items):
            shown[markers.MORE_KEY] = MoreItems(len(items) - count)
        return shown

    def named(self, name: str, value: Any, pointer: str, ancestors: tuple[int, ...] = ()) -> Any:
        """Render a value that is stored under `name`."""
        if self.redactor.is_secret(name) and not self.redactor.is_allowed(pointer):
            return self.hidden(value)
        return self.render(value, pointer, ancestors)

    def hidden(self, value: Any) -> Any:
        """What stands for a value with a secret name. That it is unset is no secret."""
        value = value[CONCEALED] if is_concealed(value) else value
        plain = value.value if type(value) is Number else value
        if plain is None or type(plain) is bool or plain is markers.EXCLUDED:
            return plain
        if self.secrets is not None:
            self.secrets.append(value)
        self.redacted = True
        return markers.HIDDEN

    def key(self, key: str) -> str:
        """A key of a dict, redacted."""
        if len(key) > markers.MAX_KEY_LENGTH:
            scrubbed = self.redactor.scrub(key[: markers.MAX_KEY_LENGTH + SCRUB_MARGIN])
            return self._marker(clip(scrubbed, markers.MAX_KEY_LENGTH))
        shown = self.redactor.scrub_name(key)
        if shown != key:
            self.redacted = True
        return self._marker(str(shown)) if type(key) is Summary else shown

    def text(self, text: str, pointer: str) -> Any:
        """A short text redacted, or a `LongText`."""
        self.characters += len(text)
        if len(text) > _LONGEST_SHORT_TEXT or self.characters > _MOST_SCRUBBED_AT_ONCE:
            self.has_long_text = True
            return LongText(self, text, pointer)
        return self.scrubbed(text, pointer)

    def scrubbed(self, text: str, pointer: str) -> Any:
        """The text without the secrets in it."""
        is_allowed = self.redactor.needs_paths and self.redactor.is_allowed(pointer)
        shown = text if is_allowed else self.redactor.scrub(text)
        if shown != text:
            self.redacted = True
        return self._ask_user(shown, pointer) if self.redactor.functions else shown

    def hide_copies(self, tree: Any) -> Any:
        """Go over a value that was rendered before the redactor knew all of its `secrets`."""
        kind = type(tree)
        if kind is list:
            return [self.hide_copies(item) for item in tree]
        if kind is dict:
            return {self.hide_copies(key): self.hide_copies(item) for key, item in tree.items()}
        if kind is LongText:
            return LongText(self, tree.raw, tree.pointer)
        if kind is str or kind is int:
            shown = self.redactor.scrub_copies(str(tree))
            if shown != str(tree):
                self.redacted = True
                return shown
        return tree

    def _marker(self, text: str) -> str:
        self.truncated = True
        return text

    def _ask_user(self, leaf: Any, pointer: str) -> Any:
        shown = leaf
        try:
            for function in self.redactor.functions:
                shown = function(pointer, shown)
        except Exception:  # when in doubt, hide
            shown = markers.HIDDEN
        if shown is leaf or (type(shown) is type(leaf) and shown == leaf):
            return leaf
        self.redacted = self.rewritten = True
        return whole(Renderer(NoRedactor()).render(shown))


def whole(tree: Any) -> Any:
    """A rendered value as plain JSON data, with every long text redacted."""
    kind = type(tree)
    if kind is list:
        return [whole(item) for item in tree]
    if kind is dict:
        return {key: whole(item) for key, item in tree.items()}
    return tree.whole() if kind is LongText else tree


def as_attribute(leaf: Any) -> Any:
    """A rendered scalar in the form that every backend keeps exactly. None for anything else."""
    kind = type(leaf)
    if kind is int:
        return leaf if -_MAX_EXACT_INT <= leaf <= _MAX_EXACT_INT else str(leaf)
    if isinstance(leaf, str):
        return escaped(str(leaf))
    return leaf if kind is bool or kind is float else None
