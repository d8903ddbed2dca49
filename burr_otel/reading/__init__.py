"""Reads exported spans back, from a file or from Jaeger."""

from burr_otel.reading.files import read_file
from burr_otel.reading.jaeger import read_jaeger
from burr_otel.reading.otlp import Spans, TraceError

__all__ = ["Spans", "TraceError", "read_file", "read_jaeger"]
