"""This module reads the span attributes that hold JSON.

An attribute that is too long for its span is continued: the span keeps a preview, and the whole
text travels in pieces, in extra spans that are called continuations. Any piece may get lost.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from burr_otel import names
from burr_otel.history.gaps import GapCause
from burr_otel.reading.continuations import Pieces
from burr_otel.reading.spans import Span

_decode = json.JSONDecoder().raw_decode


def parse_json(attribute: Any) -> Any:
    """Return the data in a JSON attribute, or None if it is absent or is not valid JSON.

    An attribute that is not a string is returned as it is.
    """
    if type(attribute) is not str:
        return attribute
    try:
        return _decode(attribute)[0]
    except (ValueError, RecursionError):
        return None


def string_list(attribute: Any) -> list[str]:
    """Return the items of an array attribute as strings. Jaeger may return an array as JSON."""
    items = parse_json(attribute)
    return list(map(str, items)) if isinstance(items, list) else []


def whole_text(
    span: Span, pieces: Mapping[str, Pieces] | None, name: str
) -> tuple[Any, GapCause | None]:
    """Return the text of the attribute `name`, and the reason why it is incomplete, or None.

    If a piece of a continued attribute is missing or damaged, the text is the span's own preview.

    Args:
        span: The span that has the attribute.
        pieces: The pieces that have arrived in the span's continuations, by attribute name.
        name: The attribute's name.
    """
    own_text = span.attributes.get(name)
    received = pieces.get(name) if pieces else None
    if received is None:
        was_continued = name in string_list(span.attributes.get(names.CONTINUED))
        return own_text, GapCause.LOST_CONTINUATION if was_continued else None
    joined = received.join()
    if joined is not None:
        return joined, None
    return own_text, GapCause.DAMAGED if received.has_damaged_piece else GapCause.LOST_CONTINUATION
