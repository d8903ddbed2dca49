"""How often and how long an action is tried. A graph holds these, by the action's name."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import NamedTuple

from burr_core.action import Action
from burr_core.action.conditions import are_error_types
from burr_core.errors import BurrError

_DEFAULT_MAX_WAIT = 30.0
_MAX_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class Retry:
    """Tries a failed action again, for `with_policy`.

    Args:
        attempts: How many in all, with the first.
        wait: Seconds before the second. Each later one doubles it, and jitter adds up to a quarter.
        on: The errors worth another attempt. The runtime's own, such as `ContractError`, never are.
        max_wait: No wait is longer. By default 30 seconds, unless the first wait needs more.
    """

    attempts: int = 3
    wait: float = 0.5
    on: type[Exception] | tuple[type[Exception], ...] = (Exception,)
    max_wait: float | None = None

    def allows(self, error: Exception, attempts_made: int) -> bool:
        """Whether this error is followed by another attempt."""
        is_worth_it = isinstance(error, self.on) and not isinstance(error, BurrError)
        return is_worth_it and attempts_made < self.attempts

    def wait_after(self, attempts_made: int) -> float:
        """The seconds until the next attempt."""
        first = 1.25 * self.wait
        ceiling = max(first, _DEFAULT_MAX_WAIT) if self.max_wait is None else self.max_wait
        longest = min(ceiling, first * 2.0 ** min(attempts_made - 1, 64))
        # Not from `random`: that would move a seeded program's sequence, and workers may share one.
        jittered = longest * (1 - 0.2 * int.from_bytes(os.urandom(2), "big") / 0xFFFF)
        return max(jittered, min(self.wait, ceiling))


class Policy(NamedTuple):
    """What `with_policy` was told of one action."""

    retry: Retry | None = None
    timeout: float | None = None

    def over(self, earlier: Policy) -> Policy:
        """This policy, with what it leaves unsaid taken from that one."""
        return Policy(self.retry or earlier.retry, self.timeout or earlier.timeout)

    def fault(self, action: Action) -> str | None:
        """Why this cannot be that action's policy."""
        retry, timeout = self
        if retry is None and timeout is None:
            return "it has neither a retry nor a timeout"
        if timeout is not None and not (_is_seconds(timeout) and timeout > 0):
            return f"its timeout is {timeout!r}, not a number of seconds from above 0 to a year"
        if timeout is not None and not action.is_async():
            return (
                "a sync action cannot be interrupted, so it takes no timeout. Set the timeout of "
                "the client that it calls, or make the action async"
            )
        return None if retry is None else _fault_in(retry)


def _fault_in(retry: object) -> str | None:
    if not isinstance(retry, Retry):
        return f"its retry is {retry!r}, not a Retry(...)"
    if type(retry.attempts) is not int or retry.attempts < 1:
        return f"its attempts are {retry.attempts!r}, not a whole number from 1 up"
    for name, seconds in ("wait", retry.wait), ("max_wait", retry.max_wait or 0):
        if not _is_seconds(seconds):
            return f"its {name} is {seconds!r}, not a number of seconds from 0 to a year"
    kinds = retry.on if isinstance(retry.on, tuple) else (retry.on,)
    if not kinds or not are_error_types(kinds):
        return f"its `on` is {retry.on!r}, not a subclass of Exception or a tuple of them"
    return None


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and type(value) is not bool and 0 <= value <= _MAX_SECONDS
