"""Records how far a trace file has been read and what was wrong with it, and reports that.

A problem is reported in one of three ways. It is an *error* if there can be no answer. It is a
*gap* if spans may be missing, which makes the answer incomplete. Otherwise it is a *warning*.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from burr_otel.reading.documents import Chunk
from burr_otel.reading.errors import HalfWrittenWarning, TraceError
from burr_otel.reading.paths import STANDARD_INPUT, Place, TraceFile

_MAX_DAMAGED_LINES = 100
# Writing a line takes milliseconds. The rest is a margin for the clock of a file server.
_MAX_SECONDS_TO_FINISH_A_LINE = 300


@dataclass
class Bookmark:
    """How far one file has been read, and what was wrong with it.

    The index stores bookmarks with `marshal`, so every field holds plain data.
    """

    offset: int = 0
    """The position of the first unread byte, after any decompression."""
    line: int = 1
    """The number of the line at `offset`."""
    can_resume: bool = True
    """True if text that is later appended to the file can be read from `offset`."""
    is_compressed: bool = False
    has_traces: bool = False
    mentions_spans: bool = False
    """True if the file's start has OTLP in it, though perhaps among other lines as in a log."""
    damaged_lines: dict[int, str] = field(default_factory=dict)
    """The reason why each damaged line was skipped, by line number."""
    half_written_line: int | None = None
    """The number of the last line, if the writer may not have finished it yet."""
    partial_traces: dict[str, str] = field(default_factory=dict)
    """The reason why the file has only a part of each of these traces, by trace id."""
    gzip_error: str | None = None
    unsupported_format: str | None = None
    """What the file is, if it cannot be read at all. The text follows "The file is"."""
    format_may_hold_spans: bool = False
    """True if skipping a file in the `unsupported_format` is a gap."""

    @property
    def has_too_much_damage(self) -> bool:
        return len(self.damaged_lines) > _MAX_DAMAGED_LINES

    def move_past(self, chunk: Chunk) -> None:
        """Advance to the end of `chunk`, and record its error if it has one."""
        if chunk.error is not None:
            self.damaged_lines[self.line + chunk.error_line] = chunk.error.rstrip(".")
            # Unless the chunk is one whole line, text that is appended later may be the rest of it.
            if chunk.line_count != 1 or self.has_too_much_damage:
                self.can_resume = False
        self.offset += chunk.size
        self.line += chunk.line_count

    def mark_unsupported(self, description: str, may_hold_spans: bool) -> None:
        """Record that the file cannot be read at all, because it is what `description` says."""
        self.unsupported_format = description
        self.format_may_hold_spans = may_hold_spans
        self.can_resume = False


def report_problems(
    places: Sequence[Place],
    files: list[TraceFile],
    bookmarks: list[Bookmark],
    gaps: list[str],
    warnings: list[str],
) -> None:
    """Append a message to `gaps` or `warnings` for each problem that the bookmarks record.

    Args:
        places: The files, folders or patterns that the user gave.
        files: The files that were found there.
        bookmarks: The bookmark of each of `files`, after reading.

    Raises:
        TraceError: A file that the user named is unreadable, or no file in `places` has traces.
    """
    for file, bookmark in zip(files, bookmarks, strict=True):
        _report_file(file, bookmark, gaps, warnings)
    if any(file.is_named for file in files) or any(bookmark.has_traces for bookmark in bookmarks):
        return
    message = f"No file in {', '.join(map(str, places))} holds traces."
    if problems := gaps or warnings:
        message += f" {problems[0]}"
    raise TraceError(message)


def _report_file(file: TraceFile, bookmark: Bookmark, gaps: list[str], warnings: list[str]) -> None:
    if bookmark.unsupported_format is not None:
        message = f"{file.name} is {bookmark.unsupported_format}"
        may_hold_spans = bookmark.format_may_hold_spans
    elif bookmark.has_too_much_damage or (bookmark.damaged_lines and not bookmark.has_traces):
        line, reason = next(iter(bookmark.damaged_lines.items()))
        message = f"{file.name} is not OTLP JSON in UTF-8: line {line}: {reason}."
        may_hold_spans = bookmark.has_traces or bookmark.mentions_spans
    else:
        _report_readable_file(file, bookmark, gaps, warnings)
        return

    if file.is_named:
        raise TraceError(message)
    # A folder may hold all kinds of files, so one that is clearly unrelated is skipped silently.
    if may_hold_spans:
        gaps.append(f"{message} It was skipped.")
    elif file.looks_like_json:
        warnings.append(f"{message} It was skipped.")


def _report_readable_file(
    file: TraceFile, bookmark: Bookmark, gaps: list[str], warnings: list[str]
) -> None:
    name = file.name
    for line, reason in bookmark.damaged_lines.items():
        gaps.append(
            f"{name}: line {line} is damaged, and was skipped: {reason}. Fix or delete that line."
        )
    for trace_id, reason in bookmark.partial_traces.items():
        gaps.append(f"{name}: trace {trace_id} is not whole. {reason}")
    if bookmark.gzip_error is not None:
        gaps.append(
            f"{name} breaks off at line {bookmark.line}: {bookmark.gzip_error}. Copy it again."
        )
    if bookmark.half_written_line is not None:
        line = bookmark.half_written_line
        message = f"{name}: line {line}, the last, is half written and was skipped."
        if bookmark.is_compressed or not may_be_in_use(file):
            gaps.append(
                f"{name}: line {line}, the last, is cut off and was skipped. Its writer has "
                "stopped, so its spans are lost. Copy the file again, or delete that line."
            )
        elif bookmark.has_traces:
            warnings.append(HalfWrittenWarning(message))
        else:
            gaps.append(message)


def may_be_in_use(file: TraceFile) -> bool:
    """Return whether `file` has changed so recently that its last line may still be finished."""
    if file.path == STANDARD_INPUT or not os.path.isfile(file.path):  # A pipe was read to its end.
        return False
    return time.time() - os.path.getmtime(file.path) < _MAX_SECONDS_TO_FINISH_A_LINE
