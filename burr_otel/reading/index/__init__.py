"""Caches spans in SQLite, so that a command loads only the apps that it needs.

`Index` answers questions, and its subclasses keep it up to date with trace files or with Jaeger.
`indexing` fills the database, and `tables` holds the SQL. `cache` manages the databases' files,
and `fingerprint` notices when a trace file has changed.
"""

from burr_otel.reading.index.base import Index, IndexUnavailable
from burr_otel.reading.index.file_index import FileIndex
from burr_otel.reading.index.jaeger_index import JaegerIndex

__all__ = ["FileIndex", "Index", "IndexUnavailable", "JaegerIndex"]
