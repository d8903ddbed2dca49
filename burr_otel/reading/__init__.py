"""Reads exported spans back, from files or from Jaeger."""

from burr_otel.reading.errors import TraceError
from burr_otel.reading.files import read_file, read_files
from burr_otel.reading.jaeger import read_jaeger
from burr_otel.reading.otlp import Spans

__all__ = ["Spans", "TraceError", "read_file", "read_files", "read_jaeger"]
