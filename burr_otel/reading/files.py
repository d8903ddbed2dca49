"""Reads all the spans of some trace files into memory, without using the index."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable

from burr_otel.reading.batches import read_batches
from burr_otel.reading.bookmarks import Bookmark, report_problems
from burr_otel.reading.paths import Place, TraceFile, find_trace_files
from burr_otel.reading.spans import Spans

Progress = Callable[[int, int], None]
"""A callback that gets the number of bytes read so far, and the total number."""


def read_file(path: Place, progress: Progress | None = None) -> Spans:
    """Return the spans in a file of traces.

    Args:
        path: The file. Older parts that log rotation left beside it are read too.
        progress: Gets the number of bytes read so far, and the total number.

    Raises:
        TraceError: The file cannot be read, holds no traces, or is over a limit.
    """
    return read_files([path], progress)


def read_files(
    places: Iterable[Place], progress: Progress | None = None, into: Spans | None = None
) -> Spans:
    """Return the spans in several files of traces.

    Args:
        places: Files, folders or glob patterns. `-` stands for standard input.
        progress: Gets the number of bytes read so far, and the total number.
        into: The `Spans` to add to and return. By default a new one is made.

    Raises:
        TraceError: A named file cannot be read, no file holds traces, or a limit is exceeded.
    """
    places = list(places)
    spans = into or Spans()
    files = find_trace_files(places)
    bookmarks = [Bookmark() for _ in files]
    sizes = [file_size(file) for file in files]
    total_bytes = sum(sizes)
    earlier_bytes = 0
    for file, bookmark, size in zip(files, bookmarks, sizes, strict=True):
        file_progress = _progress_for_one_file(progress, earlier_bytes, total_bytes)
        for batch in read_batches(file, bookmark, file_progress):
            spans.keep(batch.spans, batch.resources)
        earlier_bytes += size
    report_problems(places, files, bookmarks, spans.gaps, spans.warnings)
    return spans


def file_size(file: TraceFile) -> int:
    """Return the size of `file` in bytes, or 0 for a pipe or standard input."""
    return os.path.getsize(file.path) if os.path.isfile(file.path) else 0


def _progress_for_one_file(
    progress: Progress | None, earlier_bytes: int, total_bytes: int
) -> Callable[[int], None] | None:
    """Return a callback that reports a position in one file as a position in all the files."""
    if progress is None:
        return None
    return lambda position: progress(earlier_bytes + position, total_bytes)
