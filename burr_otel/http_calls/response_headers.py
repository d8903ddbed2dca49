"""Chooses the headers of a response that are recorded, and prepares them for a replay."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_otel.payload.secrets.credentials import is_credential_header, url_without_credentials

# These are all that the models' SDKs act on.
_MODEL_HEADERS = "content-type", "request-id", "x-request-id", "retry-after", "x-should-retry"
# A tool may read any header, such as a count of pages. So only the names that start like these are
# left out. They concern the connection, a login or a browser, and some are long or hold a token.
_OMITTED_HEADERS = (
    *("alt-svc", "connection", "content-encoding", "keep-alive", "transfer-encoding"),
    *("set-cookie", "www-authenticate", "proxy-"),
    *("access-control-", "content-security-policy", "cross-origin-", "nel", "permissions-policy"),
    *("referrer-policy", "report", "server-timing", "strict-transport-security"),
    *("x-content-type-options", "x-frame-options", "x-xss-protection"),
)
# The SDKs of OpenAI and Anthropic treat a longer `retry-after` differently, so it must stay.
_LONGEST_SKIPPED_WAIT_SECONDS = 60


def kept_headers(headers: Mapping[str, str], is_model_call: bool) -> dict[str, str]:
    """Return the headers of a response that are recorded, with their names in lower case."""
    if is_model_call:
        lowered = ((name.lower(), value) for name, value in headers.items())
        return {name: value for name, value in lowered if name in _MODEL_HEADERS}
    kept = {
        name.lower(): value
        for name, value in headers.items()
        if not name.lower().startswith(_OMITTED_HEADERS) and not is_credential_header(name, value)
    }
    if "location" in kept:
        kept["location"] = url_without_credentials(kept["location"])
    return kept


def replayed_headers(answer: Mapping[str, Any], is_model_call: bool) -> dict[str, str]:
    """Return the headers of a recorded answer. A model's SDK is told to retry without waiting."""
    headers = dict(answer.get("headers", {}))
    if is_model_call and answer["status"] >= 400 and not _is_long_wait(headers.get("retry-after")):
        headers["retry-after-ms"] = "1"  # The SDKs prefer this header to `retry-after`.
    return headers


def _is_long_wait(seconds: str | None) -> bool:
    try:
        return float(seconds or 0) > _LONGEST_SKIPPED_WAIT_SECONDS
    except ValueError:  # The header may also be a date, which has passed by now.
        return False
