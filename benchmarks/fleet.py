"""What the reference fleet exports, beside what its steps wrote."""

import os
import statistics
import tempfile
import time
from collections import Counter

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from benchmarks.harness import report, spans_of
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from burr_otel.payload.redact.settings import DEFAULT_MAX_BYTES
from examples.reference import agent
from examples.reference.fleet import RETRY_WAIT, Fleet, run_fleet
from examples.reference.measure import bytes_written, states
from examples.reference.model import scripted_client
from examples.reference.tools import Index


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
        assert max(sizes) <= DEFAULT_MAX_BYTES, "a span is over its budget"
        report(f"{label}: the largest span", max(sizes), "bytes")
        report(f"{label}: written by the steps", written / 1e6, "MB")
        report(f"{label}: spans over written", sum(sizes) / written, "x")


def reference_requests(conversations=41):
    """Figures for one fleet. Processor time leaves out the waits for the disk and for retries."""
    with tempfile.TemporaryDirectory() as folder, scripted_client() as client:
        graph, times = agent.graph(client, Index(0), RETRY_WAIT), []
        with SQLitePersister(path := f"{folder}/db", compact=True) as store:
            store.initialize()
            players = Fleet(graph, store, [OTelHook()], 0)
            serve = players.request

            def request(*arguments, **fork):
                start = time.thread_time()
                app = serve(*arguments, **fork)
                times.append(time.thread_time() - start)
                return app

            players.request = request
            for number in range(conversations):
                players.conversation(number)
        return {"ms": statistics.mean(times) * 1000, "MB": os.path.getsize(path) / 1e6}


def reference():
    """The reference agent, traced and with compact checkpoints in SQLite"""
    rounds = [reference_requests() for _ in range(4)][1:]
    report("processor time of a request", statistics.median(r["ms"] for r in rounds), "ms")
    report("41 conversations on disk", rounds[0]["MB"], "MB")
