"""Reads the value that follows a name in text, and tells a secret from what only stands for one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.names import Grade

Place = tuple[int, int]
"""Where a secret starts and ends in a text."""

_LONGEST_LIST = 2048
_JUDGED = 256  # characters of a value

# Types and keywords, and the words that begin a sentence or name another field.
_WORDS = """
    none null nil undefined true false yes no on off str string secretstr bytes int bool boolean
    number any optional object dict list text varchar char return raise break continue await new
    lambda function async not a an the this that it its is are was will must should can cannot may
    at to in for of with from by as if when use see click enter please choose type your my our we
    you i what how go open check set unset same required missing invalid incorrect wrong expired
    revoked valid ok empty hidden redacted masked changed updated reset denied failed success
    minimum enabled disabled unknown n/a todo include omit same-origin user username email login
    name id
"""
_NO_SECRET = frozenset(_WORDS.split())
_PLACEHOLDER = re.compile(
    r"""\$\{\{?\ ?[\w.]+\ ?\}\}?|\$\([a-zA-Z_][^()\n]{0,128}\)|\$[A-Z][A-Z_]*\d?|\$\d|\$env:\w+
    |\{\{[^{}\n]{1,128}\}\}|\#?\{(?:[a-z_.][A-Za-z_.]*|[A-Z_]*)\}
    |<[A-Za-z][A-Za-z_\ -]{0,64}>|%[A-Z_]+%|%(?:\(\w+\))?s
    |\[(?i:redacted|filtered|hidden)\]|(?:[\w-]{0,12}(?:\*{3,}|\.\.\.|…)|•+|[xX]{4,})|\?
    |(?i:your[_-][a-z_-]+)""",
    re.VERBOSE,
)
_ENDS_A_VALUE = r"""(?=[,;.)}\]"'`\\&]*(?:\s|$)|[,;&"'`)]|\\n)"""
_BARE_PLACEHOLDER = re.compile(f"(?:{_PLACEHOLDER.pattern}){_ENDS_A_VALUE}", re.VERBOSE)
_QUOTED = re.compile(
    r"""(?:[bruf@N]|[br]{2})?(?P<quote>"{3}|'{3}|\\{0,7}["'`]|(?P<curly>[“‘]))"""  # noqa: RUF001
    r"""(?P<value>(?:\\.|.)*?)(?:(?(curly)[”’]|(?P=quote))|$)""",  # noqa: RUF001
    re.MULTILINE,
)
_TRIPLE_QUOTED = re.compile(r"""[bruf]?(?P<quote>"{3}|'{3})(?P<value>[\s\S]*?)(?:(?P=quote)|\Z)""")
_CLOSES_A_STRING = re.compile(
    r"""\\?["'](?:[),;}\]]+(?:\s|$)|[ \t]*$| [+%] |,["'])""", re.MULTILINE
)
# It ends at a space, or where the next field begins.
_BARE = re.compile(r"""(?:(?![,;&][\w.-]{1,64}[=:]|\\[nr"]|["'`](?![\w@#$%!])|,["']|</)\S)+""")
_UNSPACED = re.compile(r"\S+")
_REST_OF_LINE = re.compile(r"""(?:(?!\\[nr"]|[ \t]+\#|["'`](?:[\s,)}\]]|$))[^\r\n])+""")
_CODE = re.compile(
    r"""(?:(?:await|new)\ )?(?:\[\])?\$?(?:[A-Za-z_]{1,64}\d{0,2}(?:\??\.|::|->)){0,8}
    (?:[A-Za-z_]{2,64}(?:!?\((?=[\s"'`)]|[A-Za-z_$][\w$.]{0,64}[\s,)(=\[]|\d{1,3}\))|\[(?=["':]|\w{1,64}\]))
    |(?<=[.>])(?i:[a-z_]{0,64}(?:password|pass|secret|key|token|auth|cookies?|credentials?))\b)
    |(?:self|this|os|process|env|config|settings|args|req|request|var|local|data)\.[A-Za-z_]{1,64}\b""",
    re.VERBOSE,
)
# A literal that code passes on: `SecretStr("x")`, `getenv("NAME", "x")`, `env.NAME || "x"`.
_BEFORE_A_LITERAL = re.compile(
    r"""(?:new\ )?(?:[\w.:]{0,32}(?:Secret\w{0,6}|Some|String|from|of|bytes?)|\[\]byte)\(
    |Field\((?:default=)?
    |ConvertTo-SecureString\ (?:-String\ )?
    |[\w.]{0,32}(?i:env|get|fetch)\w{0,16}\(["'][\w.-]{1,64}["'],\ ?(?:default=)?
    |[\w.$]{1,64}(?:[(\[]["'][\w.-]{1,64}["'][)\]])?\ (?:\|\||\?\?|\?:|or)\ """,
    re.VERBOSE,
)
_DEFAULT = re.compile(r"\$\{\w{1,64}:[-=]?(?P<value>[^}\s?][^}\s]{0,255})\}")
_NAME_IN_CODE = re.compile(
    r"\$?(?:(?:[a-z]{1,32}_){1,4}(?:password|passwd|pwd|secret|key|token)"
    r"|[a-z]{1,32}(?:[A-Z][a-z]{1,32}){0,3}(?:Password|Secret|Key|Token)"
    r"|password|passwd|pwd?|key|token|auth|cookies?|credentials?)"
    r"(?=[,)]|;\s|;$| })"
)
_OPENS_A_CONTAINER = re.compile(
    r"""[{\[](?:[\s"'\\{}\]]|$|\w{1,64}:|[A-Za-z_]{1,64},)|[|>][-+]?\s|\(\)"""
)
_WORD = re.compile(r"[A-Z]?[a-z]+(?:[-'][a-z]+)*|[^\x00-\x7f]+")
_GOES_ON = re.compile(r",? [^\W\d]| \d+ ")
_RANDOM = re.compile(r"(?=[\w+/=.-]*\Z).*?(?=[A-Za-z]{0,15}\d)(?=\d{0,15}[A-Za-z])[A-Za-z\d]{16}")


def is_word(value: str) -> bool:
    """Whether a sentence could have it."""
    return bool(_WORD.fullmatch(value))


def is_no_secret(value: str) -> bool:
    """Whether it is a placeholder, a keyword, or one of the commonest words."""
    value = value[:_JUDGED].strip().removeprefix("Bearer ")
    return not value or value.lower() in _NO_SECRET or bool(_PLACEHOLDER.fullmatch(value))


def looks_random(value: str) -> bool:
    """Whether it is one long run of letters and digits, as generated keys are."""
    return bool(_RANDOM.match(value[:_JUDGED]))


def looks_chosen(value: str) -> bool:
    """Whether it could be a password or a key, and could not be a word, a path or a date."""
    value = value[:_JUDGED]
    if (
        len(value) < 6
        or not value.isascii()
        or re.match(r"\w+://|[./~-]|\d+[-:.]\d|\S+@\w+\.", value)
    ):
        return False
    return bool(re.search(r"\d|[a-z][!@#$%^&*]", value)) and not re.match(r"\d+-[a-z]+$", value)


def quoted_at(text: str, at: int, limit: int | None = None) -> re.Match[str] | None:
    """The string that opens here. One that is never closed runs to the end of its line."""
    if _CLOSES_A_STRING.match(text, at):  # as in input("Password: ")
        return None
    end = len(text) if limit is None else at + limit
    if found := _TRIPLE_QUOTED.match(text, at, end):  # unless it is assigned, it ends a docstring
        return found if text.endswith(("=", "= "), 0, at) else None
    return _QUOTED.match(text, at, end)


def is_quoted(text: str, at: int) -> bool:
    """Whether a string opens here."""
    return quoted_at(text, at, _JUDGED) is not None


def bare_at(text: str, at: int, limit: int | None = None) -> Place:
    """The unquoted value that starts here, without the punctuation around it."""
    found = _BARE.match(text, at, len(text) if limit is None else at + limit)
    return at, at + len(found[0].rstrip(",;.)]}`*")) if found else at


def up_to_a_space(text: str, at: int) -> Place:
    """All that has no space in it, but for the punctuation that ends a statement."""
    found = _UNSPACED.match(text, at)
    return at, at + len(found[0].rstrip(",;")) if found else at


def rest_of_line(text: str, at: int) -> Place:
    """Up to a comment, or to the end of a string that the line is in."""
    found = _REST_OF_LINE.match(text, at)
    return at, at + len(found[0].rstrip()) if found else at


def stands_for_a_value(text: str, at: int) -> bool:
    """Whether a variable, a call or a placeholder starts here."""
    return any(kind.match(text, at) for kind in (_BARE_PLACEHOLDER, _CODE, _NAME_IN_CODE))


def goes_on(text: str, at: int) -> bool:
    """Whether more words follow."""
    return bool(_GOES_ON.match(text, at))


def glance(text: str, at: int) -> str:
    """As much of the value that starts here as is needed to judge it."""
    found = quoted_at(text, at, _JUDGED)
    return found["value"] if found else text[slice(*bare_at(text, at, _JUDGED))]


def secrets_at(text: str, at: int, grade: Grade) -> Iterator[Place]:
    """The secrets in the value that starts here, if its name has that grade."""
    if before := _BEFORE_A_LITERAL.match(text, at):
        at = before.end() if is_quoted(text, before.end()) else at
    if grade is Grade.MAYBE and not looks_random(glance(text, at)):
        return
    if default := _DEFAULT.match(text, at):
        yield default.span("value")
    elif found := quoted_at(text, at):
        if default := _DEFAULT.fullmatch(text, *found.span("value")):
            yield default.span("value")
        elif not is_no_secret(found["value"]):
            yield found.span("value")
    elif opening := re.match(r"""[\[(]\s*(?=b?\\*["'])""", text[at : at + 64]):
        yield from _listed(text, at + opening.end())
    elif not (stands_for_a_value(text, at) or _OPENS_A_CONTAINER.match(text, at)):
        value = glance(text, at)
        if not (is_no_secret(value) or re.fullmatch(r"[\d.]{1,3}|\W{1,5}|(\W)\1+", value)):
            yield bare_at(text, at)


def _listed(text: str, at: int) -> Iterator[Place]:
    limit = at + _LONGEST_LIST
    while at < limit and (found := quoted_at(text, at)):
        if not is_no_secret(found["value"]):
            yield found.span("value")
        if not (comma := re.match(r",\s*", text[found.end() : found.end() + 64])):
            return
        at = found.end() + comma.end()
