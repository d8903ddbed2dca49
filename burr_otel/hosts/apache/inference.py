"""What Apache Burr does not tell its hooks, worked out from the call stack and the graph."""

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


def is_repeatable(condition: Any) -> bool:
    """Whether asking it again calls no function of the user's, which may have effects."""
    resolver = condition.resolver
    if getattr(resolver, "__module__", None) != "burr.core.action":
        return False
    parts = [cell.cell_contents for cell in resolver.__closure__ or ()]
    return all(is_repeatable(part) for part in parts if hasattr(type(part), "resolver"))


def in_flight(handled_before: BaseException | None) -> BaseException | None:
    """Apache Burr calls its post hooks from `finally`, often without saying what was raised."""
    error = sys.exc_info()[1]
    return None if error is handled_before else error


def stop_reason(
    call: Any, error: BaseException | None, upcoming: Any, is_known: bool
) -> str | None:
    def is_among(action: Any, setting: str) -> bool:
        spellings = [action.name, *(f"@tag:{tag}" for tag in action.tags)] if action else []
        return any(spelling in (call.halts.get(setting) or ()) for spelling in spellings)

    if error is not None:
        return "error" if isinstance(error, Exception) else "cancelled"
    if call.steps and call.method.value in ("step", "astep"):
        return "step"
    is_streamed = call.method.value == "stream_result" and is_among(call.last, "halt_after")
    if is_among(upcoming, "halt_before") and not is_streamed:
        return "halt_before"
    if is_among(call.last, "halt_after"):
        return "halt_after"
    return "no_next_action" if is_known or not call.halts["halt_before"] else None
