"""The same two loops on each runtime: count, and append a message."""

import contextlib
import operator
from typing import Annotated, TypedDict

import burr.core
from burr.integrations.opentelemetry import OpenTelemetryBridge
from langgraph.graph import END, StateGraph
from openinference.instrumentation.langchain import LangChainInstrumentor

import burr_core
from burr_otel import OTelHook

OURS, APACHE = burr_core, burr.core
_WORDS = (
    "the parcel left our warehouse on Monday, and the courier expects to deliver it by Friday. "
)


def message(n):
    return {"role": "user", "content": f"{n:06} {_WORDS * 6}"[:500]}


def count(state):
    return state.update(n=state["n"] + 1)


def append(state):
    return state.append(history=message(len(state["history"])))


def tracing(host):
    return OTelHook() if host is OURS else OpenTelemetryBridge("benchmark")


def looping(host, steps, *hooks, history=None, body=count):
    """A builder for an app that loops `steps` times. With a history, it appends to it."""
    state, again = {"n": 0}, host.when(n__lt=steps)
    if history is not None:
        state, body = {"history": [message(n) for n in range(history)]}, append
        again = host.Condition.lmda(
            lambda state: len(state["history"]) < history + steps, ["history"]
        )
    work = host.action(list(state), list(state))(body)
    done = host.action([], [])(lambda state: state)
    return (
        host.ApplicationBuilder()
        .with_actions(work=work, done=done)
        .with_transitions(("work", "work", again), ("work", "done"))
        .with_state(**state)
        .with_entrypoint("work")
        .with_hooks(*hooks)
    )


def to_the_end(app):
    return lambda: app.run(halt_before=["done"])


class Conversation(TypedDict):
    n: int
    history: Annotated[list, operator.add]


def langgraph_loop(steps, history=None):
    def work(state):
        return {"n": state["n"] + 1} | (
            {} if history is None else {"history": [message(state["n"])]}
        )

    graph = StateGraph(Conversation)
    graph.add_node("work", work)
    graph.set_entry_point("work")
    graph.add_conditional_edges("work", lambda state: "work" if state["n"] < steps else END)
    compiled, start = (
        graph.compile(),
        {"n": 0, "history": [message(n) for n in range(history or 0)]},
    )
    return lambda: compiled.invoke(start, {"recursion_limit": steps + 9})


@contextlib.contextmanager
def openinference():
    LangChainInstrumentor().instrument()
    try:
        yield
    finally:
        LangChainInstrumentor().uninstrument()
