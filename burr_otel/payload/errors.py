"""An exception as span data, without its secrets."""

from __future__ import annotations

import json
import traceback
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote

from burr_otel.payload.budget import Attributes, CutText, escaped, size
from burr_otel.payload.redact import HIDDEN, NoRedactor
from burr_otel.payload.render import Renderer, pointer_step
from burr_otel.payload.settings import Settings

_SEARCH_ALLOWANCE = 100_000  # about how many characters of names are searched in each value
_SHORTEST_SECRET = 4
_MAX_CHAIN = 8
_MAX_FRAMES = 64


def _texts(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree.kept if isinstance(tree, CutText) else tree
    elif isinstance(tree, list | dict):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _texts(item)


def _head(text: str, room: int) -> str:
    data = escaped(text).encode()
    if len(data) <= room:
        return data.decode()
    kept = data[: max(0, room - 40)].decode(errors="ignore")
    missing = len(text) - len(kept) + (text.missing if isinstance(text, CutText) else 0)
    return str(CutText(kept, missing))


class _Search(Renderer):
    """Looks at names only, so that a long text does not hide what comes after it."""

    def text(self, text: str, pointer: str = "") -> str:
        return ""


def find_secrets(
    settings: Settings, nearby: Iterable[Mapping[Any, Any]], hidden: list[Any]
) -> set[str]:
    """The texts under secret names in `nearby`, and in `hidden`, as a message may spell them."""
    if settings.keys_only:
        return set()
    for values in nearby:
        for key, value in values.items():
            search = _Search(settings.redactor, _SEARCH_ALLOWANCE)
            search.secrets = hidden
            search.named(str(key), value, pointer_step(str(key)))
    texts = _texts([Renderer(NoRedactor(), _SEARCH_ALLOWANCE).render(value) for value in hidden])
    return {
        spelling
        for text in texts
        if len(text) >= _SHORTEST_SECRET
        for spelling in (
            text,
            repr(text)[1:-1],
            json.dumps(text)[1:-1],
            quote(escaped(text), safe=""),
        )
    }


class Failure:
    def __init__(self, settings: Settings, error: BaseException, secrets: Iterable[str]) -> None:
        self._settings, self._error = settings, error
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.redacted = settings.keys_only
        self._message = self._message_of(error)

    def _safe(self, text: str) -> str:
        for secret in self._secrets:
            if secret in text:
                text, self.redacted = text.replace(secret, HIDDEN), True
        renderer = Renderer(self._settings.redactor, self._settings.max_bytes)
        shown = renderer.render(text, "/exception")
        self.redacted |= renderer.redacted
        return shown if isinstance(shown, str) else HIDDEN

    def _message_of(self, error: BaseException) -> str:
        if self._settings.keys_only:
            return ""
        try:
            return self._safe(str(error)[:])
        except Exception:
            return "<its __str__ raised>"

    def description(self, room: int) -> str:
        name = type(self._error).__qualname__
        return _head(f"{name}: {self._message}" if self._message else name, room)

    def event(self, room: int) -> Attributes:
        kind = type(self._error)
        module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
        found = {"exception.type": _head(module + kind.__qualname__, room // 4)}
        if self._message:
            found["exception.message"] = _head(self._message, room // 4)
        found["exception.stacktrace"] = self._stack(room - sum(map(size, found.values())))
        return found

    def _stack(self, room: int) -> str:
        """The innermost lines that fit. With keys only, no source text: it may hold literals."""
        lines: list[str] = []
        error: BaseException | None = self._error
        for _ in range(_MAX_CHAIN):
            if error is None:
                break
            section = ["Traceback (most recent call last):"]
            for frame in traceback.extract_tb(error.__traceback__, -_MAX_FRAMES):
                section.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
                if frame.line and not self._settings.keys_only:
                    section.append(f"    {self._safe(frame.line)}")
            message = self._message_of(error)
            section.append(
                _head(type(error).__qualname__ + (message and f": {message}"), room // 3)
            )
            lines = section + (["", "That led to:", "", *lines] if lines else [])
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        kept: list[str] = []
        for line in map(escaped, reversed(lines)):
            room -= size(line) + 1
            if room < 32:
                kept.append(f"…[{len(lines) - len(kept)} more lines]")
                break
            kept.append(line)
        return "\n".join(reversed(kept))
