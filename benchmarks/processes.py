"""What needs a process of its own: a real exporter, memory, and the command line."""

import os
import subprocess
import sys
import tempfile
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
        report(f"{protocol}: spans received", len(collector.spans), at_least=10_010)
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
        report(f"{protocol}, collector down: time to exit", to_exit, "s", at_most=5)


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
    report("100,000 traced steps", numbers(steps)[0], "MB", at_most=1)
    report("100,000 traced apps, built and dropped", numbers(apps)[0], "MB", at_most=1)


WRITE_TRACES = """
provider = burr_otel.configure(traces_file={path!r})
chat = burr_core.action([], ["n", "history"])(
    lambda state: state.increment(n=1).append(history={{"role": "user", "content": "word " * 100}})
)
app = counter(body=chat)
for _ in range({thousands}):
    app.update_state(app.state.update(history=[]))
    thousand_steps(app)
    provider.force_flush()
"""


MEASURED_COMMAND = """
import sys
from burr_otel.cli import run_and_exit
try:
    run_and_exit()
finally:
    print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0], file=sys.stderr)
"""


def command_line():
    """burr-otel on one app whose steps each append a message"""
    for thousands in (25, 100):
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/traces.jsonl"
            numbers(WRITE_TRACES.format(path=path, thousands=thousands))
            label = f"{thousands * 1000:,} spans"
            report(f"{label}: the file", os.path.getsize(path) / 1e6, "MB")
            peak = 0
            for command in (
                "runs",
                "show app",
                "show app --json",
                "lineage app",
                "diff app app",
                "blame app n",
                "state app",
            ):
                start = time.perf_counter()
                done = subprocess.run(
                    [sys.executable, "-c", MEASURED_COMMAND, *command.split(), "--traces", path],
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    check=True,
                )
                peak = max(peak, int(done.stderr) / 1000)
                report(f"{label}: {command}", time.perf_counter() - start, "s", at_most=10)
            report(f"{label}: most memory", peak, "MB", at_most=1000)
