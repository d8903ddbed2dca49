"""Matches the long ids that spans truncate with the whole ids that a database or a user gives."""

from __future__ import annotations

import re
from collections.abc import Iterable

from burr_otel.notation.text import checksum, escaped
from burr_otel.reading.spans import AppKey

# The length to which an id is truncated depends on the hook's `max_bytes`, so it is not known here.
_TRUNCATED_ID = re.compile(r"(?P<start>.*)…(?P<checksum>[0-9a-f]{8})", re.DOTALL)


class FullIds:
    """Gives each id one spelling, which is its whole text if that is among `known_ids`."""

    def __init__(self, known_ids: Iterable[str]) -> None:
        self._spellings: dict[str, str] = {}
        self._ids_by_checksum: dict[str, list[str]] = {}
        for text in known_ids:
            if escaped(text) not in self._spellings and not _TRUNCATED_ID.fullmatch(text):
                self._spellings[escaped(text)] = text
                self._ids_by_checksum.setdefault(checksum([text]), []).append(text)

    def of(self, text: str) -> str:
        """Return the one spelling of the id that `text` stands for."""
        if text not in self._spellings:
            self._spellings[text] = self._find(text)
        return self._spellings[text]

    def of_app(self, app: AppKey) -> AppKey:
        """Return the one spelling of a partition key and an app id."""
        return self.of(app[0]), self.of(app[1])

    def _find(self, text: str) -> str:
        truncated = _TRUNCATED_ID.fullmatch(text)
        if truncated is None:
            return text
        for known_id in self._ids_by_checksum.get(truncated["checksum"], ()):
            if escaped(known_id).startswith(truncated["start"]):
                return known_id
        return text
