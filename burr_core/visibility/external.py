"""Lets a replay answer in the place of every `@trace(external=True)` function."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from burr_core.errors import BurrError

__all__ = ["standing_in"]

StandIn = Callable[[Callable[..., Any], dict[str, Any]], Any]
"""Gets the function and its arguments by name, and returns what calling it would."""

_VARIABLE = "BURR_CORE_REPLAYING"


def _refuse(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    raise BurrError(f"{function.__name__} is external, and a replay has started this process.")


# Not a context variable: a plain thread would not inherit one, and would call the function.
stand_in: StandIn | None = _refuse if os.environ.get(_VARIABLE) else None


@contextlib.contextmanager
def standing_in(answer: StandIn) -> Iterator[None]:
    """Within this, in the whole process, no external function is called and no new app saves.

    `answer` is called in the function's place. In a process that is started meanwhile, such a
    function raises.
    """
    global stand_in
    outer, stand_in, os.environ[_VARIABLE] = stand_in, answer, "1"
    try:
        yield
    finally:
        stand_in = outer
        if outer is None:
            os.environ.pop(_VARIABLE, None)
