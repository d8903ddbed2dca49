"""Caches the spans of trace files in SQLite, so that a command loads only the apps that it needs.

`Index` answers questions, `indexing` fills the database, and `tables` holds the SQL. `cache`
manages the databases' files, and `fingerprint` notices when a trace file has changed.
"""

from burr_otel.reading.index.file_index import Index, IndexUnavailable

__all__ = ["Index", "IndexUnavailable"]
