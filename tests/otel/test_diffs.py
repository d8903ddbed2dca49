import dataclasses
import datetime
import json
import threading
import tracemalloc
from collections import deque
from decimal import Decimal
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import HumanMessage
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from burr_core import State, action
from burr_otel import OTelHook
from tests.support import looping, patch_of, visible

HISTORY = [{"role": "user", "content": f"message {n}"} for n in range(500)]
NEW = {"role": "assistant", "content": "new"}


def step_from(burr_spans, before, after, **options):
    work = action([], list(after))(lambda state: State(after))
    looping(work, state=before, hooks=[OTelHook(**options)]).build().step()
    return burr_spans.steps[-1]


def content_bytes(span):
    holders = [span, *span.events, *span.links]
    texts = [
        span.status.description or "",
        *(
            f"{k}{v}"
            for holder in holders
            for k, v in holder.attributes.items()
            if not isinstance(v, tuple)
        ),
    ]
    texts += [k + "".join(v) for k, v in span.attributes.items() if isinstance(v, tuple)]
    return sum(len(text.encode()) for text in texts)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([*HISTORY, NEW], [("add", "/h/-")]),
        ([*HISTORY[1:], NEW], [("remove", "/h/0"), ("add", "/h/-")]),
        (
            [HISTORY[0], *HISTORY[3:], NEW],
            [("remove", "/h/2"), ("remove", "/h/1"), ("add", "/h/-")],
        ),
        ([NEW, *HISTORY[:-1]], [("add", "/h/0"), ("remove", "/h/500")]),
        ([*HISTORY[:9], HISTORY[9] | {"role": "x"}, *HISTORY[10:]], [("replace", "/h/9/role")]),
        ([NEW], [("replace", "/h")]),
        ([dict(message) for message in HISTORY], []),
    ],
)
def test_a_patch_costs_the_change(burr_spans, after, expected):
    span = step_from(burr_spans, {"h": HISTORY}, {"h": after})
    assert [(op["op"], op["path"]) for op in patch_of(span)] == expected


@pytest.mark.parametrize(
    ("old", "new"), [(1, True), (1, 1.0), (0, False), (0.0, -0.0), (2**53, 2**53 + 1)]
)
def test_numbers_keep_their_type_and_digits(burr_spans, old, new):
    span = step_from(burr_spans, {"a/b": [{"~": old}], "n": old}, {"a/b": [{"~": new}], "n": new})
    assert repr(patch_of(span)[0]) == repr(
        {"op": "replace", "path": "/a~1b/0/~0", "value": new, "old": old}
    )
    assert str(span.attributes["burr.state.value.n"]) == str(new)


def test_nan_is_valid_json_and_no_change(burr_spans):
    span = step_from(
        burr_spans,
        {"same": [float("nan")]},
        {"same": [float("nan")], "n": float("nan"), "deep": [float("-inf")]},
    )
    assert [op["value"] for op in patch_of(span)] == ["NaN", ["-Infinity"]]
    assert span.attributes["burr.state.value.n"] == "NaN"


@dataclasses.dataclass
class Ticket:
    tags: list


@pytest.mark.parametrize(
    ("value", "edit", "expected"),
    [
        (Ticket([]), lambda v: v.tags.append("x"), ("/v/tags/-", "x")),
        ([HumanMessage("a")], lambda v: setattr(v[0], "content", "b"), ("/v/0/content", "b")),
        (np.zeros(3), lambda v: v.put(1, 2.5), ("/v/1", 2.5)),
        (pd.DataFrame({"a": [1]}), lambda v: v.insert(1, "b", [2]), ("/v/b", [2])),
        (pd.Series([1, 2], index=[0, 0]), lambda v: v.iloc.__setitem__(0, 9), ("/v/data/0", 9)),
        ([0.5], lambda v: v.__setitem__(0, Decimal("0.5")), ("/v/0", "0.5")),
        (deque(), lambda v: v.append(datetime.date(2024, 1, 2)), ("/v/-", "2024-01-02")),
        ({1}, lambda v: v.add(b"x"), ("/v/0", "b'x'")),
        ({1: "a", "1": "b"}, lambda v: v.update({1: "c"}), ("/v/1 (int)", "c")),
    ],
)
def test_edits_inside_values_that_json_lacks(burr_spans, value, edit, expected):
    work = action([], [])(lambda state: (edit(state["v"]), state)[1])
    looping(work, state={"v": value}, hooks=[OTelHook()]).build().step()
    assert [(op["path"], op["value"]) for op in patch_of(burr_spans.steps[0])] == [expected]


class Hostile:
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__

    def __eq__(self, other):
        raise RuntimeError

    def __hash__(self):
        return 0


class HostileError(Exception):
    __str__ = Hostile.__repr__


def nested(wrap, depth):
    value = []
    for _ in range(depth):
        value = wrap(value)
    return value


def cycle():
    value = {}
    value["self"] = [value]
    return value


HARD = {
    "cycle": cycle,
    "deep": lambda: nested(lambda inner: [inner], 1000),
    "deep tuples": lambda: nested(lambda inner: (inner,), 1000),
    "doubling": lambda: nested(lambda inner: [inner, inner], 100),
    "hostile": Hostile,
    "lock": threading.Lock,
    "generator": lambda: (n for n in range(3)),
    "huge text": lambda: "x" * 100_000_000,
    "huge bytes": lambda: bytes(100_000_000),
    "huge array": lambda: np.zeros(12_500_000),
    "huge list": lambda: [0] * 12_500_000,
    "huge integer": lambda: 7**100_000,
}


@pytest.mark.parametrize("name", HARD)
def test_a_hard_value_becomes_a_marker_and_spares_the_rest(burr_spans, name):
    value = HARD[name]()
    work = action([], ["hard", "n"])(
        lambda state, given: ({"r": given}, state.update(hard=given).increment(n=1))
    )
    app = looping(work, hooks=[OTelHook()]).build()
    tracemalloc.start()
    for _ in range(2):
        app.step({"given": value})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    first, second = burr_spans.steps
    assert peak < 40_000_000
    assert first.attributes["burr.state.truncated"] and content_bytes(first) <= 7168
    assert {"op": "replace", "path": "/n", "value": 1, "old": 0} in patch_of(first)
    assert second.attributes["burr.state.changed"] == ("n",)
    assert name != "generator" or list(value) == [0, 1, 2]


def test_an_object_that_equals_everything_is_still_a_change(burr_spans):
    assert step_from(burr_spans, {"v": "text"}, {"v": ANY}).attributes["burr.state.changed"] == (
        "v",
    )


def test_three_hundred_keys(burr_spans):
    span = step_from(burr_spans, {}, {f"key_{n:03}": n for n in range(300)})
    attributes = span.attributes
    assert len(attributes) < 64 and content_bytes(span) <= 7168
    assert (attributes["burr.app_id"], len(attributes["burr.state.changed"])) == ("app", 300)
    assert len(patch_of(span)) + attributes["burr.state.omitted_changes"] == 300
    assert sum(key.startswith("burr.state.value.") for key in attributes) == 16


def test_a_cut_says_how_much_and_old_values_go_first(burr_spans):
    [operation] = patch_of(step_from(burr_spans, {"n": 0}, {"n": "é" * 20_000}, max_step_bytes=0))
    kept, note = operation["value"].split("…")
    assert (
        len(kept) > 2000
        and note == f"[{20_000 - len(kept)} more characters]"
        and operation["truncated"]
    )

    work = action([], ["n"])(lambda state, text: state.update(n=text * 4000))
    app = looping(work, hooks=[OTelHook()]).build()
    app.step({"text": "a"}), app.step({"text": "b"})
    [operation] = patch_of(burr_spans.steps[-1])
    assert (
        operation["value"] == "b" * 4000
        and "truncated" not in operation
        and "…" in operation["old"]
    )


TEXT = st.text(st.characters(), max_size=12) | st.sampled_from(
    ["\ud83d", "x" * 9000, "😀" * 3000, "\x00" * 2000, "password"]
)
ANYTHING = st.recursive(
    st.one_of(
        TEXT,
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.binary(),
        st.decimals(),
        st.datetimes(),
        st.complex_numbers(),
        st.sampled_from(
            [cycle, Hostile, threading.Lock, HARD["deep"], lambda: np.eye(2), lambda: 7**9000]
        ).map(lambda make: [make()]),
    ),
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=3).map(tuple),
        st.lists(inner, max_size=2).map(Ticket),
        st.frozensets(TEXT | st.integers(), max_size=3),
        st.dictionaries(TEXT | st.integers() | st.none(), inner, max_size=4),
    ),
    max_leaves=8,
)
STATES = st.dictionaries(TEXT.filter(lambda key: not key.startswith("__")), ANYTHING, max_size=4)


@settings(max_examples=200)
@given(
    STATES,
    STATES,
    ANYTHING,
    TEXT,
    st.sampled_from([None, ValueError, HostileError]),
    st.sampled_from([2048, 7168]),
    st.sampled_from(["values", "keys"]),
)
def test_whatever_the_values(burr_spans, before, after, payload, name, error, max_bytes, capture):
    def work(state, payload, __tracer):
        __tracer.log_attribute(name, payload)
        with __tracer(name, [name]) as block:
            block.log_attributes(**after)
            if error:
                raise error(payload, name)
        return {"echo": payload}, state.update(**after)

    def outcome(*hooks):
        builder = looping(
            action([], list(after))(work), state={}, app_id=name or "app", hooks=hooks
        )
        app = builder.with_identifiers(partition_key=name).build()
        app.update_state(State(before))
        try:
            _, result, state = app.step({"payload": payload})
        except Exception as raised:
            return type(raised), id(raised.args[0])
        return id(result["echo"]), {key: id(value) for key, value in visible(state).items()}

    burr_spans.clear()
    assert outcome(OTelHook(name, max_bytes=max_bytes, capture=capture)) == outcome()
    assert len(burr_spans.finished) - len(burr_spans.named("burr.continuation")) == 3
    assert encode_spans(burr_spans.finished).SerializeToString()
    for span in burr_spans.finished:
        assert len(span.attributes) < 64 and content_bytes(span) <= max_bytes
        assert all(value == value for value in span.attributes.values())
    for key in ("burr.state.diff", "burr.state.edits", "burr.inputs", "burr.result"):
        json.loads(burr_spans.steps[0].attributes.get(key, "[]"), parse_constant=pytest.fail)
