"""What the commands and the viewer make of values that JSON lacks, and of the order of keys."""

import copy
import json
from decimal import Decimal
from fractions import Fraction

import jsonpatch
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import ToolMessage
from pydantic_ai import Agent

from burr_core import action
from burr_core.integrations.pydantic import PydanticTypingSystem
from tests.fixtures.shown import Client
from tests.otel.captured import capturing, rebuilt, through
from tests.strategies import edit_in_place, trees
from tests.support import count, looping, patch_of


def pydantic_ai_messages():
    agent = Agent("test")  # This model is pydantic-ai's own, and makes no request.
    agent.tool_plain(name="weather")(lambda: "sunny")
    return agent.run_sync("Is it sunny?").all_messages()


@pytest.mark.parametrize(
    "make_messages",
    [
        lambda: [ToolMessage("sunny", tool_call_id="1")],
        lambda: [ToolMessage("sunny", tool_call_id="1", additional_kwargs={"name": "weather"})],
        pydantic_ai_messages,
    ],
)
def test_the_messages_of_libraries_are_no_gap(burr_spans, export, ask, make_messages):
    through(burr_spans, {"history": make_messages()})
    export()
    answer = ask("state", "app")
    assert answer.status == 0 and "sunny" in answer.out


class Session(pydantic.BaseModel):
    n: int = 0
    note: str | None = pydantic.Field(None, repr=False)


def test_a_private_key_of_a_typed_state_is_no_gap_while_it_is_empty(burr_spans, export, ask):
    builder = looping(count, state=dict(Session()), hooks=[burr_spans.hook()])
    builder.with_typing(PydanticTypingSystem(Session)).build().step()
    export()
    assert ask("state", "app").status == 0


@pytest.mark.parametrize("index", [[], ["--no-index"]])
@pytest.mark.parametrize("option", ["--where", "--ever"])
@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        ("amount > 100", True),
        ("amount > 500", False),
        ('amount == "500.00"', True),
        ("lines[1].price == 19.99 and lines[1].price * 2 < amount", True),
        ("share < 0.5 and limit > 1e9 and not nothing", True),
        ("large == 12345678901234567891", True),
        ("large == 12345678901234567890", False),
        ("text > 100", False),
    ],
)
def test_a_number_that_is_shown_as_text(
    burr_spans, export, ask, index, option, expression, matches
):
    line = {"price": Decimal("19.99")}
    values = {"amount": Decimal("500.00"), "text": "500.00", "share": Fraction(1, 3)}
    values |= {"limit": float("inf"), "nothing": Decimal(0), "large": Decimal(12345678901234567891)}
    through(burr_spans, values | {"lines": [line]}, {"lines": [{"price": None}, line]})
    export()
    answer = ask("runs", option, expression, "--json", *index)
    assert len(answer.data["apps"]) == matches


def test_a_search_does_not_guess_a_private_default(burr_spans, export, ask):
    through(burr_spans, {"client": Client("a")})
    export()
    answer = ask("runs", "--where", 'client.region == "north"', "--json")
    assert answer.data["apps"] == [] and answer.data["gaps"]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (Decimal("1.10"), "1.10", '"1.10" (Decimal) → "1.10" (str)'),
        ([1], (1,), "[1] (list) → [1] (tuple)"),
        (Decimal("1.10"), Decimal("1.20"), '"1.10" → "1.20"'),
        (None, Decimal("1.10"), 'null → "1.10"'),
    ],
)
def test_a_change_of_type_names_both_types(burr_spans, export, ask, old, new, line):
    through(burr_spans, {"price": new}, state={"price": old})
    export()
    assert f"~ /price: {line}\n" in ask("show", "app").out
    assert line in ask("blame", "app", "price").out


@pytest.mark.parametrize(
    "around",
    [
        lambda ranks: ranks,
        lambda ranks: {"in": [0, ranks]},
        lambda ranks: [{"a": "x"}] * 9 + [ranks],
        lambda ranks: (ranks,),
    ],
)
@pytest.mark.parametrize("in_place", [True, False])
def test_a_step_that_only_sorts_a_dict(burr_spans, around, in_place):
    ranks = {"c": "3", "a": "1", "b": "2"}

    @action(["v"], ["v"])
    def work(state):
        if not in_place:
            return state.update(v=around(dict(sorted(ranks.items()))))
        [live] = [one for one in dicts_in(state["v"]) if "c" in one]
        live["c"] = live.pop("c")
        return state

    looping(work, state={"v": around(ranks)}, hooks=[burr_spans.hook()]).build().step()
    assert json.dumps(rebuilt(burr_spans).state["v"]) == json.dumps(
        around(dict(sorted(ranks.items())))
    )


def dicts_in(value):
    if type(value) is dict:
        yield value
    if type(value) in (dict, list, tuple):
        for item in value.values() if type(value) is dict else value:
            yield from dicts_in(item)


def test_moving_one_key_of_a_large_dict_costs_two_operations(burr_spans):
    cache = {str(n): n for n in range(100)}
    moved = {key: n for key, n in cache.items() if n != 7} | {"7": 7}
    through(burr_spans, {"cache": moved}, state={"cache": cache})
    assert [(op["op"], op["path"]) for op in patch_of(burr_spans.steps[0])] == [
        ("remove", "/cache/7"),
        ("add", "/cache/7"),
    ]


ROWS = st.lists(st.dictionaries(st.sampled_from("abc"), st.sampled_from("xy")), max_size=4)


@settings(max_examples=100)
@given(st.data())
def test_any_json_patch_library_gets_the_order_of_keys(data):
    spans, values = capturing(), trees() | ROWS

    @action(["v", "rows"], [])
    def work(state):
        edit_in_place(data, state["v"], values)
        state["rows"].extend(data.draw(ROWS))
        for row in state["rows"]:
            if row and data.draw(st.integers(0, 5)) == 0:
                first = next(iter(row))
                row[first] = row.pop(first)
        return state

    start = {"v": {"a": copy.deepcopy(data.draw(values))}, "rows": data.draw(ROWS)}
    app = looping(work, state=start, hooks=[spans.hook()]).build()
    patched = copy.deepcopy(start)
    for _ in range(3):
        app.step()
        patched = jsonpatch.apply_patch(patched, patch_of(spans.steps[-1]))
        assert json.dumps(patched) == json.dumps({key: app.state[key] for key in start})
