"""Renders any value as JSON data that is safe to export, in bounded time and memory.

The result is called a rendered value, or a tree. It is plain JSON data except that each long text
is a `LongText`, which puts off the cost of redaction. `as_plain_json` finishes the job.

A renderer accepts a live value, or the copy of one that a `ChangeTracker` keeps, called a mirror.
A mirror wraps numbers in `Number`, objects in `Viewed`, and what it cannot look into in `Opaque`.
"""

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

_MAX_INT_BITS = 10_000  # Python refuses to print an integer of over 4,300 digits.
_MAX_EXACT_INT = 2**53  # A backend that stores numbers as floats would round a larger one.
_LONGEST_SHORT_TEXT = 1024
# Once a value has this many characters, even its short texts become `LongText`s.
_MAX_CHARACTERS_SCRUBBED_EAGERLY = 8192
_MAX_ITEMS_OF_TRUNCATED_CONTAINER = 2048


class MoreItems(str):
    """The marker that ends a truncated list or dict. A later truncation adds to its count."""

    missing: int

    def __new__(cls, missing: int) -> MoreItems:
        marker = super().__new__(cls, markers.more(missing))
        marker.missing = missing
        return marker


class LongText:
    """A text that is redacted only once it is known how much of it will be exported."""

    __slots__ = ("_redacted", "_redacted_length", "_renderer", "pointer", "raw")

    def __init__(self, renderer: Renderer, raw: str, pointer: str) -> None:
        self._renderer, self.raw, self.pointer = renderer, raw, pointer
        self._redacted_length = 0
        """The number of characters of `raw` from which `_redacted` was made."""

    def redact_all(self) -> Any:
        """Return the whole text, redacted. The user's function may turn it into another type."""
        return self.redact_start(len(self.raw))[0]

    def redact_start(self, length: int) -> tuple[Any, int]:
        """Return about `length` characters or more, redacted, and the number that are left out."""
        if self._renderer.redactor.needs_whole_texts:
            length = len(self.raw)
        # A preview tries several lengths. Reading generously lets one redaction serve them all.
        wanted = min(len(self.raw), max(length, _LONGEST_SHORT_TEXT) + SCRUB_MARGIN)
        if self._redacted_length < wanted or not self._redacted_length:
            self._redacted = self._renderer.redact_text(self.raw[:wanted], self.pointer)
            self._redacted_length = wanted  # This is set last, since threads share a graph's texts.
        if self._redacted_length == len(self.raw) or type(self._redacted) is not str:
            return self._redacted, 0
        kept = self._redacted[:-SCRUB_MARGIN]  # The margin may end in the first half of a secret.
        return kept, len(self.raw) - len(kept)


class Renderer:
    """Renders one value, and notes in its attributes what it had to change.

    Args:
        redactor: The rules that find secrets.
        max_items: The number of list and dict items to render, in all containers together.
        view: Turns an object that is not plain JSON into a scalar, a list or a dict.
    """

    truncated = False
    """True if a part of the value was left out or only described."""
    redacted = False
    """True if something was hidden. Redacting a `LongText` can set this later."""
    rewritten = False
    """True if the user's function changed something, which leaves no marker to find it by."""
    has_hidden_container = False
    """True if a value that was hidden whole has parts, which a replay cannot compare."""
    has_long_text = False
    characters = 0
    """The approximate length of the value's JSON."""
    secrets: list[Any] | None = None
    """If the caller sets this to a list, it collects the values that were hidden whole."""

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
        """Return the rendered form of `value`.

        Args:
            value: A live value or a mirror.
            pointer: The value's JSON pointer, which `allow_paths` and the user's function look at.
            ancestors: The `id()` of each container that `value` lies in, for detecting cycles.
        """
        cls = type(value)
        if cls is Number:
            value = value.value
            cls = type(value)
        if cls is str:
            return self.render_text(value, pointer)
        if cls is int:
            if value.bit_length() > _MAX_INT_BITS:
                return self._truncated_to(f"<int of {value.bit_length()} bits>")
            self.characters += value.bit_length() // 4
            is_known_secret = self.redactor.secrets and str(value) in self.redactor.secrets
            if is_known_secret and not self.redactor.is_allowed(pointer):
                return self.hide(value)
        elif cls is float:
            if not math.isfinite(value):
                self._types.append(["", TypeName("float")])
                value = {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
        elif cls is not bool and value is not None:
            return self._render_non_scalar(value, pointer, ancestors)
        return self._apply_user_functions(value, pointer) if self.redactor.functions else value

    def _render_non_scalar(self, value: Any, pointer: str, ancestors: tuple[int, ...]) -> Any:
        cls = type(value)
        if cls is Viewed:
            return self._render_view(value.mirror, value.type_name, pointer, ancestors)
        if cls is Summary:  # A summary is a text that already describes some other value.
            if value is NOT_SHOWN:
                self._types.append(["", PRIVATE])
            return self._truncated_to(str(value))
        if cls is Opaque:
            if value.reason == "object":
                self._types.append(["", type_name(value.value)])
            if value.reason in ("object", "too large"):
                return self._truncated_to(describe(value.value))
            return self._truncated_to(f"<{value.reason}>")
        if id(value) in ancestors:
            return self._truncated_to("<cycle>")
        if len(ancestors) > MAX_DEPTH:
            return self._truncated_to("<too deep>")
        ancestors = (*ancestors, id(value))
        if (cls is list or cls is dict) and len(value) > MAX_NODES:
            return self._truncated_to(describe(value))
        if cls is list:
            return self._render_list(conceal(self.redactor.grade, value), pointer, ancestors)
        if cls is dict and CONCEALED in value:
            # `conceal` wrapped this value because a secret name is stored next to it.
            if self.redactor.is_allowed(pointer):
                return self.render(value[CONCEALED], pointer, ancestors)
            return self.hide(value)
        if cls is dict and has_text_keys(value):
            return self._render_dict(conceal(self.redactor.grade, value), pointer, ancestors)
        viewed = self._view(value)
        if viewed is OPAQUE:
            viewed = Summary(describe(value))
        return self._render_view(viewed, type_name(value), pointer, ancestors)

    def _render_view(
        self, viewed: Any, name: TypeName, pointer: str, ancestors: tuple[int, ...]
    ) -> Any:
        """Render the view of an object, and note the object's type."""
        self._types.append(["", name])
        first_inner = len(self._types)
        rendered = self.render(viewed, pointer, ancestors)
        # The inner types are of no use unless the object's codec rebuilds it from its items.
        if name.kind in (STORED, FIELD, UNKNOWN) or type(viewed) not in (list, dict):
            del self._types[first_inner:]
        return rendered

    def _put_types_under(self, step: str, first: int) -> int:
        """Prefix the pointers of the types from position `first` on. Return the next position."""
        for entry in self._types[first:]:
            entry[0] = step + entry[0]
        return len(self._types)

    def _reserve_items(self, count: int) -> int:
        """Take a container's `count` items from `max_items`, and return how many to render."""
        if count > self._items_left:
            # A truncated container takes at most half of what is left, to leave room for others.
            count = min(self._items_left // 2, _MAX_ITEMS_OF_TRUNCATED_CONTAINER)
            self.truncated = True
        self._items_left -= count
        self.characters += 2 * count
        return count

    def _render_list(self, items: list[Any], pointer: str, ancestors: tuple[int, ...]) -> list[Any]:
        needs_paths = self.redactor.needs_paths
        count = self._reserve_items(len(items))
        rendered = []
        types, first_type = self._types, len(self._types)
        for index, item in enumerate(items[:count]):
            item_pointer = f"{pointer}/{index}" if needs_paths else ""
            rendered.append(self.render(item, item_pointer, ancestors))
            if len(types) > first_type:
                first_type = self._put_types_under(f"/{index}", first_type)
        if count != len(items):
            rendered.append(MoreItems(len(items) - count))
        return rendered

    def _render_dict(
        self, items: dict[str, Any], pointer: str, ancestors: tuple[int, ...]
    ) -> dict[str, Any]:
        count = self._reserve_items(len(items))
        rendered: dict[str, Any] = {}
        types, first_type = self._types, len(self._types)
        for key, item in islice(items.items(), count):
            rendered_key = self.render_key(key)
            while rendered_key in rendered:  # Two keys can be equal after redaction.
                rendered_key += "*"
            self.characters += len(rendered_key)
            item_pointer = pointer + pointer_step(key) if self.redactor.needs_paths else ""
            rendered[rendered_key] = self.render_named(key, item, item_pointer, ancestors)
            if len(types) > first_type:
                first_type = self._put_types_under(pointer_step(rendered_key), first_type)
        if count < len(items):
            rendered[markers.MORE_KEY] = MoreItems(len(items) - count)
        return rendered

    def render_named(
        self, name: str, value: Any, pointer: str, ancestors: tuple[int, ...] = ()
    ) -> Any:
        """Render a value that is stored under `name`, or hide it if the name suggests a secret."""
        if self.redactor.is_secret(name) and not self.redactor.is_allowed(pointer):
            return self.hide(value)
        return self.render(value, pointer, ancestors)

    def hide(self, value: Any) -> Any:
        """Return the marker for a secret. None and booleans give nothing away, and are kept."""
        if is_concealed(value):
            value = value[CONCEALED]
        plain = value.value if type(value) is Number else value
        if plain is None or type(plain) is bool or plain is markers.EXCLUDED:
            return plain
        if self.secrets is not None:
            self.secrets.append(value)
        self.redacted = True
        if type(plain) not in (str, int, float):
            self.has_hidden_container |= type(view(plain)) in (list, dict)
        return markers.HIDDEN

    def render_key(self, key: str) -> str:
        """Return a dict key without the secrets in it, truncated if it is very long."""
        if len(key) > markers.MAX_KEY_LENGTH:
            scrubbed = self.redactor.scrub(key[: markers.MAX_KEY_LENGTH + SCRUB_MARGIN])
            return self._truncated_to(clip(scrubbed, markers.MAX_KEY_LENGTH))
        scrubbed = self.redactor.scrub_name(key)
        if scrubbed != key:
            self.redacted = True
        return self._truncated_to(str(scrubbed)) if type(key) is Summary else scrubbed

    def render_text(self, text: str, pointer: str) -> Any:
        """Return a short text redacted, or a long one as a `LongText`."""
        self.characters += len(text)
        if len(text) > _LONGEST_SHORT_TEXT or self.characters > _MAX_CHARACTERS_SCRUBBED_EAGERLY:
            self.has_long_text = True
            return LongText(self, text, pointer)
        return self.redact_text(text, pointer)

    def redact_text(self, text: str, pointer: str) -> Any:
        """Return `text` without the secrets in it, and as the user's functions rewrite it."""
        is_allowed = self.redactor.needs_paths and self.redactor.is_allowed(pointer)
        result = text if is_allowed else self.redactor.scrub(text)
        if result != text:
            self.redacted = True
        return self._apply_user_functions(result, pointer) if self.redactor.functions else result

    def hide_copies(self, tree: Any) -> Any:
        """Hide the redactor's known secrets in a tree that was rendered before all were known."""
        cls = type(tree)
        if cls is list:
            return [self.hide_copies(item) for item in tree]
        if cls is dict:
            return {self.hide_copies(key): self.hide_copies(item) for key, item in tree.items()}
        if cls is LongText:
            return LongText(self, tree.raw, tree.pointer)
        if cls is str or cls is int:
            scrubbed = self.redactor.scrub_copies(str(tree))
            if scrubbed != str(tree):
                self.redacted = True
                return scrubbed
        return tree

    def _truncated_to(self, marker: str) -> str:
        """Note that something is left out, and return the marker that replaces it."""
        self.truncated = True
        return marker

    def _apply_user_functions(self, scalar: Any, pointer: str) -> Any:
        result = scalar
        try:
            for function in self.redactor.functions:
                result = function(pointer, result)
        except Exception:  # The function might have hidden the value, so hiding it is safe.
            result = markers.HIDDEN
        if result is scalar or (type(result) is type(scalar) and result == scalar):
            return scalar
        self.redacted = self.rewritten = True
        return as_plain_json(Renderer(NoRedactor()).render(result))


def as_plain_json(tree: Any) -> Any:
    """Return a rendered value as plain JSON data, by redacting each `LongText` in full."""
    cls = type(tree)
    if cls is list:
        return [as_plain_json(item) for item in tree]
    if cls is dict:
        return {key: as_plain_json(item) for key, item in tree.items()}
    return tree.redact_all() if cls is LongText else tree


def as_attribute(tree: Any) -> Any:
    """Return a rendered scalar in a form that every backend keeps exactly, or None for the rest."""
    cls = type(tree)
    if cls is int:
        return tree if -_MAX_EXACT_INT <= tree <= _MAX_EXACT_INT else str(tree)
    if isinstance(tree, str):
        return escaped(str(tree))
    return tree if cls is bool or cls is float else None
