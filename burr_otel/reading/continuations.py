"""Puts a continued attribute together from its pieces, in whatever order they come."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from burr_otel import names
from burr_otel.notation.text import piece_checksum


@dataclass
class Pieces:
    """What has arrived of one attribute of one span."""

    app: tuple[str, str]
    """The partition key and the app id."""
    start: int
    count: int = 0
    texts: dict[int, str] = field(default_factory=dict)
    has_damaged: bool = False

    def add(self, found: dict[str, Any]) -> None:
        """Take a continuation's attributes, unless they fail their checksum."""
        piece: Any = [found.get(name) for name in _FIELDS]
        if found.get(names.PIECE_CHECKSUM) == piece_checksum(*map(str, piece)):
            self.count, self.texts[int(piece[1])] = int(piece[2]), piece[3]
        else:
            self.has_damaged = True

    def joined(self) -> str | None:
        """The whole text, or None if a piece is missing."""
        if not self.count or self.texts.keys() != set(range(min(self.count, len(self.texts) + 1))):
            return None
        return "".join(self.texts[index] for index in range(self.count))


_FIELDS = names.PIECE_OF, names.PIECE_INDEX, names.PIECE_COUNT, names.PIECE_TEXT
