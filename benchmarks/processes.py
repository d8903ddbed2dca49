"""What needs a process of its own: a real exporter, and memory."""

import subprocess
import sys
import time

from benchmarks.harness import report
from tests.otel.receivers import receiver
from tests.support import ROOT, environment, free_port

PRELUDE = """
import gc, sys, time
import burr_core, burr_otel
from tests.support import count

def resident_mb():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6

def counter(app_id="app", body=count):
    builder = burr_core.ApplicationBuilder().with_actions(work=body).with_identifiers(app_id)
    builder.with_transitions(("work", "work", burr_core.expr("n % 1000 or resumed")))
    builder.with_state(n=0, resumed=False).with_entrypoint("work")
    return builder.with_hooks(hook).build()

def thousand_steps(app):
    app.reset_to_entrypoint()
    app.run()

hook = burr_otel.OTelHook()
"""
IN_MEMORY = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
"""


def numbers(code, **variables):
    """Run a program. Return the numbers that it prints, and the seconds from then to its exit."""
    command = [sys.executable, "-c", PRELUDE + code]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as child:
        printed = [float(word) for word in child.stdout.readline().split()]
        start = time.perf_counter()
    assert child.returncode == 0
    return *printed, time.perf_counter() - start


TEN_THOUSAND_STEPS = """
burr_otel.configure()
app, start = counter(), time.perf_counter()
for _ in range(10):
    thousand_steps(app)
print((time.perf_counter() - start) * 100, flush=True)
"""


def exporting():
    """10,000 counter steps under configure(), to an OTLP receiver on loopback"""
    for protocol in ("grpc", "http/protobuf"):
        with receiver(protocol) as collector:
            step, _ = numbers(TEN_THOUSAND_STEPS, **collector.variables)
        report(f"{protocol}: a step", step, "µs")
        assert len(collector.spans) == 10_010, "spans were lost"
        report(
            f"{protocol}: bytes a span",
            sum(span.ByteSize() for span in collector.spans) / len(collector.spans),
            "bytes",
        )
        step, to_exit = numbers(
            TEN_THOUSAND_STEPS,
            **collector.variables
            | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}"},
        )
        report(f"{protocol}, collector down: a step", step, "µs")
        report(f"{protocol}, collector down: time to exit", to_exit, "s")


def memory():
    """Growth of resident memory, from the first tenth to the end"""
    loop = """
for n in range(100):
    {work}
    if n == 9:
        before = resident_mb()
print(resident_mb() - before, flush=True)
"""
    steps = IN_MEMORY + "app = counter()" + loop.format(work="thousand_steps(app)")
    apps = IN_MEMORY + loop.format(
        work="any(counter(f'{n}-{m}').step() is None for m in range(1000))"
    )
    report("100,000 traced steps", numbers(steps)[0], "MB")
    report("100,000 traced apps, built and dropped", numbers(apps)[0], "MB")
