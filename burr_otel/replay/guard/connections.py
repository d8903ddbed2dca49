"""Stops what audit hooks miss: connections that are open already, C drivers and process pools."""

from __future__ import annotations

import contextlib
import os
import re
import socket
import sqlite3
from collections.abc import Callable
from typing import Any

import wrapt

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.audit import address_in_words
from burr_otel.replay.guard.patches import check_before
from burr_otel.replay.guard.stops import is_scratch, stop, stop_if_for_a_step, unguarded

_OPENS_ANOTHER_DATABASE = re.compile(r"(?i)(?:^|;)\s*(?:attach\b(?!.*:memory:)|vacuum\b.*\binto\b)")


def install() -> None:
    """Patch each library now if it is loaded, and else when it is imported."""
    for module, patch in _PATCHES.items():
        wrapt.register_post_import_hook(patch, module)


def _always(effect: str) -> Callable[..., None]:
    return lambda *arguments: stop(effect)


def _send(connection: socket.socket, *arguments: Any) -> None:
    peer = None
    with contextlib.suppress(OSError):
        peer = connection.getpeername()
    # An event loop wakes itself through a socket pair, whose ends have no name except on Windows.
    is_a_pair = peer == "" and connection.getsockname() == ""
    if not is_a_pair and all(f.f_code.co_name != "_write_to_self" for _, f in callers.stack()):
        stop(f"send data to {address_in_words(peer)}")


def _use_sqlite(user: Any, statement: Any = None, *arguments: Any) -> None:
    """Check a call on a connection or a cursor. The second argument of `backup` is a connection."""
    if isinstance(statement, str) and _OPENS_ANOTHER_DATABASE.search(statement):
        stop("open another SQLite database")
    connections = [one for one in (user, statement) if isinstance(one, sqlite3.Connection)]
    for connection in connections or [user.connection]:
        with unguarded():
            databases = sqlite3.Cursor(connection).execute("PRAGMA database_list").fetchall()
        for _, _, path in databases:
            if path and not is_scratch(path):
                stop(f"use the SQLite database {os.fsdecode(path)}")


def _hand_to_a_process(channel: Any, *arguments: Any) -> None:
    if type(channel).__name__ != "ThreadPool":
        stop_if_for_a_step("hand work to another process")


def _write_to_a_process(channel: Any, *arguments: Any) -> None:
    # A pool's work is checked when it is submitted. Even a pool of threads has such a pipe.
    if all(module != "multiprocessing.pool." for module, _ in callers.stack()):
        _hand_to_a_process(channel)


def _patch_sqlite(module: Any) -> None:
    statements = "execute executemany executescript"
    check_before(module.Connection, f"{statements} backup blobopen", _use_sqlite)
    check_before(module.Cursor, statements, _use_sqlite)


def _patch_psycopg(module: Any) -> None:
    for connection in (module.Connection, module.AsyncConnection):
        check_before(connection, "connect wait", _always("use PostgreSQL"))  # All I/O is in `wait`.


def _patch_psycopg2(module: Any) -> None:
    check = _always("use PostgreSQL")
    check_before(module, "_connect", check)
    statements = "execute executemany callproc copy_from copy_to copy_expert"
    check_before(module.extensions.cursor, statements, check)


def _patch_grpc(module: Any) -> None:
    for name, kind in vars(module).items():
        if name.endswith("MultiCallable"):
            own = {"__call__", "with_call", "future"} & vars(kind).keys()
            check_before(kind, " ".join(own), _always("make a gRPC call"))


def _patch_uvloop(module: Any) -> None:
    network = (
        "getaddrinfo create_connection create_unix_connection create_datagram_endpoint "
        "sock_connect sock_sendall"
    )
    check_before(module.Loop, network, _always("connect to a server"))
    check_before(module.Loop, "subprocess_exec subprocess_shell", _always("start a process"))
    check_before(module.loop.UVStream, "write writelines", _always("send data to a server"))


def _methods(kind: str, names: str, check: Callable[..., None]) -> Callable[[Any], None]:
    return lambda module: check_before(getattr(module, kind), names, check)


_PATCHES: dict[str, Callable[[Any], None]] = {
    "socket": _methods("socket", "send sendall sendfile sendmsg", _send),
    "ssl": _methods("SSLSocket", "send write", _send),
    "sqlite3": _patch_sqlite,
    "psycopg": _patch_psycopg,
    "psycopg2": _patch_psycopg2,
    "grpc._channel": _patch_grpc,
    "grpc.aio._channel": _patch_grpc,
    "uvloop": _patch_uvloop,
    "multiprocessing.process": _methods("BaseProcess", "start", _always("start a process")),
    "multiprocessing.connection": _methods("Connection", "send send_bytes", _write_to_a_process),
    "multiprocessing.queues": _methods("Queue", "put", _hand_to_a_process),
    "multiprocessing.pool": _methods(
        "Pool", "apply_async _map_async imap imap_unordered", _hand_to_a_process
    ),
    "concurrent.futures.process": _methods("ProcessPoolExecutor", "submit", _hand_to_a_process),
}
