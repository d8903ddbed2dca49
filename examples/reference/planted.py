"""A release with three bugs, and four conversations that someone will have to find."""

import contextlib
import functools
import math

from burr_core import action
from burr_core.errors import StepLimitError
from examples.reference import agent
from examples.reference.agent import Desk
from examples.reference.tools import MockIndex, index, make_up_order

COMMANDS = {
    "a loop": "runs --repeats 10",
    "a slow turn": "runs --top-level --sort slowest",
    "a wrong amount": """runs --where 'order["currency"] == "JPY" and 0 < amount < 100'""",
    "a pending approval": "runs --waiting-for approve",
}
"""The `burr-otel` command that finds each planted conversation."""


@action.pydantic(reads=["order"], writes=["amount"])
async def quote(state: Desk) -> Desk:
    price = state.order.price
    if state.order.currency == "JPY":
        price /= 100  # This is the first bug: a price in yen is not in cents.
    state.amount = round(price * state.order.unused_share(), 2)
    return state


# This is the second bug: the model may ask for tools for ever, and does if they find nothing.
MAX_TOOL_ROUNDS = math.inf
# This is the third bug: a line that was left in the prompt overrides the student's language.
INSTRUCTIONS = agent.ANSWER_INSTRUCTIONS + " Always answer in English."

build_graph = functools.partial(
    agent.build_graph, quote=quote, instructions=INSTRUCTIONS, max_tool_rounds=MAX_TOOL_ROUNDS
)


def refundable_order(currency):
    """Return the number of an order in this currency that has lessons left."""
    orders = (make_up_order(f"A-{number}") for number in range(1000, 10_000))
    return next(one.number for one in orders if one.currency == currency and one.unused_share())


async def play_conversations(fleet, first_number):
    """Play the four conversations, and return their ids under the keys of `COMMANDS`."""
    app_ids = [f"c{first_number + offset:03}" for offset in range(len(COMMANDS))]
    loop, slow, wrong, pending = app_ids
    index.is_reliable = True  # An outage would hide what was planted.

    with contextlib.suppress(StepLimitError):
        await fleet.request(loop, {"message": f"How does {MockIndex.UNKNOWN_TOPIC} work?"})

    await fleet.request(slow, {"message": MockIndex.SLOW_QUERY})
    # Without the bug in the prompt, the model takes this student for a speaker of Chinese.
    await fleet.request(slow, {"message": "What does the word 列表 in my notes mean?"})

    await fleet.request(wrong, {"message": f"Please refund order {refundable_order('JPY')}."})
    await fleet.request(wrong, {"approved": True})

    await fleet.request(pending, {"message": f"Please refund order {refundable_order('EUR')}."})
    return dict(zip(COMMANDS, app_ids, strict=True))
