"""Finds the secret that follows a secret name in a text, as in `password = "x"`.

`scan.py` calls `find_named_secrets` wherever it sees part of a secret name. That function reads the
whole name, and then tries each syntax that can connect a name to its value. A syntax has a pattern,
which is in this module, and a reader, which is in `assignments.py` or `prose.py`.
"""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterator

from burr_otel.payload.secrets import assignments, prose
from burr_otel.payload.secrets.names import Grade, NameInText, grade_of
from burr_otel.payload.secrets.text_values import TextRange

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_MAX_NAME_LENGTH = 64
# This matches from the middle of a name to its end, such as `word_hash` in password_hash.
_REST_OF_NAME = re.compile(rf"[A-Za-z0-9_-]{{0,{_MAX_NAME_LENGTH}}}")
# In prose a name may be two words, as in "API key" or "access token". These are the first words.
_QUALIFIERS = ("api ", "secret ", "access ", "private ", "license ", "auth ", "bot ", "client ")

# All the patterns below are verbose, and are matched at the end of a name. The examples include
# the name, and write the secret as x.

# This matches the quotes, brackets or asterisks that close a name: env["password"], **password**.
_NAME_CLOSER = r"""(?:\\{0,7}["'`]|[*\]]){0,4}"""
# This matches the type in a declaration.
_DECLARED_TYPE = r"""(?:
    # password: Optional[str], password?: string, password: &'static str
    \??:\ ?&?(?:'static\ )?(?i:(?:optional\[|final\[)?(?:secret)?(?:str|string|bytes))\]?
    \??(?:\ \|\ None)?
    |\ string                               # password string, in Go
    |\[\d*\]                                # password[32], in C
    |\ \{\ get;\ (?:(?:set|init);\ )?\}     # Password { get; set; }, in C#
)"""

# Examples: password = x, "password": "x", password: str = "x", **Password:** x
_ASSIGNMENT = rf"""
    {_NAME_CLOSER}
    # A type or a remark may come first, as in "Password (temporary): x".
    (?:{_DECLARED_TYPE}(?=[ ]*=)|\ \([\w ]{{1,24}}\)\**(?=:))?
    (?P<space>[ \t]{{0,64}})
    # The lookaheads reject "::", and an "==" that is a comparison.
    (?P<operator>:=|=>|<-|\?=|=(?!=[\s=\"']|=\w{{1,24}}\b(?!\S{{8}}))|:(?!:)|\uff1a)
    # Markdown or HTML emphasis may end after the operator.
    (?:\*\*|__|\*|</\w{{1,6}}>(?=\s))?(?<!=\*)
    [ \t]{{0,64}}
    # Bold text or a YAML anchor may start before the value.
    (?:\*\*(?=\w)|&\w{{1,64}}\ )?
"""
# Examples: password == "x", token !== 'x'
_COMPARISON = rf"""{_NAME_CLOSER}\ ?[=!]==?\ ?(?=["'])"""
# Example: setPassword("x")
_CALL = r"\(\s{0,16}"
# Example: ("password", "x")
_PAIR_OF_STRINGS = r"""\\{0,7}["'],\s{0,16}(?=b?\\{0,7}["'])"""
# Examples: <password>x</password>, <entry key="password"><![CDATA[x]]></entry>
_XML_ELEMENT = r"""
    (?:[" ][^<>\n]{0,128})?>\s{0,64}
    (?:<!\[CDATA\[)?(?P<value>[^<>\s][^<>]{0,4096}?)(?:\]\]>)?
    \s{0,64}</
"""
# Examples: {"name": "password", "value": "x"}, variable "password" { default = "x" }
_VALUE_FIELD = r"""
    (?:\\{0,7}["'](?:\ \{)?|[,<\r\n])
    # Other fields may come between, but not the start of another record.
    (?:(?![Nn]ame\b)[^{}]){0,160}?
    (?:[Vv]alue|default|SecretString)\\{0,7}["']?[ \t]{0,8}[:=>][ \t]{0,8}
"""
# Examples: --password x, password is x, password for the admin account: x, | password | x |
_SPACE_OR_LINKING_WORDS = r"""
    [*`]{0,2}
    (?:
        \ (?:for|of|to|on)(?:\ [\w@.'-]{1,40}){1,5}?(?:\ is:?|\ was|\ to|:)
        |\ (?:is\ now|is|was|to):?
        |[ ]{1,64}[|\u2013\u2014-]      # a table's bar, an en dash, an em dash or a hyphen
    )?
    [ \t]{1,64}
"""
# Examples: password has been reset to x, a new password. It is x
_SENTENCE_CONTINUES = r"[*`]{0,2}(?=\ [a-z]|\.\ It\ )"
# Example: a heading **Password**, with x alone on the next line
_VALUE_ON_NEXT_LINE = rf"""["*`]{{0,2}}(?-x:{assignments.GAP_BEFORE_LONE_VALUE.pattern})"""
# Example: the rest of the line user,password,role at the top of a CSV file
_REST_OF_TABLE_HEADER = r"""["*`]{0,2}[ ]{0,64}(?:[|,;\t][^\n]{0,512})?\r?\n"""

_Reader = Callable[[NameInText, "re.Match[str]"], Iterator[TextRange]]
"""A function that takes a name and the match of its syntax, and yields the secrets that follow."""

_SYNTAXES: list[tuple[re.Pattern[str], _Reader]] = [
    (re.compile(pattern, re.VERBOSE), reader)
    for pattern, reader in [
        (_ASSIGNMENT, assignments.read_assignment),
        (_COMPARISON, assignments.read_comparison),
        (_CALL, assignments.read_call_argument),
        (_PAIR_OF_STRINGS, assignments.read_pair),
        (_XML_ELEMENT, assignments.read_xml_element),
        (_VALUE_FIELD, assignments.read_value_field),
        (_SPACE_OR_LINKING_WORDS, prose.read_after_space),
        (_SENTENCE_CONTINUES, prose.read_later_in_sentence),
        (_VALUE_ON_NEXT_LINE, prose.read_next_line),
        (_REST_OF_TABLE_HEADER, prose.read_table_column),
    ]
]


def find_named_secrets(
    text: str, position: int, custom_names: tuple[str, ...]
) -> Iterator[TextRange]:
    """Yield the ranges of the secrets that belong to the name around `position`.

    Args:
        text: The text that is being scanned.
        position: The index of any character of the name.
        custom_names: The secret names that the user has configured, in snake case.
    """
    earliest_start = max(position - _MAX_NAME_LENGTH, 0)
    start = earliest_start + len(text[earliest_start:position].rstrip(_NAME_CHARACTERS))
    end = _REST_OF_NAME.match(text, position).end()  # type: ignore[union-attr]
    spelling = text[start:end]
    grade = grade_of(spelling, custom_names)
    if grade is Grade.NO:
        return
    before = text[max(start - _MAX_NAME_LENGTH, 0) : start]
    if before.lower().endswith(_QUALIFIERS):
        two_word_name = before.split()[-1] + "_" + spelling
        grade = max(grade, grade_of(two_word_name, custom_names))
    name = NameInText(text, start, spelling, grade, before)
    for pattern, reader in _SYNTAXES:
        if match := pattern.match(text, end):
            yield from reader(name, match)
