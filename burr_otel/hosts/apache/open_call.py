"""A call of an Apache Burr app that is in progress."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from burr_core.lifecycle import CallStarted


def asked(arguments: dict[str, Any]) -> tuple[Any, tuple[str, ...], tuple[str, ...]]:
    """A call's inputs, `halt_before` and `halt_after`. An iterator is left unread."""
    inputs = arguments.get("inputs")
    before, after = (
        (halts,)
        if isinstance(halts, str)
        else tuple(halts)
        if isinstance(halts, Collection)
        else ()
        for halts in map(arguments.get, ("halt_before", "halt_after"))
    )
    return inputs if isinstance(inputs, dict) else None, before, after


@dataclass
class OpenCall:
    """What is known of the call under way."""

    started: CallStarted
    is_wrapped: bool
    """Whether the instrumentor's wrapper ends it, as against Apache Burr's hook."""
    handled: BaseException | None
    """The error that the caller was already handling, which is not this call's."""
    steps: int = 0
    last: Any = None

    def stop_reason(self, error: BaseException | None, upcoming: Any, is_known: bool) -> str | None:
        method = self.started.method.value
        if error is not None:
            return "error" if isinstance(error, Exception) else "cancelled"
        if self.steps and method in ("step", "astep"):
            return "step"
        halts_after = _is_among(self.last, self.started.halt_after)
        if _is_among(upcoming, self.started.halt_before) and not (
            halts_after and method == "stream_result"
        ):
            return "halt_before"
        if halts_after:
            return "halt_after"
        return "no_next_action" if is_known or not self.started.halt_before else None


def _is_among(action: Any, halts: Collection[str]) -> bool:
    spellings = [action.name, *(f"@tag:{tag}" for tag in action.tags)] if action else []
    return any(spelling in halts for spelling in spellings)
