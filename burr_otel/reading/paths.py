"""Finds the files that a user means by the arguments of `--traces`."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from burr_otel.reading.errors import TraceError

STANDARD_INPUT = "-"

# The start of a date in a file's name: with the year first, the year last, or in Unix seconds.
_DATE = r"(20\d\d[-_.]?[0-5]\d|[0-3]\d[-_.]?[0-3]\d[-_.]?20\d\d|[12]\d{9})"
_COMPRESSED = r"(\.(gz|bz2|xz|zst|zip))?"

Place = str | os.PathLike[str]
"""A file, a folder, a glob pattern such as `traces*.json`, or `-` for standard input."""


class TraceFile(NamedTuple):
    """A file that may hold traces."""

    name: str
    """The name to show in messages."""
    path: str
    """The path to open. For a regular file it is absolute, with symbolic links resolved."""
    is_named: bool = True
    """True if the user named this very file. One that was only found need not hold traces."""

    @property
    def looks_like_json(self) -> bool:
        """Whether the name has a JSON extension, even before another as in `a.jsonl.1.gz`."""
        return bool(
            re.search(r"\.(nd)?jsonl?(?![a-z])", os.path.basename(self.name), re.IGNORECASE)
        )


def expand_path(place: Place) -> str:
    """Return `place` as a plain path, without a `file://` or a `~` that the shell left in it."""
    path = os.fspath(place)
    if path.startswith("file://"):
        from urllib.request import url2pathname  # This module is slow to import.

        return url2pathname(urlsplit(path).path)
    if os.path.lexists(path):  # A file's name may really begin with "~".
        return path
    return os.path.expanduser(path)


def find_trace_files(places: Iterable[Place]) -> list[TraceFile]:
    """Return the files in `places`, each once, sorted by path.

    Raises:
        TraceError: A place does not exist, is a server's URL, or is a folder that cannot be listed.
    """
    files_by_path: dict[str, TraceFile] = {}
    for place in places:
        for file in _find_files(expand_path(place)):
            if file.is_named or file.path not in files_by_path:
                files_by_path[file.path] = file
    return [files_by_path[path] for path in sorted(files_by_path)]


def _find_files(place: str) -> list[TraceFile]:
    if place == STANDARD_INPUT:
        return [TraceFile("standard input", place)]
    if re.match("https?://", place):
        raise TraceError("--traces takes files. For a server, pass its address as --jaeger.")
    if os.path.isfile(place):
        return [TraceFile(place, os.path.realpath(place)), *find_rotated_parts(place)]
    if os.path.isdir(place):
        matches = [place]
    elif os.path.exists(place):  # The place is a pipe or a device.
        return [TraceFile(place, place)]
    else:
        matches = sorted(glob.glob(place, recursive=True))
    if not matches:
        raise TraceError(
            f"Cannot read {place}: No such file or directory. Run the command in the folder that "
            "has your traces, or name them with --traces."
        )
    return _as_found_files(path for match in matches for path in _walk(match, set()))


def _walk(path: str, visited_folders: set[str]) -> Iterator[str]:
    """Yield `path` if it is a file, or else every file below it that is not hidden."""
    if not os.path.isdir(path):
        yield path
        return
    real_path = os.path.realpath(path)
    if real_path in visited_folders:  # A symbolic link may lead back up the tree.
        return
    visited_folders.add(real_path)
    try:
        names = sorted(os.listdir(path))
    except OSError as error:
        raise TraceError(f"Cannot read {path}: {error.strerror}.") from None
    for name in names:
        if not name.startswith("."):
            yield from _walk(os.path.join(path, name), visited_folders)


def find_rotated_parts(path: str) -> list[TraceFile]:
    """Return the older parts of a file that a Collector or logrotate left beside it."""
    stem, suffix = os.path.splitext(path)
    extension = re.escape(suffix)
    # After the stem, a part has its number or its date on either side of the extension.
    endings = (
        rf"{extension}\.\d.*",
        rf"{extension}[-_.]?{_DATE}.*",
        rf"\.\d{{1,3}}{extension}{_COMPRESSED}",
        rf"[-_.]{_DATE}.*{extension}{_COMPRESSED}",
    )
    is_part = re.compile("|".join(endings)).fullmatch
    neighbours = glob.glob(glob.escape(stem) + "*")
    return _as_found_files(
        neighbour
        for neighbour in neighbours
        if is_part(os.path.basename(neighbour).removeprefix(os.path.basename(stem)))
    )


def _as_found_files(paths: Iterable[str]) -> list[TraceFile]:
    return [
        TraceFile(path, os.path.realpath(path), is_named=False)
        for path in paths
        if os.path.isfile(path)
    ]
