"""Checkpoints of a conversation in which each step appends a 500-byte message."""

import json
import statistics
import tempfile
from pathlib import Path

from burr.core.persistence import SQLitePersister as ApachePersister

from benchmarks.harness import report, timed
from benchmarks.workloads import APACHE, OURS, looping, message, to_the_end, tracing
from burr_core.persistence import SQLitePersister

STORES = {
    "compact": (OURS, lambda path: SQLitePersister(path, compact=True)),
    "plain": (OURS, SQLitePersister),
    "Apache Burr": (APACHE, ApachePersister),
}


def converse(name, steps):
    """Every store syncs each commit to disk. Our rows also hold their trace context."""
    host, make = STORES[name]
    with tempfile.TemporaryDirectory() as folder, make(f"{folder}/db") as store:
        store.initialize()
        saves, save = [], store.save
        store.save = lambda *row: saves.append(timed(lambda: save(*row)))
        app = looping(host, steps, tracing(host), history=0).with_state_persister(store).build()
        step = timed(to_the_end(app), steps)
        loads = [
            timed(lambda n=n: store.load(None, app.uid, n))
            for n in range(steps - 1, 0, -steps // 20)
        ]
        size = sum(file.stat().st_size for file in Path(folder).iterdir())  # with the open log
        return {"save": statistics.mean(saves), "step": step, "load": max(loads), "bytes": size}


def checkpoints():
    """Checkpoints in SQLite, 1,000 steps"""
    rounds = [{name: converse(name, 1000) for name in STORES} for _ in range(3)]
    found = {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in STORES
    }
    for name, figures in found.items():
        report(f"{name}: on disk", figures["bytes"] / 1e6, "MB")
        report(f"{name}: a save", figures["save"], "µs")
        report(f"{name}: a traced step with its save", figures["step"], "µs")
        report(
            f"{name}: the slowest load",
            figures["load"] / 1000,
            "ms",
            at_most=50 if name == "compact" else None,
        )
    compact, payload = found["compact"], len(json.dumps(message(0)))
    report("compact: disk over payload", compact["bytes"] / (1000 * payload), "x", at_most=3)
    report(
        "compact: saves faster than Apache Burr by",
        found["Apache Burr"]["save"] / compact["save"],
        "x",
        at_least=5,
    )
    long = converse("compact", 10_000)
    report(
        "compact, 10,000 steps: bytes a step",
        long["bytes"] / 10_000,
        "bytes",
        at_most=compact["bytes"] // 1000,
    )
    report("compact, 10,000 steps: a save", long["save"], "µs")
    report("compact, 10,000 steps: the slowest load", long["load"] / 1000, "ms")
