"""Stops the side effects that Python announces to audit hooks: files, connections, processes."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.stops import guarding_session, is_scratch, stop, stop_if_for_a_step

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SOCKET_PAIRS = "socketpair", "_fallback_socketpair"  # Windows connects the two ends by loopback.

files_opened_for_writing = 0


def on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    """Check an event. Python calls this very often, and for the rest of the process's life."""
    global files_opened_for_writing
    if event not in CHECKS:
        return
    if event == "open" and arguments[2] & _WRITING:
        files_opened_for_writing += 1
    if guarding_session() is not None:
        CHECKS[event](*arguments)


def address_in_words(address: Any) -> str:
    """Return a socket's address as `host:port`, or as its path."""
    if isinstance(address, tuple):
        parts = [part for part in address[:2] if part is not None]
        return ":".join(os.fsdecode(p) if isinstance(p, bytes) else str(p) for p in parts)
    return os.fsdecode(address) if isinstance(address, str | bytes) else "a server"


def _change(verb: str, path: Any, *others: Any) -> None:
    # A number is a descriptor, which was checked when it was opened.
    if not isinstance(path, int) and not is_scratch(path):
        stop(f"{verb} {os.fsdecode(path)}")


def _open(path: Any, mode: Any, flags: int) -> None:
    if flags & _WRITING and not _is_own_temporary_file(path):
        _change("write to", path)


def _is_own_temporary_file(path: Any) -> bool:
    """`tempfile` opens the folder itself to make a file that has no name."""
    return not isinstance(path, int) and is_scratch(os.path.join(os.fsdecode(path), "file"))


def _make_folder(path: Any, *others: Any) -> None:
    if not os.path.lexists(path):  # `os.makedirs` tries one that exists, which changes nothing.
        _change("create", path)


def _delete(path: Any, folder_descriptor: int | None = None) -> None:
    modules = {module for module, _ in callers.stack()}
    is_within_a_checked_tree = folder_descriptor not in (None, -1) and "shutil." in modules
    if not (is_within_a_checked_tree or "tempfile." in modules):
        _change("delete", path)


def _move(source: Any, target: Any, *others: Any) -> None:
    _change("move", source)
    _change("write to", target)


def _link(source: Any, target: Any, *others: Any) -> None:
    _change("create", target)


def _connect(socket: Any, address: Any) -> None:
    if not any(frame.f_code.co_name in _SOCKET_PAIRS for _, frame in callers.stack()):
        stop(f"connect to {address_in_words(address)}")


def _bind(socket: Any, address: Any) -> None:
    if isinstance(address, str | bytes) and address:  # A Unix socket is a file.
        _change("create", address)


def _look_up(host: Any, port: Any = None, *others: Any) -> None:
    stop(f"connect to {address_in_words(host if isinstance(host, tuple) else (host, port))}")


def _open_database(database: Any) -> None:
    name = os.fsdecode(database)
    if name and ":memory:" not in name and "mode=memory" not in name:
        _change("open the SQLite database", name.removeprefix("file:"))


def _start_program(program: Any, *others: Any) -> None:
    """Name only the program, since its arguments may hold secrets."""
    stop(f"start {os.path.basename(os.fsdecode(program))}" if program else "start a process")


def _start_process(*arguments: Any) -> None:
    stop("start a process")


def _signal(process: int, number: int) -> None:
    if number:  # Signal 0 only asks whether the process exists.
        stop_if_for_a_step(f"send a signal to process {process}")


CHECKS: dict[str, Callable[..., None]] = {
    "open": _open,
    "os.mkdir": _make_folder,
    "os.rename": _move,
    "sqlite3.connect": _open_database,
    "socket.bind": _bind,
    **dict.fromkeys(["os.remove", "os.rmdir", "shutil.rmtree"], _delete),
    **dict.fromkeys(["os.link", "os.symlink"], _link),
    **dict.fromkeys(
        ["os.truncate", "os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr"],
        partial(_change, "change"),
    ),
    **dict.fromkeys(["socket.connect", "socket.sendto"], _connect),
    **dict.fromkeys(
        ["socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"], _look_up
    ),
    **dict.fromkeys(["subprocess.Popen", "os.exec", "os.posix_spawn"], _start_program),
    **dict.fromkeys(
        ["os.system", "os.fork", "os.forkpty", "os.spawn", "os.startfile", "webbrowser.open"],
        _start_process,
    ),
    **dict.fromkeys(["os.kill", "os.killpg"], _signal),
}
