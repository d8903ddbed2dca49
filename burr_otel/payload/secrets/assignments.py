"""Reads the value that code or a configuration file gives to a secret name.

`named_secrets.py` calls a `read_*` function when the text after a secret name matches that
function's syntax. The function gets the name and the match, and yields the range of each secret.
The examples in this module write the secret as x.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.names import Grade, NameInText
from burr_otel.payload.secrets.text_values import (
    TextRange,
    is_placeholder_or_common_word,
    is_quoted,
    is_word,
    looks_like_password,
    looks_random,
    preview_value,
    range_to_end_of_line,
    range_to_whitespace,
    secrets_in_value,
    sentence_continues,
    unquoted_range,
)

# The patterns in this group are searched for in the text just before a name.

# This matches if the name starts its line, perhaps after `export ` or a prefix like `spring.db.`.
_START_OF_LINE = re.compile(r"(?:^|\n)[ \t]*(?:export )?[\w.]*\Z")
# This matches a word and a space, which suggest a sentence: `send the `.
_PRECEDING_WORD = re.compile(r"(?:[a-z]|[^\x00-\x7f]) \Z")
# This matches if the name is the first string in brackets: `("`, `[b'`.
_START_OF_FIRST_ITEM = re.compile(r"""[(\[{]\s*b?\\*["'][\w.]*\Z""")
# This matches if the name is an XML tag or the name of an entry: `<db:`, `<entry key="`.
_START_OF_XML_NAME = re.compile(r"""<[\w:.]*\Z|(?:name|key)="[\w.]*\Z""")
# This matches if the name labels a record: `"name": "`, `<key>`, or Terraform's `variable "`.
_START_OF_NAME_FIELD = re.compile(
    r"""(?i)(?:name|key|header|field|id)\\*["']?[ \t]*[:=>][ \t]*\\*["']?[\w./ -]*\Z"""
    r"""|variable "\Z"""
)

# The patterns in this group are matched where a value starts.

# This matches an HTTP authentication scheme, which is not part of the secret: `Bearer `, `Basic `.
_AUTH_SCHEME = re.compile(
    r"(?i)(?:bearer|basic|token|api-?key|key|digest|bot|negotiate|ntlm|oauth) +"
)
# This matches HTTP Digest credentials, which fill their line: `Digest username="ann", nonce="1"`.
_DIGEST_CREDENTIALS = re.compile("Digest (?P<value>.*)")
# This matches a YAML block scalar, which is "|" or ">" and then indented lines: `|\n  x\n  y`.
_YAML_BLOCK = re.compile(r"[|>][-+]?[ \t]*\r?\n(?P<indent>[ \t]+)(?P<value>.+(?:\n(?P=indent).+)*)")
# This matches the gap before a value that is alone on a following line: `\n  x`, `\n- x`.
GAP_BEFORE_LONE_VALUE = re.compile(
    # The gap is one or two line breaks, and perhaps a code fence or a bullet.
    r"""(?:\ ?\\)?(?:\r?\n){1,2}[ \t]{0,64}(?:```\w*\r?\n|- )?"""
    # The value does not open a docstring, and only a comment may follow it on its line.
    r"""(?!"{3}|'{3})(?=["']?[^\s:(]{1,2048}(?:[ \t]+#|[ \t]*\r?(?:\n|\Z)))"""
)
# This matches an unquoted password of 16 or more characters with two symbols: `aB3!x&y=9(qLm2#z`.
_PASSWORD_WITH_SYMBOLS = re.compile(
    r"""(?!\w?["'`]|\$[{(])(?=\S{16})(?:[^\s!@#%^&]{0,64}[!@#%^&]){2}"""
)
# This matches a variable that is the whole expression: `password;`, `new_value`.
_VARIABLE = re.compile(r"[A-Za-z_]{1,64}(?![^\s;,)])")
# This matches a call's first argument if a string follows it: `"ann", "x"`, `user, "x"`.
_USER_ARGUMENT = re.compile(r"""(?:"[^"\n]{0,128}"|'[^'\n]{0,128}'|\w{1,64}),\s{0,16}(?=["'])""")

# This matches a space and a long token with a digit, after a first word: ` 0123456789abcdef`.
_FOLLOWING_TOKEN = re.compile(r" (?=[A-Za-z]{0,32}\d)[\w+/=.-]{16}")
# This matches a very short word, such as a ticker symbol, or a type: `ETH`, `AccessToken`.
_SYMBOL_OR_TYPE = re.compile(
    r"[A-Za-z]{1,5}|(?:[A-Z][a-z]+){0,4}(?:Token|Config|Credentials?|Auth)"
)
# These match the start of a function's name: `getPassword` and `withToken`, respectively.
_GETTER_PREFIX = re.compile(r"(?i)_?(?:get|read|load|fetch)")
_SETTER_PREFIX = re.compile(r"(?i)set|with")
# This matches two neighbours in a list of topics, joined by a space: `auth billing`.
_TWO_TOPICS = re.compile("(?:[Aa]uth|[Cc]ookies?|credentials|bearer|jwt) [A-Za-z][a-z]{1,15}")
# This matches a name that often comes next in a list of fields: `confirm_password`.
_RELATED_FIELD = re.compile("(?:(?:new|old|confirm|api|access|refresh)_)(?:password|key|token)")


def read_assignment(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secrets in `password = x` or `password: x`. The value may be on the next line."""
    text = name.text
    position = match.end()
    grade = name.grade
    if grade is Grade.MAYBE and _is_credential_in_context(name, preview_value(text, position)):
        grade = Grade.SURE

    if grade is not Grade.MAYBE and (block := _YAML_BLOCK.match(text, position)):
        yield block.span("value")
    elif gap := GAP_BEFORE_LONE_VALUE.match(text, position):
        value = preview_value(text, gap.end())
        # After an empty "PASSWORD=", the next line is usually another assignment. An "=" at the
        # very end of the line is only Base64 padding.
        is_lone_password = looks_like_password(value) and "=" not in value.rstrip("=")
        if match["operator"] == ":" or is_lone_password or is_quoted(text, gap.end()):
            yield from secrets_in_value(text, gap.end(), grade)
    elif not _is_harmless_assignment(name, position):
        is_unspaced_equals = match["operator"] == "=" and not match["space"]
        yield from _read_same_line(name._replace(grade=grade), position, is_unspaced_equals)


def _is_credential_in_context(name: NameInText, value: str) -> bool:
    """Return whether `key`, `pass` or `pin`, which usually mean something else, is a credential."""
    if name.spelling.lower().endswith("pin"):
        return value.isdecimal()
    # "PASS" on its own is the result of a test.
    if name.spelling.lower().endswith("pass") and name.spelling != "PASS":
        return (
            name.spelling.endswith("_PASS")
            or looks_like_password(value)
            or name.before.endswith(("-passin ", "-passout "))  # OpenSSL has "-passin pass:x".
        )
    # In the query of a URL, "key" is an API key.
    return name.spelling.lower() == "key" and name.before.endswith(("?", "&", "&amp;"))


def _is_harmless_assignment(name: NameInText, position: int) -> bool:
    """Return whether the assignment is like `PWD=/home/ann` or `self.password = password`."""
    if name.spelling in ("PWD", "OLDPWD"):
        return name.text.startswith("/", position)
    return name.before.endswith(("self.", "this.")) and bool(_VARIABLE.match(name.text, position))


def _read_same_line(
    name: NameInText, position: int, is_unspaced_equals: bool
) -> Iterator[TextRange]:
    """Yield the secrets in a value that is on the same line as its name.

    Args:
        name: The secret name.
        position: The index at which the value starts.
        is_unspaced_equals: True for `name=x`, as in a URL or a shell, where a space ends the value.
    """
    text = name.text
    # A setting such as "PASSWORD=abc&d=e" has its line to itself. No other field follows it, so
    # an "&" or a quote is part of the value.
    is_setting = _START_OF_LINE.search(name.before) and (
        name.spelling.isupper() or not is_unspaced_equals
    )
    if (
        is_setting
        and name.grade is not Grade.MAYBE
        and _PASSWORD_WITH_SYMBOLS.match(text, position)
    ):
        yield range_to_whitespace(text, position)

    if is_unspaced_equals and not _is_http_header(name):
        secrets = secrets_in_value(text, _skip_auth_scheme(text, position), name.grade)
    else:
        secrets = _read_value_with_spaces(name, position)
    for secret in secrets:
        if is_setting and secret[0] == position:
            # Both ranges have the same start, so `max` picks the longer one.
            yield max(secret, range_to_whitespace(text, position))
        else:
            yield secret


def _is_http_header(name: NameInText) -> bool:
    return name.spelling.lower().endswith(("authorization", "cookie"))


def _skip_auth_scheme(text: str, position: int) -> int:
    """Return the index after a scheme like "Bearer " at `position`, or else `position` itself."""
    if scheme := _AUTH_SCHEME.match(text, position):
        return scheme.end()
    return position


def _read_value_with_spaces(name: NameInText, position: int) -> Iterator[TextRange]:
    """Yield the secrets in a value that may contain spaces, like a header or a passphrase."""
    text = name.text
    if digest := _DIGEST_CREDENTIALS.match(text, position):
        yield digest.span("value")
        return
    start = _skip_auth_scheme(text, position)
    if is_quoted(text, start) or text.startswith(("[", "("), start):
        yield from secrets_in_value(text, start, name.grade)
        return

    first_word = preview_value(text, start)
    has_scheme = start != position
    if (
        not has_scheme
        and name.grade is Grade.LIKELY
        and _is_ordinary_use(name, first_word, position + len(first_word))
    ):
        return
    fills_line = _is_http_header(name) or (
        is_word(first_word) and _START_OF_LINE.search(name.before)
    )
    for secret in secrets_in_value(text, start, name.grade):
        if fills_line and secret[0] == start:
            yield max(secret, range_to_end_of_line(text, start))
        else:
            yield secret


def _is_ordinary_use(name: NameInText, value: str, value_end: int) -> bool:
    """Return whether a word like "token" or "cookie" introduces something other than a secret.

    It may introduce a type ("token: AccessToken"), a symbol ("token: ETH") or more prose
    ("my favourite cookie: chocolate chip").
    """
    if not name.spelling.isalpha() or _FOLLOWING_TOKEN.match(name.text, value_end):
        return False
    is_in_sentence = _PRECEDING_WORD.search(name.before) or sentence_continues(name.text, value_end)
    return bool(_SYMBOL_OR_TYPE.fullmatch(value) or (is_word(value) and is_in_sentence))


def read_comparison(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in `password == "x"`."""
    if name.grade is Grade.SURE or looks_random(preview_value(name.text, match.end())):
        yield from secrets_in_value(name.text, match.end(), name.grade)


def read_call_argument(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in `setPassword("x")`, `.apiKey("x")` or `BasicAuth("user", "x")`."""
    # The argument of a getter, as in getPassword("db"), only says which secret to get.
    if name.grade is Grade.MAYBE or _GETTER_PREFIX.match(name.spelling):
        return
    text = name.text
    position = match.end()
    takes_user = name.spelling.lower().endswith(("auth", "credential", "credentials"))
    if takes_user and (user := _USER_ARGUMENT.match(text, position)):
        position = user.end()
    if not is_quoted(text, position):
        return
    follows_user = position > match.end()
    is_setter = name.grade is Grade.SURE and _SETTER_PREFIX.match(name.spelling)
    if is_setter or follows_user or looks_like_password(preview_value(text, position)):
        yield from secrets_in_value(text, position, name.grade)


def read_pair(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in `("password", "x")` or `["login", "--password", "x"]`."""
    if not (_START_OF_FIRST_ITEM.search(name.before) or name.spelling.startswith("--")):
        return
    if is_value_of(name.spelling, name.grade, preview_value(name.text, match.end())):
        yield from secrets_in_value(name.text, match.end(), name.grade)


def is_value_of(name: str, grade: Grade, next_item: str) -> bool:
    """Return whether the list item after a secret name is its value.

    The item is not the value in a list of fields, such as `["password", "confirm_password"]`, or
    in a list of topics, such as `["auth", "billing"]`. Nor is a placeholder a value.
    """
    is_another_field = _RELATED_FIELD.fullmatch(next_item)
    is_topic = grade is not Grade.SURE and _TWO_TOPICS.fullmatch(f"{name} {next_item[:64]}")
    return not (is_another_field or is_topic or is_placeholder_or_common_word(next_item))


def read_xml_element(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in `<password>x</password>` or `<entry key="password">x</entry>`."""
    names_the_element = _START_OF_XML_NAME.search(name.before)
    is_likely_secret = name.grade is not Grade.MAYBE or looks_random(match["value"])
    if names_the_element and is_likely_secret and not is_placeholder_or_common_word(match["value"]):
        yield match.span("value")


def read_value_field(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in a record like `{"name": "DB_PASSWORD", "value": "x"}`."""
    if not (_START_OF_NAME_FIELD.search(name.before) or name.spelling.startswith("--")):
        return
    if match[0].endswith(">"):  # The record is XML, as in <value>x</value>.
        yield unquoted_range(name.text, match.end())
    else:
        yield from secrets_in_value(name.text, match.end(), name.grade)
