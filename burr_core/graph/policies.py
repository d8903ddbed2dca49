"""How often and how long an action is tried. A graph holds these, by the action's name."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from burr_core.action import Action
from burr_core.action.conditions import are_error_types, matches_error
from burr_core.errors import BurrError
from burr_core.graph.retry_after import requested_wait
from burr_core.log import logger

if TYPE_CHECKING:
    from datetime import timedelta

_DEFAULT_MAX_WAIT = 30.0
_MAX_SECONDS = 365 * 24 * 3600


@dataclass(frozen=True)
class Retry:
    """Tries a failed action again, for `with_policy`.

    Args:
        attempts: The number of attempts, including the first.
        wait: The wait before the second attempt, in seconds or as a `timedelta`. Each later wait
            is twice as long, and jitter adds up to a quarter. If the error has a `Retry-After`
            header, the wait is at least as long as the header asks.
        on: The errors that are worth another attempt: a class, a tuple of classes, or a function
            that gets the error and returns a bool. An exception group counts if all its members
            do. The runtime's own errors, such as `ContractError`, are never retried.
        max_wait: The longest wait. By default it is 30 seconds, unless the first wait needs more.
    """

    attempts: int = 3
    wait: float | timedelta = 0.5
    on: type[Exception] | tuple[type[Exception], ...] | Callable[[Any], object] = (Exception,)
    max_wait: float | timedelta | None = None

    def allows(self, error: Exception, attempts_made: int) -> bool:
        """Return whether this error is followed by another attempt."""
        return attempts_made < self.attempts and matches_error(error, self._is_worth_retrying)

    def _is_worth_retrying(self, error: Exception) -> bool:
        if isinstance(error, BurrError):
            return False
        if isinstance(self.on, type | tuple):
            return isinstance(error, self.on)
        try:
            return bool(self.on(error))
        except Exception as fault:  # The caller needs the action's error, and not this one.
            logger().warning(
                "The `on` function of a Retry raised %s when it was given a %s, which counts as "
                "False.",
                *(type(fault).__name__, type(error).__name__),
            )
            return False

    def wait_after(self, attempts_made: int) -> float:
        """Return the seconds until the next attempt, if the error does not ask for more."""
        wait, ceiling = in_seconds(self.wait), self._longest_wait()
        longest = min(ceiling, 1.25 * wait * 2.0 ** min(attempts_made - 1, 64))
        # Not from `random`: that would move a seeded program's sequence, and workers may share one.
        jittered = longest * (1 - 0.2 * int.from_bytes(os.urandom(2), "big") / 0xFFFF)
        return float(max(jittered, min(wait, ceiling)))

    def wait_asked_by(self, error: BaseException | None) -> float:
        """Return the seconds that an error's `Retry-After` header asks for, up to `max_wait`."""
        return min(requested_wait(error), self._longest_wait())

    def _longest_wait(self) -> float:
        if self.max_wait is None:
            return float(max(1.25 * in_seconds(self.wait), _DEFAULT_MAX_WAIT))
        return float(in_seconds(self.max_wait))


def in_seconds(duration: Any) -> Any:
    """Convert a `timedelta` to seconds, and return any other value unchanged."""
    return duration.total_seconds() if hasattr(duration, "total_seconds") else duration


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
        if not _is_seconds(in_seconds(seconds)):
            return f"its {name} is {seconds!r}, not a number of seconds from 0 to a year"
    kinds = retry.on if isinstance(retry.on, tuple) else (retry.on,)
    is_function = callable(retry.on) and not isinstance(retry.on, type)
    if not is_function and not (kinds and are_error_types(kinds)):
        return f"its `on` is {retry.on!r}, not an Exception class, a tuple of them or a function"
    return None


def _is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and type(value) is not bool and 0 <= value <= _MAX_SECONDS
