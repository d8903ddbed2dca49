"""A release with two bugs, and four conversations that someone will have to find."""

import contextlib
import time

from burr_core import action, expr
from burr_core.errors import StepLimitError
from examples.reference import agent
from examples.reference.agent import LESSONS, Desk
from examples.reference.tools import Index, find_order

UNKNOWN_TOPIC, SLOW_TOPIC = "Befunge", "sleep"
SLOW_SECONDS = 3

COMMANDS = {
    "a loop": "runs --repeats 10",
    "a slow turn": "runs --top-level --sort slowest",
    "a wrong amount": """runs --where 'order["currency"] == "JPY" and 0 < amount < 100'""",
    "a pending approval": "runs --waiting-for approve",
}


class MoodyIndex(Index):
    def search(self, query):
        if UNKNOWN_TOPIC in query:
            return []
        if query.endswith(f"{SLOW_TOPIC}?"):
            time.sleep(SLOW_SECONDS)
        return super().search(query)


@action.pydantic(reads=["order"], writes=["amount"])
def quote(state: Desk) -> Desk:
    unused = max(LESSONS - state.order.lessons_taken, 0) / LESSONS
    in_cents = state.order.currency == "JPY"  # the first bug: a price in yen is not in cents
    state.amount = round(state.order.price / (100 if in_cents else 1) * unused, 2)
    return state


WITHOUT_END = ("search", "reword", expr("not documents"))  # the second bug


def graph(client, index, retry_wait=0.5):
    return agent.graph(client, index, retry_wait, quote=quote, first_transitions=[WITHOUT_END])


def play(request, app_ids):
    """Send each of the four its messages, and say which is which."""
    orders = (find_order(f"A-{number}") for number in range(1000, 10_000))
    in_yen = next(one for one in orders if one.currency == "JPY" and one.lessons_taken < LESSONS)
    in_euros = next(one for one in orders if one.currency == "EUR" and one.lessons_taken < LESSONS)
    loop, slow, wrong, pending = app_ids
    with contextlib.suppress(StepLimitError):
        request(loop, {"message": f"How does {UNKNOWN_TOPIC} work?"})
    request(slow, {"message": f"Why does my program {SLOW_TOPIC}?"})
    request(wrong, {"message": f"Please refund order {in_yen.number}."})
    request(wrong, {"approved": True})
    request(pending, {"message": f"Please refund order {in_euros.number}."})
    return dict(zip(COMMANDS, app_ids, strict=True))
