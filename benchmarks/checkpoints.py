"""Checkpoints of a conversation in which each step appends a 500-byte message."""

import functools
import json
import random
import statistics
import tempfile
from pathlib import Path

from burr.core.persistence import SQLitePersister as ApachePersister

from benchmarks.harness import report, timed
from benchmarks.services import new_database, postgres
from benchmarks.workloads import APACHE, OURS, looping, message, to_the_end, tracing
from burr_core.persistence import SQLitePersister
from burr_core.persistence.postgres import PostgreSQLPersister
from tests.core.relay import Relay


class OverridesSave(SQLitePersister):
    """A user's subclass. Its `save` may edit the state, so the store compares the state again."""

    def save(self, *args, **kwargs):
        super().save(*args, **kwargs)


STORES = {
    "compact": (OURS, lambda path: SQLitePersister(path, compact=True)),
    "compact, save overridden": (OURS, lambda path: OverridesSave(path, compact=True)),
    "plain": (OURS, SQLitePersister),
    "Apache Burr": (APACHE, ApachePersister),
}


def converse(name, steps):
    """Every store syncs each commit to disk. Our rows also hold their trace context."""
    host, make = STORES[name]
    with tempfile.TemporaryDirectory() as folder, make(f"{folder}/db") as store:
        store.initialize()
        app = looping(host, steps, tracing(host), history=0).with_state_persister(store).build()
        step = timed(to_the_end(app), steps)
        loads = [
            timed(lambda n=n: store.load(None, app.uid, n))
            for n in range(steps - 1, 0, -steps // 20)
        ]
        size = sum(file.stat().st_size for file in Path(folder).iterdir())  # with the open log
        return {"step": step, "load": max(loads), "bytes": size}


def checkpoints():
    """Checkpoints in SQLite, 1,000 steps"""
    rounds = [{name: converse(name, 1000) for name in STORES} for _ in range(3)]
    found = {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in STORES
    }
    for name, figures in found.items():
        report(f"{name}: on disk", figures["bytes"] / 1e6, "MB")
        report(f"{name}: a traced step with its save", figures["step"], "µs")
        report(f"{name}: the slowest load", figures["load"] / 1000, "ms")
    compact, payload = found["compact"], len(json.dumps(message(0)))
    report("compact: disk over payload", compact["bytes"] / (1000 * payload), "x")


def embeddings():
    """1,000 embeddings of 1,536 floats, which a worker loads and leaves unchanged"""
    rng = random.Random(0)
    vectors = [[rng.gauss(0, 1) for _ in range(1536)] for _ in range(1000)]
    with tempfile.TemporaryDirectory() as folder:
        with SQLitePersister(f"{folder}/db", compact=True) as store:
            store.initialize()
            store.save(None, "app", 0, "work", OURS.State({"vectors": vectors}), "completed")
        saves = []
        for _ in range(3):
            with SQLitePersister(f"{folder}/db", compact=True) as store:
                row = store.load(None, "app")
                for n in range(row["sequence_id"] + 1, row["sequence_id"] + 4):
                    step = None, "app", n, "work", row["state"].update(n=n), "completed"
                    saves.append(timed(functools.partial(store.save, *step)))
    report("a compact save", statistics.mean(saves) / 1000, "ms")


def long_conversation():
    """Compact checkpoints in SQLite, 10,000 steps"""
    long = converse("compact", 10_000)
    report("bytes per step", long["bytes"] / 10_000, "bytes")
    report("a traced step with its save", long["step"] / 1000, "ms")
    report("the slowest load", long["load"] / 1000, "ms")


def round_trips():
    """Round trips to PostgreSQL, counted by a relay"""
    with postgres() as server:
        for name in ("compact", "plain"):
            with (
                Relay(new_database(server)) as relay,
                PostgreSQLPersister(relay.conninfo, compact=name == "compact") as store,
            ):
                store.initialize()
                loads, saves = [], []
                for n in range(100):
                    loads.append(relay.trips_of(functools.partial(store.load, None, "app")))
                    step = None, "app", n, "work", OURS.State({"n": n}), "completed"
                    saves.append(relay.trips_of(functools.partial(store.save, *step)))
            report(f"{name}: a load", statistics.median(loads))
            report(f"{name}: a save", statistics.median(saves))
