"""Finds the secrets in a text, in linear time, and quickly when the text is ordinary prose.

Python searches about fifty times faster for a pattern that starts with a literal than for one that
does not. So the scan has two stages:

1. It searches the text for clues. A clue is a short pattern that starts with a literal, such as
   the "J" in the "eyJ" that begins every JSON Web Token. Clues that have a rare character in
   common share one search.
2. At each clue it calls a rule, which examines the surrounding text and yields the ranges of the
   secrets there. The rules are in `formats.py` and `named_secrets.py`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator

from burr_otel.payload.secrets import formats
from burr_otel.payload.secrets.named_secrets import find_named_secrets
from burr_otel.payload.secrets.text_values import TextRange

_Rule = Callable[[str, int], Iterator[TextRange]]
"""A function that takes the text and the index of a clue, and yields the secrets near it."""
_Clue = tuple[str, re.Pattern[str], _Rule]
"""A literal, a pattern that starts with that literal, and the rule to call at each match."""


def _make_clue(literal: str, rest_of_pattern: str, rule: _Rule) -> _Clue:
    return literal, re.compile(re.escape(literal) + rest_of_pattern, re.ASCII), rule


# These are the clues for secrets that have no name. Each comment shows text that has the clue.
_FORMAT_CLUES = [
    _make_clue(
        "-",  # sk-abcdefghij, or the options -u, -p, -a and --user
        r"(?<!--)(?:(?<=\w\w-)(?=[\w-]{10})|(?<=\s-)(?:[upa]|-u))",
        formats.find_password_option_or_vendor_key,
    ),
    _make_clue(
        "_",  # sk_live_, or ghp_ and 20 more characters
        r"(?<=[a-z0-9]_)(?=[\w-]{20}|live_|test_)",
        formats.find_vendor_key,
    ),
    _make_clue("G", r"(?<=SG)\.", formats.find_vendor_key),  # SG.
    _make_clue("G", "(?<=-----BEG)IN ", formats.find_private_key),  # -----BEGIN
    _make_clue("9", r"(?<=ya29)\.", formats.find_vendor_key),  # ya29.
    _make_clue("A", r"(?:[KS]IA|Iza|(?<=\d:A)A)", formats.find_vendor_key),  # AKIA, AIza, 123:AA
    _make_clue("J", "(?<=eyJ)", formats.find_json_web_token),  # eyJ
    _make_clue("/", "(?<=:/)/", formats.find_url_credential),  # https://
    _make_clue("?", r"[\w.-]{1,64}=", formats.find_query_secrets),  # ?sig=
    _make_clue("login(", "", formats.find_login_password),
    _make_clue("getConnection(", "", formats.find_login_password),
    _make_clue("bearer", "", formats.find_http_credential),
    _make_clue("fied by", "", formats.find_sql_password),  # identified by
    _make_clue("B", "(?i:earer|asic )", formats.find_http_credential),  # Bearer, Basic
    _make_clue("F", "IED ", formats.find_sql_password),  # IDENTIFIED BY
    # The remaining clues are parts of "password" in Arabic, Chinese, Japanese and Spanish.
    _make_clue("م", "رور", formats.find_non_english_password),
    *(_make_clue(letter, "", formats.find_non_english_password) for letter in "密パñ"),
]

# "key" and "pass" are common words, so on their own they are clues only if a value seems to follow.
# This looks ahead for an operator, as in key = x, or for 16 characters of a long value.
_VALUE_FOLLOWS = r"""(?=s?[\\"'`* \t]{0,64}[:=|>]|[^a-z]{0,4}(?:is )?\w{16})"""
# After a "k", this matches the rest of api_key, "secret key" or "key:", but not keyword or keys().
_REST_OF_KEY = (
    rf"ey(?!word|board|s?\()(?:(?<=[\w?&-]key)|(?<=(?:api|ret|ess|ate) key)|{_VALUE_FOLLOWS})"
)
# After a "k", this matches the rest of key, token or cookie.
_AFTER_K = f"(?i:{_REST_OF_KEY}|(?<=tok)en|(?<=cook)ie)"
# After a "p", this matches the next letters of password, passphrase, passcode, dbpass, "pass:",
# pwd, pin or psk.
_AFTER_P = rf"(?i:ass(?:[_ ]?w|ph|co|(?<=\wpass)\b|{_VALUE_FOLLOWS})|w|in\b|sk\b)"
# These are the clues for secret names, each as a literal and the rest of its pattern. Upper and
# lower case are listed separately, because a literal that ignores case loses the fast search.
_NAME_CLUES = [
    ("k", _AFTER_K),
    ("K", _AFTER_K),
    ("p", _AFTER_P),
    ("P", _AFTER_P),
    ("ecret", ""),  # secret, Secret
    ("credential", ""),
    ("C", "(?i:ret|redential)"),  # SECRET, Credential
    ("auth", r"(?!ors?\b)"),  # auth and authorization, but not author
    ("A", r"(?i:uth(?!ors?\b))"),  # Auth, AUTH
]


@functools.lru_cache(maxsize=64)
def _all_clues(custom_names: tuple[str, ...]) -> list[_Clue]:
    """Return the built-in clues, and clues for the last word of each of the user's secret names."""
    name_clues = _NAME_CLUES.copy()
    for name in custom_names:
        last_word = name.rpartition("_")[2]
        name_clues.append((last_word, ""))
        name_clues.append((last_word[0].upper(), f"(?i:{re.escape(last_word[1:])})"))
    rule = functools.partial(find_named_secrets, custom_names=custom_names)
    return _FORMAT_CLUES + [_make_clue(literal, rest, rule) for literal, rest in name_clues]


def find_secrets(text: str, custom_names: tuple[str, ...]) -> list[TextRange]:
    """Return the ranges of the secrets in `text`, sorted and without overlaps.

    Args:
        text: The text to scan.
        custom_names: The secret names that the user has configured, in snake case.
    """
    ranges: list[TextRange] = []
    if text.isalpha() and text.islower():  # Most short values are one lowercase word.
        return ranges
    for literal, pattern, rule in _all_clues(custom_names):
        if literal not in text:
            continue
        first_match = pattern.search(text, text.find(literal))
        if first_match:
            ranges += _apply_rule(text, pattern.finditer(text, first_match.start()), rule)
    if len(ranges) > 1:
        return merge_ranges(ranges)
    return ranges


def _apply_rule(text: str, matches: Iterator[re.Match[str]], rule: _Rule) -> Iterator[TextRange]:
    """Call `rule` at each match of its clue, and yield the ranges that are not empty."""
    furthest_secret = range(0)
    for match in matches:
        # Without this check, a long secret would be read again for every clue inside it.
        if match.start() in furthest_secret:
            continue
        for start, end in rule(text, match.start()):
            if start < end:
                if end > furthest_secret.stop:
                    furthest_secret = range(start, end)
                yield start, end


def merge_ranges(ranges: list[TextRange]) -> list[TextRange]:
    """Return `ranges` in order, with those that overlap or touch joined into one."""
    joined: list[TextRange] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            previous_start, previous_end = joined[-1]
            joined[-1] = previous_start, max(end, previous_end)
        else:
            joined.append((start, end))
    return joined
