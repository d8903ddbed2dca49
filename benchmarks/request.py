"""The headline: a web worker's request, beside the peers and the floor."""

import contextlib
import functools
import gc
import json
import random
import statistics
import tempfile

import pydantic
from burr.integrations.serde.pydantic import set_allowlist

from benchmarks import workers
from benchmarks.harness import report, timed
from benchmarks.services import exporter, new_database, postgres
from benchmarks.workers import Floor, Place, Turn
from examples.reference.corpus import passage

CONVERSATIONS = {20: 40, 200: 20, 2000: 10}
"""How many there are, by the messages in each."""
ROUNDS = 5
"""Of each kind, with an exporter and without. One more comes first, to warm up."""

COMPACT, FLOOR = "burr-otel, compact", "floor"
NEW_WORKER = "burr-otel, compact, new worker"
CONTESTANTS = {
    COMPACT: functools.partial(workers.ours, compact=True),
    NEW_WORKER: functools.partial(workers.ours, compact=True, worker=workers.Forgetful),
    "burr-otel, plain": functools.partial(workers.ours, compact=False),
    "Apache Burr": workers.apache,
    "LangGraph": workers.LangGraph,
    FLOOR: Floor,
}


class Message(pydantic.BaseModel):
    role: str
    content: str


def message_with_blocks(role, content):
    """Return a message in Anthropic's form, whose content is a list of blocks."""
    return {"role": role, "content": [{"type": "text", "text": content}]}


def prose(rng, language, size):
    text = ""
    while len(text.encode()) < size:  # some topics are short
        text += passage(rng, language, size - len(text.encode()) + 4)
    return text


class Conversation:
    """Its turns, of which the timed ones have `size` messages before them on average."""

    def __init__(self, size, number, message=dict):
        rng = random.Random(f"{size} {number}")
        self.id, language = f"c{number}", {3: "zh", 7: "ar"}.get(number % 10, "en")
        past = (size - 2 * ROUNDS) // 2
        self.turns = [
            Turn(
                message(role="user", content=prose(rng, language, rng.randint(50, 350))),
                prose(rng, language, 12_000),
                message(role="assistant", content=prose(rng, language, rng.randint(400, 1200))),
            )
            for _ in range(past + 2 * ROUNDS + 1)
        ]
        self.next = past
        # A load from the compact table costs more, the further it is from a snapshot. So the
        # conversations have been served for different times, which cover that cycle.
        self.age = 1 + min(past, max(size // 20, 5)) * number // CONVERSATIONS[size]

    def history(self, turns):
        return [one for turn in self.turns[:turns] for one in (turn.question, turn.reply)]

    def catch_up(self, worker, requests):
        """Serve the last of its past turns. The first of them brings the history before it."""
        first = self.next - requests
        worker.serve(self.id, self.turns[first], self.history(first))
        for turn in self.turns[first + 1 : self.next]:
            worker.serve(self.id, turn)


def one_round(worker, conversations, flush):
    """Milliseconds per request, with a turn of each conversation."""
    if isinstance(worker, Floor):
        for one in conversations:
            state = {"history": one.history(one.next), "documents": one.turns[one.next].documents}
            worker.states[one.id] = json.dumps(state)

    def serve():
        for one in conversations:
            assert worker.serve(one.id, one.turns[one.next]) == 2 * one.next + 2
        flush()

    gc.collect()  # the last contestant's garbage
    with worker.tracing():
        return timed(serve, len(conversations)) / 1000


def compare(size, new_place, exporting, contestants=CONTESTANTS, message=dict):
    """Each contestant's median, as it drops its spans and as it exports them."""
    conversations = [Conversation(size, number, message) for number in range(CONVERSATIONS[size])]
    found = {(mode, name): [] for mode in ("dropped", "exported") for name in contestants}
    with contextlib.ExitStack() as stack:
        pairs = {}
        for name, make in contestants.items():
            place = new_place()
            pairs[name] = [stack.enter_context(make(place)) for _ in range(2)]
            for one in conversations if name != FLOOR else ():
                # The others' newest checkpoint is the same however it came about.
                one.catch_up(pairs[name][1], one.age if name in (COMPACT, NEW_WORKER) else 1)
        for number in range(2 * ROUNDS + 1):
            mode = "exported" if number % 2 == 0 else "dropped"
            for name, pair in pairs.items():
                worker = pair[number % 2]  # so the other one served the turn before
                with exporting() if mode == "exported" else _dropping() as flush:
                    found[mode, name].append(one_round(worker, conversations, flush))
            for one in conversations:
                one.next += 1
    return {key: statistics.median(times[-ROUNDS:]) for key, times in found.items()}


def _dropping():
    return contextlib.nullcontext(lambda: None)


@contextlib.contextmanager
def sqlite_files():
    with tempfile.TemporaryDirectory() as folder:
        yield lambda: Place(path=f"{tempfile.mkdtemp(dir=folder)}/db")


@contextlib.contextmanager
def postgres_databases():
    with postgres() as server:
        yield lambda: Place(conninfo=new_database(server))


def _requests(database, places):
    found = {}
    with exporter() as exporting:
        for size in CONVERSATIONS:
            with places() as new_place:
                times = compare(size, new_place, exporting)
            for (mode, name), value in times.items():
                report(f"{size:,} messages, spans {mode}: {name}", value, "ms")
                if mode == "dropped" and name != NEW_WORKER:
                    found[f"{size:,} messages in {database} (ms per request)", name] = value
    return found


def request():
    """A web worker's request, in SQLite"""
    return _requests("SQLite", sqlite_files)


def request_postgres():
    """A web worker's request, in PostgreSQL"""
    return _requests("PostgreSQL", postgres_databases)


def request_shapes():
    """A request in SQLite, with 200 messages that are not flat dicts"""
    set_allowlist([__name__])  # Apache Burr warns of each model that it loads without this.
    names = COMPACT, "burr-otel, plain", "Apache Burr"
    contestants = {name: CONTESTANTS[name] for name in names}
    for label, message in (("content blocks", message_with_blocks), ("pydantic models", Message)):
        with sqlite_files() as new_place:
            times = compare(200, new_place, _dropping, contestants, message)
        for name in names:
            report(f"{label}: {name}", times["dropped", name], "ms")
