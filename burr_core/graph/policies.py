"""An action's policy: how often it is retried, and how long each attempt may take.

`with_policy` on a builder sets the policy, the graph holds it, and the engine applies it.
"""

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
_SECONDS_PER_YEAR = 365 * 24 * 3600


@dataclass(frozen=True)
class Retry:
    """The settings for running a failed action again. Pass an instance to `with_policy`.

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
        """Return whether to try again after attempt number `attempts_made` raised `error`."""
        return attempts_made < self.attempts and matches_error(error, self._is_worth_retrying)

    def _is_worth_retrying(self, error: Exception) -> bool:
        if isinstance(error, BurrError):
            return False
        if isinstance(self.on, type | tuple):
            return isinstance(error, self.on)
        try:
            return bool(self.on(error))
        except Exception as on_function_error:
            # The caller needs to see the action's error, so this one is only logged.
            logger().warning(
                "The `on` function of a Retry raised %s when it was given a %s, which counts as "
                "False.",
                type(on_function_error).__name__,
                type(error).__name__,
            )
            return False

    def wait_after(self, attempts_made: int) -> float:
        """Return the seconds to wait after `attempts_made` attempts, ignoring `Retry-After`."""
        first_wait = to_seconds(self.wait)
        max_wait = self._longest_wait()
        doublings = min(attempts_made - 1, 64)  # The cap keeps the power from overflowing.
        # Jitter is subtracted from the upper bound, so that waits at `max_wait` still vary. A fifth
        # off 1.25 times the doubled wait is the doubled wait itself.
        upper_bound = min(max_wait, 1.25 * first_wait * 2.0**doublings)
        # The `random` module is avoided. Using it would shift the numbers that a seeded program
        # gets, and workers with the same seed would all retry at the same moment.
        random_fraction = int.from_bytes(os.urandom(2), "big") / 0xFFFF
        jittered_wait = upper_bound * (1 - 0.2 * random_fraction)
        return float(max(jittered_wait, min(first_wait, max_wait)))

    def wait_requested_by(self, error: BaseException | None) -> float:
        """Return the seconds that an error's `Retry-After` header asks for, up to `max_wait`."""
        return min(requested_wait(error), self._longest_wait())

    def _longest_wait(self) -> float:
        if self.max_wait is None:
            return float(max(1.25 * to_seconds(self.wait), _DEFAULT_MAX_WAIT))
        return float(to_seconds(self.max_wait))


def to_seconds(duration: Any) -> Any:
    """Convert a `timedelta` to seconds, and return any other value unchanged."""
    return duration.total_seconds() if hasattr(duration, "total_seconds") else duration


class Policy(NamedTuple):
    """The retry and the timeout, in seconds, of one action. Each is None if it was not set."""

    retry: Retry | None = None
    timeout: float | None = None

    def with_defaults_from(self, earlier: Policy) -> Policy:
        """Return a copy of this policy that takes each setting that it lacks from `earlier`."""
        return Policy(self.retry or earlier.retry, self.timeout or earlier.timeout)

    def find_problem(self, action: Action) -> str | None:
        """Return why `action` cannot have this policy, or None if it can.

        The reason is a clause that completes "The policy for ... is refused: ".
        """
        retry, timeout = self
        if retry is None and timeout is None:
            return "it has neither a retry nor a timeout"
        if timeout is not None and not (_is_valid_duration(timeout) and timeout > 0):
            return f"its timeout is {timeout!r}, but must be more than 0 seconds and at most a year"
        if timeout is not None and not action.is_async():
            return (
                "a sync action cannot be interrupted, so it takes no timeout. Set the timeout of "
                "the client that it calls, or make the action async"
            )
        if retry is None:
            return None
        return _find_retry_problem(retry)


def _find_retry_problem(retry: object) -> str | None:
    if not isinstance(retry, Retry):
        return f"its retry is {retry!r}, but must be a Retry(...)"
    if type(retry.attempts) is not int or retry.attempts < 1:
        return f"its attempts are {retry.attempts!r}, but must be a whole number of at least 1"
    for name, duration in ("wait", retry.wait), ("max_wait", retry.max_wait or 0):
        if not _is_valid_duration(to_seconds(duration)):
            return f"its {name} is {duration!r}, but must be between 0 seconds and a year"
    error_types = retry.on if isinstance(retry.on, tuple) else (retry.on,)
    is_function = callable(retry.on) and not isinstance(retry.on, type)
    if not is_function and not (error_types and are_error_types(error_types)):
        return (
            f"its `on` is {retry.on!r}, but must be an Exception class, a tuple of them or a "
            "function"
        )
    return None


def _is_valid_duration(value: object) -> bool:
    """Return whether `value` is a number of seconds between 0 and a year."""
    if not isinstance(value, int | float) or type(value) is bool:
        return False
    return 0 <= value <= _SECONDS_PER_YEAR
