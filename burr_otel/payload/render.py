"""Turns any value into JSON data that is safe to export, in bounded time and memory."""

from __future__ import annotations

import contextlib
import math
from typing import Any

from burr_core.diff import MAX_DEPTH, MAX_NODES, OPAQUE, Number, Opaque, Viewed
from burr_otel.payload import view as readable
from burr_otel.payload.budget import (
    MORE_KEY,
    NUMBER_SIZE,
    CutText,
    MoreItems,
    clip,
    dumps,
    escaped,
    largest_fit,
    shrunk,
    size,
)
from burr_otel.payload.redact import HIDDEN, NoRedactor, Redactor
from burr_otel.payload.settings import Settings

_MAX_KEY_LENGTH = 200
_MAX_INT_BITS = 10_000  # Python refuses to print an integer of over 4,300 digits
_SCRUB_MARGIN = 512  # so that a secret that straddles a cut is still recognized
_MAX_EXACT_INT = 2**53


def pointer_step(key: str) -> str:
    return "/" + (key.replace("~", "~0").replace("/", "~1") if "/" in key or "~" in key else key)


def is_secret_pair(redactor: Redactor, items: list[Any]) -> bool:
    """Headers and options often come as (name, value) pairs, of text or of bytes."""
    if len(items) != 2:
        return False
    name = items[0].mirror if type(items[0]) is Viewed else items[0]
    name = str(name[:80]) if type(name) is bytes else name
    return type(name) is str and len(name) < 64 and " " not in name and redactor.is_secret(name)


class Renderer:
    """Renders values, or a shadow's mirrors of them, until its allowance of characters is spent."""

    __slots__ = ("allowance", "redacted", "redactor", "secrets", "truncated")

    def __init__(self, redactor: Redactor, allowance: int) -> None:
        self.redactor, self.allowance = redactor, allowance
        self.redacted = self.truncated = False
        self.secrets: list[Any] | None = None
        """If a list, it collects what was hidden for its name."""

    def render(self, value: Any, pointer: str = "", ancestors: tuple[int, ...] = ()) -> Any:
        kind = type(value)
        if kind is Number:
            value = value.value
            kind = type(value)
        if kind is str:
            leaf = self.text(value, pointer)
        elif kind is bool or value is None:
            leaf = value
        elif kind is int:
            self.allowance -= value.bit_length() // 4
            leaf = (
                value
                if value.bit_length() <= _MAX_INT_BITS
                else self._marker(f"<int of {value.bit_length()} bits>")
            )
        elif kind is float:
            leaf = (
                value
                if math.isfinite(value)
                else {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
            )
        else:
            return self._composite(value, pointer, ancestors)
        return leaf if self.redactor.function is None else self._ask_user(leaf, pointer)

    def _composite(self, value: Any, pointer: str, ancestors: tuple[int, ...]) -> Any:
        kind = type(value)
        if kind is Viewed:
            return self.render(value.mirror, pointer, ancestors)
        if kind is Opaque:
            is_described = value.reason in ("object", "too large")
            return self._marker(
                readable.describe(value.value) if is_described else f"<{value.reason}>"
            )
        if id(value) in ancestors:
            return self._marker("<cycle>")
        if len(ancestors) > MAX_DEPTH:
            return self._marker("<too deep>")
        ancestors = (*ancestors, id(value))
        if kind is list:
            return self._list(value, pointer, ancestors)
        if kind is dict and (len(value) > MAX_NODES or {str}.issuperset(map(type, value))):
            return self._dict(value, pointer, ancestors)
        seen = readable.view(value)
        return (
            self._marker(readable.describe(value))
            if seen is OPAQUE
            else self.render(seen, pointer, ancestors)
        )

    def _list(self, items: list[Any], pointer: str, ancestors: tuple[int, ...]) -> list[Any]:
        if is_secret_pair(self.redactor, items) and not self.redactor.is_allowed(f"{pointer}/1"):
            return [self.render(items[0], f"{pointer}/0"), self.hidden(items[1])]
        shown: list[Any] = []
        for item in items:
            self.allowance -= 2
            if self.allowance < 0:
                self.truncated = True
                return [*shown, MoreItems(len(items) - len(shown))]
            place = f"{pointer}/{len(shown)}" if self.redactor.needs_paths else ""
            shown.append(self.render(item, place, ancestors))
        return shown

    def _dict(
        self, items: dict[Any, Any], pointer: str, ancestors: tuple[int, ...]
    ) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        for key, item in items.items():
            if self.allowance < 0 or type(key) is not str:
                self.truncated = True
                return shown | {MORE_KEY: MoreItems(len(items) - len(shown))}
            name = self.key(key)
            while name in shown:  # two keys that were both hidden
                name += "*"
            self.allowance -= len(name) + 4
            place = pointer + pointer_step(key) if self.redactor.needs_paths else ""
            shown[name] = self.named(key, item, place, ancestors)
        return shown

    def named(self, name: str, value: Any, pointer: str, ancestors: tuple[int, ...] = ()) -> Any:
        """Render a value that is stored under `name`."""
        if self.redactor.is_secret(name) and not self.redactor.is_allowed(pointer):
            return self.hidden(value)
        return self.render(value, pointer, ancestors)

    def hidden(self, value: Any, pointer: str = "") -> Any:
        plain = value.value if type(value) is Number else value
        if plain is None or type(plain) is bool:
            return plain
        if self.secrets is not None:
            self.secrets.append(value)
        self.redacted = True
        return HIDDEN

    def key(self, key: str) -> str:
        shown = self.redactor.scrub_name(key[: _MAX_KEY_LENGTH + _SCRUB_MARGIN])
        if len(key) > _MAX_KEY_LENGTH:
            self.truncated = True
            return clip(shown, _MAX_KEY_LENGTH)
        if shown != key:
            self.redacted = True
        return shown

    def text(self, text: str, pointer: str = "") -> str:
        limit = max(self.allowance, 32)
        head = text[: limit + _SCRUB_MARGIN]
        is_allowed = self.redactor.needs_paths and self.redactor.is_allowed(pointer)
        shown = head if is_allowed else self.redactor.scrub(head)
        if shown != head:
            self.redacted = True
        if len(head) < len(text):
            shown = shown[: max(0, len(shown) - _SCRUB_MARGIN)]
            shown, self.truncated = CutText(shown, len(text) - len(shown)), True
        self.allowance -= len(shown)
        return shown

    def _marker(self, text: str) -> str:
        self.truncated = True
        return text

    def _ask_user(self, leaf: Any, pointer: str) -> Any:
        function, shown = self.redactor.function, HIDDEN
        with contextlib.suppress(Exception):  # when in doubt, hide
            shown = function(pointer, leaf) if function else leaf
        if shown is leaf or (type(shown) is type(leaf) and shown == leaf):
            return leaf
        self.redacted = True
        return Renderer(NoRedactor(), self.allowance).render(shown)


def as_attribute(leaf: Any) -> Any:
    """A rendered scalar in the form that every backend keeps exactly. None for anything else."""
    kind = type(leaf)
    if kind is int:
        return leaf if -_MAX_EXACT_INT <= leaf <= _MAX_EXACT_INT else str(leaf)
    if isinstance(leaf, str):
        return escaped(str(leaf))
    return leaf if kind is bool or kind is float else None


class Document:
    """A value rendered now, since it may be edited later, and cut when the room is known."""

    omitted = 0

    def __init__(self, settings: Settings, value: Any, name: str | None = None) -> None:
        """A value with a `name` is a logged attribute, and stays bare if it is a scalar."""
        renderer = Renderer(settings.redactor, settings.max_bytes)
        self.secrets: list[Any] = []
        renderer.secrets = self.secrets
        self._is_bare = name is not None
        self._tree = (
            renderer.render(value)
            if name is None
            else renderer.named(name, value, pointer_step(name))
        )
        self.redacted, self.truncated = renderer.redacted, renderer.truncated
        self.value = self._form(self._tree)
        self.size = size(self.value) if isinstance(self.value, str) else NUMBER_SIZE

    def _form(self, tree: Any) -> Any:
        bare = as_attribute(tree) if self._is_bare else None
        return dumps(tree) if bare is None else bare

    def cut_to(self, room: int) -> None:
        length = largest_fit(lambda n: str(self._form(shrunk(self._tree, n))), room, room)
        self.value = None if length is None else self._form(shrunk(self._tree, length))
        self.truncated = True
