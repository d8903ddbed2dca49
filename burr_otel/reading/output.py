"""Writes a command's output file safely.

The output holds an app's values, which may be private, so only its owner may read the file.
"""

from __future__ import annotations

import os
import re
import tempfile
from pathlib import Path

from burr_otel.reading.errors import TraceError

_SQLITE_HEADER = b"SQLite format 3\0"


def write_output(path: str | os.PathLike[str], data: bytes, what: str) -> None:
    """Write a file that only its owner can read. An old file is replaced whole, or not at all.

    Args:
        path: Where to write. It may also be a pipe or a device, such as /dev/stdout.
        data: The file's content.
        what: A noun for the file in error messages, such as "report".

    Raises:
        TraceError: `check_output` raises it.
    """
    check_output(path, what)
    expanded_path = Path(path).expanduser()
    if _is_pipe_or_device(expanded_path):
        expanded_path.write_bytes(data)
        return
    target = expanded_path.resolve()
    # The draft is on the target's file system, so that the rename is atomic.
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.replace(target)


def check_output(path: str | os.PathLike[str], what: str) -> None:
    """Check that `write_output` could write to `path`, before any costly work is done.

    Raises:
        TraceError: The path is a folder or a SQLite database's file, or its folder is missing or
            cannot be written to.
    """
    expanded_path = Path(path).expanduser()
    if expanded_path.is_dir():
        raise TraceError(f"{os.fspath(path)} is a folder. Name a file for the {what}.")
    if _is_pipe_or_device(expanded_path):
        return
    target = expanded_path.resolve()
    # SQLite keeps part of a database in files beside it, which have these suffixes.
    database = target.with_name(re.sub("-(wal|shm|journal)$", "", target.name))
    if _is_sqlite_database(database):
        raise TraceError(
            f"The {what} would overwrite the database {database.name}. Name another file."
        )
    if not target.parent.is_dir():
        raise TraceError(f"Cannot write {os.fspath(path)}: its folder does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise TraceError(f"Cannot write {os.fspath(path)}: its folder is read-only.")


def _is_pipe_or_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _is_sqlite_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
