"""Lets one call through the guard, as when a fork asks the model or makes a `--live` call.

A permit is a context variable, so it applies to the call and to the tasks that the call starts, and
not to other tasks on the same event loop. `background_work.py` carries it into threads.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import AsyncGenerator, Generator, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from burr_core.visibility.external import ExternalCall


class Permit(NamedTuple):
    """What the guard allows during one external call."""

    call_name: str | None = None
    """The marked function that is running, or the host of the request that is being sent."""
    allows_network: bool = False
    allows_everything: bool | None = None
    """None leaves this to the guard's own setting."""


_NO_PERMIT = Permit()
_permit = ContextVar("burr_otel_guard_permit", default=_NO_PERMIT)


def current_permit() -> Permit:
    """Return the permit of the external call that the current code belongs to."""
    return _permit.get()


@contextlib.contextmanager
def permitted(permit: Permit) -> Iterator[None]:
    """Run a block of code under `permit`."""
    token = _permit.set(permit)
    try:
        yield
    finally:
        _permit.reset(token)


def make_call(call: ExternalCall, permit: Permit) -> Any:
    """Make a call for real under `permit`, and return what its function returns.

    A generator has the permit only while its own code runs, and not while its consumer's does.
    """
    if inspect.isasyncgenfunction(call.function):
        return _iterate_async(call, permit)
    if inspect.isgeneratorfunction(call.function):
        return _iterate(call, permit)
    if inspect.iscoroutinefunction(call.function):
        return _await(call, permit)
    with permitted(permit):
        return call.make()


async def _await(call: ExternalCall, permit: Permit) -> Any:
    with permitted(permit):
        return await call.make()


def _iterate(call: ExternalCall, permit: Permit) -> Generator[Any, Any, Any]:
    generator = call.make()
    resume, argument = generator.send, None
    while True:
        try:
            with permitted(permit):
                item = resume(argument)
        except StopIteration as finished:
            return finished.value
        try:
            resume, argument = generator.send, (yield item)
        except BaseException as thrown:  # This includes the `GeneratorExit` of `close()`.
            resume, argument = generator.throw, thrown


async def _iterate_async(call: ExternalCall, permit: Permit) -> AsyncGenerator[Any, Any]:
    generator = call.make()
    resume, argument = generator.asend, None
    while True:
        try:
            with permitted(permit):
                item = await resume(argument)
        except StopAsyncIteration:
            return
        try:
            resume, argument = generator.asend, (yield item)
        except BaseException as thrown:
            resume, argument = generator.athrow, thrown
