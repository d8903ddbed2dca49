"""Reads the `Retry-After` header from an HTTP client's exception, for `Retry`.

A server sends that header to say how long its client should wait before it tries again.
"""

from __future__ import annotations

import contextlib
import time

from burr_core.action.conditions import group_members

_MAX_ERRORS_READ = 64  # The limit also ends the search if the causes form a cycle.


def requested_wait(error: BaseException | None) -> float:
    """Return the seconds that the `Retry-After` header of an error asks for, or 0 if it has none.

    The error's causes and the members of a group are read too, and the longest wait is returned.
    """
    if error is None:
        return 0.0
    errors = [error]
    for current in errors:  # The list grows as the loop finds members and causes.
        if len(errors) < _MAX_ERRORS_READ:
            errors += group_members(current)
            if current.__cause__ is not None:
                errors.append(current.__cause__)
    return max(map(_wait_in_headers, errors))


def _wait_in_headers(error: BaseException) -> float:
    # A missing or malformed header must not prevent the retry, whatever reading it raises.
    with contextlib.suppress(Exception):
        # The errors of httpx, requests and the model clients have a `response` with the headers.
        # Those of aiohttp and urllib have the `headers` themselves.
        response = getattr(error, "response", None)
        raw_headers = getattr(response, "headers", None) or getattr(error, "headers", {})
        headers = {name.lower(): value for name, value in raw_headers.items()}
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
