"""Which files are meant by what people pass as `--traces`."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from burr_otel.reading.errors import TraceError

STANDARD_INPUT = "-"

Place = str | os.PathLike[str]
"""A file, a folder, a pattern such as `traces*.json`, or `-`."""


class TraceFile(NamedTuple):
    name: str
    """For messages."""
    path: str
    is_named: bool = True
    """As against one that was found in a folder, which need not hold traces."""

    @property
    def looks_like_json(self) -> bool:
        return bool(re.search(r"\.(nd)?jsonl?\b", os.path.basename(self.name), re.IGNORECASE))


def expanded(place: Place) -> str:
    """Without the `file://` and the `~` that a shell left in it."""
    text = os.fspath(place)
    if text.startswith("file://"):
        from urllib.request import url2pathname  # slow to import

        return url2pathname(urlsplit(text).path)
    return text if os.path.lexists(text) else os.path.expanduser(text)


def trace_files(places: Iterable[Place]) -> list[TraceFile]:
    """Each file once. Raises TraceError for a place that has none."""
    found: dict[str, TraceFile] = {}
    for place in places:
        for file in _files_at(expanded(place)):
            if file.is_named or file.path not in found:
                found[file.path] = file
    return list(found.values())


def _files_at(place: str) -> list[TraceFile]:
    if place == STANDARD_INPUT:
        return [TraceFile("standard input", place)]
    if re.match("https?://", place):
        raise TraceError("--traces takes files. For a server, pass its address as --jaeger.")
    if os.path.exists(place) and not os.path.isdir(place):
        return [TraceFile(place, os.path.realpath(place) if os.path.isfile(place) else place)]
    matches = [place] if os.path.exists(place) else sorted(glob.glob(place, recursive=True))
    if not matches:
        raise TraceError(f"Cannot read {place}: No such file or directory.")
    names = [name for match in matches for name in _walk(match) if os.path.isfile(name)]
    return [TraceFile(name, os.path.realpath(name), is_named=False) for name in names]


def _walk(place: str) -> Iterator[str]:
    """It and all below it, but for what is hidden."""

    def refuse(error: OSError) -> None:
        raise TraceError(f"Cannot read {error.filename}: {error.strerror}.")

    yield place
    for folder, folders, names in os.walk(place, onerror=refuse) if os.path.isdir(place) else ():
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(folder, name) for name in sorted(names) if name[0] != ".")


def unread_rotations(files: list[TraceFile]) -> list[str]:
    """A warning for each file that has older parts beside it, as a Collector names them."""
    paths, warnings = {file.path for file in files}, []
    for file in files:
        stem, suffix = os.path.splitext(file.path)
        pattern = f"{glob.escape(stem)}-????-??-??T*{glob.escape(suffix)}"
        if file.is_named and set(glob.glob(pattern)) - paths:
            warnings.append(f"{file.name} has rotated files beside it. Pass their folder too.")
    return warnings
