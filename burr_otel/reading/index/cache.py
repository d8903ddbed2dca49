"""The folder of indexes. There is one for each set of places that commands were given."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

import filelock
import platformdirs

from burr_otel.reading.index.tables import Tables
from burr_otel.reading.paths import Place, expanded

_SUFFIX = ".sqlite"


def folder() -> Path:
    root = os.environ.get("BURR_OTEL_CACHE_DIR") or platformdirs.user_cache_dir("burr-otel", False)
    return Path(root).expanduser() / "index"


def path_for(places: Iterable[Place]) -> Path:
    real = sorted({os.fsencode(os.path.realpath(expanded(place))) for place in places})
    return folder() / (hashlib.sha256(b"\0".join(real)).hexdigest()[:32] + _SUFFIX)


def edition(salt: str) -> int:
    """Changes with the code that fills an index, so that no upgrade reads an older one."""
    package = Path(__file__).parents[2]
    crc = zlib.crc32(f"{salt} {sys.version_info[:2]}".encode())
    for part in ("reading", "history", "analysis", "notation"):
        for source in sorted((package / part).rglob("*.py")):
            crc = zlib.crc32(source.read_bytes(), crc)
    return crc >> 1 | 1  # SQLite takes 31 bits, and 0 stands for an empty file


def lock(path: Path) -> filelock.BaseFileLock:
    """Held while an index is changed. Indexes share 256, since none can be deleted safely."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    return filelock.FileLock(path.with_name(f"{path.name[:2]}.lock"), mode=0o600)


def opened(path: Path) -> Tables:
    path.touch(0o600)  # SQLite's other files get the same mode
    return Tables(path)


def delete(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def sweep(but: Path | None = None) -> None:
    """Delete the indexes that hold something of a file that is gone. One in use is left."""
    for path in folder().glob("?" * 32 + _SUFFIX):
        with contextlib.suppress(OSError):  # which a lock that is taken raises too
            if path != but:
                with lock(path).acquire(blocking=False):
                    if _is_outdated(path):
                        delete(path)


def _is_outdated(path: Path) -> bool:
    try:
        with contextlib.closing((tables := opened(path)).db):
            files = {name: one for name, one in tables.files().items() if one.mark.has_traces}
    except (sqlite3.Error, TypeError, ValueError):  # damaged, or of another release
        return True
    return not files or any(known.fingerprint.is_gone(name) for name, known in files.items())
