"""Finds the keys and passwords that a request carries, which an answer may repeat."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterator, Mapping
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from burr_otel.notation.markers import HIDDEN
from burr_otel.payload.secrets.names import Grade, grade_of
from burr_otel.payload.secrets.text_values import is_placeholder_or_common_word, looks_random

_SHORTEST_CREDENTIAL = 8  # A shorter one is a dummy, such as "ollama", which an answer may mention.
# Gateways that need no key suggest these words, and hiding them would spoil ordinary answers.
_DUMMIES = "anything", "something", "whatever", "placeholder", "irrelevant", "optional", "localhost"


def credentials_in(url: str, headers: Mapping[str, str]) -> list[str]:
    """Return the credentials in a request's URL and headers. Dummies are left out."""
    parts = urlsplit(url)
    found = list(_in_login(unquote(parts.username or ""), unquote(parts.password or "")))
    found += [value for name, value in parse_qsl(parts.query) if _is_credential_in_query(name)]
    for name, value in headers.items():
        text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
        if is_credential_header(name, text):
            found += _in_cookies(text) if name.lower() == "cookie" else _in_header(text)
    return [credential for credential in found if not _is_dummy(credential)]


def _is_dummy(credential: str) -> bool:
    if len(credential) < _SHORTEST_CREDENTIAL or credential.lower() in _DUMMIES:
        return True
    return is_placeholder_or_common_word(credential)


def is_credential_header(name: str, value: str) -> bool:
    """Return whether a header holds a credential. If its name leaves a doubt, its value decides."""
    grade = grade_of(name, ())
    if grade is Grade.MAYBE:
        return name.lower().endswith("key") or looks_random(value)
    return grade > Grade.NO


def query_without_credentials(query: str) -> list[tuple[str, str]]:
    """Return the names and values in a URL's query, with a marker in place of each credential."""
    pairs = parse_qsl(query, keep_blank_values=True)
    return [(name, HIDDEN if _is_credential_in_query(name) else value) for name, value in pairs]


def url_without_credentials(url: str) -> str:
    """Return a URL without its login, and with each credential in its query hidden."""
    parts = urlsplit(url)
    parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    pairs = query_without_credentials(parts.query)
    if any(value == HIDDEN for _, value in pairs):
        parts = parts._replace(query=urlencode(pairs, safe="[]"))
    return parts.geturl()


def _is_credential_in_query(name: str) -> bool:
    is_usual_name = name.lower() in ("key", "appid", "sig") or name.lower().endswith("signature")
    return is_usual_name or grade_of(name, ()) >= Grade.LIKELY


def _in_header(value: str) -> Iterator[str]:
    scheme, _, credential = value.strip().rpartition(" ")
    yield credential
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(credential).decode().partition(":")
            yield from _in_login(user, password)


def _in_login(user: str, password: str) -> Iterator[str]:
    """Yield the password. Some services take their key as the user's name instead."""
    yield password
    if not password or looks_random(user):
        yield user


def _in_cookies(header: str) -> Iterator[str]:
    """Yield the value of each cookie that is more than a preference, such as a language."""
    for cookie in header.split(";"):
        name, _, value = cookie.strip().partition("=")
        if grade_of(name, ()) > Grade.NO or looks_random(value):
            yield value
