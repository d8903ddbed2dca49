"""Formats that people may have in hand and that are not read, each with what to do."""

from __future__ import annotations

import re
from typing import Any

from burr_otel.reading.errors import ForeignFormat

START_BYTES = 512

_EXPORT_AS_JSON = "Export OTLP JSON, as configure() and a Collector's file exporter do."
_UNPACK = "Unpack it first; of compressed files, only gzip is read."
_UNCOMPRESSED = "Set `format: json` and no `compression` in its file exporter."

# By a pattern of its first bytes: what it is, what to do, and whether it may hold spans.
_STARTS = {
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it first, with `zstd -d`.", True),
    rb".{4}\x28\xb5\x2f\xfd": ("a Collector's export in zstd frames", _UNCOMPRESSED, True),
    rb"PK\x03\x04": ("a zip archive", _UNPACK, True),
    rb"BZh\d": ("compressed with bzip2", _UNPACK, True),
    rb"\xfd7zXZ": ("compressed with xz", _UNPACK, True),
    rb".{257}ustar": ("a tar archive", "Unpack it, and pass the folder.", True),
    rb"\xff\xfe|\xfe\xff|[{\[]\0|\0[{\[]": ("text in UTF-16", "Save it as UTF-8.", True),
    rb"\0.{3}\n.{1,4}[\n\x12\x1a]": ("a Collector's export in protobuf", _UNCOMPRESSED, True),
    rb"\n[\x80-\xff].{1,3}[\n\x12\x1a]": ("OTLP in protobuf", _EXPORT_AS_JSON, True),
    rb"PAR1": ("a Parquet file", "Download the trace as JSON from Tempo or Grafana.", False),
    rb"SQLite format 3": ("a SQLite database", "If it holds checkpoints, pass it as --db.", False),
    rb"(?i:\s*<(!doctype|html))": ("an HTML page", "Download the trace as JSON.", False),
}

# By the keys of one of its JSON objects.
_SHAPES = {
    ("traceId", "id"): ("Zipkin's JSON", "Send it through a Collector to a file exporter."),
    ("context", "start_time"): ("the output of the SDK's console exporter", _EXPORT_AS_JSON),
    ("resource_spans",): ("OTLP with names in snake case", "Write it with protobuf's JSON names."),
    ("type", "action", "sequence_id"): (
        "a log of Apache Burr's tracker",
        "Add OTelHook to the app, and read the file that configure() writes.",
    ),
}


def refuse_start(start: bytes) -> None:
    """Raise ForeignFormat if a file that begins like this is of a known kind."""
    for pattern, described in _STARTS.items():
        if re.match(pattern, start, re.DOTALL):
            raise ForeignFormat(*described)


def refuse_json(value: dict[str, Any]) -> None:
    """Raise ForeignFormat if this is of a known kind."""
    for keys, described in _SHAPES.items():
        if all(key in value for key in keys):
            raise ForeignFormat(*described)
