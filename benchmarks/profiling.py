"""Where a traced step's time goes, by sampling the innermost frame."""

import signal
from collections import Counter

from benchmarks.harness import report
from benchmarks.workloads import OURS, looping, to_the_end, tracing

PARTS = {
    "opentelemetry/attributes": "SDK: checking attributes",
    "<frozen abc>": "SDK: checking attributes",
    "opentelemetry": "SDK: the span and its context",
    "burr_core/state/changes": "finding the changes",
    "burr_core/state/diff": "finding the changes",
    "burr_core/state/mirror": "finding the changes",
    "burr_core": "the engine and the action",
    "benchmarks": "the engine and the action",
    "burr_otel/payload": "redacting, encoding and the budget",
    "": "the rest of the hook",
}


def profile():
    """Shares of a traced step"""
    for label, steps, history, times in (("counter", 1000, None, 60), ("append", 50, 1000, 400)):
        samples = Counter()

        def sample(number, frame, samples=samples):
            samples[
                next(part for place, part in PARTS.items() if place in frame.f_code.co_filename)
            ] += 1

        signal.signal(signal.SIGALRM, sample)
        for _ in range(times):
            app = looping(OURS, steps + 1, tracing(OURS), history=history).build()
            app.step()
            signal.setitimer(signal.ITIMER_REAL, 0.0007, 0.0007)
            to_the_end(app)()
            signal.setitimer(signal.ITIMER_REAL, 0)
        for part in dict.fromkeys(PARTS.values()):
            report(f"{label}: {part}", 100 * samples[part] / samples.total(), "%")
