"""Reads exported spans back, from files or from Jaeger."""

from burr_otel.reading.files import read_file, read_files
from burr_otel.reading.jaeger import read_jaeger
from burr_otel.reading.otlp import Spans, TraceError

__all__ = ["Spans", "TraceError", "read_file", "read_files", "read_jaeger"]
