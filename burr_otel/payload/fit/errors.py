"""An exception as span data, without its secrets."""

from __future__ import annotations

import traceback
from collections.abc import Iterable

from burr_core.serde.codecs.exceptions import errors_in, message_of
from burr_otel.notation.markers import HIDDEN, cut_text
from burr_otel.notation.text import escaped, size
from burr_otel.payload.fit.budget import Attributes
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings

_MAX_CHAIN = 8
_MAX_GROUPED = 8
_MAX_FRAMES = 64


def _head(text: str, room: int, unread: int = 0) -> str:
    """The start of a text, of whose end `unread` characters are missing already."""
    data = escaped(text).encode()
    if len(data) <= room and not unread:
        return data.decode()
    kept = data[: max(0, room - 40)].decode(errors="ignore")
    return cut_text(kept, len(text) - len(kept) + unread)


class Failure:
    """The texts that describe an error. Each takes `room` bytes at most."""

    def __init__(self, settings: Settings, error: BaseException, secrets: Iterable[str]) -> None:
        self._settings, self._error = settings, error
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.redacted = settings.keys_only

    def description(self, room: int) -> str:
        """The error's type and message."""
        return self._summary(self._error, room)

    @property
    def message(self) -> str:
        """As it is, with nothing hidden."""
        return message_of(self._error)

    def has_secret_in(self, text: str) -> bool:
        """Whether the text repeats a secret that the step had at hand."""
        return any(secret in text for secret in self._secrets)

    def event(self, room: int, limit: int) -> Attributes:
        """The attributes of the `exception` event, none of them over `limit` bytes."""
        kind, quarter = type(self._error), min(room // 4, limit)
        module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
        found = {"exception.type": _head(module + kind.__qualname__, quarter)}
        if message := self._message(self._error, quarter):
            found["exception.message"] = message
        room = min(room - sum(map(size, found.values())), limit)
        found["exception.stacktrace"] = _last_lines(self._lines(self._error, room), room)
        return found

    def _safe(self, text: str, room: int) -> str:
        for secret in self._secrets:
            if secret in text:
                text, self.redacted = text.replace(secret, HIDDEN), True
        renderer = Renderer(self._settings.redactor)
        shown, unread = LongText(renderer, text, "/exception").start(room)
        self.redacted |= renderer.redacted
        return _head(shown, room, unread) if isinstance(shown, str) else HIDDEN

    def _message(self, error: BaseException, room: int) -> str:
        return "" if self._settings.keys_only else self._safe(message_of(error), room)

    def _summary(self, error: BaseException, room: int) -> str:
        name = type(error).__qualname__
        message = self._message(error, max(room - size(name) - 2, 0))
        return _head(f"{name}: {message}" if message else name, room)

    def _lines(self, outermost: BaseException, room: int) -> list[str]:
        """The causes first. Then the errors in a group, which share most of the room."""
        lines: list[str] = []
        grouped: list[BaseException] = []
        error: BaseException | None = outermost
        for _ in range(_MAX_CHAIN):
            if error is None:
                break
            section = ["Traceback (most recent call last):", *self._frames(error, room)]
            lines = section + (["", "That led to:", "", *lines] if lines else [])
            grouped = grouped or errors_in(error)[:_MAX_GROUPED]
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        for inner in grouped:
            each = room * 3 // 4 // len(grouped)
            lines += ["", "In the group:", _last_lines(self._frames(inner, each), each - 16)]
        return lines

    def _frames(self, error: BaseException, room: int) -> list[str]:
        """With keys only, no source text: it may hold literals."""
        lines = []
        for frame in traceback.extract_tb(error.__traceback__, -_MAX_FRAMES):
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
            if frame.line and not self._settings.keys_only:
                lines.append(f"    {self._safe(frame.line, room)}")
        return [*lines, self._summary(error, room // 3)]


def _last_lines(lines: list[str], room: int) -> str:
    kept: list[str] = []
    for line in map(escaped, reversed(lines)):
        room -= size(line) + 1
        if room < 32:
            kept.append(f"…[{len(lines) - len(kept)} more lines]")
            break
        kept.append(line)
    return "\n".join(reversed(kept))
