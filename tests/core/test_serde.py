import dataclasses
import json
import sys
from datetime import datetime

import burr.core
import numpy as np
import pandas as pd
import pytest
import pytz
from dateutil import tz
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage

from burr_core import State, serde
from burr_core.errors import SerdeError
from burr_core.integrations.serde.pickle import register_type_to_pickle
from burr_core.state import register_field_serde
from tests.fixtures import stored
from tests.support import run_python


def round_trip(value, key="field"):
    return State.deserialize(
        json.loads(json.dumps(State({key: value}).serialize(), allow_nan=False))
    )[key]


@pytest.mark.parametrize("name", stored.values())
def test_a_value_comes_back_equal_and_of_its_type(name):
    value = stored.values()[name]
    stored.assert_same({name: round_trip(value)}, {name: value})


def test_an_integer_too_long_to_print():
    assert round_trip(-(7**20_000)) == -(7**20_000)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(),
        pd.DataFrame([[1, "a"], [2, None]], columns=["same", "same"]),
        pd.DataFrame(
            {"at": pd.date_range("2024", periods=2, tz="Europe/Paris")},
            pd.date_range("2020", periods=2),
        ),
        pd.DataFrame(
            {0: [[1], {"a": 2}], 1: [np.nan, 0.1]}, pd.MultiIndex.from_tuples([("a", 1), ("b", 2)])
        ),
    ],
)
def test_data_frames(frame):
    pd.testing.assert_frame_equal(round_trip(frame), frame)


def test_two_frames_of_one_shape_stay_apart():
    first, second = round_trip([pd.DataFrame({"a": [1]}), pd.Series([2], name="a")])
    assert (first["a"][0], second[0]) == (1, 2)


class Text(str):
    pass


def local_dataclass():
    return dataclasses.make_dataclass("Local", [])()


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "named"),
    [
        (object(), "object"),
        ([type("Made", (str,), {})()], "Made"),
        (cycle(), "cycle"),
        (local_dataclass(), "Local"),
        (iter([]), "iterator"),
    ],
)
def test_what_cannot_come_back_is_refused_by_field_and_type(value, named):
    with pytest.raises(SerdeError, match=f"'field'.*{named}.*register"):
        round_trip(value)


@pytest.mark.parametrize(
    "tag",
    [
        *("py.enum", "py.dataclass", "py.namedtuple", "py.record", "py.subclass", "py.error"),
        *("pydantic.model", "pydantic.url", "pydantic.wrapper", "lc.model"),
    ],
)
@pytest.mark.parametrize(
    "target", ["this:s", "os:system", "subprocess:Popen", "builtins:eval", "__main__:s@this"]
)
def test_a_row_cannot_choose_code_to_run(tag, target):
    with pytest.raises(SerdeError, match=r"not loaded|not the kind"):
        State.deserialize({"a": {serde.KEY: tag, "cls": target, "value": "1"}})
    assert "this" not in sys.modules


def test_a_dataclass_may_gain_a_field_with_a_default():
    row = serde.serialize(stored.Order(stored.Colour.RED))
    del row["value"]["lines"]
    assert serde.deserialize(row) == stored.Order(stored.Colour.RED)


@dataclasses.dataclass
class Money:
    cents: int


class Legacy:
    def __init__(self, held):
        self.held = held


def test_a_users_serde_by_type_and_by_field():
    serde.serialize.register(Money)(
        lambda value, **_: {serde.KEY: "money", "text": f"{value.cents}c"}
    )
    serde.deserializer.register("money")(lambda row, **_: Money(int(row["text"][:-1])))
    assert serde.serialize([Money(5)]) == [{serde.KEY: "money", "text": "5c"}]
    assert round_trip([Money(5)]) == [Money(5)]

    register_field_serde(
        "shouted", lambda value, **_: {"up": value.upper()}, lambda row, **_: Text(row["up"])
    )
    assert round_trip(Text("a"), "shouted") == "A"
    with pytest.raises(ValueError, match="kwargs"):
        register_field_serde("bad", lambda value: {}, lambda row: None)


def test_pickle_builds_registered_types_only():
    register_type_to_pickle(Legacy)
    assert round_trip(Legacy({1, 2})).held == {1, 2}
    with pytest.raises(SerdeError, match="Text is not registered"):
        round_trip(Legacy(Text()))


def test_values_that_apache_burr_stored():
    values = {
        "m": HumanMessage("hi"),
        "d": Document("text"),
        "p": stored.Animal(bornOn="2020-01-02"),
    }
    assert (
        State.deserialize(json.loads(json.dumps(burr.core.State(values).serialize(), default=str)))
        == values
    )


def test_a_fresh_process_loads_library_values_on_first_sight(tmp_path):
    row = State({key: stored.values()[key] for key in ("message", "array")}).serialize()
    code = f"""
        import sys, burr_core
        assert not {{"numpy", "langchain_core"}} & set(sys.modules)
        state = burr_core.State.deserialize({row!r})
        print(state["message"].content, state["array"].sum())
    """
    assert run_python(code, tmp_path).stdout.split() == ["hi", "6"]


def test_a_wide_structured_array():
    wide = np.zeros(1, [(f"column {n}", "f8") for n in range(600)])
    assert round_trip(wide).dtype == wide.dtype


@pytest.mark.parametrize(
    "moment",
    [
        datetime(2021, 7, 1, tzinfo=tz.gettz("Europe/Paris")),
        datetime(2021, 10, 31, 2, 30, tzinfo=tz.gettz("Europe/Paris"), fold=1),
        pytz.timezone("Europe/Paris").localize(datetime(2021, 7, 1)),
        pytz.timezone("Europe/Paris").localize(datetime(2021, 10, 31, 2, 30), is_dst=False),
    ],
)
def test_a_foreign_time_zone_keeps_its_daylight_saving_rules(moment):
    loaded = round_trip(moment)
    assert (loaded.timestamp(), loaded.isoformat()) == (moment.timestamp(), moment.isoformat())
    assert [loaded.replace(month=month).utcoffset().seconds for month in (1, 8)] == [3600, 7200]


@pytest.mark.parametrize("zone", [tz.UTC, tz.tzoffset("X", 1800), pytz.UTC, pytz.FixedOffset(30)])
def test_a_foreign_fixed_offset_is_kept(zone):
    moment = datetime(2021, 7, 1, tzinfo=zone)
    assert round_trip(moment).isoformat() == moment.isoformat()


@pytest.mark.parametrize(
    "zone",
    [tz.tzstr("CET-1CEST"), pytz.timezone("Europe/Paris")],
    ids=["a rule with no name", "pytz without localize"],
)
def test_a_time_zone_whose_rules_would_be_lost_is_refused(zone):
    with pytest.raises(SerdeError, match="daylight-saving rules"):
        round_trip(datetime(2021, 7, 1, tzinfo=zone))
