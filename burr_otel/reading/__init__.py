"""Reads exported spans back, from trace files or from a Jaeger server.

A file goes through these modules in turn:

- `paths` finds the files that the user means.
- `batches` opens a file, and `documents` splits it into JSON values.
- `formats` converts each value to OTLP. To support another format, start there.
- `spans` reduces each span to what the commands need, and collects the spans in a `Spans`.

`files` reads whole files into memory. `index` caches the spans in SQLite, so that a command loads
only the apps that it is asked about. `jaeger` fetches spans from a server, for either of them.
"""

from burr_otel.reading.errors import TraceError
from burr_otel.reading.files import read_file, read_files
from burr_otel.reading.jaeger import read_jaeger
from burr_otel.reading.spans import Spans

__all__ = ["Spans", "TraceError", "read_file", "read_files", "read_jaeger"]
