"""Reads a secret that follows its name with no operator: in a sentence, a command or a table.

`named_secrets.py` calls a `read_*` function when the text after a secret name matches that
function's syntax. The function gets the name and the match, and yields the range of each secret.
Any word can follow "password" in a sentence, so these functions mostly require the value to look
like a password or a key. The examples in this module write the secret as x.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from burr_otel.payload.secrets.names import Grade, NameInText
from burr_otel.payload.secrets.tables import secrets_in_column
from burr_otel.payload.secrets.text_values import (
    TextRange,
    is_quoted,
    looks_like_password,
    looks_random,
    preview_value,
    secrets_in_value,
)

# This matches a command that takes a name and then a value, in the text before the name: `ENV `
# in a Dockerfile, `setx ` on Windows, `login ann ` in .netrc, and `aws configure set `.
_COMMAND_BEFORE_NAME = re.compile(r"(?:\bENV|\bsetx|\blogin \S+|configure set)\s+\Z")
# This matches a space and a word: ` reset`, ` to:`, ` ann@example.com`. It crosses the end of a
# sentence only if the next one starts with "It".
_NEXT_WORD = re.compile(r"(?:\.(?= It ))? (?P<word>[\w@'-]{1,40}(?:\.\w{1,40}){0,3})(?P<colon>:)?")
# This matches the spaces and the emphasis before a value: ` **`, ` <code>`.
_GAP_BEFORE_VALUE = re.compile(r"\s{0,16}(?:\*\*|<(?:b|strong|code)>)?")
# This matches words that announce a new value: `reset to`, `changed to:`.
_SET_TO = re.compile(r"(?:set|changed|updated) to:?\Z")

_MAX_WORDS_BEFORE_VALUE = 12
_MAX_WORDS_AFTER_PREPOSITION = 4
# A value may come directly after one of these words.
_LINKING_WORDS = frozenset({"is", "was", "be", "now", "to", "as"})
# A sentence that consists of these words is still about the secret and its value.
_EXPECTED_WORDS = _LINKING_WORDS | frozenset(
    """
    has have had been will just successfully temporarily automatically again already reset set
    changed updated rotated generated regenerated renewed restored created and it that we you can
    should use from today follows below
    """.split()  # noqa: SIM905
)


def read_after_space(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in `--password x`, `PASSWORD 'x'`, `| token | x |` or "password is x"."""
    text = name.text
    position = match.end()
    grade = name.grade
    value = preview_value(text, position)
    is_in_command = name.spelling.startswith("--") or _COMMAND_BEFORE_NAME.search(name.before)
    if is_in_command or name.spelling == "requirepass":  # The latter is Redis's setting.
        is_secret = not value.startswith("-")  # A hyphen starts the next option.
    elif name.spelling.lower() == "pin":
        is_secret = value.isdecimal()
        grade = Grade.SURE
    elif grade is Grade.SURE:
        is_secret = is_quoted(text, position) or looks_like_password(value)
    else:
        is_secret = len(value) >= 12 and looks_like_password(value)
    if is_secret:
        yield from secrets_in_value(text, position, grade)


def read_later_in_sentence(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret in a sentence like "Your password has been reset to: x".

    The sentence is read word by word, for as long as it seems to be about the secret.
    """
    if name.grade is Grade.MAYBE:
        return
    text = name.text
    position = match.end()
    other_words_allowed = 0
    for _ in range(_MAX_WORDS_BEFORE_VALUE):
        word_match = _NEXT_WORD.match(text, position)
        if word_match is None:
            return
        position = word_match.end()
        word = word_match["word"].lower()
        has_colon = word_match["colon"] is not None

        if word in ("for", "of", "on"):  # Any words may follow, as in "for the staging server".
            other_words_allowed = _MAX_WORDS_AFTER_PREPOSITION
        elif word in _EXPECTED_WORDS:
            other_words_allowed = 0
        elif other_words_allowed > 0:
            other_words_allowed -= 1
        else:  # The sentence has moved on to another subject.
            return
        if not has_colon and word not in _LINKING_WORDS:
            continue

        value_start = _GAP_BEFORE_VALUE.match(text, position).end()  # type: ignore[union-attr]
        value = preview_value(text, value_start)
        if name.grade is Grade.SURE:
            # After "set to:", or in quotes after "set to", even a plain word is the secret.
            is_announced = _SET_TO.search(text, match.end(), position) and (
                has_colon or is_quoted(text, value_start)
            )
            is_secret = bool(is_announced) or looks_like_password(value)
        else:
            is_secret = looks_random(value)
        if is_secret and value_start > position:
            yield from secrets_in_value(text, value_start, name.grade)
        if is_secret or has_colon:
            return


def read_next_line(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secret that is alone on a line below a heading or a multipart form's field name."""
    is_form_field = name.before.endswith('; name="')
    if is_form_field or looks_like_password(preview_value(name.text, match.end())):
        yield from secrets_in_value(name.text, match.end(), name.grade)


def read_table_column(name: NameInText, match: re.Match[str]) -> Iterator[TextRange]:
    """Yield the secrets in the column of a table that has `name` as its heading."""
    if name.grade is Grade.MAYBE:
        return
    for start, end in secrets_in_column(name.text, name.start, match.end()):
        if name.grade is Grade.SURE or looks_like_password(name.text[start:end].strip('"`')):
            yield start, end
