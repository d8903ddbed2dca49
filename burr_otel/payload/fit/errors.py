"""Describes an exception for a span: its message and stack trace, redacted and truncated."""

from __future__ import annotations

import traceback
from collections.abc import Iterable

from burr_core.serde.codecs.exceptions import errors_in, message_of
from burr_otel.notation.markers import HIDDEN, truncated_text
from burr_otel.notation.text import escaped, size
from burr_otel.payload.fit.budget import Attributes
from burr_otel.payload.redact.renderer import LongText, Renderer
from burr_otel.payload.redact.settings import Settings

_MAX_CHAINED_ERRORS = 8
_MAX_GROUPED_ERRORS = 8
_MAX_FRAMES = 64
# These bytes are reserved for the notes that say how many characters or lines are missing.
_CHARACTERS_NOTE_BYTES = 40
_LINES_NOTE_BYTES = 32


class Failure:
    """The texts that describe one error. A method's `room` is the most bytes that it may return.

    Args:
        settings: The rules for redaction.
        error: The error to describe.
        secrets: Known secrets to hide wherever the texts repeat them.
    """

    def __init__(self, settings: Settings, error: BaseException, secrets: Iterable[str]) -> None:
        self._settings, self._error = settings, error
        self._secrets = sorted(secrets, key=len, reverse=True)
        self.redacted = settings.keys_only
        """True if something was hidden in a text that has been returned."""

    def description(self, room: int) -> str:
        """Return the error's type and redacted message, for the status of a span."""
        return self._type_and_message(self._error, room)

    @property
    def raw_message(self) -> str:
        """The error's message, with nothing hidden."""
        return message_of(self._error)

    def has_secret_in(self, text: str) -> bool:
        """Return whether `text` repeats one of the known secrets."""
        return any(secret in text for secret in self._secrets)

    def event(self, room: int, limit: int) -> Attributes:
        """Return the attributes of the span's `exception` event, none over `limit` bytes."""
        cls = type(self._error)
        module = "" if cls.__module__ == "builtins" else f"{cls.__module__}."
        quarter = min(room // 4, limit)
        attributes = {"exception.type": _truncate(module + cls.__qualname__, quarter)}
        message = self._message(self._error, quarter)
        if message:
            attributes["exception.message"] = message
        room = min(room - sum(map(size, attributes.values())), limit)
        attributes["exception.stacktrace"] = _join_last_lines(self._stack_trace_lines(room), room)
        return attributes

    def _redact_and_truncate(self, text: str, room: int) -> str:
        for secret in self._secrets:
            if secret in text:
                text = text.replace(secret, HIDDEN)
                self.redacted = True
        renderer = Renderer(self._settings.redactor)
        start, missing = LongText(renderer, text, "/exception").redact_start(room)
        self.redacted |= renderer.redacted
        # The user's `redact` function may have returned something other than a text.
        return _truncate(start, room, missing) if isinstance(start, str) else HIDDEN

    def _message(self, error: BaseException, room: int) -> str:
        if self._settings.keys_only:
            return ""
        return self._redact_and_truncate(message_of(error), room)

    def _type_and_message(self, error: BaseException, room: int) -> str:
        name = type(error).__qualname__
        message = self._message(error, max(room - size(name) - len(": "), 0))
        return _truncate(f"{name}: {message}" if message else name, room)

    def _stack_trace_lines(self, room: int) -> list[str]:
        """Return the traceback of each cause, then that of the error itself.

        If one of these is an exception group, its errors follow, and share most of the room.
        """
        lines: list[str] = []
        grouped: list[BaseException] = []
        error: BaseException | None = self._error
        for _ in range(_MAX_CHAINED_ERRORS):
            if error is None:
                break
            if lines:
                lines = ["", "That led to:", "", *lines]
            lines = ["Traceback (most recent call last):", *self._traceback(error, room), *lines]
            grouped = grouped or errors_in(error)[:_MAX_GROUPED_ERRORS]
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        for inner in grouped:
            share = room * 3 // 4 // len(grouped)
            inner_traceback = _join_last_lines(self._traceback(inner, share), share - 16)
            lines += ["", "In the group:", inner_traceback]  # The heading takes those 16 bytes.
        return lines

    def _traceback(self, error: BaseException, room: int) -> list[str]:
        """Return the lines for one error's frames, followed by its type and message."""
        lines = []
        for frame in traceback.extract_tb(error.__traceback__, -_MAX_FRAMES):
            lines.append(f'  File "{frame.filename}", line {frame.lineno}, in {frame.name}')
            # Source code may hold literal values, so it is left out if only keys are exported.
            if frame.line and not self._settings.keys_only:
                lines.append(f"    {self._redact_and_truncate(frame.line, room)}")
        return [*lines, self._type_and_message(error, room // 3)]


def _truncate(text: str, room: int, already_missing: int = 0) -> str:
    """Truncate a text to `room` bytes. It may lack `already_missing` characters at its end."""
    data = escaped(text).encode()
    if len(data) <= room and not already_missing:
        return data.decode()
    kept = data[: max(0, room - _CHARACTERS_NOTE_BYTES)].decode(errors="ignore")
    return truncated_text(kept, len(text) - len(kept) + already_missing)


def _join_last_lines(lines: list[str], room: int) -> str:
    """Join as many of the last lines as fit into `room` bytes, after a count of the others."""
    kept: list[str] = []
    for line in map(escaped, reversed(lines)):
        room -= size(line) + 1
        if room < _LINES_NOTE_BYTES:
            kept.append(f"…[{len(lines) - len(kept)} more lines]")
            break
        kept.append(line)
    return "\n".join(reversed(kept))
