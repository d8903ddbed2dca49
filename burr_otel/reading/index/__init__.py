"""An index of trace files in the user's cache, so that a question reads only what it needs."""

from burr_otel.reading.index.file_index import Index, Unavailable

__all__ = ["Index", "Unavailable"]
