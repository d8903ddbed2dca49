"""Lets a replay answer in the place of every `@trace(external=True)` function."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from burr_core.errors import BurrError

__all__ = ["ExternalCallRefused", "current_stand_in", "name_of", "refuse_until_exit", "standing_in"]

StandIn = Callable[[Callable[..., Any], dict[str, Any] | None], Any]
"""Gets the function and its arguments by name, and returns what calling it would."""

_VARIABLE = "BURR_CORE_REPLAYING"


class ExternalCallRefused(BurrError):
    """A replayed action called an external function in another process, or after its step."""


def name_of(function: Callable[..., Any]) -> str:
    """Its name in a record of calls: with its class, and without its module, which may move."""
    return function.__qualname__.rpartition("<locals>.")[2]


def _refuse(function: Callable[..., Any], arguments: dict[str, Any] | None) -> Any:
    raise ExternalCallRefused(f"{name_of(function)}() is external, and a replay led to this call.")


# Not a context variable: a plain thread would not inherit one, and would call the function.
_stand_in: StandIn | None = _refuse if os.environ.get(_VARIABLE) else None
_began_in_a_replay = ContextVar("began_in_a_replay", default=False)


def current_stand_in() -> StandIn | None:
    """None, unless a replay is running or has started the work that asks."""
    return _stand_in or (_refuse if _began_in_a_replay.get() else None)


def refuse_until_exit() -> None:
    """From now on an external function raises, except within `standing_in`."""
    global _stand_in
    _stand_in, os.environ[_VARIABLE] = _refuse, "1"


@contextlib.contextmanager
def standing_in(answer: StandIn) -> Iterator[None]:
    """Within this, in the whole process, no external function is called and no new app saves.

    `answer` is called in the function's place. In a process that is started meanwhile, and in
    work that outlives this with a copy of its context, such a function raises.
    """
    global _stand_in
    outer, _stand_in, os.environ[_VARIABLE] = _stand_in, answer, "1"
    token = _began_in_a_replay.set(True)
    try:
        yield
    finally:
        _began_in_a_replay.reset(token)
        _stand_in = outer
        if outer is None:
            os.environ.pop(_VARIABLE, None)


def _after_fork() -> None:
    if _stand_in is not None:  # what a copy of it found would never be reported
        refuse_until_exit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
