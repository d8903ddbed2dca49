"""Timing in alternating rounds, and the tracer provider that all contestants share."""

import statistics
import time

from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

ROUNDS = 15


class Discard(SpanProcessor):
    """Drops spans, unless a benchmark has asked to see them or to send them on."""

    kept = forward_to = None
    forwarded = 0

    def on_end(self, span):
        if self.kept is not None:
            self.kept.append(span)
        if self.forward_to is not None:
            self.forwarded += 1
            self.forward_to.on_end(span)


sink = Discard()
provider = TracerProvider()
provider.add_span_processor(sink)
trace.set_tracer_provider(provider)


def spans_of(work):
    sink.kept = spans = []
    work()
    sink.kept = None
    return spans


def timed(work, count=1):
    """Microseconds for each of `count` things that `work` does."""
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) / count * 1e6


def medians(contestants, rounds=ROUNDS):
    """Each contestant is a function that measures once. The first round only warms up."""
    results = [
        {name: measure() for name, measure in contestants.items()} for _ in range(rounds + 1)
    ]
    return {name: statistics.median(result[name] for result in results[1:]) for name in contestants}


def report(label, value, unit=""):
    print(f"  {label:<58}{value:>14,.2f} {unit}".rstrip(), flush=True)
