"""Which names hold secrets."""

from __future__ import annotations

import enum
import functools
import re


class Grade(enum.IntEnum):
    """How sure a name makes it that its value is a secret."""

    NO = 0
    MAYBE = 1
    """Only if the value looks like one: `key`, `pass`, `signature`."""
    LIKELY = 2
    """Unless it is part of a sentence: `cookie`, `token`, `password_reset_link`."""
    SURE = 3


_PASSWORD = "[a-z]*(?:pass_?wor[dt]s?|passwd|passphrases?|api_?keys?)"
_KEY = (
    "[a-z]*(?:private|secret|access|signing|encryption|subscription|license|master|account)_?keys?"
)
_OF_A_SERVICE = (
    "(?:app|client|auth|admin|service|service_role|consumer|hmac|jwt|openai|anthropic|stripe)_key|"
    "(?:db|database|mysql|pg|redis|smtp|mail|email|ftp|ssh|proxy|admin|root|user)_?pass|"
    "(?:require|[a-z]*store_?|key_?|ssh)pass|passcode|psk|[a-z]*pwd|pw"
)
# `access_token` is a secret. `token_count` and `max_tokens` are not.
_AT_THE_END = (
    "[a-z]*(?:token|cookie|authorization)|(?:access|refresh|auth|api)_tokens|"
    "authorization_header|auth|bearer|jwt|cookies|credentials?|connection_string|dsn|"
    f"{_OF_A_SERVICE}"
)
_SECRET = re.compile(f"(?:^|_)(?:(?:{_PASSWORD}|[a-z]*secrets?|{_KEY})(?:_|$)|(?:{_AT_THE_END})$)")
_SURE = re.compile(
    f"(?:^|_)(?:{_PASSWORD}|{_KEY}(?:_base)?|{_OF_A_SERVICE})$|[a-z]_?(?:secret|token)$"
)
_ABOUT_A_SECRET = re.compile(
    "_(?:length|count|policy|name|type|file|path|arn|ref|at|days|required|enabled|label)$|"
    "(?:^|_)(?:[bes]os|pad|unk|sep|cls|mask|stop|first|per|cancellation)_token$"
)
_MAYBE = re.compile("(?:^|_)(?:key|pass|pin|tokens|auth_[a-z]+|token_[a-z]+|credentials?_[a-z]+)$")
_IDENTIFYING_KEY = re.compile(
    "(?:cache|idempotency|partition|public|publishable|primary|foreign|sort|object|routing|row|"
    "host|dedup|dedupe|site)_key$"
)


def words_of(name: str) -> str:
    """`X-Api-Key`, `apiKey` and `APIKey` all become `api_key`, or end with it."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    return re.sub(r"[\W\d_]+", "_", spaced.lower()).strip("_")


@functools.lru_cache(maxsize=4096)
def grade_of(name: str, extra: tuple[str, ...]) -> Grade:
    """`extra` are the user's secret names, as `words_of` gives them."""
    words = words_of(name)
    if any(f"_{more}_" in f"_{words}_" for more in extra):
        return Grade.SURE
    if _SECRET.search(words) and not _ABOUT_A_SECRET.search(words):
        return Grade.SURE if _SURE.search(words) else Grade.LIKELY
    return Grade.MAYBE if _MAYBE.search(words) and not _IDENTIFYING_KEY.search(words) else Grade.NO
