"""Recognizes formats that users may pass but that we cannot read, and says what to do instead."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from burr_otel.reading.errors import UnsupportedFormat

HEADER_BYTES = 512
"""How much of a file's start `check_header` needs."""


class _Format(NamedTuple):
    """The arguments of the `UnsupportedFormat` error for one format."""

    description: str
    advice: str
    may_hold_spans: bool = True


_EXPORT_AS_JSON = "Export OTLP JSON, as configure() and a Collector's file exporter do."
_UNPACK = "Unpack it first. The only compression that can be read is gzip."
_FIX_COLLECTOR = "Set `format: json` and no `compression` in its file exporter."

# Each key is a regular expression for the first bytes of a file.
_FORMATS_BY_HEADER = {
    rb"\x28\xb5\x2f\xfd": _Format("compressed with zstd", "Unpack it first, with `zstd -d`."),
    rb".{4}\x28\xb5\x2f\xfd": _Format("a Collector's export in zstd frames", _FIX_COLLECTOR),
    rb"PK\x03\x04": _Format("a zip archive", _UNPACK),
    rb"BZh\d": _Format("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ": _Format("compressed with xz", _UNPACK),
    rb".{257}ustar": _Format("a tar archive", "Unpack it, and pass the folder."),
    rb"\xff\xfe|\xfe\xff|[{\[]\0|\0[{\[]": _Format("text in UTF-16", "Save it as UTF-8."),
    rb"\0.{3}\n.{1,4}[\n\x12\x1a]": _Format("a Collector's export in protobuf", _FIX_COLLECTOR),
    rb"\n[\x80-\xff].{1,3}[\n\x12\x1a]": _Format("OTLP in protobuf", _EXPORT_AS_JSON),
    rb"PAR1": _Format(
        "a Parquet file", "Download the trace as JSON from Tempo or Grafana.", may_hold_spans=False
    ),
    rb"SQLite format 3": _Format(
        "a SQLite database", "If it holds checkpoints, pass it as --db.", may_hold_spans=False
    ),
    rb"(?i:\s*<(!doctype|html))": _Format(
        "an HTML page", "Download the trace as JSON.", may_hold_spans=False
    ),
}

# Each key lists the keys that a JSON object of that format always has.
_FORMATS_BY_JSON_KEYS = {
    ("traceId", "id"): _Format("Zipkin's JSON", "Send it through a Collector to a file exporter."),
    ("context", "start_time"): _Format("the output of the SDK's console exporter", _EXPORT_AS_JSON),
    ("resource_spans",): _Format(
        "OTLP with names in snake case", "Write it with protobuf's JSON names."
    ),
    ("type", "action", "sequence_id"): _Format(
        "a log of Apache Burr's tracker",
        "Add OTelHook to the app, and read the file that configure() writes.",
    ),
}


def check_header(header: bytes) -> None:
    """Raise UnsupportedFormat if a file's first bytes are those of a format listed here."""
    for pattern, file_format in _FORMATS_BY_HEADER.items():
        if re.match(pattern, header, re.DOTALL):
            raise UnsupportedFormat(*file_format)


def check_json_keys(json_object: dict[str, Any]) -> None:
    """Raise UnsupportedFormat if `json_object` has the keys of a format listed here."""
    for keys, file_format in _FORMATS_BY_JSON_KEYS.items():
        if all(key in json_object for key in keys):
            raise UnsupportedFormat(*file_format)
