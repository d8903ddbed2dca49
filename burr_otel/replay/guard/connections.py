"""Patches libraries to stop the network, database and process traffic that raises no audit event.

An audit hook sees Python open a connection. It does not see a connection being used that was open
before the replay, a driver written in C, or work being sent to a process that already exists.
"""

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
from burr_otel.replay.guard.audit import describe_address
from burr_otel.replay.guard.patches import check_before
from burr_otel.replay.guard.stops import (
    may_change_file,
    stop,
    stop_if_owned,
    stop_network_traffic,
    unguarded,
)

# This matches SQL that opens a second database file, such as `ATTACH 'other.db' AS other` or
# `VACUUM INTO 'copy.db'`. It does not match `ATTACH ':memory:' AS other`.
_OPENS_ANOTHER_DATABASE = re.compile(r"(?i)(?:^|;)\s*(?:attach\b(?!.*:memory:)|vacuum\b.*\binto\b)")
# These functions send only what a protocol needs besides the requests themselves.
_PROTOCOL_FUNCTIONS = {
    # On Windows, the socket pair that wakes an event loop has addresses like any other.
    ("asyncio.selector_events.", "_write_to_self"),
    ("asyncio.proactor_events.", "_write_to_self"),
    # TLS says goodbye when a connection is closed.
    ("asyncio.sslproto.", "_do_shutdown"),
    # HTTP/2 acknowledges data while a streamed answer is read, after the request's permit is over.
    ("httpx._models.", "iter_raw"),
    ("httpx._models.", "aiter_raw"),
    ("httpx2._models.", "iter_raw"),
    ("httpx2._models.", "aiter_raw"),
}


def install() -> None:
    """Patch each library that is already imported, and the others when they are imported."""
    for module_name, patch in _PATCHES_BY_MODULE.items():
        wrapt.register_post_import_hook(patch, module_name)


def _stop_every_call(effect: str) -> Callable[..., None]:
    """Return a check that ignores a call's arguments and stops the call as `effect`."""
    return lambda *unused: stop(effect)


def _stop_every_network_call(effect: str) -> Callable[..., None]:
    return lambda *unused: _check_traffic(effect)


def _check_traffic(effect: str) -> None:
    functions = ((module, frame.f_code.co_name) for module, frame in callers.stack())
    if _PROTOCOL_FUNCTIONS.isdisjoint(functions):
        stop_network_traffic(effect)


def _check_socket_send(connection: socket.socket, *unused: Any) -> None:
    """Stop data from being sent, except through the socket pair that wakes an event loop."""
    peer = None
    with contextlib.suppress(OSError):
        peer = connection.getpeername()
    is_socket_pair = peer == "" and connection.getsockname() == ""
    if not is_socket_pair:
        _check_traffic(f"send data to {describe_address(peer)}")


def _check_sqlite_call(receiver: Any, first_argument: Any = None, *unused: Any) -> None:
    """Stop a SQLite call, unless its databases are all in memory or in the scratch folder.

    Args:
        receiver: The connection or cursor whose method is called.
        first_argument: Usually the SQL. For `backup`, it is the connection that is written to.
        unused: The call's other arguments.
    """
    if isinstance(first_argument, str) and _OPENS_ANOTHER_DATABASE.search(first_argument):
        stop("open another SQLite database")
    connections = [
        value for value in (receiver, first_argument) if isinstance(value, sqlite3.Connection)
    ]
    if not connections:  # The receiver is a cursor.
        connections = [receiver.connection]
    for connection in connections:
        with unguarded():
            databases = sqlite3.Cursor(connection).execute("PRAGMA database_list").fetchall()
        for _, _, path in databases:
            if path and not may_change_file(path):
                stop(f"use the SQLite database {os.fsdecode(path)}")


def _check_process_handoff(pool_or_channel: Any, *unused: Any) -> None:
    # `ThreadPool` inherits the patched methods of `multiprocessing.Pool`, but only uses threads.
    if type(pool_or_channel).__name__ != "ThreadPool":
        stop_if_owned("hand work to another process")


def _check_pipe_send(pipe: Any, *unused: Any) -> None:
    # A pool's own pipes are exempt, because its work is checked when it is submitted. Even a
    # `ThreadPool` writes to such a pipe.
    if all(module != "multiprocessing.pool." for module, _ in callers.stack()):
        _check_process_handoff(pipe)


def _patch_sqlite(module: Any) -> None:
    execute_methods = "execute executemany executescript"
    check_before(module.Connection, f"{execute_methods} backup blobopen", _check_sqlite_call)
    check_before(module.Cursor, execute_methods, _check_sqlite_call)


def _patch_psycopg(module: Any) -> None:
    # All the I/O of an open psycopg connection goes through its `wait` method.
    for connection_class in (module.Connection, module.AsyncConnection):
        check_before(connection_class, "connect wait", _stop_every_call("use PostgreSQL"))


def _patch_psycopg2(module: Any) -> None:
    check = _stop_every_call("use PostgreSQL")
    check_before(module, "_connect", check)
    cursor_methods = "execute executemany callproc copy_from copy_to copy_expert"
    check_before(module.extensions.cursor, cursor_methods, check)


def _patch_grpc(module: Any) -> None:
    # Each method of a gRPC stub is an instance of a class like `_UnaryUnaryMultiCallable`.
    for name, member in vars(module).items():
        if name.endswith("MultiCallable"):
            own_methods = {"__call__", "with_call", "future"} & vars(member).keys()
            check_before(member, " ".join(own_methods), _stop_every_call("make a gRPC call"))


def _patch_uvloop(module: Any) -> None:
    network_methods = (
        "getaddrinfo create_connection create_unix_connection create_datagram_endpoint "
        "sock_connect sock_sendall"
    )
    process_methods = "subprocess_exec subprocess_shell"
    stream_class = module.loop.UVStream
    check_before(module.Loop, network_methods, _stop_every_network_call("connect to a server"))
    check_before(module.Loop, process_methods, _stop_every_call("start a process"))
    check_before(
        stream_class, "write writelines", _stop_every_network_call("send data to a server")
    )


def _class_patch(
    class_name: str, method_names: str, check: Callable[..., None]
) -> Callable[[Any], None]:
    """Return a function that takes a module, and adds `check` to methods of one of its classes."""
    return lambda module: check_before(getattr(module, class_name), method_names, check)


_PATCHES_BY_MODULE: dict[str, Callable[[Any], None]] = {
    "socket": _class_patch("socket", "send sendall sendfile sendmsg", _check_socket_send),
    "ssl": _class_patch("SSLSocket", "send write", _check_socket_send),
    "sqlite3": _patch_sqlite,
    "psycopg": _patch_psycopg,
    "psycopg2": _patch_psycopg2,
    "grpc._channel": _patch_grpc,
    "grpc.aio._channel": _patch_grpc,
    "uvloop": _patch_uvloop,
    "multiprocessing.process": _class_patch(
        "BaseProcess", "start", _stop_every_call("start a process")
    ),
    "multiprocessing.connection": _class_patch("Connection", "send send_bytes", _check_pipe_send),
    "multiprocessing.queues": _class_patch("Queue", "put", _check_process_handoff),
    "multiprocessing.pool": _class_patch(
        "Pool", "apply_async _map_async imap imap_unordered", _check_process_handoff
    ),
    "concurrent.futures.process": _class_patch(
        "ProcessPoolExecutor", "submit", _check_process_handoff
    ),
}
