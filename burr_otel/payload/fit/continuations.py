"""Splits a text that is too long for its span into pieces, each for one child span.

Such a child span is called a continuation. A reader joins the pieces to get the text back.
"""

from __future__ import annotations

from burr_otel import names
from burr_otel.notation.text import piece_checksum
from burr_otel.payload.fit.budget import Attributes, otlp_size

_MAX_CHARACTER_BYTES = 4
_SPAN_OVERHEAD = 128  # A span's name, ids and times take about this many bytes.


class Splitter:
    """Makes the attributes of one span's continuations, and collects them in `pieces`.

    Args:
        app_attributes: The attributes that identify the app, which each continuation repeats.
        max_span_bytes: The bytes that one continuation may take.
        limit: The bytes that one attribute may take.
        total_bytes: The bytes that all the continuations may take together.
    """

    def __init__(
        self, app_attributes: Attributes, max_span_bytes: int, limit: int, total_bytes: int
    ) -> None:
        self._app_attributes = app_attributes
        self._bytes_left = total_bytes
        self._overhead = otlp_size(self._piece(names.EDITS, 0, 0, "")) + _SPAN_OVERHEAD
        self._piece_size = min(max_span_bytes - self._overhead, limit)
        self.pieces: list[Attributes] = []

    @property
    def room(self) -> int:
        """The bytes that the next text may take."""
        full_pieces, rest = divmod(max(self._bytes_left, 0), self._piece_size + self._overhead)
        # A piece ends between characters, so it may be a few bytes short.
        bytes_in_full_pieces = full_pieces * (self._piece_size - _MAX_CHARACTER_BYTES)
        return bytes_in_full_pieces + max(rest - self._overhead, 0)

    def add(self, attribute: str, text: str) -> None:
        """Add the pieces of `text`, which is the full value of the span's `attribute`."""
        data = text.encode()
        chunks, start = [], 0
        while start < len(data):
            # A character that the slice cuts in two is ignored here, and starts the next chunk.
            chunk = data[start : start + self._piece_size].decode(errors="ignore")
            chunks.append(chunk)
            start += len(chunk.encode())
        for index, chunk in enumerate(chunks):
            self.pieces.append(self._piece(attribute, index, len(chunks), chunk))
        self._bytes_left -= len(data) + len(chunks) * self._overhead

    def _piece(self, attribute: str, index: int, count: int, text: str) -> Attributes:
        return self._app_attributes | {
            names.PIECE_OF: attribute,
            names.PIECE_INDEX: index,
            names.PIECE_COUNT: count,
            names.PIECE_CHECKSUM: piece_checksum(attribute, index, count, text),
            names.PIECE_TEXT: text,
        }
