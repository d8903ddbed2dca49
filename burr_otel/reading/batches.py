"""Reads the spans of one trace file in batches, from its start or from where reading stopped.

The file may be plain or in gzip. Damage in it raises no error here: it is recorded in the file's
`Bookmark`, which also keeps the position, and `report_problems` tells the user afterwards.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from burr_otel.reading.bookmarks import Bookmark
from burr_otel.reading.documents import Chunk, ChunkReader
from burr_otel.reading.errors import TraceError, UnsupportedFormat
from burr_otel.reading.formats import Resource, unsupported
from burr_otel.reading.paths import STANDARD_INPUT, TraceFile
from burr_otel.reading.spans import Span, parse_document, partial_traces_in

MAX_FILE_BYTES = 64 * 1024**3

_BUFFER_BYTES = 1024**2
_GZIP_HEADER = b"\x1f\x8b"
_EMPTY_CHUNK = Chunk(size=0, line_count=0, documents=[])


class Batch(NamedTuple):
    """The spans of one chunk of a file, which is usually one line."""

    offset: int
    """The position in the file where the chunk starts, after any decompression."""
    resources: list[Resource]
    """The same spans as complete OTLP."""
    spans: list[Span]
    is_half_erased: bool = False
    """True if an `erase` has begun to overwrite a part of the chunk, and has not finished."""


def read_batches(
    file: TraceFile, bookmark: Bookmark, progress: Callable[[int], None] | None = None
) -> Generator[Batch, None, None]:
    """Yield the batches of `file` that come after `bookmark`.

    Args:
        file: The file to read.
        bookmark: Where to start. It is advanced past each batch before the batch is yielded.
        progress: Gets the position in the file on disk after each batch.

    Raises:
        TraceError: The file cannot be opened or read, or it is over a size limit.
    """
    try:
        with _open_binary(file) as raw:
            if raw.seekable():
                _check_size(os.fstat(raw.fileno()).st_size, file)
            stream = _prepare_stream(raw, bookmark)
            for batch in _parse_chunks(ChunkReader(stream, file.name), bookmark, file):
                yield batch
                if progress is not None:
                    progress(raw.tell() if raw.seekable() else bookmark.offset)
    except UnsupportedFormat as error:
        bookmark.mark_unsupported(str(error), error.may_hold_spans)
    except TraceError:
        if file.is_named or file.looks_like_json or bookmark.has_traces:
            raise
        # A size limit was hit by some unrelated file that happens to be in the folder.
        bookmark.mark_unsupported("too large to be traces.", may_hold_spans=False)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        bookmark.gzip_error = str(error)
    except OSError as error:
        raise TraceError(f"Cannot read {file.name}: {error.strerror}.") from None


def _open_binary(file: TraceFile) -> Any:
    if file.path == STANDARD_INPUT:
        if sys.stdin is None:
            raise TraceError("Cannot read standard input: it is closed.")
        return contextlib.nullcontext(sys.stdin.buffer)
    return open(file.path, "rb", buffering=_BUFFER_BYTES)


def _prepare_stream(raw: Any, bookmark: Bookmark) -> Any:
    """Return the decompressed content of the open file `raw`, positioned at `bookmark`."""
    is_gzip = raw.peek(len(_GZIP_HEADER)).startswith(_GZIP_HEADER)
    stream = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if is_gzip else raw
    bookmark.is_compressed = is_gzip
    bookmark.can_resume = not is_gzip
    bookmark.half_written_line = None
    if bookmark.offset:
        stream.seek(bookmark.offset)
    else:
        start = stream.peek(unsupported.HEADER_BYTES)  # `peek` may return more than was asked for.
        unsupported.check_header(start[: unsupported.HEADER_BYTES])
        bookmark.mentions_spans = b'{"resourceSpans":' in start or b'"stringValue":' in start
    return stream


def _check_size(size: int, file: TraceFile) -> None:
    if size > MAX_FILE_BYTES:
        raise TraceError(f"{file.name} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")


def _parse_chunks(chunks: ChunkReader, bookmark: Bookmark, file: TraceFile) -> Iterator[Batch]:
    # An unfinished line is damaged only if more than blank lines follow it. At the end of the
    # file, the bookmark stays before it, so that it is read again once its writer has finished.
    unfinished: Chunk | None = None
    blank_lines = _EMPTY_CHUNK  # These follow the unfinished line.
    for chunk in chunks:
        _check_size(bookmark.offset + blank_lines.size, file)
        if unfinished is not None:
            if chunk.is_blank:
                line_count = blank_lines.line_count + chunk.line_count
                blank_lines = Chunk(blank_lines.size + chunk.size, line_count, documents=[])
                continue
            bookmark.move_past(unfinished)
            bookmark.move_past(blank_lines)
            unfinished = None
            blank_lines = _EMPTY_CHUNK
        if chunk.may_be_unfinished:
            unfinished = chunk
        elif batch := _parse_and_move_past(chunk, bookmark):
            yield batch
        if bookmark.has_too_much_damage:
            return
    if unfinished is not None:
        bookmark.half_written_line = bookmark.line


def _parse_and_move_past(chunk: Chunk, bookmark: Bookmark) -> Batch | None:
    """Advance `bookmark` past `chunk`, and return its batch, or None if it holds no traces."""
    batch = Batch(bookmark.offset, [], [], chunk.is_half_erased)
    try:
        for document in chunk.documents:
            resources, spans = parse_document(document)
            batch.resources.extend(resources)
            batch.spans.extend(spans)
    except ValueError as error:
        # After valid traces, a document in another format is only a damaged line.
        if isinstance(error, UnsupportedFormat) and not bookmark.has_traces:
            raise
        bookmark.move_past(chunk._replace(error=str(error)))
        return None
    bookmark.move_past(chunk)
    if not chunk.documents:
        return None
    bookmark.has_traces = True
    bookmark.partial_traces |= partial_traces_in(batch.spans)
    return batch
