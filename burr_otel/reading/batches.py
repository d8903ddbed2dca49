"""Reads one file of traces, plain or in gzip, from its start or from where reading stopped."""

from __future__ import annotations

import contextlib
import gzip
import io
import os
import sys
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_otel.reading.documents import Chunk, Chunks
from burr_otel.reading.errors import ForeignFormat, HalfWrittenWarning, TraceError
from burr_otel.reading.formats import Resource, unsupported
from burr_otel.reading.otlp import Span, contents
from burr_otel.reading.paths import STANDARD_INPUT, TraceFile

MAX_FILE_BYTES = 64 * 1024**3
_MAX_DAMAGED_LINES = 100


class Batch(NamedTuple):
    """The spans of the documents at one place in a file."""

    offset: int
    resources: list[Resource]
    spans: list[Span]


@dataclass
class Bookmark:
    """How far a file has been read, and what was wrong with it."""

    offset: int = 0
    line: int = 1
    can_go_on: bool = True
    """Whether what is added to the file can be read from `offset`."""
    has_traces: bool = False
    mentions_spans: bool = False
    """Its start looks like traces among other lines, as in a log."""
    damaged: list[tuple[int, str]] = field(default_factory=list)
    half_written_line: int | None = None
    broken_off: str | None = None
    foreign: tuple[str, bool] | None = None
    """What other format it is in, and whether that may hold spans."""

    def report(self, file: TraceFile, gaps: list[str], warnings: list[str]) -> None:
        """Add what a reader should know. Raises TraceError if a named file cannot be read."""
        name, refusal, is_gap = file.name, None, self.has_traces or self.mentions_spans
        if self.foreign is not None:
            refusal, is_gap = f"{name} is {self.foreign[0]}", self.foreign[1]
        elif self.damaged and (not self.has_traces or len(self.damaged) > _MAX_DAMAGED_LINES):
            line, reason = self.damaged[0]
            refusal = f"{name} is not OTLP JSON in UTF-8: line {line}: {reason}."
        if refusal is not None:
            if file.is_named:
                raise TraceError(refusal)
            if is_gap or file.looks_like_json:
                (gaps if is_gap else warnings).append(f"{refusal} It was skipped.")
            return
        gaps += [
            f"{name}: line {line} is damaged, and was skipped: {reason}. Mend or delete that line."
            for line, reason in self.damaged
        ]
        if self.broken_off is not None:
            gaps.append(f"{name} breaks off at line {self.line}: {self.broken_off}. Copy it again.")
        if self.half_written_line is not None:
            words = f"{name}: line {self.half_written_line}, the last, is half written; skipped."
            if self.has_traces:
                warnings.append(HalfWrittenWarning(words))
            else:
                gaps.append(words)


def batches(
    file: TraceFile, mark: Bookmark, progress: Callable[[int], None] | None = None
) -> Generator[Batch, None, None]:
    """The file's spans from the bookmark on. `progress` hears of the position in the file."""
    try:
        with _opened(file) as raw:
            _check_size(os.fstat(raw.fileno()).st_size if raw.seekable() else 0, file)
            is_packed = raw.peek(2).startswith(b"\x1f\x8b")
            stream: Any = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if is_packed else raw
            mark.can_go_on, mark.half_written_line = not is_packed, None
            if mark.offset:
                stream.seek(mark.offset)
            else:
                start = stream.peek(unsupported.START_BYTES)
                unsupported.refuse_start(start[: unsupported.START_BYTES])
                mark.mentions_spans = b'{"resourceSpans":' in start
            for batch in _read(Chunks(stream, file.name), mark, file):
                yield batch
                if progress is not None:
                    progress(raw.tell() if raw.seekable() else mark.offset)
    except ForeignFormat as error:
        mark.foreign, mark.can_go_on = (str(error), error.may_hold_spans), False
    except TraceError:
        if file.is_named or file.looks_like_json or mark.has_traces:
            raise
        mark.foreign, mark.can_go_on = ("too large to be traces.", False), False
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        mark.broken_off = str(error)
    except OSError as error:
        raise TraceError(f"Cannot read {file.name}: {error.strerror}.") from None


def _opened(file: TraceFile) -> Any:
    if file.path == STANDARD_INPUT:
        if sys.stdin is None:
            raise TraceError("Cannot read standard input: it is closed.")
        return contextlib.nullcontext(sys.stdin.buffer)
    return open(file.path, "rb", buffering=1 << 20)


def _check_size(size: int, file: TraceFile) -> None:
    if size > MAX_FILE_BYTES:
        raise TraceError(f"{file.name} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")


def _read(chunks: Chunks, mark: Bookmark, file: TraceFile) -> Iterator[Batch]:
    unfinished: Chunk | None = None  # it is damaged only if something follows it
    blank = Chunk(0, 0, [])
    for chunk in chunks:
        _check_size(mark.offset + blank.size, file)
        if unfinished is not None:
            if not chunk.values and chunk.error is None:
                blank = Chunk(blank.size + chunk.size, blank.lines + chunk.lines, [])
                continue
            _move_past(unfinished, mark)
            _move_past(blank, mark)
            unfinished, blank = None, Chunk(0, 0, [])
        if chunk.may_be_unfinished:
            unfinished = chunk
        else:
            offset = mark.offset
            chunk, found = _contents(chunk, mark)
            _move_past(chunk, mark)
            if found is not None:
                mark.has_traces = True
                yield Batch(offset, *found)
        if len(mark.damaged) > _MAX_DAMAGED_LINES:
            return
    if unfinished is not None:
        mark.half_written_line = mark.line


def _contents(chunk: Chunk, mark: Bookmark) -> tuple[Chunk, Any]:
    if not chunk.values:
        return chunk, None
    try:
        found = [contents(value) for value in chunk.values]
    except ValueError as error:
        if isinstance(error, ForeignFormat) and not mark.has_traces:
            raise
        return chunk._replace(error=error), None
    return chunk, [[item for one in found for item in one[part]] for part in (0, 1)]


def _move_past(chunk: Chunk, mark: Bookmark) -> None:
    if chunk.error is not None:
        mark.damaged.append((mark.line + chunk.error_line, str(chunk.error).rstrip(".")))
        # What comes later may be the rest of this, unless it is one whole line.
        mark.can_go_on &= chunk.lines == 1 and len(mark.damaged) <= _MAX_DAMAGED_LINES
    mark.offset, mark.line = mark.offset + chunk.size, mark.line + chunk.lines
