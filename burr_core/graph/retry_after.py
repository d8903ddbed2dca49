"""Reads how long a server has asked its client to wait before it tries again."""

from __future__ import annotations

import contextlib
import time

from burr_core.action.conditions import members_of

_MAX_ERRORS_READ = 64


def requested_wait(error: BaseException | None) -> float:
    """Return the seconds that the `Retry-After` header of an error asks for, or 0 if it has none.

    The error's causes and the members of a group are read too, and the longest wait is returned.
    """
    pending = [] if error is None else [error]
    for one in pending:
        if len(pending) < _MAX_ERRORS_READ:
            pending += members_of(one)
            if one.__cause__ is not None:
                pending.append(one.__cause__)
    return max(map(_wait_in_headers, pending), default=0.0)


def _wait_in_headers(error: BaseException) -> float:
    # A missing or malformed header must not cost the retry, whatever reading it raises.
    with contextlib.suppress(Exception):
        # httpx, requests and the model clients have a response. aiohttp and urllib have headers.
        response = getattr(error, "response", None)
        given = getattr(response, "headers", None) or getattr(error, "headers", {})
        headers = {name.lower(): value for name, value in given.items()}
        if "retry-after-ms" in headers:  # OpenAI and Azure send this more exact header too.
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        return max(0.0, _seconds_until(headers["retry-after"]))
    return 0.0


def _seconds_until(retry_after: str) -> float:
    """Parse the header's value, which is a number of seconds or an HTTP date."""
    with contextlib.suppress(ValueError):
        return float(retry_after)
    from email.utils import parsedate_to_datetime  # It is slow to import, and seldom needed.

    return parsedate_to_datetime(retry_after).timestamp() - time.time()
