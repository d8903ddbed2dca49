"""Decides what is a secret, by the built-in rules of `payload.secrets` and by the user's rules.

A value is hidden whole if its name suggests a secret, as `password` does. Any other text is
scrubbed, which means that each secret inside it is replaced by `[REDACTED]`.
"""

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

SCRUB_MARGIN = 2048
"""How far a text is scrubbed past its truncation point, to recognize a secret that spans it."""

_SHORTEST_TEXT_WITH_SECRET = 7
_MAX_CACHED_NAMES = 1024
# A secret this short may occur inside a word by chance, so it is hidden only as a whole word.
_LONGEST_WHOLE_WORD_SECRET = 7


class Redactor:
    """The rules by which one hook finds secrets.

    Args:
        names: The user's secret names, in addition to the built-in ones.
        patterns: The user's regular expressions for secrets inside text.
        allow_paths: JSON pointers, with wildcards, to values that are exempt from these rules.
        functions: The user's `redact` functions. The renderer calls them for every scalar.
    """

    secrets: tuple[str, ...] = ()
    """Known secrets, the longest first. They are hidden wherever a text repeats them."""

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
        """False if no rule looks at pointers, so that callers can skip building them."""
        self.needs_whole_texts = bool(self._patterns or functions)
        """True if the end of a text may decide whether its start is hidden, as by a user's rule."""

    def with_rules_of(self, other: Redactor) -> Redactor:
        """Return a redactor that also has the names, patterns and functions of `other`.

        If this redactor has them all already, the result is `self`.
        """
        names = [name for name in other._names if name not in self._names]
        patterns = [pattern for pattern in other._patterns if pattern not in self._patterns]
        functions = [function for function in other.functions if function not in self.functions]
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

    def with_secrets(self, secrets: Iterable[str]) -> Redactor:
        """Return a redactor with the same rules, whose known secrets are `secrets`."""
        redactor = copy.copy(self)
        redactor.secrets = tuple(sorted(secrets, key=len, reverse=True))
        redactor._clean_names = set()
        if redactor.secrets and len(redactor.secrets[0]) > SCRUB_MARGIN:
            redactor.needs_whole_texts = True
        return redactor

    def with_more_secrets(self, secrets: Iterable[str]) -> Redactor:
        """Return a redactor that knows these secrets too. If none is new, the result is `self`."""
        new_secrets = set(secrets).difference(self.secrets)
        if not new_secrets:
            return self
        return self.with_secrets([*self.secrets, *sorted(new_secrets)])

    def grade(self, name: str) -> Grade:
        """Return how strongly a name suggests that its value is a secret."""
        return grade_of(name[-256:], self._names)

    def is_secret(self, name: str) -> bool:
        """Return whether a value with this name is hidden whole."""
        return self.grade(name) >= Grade.LIKELY

    def is_allowed(self, pointer: str) -> bool:
        """Return whether `pointer` is one of the `allow_paths`, or lies below one."""
        steps = pointer.split("/")
        return any(
            len(steps) >= len(allowed) and all(map(fnmatch.fnmatchcase, steps, allowed))
            for allowed in self._allowed
        )

    def scrub_name(self, name: str) -> str:
        """Return `scrub(name)`. Names without secrets are cached, since the same few recur."""
        if name in self._clean_names:
            return name
        scrubbed = self.scrub(name)
        if scrubbed == name and len(name) < 256 and len(self._clean_names) < _MAX_CACHED_NAMES:
            self._clean_names.add(name)
        return scrubbed

    def is_clean_name(self, name: str) -> bool:
        """Return whether the name itself holds no secret, and so can be exported as it is."""
        return self.scrub_name(name) == name

    def secrets_in(self, text: str) -> list[str]:
        """Return the parts of `text` that the built-in rules and the user's names would hide."""
        return [text[start:end] for start, end in find_secrets(text, self._names)]

    def scrub(self, text: str) -> str:
        """Return the text with a marker in the place of each secret in it."""
        ranges = find_secrets(text, self._names) if len(text) >= _SHORTEST_TEXT_WITH_SECRET else []
        if self.secrets:
            ranges = merge_ranges(ranges + self._find_copies(text))
        if ranges:
            text = _hide_ranges(text, ranges)
        for pattern in self._patterns:
            text = pattern.sub(HIDDEN, text)
        return text

    def scrub_copies(self, text: str) -> str:
        """Return the text with a marker in the place of each of `secrets`, and nothing else."""
        ranges = merge_ranges(self._find_copies(text))
        return _hide_ranges(text, ranges) if ranges else text

    def _find_copies(self, text: str) -> list[tuple[int, int]]:
        """Return the start and the end of each occurrence of a known secret in `text`."""
        ranges = []
        for secret in filter(text.__contains__, self.secrets):
            if len(secret) <= _LONGEST_WHOLE_WORD_SECRET:
                pattern = f"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])"
                ranges += [match.span() for match in re.finditer(pattern, text)]
                continue
            end = 0
            while (start := text.find(secret, end)) >= 0:
                end = start + len(secret)
                ranges.append((start, end))
        return ranges


def _hide_ranges(text: str, ranges: list[tuple[int, int]]) -> str:
    """Replace each range of `text` with a marker. The ranges are sorted and do not overlap."""
    kept, previous_end = [], 0
    for start, end in ranges:
        kept.append(text[previous_end:start])
        previous_end = end
    kept.append(text[previous_end:])
    return HIDDEN.join(kept)


class NoRedactor(Redactor):
    """The redactor for `redact=False`. It finds no secrets, and hides only those it is given."""

    def grade(self, name: str) -> Grade:
        return Grade.NO

    def secrets_in(self, text: str) -> list[str]:
        return []

    def scrub(self, text: str) -> str:
        return self.scrub_copies(text) if self.secrets else text
