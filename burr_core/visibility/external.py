"""Lets a replay put a stub in the place of every function marked `@trace(external=True)`.

Such an external function reaches outside the program, for example to a model or a payment service,
so a replay must never call it. A replay installs a stub that returns the recorded answers. Threads,
tasks and processes that the stub cannot serve get `ExternalCallRefused` instead.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from burr_core.errors import BurrError


class ExternalCall(NamedTuple):
    """A call that is about to reach outside the program, and that a stub may answer instead."""

    name: str
    """The name under which the call is recorded."""
    function: Callable[..., Any]
    """The function that is called. It says whether the answer is a coroutine or a generator."""
    arguments: dict[str, Any] | None
    """The arguments by name, or None if they are not captured."""
    make: Callable[[], Any]
    """Makes the call for real, and returns what `function` returns."""
    kind: Literal["function", "model", "request"] = "function"
    """`function` for a marked function. A plugin may also pass the stub an HTTP request, whose kind
    is `model` if it calls a language model, and `request` otherwise."""
    host: str | None = None
    """The host name of an HTTP request."""


Stub = Callable[[ExternalCall], Any]
"""A function that is called in the place of an external one, and returns what that one would."""

# This environment variable tells a child process that a replay started it.
_REPLAYING_ENV_VAR = "BURR_CORE_REPLAYING"


class ExternalCallRefused(BurrError):
    """A replayed action called an external function in another process, or after its step ended."""


def recorded_name(function: Callable[..., Any]) -> str:
    """Return the name under which the calls of an external function are recorded.

    The name includes the function's class. It leaves out the module, so that recorded calls still
    match after the function has moved.
    """
    return function.__qualname__.rpartition("<locals>.")[2]


def _refuse_call(call: ExternalCall) -> Any:
    if call.kind != "function":  # An HTTP request is a side effect like any other that is unmarked.
        return call.make()
    raise ExternalCallRefused(
        f"{call.name}() is external, and a replay led to this call. A replay can "
        "answer it only in the replay's own process, while the step is running."
    )


# The stub is a global, and not a context variable, because a plain thread would not inherit a
# context variable and would call the real function.
_active_stub: Stub | None = _refuse_call if os.environ.get(_REPLAYING_ENV_VAR) else None
# A task that starts during a replay inherits True, and keeps it after the stub has been removed.
_started_during_replay = ContextVar("started_during_replay", default=False)
# A fork's stub only answers calls. Under any other stub, apps also save and trace nothing.
_stub_that_keeps_output: Stub | None = None

marked_names: set[str] = set()
"""The recorded names of all the external functions that have been defined so far."""


def current_stub() -> Stub | None:
    """Return the stub to call in the place of external functions, or None to call them for real.

    There is a stub while a replay is running, and in work that a replay started.
    """
    if _active_stub:
        return _active_stub
    if _started_during_replay.get():
        return _refuse_call
    return None


def is_dry_run() -> bool:
    """Return whether apps must save no checkpoint and record no span, as during a replay."""
    stub = current_stub()
    return stub is not None and stub is not _stub_that_keeps_output


def skips_waits() -> bool:
    """Return whether a retry need not wait. A stub says so while it has answered every call."""
    return bool(getattr(current_stub(), "skips_waits", False))


def refuse_until_exit() -> None:
    """Make every external function raise `ExternalCallRefused` for the rest of this process.

    A stub that is installed later still answers while its `with` block lasts.
    """
    global _active_stub
    _active_stub = _refuse_call
    os.environ[_REPLAYING_ENV_VAR] = "1"


@contextlib.contextmanager
def stub_external_calls(answer: Stub, dry_run: bool = True) -> Iterator[None]:
    """Call the stub `answer` in the place of every external function, during the `with` block.

    This holds for the whole process. Unless `dry_run` is false, an app that is built during the
    block saves no checkpoints and is not traced.

    An external function raises `ExternalCallRefused` in a process that is started during the block,
    and in work that outlives the block with a copy of its context, such as an asyncio task.
    """
    global _active_stub, _stub_that_keeps_output
    _stub_that_keeps_output = None if dry_run else answer
    previous_stub, _active_stub = _active_stub, answer
    os.environ[_REPLAYING_ENV_VAR] = "1"
    token = _started_during_replay.set(True)
    try:
        yield
    finally:
        _started_during_replay.reset(token)
        _active_stub, _stub_that_keeps_output = previous_stub, None
        if previous_stub is None:
            os.environ.pop(_REPLAYING_ENV_VAR, None)


def _refuse_in_forked_child() -> None:
    # A forked process has a copy of the stub, but the replay would never learn of calls to it.
    if _active_stub is not None:
        refuse_until_exit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_refuse_in_forked_child)
