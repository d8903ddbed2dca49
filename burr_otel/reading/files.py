"""Spans from a file of OTLP JSON lines, or of indented OTLP JSON."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

from burr_otel.reading.otlp import Spans, TraceError, documents

MAX_FILE_BYTES = 2 * 1024**3
MAX_DOCUMENT_BYTES = 256 * 1024**2
_MAX_DAMAGED_LINES = 100

Progress = Callable[[int, int], None]
"""Gets the bytes read so far, and the file's size."""


def read_file(path: str | os.PathLike[str], progress: Progress | None = None) -> Spans:
    """The spans in a file of OTLP JSON. `progress` hears how much has been read.

    Raises:
        TraceError: The file cannot be read, holds no traces, or is over a limit.
    """
    try:
        with open(path, "rb") as file:
            return _read(file, os.fspath(path), progress)
    except OSError as error:
        raise TraceError(f"Cannot read {os.fspath(path)}: {error.strerror}.") from None


def _read(file: BinaryIO, name: str, progress: Progress | None) -> Spans:
    size = os.fstat(file.fileno()).st_size
    if size > MAX_FILE_BYTES:
        raise TraceError(f"{name} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")
    spans, done, good = Spans(), 0, 0
    damaged: list[tuple[int, Exception]] = []
    last_is_cut = False
    for number, line in enumerate(iter(partial(file.readline, MAX_DOCUMENT_BYTES + 1), b""), 1):
        _check_size(line, name)
        done += len(line)
        if not (text := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        if not good and not damaged and text in (b"{", b"["):
            return _read_indented(_check_size(text + file.read(MAX_DOCUMENT_BYTES), name), name)
        try:
            spans.add(json.loads(text.decode()))
            good, last_is_cut = good + 1, False
        except TraceError:
            raise
        except (ValueError, RecursionError) as error:
            damaged.append((number, error))
            last_is_cut = text[:1] == b"{" and _ends_early(error)
            if len(damaged) > _MAX_DAMAGED_LINES:
                break
        if progress is not None:
            progress(done, size)
    if last_is_cut and len(damaged) <= _MAX_DAMAGED_LINES:
        spans.warnings.append(
            f"{name}: line {damaged.pop()[0]}, the last, is half written; skipped."
        )
    if damaged and (not good or len(damaged) > _MAX_DAMAGED_LINES):
        raise TraceError(f"{name} is not OTLP JSON in UTF-8: line {damaged[0][0]}: {damaged[0][1]}")
    spans.gaps += [
        f"{name}: line {number} is damaged, and was skipped: {error}. Mend or delete that line."
        for number, error in damaged
    ]
    return spans


def _ends_early(error: Exception) -> bool:
    is_cut_json = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
    return is_cut_json or (isinstance(error, UnicodeDecodeError) and error.end == len(error.object))


def _check_size(data: bytes, name: str) -> bytes:
    if len(data) > MAX_DOCUMENT_BYTES:
        raise TraceError(
            f"{name} has a JSON document of over {MAX_DOCUMENT_BYTES >> 20} MiB, which is the "
            "limit. Export one request a line."
        )
    return data


def _read_indented(data: bytes, name: str) -> Spans:
    spans = Spans()
    try:
        for document in documents(data.decode()):
            spans.add(document)
    except (ValueError, RecursionError) as error:
        raise TraceError(f"Cannot read {name}: {error}") from None
    return spans
