"""A replayed action gets the values that it got, types included, or it does not run."""

import collections
import copy
import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import threading
import typing
import uuid
import zoneinfo

import attrs
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from burr_core import action
from burr_core.visibility import trace
from tests.replay.recorded import again, record
from tests.strategies import edit_in_place, trees


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: typing.Any


class Pair(typing.NamedTuple):
    left: int
    right: tuple


@attrs.define
class Tag:
    name: str


class Order(BaseModel):
    placed: datetime.date
    colour: Colour = Colour.RED
    points: list[Point] = []


class Login(BaseModel):
    hint: str = Field(repr=False)


class Text(str):
    pass


def labelled(text):
    text.language = "en"
    return text


EXACT = [
    (1, [2, (3,)]),
    {1, 2},
    frozenset("a"),
    b"\x00\xff",
    float("inf"),
    {1: "a"},
    {"__burr_serde__": "py.tuple", "value": []},
    collections.deque([1], 3),
    collections.Counter("aab"),
    collections.defaultdict(list, a=[1]),
    datetime.date(2026, 3, 1),
    datetime.datetime(2026, 3, 1, 2, 3, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo")),
    datetime.datetime(2026, 3, 1, 2, 3, 4, 5),
    datetime.timedelta(-1, 5, 6),
    decimal.Decimal("1.10"),
    fractions.Fraction(1, 3),
    uuid.UUID(int=7),
    pathlib.Path("a/b"),
    Text("a"),
    {(1, 2): 3},
    {1: "a", "b": 2},
    numpy.array([1.0], "float32"),
    Colour.RED,
    Point((1, 2)),
    Pair(1, (2,)),
    Tag("a"),
    Order(placed=datetime.date(2026, 3, 1), points=[Point({3})]),
]
INEXACT = [
    threading.Lock(),
    labelled(Text("a")),
    {("a, b", "c"): 3},
    {1: "a", "2": 2},
    Login(hint="a"),
    numpy.zeros(2, [("x", "float32")]),
    bytes(100_000),
    collections.defaultdict(lambda: 1),
]


def watching(seen, fetch=lambda: None):
    @action(["kept"], [])
    def work(state, given=None):
        seen.append(repr([state["kept"], given, fetch()]))
        return state

    return work


@pytest.mark.parametrize("value", EXACT, ids=lambda value: type(value).__name__)
def test_in_the_state_as_an_input_and_as_an_answer(value):
    work = watching(seen := [], trace(external=True)(lambda: [value]))
    history = record(work, {"kept": {"in": value}}, inputs={"given": value})
    assert again(work, history) == ["same"]
    assert seen[0] == seen[1]


@pytest.mark.parametrize("value", INEXACT, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("place", ["state", "input", "answer"])
def test_what_spans_cannot_say_is_skipped(value, place):
    values = {"state": None, "input": None, "answer": None, place: [value]}
    work = watching(seen := [], trace(external=True)(lambda: values["answer"]))
    history = record(work, {"kept": values["state"]}, inputs={"given": values["input"]})
    assert again(work, history)[0].startswith("skipped: ") and len(seen) == 1


def test_a_change_of_type_alone_is_followed():
    values, seen = [(1,), {1}, [1], (1,), "red", Colour.RED, "red"], []

    @action(["kept", "n"], ["kept", "n"])
    def work(state):
        seen.append(repr(state["kept"]))
        return state.update(kept=values[state["n"]]).increment(n=1)

    assert again(work, record(work, {"kept": None, "n": 0}, times=7)) == ["same"] * 7
    assert seen[:7] == seen[7:]


TYPED = trees(st.sampled_from([1, "red", "2026-03-01", [1, [2, [3]]], *EXACT[:5], *EXACT[-5:]]))


@settings(max_examples=60)
@given(st.data())
def test_types_follow_any_edits_in_place(data):
    states, seen = [{"a": copy.deepcopy(data.draw(TYPED))}], []
    for _ in range(3):
        states.append(copy.deepcopy(states[-1]))
        edit_in_place(data, states[-1], TYPED)

    @action(["kept", "n"], ["kept", "n"])
    def work(state):
        seen.append(repr(state["kept"]))
        return state.update(kept=copy.deepcopy(states[state["n"]])).increment(n=1)

    assert again(work, record(work, {"kept": {}, "n": 0}, times=4)) == ["same"] * 4
    assert seen[:4] == seen[4:]
