"""A fault in the plugin is logged once, and never reaches the application outside tests."""

from __future__ import annotations

import contextlib
import functools
import logging
import traceback
from collections.abc import Callable, Iterator
from typing import TypeVar

_Owner = TypeVar("_Owner")
_Event = TypeVar("_Event")

logger = logging.getLogger("burr_otel")

_said: set[object] = set()
_raising = False


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        logger.warning(message)


def report(error: Exception) -> None:
    if _raising:
        raise error
    frames = traceback.extract_tb(error.__traceback__)
    place = (type(error), frames[-1].filename, frames[-1].lineno)
    if place not in _said:
        _said.add(place)
        logger.error(
            "Tracing failed, and a span may be incomplete. The application is not affected. "
            "This fault will not be logged again.",
            exc_info=error,
        )


@contextlib.contextmanager
def contained() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        report(error)


def containing(method: Callable[[_Owner, _Event], None]) -> Callable[[_Owner, _Event], None]:
    """As `contained`, for a method that runs at every step."""

    @functools.wraps(method)
    def guarded(owner: _Owner, event: _Event) -> None:
        try:
            method(owner, event)
        except Exception as error:
            report(error)

    return guarded


@contextlib.contextmanager
def raising(enabled: bool = True) -> Iterator[None]:
    """For tests: let faults through, and forget what has been logged."""
    global _raising
    before, _raising = _raising, enabled
    _said.clear()
    try:
        yield
    finally:
        _raising = before
