"""The ways in which code, configuration, Markdown and people give a secret name its value."""

from __future__ import annotations

import re
import string
from collections.abc import Callable, Iterator
from typing import NamedTuple

from burr_otel.payload.secrets import values
from burr_otel.payload.secrets.names import Grade, grade_of
from burr_otel.payload.secrets.tables import cells_below
from burr_otel.payload.secrets.values import Place

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
_LONGEST_NAME = 64
_REST_OF_NAME = re.compile(rf"[A-Za-z0-9_-]{{0,{_LONGEST_NAME}}}")
_KINDS_OF_KEY = ("api ", "secret ", "access ", "private ", "license ", "auth ", "bot ", "client ")
_STARTS_ITS_LINE = re.compile(r"(?:^|\n)[ \t]*(?:export )?[\w.]*\Z")
_LABELS_A_RECORD = re.compile(
    r"""(?i)(?:name|key|header|field|id)\\*["']?[ \t]*[:=>][ \t]*\\*["']?[\w./ -]*\Z"""
    r"""|variable "\Z"""
)
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|api-?key|key|digest|bot|negotiate|ntlm|oauth) +")
_BLOCK = re.compile(r"[|>][-+]?[ \t]*\r?\n(?P<indent>[ \t]+)(?P<value>.+(?:\n(?P=indent).+)*)")
_ALONE_BELOW = re.compile(
    r"""(?:\ ?\\)?(?:\r?\n){1,2}[ \t]{0,64}(?:```\w*\r?\n|- )?(?!"{3}|'{3})"""
    r"""(?=["']?[^\s:(]{1,2048}(?:[ \t]+#|[ \t]*\r?(?:\n|\Z)))"""
)
_FULL_OF_SYMBOLS = re.compile(r"""(?!\w?["'`]|\$[{(])(?=\S{16})(?:[^\s!@#%^&]{0,64}[!@#%^&]){2}""")
_DIGEST = re.compile("Digest (?P<value>.*)")
_VARIABLE = re.compile(r"[A-Za-z_]{1,64}(?![^\s;,)])")
_AFTER_A_WORD = re.compile(r"(?:[a-z]|[^\x00-\x7f]) \Z")
_WITH_A_TOKEN = re.compile(r" (?=[A-Za-z]{0,32}\d)[\w+/=.-]{16}")
_TYPE_OR_SYMBOL = re.compile(
    r"[A-Za-z]{1,5}|(?:[A-Z][a-z]+){0,4}(?:Token|Config|Credentials?|Auth)"
)
_TOPICS = re.compile("(?:[Aa]uth|[Cc]ookies?|credentials|bearer|jwt) [A-Za-z][a-z]{1,15}")
_ANOTHER_FIELD = re.compile("(?:(?:new|old|confirm|api|access|refresh)_)(?:password|key|token)")
_MOST_WORDS_BEFORE_A_VALUE = 12
_NEXT_WORD = re.compile(r"(?:\.(?= It ))? (?P<word>[\w@'-]{1,40}(?:\.\w{1,40}){0,3})(?P<colon>:)?")
_LEADS_TO_A_VALUE = frozenset({"is", "was", "be", "now", "to", "as"})
_ABOUT_SETTING_IT = _LEADS_TO_A_VALUE | frozenset(
    """
    has have had been will just successfully temporarily automatically again already reset set
    changed updated rotated generated regenerated renewed restored created and it that we you can
    should use from today follows below
    """.split()  # noqa: SIM905
)
_BEFORE_A_VALUE = re.compile(r"\s{0,16}(?:\*\*|<(?:b|strong|code)>)?")
_WAS_SET_TO = re.compile(r"(?:set|changed|updated) to:?\Z")
_FIRST_OF_TWO = re.compile(r"""(?:"[^"\n]{0,128}"|'[^'\n]{0,128}'|\w{1,64}),\s{0,16}(?=["'])""")


class Name(NamedTuple):
    """A name in a text, and what comes just before it."""

    text: str
    start: int
    spelling: str
    grade: Grade
    before: str


def _assigned(name: Name, sign: re.Match[str]) -> Iterator[Place]:
    text, at, grade = name.text, sign.end(), name.grade
    if grade is Grade.MAYBE and _is_credential_here(name, values.glance(text, at)):
        grade = Grade.SURE
    if grade is not Grade.MAYBE and (block := _BLOCK.match(text, at)):
        yield block.span("value")
    elif below := _ALONE_BELOW.match(text, at):
        value = values.glance(text, below.end())
        is_no_next_line = values.looks_chosen(value) and "=" not in value.rstrip("=")
        if sign["sign"] == ":" or is_no_next_line or values.is_quoted(text, below.end()):
            yield from values.secrets_at(text, below.end(), grade)
    elif not _holds_no_secret(name, at):
        is_tight = sign["sign"] == "=" and not sign["space"]
        yield from _after_the_sign(name._replace(grade=grade), at, is_tight)


def _after_the_sign(name: Name, at: int, is_tight: bool) -> Iterator[Place]:
    text = name.text
    # On a line of its own no other field follows, so `&` and quotes are part of the value.
    is_setting = _STARTS_ITS_LINE.search(name.before) and (name.spelling.isupper() or not is_tight)
    if is_setting and name.grade is not Grade.MAYBE and _FULL_OF_SYMBOLS.match(text, at):
        yield values.up_to_a_space(text, at)
    if is_tight and not _is_header(name):
        places = values.secrets_at(text, _after_scheme(text, at), name.grade)
    else:
        places = _on_its_line(name, at)
    for place in places:
        yield max(place, values.up_to_a_space(text, at)) if is_setting and place[0] == at else place


def _holds_no_secret(name: Name, at: int) -> bool:
    """The working directory, or a parameter that is kept in an attribute."""
    if name.spelling in ("PWD", "OLDPWD"):
        return name.text.startswith("/", at)
    return name.before.endswith(("self.", "this.")) and bool(_VARIABLE.match(name.text, at))


def _is_header(name: Name) -> bool:
    return name.spelling.lower().endswith(("authorization", "cookie"))


def _is_credential_here(name: Name, value: str) -> bool:
    """For `key`, `pass` and `pin`, which mostly mean something else."""
    if name.spelling.lower().endswith("pin"):
        return value.isdecimal()
    if name.spelling.lower().endswith("pass") and name.spelling != "PASS":  # as a test did
        return (
            name.spelling.endswith("_PASS")
            or values.looks_chosen(value)
            or name.before.endswith(("-passin ", "-passout "))
        )
    return name.spelling.lower() == "key" and name.before.endswith(("?", "&", "&amp;"))


def _after_scheme(text: str, at: int) -> int:
    return scheme.end() if (scheme := _SCHEME.match(text, at)) else at


def _on_its_line(name: Name, at: int) -> Iterator[Place]:
    """A header's value and a phrase in a configuration file go on past a space."""
    text, start = name.text, _after_scheme(name.text, at)
    if digest := _DIGEST.match(text, at):
        yield digest.span("value")
        return
    if values.is_quoted(text, start) or text.startswith(("[", "("), start):
        yield from values.secrets_at(text, start, name.grade)
        return
    first = values.glance(text, start)
    if start == at and name.grade is Grade.LIKELY and _is_ordinary(name, first, at + len(first)):
        return
    is_phrase = _is_header(name) or (values.is_word(first) and _STARTS_ITS_LINE.search(name.before))
    for place in values.secrets_at(text, start, name.grade):
        is_longer = is_phrase and place[0] == start
        yield max(place, values.rest_of_line(text, start)) if is_longer else place


def _is_ordinary(name: Name, value: str, end: int) -> bool:
    """Whether a word such as "token" or "cookie" is in a sentence, or has a type or a symbol."""
    if not name.spelling.isalpha() or _WITH_A_TOKEN.match(name.text, end):
        return False
    is_in_a_sentence = _AFTER_A_WORD.search(name.before) or values.goes_on(name.text, end)
    return bool(_TYPE_OR_SYMBOL.fullmatch(value) or (values.is_word(value) and is_in_a_sentence))


def _compared(name: Name, sign: re.Match[str]) -> Iterator[Place]:
    if name.grade is Grade.SURE or values.looks_random(values.glance(name.text, sign.end())):
        yield from values.secrets_at(name.text, sign.end(), name.grade)


def _passed(name: Name, opening: re.Match[str]) -> Iterator[Place]:
    """`setPassword("x")`, `.apiKey("x")`, `BasicAuth("user", "x")`."""
    text, at = name.text, opening.end()
    if name.grade is Grade.MAYBE or re.match(r"(?i)_?(?:get|read|load|fetch)", name.spelling):
        return
    if name.spelling.lower().endswith(("auth", "credential", "credentials")):
        at = first.end() if (first := _FIRST_OF_TWO.match(text, at)) else at
    is_setter = re.match(r"(?i)set|with", name.spelling) and name.grade is Grade.SURE
    if values.is_quoted(text, at) and (
        is_setter or at > opening.end() or values.looks_chosen(values.glance(text, at))
    ):
        yield from values.secrets_at(text, at, name.grade)


def _paired(name: Name, comma: re.Match[str]) -> Iterator[Place]:
    """`("password", "x")`, and `["--password", "x"]` among more arguments."""
    is_first = re.search(r"""[(\[{]\s*b?\\*["'][\w.]*\Z""", name.before)
    if (is_first or name.spelling.startswith("--")) and is_value_of(
        name.spelling, name.grade, values.glance(name.text, comma.end())
    ):
        yield from values.secrets_at(name.text, comma.end(), name.grade)


def is_value_of(name: str, grade: Grade, neighbour: str) -> bool:
    """Whether the item after a name is its value, and not just the next in a list of words."""
    is_a_name_too = _ANOTHER_FIELD.fullmatch(neighbour)
    is_a_topic = grade is not Grade.SURE and _TOPICS.fullmatch(f"{name} {neighbour[:64]}")
    return not (is_a_name_too or is_a_topic or values.is_no_secret(neighbour))


def _in_an_element(name: Name, tag: re.Match[str]) -> Iterator[Place]:
    is_named = re.search(r"""<[\w:.]*\Z|(?:name|key)="[\w.]*\Z""", name.before)
    is_likely = name.grade is not Grade.MAYBE or values.looks_random(tag["value"])
    if is_named and is_likely and not values.is_no_secret(tag["value"]):
        yield tag.span("value")


def _in_a_record(name: Name, field: re.Match[str]) -> Iterator[Place]:
    """`name: DB_PASSWORD`, and `value: x` further on."""
    if _LABELS_A_RECORD.search(name.before) or name.spelling.startswith("--"):
        if field[0].endswith(">"):
            yield values.bare_at(name.text, field.end())
        else:
            yield from values.secrets_at(name.text, field.end(), name.grade)


def _after_a_space(name: Name, gap: re.Match[str]) -> Iterator[Place]:
    """`--password x`, `PASSWORD 'x'`, `| token | x |`, and "my password is x"."""
    text, at = name.text, gap.end()
    value, is_quoted = values.glance(text, at), values.is_quoted(text, at)
    is_directive = name.spelling.startswith("--") or re.search(
        r"(?:\bENV|\bsetx|\blogin \S+|configure set)\s+\Z", name.before
    )
    if is_directive or name.spelling == "requirepass":
        is_secret = not value.startswith("-")
    elif name.spelling.lower() == "pin":
        is_secret, name = value.isdecimal(), name._replace(grade=Grade.SURE)
    elif name.grade is Grade.SURE:
        is_secret = is_quoted or values.looks_chosen(value)
    else:
        is_secret = len(value) >= 12 and values.looks_chosen(value)
    if is_secret:
        yield from values.secrets_at(text, at, name.grade)


def _later_in_the_sentence(name: Name, start: re.Match[str]) -> Iterator[Place]:
    """Find the value in "your password has been reset to: x" and in similar sentences."""
    if name.grade is Grade.MAYBE:
        return
    text, at, free_words = name.text, start.end(), 0
    for _ in range(_MOST_WORDS_BEFORE_A_VALUE):
        if (word := _NEXT_WORD.match(text, at)) is None:
            return
        at, said = word.end(), word["word"].lower()
        if said in ("for", "of", "on"):  # What the password is for may be any few words.
            free_words = 4
        elif said in _ABOUT_SETTING_IT:
            free_words = 0
        elif (free_words := free_words - 1) < 0:  # The sentence has turned to something else.
            return
        if word["colon"] or said in _LEADS_TO_A_VALUE:
            value_at = _BEFORE_A_VALUE.match(text, at).end()  # type: ignore[union-attr]
            value = values.glance(text, value_at)
            is_announced = _WAS_SET_TO.search(text, start.end(), at) and (
                word["colon"] or values.is_quoted(text, value_at)
            )
            if name.grade is Grade.SURE:
                is_secret = bool(is_announced) or values.looks_chosen(value)
            else:
                is_secret = values.looks_random(value)
            if is_secret and value_at > at:
                yield from values.secrets_at(text, value_at, name.grade)
            if is_secret or word["colon"]:
                return


def _below(name: Name, gap: re.Match[str]) -> Iterator[Place]:
    """Under a heading, or in a part of a form."""
    if name.before.endswith('; name="') or values.looks_chosen(values.glance(name.text, gap.end())):
        yield from values.secrets_at(name.text, gap.end(), name.grade)


def _heading_a_column(name: Name, rest_of_line: re.Match[str]) -> Iterator[Place]:
    if name.grade is not Grade.MAYBE:
        for start, end in cells_below(name.text, name.start, rest_of_line.end()):
            if name.grade is Grade.SURE or values.looks_chosen(name.text[start:end].strip('"`')):
                yield start, end


_CLOSING = r"""(?:\\{0,7}["'`]|[*\]]){0,4}"""
_TYPE = r"""(?:\??:\ ?&?(?:'static\ )?(?i:(?:optional\[|final\[)?(?:secret)?(?:str|string|bytes))\]?
    \??(?:\ \|\ None)?|\ string|\[\d*\]|\ \{\ get;\ (?:(?:set|init);\ )?\})"""
_Reader = Callable[[Name, "re.Match[str]"], Iterator[Place]]
# What may follow a name, and how to read on from there.
_SPELLINGS: list[tuple[re.Pattern[str], _Reader]] = [
    (re.compile(pattern, re.VERBOSE), read)
    for pattern, read in [
        (
            rf"""{_CLOSING}(?:{_TYPE}(?=[ ]*=)|\ \([\w ]{{1,24}}\)\**(?=:))?(?P<space>[ \t]{{0,64}})
            (?P<sign>:=|=>|<-|\?=|=(?!=[\s=\"']|=\w{{1,24}}\b(?!\S{{8}}))|:(?!:)|：)(?:\*\*|__|\*|</\w{{1,6}}>(?=\s))?(?<!=\*)
            [ \t]{{0,64}}(?:\*\*(?=\w)|&\w{{1,64}}\ )?""",  # noqa: RUF001
            _assigned,
        ),
        (rf"""{_CLOSING}\ ?[=!]==?\ ?(?=["'])""", _compared),
        (r"\(\s{0,16}", _passed),
        (r"""\\{0,7}["'],\s{0,16}(?=b?\\{0,7}["'])""", _paired),
        (
            r"""(?:[" ][^<>\n]{0,128})?>\s{0,64}(?:<!\[CDATA\[)?(?P<value>[^<>\s][^<>]{0,4096}?)
            (?:\]\]>)?\s{0,64}</""",
            _in_an_element,
        ),
        (
            r"""(?:\\{0,7}["'](?:\ \{)?|[,<\r\n])(?:(?![Nn]ame\b)[^{}]){0,160}?
            (?:[Vv]alue|default|SecretString)\\{0,7}["']?[ \t]{0,8}[:=>][ \t]{0,8}""",
            _in_a_record,
        ),
        (
            r"""[*`]{0,2}(?:\ (?:for|of|to|on)(?:\ [\w@.'-]{1,40}){1,5}?(?:\ is:?|\ was|\ to|:)
            |\ (?:is\ now|is|was|to):?|[ ]{1,64}[|–—-])?[ \t]{1,64}""",  # noqa: RUF001
            _after_a_space,
        ),
        (r"[*`]{0,2}(?=\ [a-z]|\.\ It\ )", _later_in_the_sentence),
        (rf"""["*`]{{0,2}}(?-x:{_ALONE_BELOW.pattern})""", _below),
        (r"""["*`]{0,2}[ ]{0,64}(?:[|,;\t][^\n]{0,512})?\r?\n""", _heading_a_column),
    ]
]


def secrets_after_name(text: str, at: int, extra: tuple[str, ...]) -> Iterator[Place]:
    """The values that are given to the name in which `at` lies."""
    window = max(at - _LONGEST_NAME, 0)
    start = window + len(text[window:at].rstrip(_NAME_CHARACTERS))
    end = _REST_OF_NAME.match(text, at).end()  # type: ignore[union-attr]
    spelling = text[start:end]
    if (grade := grade_of(spelling, extra)) is Grade.NO:
        return
    before = text[max(start - _LONGEST_NAME, 0) : start]
    if before.lower().endswith(_KINDS_OF_KEY):
        grade = max(grade, grade_of(before.split()[-1] + "_" + spelling, extra))
    name = Name(text, start, spelling, grade, before)
    for pattern, read in _SPELLINGS:
        if found := pattern.match(text, end):
            yield from read(name, found)
