"""Which names hold secrets, and what secrets look like inside text."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable
from typing import Any

from burr_otel.notation.markers import HIDDEN

RedactFunction = Callable[[str, Any], Any]
"""Gets a JSON pointer and the scalar there, and returns what to export in its place."""

_ANYWHERE = (
    "[a-z]*(?:pass_?words?|passwd|passphrases?|secrets?|api_?keys?)|private_?keys?|secretkey|"
    "(?:access|signing|encryption|subscription|license|master|account)_?keys?"
)
# `access_token` is a secret. `token_count` and `max_tokens` are not.
_AT_THE_END = (
    "(?:access|refresh|auth|api|id|session|bearer)?token|(?:access|refresh|auth|api)_tokens|"
    "authorization(?:_header)?|auth|bearer|jwt|pwd|cookies?|credentials?|connection_string|dsn"
)
_SECRET_NAME = re.compile(f"(?:^|_)(?:(?:{_ANYWHERE})(?:_|$)|(?:{_AT_THE_END})$)")

_ASSIGNMENT_CLUES = ("pass", "pwd", "secret", "key", "token", "authorization", "cookie")
_HEADER_NAME = "(?:authorization|cookie)"
_NAME = (
    "(?:password|passwd|pwd|passphrase|secret|token|authorization|cookie|"
    "(?:api|secret|private|access|account)[_-]?key)"
)
_QUOTED = r"""[\[(]?b?(?:\\?"[^"\n]*"?|'[^'\n]*'?)"""
# SIGN is `:` or `=`. A header's value runs to the end of its line.
_ASSIGNMENT = (
    rf"""(?i)(?P<keep>(?:(?P<header>{_HEADER_NAME})|{_NAME})\\?["']?\s{{0,4}}SIGN\s{{0,4}})(?!=)"""
    rf"""(?:{_QUOTED}|(?(header)[^\n"']+|(?:bearer )?[^\s,;&)}}"']+))"""
)
# A pattern runs only if the text has the character that it needs and, in lower case, one of its
# clues: such searches are far quicker than a pattern. The group `keep`, if any, stays.
_FORMATS: list[tuple[str, tuple[str, ...], re.Pattern[str]]] = [
    (needs, clues, re.compile(pattern))
    for needs, clues, pattern in [
        (
            "-",
            ("-----begin",),
            r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z)",
        ),
        (
            "",
            ("bearer",),
            r"(?i)(?P<keep>\bbearer\s+)(?:(?=[a-z]*[\d._~+/=-]\w)[\w.~+/=-]{6,}|\w{20,})",
        ),
        (
            "B",
            ("basic ",),
            r"(?P<keep>\bBasic )(?=[A-Za-z]*[\d+/=]|(?:[a-z]*[A-Z]){3})[A-Za-z0-9+/=]{12,}",
        ),
        ("@", ("://",), r"(?P<keep>://[^\s:/@]{0,256}:)[^\s/]{1,256}(?=@)"),
        (
            "-",
            ("sk-", "xox", "glpat-"),
            r"(?<![A-Za-z0-9])(?:sk-[\w-]{16,}|xox[a-z]-[\w-]{10,}|glpat-[\w-]{16,})",
        ),
        (
            "_",
            ("_",),
            r"(?<![A-Za-z0-9])(?:[sr]k_(?:live|test)_\w{10,}|"
            r"(?:gsk|github_pat)_\w{20,}|(?:gh[pousr]|hf)_[A-Za-z0-9]{20,})",
        ),
        ("A", ("akia", "asia", "aiza"), r"\b(?:A[KS]IA[0-9A-Z]{16}|AIza[\w-]{30,})"),
        ("J", ("eyj",), r"(?<![\w-])eyJ[\w-]{8,}\.[\w-]{4,}(?:\.[\w-]*)?"),
        ("'", _ASSIGNMENT_CLUES, rf"(?i)(?P<keep>\(b?'[\w-]{{0,40}}{_NAME}', ){_QUOTED}"),
        (":", _ASSIGNMENT_CLUES, _ASSIGNMENT.replace("SIGN", ":")),
        ("=", _ASSIGNMENT_CLUES, _ASSIGNMENT.replace("SIGN", "=")),
    ]
]
_SHORTEST_SECRET_TEXT = 7
_NAMES_REMEMBERED = 1024


def _words(name: str) -> str:
    """`X-Api-Key`, `apiKey` and `APIKey` all become `api_key`, or end with it."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    return re.sub(r"[\W\d_]+", "_", spaced.lower()).strip("_")


@functools.lru_cache(maxsize=4096)
def _is_secret(name: str, extra: tuple[str, ...]) -> bool:
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) or any(f"_{more}_" in f"_{words}_" for more in extra)


def _hide(found: re.Match[str]) -> str:
    return (found.groupdict().get("keep") or "") + HIDDEN


class Redactor:
    def __init__(
        self,
        names: Iterable[str] = (),
        patterns: Iterable[re.Pattern[str]] = (),
        allow_paths: Iterable[str] = (),
        function: RedactFunction | None = None,
    ) -> None:
        self._names = tuple(map(_words, names))
        self._patterns = list(patterns)
        self._allowed = [path.split("/") for path in allow_paths]
        self._clean_names: set[str] = set()
        self.function = function
        self.needs_paths = bool(self._allowed or function)
        # The user's rules may decide on the start of a text by what its end says.
        self.needs_whole_texts = bool(self._patterns or function)

    def is_secret(self, name: str) -> bool:
        return _is_secret(name[-256:], self._names)

    def is_allowed(self, pointer: str) -> bool:
        parts = pointer.split("/")
        return any(
            len(parts) >= len(allowed) and all(map(fnmatch.fnmatchcase, parts, allowed))
            for allowed in self._allowed
        )

    def scrub_name(self, name: str) -> str:
        """As `scrub`, remembering the names that were clean, since the same few keep coming."""
        if name in self._clean_names:
            return name
        scrubbed = self.scrub(name)
        if scrubbed == name and len(name) < 256 and len(self._clean_names) < _NAMES_REMEMBERED:
            self._clean_names.add(name)
        return scrubbed

    def scrub(self, text: str) -> str:
        if len(text) >= _SHORTEST_SECRET_TEXT:
            lowered = text.lower()
            for needs, clues, pattern in _FORMATS:
                for clue in clues if needs in text else ():
                    if clue in lowered:
                        text = pattern.sub(_hide, text)
                        break
        for pattern in self._patterns:
            text = pattern.sub(HIDDEN, text)
        return text


class NoRedactor(Redactor):
    def is_secret(self, name: str) -> bool:
        return False

    def scrub(self, text: str) -> str:
        return text
