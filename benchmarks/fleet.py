"""What the reference fleet exports, beside what its steps wrote."""

import tempfile
from collections import Counter

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from benchmarks.harness import report, spans_of
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from examples.reference.fleet import run_fleet
from examples.reference.measure import bytes_written, states


def _kind(span):
    if span.name == "burr.continuation":
        return "continuations"
    is_run, is_step = ("burr.method" in span.attributes), ("burr.action" in span.attributes)
    return "runs" if is_run else "steps" if is_step else "blocks"


def fleet():
    """The reference fleet as OTLP"""
    for label, options in (("default", {}), ("max_step_bytes=0", {"max_step_bytes": 0})):
        with (
            tempfile.TemporaryDirectory() as folder,
            SQLitePersister(f"{folder}/fleet.db", compact=True) as store,
        ):
            store.initialize()
            spans = spans_of(lambda: run_fleet(store, [OTelHook(**options)]))  # noqa: B023
            written = bytes_written(states(store))
        sizes = [s.ByteSize() for s in encode_spans(spans).resource_spans[0].scope_spans[0].spans]
        counts, totals = Counter(map(_kind, spans)), Counter()
        for span, size in zip(spans, sizes, strict=True):
            totals[_kind(span)] += size
        for kind, count in counts.items():
            report(f"{label}: {count:,} {kind}", totals[kind] / 1e6, "MB")
        report(f"{label}: the largest span", max(sizes), "bytes", at_most=7168)
        report(f"{label}: written by the steps", written / 1e6, "MB")
        report(f"{label}: spans over written", sum(sizes) / written, "x")
