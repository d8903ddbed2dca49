"""Joins the pieces of an attribute that was too long for its span.

The plugin sends the full text of such an attribute in numbered pieces, each on a child span that
is called a continuation. Continuations may arrive in any order, and some may be lost or damaged.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from burr_otel import names
from burr_otel.notation.text import piece_checksum

_CHECKSUMMED = names.PIECE_OF, names.PIECE_INDEX, names.PIECE_COUNT, names.PIECE_TEXT


@dataclass
class Pieces:
    """The pieces that have arrived of one attribute of one span."""

    app: tuple[str, str]
    """The partition key and the app id."""
    start: int
    """The start time of the continuation that arrived first, in nanoseconds since 1970."""
    count: int = 0
    """How many pieces were sent, or 0 if no intact piece has arrived."""
    texts: dict[int, str] = field(default_factory=dict)
    """The text of each intact piece, by its index."""
    has_damaged_piece: bool = False
    """True if a piece failed its checksum."""

    def add(self, attributes: dict[str, Any]) -> None:
        """Keep the piece in a continuation's `attributes`, unless it fails its checksum."""
        checksum = piece_checksum(*(str(attributes.get(name)) for name in _CHECKSUMMED))
        if attributes.get(names.PIECE_CHECKSUM) != checksum:
            self.has_damaged_piece = True
            return
        self.count = int(attributes[names.PIECE_COUNT])
        self.texts[int(attributes[names.PIECE_INDEX])] = attributes[names.PIECE_TEXT]

    def join(self) -> str | None:
        """Return the attribute's whole text, or None if a piece is missing."""
        if not self.count or len(self.texts) != self.count:
            return None
        if not all(index in self.texts for index in range(self.count)):
            return None
        return "".join(self.texts[index] for index in range(self.count))
