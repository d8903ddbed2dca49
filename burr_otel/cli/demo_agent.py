"""Defines the support agent that `burr-otel demo` runs.

The agent looks up a customer's order, checks the refund policy, gets approval, pays the refund and
replies. Its model and its tools are stubs, so it needs no network and no API key.

`@trace(external=True)` marks a function that would call another service. Its answers are recorded,
and a replay uses them instead of calling it. The runtime supplies a parameter named `__tracer`.
"""

from __future__ import annotations

import time
from typing import Any

from burr_core import Graph, GraphBuilder, State, action, when
from burr_core.visibility import TracerFactory, trace

ORDERS = {"A-1042": {"item": "kettle", "price": 49.0, "days_since_delivery": 12}}
INITIAL_STATE: dict[str, Any] = {"history": [], "intent": None, "refund_window_days": 30}


@trace(external=True, span_name="scripted model", input_filterlist=["tracer"])
def scripted_model(tracer: TracerFactory, prompt: str, answer: str) -> str:
    """Imitate a language model: return `answer`, and log the numbers of words as tokens."""
    time.sleep(0.02)
    tracer.log_attribute("gen_ai.usage.input_tokens", len(prompt.split()))
    tracer.log_attribute("gen_ai.usage.output_tokens", len(answer.split()))
    return answer


@trace(external=True)
def find_order(order_id: str) -> dict[str, Any]:
    time.sleep(0.01)
    return ORDERS[order_id]


@action(reads=[], writes=["history", "intent"])
def classify(state: State[Any], message: str, __tracer: TracerFactory) -> State[Any]:
    intent = scripted_model(__tracer, f"What does this customer want? {message}", "refund")
    return state.append(history={"role": "user", "content": message}).update(intent=intent)


@action(reads=["history"], writes=["order"])
def look_up_order(state: State[Any]) -> State[Any]:
    message = state["history"][-1]["content"]
    order_id = next(known_id for known_id in ORDERS if known_id in message)
    return state.update(order=find_order(order_id))


@action(reads=["order", "refund_window_days"], writes=["eligible"])
def check_policy(state: State[Any]) -> State[Any]:
    eligible = state["order"]["days_since_delivery"] <= state["refund_window_days"]
    return state.update(eligible=eligible)


@action(reads=[], writes=["approved_by"])
def approve(state: State[Any], approver: str) -> State[Any]:
    return state.update(approved_by=approver)


@action(reads=["order"], writes=["refunded"])
def refund(state: State[Any], payments_up: bool = True) -> State[Any]:
    if not payments_up:
        raise ConnectionError("the payment service did not answer")
    return state.update(refunded=state["order"]["price"])


@action(reads=["eligible", "history"], writes=["history"])
def reply(state: State[Any], __tracer: TracerFactory) -> State[Any]:
    if state["eligible"]:
        answer = "Your refund is on its way."
    else:
        answer = "Sorry, it is too late for a refund."
    content = scripted_model(__tracer, f"Answer: {state['history'][-1]['content']}", answer)
    return state.append(history={"role": "assistant", "content": content})


def support_graph() -> Graph:
    """Return the agent's graph. A conversation starts at `classify`, with `INITIAL_STATE`."""
    return (
        GraphBuilder()
        .with_actions(classify, look_up_order, check_policy, approve, refund, reply)
        .with_transitions(
            ("classify", "look_up_order", when(intent="refund")),
            ("look_up_order", "check_policy"),
            ("check_policy", "approve", when(eligible=True)),
            ("check_policy", "reply"),
            ("approve", "refund"),
            ("refund", "reply"),
        )
        .build()
    )
