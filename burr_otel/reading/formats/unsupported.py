"""Recognizes files that users may pass but that we cannot read, and says what to do instead.

A format is listed here only if it needs advice of its own, or to tell that it may hold spans.
"""

from __future__ import annotations

import re
from typing import Any

from burr_otel.reading.errors import UnsupportedFormat

HEADER_BYTES = 4096
"""How much of a file's start `check_header` needs."""

_EXPORT_AS_JSON = (
    "Export OTLP JSON, with configure() or with a Collector's file exporter that has "
    "`format: json` and no `compression`."
)
_OTHER_SPANS = "in another format of spans than OTLP JSON", _EXPORT_AS_JSON

# Each key is a regular expression for a file's start. Each value has the error's arguments.
_FORMATS_BY_HEADER: dict[bytes, tuple[Any, ...]] = {
    rb"\x28\xb5\x2f\xfd|PK\x03\x04|BZh\d|\xfd7zXZ|.{257}ustar": (
        "an archive, or compressed with something other than gzip",
        "Unpack it first.",
    ),
    rb".{4}\x28\xb5\x2f\xfd": ("a Collector's export in zstd frames", _EXPORT_AS_JSON),
    rb"\xff\xfe|\xfe\xff|[{\[]\0|\0[{\[]": ("text in UTF-16", "Save it as UTF-8."),
    rb"(\0.{3}\n.|\n[\x80-\xff].).{0,3}[\n\x12\x1a]": ("OTLP in protobuf", _EXPORT_AS_JSON),
    # Node's console exporter prints JavaScript objects, whose keys have no quotes.
    rb"\{\s+\w+: .*\btraceId: ": _OTHER_SPANS,
    rb"SQLite format 3": ("a SQLite database", "If it holds checkpoints, pass it as --db.", False),
    rb"(?i:\s*<(!doctype|html))": ("an HTML page", "Download the trace as JSON.", False),
}

_KEYS_OF_OTHER_SPANS = {"traceId", "id"}, {"context", "start_time"}, {"resource_spans"}
_KEYS_OF_TRACKER_LOG = {"type", "action", "sequence_id"}


def check_header(header: bytes) -> None:
    """Raise UnsupportedFormat if a file's first bytes are those of a format listed here."""
    for pattern, arguments in _FORMATS_BY_HEADER.items():
        if re.match(pattern, header, re.DOTALL):
            raise UnsupportedFormat(*arguments)


def check_json_keys(json_object: dict[str, Any]) -> None:
    """Raise UnsupportedFormat if `json_object` is a span or a step in a format of its own."""
    keys = set(json_object)
    if keys >= _KEYS_OF_TRACKER_LOG:
        raise UnsupportedFormat(
            "a log of Apache Burr's tracker",
            "Add OTelHook to the app, and read the file that configure() writes.",
        )
    if any(keys >= required_keys for required_keys in _KEYS_OF_OTHER_SPANS):
        raise UnsupportedFormat(*_OTHER_SPANS)
