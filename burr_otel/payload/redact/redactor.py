"""What to hide, by our rules and the user's."""

from __future__ import annotations

import copy
import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import Any

from burr_otel.notation.markers import HIDDEN
from burr_otel.payload.secrets.names import Grade, grade_of, to_snake_case
from burr_otel.payload.secrets.scan import find_secrets, merge_ranges

RedactFunction = Callable[[str, Any], Any]
"""Gets a JSON pointer and the scalar there, and returns what to export in its place."""

_SHORTEST_SECRET_TEXT = 7
_NAMES_REMEMBERED = 1024
_LONGEST_SECRET_IN_A_WORD = 7
SCRUB_MARGIN = 2048
"""How far past a cut a text is read, so that a secret that straddles the cut is recognized."""


class Redactor:
    secrets: tuple[str, ...] = ()
    """Values that are hidden wherever they are repeated, the longest first."""

    def __init__(
        self,
        names: Iterable[str] = (),
        patterns: Iterable[re.Pattern[str]] = (),
        allow_paths: Iterable[str] = (),
        *functions: RedactFunction,
    ) -> None:
        self._names = tuple(map(to_snake_case, names))
        self._patterns = list(patterns)
        self._allowed = [path.split("/") for path in allow_paths]
        self._clean_names: set[str] = set()
        self.functions = functions
        self.needs_paths = bool(self._allowed or functions)
        # The user's rules may decide on the start of a text by what its end says.
        self.needs_whole_texts = bool(self._patterns or functions)

    def with_rules_of(self, other: Redactor) -> Redactor:
        """One with the other's names, patterns and function too. Itself, if it has them all."""
        names = [name for name in other._names if name not in self._names]
        patterns = [pattern for pattern in other._patterns if pattern not in self._patterns]
        functions = [one for one in other.functions if one not in self.functions]
        if not (names or patterns or functions):
            return self
        # A path that only one of the two allows would escape the other's rules.
        allowed = ["/".join(path) for path in self._allowed if path in other._allowed]
        return Redactor(
            [*self._names, *names], self._patterns + patterns, allowed, *self.functions, *functions
        )

    def as_data(self) -> dict[str, list[Any]]:
        """Return the rules as JSON data. A user's function cannot be part of that."""
        return {
            "names": list(self._names),
            "patterns": [[pattern.pattern, int(pattern.flags)] for pattern in self._patterns],
            "allow_paths": ["/".join(path) for path in self._allowed],
        }

    def knowing(self, secrets: Iterable[str]) -> Redactor:
        """Return a redactor with the same rules that also hides these values."""
        twin = copy.copy(self)
        twin.secrets, twin._clean_names = tuple(sorted(secrets, key=len, reverse=True)), set()
        twin.needs_whole_texts |= any(len(secret) > SCRUB_MARGIN for secret in twin.secrets[:1])
        return twin

    def grade(self, name: str) -> Grade:
        return grade_of(name[-256:], self._names)

    def is_secret(self, name: str) -> bool:
        return self.grade(name) >= Grade.LIKELY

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

    def secrets_in(self, text: str) -> list[str]:
        """The parts of a text that our rules hide."""
        return [text[start:end] for start, end in find_secrets(text, self._names)]

    def scrub(self, text: str) -> str:
        """Return the text with a marker in the place of each secret in it."""
        places = find_secrets(text, self._names) if len(text) >= _SHORTEST_SECRET_TEXT else []
        if self.secrets:
            places = merge_ranges(places + self._copies_in(text))
        if places:
            text = _hidden_at(text, places)
        for pattern in self._patterns:
            text = pattern.sub(HIDDEN, text)
        return text

    def scrub_copies(self, text: str) -> str:
        """Return the text with a marker in the place of each of `secrets`, and nothing else."""
        places = merge_ranges(self._copies_in(text))
        return _hidden_at(text, places) if places else text

    def _copies_in(self, text: str) -> list[tuple[int, int]]:
        places = []
        for secret in filter(text.__contains__, self.secrets):
            pattern = re.escape(secret)
            if len(secret) <= _LONGEST_SECRET_IN_A_WORD:  # It may be inside a word by chance.
                pattern = f"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"
            places += [found.span() for found in re.finditer(pattern, text)]
        return places


def _hidden_at(text: str, places: list[tuple[int, int]]) -> str:
    starts, ends = zip(*places, strict=True)
    kept = zip((0, *ends), (*starts, None), strict=True)
    return HIDDEN.join(text[start:end] for start, end in kept)


class NoRedactor(Redactor):
    def grade(self, name: str) -> Grade:
        return Grade.NO

    def secrets_in(self, text: str) -> list[str]:
        return []

    def scrub(self, text: str) -> str:
        return text
