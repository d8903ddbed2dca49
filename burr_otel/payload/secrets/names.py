"""Grades a name, such as a dict key or a variable, by how likely its value is to be a secret."""

from __future__ import annotations

import enum
import functools
import re
from typing import NamedTuple


class Grade(enum.IntEnum):
    """A rating of how strongly a name suggests that its value is a secret."""

    NO = 0
    """The name does not suggest a secret: `city`, `max_length`."""
    MAYBE = 1
    """The value is a secret only if it also looks like one: `key`, `pass`, `pin`."""
    LIKELY = 2
    """The value is a secret, unless the name is just a word in a sentence: `cookie`, `token`."""
    SURE = 3
    """The name rarely means anything but a secret: `password`, `api_key`, `access_token`."""


class NameInText(NamedTuple):
    """One occurrence of a secret name in a text."""

    text: str
    """The whole text that is being scanned."""
    start: int
    """The index in `text` at which the name starts."""
    spelling: str
    """The name as it is written, such as `DB_PASSWORD` or `--token`."""
    grade: Grade
    before: str
    """The characters just before the name, up to a fixed number."""


# All the patterns below are applied to a name in snake case.

# Examples: `password`, `dbpasswd`, `passphrase`, `api_key`.
_PASSWORD = "[a-z]*(?:pass_?wor[dt]s?|passwd|passphrases?|api_?keys?)"
# Examples: `private_key`, `awsaccesskey`.
_SECRET_KEY = (
    "[a-z]*(?:private|secret|access|signing|encryption|subscription|license|master|account)_?keys?"
)
_SERVICE_CREDENTIAL = (
    # Examples: `client_key`, `openai_key`.
    "(?:app|client|auth|admin|service|service_role|consumer|hmac|jwt|openai|anthropic|stripe)_key|"
    # Examples: `db_pass`, `smtppass`.
    "(?:db|database|mysql|pg|redis|smtp|mail|email|ftp|ssh|proxy|admin|root|user)_?pass|"
    # Examples: `requirepass`, `keystore_pass`, `pwd`.
    "(?:require|[a-z]*store_?|key_?|ssh)pass|passcode|psk|[a-z]*pwd|pw"
)
# These words suggest a secret only at the end of a name: `access_token`, but not token_count.
# The plural needs a prefix as in `api_tokens`, because of names like max_tokens.
_SECRET_SUFFIX = (
    "[a-z]*(?:token|cookie|authorization)|(?:access|refresh|auth|api)_tokens|"
    "authorization_header|auth|bearer|jwt|cookies|credentials?|connection_string|dsn|"
    f"{_SERVICE_CREDENTIAL}"
)
# This matches the names that are graded LIKELY or SURE: `password_reset_link`, `session_cookie`.
_SECRET_NAME = re.compile(
    f"(?:^|_)(?:(?:{_PASSWORD}|[a-z]*secrets?|{_SECRET_KEY})(?:_|$)|(?:{_SECRET_SUFFIX})$)"
)
# This matches the secret names that are graded SURE: `db_password`, `client_secret`.
_SURE_NAME = re.compile(
    f"(?:^|_)(?:{_PASSWORD}|{_SECRET_KEY}(?:_base)?|{_SERVICE_CREDENTIAL})$"
    "|[a-z]_?(?:secret|token)$"
)
_HARMLESS_NAME = re.compile(
    # The name only describes a secret: `password_length`, `api_key_file`.
    "_(?:length|count|policy|name|type|file|path|arn|ref|at|days|required|enabled|label)$|"
    # The name means another kind of token: `eos_token`, `cancellation_token`.
    "(?:^|_)(?:[bes]os|pad|unk|sep|cls|mask|stop|first|per|cancellation)_token$"
)
# This matches the names that are graded MAYBE: `key`, `card_pin`, `auth_code`.
_MAYBE_NAME = re.compile(
    "(?:^|_)(?:key|pass|pin|tokens|auth_[a-z]+|token_[a-z]+|credentials?_[a-z]+)$"
)
# This matches a key that is an identifier or is public: `cache_key`, `public_key`.
_HARMLESS_KEY = re.compile(
    "(?:cache|idempotency|partition|public|publishable|primary|foreign|sort|object|routing|row|"
    "host|dedup|dedupe|site)_key$"
)


def to_snake_case(name: str) -> str:
    """Return `name` in snake case, without digits.

    For example, `apiKey` and `APIKey2` become `api_key`, and `X-Api-Key` becomes `x_api_key`.
    """
    # The pattern matches where a word starts in camel case: before the K of apiKey or APIKey.
    separated = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    # Each run of characters other than letters, such as "-2-", becomes one underscore.
    return re.sub(r"[\W\d_]+", "_", separated.lower()).strip("_")


@functools.lru_cache(maxsize=4096)
def grade_of(name: str, custom_names: tuple[str, ...]) -> Grade:
    """Return how strongly `name` suggests that its value is a secret.

    Args:
        name: The name, in any naming convention.
        custom_names: The secret names that the user has configured, in snake case. A name that
            contains one of them as whole words is graded SURE.
    """
    snake_name = to_snake_case(name)
    if any(f"_{custom_name}_" in f"_{snake_name}_" for custom_name in custom_names):
        return Grade.SURE
    if _SECRET_NAME.search(snake_name) and not _HARMLESS_NAME.search(snake_name):
        if _SURE_NAME.search(snake_name):
            return Grade.SURE
        return Grade.LIKELY
    if _MAYBE_NAME.search(snake_name) and not _HARMLESS_KEY.search(snake_name):
        return Grade.MAYBE
    return Grade.NO
