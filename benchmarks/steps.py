"""The cost of a step, beside the peers."""

import asyncio
import statistics
import subprocess
import sys
import tempfile

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from benchmarks.harness import medians, provider, report, spans_of, timed
from benchmarks.workloads import (
    APACHE,
    OURS,
    count,
    langgraph_loop,
    looping,
    openinference,
    to_the_end,
    tracing,
)
from burr_core.action import streaming_action
from burr_core.parallelism import map_reduce_action
from burr_otel import OTelHook


def burr_step(host, steps, *hooks, history=None):
    def measure():
        app = looping(host, steps + 1, *hooks, history=history).build()
        app.step()  # its span carries the initial state
        return timed(to_the_end(app), steps)

    return measure


def traced_langgraph_step(steps, history=None):
    def measure():
        with openinference():
            return timed(langgraph_loop(steps, history), steps)

    return measure


def bare_span(steps):
    """A current span with the attributes of one of our steps, and nothing else."""
    attributes = dict(spans_of(to_the_end(looping(OURS, 3, OTelHook()).build()))[1].attributes)
    tracer = provider.get_tracer("floor")

    def spans():
        with tracer.start_as_current_span("run"):
            for _ in range(steps):
                with tracer.start_as_current_span("work", attributes=attributes):
                    pass

    return lambda: timed(spans, steps)


def step():
    """Microseconds per step"""
    unsampled = OTelHook(tracer_provider=TracerProvider(ALWAYS_OFF))
    found = medians(
        {
            ("counter, no hooks", "burr-otel"): burr_step(OURS, 5000),
            ("counter, no hooks", "Apache Burr"): burr_step(APACHE, 1000),
            ("counter, no hooks", "LangGraph"): lambda: timed(langgraph_loop(300), 300),
            ("counter, not sampled", "burr-otel"): burr_step(OURS, 5000, unsampled),
            ("counter, traced", "burr-otel"): burr_step(OURS, 1000, tracing(OURS)),
            ("counter, traced", "Apache Burr"): burr_step(APACHE, 1000, tracing(APACHE)),
            ("counter, traced", "LangGraph"): traced_langgraph_step(150),
            ("counter, traced", "bare SDK span"): bare_span(1000),
            ("append to 1,000, traced", "burr-otel"): burr_step(
                OURS, 50, tracing(OURS), history=1000
            ),
            ("append to 1,000, traced", "Apache Burr"): burr_step(
                APACHE, 50, tracing(APACHE), history=1000
            ),
            ("append to 1,000, traced", "LangGraph"): traced_langgraph_step(50, 1000),
        }
    )
    for key, value in found.items():
        report(": ".join(key), value, "µs")
    for workload, peer in [
        ("counter, no hooks", "Apache Burr"),
        ("counter, traced", "Apache Burr"),
        ("counter, traced", "LangGraph"),
        ("append to 1,000, traced", "Apache Burr"),
    ]:
        report(
            f"{workload}: faster than {peer} by",
            found[workload, peer] / found[workload, "burr-otel"],
            "x",
        )
    ours = {workload: value for (workload, who), value in found.items() if who == "burr-otel"}
    report(
        "traced step over the bare span",
        ours["counter, traced"] / found["counter, traced", "bare SDK span"],
        "x",
    )
    report(
        "unsampled step over the untraced",
        ours["counter, not sampled"] / ours["counter, no hooks"],
        "x",
    )


def attribute_bytes():
    """Attribute bytes for a step that appends a message"""

    def size(spans):
        return sum(
            len(f"{key}{value}".encode())
            for span in spans
            for key, value in span.attributes.items()
        )

    for history in (10, 1000, 10_000):
        spans = spans_of(to_the_end(looping(OURS, 2, OTelHook(), history=history).build()))
        step = [span for span in spans if span.name == "work"][1]
        report(f"burr-otel, {history:,} messages", size([step]), "bytes")
    report(
        "burr-otel, the whole span as OTLP",
        encode_spans([step]).resource_spans[0].scope_spans[0].spans[0].ByteSize(),
        "bytes",
    )
    with openinference():
        two, one = (size(spans_of(langgraph_loop(steps, 1000))) for steps in (2, 1))
    report("LangGraph, 1,000 messages", two - one, "bytes")


def imports():
    """Import time in a new process"""
    for module in ("burr_core", "burr.core", "langgraph.graph"):
        code = (
            f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
        )
        with tempfile.TemporaryDirectory() as cache:  # the first run fills it with bytecode
            command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", code]
            times = [float(subprocess.check_output(command)) for _ in range(12)][1:]
        report(module, statistics.median(times) * 1000, "ms")


def other_calls():
    """Async steps, single steps, streams and maps, on burr-otel"""

    async def count_async(state):
        return count(state)

    @streaming_action([], [])
    def items(state):
        for n in range(10_000):
            yield {"n": n}, None
        yield {}, state

    child = OURS.action(["n"], ["n"])(count)
    fan_out = map_reduce_action(
        child, [OURS.State({"n": 0})] * 1000, lambda state, results: state, [], [], []
    )

    def single(work, *hooks):
        builder = OURS.ApplicationBuilder().with_actions(work=work).with_entrypoint("work")
        return builder.with_hooks(*hooks).build()

    def contestants(label, *hooks):
        def one_by_one():
            app = looping(OURS, 1000, *hooks).build()
            return timed(lambda: [app.step() for _ in range(1000)], 1000)

        def in_a_loop():
            app = looping(OURS, 2000, *hooks, body=count_async).build()
            return timed(lambda: asyncio.run(app.arun(halt_before=["done"])), 2000)

        return {
            f"async step, {label}": in_a_loop,
            f"a call of step(), {label}": one_by_one,
            f"streamed item, {label}": lambda: timed(
                single(items, *hooks).stream_result("work")[1].get, 10_000
            ),
            f"child of a 1,000-child map, {label}": lambda: timed(
                single(fan_out, *hooks).step, 1000
            ),
        }

    for name, value in sorted(
        medians(contestants("no hooks") | contestants("traced", OTelHook()), 5).items()
    ):
        report(name, value, "µs")
