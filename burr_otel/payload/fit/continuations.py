"""Splits a text that does not fit on its span among child spans."""

from __future__ import annotations

from burr_otel import names
from burr_otel.notation.text import piece_checksum
from burr_otel.payload.fit.budget import Attributes, weigh

_LONGEST_CHARACTER = 4  # bytes
_SPAN_OVERHEAD = 128  # its name, ids and times


class Splitter:
    """Makes the attributes of continuations, until their allowance of bytes is spent."""

    def __init__(self, identity: Attributes, budget: int, limit: int, allowance: int) -> None:
        self._identity, self._allowance = identity, allowance
        self._overhead = weigh(self._piece(names.EDITS, 0, 0, "")) + _SPAN_OVERHEAD
        self._piece_size = min(budget - self._overhead, limit)
        self.pieces: list[Attributes] = []

    @property
    def room(self) -> int:
        """How long the next text may be."""
        whole, rest = divmod(max(self._allowance, 0), self._piece_size + self._overhead)
        return whole * (self._piece_size - _LONGEST_CHARACTER) + max(rest - self._overhead, 0)

    def add(self, attribute: str, text: str) -> None:
        """Split between characters, so that each piece is text."""
        data, at, texts = text.encode(), 0, []
        while at < len(data):
            texts.append(data[at : at + self._piece_size].decode(errors="ignore"))
            at += len(texts[-1].encode())
        self.pieces += [self._piece(attribute, n, len(texts), one) for n, one in enumerate(texts)]
        self._allowance -= len(data) + len(texts) * self._overhead

    def _piece(self, attribute: str, index: int, count: int, text: str) -> Attributes:
        return self._identity | {
            names.PIECE_OF: attribute,
            names.PIECE_INDEX: index,
            names.PIECE_COUNT: count,
            names.PIECE_CHECKSUM: piece_checksum(attribute, index, count, text),
            names.PIECE_TEXT: text,
        }
