"""Converts every supported JSON format of traces to OTLP, which is all that later code sees.

To support another format, add a module like `tempo.py` and list its converter in `_CONVERTERS`.
A converter gets one JSON object. It returns the entries of OTLP's `resourceSpans`, or None if the
object is not in its format. It need not check its input: a KeyError, a TypeError or the like is
reported to the user as a damaged line.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from burr_otel.reading.formats import jaeger, otlp, tempo, unsupported
from burr_otel.reading.formats.otlp import Resource

__all__ = ["Resource", "convert_to_otlp"]

# The first converter that does not return None is used.
_CONVERTERS: list[Callable[[dict[str, Any]], list[Resource] | None]] = [
    otlp.convert,
    tempo.convert,
    jaeger.convert,
]


def convert_to_otlp(document: Any) -> Iterator[Resource]:
    """Yield the OTLP resources in `document`, with all trace ids and span ids in hex.

    Args:
        document: A JSON object in a supported format, or a list of them. It is changed in place.

    Raises:
        UnsupportedFormat: An object is in a format that we recognize but cannot read.
        ValueError: An object is in an unknown format.
    """
    objects = document if isinstance(document, list) else [document]
    for json_object in objects:
        for resource in _convert_object(json_object):
            otlp.normalize_ids(resource)
            yield resource


def _convert_object(json_object: dict[str, Any]) -> list[Resource]:
    for convert in _CONVERTERS:
        resources = convert(json_object)
        if resources is not None:
            return resources
    unsupported.check_json_keys(json_object)
    raise ValueError("it has no 'resourceSpans'")
