"""A web worker's request on each runtime: load, take three traced steps, and save each."""

import contextlib
import json
import operator
import sqlite3
from typing import Annotated, NamedTuple, TypedDict

import psycopg
from burr.core.persistence import SQLitePersister as ApacheSQLite
from burr.integrations.persisters.b_psycopg2 import PostgreSQLPersister as ApachePostgreSQL
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, StateGraph

from benchmarks.harness import provider
from benchmarks.workloads import APACHE, OURS, openinference, tracing
from burr_core.persistence import SQLitePersister
from burr_core.persistence.postgres import PostgreSQLPersister


class Turn(NamedTuple):
    """What the user asks, what the search finds and what the model says."""

    question: dict
    documents: str
    reply: dict


class Place(NamedTuple):
    """An empty database: a SQLite file, or else a PostgreSQL connection string."""

    path: str = ""
    conninfo: str = ""


class Worker(contextlib.ExitStack):
    """Holds what a process keeps between requests: its connections, its graph and its hook.

    `serve` takes one turn, and returns how many messages there are then. `history` is what a new
    conversation starts with.
    """

    turn: Turn
    tracing = staticmethod(contextlib.nullcontext)


class Burr(Worker):
    def __init__(self, host, store):
        super().__init__()
        self.host, self.store, self.hook = host, store, tracing(host)
        store.initialize()
        self.callback(store.cleanup)

        @host.action(["history"], ["history"])
        def receive(state):
            return state.append(history=self.turn.question)

        @host.action([], ["documents"])
        def search(state):
            return state.update(documents=self.turn.documents)

        @host.action(["history", "documents"], ["history"])
        def answer(state):
            return state.append(history=self.turn.reply)

        self.graph = (
            host.graph.GraphBuilder()
            .with_actions(receive, search, answer)
            .with_transitions(("receive", "search"), ("search", "answer"), ("answer", "receive"))
            .build()
        )

    def serve(self, app_id, turn, history=()):
        self.turn = turn
        app = (
            self.host.ApplicationBuilder()
            .with_graph(self.graph)
            .with_identifiers(app_id=app_id, partition_key="users")
            .initialize_from(self.store, True, {"history": list(history)}, "receive")
            .with_state_persister(self.store)
            .with_hooks(self.hook)
            .build()
        )
        return len(app.run(halt_after=["answer"])[2]["history"])


class Forgetful(Burr):
    """A worker that has never seen the conversation. It keeps its connections."""

    def serve(self, app_id, turn, history=()):
        self.store.set_serde_kwargs({})  # This frees the states that the store has cached.
        return super().serve(app_id, turn, history)


def ours(place, compact, worker=Burr):
    if place.path:
        return worker(OURS, SQLitePersister(place.path, compact=compact))
    return worker(OURS, PostgreSQLPersister(place.conninfo, compact=compact))


def apache(place):
    if place.path:
        return Burr(APACHE, ApacheSQLite.from_values(place.path))
    parts = psycopg.conninfo.conninfo_to_dict(place.conninfo)
    address = parts["dbname"], parts["user"], "", parts["host"], parts["port"]
    return Burr(APACHE, ApachePostgreSQL.from_values(*address))


class Chat(TypedDict):
    history: Annotated[list, operator.add]
    documents: str


class LangGraph(Worker):
    """The question is the graph's input, whose checkpoint stands for the first step."""

    tracing = staticmethod(openinference)

    def __init__(self, place):
        super().__init__()
        kind = SqliteSaver if place.path else PostgresSaver
        saver = self.enter_context(kind.from_conn_string(place.path or place.conninfo))
        saver.setup()
        graph = StateGraph(Chat)
        graph.add_node("search", lambda state: {"documents": self.turn.documents})
        graph.add_node("answer", lambda state: {"history": [self.turn.reply]})
        graph.set_entry_point("search").add_edge("search", "answer").add_edge("answer", END)
        self.graph = graph.compile(checkpointer=saver)

    def serve(self, app_id, turn, history=()):
        self.turn = turn
        given, config = [*history, turn.question], {"configurable": {"thread_id": app_id}}
        # By default it would start the next step before the last one is saved.
        return len(self.graph.invoke({"history": given}, config, durability="sync")["history"])


class Floor(Worker):
    """One `json.loads` of the state, then a bare span and a synced insert for each step."""

    def __init__(self, place):
        super().__init__()
        if place.path:
            self.database = sqlite3.connect(place.path, isolation_level=None)
            self.database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        else:
            self.database = psycopg.connect(place.conninfo, autocommit=True)
        self.callback(self.database.close)
        self.database.execute("CREATE TABLE IF NOT EXISTS steps (app_id TEXT, change TEXT)")
        self.insert = "INSERT INTO steps VALUES ({0}, {0})".format("?" if place.path else "%s")
        self.tracer, self.states = provider.get_tracer("floor"), {}

    def serve(self, app_id, turn, history=()):
        state = json.loads(self.states[app_id])
        for change in turn:
            with self.tracer.start_as_current_span("step"):
                self.database.execute(self.insert, (app_id, json.dumps(change)))
        return len(state["history"]) + 2
