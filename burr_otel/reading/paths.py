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
    """Each file once, in one order. Raises TraceError for a place that has none."""
    found: dict[str, TraceFile] = {}
    for place in places:
        for file in _files_at(expanded(place)):
            if file.is_named or file.path not in found:
                found[file.path] = file
    return [found[path] for path in sorted(found)]


def _files_at(place: str) -> list[TraceFile]:
    if place == STANDARD_INPUT:
        return [TraceFile("standard input", place)]
    if re.match("https?://", place):
        raise TraceError("--traces takes files. For a server, pass its address as --jaeger.")
    if os.path.isfile(place):
        return [TraceFile(place, os.path.realpath(place)), *_rotated(place)]
    if os.path.exists(place) and not os.path.isdir(place):  # a pipe
        return [TraceFile(place, place)]
    matches = [place] if os.path.exists(place) else sorted(glob.glob(place, recursive=True))
    if not matches:
        raise TraceError(f"Cannot read {place}: No such file or directory.")
    return _found(name for match in matches for name in _walk(match, set()))


def _walk(place: str, seen: set[str]) -> Iterator[str]:
    """It and all below it, but for what is hidden."""
    if not os.path.isdir(place):
        yield place
    elif (real := os.path.realpath(place)) not in seen:  # a link may lead back up
        seen.add(real)
        try:
            names = sorted(os.listdir(place))
        except OSError as error:
            raise TraceError(f"Cannot read {place}: {error.strerror}.") from None
        for name in names:
            yield from () if name.startswith(".") else _walk(os.path.join(place, name), seen)


def _rotated(place: str) -> list[TraceFile]:
    """The older parts beside a file, as a Collector or logrotate names them."""
    stem, suffix = map(glob.escape, os.path.splitext(place))
    patterns = f"{stem}-????-??-??T*{suffix}", f"{stem}{suffix}.[0-9]*"
    return _found(name for pattern in patterns for name in glob.glob(pattern))


def _found(names: Iterable[str]) -> list[TraceFile]:
    return [
        TraceFile(name, os.path.realpath(name), False) for name in names if os.path.isfile(name)
    ]
