"""Reads the value that follows a secret name in a text, and decides whether it is a real secret.

In `password = "hunter2"` the value is a secret. In `password = os.environ["PW"]` it is code, and
in `password: <your password>` it is a placeholder. The rules in the other modules find where a
value starts, and use this module to find where it ends and what it is.

Throughout the package, `position` is an index into `text`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.names import Grade

TextRange = tuple[int, int]
"""The start and end of a part of a text, such as a secret, as in `text[start:end]`."""

_MAX_LIST_CHARACTERS = 2048
_PREVIEW_LENGTH = 256  # Only this many characters of a value are used to classify it.

# These types, keywords and common words often follow a secret name, and are never its secret.
_COMMON_WORDS = frozenset(
    """
    none null nil undefined true false yes no on off str string secretstr bytes int bool boolean
    number any optional object dict list text varchar char return raise break continue await new
    lambda function async not a an the this that it its is are was will must should can cannot may
    at to in for of with from by as if when use see click enter please choose type your my our we
    you i what how go open check set unset same required missing invalid incorrect wrong expired
    revoked valid ok empty hidden redacted masked changed updated reset denied failed success
    minimum enabled disabled unknown n/a todo include omit same-origin user username email login
    name id
    """.split()  # noqa: SIM905
)

# This matches text that is written in place of a secret. Each line has examples on its right.
_PLACEHOLDER = re.compile(
    r"""
    \$\{\{?\ ?[\w.]+\ ?\}\}?                        # `${TOKEN}`, `${{ secrets.TOKEN }}`
    |\$\([a-zA-Z_][^()\n]{0,128}\)                  # `$(cat token.txt)`
    |\$[A-Z][A-Z_]*\d?|\$\d|\$env:\w+               # `$TOKEN`, `$1`, `$env:TOKEN`
    |\{\{[^{}\n]{1,128}\}\}                         # `{{ token }}`
    |\#?\{(?:[a-z_.][A-Za-z_.]*|[A-Z_]*)\}          # `{token}`, `#{TOKEN}`, `{}`
    |<[A-Za-z][A-Za-z_\ -]{0,64}>                   # `<your token>`
    |%[A-Z_]+%|%(?:\(\w+\))?s                       # `%TOKEN%`, `%(token)s`, `%s`
    |\[(?i:redacted|filtered|hidden)\]              # `[REDACTED]`
    |(?:[\w-]{0,12}(?:\*{3,}|\.\.\.|…)|•+|[xX]{4,}) # `sk-***`, `...`, `xxxx`
    |\?                                             # `?`, a parameter in SQL
    |(?i:your[_-][a-z_-]+)                          # `your-api-key`
    """,
    re.VERBOSE,
)
# This looks ahead for what follows an unquoted value, such as a space, a comma or a quote.
_END_OF_VALUE = r"""(?=[,;.)}\]"'`\\&]*(?:\s|$)|[,;&"'`)]|\\n)"""
# This matches a placeholder that is a whole unquoted value: `$TOKEN;`, but not $TOKEN!x9.
_UNQUOTED_PLACEHOLDER = re.compile(f"(?:{_PLACEHOLDER.pattern}){_END_OF_VALUE}", re.VERBOSE)

# This matches a string on one line: `"abc"`, `b'abc'`, `\"abc\"` (inside JSON) or `“abc”`.
_QUOTED_STRING = re.compile(
    r"""(?:[bruf@N]|[br]{2})?(?P<quote>"{3}|'{3}|\\{0,7}["'`]|(?P<curly>[“‘]))"""  # noqa: RUF001
    r"""(?P<value>(?:\\.|.)*?)(?:(?(curly)[”’]|(?P=quote))|$)""",  # noqa: RUF001
    re.MULTILINE,
)
# This matches a string that may span several lines: `'''abc'''`.
_TRIPLE_QUOTED_STRING = re.compile(
    r"""[bruf]?(?P<quote>"{3}|'{3})(?P<value>[\s\S]*?)(?:(?P=quote)|\Z)"""
)
# This matches a quote that ends a string, as the last one does in `input("Password: ")`.
_CLOSING_QUOTE = re.compile(r"""\\?["'](?:[),;}\]]+(?:\s|$)|[ \t]*$| [+%] |,["'])""", re.MULTILINE)
# This matches up to a space, a closing quote or tag, or the next field: abc in `abc&user=bob`.
_UNQUOTED_VALUE = re.compile(
    r"""(?:(?![,;&][\w.-]{1,64}[=:]|\\[nr"]|["'`](?![\w@#$%!])|,["']|</)\S)+"""
)
# This matches up to whitespace and nothing else: all of `abc&user=bob`.
_NON_SPACES = re.compile(r"\S+")
# This matches up to a line break, a comment or a closing quote: two words in `two words # note`.
_REST_OF_LINE = re.compile(r"""(?:(?!\\[nr"]|[ \t]+\#|["'`](?:[\s,)}\]]|$))[^\r\n])+""")

# This matches the start of an expression that computes a value, and so does not contain it.
_CODE_EXPRESSION = re.compile(
    r"""
    # A name, which may be qualified, comes first.
    (?:(?:await|new)\ )?(?:\[\])?\$?(?:[A-Za-z_]{1,64}\d{0,2}(?:\??\.|::|->)){0,8}
    (?:
        [A-Za-z_]{2,64}
        (?:
            # The name is called: `vault.read(path)`, `await getToken()`.
            !?\((?=[\s"'`)]|[A-Za-z_$][\w$.]{0,64}[\s,)(=\[]|\d{1,3}\))
            # Or the name is indexed: `environ["TOKEN"]`.
            |\[(?=["':]|\w{1,64}\])
        )
        # Or its last part is a secret name: `user.password`, `$db->apiKey`.
        |(?<=[.>])(?i:[a-z_]{0,64}(?:password|pass|secret|key|token|auth|cookies?|credentials?))\b
    )
    # Any attribute of a few well-known objects also counts: `settings.value`.
    |(?:self|this|os|process|env|config|settings|args|req|request|var|local|data)\.[A-Za-z_]{1,64}\b
    """,
    re.VERBOSE,
)
# This matches code whose result may be the string literal that comes next.
_CODE_BEFORE_LITERAL = re.compile(
    r"""
    # The literal is wrapped: `SecretStr("x")`, `[]byte("x")`, `Field(default="x")`.
    (?:new\ )?(?:[\w.:]{0,32}(?:Secret\w{0,6}|Some|String|from|of|bytes?)|\[\]byte)\(
    |Field\((?:default=)?
    # The literal is wrapped in PowerShell: `ConvertTo-SecureString "x"`.
    |ConvertTo-SecureString\ (?:-String\ )?
    # The literal is the default of a lookup: `os.getenv("NAME", "x")`.
    |[\w.]{0,32}(?i:env|get|fetch)\w{0,16}\(["'][\w.-]{1,64}["'],\ ?(?:default=)?
    # The literal is a fallback: `env.NAME || "x"`, `config["name"] or "x"`.
    |[\w.$]{1,64}(?:[(\[]["'][\w.-]{1,64}["'][)\]])?\ (?:\|\||\?\?|\?:|or)\x20
    """,
    re.VERBOSE,
)
# This matches a shell variable with a default, and captures the default: `${TOKEN:-abc}`.
_SHELL_DEFAULT = re.compile(r"\$\{\w{1,64}:[-=]?(?P<value>[^}\s?][^}\s]{0,255})\}")
# This matches a variable that is named after a secret: `db_password,`, `apiKey)`, `$token;`.
_SECRET_VARIABLE = re.compile(
    r"\$?(?:(?:[a-z]{1,32}_){1,4}(?:password|passwd|pwd|secret|key|token)"
    r"|[a-z]{1,32}(?:[A-Z][a-z]{1,32}){0,3}(?:Password|Secret|Key|Token)"
    r"|password|passwd|pwd?|key|token|auth|cookies?|credentials?)"
    r"(?=[,)]|;\s|;$| })"
)
# This matches the start of a nested structure: `{"a": 1}`, `[a, b]`, `()`, or YAML's `|- `.
_START_OF_CONTAINER = re.compile(
    r"""[{\[](?:[\s"'\\{}\]]|$|\w{1,64}:|[A-Za-z_]{1,64},)|[|>][-+]?\s|\(\)"""
)
# This matches the start of a list or tuple of strings, up to the first quote: `["a", "b"]`.
_START_OF_STRING_LIST = re.compile(r"""[\[(]\s*(?=b?\\*["'])""")
# This matches what is too trivial to be a secret: `42`, `->`, `========`.
_TRIVIAL_VALUE = re.compile(r"[\d.]{1,3}|\W{1,5}|(\W)\1+")

# This matches a word of a natural language: `Hello`, `well-known`, `你好`.
_WORD = re.compile(r"[A-Z]?[a-z]+(?:[-'][a-z]+)*|[^\x00-\x7f]+")
# This matches the start of a further word or number in a sentence: `, and`, ` 30 days`.
_MORE_WORDS = re.compile(r",? [^\W\d]| \d+ ")
# This matches a key that has 16 letters and digits in a row, with some of each:
# `key_4f9a8b7c6d5e4f3a`.
_RANDOM_KEY = re.compile(
    r"(?=[\w+/=.-]*\Z).*?(?=[A-Za-z]{0,15}\d)(?=\d{0,15}[A-Za-z])[A-Za-z\d]{16}"
)
# This matches the start of a URL, path, option, date or email address: `https://`, `./file`,
# `--help`, `2024-01`, `ann@example.`.
_START_OF_NON_PASSWORD = re.compile(r"\w+://|[./~-]|\d+[-:.]\d|\S+@\w+\.")
# This finds a digit, or a symbol after a letter, as passwords have: `hunter2`, `secret!`.
_DIGIT_OR_SYMBOL = re.compile(r"\d|[a-z][!@#$%^&*]")
# This matches an adjective made of a number and a word: `12-character`.
_NUMBER_ADJECTIVE = re.compile(r"\d+-[a-z]+$")


def is_word(value: str) -> bool:
    """Return whether `value` could be an ordinary word in a sentence."""
    return bool(_WORD.fullmatch(value))


def is_placeholder_or_common_word(value: str) -> bool:
    """Return whether `value` is empty, a placeholder, a keyword or a very common word."""
    value = value[:_PREVIEW_LENGTH].strip().removeprefix("Bearer ")
    return not value or value.lower() in _COMMON_WORDS or bool(_PLACEHOLDER.fullmatch(value))


def looks_random(value: str) -> bool:
    """Return whether `value` has a long run of mixed letters and digits, as generated keys do."""
    return bool(_RANDOM_KEY.match(value[:_PREVIEW_LENGTH]))


def looks_like_password(value: str) -> bool:
    """Return whether `value` could be a password or a key, and not a word, a path or a date."""
    value = value[:_PREVIEW_LENGTH]
    if len(value) < 6 or not value.isascii() or _START_OF_NON_PASSWORD.match(value):
        return False
    return bool(_DIGIT_OR_SYMBOL.search(value)) and not _NUMBER_ADJECTIVE.match(value)


def match_string(text: str, position: int, max_length: int | None = None) -> re.Match[str] | None:
    """Match the quoted string that starts at `position`, or return None if none starts there.

    The group `value` is the string's content. A string that is never closed runs to the end of
    its line, or to the end of the text if it has triple quotes.
    """
    if _CLOSING_QUOTE.match(text, position):
        return None
    end = len(text) if max_length is None else position + max_length
    if triple_quoted := _TRIPLE_QUOTED_STRING.match(text, position, end):
        if text.endswith(("=", "= "), 0, position):
            return triple_quoted
        return None  # Triple quotes that do not follow "=" are probably the end of a docstring.
    return _QUOTED_STRING.match(text, position, end)


def is_quoted(text: str, position: int) -> bool:
    """Return whether a quoted string starts at `position`."""
    return match_string(text, position, _PREVIEW_LENGTH) is not None


def unquoted_range(text: str, position: int, max_length: int | None = None) -> TextRange:
    """Return the range of the unquoted value at `position`, without trailing punctuation."""
    end = len(text) if max_length is None else position + max_length
    match = _UNQUOTED_VALUE.match(text, position, end)
    if match is None:
        return position, position
    return position, position + len(match[0].rstrip(",;.)]}`*"))


def range_to_whitespace(text: str, position: int) -> TextRange:
    """Return the range from `position` to the next whitespace, without a final "," or ";"."""
    match = _NON_SPACES.match(text, position)
    if match is None:
        return position, position
    return position, position + len(match[0].rstrip(",;"))


def range_to_end_of_line(text: str, position: int) -> TextRange:
    """Return the range from `position` to the end of its line.

    The range ends earlier at a comment, or at the closing quote of a string around the line.
    """
    match = _REST_OF_LINE.match(text, position)
    if match is None:
        return position, position
    return position, position + len(match[0].rstrip())


def _is_code_or_placeholder(text: str, position: int) -> bool:
    patterns = _UNQUOTED_PLACEHOLDER, _CODE_EXPRESSION, _SECRET_VARIABLE
    return any(pattern.match(text, position) for pattern in patterns)


def sentence_continues(text: str, position: int) -> bool:
    """Return whether more words follow at `position`, which is the end of a word."""
    return bool(_MORE_WORDS.match(text, position))


def preview_value(text: str, position: int) -> str:
    """Return enough of the value at `position` to classify it, without its quotes."""
    if quoted := match_string(text, position, _PREVIEW_LENGTH):
        return quoted["value"]
    start, end = unquoted_range(text, position, _PREVIEW_LENGTH)
    return text[start:end]


def secrets_in_value(text: str, position: int, grade: Grade) -> Iterator[TextRange]:
    """Yield the range of each secret in the value that starts at `position`.

    Code, placeholders and common words yield nothing. A list of strings may yield several ranges.

    Args:
        text: The text that is being scanned.
        position: The index at which the value starts.
        grade: The grade of the value's name. If it is MAYBE, the value must look random.
    """
    code = _CODE_BEFORE_LITERAL.match(text, position)
    if code and is_quoted(text, code.end()):
        position = code.end()
    if grade is Grade.MAYBE and not looks_random(preview_value(text, position)):
        return
    if default := _SHELL_DEFAULT.match(text, position):
        yield default.span("value")
    elif quoted := match_string(text, position):
        if default := _SHELL_DEFAULT.fullmatch(text, *quoted.span("value")):
            yield default.span("value")
        elif not is_placeholder_or_common_word(quoted["value"]):
            yield quoted.span("value")
    elif bracket := _START_OF_STRING_LIST.match(text[position : position + 64]):
        yield from _secrets_in_string_list(text, position + bracket.end())
    elif not (_is_code_or_placeholder(text, position) or _START_OF_CONTAINER.match(text, position)):
        value = preview_value(text, position)
        if not (is_placeholder_or_common_word(value) or _TRIVIAL_VALUE.fullmatch(value)):
            yield unquoted_range(text, position)


def _secrets_in_string_list(text: str, position: int) -> Iterator[TextRange]:
    """Yield the secrets among the comma-separated strings that start at `position`."""
    end = position + _MAX_LIST_CHARACTERS
    while position < end and (quoted := match_string(text, position)):
        if not is_placeholder_or_common_word(quoted["value"]):
            yield quoted.span("value")
        comma = re.match(r",\s*", text[quoted.end() : quoted.end() + 64])
        if comma is None:
            return
        position = quoted.end() + comma.end()
