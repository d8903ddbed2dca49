"""Finds the secrets in a text, in time that is linear and, for prose, short.

A pattern that starts with a literal skips through text some fifty times faster than one that does
not. So the text is searched only for clues, and the real rules run where a clue is. Clues that
share a rare character share one search.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

from burr_otel.payload.secrets import formats
from burr_otel.payload.secrets.assignments import secrets_after_name
from burr_otel.payload.secrets.values import Place

_Rule = Callable[[str, int], Iterator[Place]]
_Clue = tuple[str, re.Pattern[str], _Rule]


def _clue(literal: str, rest: str, rule: _Rule) -> _Clue:
    return literal, re.compile(re.escape(literal) + rest, re.ASCII), rule


_FORMATS = [
    _clue("-", r"(?<!--)(?:(?<=\w\w-)(?=[\w-]{10})|(?<=\s-)(?:[upa]|-u))", formats.at_a_hyphen),
    _clue("_", r"(?<=[a-z0-9]_)(?=[\w-]{20}|live_|test_)", formats.vendors_key),
    _clue("G", r"(?<=SG)\.", formats.vendors_key),
    _clue("G", "(?<=-----BEG)IN ", formats.private_key),
    _clue("9", r"(?<=ya29)\.", formats.vendors_key),
    _clue("A", r"(?:[KS]IA|Iza|(?<=\d:A)A)", formats.vendors_key),
    _clue("J", "(?<=eyJ)", formats.json_web_token),
    _clue("/", "(?<=:/)/", formats.in_a_url),
    _clue("?", r"[\w.-]{1,64}=", formats.in_a_query),
    _clue("login(", "", formats.in_a_login),
    _clue("getConnection(", "", formats.in_a_login),
    _clue("bearer", "", formats.after_a_keyword),
    _clue("fied by", "", formats.in_sql),
    _clue("B", "(?i:earer|asic )", formats.after_a_keyword),
    _clue("F", "IED ", formats.in_sql),
    _clue("م", "رور", formats.in_another_language),
    *(_clue(letter, "", formats.in_another_language) for letter in "密パñ"),
]
# "key" and "pass" are common words. Alone, they count before a sign or a long value, or after "API"
# and the like.
_HAS_A_VALUE = r"""(?=s?[\\"'`* \t]{0,64}[:=|>]|[^a-z]{0,4}(?:is )?\w{16})"""
_KEY = rf"ey(?!word|board|s?\()(?:(?<=[\w?&-]key)|(?<=(?:api|ret|ess|ate) key)|{_HAS_A_VALUE})"
_AFTER_K = f"(?i:{_KEY}|(?<=tok)en|(?<=cook)ie)"
_AFTER_P = rf"(?i:ass(?:[_ ]?w|ph|co|(?<=\wpass)\b|{_HAS_A_VALUE})|w|in\b|sk\b)"
# Every secret name has one of these. A pattern whose literal ignores case cannot skip.
_PARTS_OF_NAMES = [
    ("k", _AFTER_K),
    ("K", _AFTER_K),
    ("p", _AFTER_P),
    ("P", _AFTER_P),
    ("ecret", ""),
    ("credential", ""),
    ("C", "(?i:ret|redential)"),
    ("auth", r"(?!ors?\b)"),
    ("A", r"(?i:uth(?!ors?\b))"),
]


@functools.lru_cache(maxsize=64)
def _clues(extra: tuple[str, ...]) -> list[_Clue]:
    parts = _PARTS_OF_NAMES.copy()
    for word in (name.rpartition("_")[2] for name in extra):
        parts += [(word, ""), (word[0].upper(), f"(?i:{re.escape(word[1:])})")]
    rule = functools.partial(secrets_after_name, extra=extra)
    return _FORMATS + [_clue(literal, rest, rule) for literal, rest in parts]


def find_secrets(text: str, extra: tuple[str, ...]) -> list[Place]:
    """Their places, in order and apart. `extra` are the user's secret names."""
    places: list[Place] = []
    if text.isalpha() and text.islower():  # as most short values are
        return places
    for literal, pattern, rule in _clues(extra):
        if literal in text and (found := pattern.search(text, text.find(literal))):
            places += _follow(text, pattern.finditer(text, found.start()), rule)
    return merged(places) if len(places) > 1 else places


def _follow(text: str, clues: Iterator[re.Match[str]], rule: _Rule) -> Iterator[Place]:
    hidden = range(0)
    for clue in clues:
        if clue.start() not in hidden:  # or a long value would be read again at each clue in it
            for start, end in rule(text, clue.start()):
                if start < end:
                    hidden = range(start, end) if end > hidden.stop else hidden
                    yield start, end


def merged(places: list[Place]) -> list[Place]:
    """Sort the places, and join those that overlap or touch."""
    joined: list[Place] = []
    for start, end in sorted(places):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
