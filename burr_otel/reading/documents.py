"""Splits a stream of bytes into JSON documents, and skips the damaged ones.

A trace file usually has one document per line, but a document may also be indented over many
lines, and one line may hold several. So the stream is read in *chunks*: runs of whole lines that
hold whole documents. Every byte belongs to one chunk, so the caller can tell where it is.
"""

from __future__ import annotations

import codecs
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import jiter

from burr_otel.reading.errors import TraceError
from burr_otel.reading.formats import erasure_marks

MAX_DOCUMENT_BYTES = 256 * 1024**2

# Whitespace, commas, byte order marks and NUL characters between documents are ignored.
_NOT_SEPARATOR = re.compile(r"[^\s,\ufeff\0]")
_OPENING_BRACKETS = (b"{", b"[")
_CLOSING_BRACKETS = (b"}", b"]")


class Chunk(NamedTuple):
    """A run of whole lines, with the documents in them or the reason why they cannot be parsed."""

    size: int
    """The length in bytes."""
    line_count: int
    """The number of line ends."""
    documents: list[Any]
    error: str | None = None
    error_line: int = 0
    """The line of the error, where the chunk's first line is 0."""
    may_be_unfinished: bool = False
    """True if the chunk is one bad line that more text could complete."""
    is_half_erased: bool = False
    """True if `erase` has marked parts of the chunk, which the documents then lack."""

    @property
    def is_blank(self) -> bool:
        return not self.documents and self.error is None


def parse_json_values(text: str) -> Iterator[Any]:
    """Yield the JSON values that follow one another in `text`.

    Raises:
        json.JSONDecodeError: The text holds something other than JSON values and separators.
    """
    decoder = json.JSONDecoder()
    position = 0
    while next_value := _NOT_SEPARATOR.search(text, position):
        value, position = decoder.raw_decode(text, next_value.start())
        yield value


class ChunkReader:
    """Iterates over the chunks of a stream.

    After a damaged document, reading resumes at the next line that opens a document. Iterating
    raises TraceError if a document is longer than `MAX_DOCUMENT_BYTES`.
    """

    def __init__(self, stream: IO[bytes], file_name: str) -> None:
        self._stream = stream
        self._file_name = file_name
        self._unread_lines: deque[bytes] = deque()  # These were read ahead, and then put back.

    def __iter__(self) -> Iterator[Chunk]:
        while first_line := self._next_line():
            lines = [first_line]
            chunk, needs_more = _parse_lines(lines)
            while needs_more and self._append_lines(lines, chunk.size):
                chunk, needs_more = _parse_lines(lines)
            if chunk.error is not None and len(lines) > 1:
                chunk = self._skip_damaged_document(lines, chunk)
            yield chunk

    def _next_line(self, document_size: int = 0) -> bytes:
        """Return the next line of a document that has `document_size` bytes so far."""
        bytes_left = MAX_DOCUMENT_BYTES - document_size
        if self._unread_lines:
            line = self._unread_lines.popleft()
        else:
            line = self._stream.readline(bytes_left + 1)
        if len(line) > bytes_left:
            raise TraceError(
                f"{self._file_name} has a JSON document of over {MAX_DOCUMENT_BYTES >> 20} MiB, "
                "which is the limit. Export one request per line."
            )
        return line

    def _append_lines(self, lines: list[bytes], size: int) -> bool:
        """Read more of the unfinished document in `lines`, and return whether there was more.

        Each attempt to parse starts again from the first line. To keep the total time linear,
        this reads until the `size` in bytes has doubled, or until an indented document may end.
        """
        old_count = len(lines)
        doubled_size = 2 * size
        while line := self._next_line(size):
            lines.append(line)
            size += len(line)
            is_indented = lines[1].startswith((b" ", b"\t"))
            if size >= doubled_size or (is_indented and line.startswith(_CLOSING_BRACKETS)):
                break
        return len(lines) > old_count

    def _skip_damaged_document(self, lines: list[bytes], failed: Chunk) -> Chunk:
        """Return a chunk that reaches from `lines[0]` up to the next line that opens a document.

        The lines that `failed` to parse may include good documents, so they are read again.
        """
        self._unread_lines.extendleft(reversed(lines[1:]))
        del lines[1:]
        size = len(lines[0])
        line_count = 1
        line = self._next_line()
        while line and not line.startswith(_OPENING_BRACKETS):
            size += len(line)
            line_count += 1
            line = self._next_line()
        is_at_end = not line
        if not is_at_end:
            self._unread_lines.appendleft(line)
        error_line = failed.error_line if failed.error_line < line_count else 0
        may_be_unfinished = is_at_end and line_count == 1
        return Chunk(size, line_count, [], failed.error, error_line, may_be_unfinished)


def _parse_lines(lines: list[bytes]) -> tuple[Chunk, bool]:
    """Return `lines` as a chunk, and whether they end inside a document that is valid so far."""
    data = b"".join(lines)
    has_line_end = data.endswith(b"\n")
    line_count = len(lines) if has_line_end else len(lines) - 1
    chunk, needs_more = _parse_data(data, line_count)
    if chunk.error is None or not erasure_marks.has_marks(data):
        return chunk, needs_more

    # A start mark that remains belongs to a range that ends on a later line.
    known_data, open_mark, _ = erasure_marks.apply_marks(data).partition(erasure_marks.START_MARK)
    erased_chunk, needs_more = _parse_data(known_data, line_count)
    if erased_chunk.documents and not open_mark:
        return erased_chunk._replace(is_half_erased=True), False
    return chunk, needs_more


def _parse_documents(data: bytes) -> list[Any]:
    try:
        return [jiter.from_json(data)]
    except ValueError:
        # jiter is quicker than the standard library, but stricter. It refuses lone surrogates, deep
        # nesting, byte order marks and several documents on one line.
        return list(parse_json_values(data.decode()))


def _parse_data(data: bytes, line_count: int) -> tuple[Chunk, bool]:
    has_line_end = data.endswith(b"\n")
    needs_more = False
    error_line = 0
    try:
        return Chunk(len(data), line_count, _parse_documents(data)), False
    except json.JSONDecodeError as error:
        needs_more = error.pos >= len(error.doc.rstrip())
        if needs_more:
            reason = "it ends too early"
        else:
            reason = f"{error.msg}: column {error.colno}"
            error_line = error.lineno - 1
        opens_object = data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        may_be_unfinished = opens_object and (needs_more or not has_line_end)
    except UnicodeDecodeError as error:
        reason = str(error)
        may_be_unfinished = error.end == len(data)  # The data may end in the middle of a character.
    except (ValueError, RecursionError) as error:  # A number is too long, or nesting too deep.
        reason = str(error)
        may_be_unfinished = False
    return Chunk(len(data), line_count, [], reason, error_line, may_be_unfinished), needs_more
