"""Spans from files, read whole into memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from burr_otel.reading.batches import Bookmark, batches
from burr_otel.reading.errors import TraceError
from burr_otel.reading.otlp import Spans
from burr_otel.reading.paths import Place, TraceFile, trace_files

Progress = Callable[[int, int], None]
"""Gets the bytes read so far, and how many there are."""


def read_file(path: Place, progress: Progress | None = None) -> Spans:
    """The spans in a file of traces. `progress` hears how much has been read.

    Raises:
        TraceError: The file cannot be read, holds no traces, or is over a limit.
    """
    return read_files([path], progress)


def read_files(
    places: Iterable[Place], progress: Progress | None = None, into: Spans | None = None
) -> Spans:
    """As `read_file`, for several files, folders or patterns. `-` is standard input.

    The spans are added to `into`, if that is given.
    """
    places, spans = list(places), into or Spans()
    files = trace_files(places)
    marks, sizes = [Bookmark() for _ in files], [size_of(file) for file in files]
    for number, (file, mark) in enumerate(zip(files, marks, strict=True)):
        for batch in batches(file, mark, within(progress, sum(sizes[:number]), sum(sizes))):
            spans.keep(batch.spans, batch.resources)
    report(places, files, marks, spans.gaps, spans.warnings)
    return spans


def size_of(file: TraceFile) -> int:
    return os.path.getsize(file.path) if os.path.isfile(file.path) else 0


def within(progress: Progress | None, before: int, total: int) -> Callable[[int], None] | None:
    """Makes a position in one file a position in all of them."""
    return progress and (lambda position: progress(before + position, total))


def report(
    places: Sequence[Place],
    files: list[TraceFile],
    marks: list[Bookmark],
    gaps: list[str],
    warnings: list[str],
) -> None:
    """Add what was wrong with these files. Raises TraceError if that leaves no answer."""
    for file, mark in zip(files, marks, strict=True):
        mark.report(file, gaps, warnings)
    if not any(file.is_named or mark.has_traces for file, mark in zip(files, marks, strict=True)):
        where = ", ".join(map(str, places))
        raise TraceError(" ".join([f"No file in {where} holds traces.", *(gaps or warnings)[:1]]))
