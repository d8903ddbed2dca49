"""Stops the side effects that Python reports to audit hooks: file changes, connections, processes.

Python raises an audit event just before each such operation (see `sys.addaudithook`), and cancels
the operation if a hook raises an exception. Each `_check_*` function gets one event's arguments.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.stops import (
    guarding_session,
    may_change_file,
    stop,
    stop_if_owned,
    stop_network_traffic,
)

_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# On Windows, these functions make a socket pair by connecting its two ends over loopback.
_SOCKET_PAIR_FUNCTIONS = "socketpair", "_fallback_socketpair"

files_opened_for_writing = 0
"""A count that tells `open_files.py` whether there may be new file objects to guard."""


def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Run the check for an audit event, if it has one and the current code is guarded.

    This must be fast. Python calls it very often, and for the rest of the process's life.
    """
    global files_opened_for_writing
    if event not in CHECKS_BY_EVENT:
        return
    if event == "open" and arguments[2] & _WRITE_FLAGS:
        files_opened_for_writing += 1
    if guarding_session() is not None:
        CHECKS_BY_EVENT[event](*arguments)


def describe_address(address: Any) -> str:
    """Return a socket's address as `host:port` or as a path, or "a server" if it is unknown."""
    if isinstance(address, str | bytes):
        return os.fsdecode(address)
    if not isinstance(address, tuple):
        return "a server"
    parts = []
    for part in address[:2]:
        if isinstance(part, bytes):
            parts.append(os.fsdecode(part))
        elif part is not None:
            parts.append(str(part))
    return ":".join(parts)


def _check_file_change(verb: str, path: Any, *unused: Any) -> None:
    """Stop a change to `path`, unless it is allowed. `verb` describes the change in the report."""
    # An integer is a file descriptor, which was checked when the file was opened.
    if not isinstance(path, int) and not may_change_file(path):
        stop(f"{verb} {os.fsdecode(path)}")


def _check_open(path: Any, mode: Any, flags: int) -> None:
    # To make a file that has no name, `tempfile` opens the scratch folder itself for writing.
    if flags & _WRITE_FLAGS and not _may_create_files_in(path):
        _check_file_change("write to", path)


def _may_create_files_in(folder: Any) -> bool:
    if isinstance(folder, int):
        return False
    return may_change_file(os.path.join(os.fsdecode(folder), "file"))


def _check_mkdir(path: Any, *unused: Any) -> None:
    # `os.makedirs` also tries to create a folder that exists, which changes nothing.
    if not os.path.lexists(path):
        _check_file_change("create", path)


def _check_delete(path: Any, folder_descriptor: int | None = None) -> None:
    calling_modules = {module for module, _ in callers.stack()}
    # `shutil.rmtree` deletes entries by relative name, after its whole tree has been checked.
    is_inside_rmtree = folder_descriptor not in (None, -1) and "shutil." in calling_modules
    is_tempfile_cleanup = "tempfile." in calling_modules
    if not (is_inside_rmtree or is_tempfile_cleanup):
        _check_file_change("delete", path)


def _check_move(source: Any, target: Any, *unused: Any) -> None:
    _check_file_change("move", source)
    _check_file_change("write to", target)


def _check_link(source: Any, target: Any, *unused: Any) -> None:
    _check_file_change("create", target)


def _check_connect(socket: Any, address: Any) -> None:
    if not any(frame.f_code.co_name in _SOCKET_PAIR_FUNCTIONS for _, frame in callers.stack()):
        stop_network_traffic(f"connect to {describe_address(address)}")


def _check_bind(socket: Any, address: Any) -> None:
    if isinstance(address, str | bytes) and address:  # Binding a Unix socket creates a file.
        _check_file_change("create", address)


def _check_host_lookup(host: Any, port: Any = None, *unused: Any) -> None:
    address = host if isinstance(host, tuple) else (host, port)
    stop_network_traffic(f"connect to {describe_address(address)}")


def _check_sqlite_connect(database: Any) -> None:
    name = os.fsdecode(database)
    if name and ":memory:" not in name and "mode=memory" not in name:
        _check_file_change("open the SQLite database", name.removeprefix("file:"))


def _check_program_start(program: Any, *unused: Any) -> None:
    # The report names only the program, because its arguments may contain secrets.
    if program:
        stop(f"start {os.path.basename(os.fsdecode(program))}")
    else:
        stop("start a process")


def _check_process_start(*unused: Any) -> None:
    stop("start a process")


def _check_kill(process_id: int, signal_number: int) -> None:
    if signal_number:  # Signal 0 only asks whether the process exists.
        stop_if_owned(f"send a signal to process {process_id}")


CHECKS_BY_EVENT: dict[str, Callable[..., None]] = {
    "open": _check_open,
    "os.mkdir": _check_mkdir,
    "os.rename": _check_move,
    "sqlite3.connect": _check_sqlite_connect,
    "socket.bind": _check_bind,
    **dict.fromkeys(["os.remove", "os.rmdir", "shutil.rmtree"], _check_delete),
    **dict.fromkeys(["os.link", "os.symlink"], _check_link),
    **dict.fromkeys(
        ["os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"],
        partial(_check_file_change, "change"),
    ),
    **dict.fromkeys(["socket.connect", "socket.sendto"], _check_connect),
    **dict.fromkeys(
        ["socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"], _check_host_lookup
    ),
    **dict.fromkeys(["subprocess.Popen", "os.exec", "os.posix_spawn"], _check_program_start),
    **dict.fromkeys(
        ["os.system", "os.fork", "os.forkpty", "os.spawn", "os.startfile", "webbrowser.open"],
        _check_process_start,
    ),
    **dict.fromkeys(["os.kill", "os.killpg"], _check_kill),
}
