"""Rules for secrets that are recognized without a name, such as API keys and passwords in URLs.

`scan.py` calls each `find_*` function with the text and the index at which it found a clue, which
is a short fragment of the format. The function yields the range of the secret there, if any.
"""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from burr_otel.payload.secrets.names import Grade
from burr_otel.payload.secrets.text_values import (
    TextRange,
    is_placeholder_or_common_word,
    looks_like_password,
    looks_random,
    match_string,
    secrets_in_value,
)

_ALPHANUMERIC = string.ascii_letters + string.digits
_MAX_KEY_PREFIX_LENGTH = 16
_MAX_COMMAND_LENGTH = 256

# This matches a vendor's prefix and then a long run of characters: `sk-abcdefghijklmnop`.
_VENDOR_KEY = re.compile(
    r"""
    sk-[\w-]{16,}                       # OpenAI, Anthropic and others
    |(?:xox[a-z]|xapp)-[\w-]{10,}       # Slack
    |glpat-[\w-]{16,}                   # GitLab
    |pypi-AgE[\w-]{30,}                 # PyPI
    # xAI, Perplexity, Tavily, NVIDIA and Google OAuth
    |(?:xai|pplx|tvly|nvapi|GOCSPX)-(?=[\w-]{0,24}?[A-Za-z0-9]{16})[\w-]{20,}
    |[sr]k_(?:live|test)_\w{10,}        # Stripe
    # Groq, GitHub, webhook signing, LangSmith, Pinecone, DigitalOcean, Linear and Supabase
    |(?:gsk|github_pat|whsec|lsv2|pcsk|dop_v1|lin_api|sb_secret)_\w{20,}
    # GitHub, Hugging Face, npm, Replicate, Shopify, Notion, Supabase and Grafana
    |(?:gh[pousr]|hf|npm|r8|shp(?:at|ss|ca)|ntn|sbp|glsa)_[A-Za-z0-9]{20,}
    |dckr_pat_[\w-]{20,}                # Docker
    |A[KS]IA[0-9A-Z]{16}                # AWS
    |AIza[\w-]{30,}                     # Google API keys
    |SG\.[\w-]{16,}\.[\w-]{16,}         # SendGrid
    |ya29\.[\w-]{20,}                   # Google access tokens
    |(?<=\d:)AA[\w-]{30,}               # Telegram, after the bot's number and a colon
    """,
    re.VERBOSE | re.ASCII,
)
# This matches a token's header, payload and optional signature: `eyJhbGciOiJI.eyJzdWIi.c2ln`.
_JSON_WEB_TOKEN = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{4,}(?:\.[\w-]*)?", re.ASCII)
# This matches a PEM block from a line like `-----BEGIN RSA PRIVATE KEY-----` to its END line, or
# to the end of the text if that line is missing.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY[A-Z ]{0,32}-----[\s\S]*?(?:-----END [A-Z ]{0,64}-----|\Z)"
)

# This matches `Bearer abc123def`. The token needs a digit or a symbol in it, or 20 characters.
_BEARER_TOKEN = re.compile(
    r"(?i)\bbearer\s{1,64}(?P<secret>(?=[a-z]{0,64}[\d._~+/=-]\w)[\w.~+/=-]{6,}|\w{20,})", re.ASCII
)
# This matches words that follow "bearer" in prose: `token-based`, `authentication.`.
_WORD_AFTER_BEARER = re.compile(r"(?:token|auth)[a-z-]*\.?")
# This matches `Basic dXNlcjpwYXNz`.
_BASIC_CREDENTIALS = re.compile(r"\bBasic (?P<secret>[A-Za-z0-9+/]{10,}={0,2})")
# This finds a digit, a symbol or frequent capitals, which tell `dXNlcjpwYXNz` from a long word.
_SIGN_OF_BASE64 = re.compile(r"[\d+=]|(?:[a-z]*[A-Z]){3}[a-z]?[A-Z]")

_URL_CREDENTIAL = re.compile(
    r"""
    //
    (?:
        # A token takes the place of the user: `//0123456789abcdefghij@host`.
        (?P<token>[\w-]{20,256})(?::(?:x-oauth-basic)?)?@
        # Or a user and a password come before the host: `//ann:hunter2@host`.
        |[^\s:/\[]{0,256}:
        # A port and a later "@", as in //host:80/@ann, are not a password.
        (?!\d{1,5}(?:[?\#"',;)>]|/(?:[^\s@]{0,256}[/=?])?@|/[^\s@]{0,256}[/=?]))
        (?P<secret>(?:(?!\?\w{1,32}=|://|["'],)\S){1,256})@
    )
    """,
    re.VERBOSE,
)
# A database URL has no "@" in its path or query. So this pattern also accepts a password that
# looks like a port and a path, or like a query: `//ann:12/a/b@host`, `//ann:a?b=c@host`.
_DATABASE_URL_PASSWORD = re.compile(
    r"""//[^\s:/\[]{0,256}:(?!\d{1,5}["',]|\d{1,5}/\w*\?\w+=)"""
    r"""(?P<secret>(?:(?!://|["'],)\S){1,256})@"""
)
# This matches a Slack or Discord webhook: `//host/services/T01/B02/abcdefghijklmnop`.
_WEBHOOK_URL = re.compile(
    r"//[\w.:-]{1,128}/(?:services/T\w+/B\w+|api/webhooks/\d+)/(?P<secret>[\w-]{16,})", re.ASCII
)
# This matches a URL's whole query: `?page=2&sort=name`.
_QUERY_STRING = re.compile(r"""\?[^\s"'<>?]{1,4096}""")
# This matches a parameter that grants access: `&X-Amz-Signature=0123456789abcdef`.
_SECRET_PARAMETER = re.compile(
    r"(?i)[?&;](?:(?:x-\w{1,8}-)?sig(?:nature)?|code|appid|hmac|jwt|sid|session_?id|ticket|otp)="
    r"(?P<secret>[\w%+/=.~-]{16,})"
)

# This matches an option up to where its password would start: ` -p`, ` -a`, ` --user ann:`.
_PASSWORD_OPTION = re.compile(r"""(?<=\s)-(?:(?:u|-user)[ =]["']?[^\s:]{0,64}:|(?P<flag>[pa]))""")
# Each flag has a pattern for the commands in which it gives a password. The pattern matches from
# the command's name up to the flag, such as "mysql -h db " for -p.
_COMMANDS_BY_FLAG = {
    flag: re.compile(rf"\b(?:{commands})\b(?:\\\n|[^\n|;])*\Z")
    for flag, commands in {
        "u": "curl",
        "p": r"mysql\w*|mariadb|sshpass|mongo\w*|(?:docker|podman|az) login",
        "a": "redis-cli",
    }.items()
}
# This matches a call and one or two arguments, up to a string: `login("ann", "x")`.
_CALL_BEFORE_PASSWORD = re.compile(
    r"""\w+\((?:(?:"[^"\n]{0,256}"|'[^'\n]{0,256}'|[\w.]{1,64}), ?){1,2}(?=["'])"""
)
# This matches "password", an optional "is" and a value: `密码是hunter2`, `contraseña es hunter2`.
_NON_ENGLISH_PASSWORD = re.compile(
    r"(?:密[码碼钥]|パスワード|مرور|ña)[\s:：]{0,4}(?:是|为|は|هي|es)?[\s:：]{0,4}"  # noqa: RUF001
    r"(?P<secret>[!-~]{5,255}[!-+/-~])"
)
# This matches the SQL before a password: `IDENTIFIED BY 'x'`, `IDENTIFIED WITH plugin BY 'x'`.
_IDENTIFIED_BY = re.compile(r"""(?i)identified (?:with \w{1,64} )?by (?=["'])""")


def find_vendor_key(text: str, position: int) -> Iterator[TextRange]:
    """Find an API key with a known prefix. `position` is inside the prefix or just after it."""
    earliest_start = max(position - _MAX_KEY_PREFIX_LENGTH, 0)
    start = earliest_start + len(text[earliest_start:position].rstrip(_ALPHANUMERIC))
    if match := _VENDOR_KEY.match(text, start):
        yield match.span()


def find_json_web_token(text: str, position: int) -> Iterator[TextRange]:
    """Find a JSON Web Token. `position` is at the "J" of the "eyJ" that it starts with."""
    if match := _JSON_WEB_TOKEN.match(text, max(position - 2, 0)):
        yield match.span()


def find_private_key(text: str, position: int) -> Iterator[TextRange]:
    """Find a private key in PEM format. `position` is at the "G" of "-----BEGIN"."""
    if match := _PRIVATE_KEY.match(text, position - len("-----BE")):
        yield match.span()


def find_password_option_or_vendor_key(text: str, position: int) -> Iterator[TextRange]:
    """Find the password in a command like `mysql -px`, or else a key like `sk-...`.

    The two share a rule because the clue for both is the hyphen at `position`.
    """
    option = _PASSWORD_OPTION.match(text, position)
    if option is None:
        yield from find_vendor_key(text, position)
        return
    command_pattern = _COMMANDS_BY_FLAG[option["flag"] or "u"]
    command = command_pattern.search(text, max(position - _MAX_COMMAND_LENGTH, 0), position)
    if command is None:
        return
    start = option.end()
    # MySQL allows no space before the password. In "mysql -p shop", shop is the database.
    if text.startswith(" ", start) and not command[0].startswith(("mysql", "maria")):
        start += 1
    yield from secrets_in_value(text, start, Grade.SURE)


def find_http_credential(text: str, position: int) -> Iterator[TextRange]:
    """Find the credential in `Bearer x` or `Basic x`, which starts at `position`."""
    if bearer := _BEARER_TOKEN.match(text, position):
        preview = bearer["secret"][:64]
        if not (is_placeholder_or_common_word(preview) or _WORD_AFTER_BEARER.fullmatch(preview)):
            yield bearer.span("secret")
        return
    basic = _BASIC_CREDENTIALS.match(text, position)
    if basic and _SIGN_OF_BASE64.search(basic["secret"][:64]):
        yield basic.span("secret")


def find_sql_password(text: str, position: int) -> Iterator[TextRange]:
    """Find the password in `IDENTIFIED BY 'x'`. `position` is at the "F"."""
    if match := _IDENTIFIED_BY.match(text, position - len("identi")):
        yield from secrets_in_value(text, match.end(), Grade.SURE)


def find_url_credential(text: str, position: int) -> Iterator[TextRange]:
    """Find the password or token before a URL's host, or the secret in a webhook's path.

    `position` is at the "//" after the URL's scheme.
    """
    match = _URL_CREDENTIAL.match(text, position) or _WEBHOOK_URL.match(text, position)
    if match is None and not text.endswith(("http:", "https:", "ws:", "wss:"), 0, position):
        match = _DATABASE_URL_PASSWORD.match(text, position)
    if match is None:
        return
    if match["secret"] is None:
        if looks_random(match["token"]):
            yield match.span("token")
    elif not is_placeholder_or_common_word(match["secret"]):
        yield match.span("secret")


def find_query_secrets(text: str, position: int) -> Iterator[TextRange]:
    """Find the signatures, session ids and one-time codes in the URL query at `position`.

    A parameter with a secret name, such as `api_key`, is found by `named_secrets.py`.
    """
    query = _QUERY_STRING.match(text, position)
    if query is None:
        return
    for parameter in _SECRET_PARAMETER.finditer(text, *query.span()):
        is_coupon_code = parameter["secret"].isupper() and parameter[0][1:].startswith("code")
        if not is_coupon_code:
            yield parameter.span("secret")


def find_login_password(text: str, position: int) -> Iterator[TextRange]:
    """Find the last argument of a call like `login("user", "x")`, which starts at `position`."""
    call = _CALL_BEFORE_PASSWORD.match(text, position)
    if call is None:
        return
    argument = match_string(text, call.end(), 256)
    if argument and text.startswith(")", argument.end()):
        yield from secrets_in_value(text, call.end(), Grade.SURE)


def find_non_english_password(text: str, position: int) -> Iterator[TextRange]:
    """Find the value after the Arabic, Chinese, Japanese or Spanish word for "password".

    People often write to an agent in their own language.
    """
    match = _NON_ENGLISH_PASSWORD.match(text, position)
    if match and looks_like_password(match["secret"]):
        yield match.span("secret")
