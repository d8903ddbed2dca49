"""Writes a command's output file, which holds an app's values."""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from burr_otel.reading.errors import TraceError

_SQLITE_HEADER = b"SQLite format 3\0"


def write_output(path: str | os.PathLike[str], data: bytes, what: str) -> None:
    """Write a file that only its owner can read. It is replaced whole, or not at all.

    Args:
        what: What the file is, for messages.

    Raises:
        TraceError: The path is a folder, is in none, or is part of a SQLite database.
    """
    given = Path(path).expanduser()
    if given.is_dir():
        raise TraceError(f"{os.fspath(path)} is a folder. Name a file for the {what}.")
    if given.exists() and not given.is_file():  # a pipe or a device, such as /dev/stdout
        given.write_bytes(data)
        return
    target = given.resolve()
    database = target.with_name(re.sub("-(wal|shm|journal)$", "", target.name))
    if database.is_file():
        with database.open("rb") as file:
            if file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER:
                raise TraceError(
                    f"The {what} would overwrite the database {database.name}. Name another file."
                )
    if not target.parent.is_dir():
        raise TraceError(f"Cannot write {os.fspath(path)}: its folder does not exist.")
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(target)
