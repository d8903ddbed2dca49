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
from examples.reference.fleet import Fleet, run_fleet
from examples.reference.measure import bytes_written, states
from tests.fleet import async_store, finish


def _kind(span):
    if span.name == "burr.continuation":
        return "continuations"
    is_run, is_step = ("burr.method" in span.attributes), ("burr.action" in span.attributes)
    return "runs" if is_run else "steps" if is_step else "blocks"


def _spans_of_fleet(database, hook_options):
    with async_store(database) as store:
        return spans_of(lambda: finish(run_fleet(store, [OTelHook(**hook_options)])))


def fleet():
    """The reference fleet as OTLP"""
    for label, options in (("default", {}), ("max_step_bytes=0", {"max_step_bytes": 0})):
        with tempfile.TemporaryDirectory() as folder:
            database = f"{folder}/fleet.db"
            spans = _spans_of_fleet(database, options)
            with SQLitePersister(database, compact=True) as store:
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


class TimedFleet(Fleet):
    """A fleet that notes the processor time of each request, in all of this process's threads.

    That leaves out the mock model, and the waits for the disk and for retries.
    """

    def __init__(self, store):
        super().__init__(store, [OTelHook()])
        self.seconds = []

    async def request(self, app_id, inputs, **options):
        start = time.process_time()
        app = await super().request(app_id, inputs, **options)
        self.seconds.append(time.process_time() - start)
        return app


def reference_requests(conversations=41):
    """Return the mean time of a request and the size of the database, for one fleet."""
    with tempfile.TemporaryDirectory() as folder:
        database = f"{folder}/fleet.db"
        with async_store(database) as store:
            timed = TimedFleet(store)
            for number in range(conversations):
                finish(timed.play_conversation(number))
        return {"ms": statistics.mean(timed.seconds) * 1000, "MB": os.path.getsize(database) / 1e6}


def reference():
    """The reference agent, traced and with compact checkpoints in SQLite"""
    rounds = [reference_requests() for _ in range(4)][1:]
    report("processor time of a request", statistics.median(r["ms"] for r in rounds), "ms")
    report("41 conversations on disk", rounds[0]["MB"], "MB")
