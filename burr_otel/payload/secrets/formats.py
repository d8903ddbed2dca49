"""Secrets that need no name beside them: vendors' keys, and credentials in URLs and commands."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator

from burr_otel.payload.secrets import values
from burr_otel.payload.secrets.names import Grade
from burr_otel.payload.secrets.values import Place

_ALPHANUMERIC = string.ascii_letters + string.digits
_LONGEST_PREFIX = 16
_LONGEST_COMMAND = 256

_VENDORS_KEY = re.compile(
    r"""sk-[\w-]{16,}                                       # OpenAI, Anthropic and their imitators
    |(?:xox[a-z]|xapp)-[\w-]{10,}|glpat-[\w-]{16,}|pypi-AgE[\w-]{30,}
    |(?:xai|pplx|tvly|nvapi|GOCSPX)-(?=[\w-]{0,24}?[A-Za-z0-9]{16})[\w-]{20,}
    |[sr]k_(?:live|test)_\w{10,}|(?:gsk|github_pat|whsec|lsv2|pcsk|dop_v1|lin_api|sb_secret)_\w{20,}
    |(?:gh[pousr]|hf|npm|r8|shp(?:at|ss|ca)|ntn|sbp|glsa)_[A-Za-z0-9]{20,}|dckr_pat_[\w-]{20,}
    |A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,}
    |SG\.[\w-]{16,}\.[\w-]{16,}|ya29\.[\w-]{20,}
    |(?<=\d:)AA[\w-]{30,}                                   # Telegram
    """,
    re.VERBOSE | re.ASCII,
)
_JWT = re.compile(r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{4,}(?:\.[\w-]*)?", re.ASCII)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,32}PRIVATE KEY[A-Z ]{0,32}-----[\s\S]*?(?:-----END [A-Z ]{0,64}-----|\Z)"
)
_BEARER = re.compile(
    r"(?i)\bbearer\s{1,64}(?P<secret>(?=[a-z]{0,64}[\d._~+/=-]\w)[\w.~+/=-]{6,}|\w{20,})", re.ASCII
)
_BASIC = re.compile(r"\bBasic (?P<secret>[A-Za-z0-9+/]{10,}={0,2})")
_IS_ENCODED = re.compile(r"[\d+=]|(?:[a-z]*[A-Z]){3}[a-z]?[A-Z]")
_USER = re.compile(
    r"""//(?:(?P<token>[\w-]{20,256})(?::(?:x-oauth-basic)?)?@
    |[^\s:/\[]{0,256}:(?!\d{1,5}(?:[?\#"',;)>]|/(?:[^\s@]{0,256}[/=?])?@|/[^\s@]{0,256}[/=?]))
    (?P<secret>(?:(?!\?\w{1,32}=|://|["'],)\S){1,256})@)""",
    re.VERBOSE,
)
# A database's URL has no path or query with an `@` in it, so its password may look like either.
_DATABASE_USER = re.compile(
    r"""//[^\s:/\[]{0,256}:(?!\d{1,5}["',]|\d{1,5}/\w*\?\w+=)(?P<secret>(?:(?!://|["'],)\S){1,256})@"""
)
_WEBHOOK = re.compile(
    r"//[\w.:-]{1,128}/(?:services/T\w+/B\w+|api/webhooks/\d+)/(?P<secret>[\w-]{16,})", re.ASCII
)
_QUERY = re.compile(r"""\?[^\s"'<>?]{1,4096}""")
_PARAMETER = re.compile(
    r"(?i)[?&;](?:(?:x-\w{1,8}-)?sig(?:nature)?|code|appid|hmac|jwt|sid|session_?id|ticket|otp)="
    r"(?P<secret>[\w%+/=.~-]{16,})"
)
_OPTION = re.compile(r"""(?<=\s)-(?:(?:u|-user)[ =]["']?[^\s:]{0,64}:|(?P<flag>[pa]))""")
_TAKES_A_PASSWORD = {
    flag: re.compile(rf"\b(?:{commands})\b(?:\\\n|[^\n|;])*\Z")
    for flag, commands in {
        "u": "curl",
        "p": r"mysql\w*|mariadb|sshpass|mongo\w*|(?:docker|podman|az) login",
        "a": "redis-cli",
    }.items()
}
_LOGIN = re.compile(r"""\w+\((?:(?:"[^"\n]{0,256}"|'[^'\n]{0,256}'|[\w.]{1,64}), ?){1,2}(?=["'])""")
_SAID = re.compile(
    r"(?:密[码碼钥]|パスワード|مرور|ña)[\s:：]{0,4}(?:是|为|は|هي|es)?[\s:：]{0,4}"  # noqa: RUF001
    r"(?P<secret>[!-~]{5,255}[!-+/-~])"
)
_IDENTIFIED = re.compile(r"""(?i)identified (?:with \w{1,64} )?by (?=["'])""")


def vendors_key(text: str, at: int) -> Iterator[Place]:
    """A key whose prefix `at` lies in or follows."""
    window = max(at - _LONGEST_PREFIX, 0)
    start = window + len(text[window:at].rstrip(_ALPHANUMERIC))
    if found := _VENDORS_KEY.match(text, start):
        yield found.span()


def json_web_token(text: str, at: int) -> Iterator[Place]:
    """`at` is its third character."""
    if found := _JWT.match(text, max(at - 2, 0)):
        yield found.span()


def private_key(text: str, at: int) -> Iterator[Place]:
    """`at` is in its first line's BEGIN."""
    if found := _PRIVATE_KEY.match(text, at - len("-----BE")):
        yield found.span()


def at_a_hyphen(text: str, at: int) -> Iterator[Place]:
    """A vendor's key, or a password among a command's options."""
    if not (option := _OPTION.match(text, at)):
        yield from vendors_key(text, at)
        return
    flag, start = option["flag"] or "u", option.end()
    if command := _TAKES_A_PASSWORD[flag].search(text, max(at - _LONGEST_COMMAND, 0), at):
        # For MySQL, a word after `-p` and a space is the database.
        start += text.startswith(" ", start) and not command[0].startswith(("mysql", "maria"))
        yield from values.secrets_at(text, start, Grade.SURE)


def after_a_keyword(text: str, at: int) -> Iterator[Place]:
    """`Bearer x` and `Basic x`."""
    if found := _BEARER.match(text, at):
        start = found["secret"][:64]
        if not (values.is_no_secret(start) or re.fullmatch(r"(?:token|auth)[a-z-]*\.?", start)):
            yield found.span("secret")
    elif (found := _BASIC.match(text, at)) and _IS_ENCODED.search(found["secret"][:64]):
        yield found.span("secret")


def in_sql(text: str, at: int) -> Iterator[Place]:
    """`IDENTIFIED BY 'x'`, in whose first word `at` lies."""
    if found := _IDENTIFIED.match(text, at - len("identi")):
        yield from values.secrets_at(text, found.end(), Grade.SURE)


def in_a_url(text: str, at: int) -> Iterator[Place]:
    """The password or the token before the host, or the path that is a webhook's only secret."""
    found = _USER.match(text, at) or _WEBHOOK.match(text, at)
    if not (found or text.endswith(("http:", "https:", "ws:", "wss:"), 0, at)):
        found = _DATABASE_USER.match(text, at)
    if found and found["secret"] is None:
        if values.looks_random(found["token"]):
            yield found.span("token")
    elif found and not values.is_no_secret(found["secret"]):
        yield found.span("secret")


def in_a_query(text: str, at: int) -> Iterator[Place]:
    """Signatures and codes. A parameter with a secret name is found by that name."""
    if query := _QUERY.match(text, at):
        for found in _PARAMETER.finditer(text, *query.span()):
            if not (found["secret"].isupper() and found[0][1:].startswith("code")):  # a coupon
                yield found.span("secret")


def in_a_login(text: str, at: int) -> Iterator[Place]:
    """The last argument of `login("user", "x")`."""
    found = _LOGIN.match(text, at)
    if (
        found
        and (last := values.quoted_at(text, found.end(), 256))
        and text.startswith(")", last.end())
    ):
        yield from values.secrets_at(text, found.end(), Grade.SURE)


def in_another_language(text: str, at: int) -> Iterator[Place]:
    """What follows the word for a password, where people write to an agent in their own."""
    if (found := _SAID.match(text, at)) and values.looks_chosen(found["secret"]):
        yield found.span("secret")
