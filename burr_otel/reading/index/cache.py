"""Names, locks and deletes the index files in the user's cache folder.

An index is a SQLite database of the spans in some trace files. There is one for each set of
`--traces` arguments that a command was given. It holds copies of the user's data, so only its
owner may read it, and it must not outlive the files that it was made from.

For Jaeger there is a copy of the fetched traces for each server and set of headers, and an index
of that copy for each period and service that was asked about.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import filelock
import platformdirs

from burr_otel.reading.index.tables import Tables
from burr_otel.reading.paths import Place, expand_path

_NAME_LENGTH = 32
_SUFFIX = ".sqlite"
_HASH_ITERATIONS = 100_000
_MAX_UNUSED_SECONDS = 7 * 24 * 3600
_PACKAGES_THAT_FILL_AN_INDEX = "reading", "history", "analysis", "notation"


def index_path(places: Iterable[Place]) -> Path:
    """Return the path of the index for `places`, whatever their order or spelling."""
    real_paths = sorted({os.fsencode(os.path.realpath(expand_path(place))) for place in places})
    name = hashlib.sha256(b"\0".join(real_paths)).hexdigest()[:_NAME_LENGTH]
    return _index_folder() / (name + _SUFFIX)


def jaeger_copy_path(url: str, headers: Mapping[str, str], copy_format: int) -> Path:
    """Return the path of the copy of what a server shows to someone with these credentials."""
    sorted_headers = sorted((name.lower(), value) for name, value in headers.items())
    identity = json.dumps([url.rstrip("/"), sorted_headers]).encode()
    # The hash is a slow one, so that the file's name does not help to guess a password.
    salt = f"burr-otel {copy_format} {_cache_root().absolute()}".encode(errors="replace")
    digest = hashlib.pbkdf2_hmac("sha256", identity, salt, _HASH_ITERATIONS)
    return _jaeger_copy_folder() / (digest.hex()[:_NAME_LENGTH] + _SUFFIX)


def jaeger_index_path(copy_path: Path, days: int, service: str | None) -> Path:
    """Return the path of the index for a part of a copy. Its name starts as the copy's does."""
    half = _NAME_LENGTH // 2
    digest = hashlib.sha256(json.dumps([days, service]).encode()).hexdigest()
    return _jaeger_index_folder() / (copy_path.name[:half] + digest[:half] + _SUFFIX)


def _index_folder() -> Path:
    return _cache_root() / "index"


def _jaeger_copy_folder() -> Path:
    return _cache_root() / "jaeger"


def _jaeger_index_folder() -> Path:
    return _cache_root() / "jaeger-index"


def _cache_root() -> Path:
    root = os.environ.get("BURR_OTEL_CACHE_DIR")
    if not root:
        root = platformdirs.user_cache_dir("burr-otel", appauthor=False)
    return Path(root).expanduser()


def code_version(salt: str) -> int:
    """Return a checksum of `salt` and of the code that fills an index.

    An index stores this number and is rebuilt if it differs, so an upgrade never reads an old one.
    """
    root = Path(__file__).parents[2]
    checksum = zlib.crc32(f"{salt} {sys.version_info[:2]}".encode())
    for package in _PACKAGES_THAT_FILL_AN_INDEX:
        for source in sorted((root / package).rglob("*.py")):
            checksum = zlib.crc32(source.read_bytes(), checksum)
    return (checksum >> 1) | 1  # SQLite's user_version takes 31 bits, and 0 means an empty file.


def make_lock(path: Path) -> filelock.BaseFileLock:
    """Return the lock to hold while changing the index at `path`, and create its folder."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    # A lock file can never be deleted safely. To keep their number small, all indexes share 256
    # locks, by the first two hex digits of their names.
    return filelock.FileLock(path.with_name(f"{path.name[:2]}.lock"), mode=0o600)


@contextlib.contextmanager
def hold_lock(path: Path, while_waiting: Callable[[], None]) -> Iterator[None]:
    """Hold the lock of the database at `path`. Call `while_waiting` while another command does."""
    lock = make_lock(path)
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.5)
        except filelock.Timeout:
            while_waiting()
    try:
        yield
    finally:
        lock.release()


def open_index(path: Path) -> Tables:
    """Open the index at `path`. If there is none, create an empty file for it."""
    path.touch(0o600)  # SQLite gives its -wal and -shm files the same mode.
    return Tables(path)


def delete_index(path: Path) -> None:
    """Delete the index or the copy at `path`, with the files that SQLite keeps beside it."""
    for suffix in ("-wal", "-shm", "-journal", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def delete_all_indexes() -> None:
    """Delete every index, and every copy of traces that was fetched from Jaeger.

    This waits for any command that is writing to one of them.

    Raises:
        OSError: A file cannot be deleted.
    """
    # The copies go first, because another command could build a new index from one.
    for folder in (_jaeger_copy_folder(), _jaeger_index_folder(), _index_folder()):
        _delete_databases(_databases_in(folder))


def delete_other_jaeger_indexes(copy_path: Path, keep: Path) -> None:
    """Delete the indexes that were made from a copy of Jaeger's traces, except for `keep`."""
    delete_unused_jaeger_copies()
    paths = _databases_in(_jaeger_index_folder(), copy_path.name[: _NAME_LENGTH // 2])
    _delete_databases(paths - {keep})


def _databases_in(folder: Path, prefix: str = "") -> set[Path]:
    # A command that was killed may have left SQLite's log without its database.
    files = folder.glob(prefix.ljust(_NAME_LENGTH, "?") + _SUFFIX + "*")
    return {file.with_suffix(_SUFFIX) for file in files}


def _delete_databases(paths: Iterable[Path]) -> None:
    for path in paths:
        with make_lock(path):
            delete_index(path)


def delete_unused_jaeger_copies() -> None:
    """Delete what was fetched from Jaeger and has not been used for a week, unless it is locked.

    Only a command that asks the server can tell which traces have expired, and after a token has
    changed, no command ever asks about the old copy again.
    """
    for path in _databases_in(_jaeger_copy_folder()) | _databases_in(_jaeger_index_folder()):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _MAX_UNUSED_SECONDS:
                with make_lock(path).acquire(blocking=False):
                    delete_index(path)


def delete_outdated_indexes(keep: Path | None = None) -> None:
    """Delete each index that holds data from a file that is gone, unless it is locked or `keep`."""
    delete_unused_jaeger_copies()
    for path in _index_folder().glob("?" * _NAME_LENGTH + _SUFFIX):
        if path == keep:
            continue
        # If another command holds the lock, `acquire` raises an OSError too.
        with contextlib.suppress(OSError), make_lock(path).acquire(blocking=False):
            if _is_outdated(path):
                delete_index(path)


def _is_outdated(path: Path) -> bool:
    try:
        with contextlib.closing(open_index(path)) as tables:
            files = tables.load_files()
    except (sqlite3.Error, TypeError, ValueError):  # It is damaged, or another release made it.
        return True
    fingerprints = {
        trace_path: file.fingerprint
        for trace_path, file in files.items()
        if file.bookmark.has_traces
    }
    if not fingerprints:
        return True
    return any(
        fingerprint.is_clearly_replaced(trace_path)
        for trace_path, fingerprint in fingerprints.items()
    )
