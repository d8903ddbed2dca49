"""Reads from the call stack what Apache Burr does not tell its hooks."""

from __future__ import annotations

import sys
from typing import Any

LAZY_METHODS = ("iterate", "aiterate", "stream_iterate", "astream_iterate")


def caller_locals(name: str) -> dict[str, Any] | None:
    """The locals of the nearest Apache Burr frame that has `name`. Its hooks get too little."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if (
            frame.f_globals.get("__name__") == "burr.core.application"
            and name in frame.f_code.co_varnames
        ):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def is_called_by_iterator() -> bool:
    """Whether this call is a step of an `iterate`, as against a new call after a `break`."""
    frame: Any = sys._getframe(1)
    while frame is not None and frame.f_code.co_name not in LAZY_METHODS:
        frame = frame.f_back
    return frame is not None


def in_flight(handled_before: BaseException | None) -> BaseException | None:
    """Apache Burr calls its post hooks from `finally`, often without saying what was raised."""
    error = sys.exc_info()[1]
    return None if error is handled_before else error
