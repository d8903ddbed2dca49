"""The help desk: it answers from documents, compares them, and refunds with a person's approval."""

import re

from pydantic import BaseModel

from burr_core import ApplicationBuilder, GraphBuilder, Retry, State, action, expr, on_error, when
from burr_core.integrations.pydantic import PydanticTypingSystem
from burr_core.parallelism import map_reduce_action
from burr_core.visibility import trace
from examples.reference.corpus import SYSTEM_PROMPT
from examples.reference.tools import Document, Order, find_order

MODEL = "gpt-4o-mini"
PAUSES = ["receive", "approve"]
LESSONS = 10


class Desk(BaseModel):
    system_prompt: str = SYSTEM_PROMPT
    history: list[dict[str, str]] = []
    intent: str | None = None
    query: str = ""
    searches: int = 0
    documents: list[Document] = []
    summaries: list[str] = []
    answer: str = ""
    notes: str = ""
    order: Order | None = None
    amount: float | None = None
    approved: bool | None = None
    refunded: float = 0.0


@trace(external=True, span_name=f"chat {MODEL}", input_filterlist=["client", "tracer"])
def ask(client, tracer, task, *messages) -> str:
    completion = client.chat.completions.create(
        model=MODEL, messages=[{"role": "system", "content": task}, *messages]
    )
    tracer.log_attribute("gen_ai.request.model", MODEL)
    tracer.log_attribute("gen_ai.usage.input_tokens", completion.usage.prompt_tokens)
    tracer.log_attribute("gen_ai.usage.output_tokens", completion.usage.completion_tokens)
    return completion.choices[0].message.content


@trace(external=True, input_filterlist=["index"])
def find_documents(index, query) -> list[Document]:
    return index.search(query)


def user(text):
    return {"role": "user", "content": text}


def say(state, text):
    state.answer = text
    state.history.append({"role": "assistant", "content": text})
    return state


@action.pydantic(reads=["history"], writes=["history", "query", "searches", "summaries"])
def receive(state: Desk, message: str) -> Desk:
    state.history.append(user(message))
    state.query, state.searches, state.summaries = message, 0, []
    return state


@action.pydantic(reads=["query"], writes=["intent"])
def classify(state: Desk, client, __tracer) -> Desk:
    state.intent = ask(client, __tracer, "Classify: ask, compare or refund.", user(state.query))
    return state


@action.pydantic(reads=["query", "searches"], writes=["documents", "searches"])
def search(state: Desk, index) -> Desk:
    state.documents = find_documents(index, state.query)
    state.searches += 1
    return state


@action.pydantic(reads=["history"], writes=["history", "answer"])
def apologize(state: Desk, __context) -> Desk:
    return say(state, f"Sorry, the search is down ({__context.error.type_name}). Ask again soon.")


@action.pydantic(reads=["query"], writes=["query"])
def reword(state: Desk, client, __tracer) -> Desk:
    state.query = ask(client, __tracer, "Reword this search.", user(state.query))
    return state


@action(reads=["text"], writes=["summary"])
def summarize(state: State, client, __tracer) -> State:
    return state.update(summary=ask(client, __tracer, "Summarize this.", user(state["text"])))


def best_documents(state, context, inputs):
    for document in state["documents"][:3]:
        yield State({"text": document.text})


def gather(state, results):
    return state.update(summaries=[result["summary"] for result in results])


@action.pydantic(
    reads=["system_prompt", "history", "documents", "summaries", "notes"],
    writes=["history", "answer"],
)
def answer(state: Desk, client, __tracer) -> Desk:
    sources = state.summaries or [document.text for document in state.documents]
    task = "\n\n".join([state.system_prompt, state.notes, *sources])
    return say(state, ask(client, __tracer, task, *state.history[-9:]))


@action.pydantic(reads=["answer", "notes"], writes=["notes"])
def take_notes(state: Desk, client, __tracer) -> Desk:
    state.notes += ask(client, __tracer, "Summarize what was taught.", user(state.answer)) + "\n"
    return state


@action.pydantic(reads=["query"], writes=["order"])
def look_up_order(state: Desk) -> Desk:
    state.order = find_order(re.search(r"A-\d+", state.query)[0])
    return state


@action.pydantic(reads=["order"], writes=["amount"])
def quote(state: Desk) -> Desk:
    unused = max(LESSONS - state.order.lessons_taken, 0) / LESSONS
    state.amount = round(state.order.price * unused, 2)
    return state


@action.pydantic(reads=[], writes=["approved"])
def approve(state: Desk, approved: bool) -> Desk:
    state.approved = approved
    return state


@action.pydantic(
    reads=["order", "amount", "refunded", "history"], writes=["refunded", "history", "answer"]
)
def refund(state: Desk) -> Desk:
    state.refunded += state.amount
    return say(state, f"{state.amount:g} {state.order.currency} is on its way back to you.")


@action.pydantic(reads=["order", "history"], writes=["history", "answer"])
def decline(state: Desk) -> Desk:
    return say(state, f"Sorry, order {state.order.number} cannot be refunded.")


def graph(client, index, retry_wait=0.5, quote=quote, first_transitions=()):
    summarize_each = map_reduce_action(
        summarize.bind(client=client), best_documents, gather, ["documents"], ["summaries"], []
    )
    asking = {
        one.__name__: one.bind(client=client) for one in (classify, reword, answer, take_notes)
    }
    return (
        GraphBuilder()
        .with_actions(receive, search.bind(index=index), summarize_each=summarize_each, **asking)
        .with_actions(look_up_order, quote, approve, refund, decline, apologize)
        .with_policy("search", retry=Retry(attempts=3, wait=retry_wait, on=ConnectionError))
        .with_transitions(
            *first_transitions,
            ("receive", "classify"),
            ("classify", "look_up_order", when(intent="refund")),
            ("classify", "search"),
            ("search", "apologize", on_error(ConnectionError)),
            ("search", "reword", expr("documents[0].score < 0.55 and searches < 2")),
            ("search", "summarize_each", when(intent="compare")),
            (["search", "summarize_each"], "answer"),
            ("reword", "search"),
            ("answer", "take_notes", expr("len(history) % 4 == 0")),
            ("look_up_order", "quote"),
            ("quote", "approve", when(amount__gt=0)),
            ("approve", "refund", when(approved=True)),
            (["quote", "approve"], "decline"),
            (["answer", "take_notes", "refund", "decline", "apologize"], "receive"),
        )
        .build()
    )


def handle(graph, store, hooks, app_id, inputs, **fork):
    """One request, as a web worker takes it: build from the checkpoint, and run to a pause."""
    app = (
        ApplicationBuilder()
        .with_graph(graph)
        .with_typing(PydanticTypingSystem(Desk))
        .with_identifiers(app_id=app_id)
        .initialize_from(store, True, dict(Desk()), "receive", **fork)
        .with_state_persister(store)
        .with_hooks(*hooks)
        .build()
    )
    app.run(halt_before=PAUSES, inputs=inputs, max_steps=50)
    return app
