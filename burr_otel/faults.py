"""Keeps faults from breaking the application that is being traced.

A fault is an exception raised by the tracing code itself. Each one is logged once and then
ignored. Tests use `raising` to make faults propagate instead.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

_Hook = TypeVar("_Hook")
_Event = TypeVar("_Event")

logger = logging.getLogger("burr_otel")

_already_logged: set[object] = set()
_should_raise = False


def warn_once(message: str) -> None:
    """Log `message` as a warning, unless this process has logged it before."""
    if message not in _already_logged:
        _already_logged.add(message)
        logger.warning(message)


def report(error: Exception) -> None:
    """Log a fault, unless one of the same type from the same line has been logged before.

    Inside `raising()`, raise the fault instead.
    """
    if _should_raise:
        raise error
    innermost_frame = traceback.extract_tb(error.__traceback__)[-1]
    fault = (type(error), innermost_frame.filename, innermost_frame.lineno)
    if fault not in _already_logged:
        _already_logged.add(fault)
        logger.error(
            "Tracing failed, and a span may be incomplete. The application is not affected. "
            "This fault will not be logged again.",
            exc_info=error,
        )


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Catch any `Exception` from the body of the `with` statement, and pass it to `report`."""
    try:
        yield
    except Exception as error:
        report(error)


def contained_method(method: Callable[[_Hook, _Event], None]) -> Callable[[_Hook, _Event], None]:
    """Decorate a hook method so that any `Exception` that it raises is passed to `report`.

    This is faster than `contained()`, which matters for a method that runs at every step.
    """

    @functools.wraps(method)
    def wrapper(hook: _Hook, event: _Event) -> None:
        try:
            method(hook, event)
        except Exception as error:
            report(error)

    return wrapper


@contextlib.contextmanager
def raising(enabled: bool = True) -> Iterator[None]:
    """Raise faults inside the `with` statement, or only log them if `enabled` is false.

    This is for tests. It also forgets what has been logged, so each test sees its own warnings.
    """
    global _should_raise
    previous, _should_raise = _should_raise, enabled
    _already_logged.clear()
    try:
        yield
    finally:
        _should_raise = previous
