"""Reads from Python's call stack the facts that Apache Burr does not pass to its hooks."""

from __future__ import annotations

import sys
from typing import Any

ITERATOR_METHODS = ("iterate", "aiterate", "stream_iterate", "astream_iterate")
"""The methods of `Application` that return a generator, and run steps only as it is read."""


def caller_locals(name: str) -> dict[str, Any] | None:
    """Return the local variables of the nearest Apache Burr caller that has a variable `name`.

    Only functions in `burr.core.application` count. The result is None if there is no such caller.
    """
    frame: Any = sys._getframe(1)
    while frame is not None:
        if (
            frame.f_globals.get("__name__") == "burr.core.application"
            and name in frame.f_code.co_varnames
        ):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def streaming_action_locals() -> dict[str, Any] | None:
    """Return the local variables of the Apache Burr function that is running a streaming action."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        is_apache_burr = frame.f_globals.get("__name__") == "burr.core.application"
        if is_apache_burr and frame.f_code.co_name.endswith("_step_streaming_action"):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def is_called_by_iterator() -> bool:
    """Return whether one of the `ITERATOR_METHODS` is on the call stack.

    This tells a step that `iterate()` takes from a call that the user makes after leaving the
    loop over `iterate()` with `break`.
    """
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name not in ITERATOR_METHODS:
        frame = frame.f_back
    return frame is not None


def propagating_error(earlier_error: BaseException | None) -> BaseException | None:
    """Return the exception that is being raised right now, or None.

    Apache Burr calls its post hooks from a `finally` clause, often without passing the exception.

    Args:
        earlier_error: The value of `sys.exc_info()[1]` when the work began. The caller was already
            handling that exception, so it does not count.
    """
    error = sys.exc_info()[1]
    if error is earlier_error:
        return None
    return error
