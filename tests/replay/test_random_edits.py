"""Random actions are never `changed` as they are, and never `same` after one random edit.

An action is described by a list of stages. The calls of one stage are concurrent, and the stages
follow each other. Every answer goes into the state, together with some values of the action's own.
"""

import asyncio
import copy
import random
import time
import uuid
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import pytest

from burr_core.visibility import trace
from burr_otel.replay import replay
from tests.replay.recorded import findings, record
from tests.replay.test_calls import ASYNC, awaiting
from tests.support import looping

LATENCY = random.Random(0)


@trace(external=True)
async def tool(number, argument):
    await asyncio.sleep(LATENCY.random() / 1000)
    return number


class Order:
    def __init__(self, items):
        self.first, self.second = items


# A value is described by `[kind, payload]`. Each of these makes the value from its payload.
LEAVES = {
    "int": lambda n, ids: n,
    "float": lambda n, ids: float(n),
    "text": lambda n, ids: str(n),
    "decimal": lambda n, ids: Decimal(n),
    "prompt": lambda n, ids: f"Ticket {ids[0]} of {datetime.now()} is about {n} items.",
    "uuid": lambda n, ids: [n, uuid.uuid4()],
    "uuid text": lambda n, ids: [n, str(uuid.uuid4())],
    "shared id": lambda n, ids: {ids[0].hex: n},
    "deadline": lambda n, ids: datetime.now(timezone.utc) + timedelta(minutes=n),
    "epoch": lambda n, ids: time.time() + 60 * n,
}
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "dict": lambda items: {"a": items[0], "b": items[1]},
    "reversed dict": lambda items: {"b": items[1], "a": items[0]},
    "object": Order,
}


def random_value(chance, containers, depth=2):
    if depth and chance.random() < 0.5:
        items = [random_value(chance, containers, depth - 1) for _ in range(2)]
        return [chance.choice(containers), items]
    return [chance.choice(list(LEAVES)), chance.randrange(5)]


def made(value, ids):
    kind, payload = value
    if kind in LEAVES:
        return LEAVES[kind](payload, ids)
    return CONTAINERS[kind]([made(item, ids) for item in payload])


def parts(value):
    yield value
    if value[0] in CONTAINERS:
        for item in value[1]:
            yield from parts(item)


STORABLE = [kind for kind in CONTAINERS if kind != "object"]


def random_action(chance):
    numbers = iter(range(100))
    stages = [
        [[next(numbers), random_value(chance, list(CONTAINERS))] for _ in range(size)]
        for size in chance.choices([1, 1, 2, 3], k=chance.randint(2, 3))
    ]
    return {
        "stages": stages,
        "as_completed": chance.random() < 0.5,
        "written": random_value(chance, STORABLE),
    }


def as_action(description):
    async def body():
        ids, answers = [uuid.uuid4()], {}
        for stage in description["stages"]:
            calls = [tool(number, made(argument, ids)) for number, argument in stage]
            if len(calls) == 1:
                answered = [await calls[0]]
            elif description["as_completed"]:
                answered = [await one for one in asyncio.as_completed(calls)]
            else:
                answered = await asyncio.gather(*calls)
            answers[stage[0][0]] = answered
        # The answers are sorted by stage, so that only the calls show a new order of the stages.
        return [[answers[key] for key in sorted(answers)], made(description["written"], ids)]

    return awaiting(body)


def edit_number(chance, value, containers):
    leaf = chance.choice([part for part in parts(value) if part[0] in LEAVES])
    leaf[1] += 1


def edit_type(chance, value, containers):
    part = chance.choice(list(parts(value)))
    kinds = LEAVES if part[0] in LEAVES else containers
    part[0] = chance.choice([kind for kind in kinds if kind != part[0]])


def edits(chance, description):
    """Yield one edited copy of the action for each kind of edit."""
    for edit in (edit_number, edit_type):
        edited = copy.deepcopy(description)
        edit(chance, chance.choice(chance.choice(edited["stages"]))[1], CONTAINERS)
        yield edited
        edited = copy.deepcopy(description)
        edit(chance, edited["written"], STORABLE)
        yield edited
    stages = description["stages"]
    first, second = chance.sample(range(len(stages)), 2)
    swapped = list(stages)
    swapped[first], swapped[second] = stages[second], stages[first]
    yield description | {"stages": swapped}


@pytest.mark.parametrize("seed", range(15))
def test_a_random_action(seed, monkeypatch):
    monkeypatch.setattr("burr_otel.replay.call_order._SLEEPING_POLLS", 2)
    chance = random.Random(seed)
    description = random_action(chance)
    history = record(as_action(description), mode=ASYNC)
    assert findings(replay(looping(as_action(description)), history, "work")) == ["same"]
    for edited in edits(chance, description):
        review = replay(looping(as_action(edited)), history, "work")
        assert review.changed, (findings(review), description, edited)
