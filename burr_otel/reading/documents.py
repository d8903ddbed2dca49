"""Splits a stream into JSON documents, whether each has one line or many."""

from __future__ import annotations

import json
import re
from collections import deque
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from burr_otel.reading.errors import TraceError

MAX_DOCUMENT_BYTES = 256 * 1024**2

_NOT_SEPARATOR = re.compile(r"[^\s,\ufeff\0]")
_OPENERS, _CLOSERS = (b"{", b"["), (b"}", b"]")


class Chunk(NamedTuple):
    """Whole lines that hold whole JSON values, or else that could not be read."""

    size: int
    lines: int
    """How many line ends it has."""
    values: list[Any]
    error: Exception | None = None
    error_line: int = 0
    """Counted from its first line, which is 0."""
    may_be_unfinished: bool = False
    """It is one line, and more text could mend it."""


def values_in(text: str) -> Iterator[Any]:
    """The JSON values in the text, one after another."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NOT_SEPARATOR.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        yield value


class Chunks:
    """After a chunk with an error, reading goes on at the next line that opens a document."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name
        self._put_back: deque[bytes] = deque()

    def __iter__(self) -> Iterator[Chunk]:
        while line := self._next_line():
            lines = [line]
            chunk, is_open = _parsed(lines)
            while is_open and self._read_on(lines, chunk.size):
                chunk, is_open = _parsed(lines)
            yield chunk if chunk.error is None or len(lines) == 1 else self._skipped(lines, chunk)

    def _next_line(self, room: int | None = None) -> bytes:
        room = MAX_DOCUMENT_BYTES if room is None else room
        line = self._put_back.popleft() if self._put_back else self._file.readline(room + 1)
        if len(line) > room:
            raise TraceError(
                f"{self._name} has a JSON document of over {MAX_DOCUMENT_BYTES >> 20} MiB, which "
                "is the limit. Export one request a line."
            )
        return line

    def _read_on(self, lines: list[bytes], size: int) -> bool:
        """Up to where an indented document may end, or to twice the size: parsing stays linear."""
        before, enough = len(lines), 2 * size
        while line := self._next_line(MAX_DOCUMENT_BYTES - size):
            lines.append(line)
            size += len(line)
            is_indented = lines[1].startswith((b" ", b"\t"))
            if size >= enough or (is_indented and line.startswith(_CLOSERS)):
                break
        return len(lines) > before

    def _skipped(self, lines: list[bytes], chunk: Chunk) -> Chunk:
        self._put_back.extendleft(reversed(lines[1:]))
        del lines[1:]
        size, count = len(lines[0]), 1
        while (line := self._next_line()) and not line.startswith(_OPENERS):
            size, count = size + len(line), count + 1
        if line:
            self._put_back.appendleft(line)
        error_line = chunk.error_line if chunk.error_line < count else 0
        return Chunk(size, count, [], chunk.error, error_line, count == 1 and not line)


def _parsed(lines: list[bytes]) -> tuple[Chunk, bool]:
    """Also whether the lines are the start of a document."""
    data = b"".join(lines)
    chunk = Chunk(len(data), len(lines) - (not data.endswith(b"\n")), [])
    try:
        return chunk._replace(values=list(values_in(data.decode()))), False
    except json.JSONDecodeError as error:
        is_open = error.pos >= len(error.doc.rstrip())
        is_cut = is_open or not data.endswith(b"\n")
        is_cut &= data.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        reason = ValueError(
            "it ends too early" if is_open else f"{error.msg}: column {error.colno}"
        )
        return Chunk(*chunk[:3], reason, 0 if is_open else error.lineno - 1, is_cut), is_open
    except (ValueError, RecursionError) as error:
        is_cut = isinstance(error, UnicodeDecodeError) and error.end == len(error.object)
        return Chunk(*chunk[:3], error, 0, is_cut), False
