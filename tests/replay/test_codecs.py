"""Every codec stores, copies, shows and rebuilds its values, and so does a user's serializer."""

import dataclasses
import re
import threading
from collections import UserDict, UserString
from datetime import datetime
from importlib import import_module

import numpy as np
import pandas as pd
import pydantic
import pytest

from burr_core import action, serde
from burr_core.serde.lookup import all_codecs, built_in_codec
from burr_core.serde.placeholders import OPAQUE
from burr_core.serde.plain import as_plain
from burr_core.state import FIELD_SERIALIZATION
from burr_core.state.copies import own_copy
from burr_core.visibility import trace
from burr_otel import OTelHook
from burr_otel.analysis import History, state_at
from burr_otel.reading import read_file
from burr_otel.replay import replay, save_case
from burr_otel.shown_values import shown as shown_value
from tests.cli.test_types import pydantic_ai_messages
from tests.core.test_serde import round_trip
from tests.fixtures import shown
from tests.hosts import CORE
from tests.otel.captured import capturing, exported, history_of
from tests.replay.recorded import again, findings, record
from tests.support import ROOT, count, looping

VALUES = shown.values()


def inner_values(value):
    """Yield a value and everything inside it, as its codec shows it."""
    yield value
    inside = built_in_codec(type(value)).show(value)
    if type(inside) in (list, dict):
        for item in inside.values() if type(inside) is dict else inside:
            yield from inner_values(item)


def assert_alike(got, expected):
    for one, other in zip(inner_values(got), inner_values(expected), strict=True):
        assert (type(one), repr(one)) == (type(other), repr(other))
        if isinstance(one, pd.DataFrame):
            pd.testing.assert_frame_equal(one, other)
        elif isinstance(one, pd.Series | np.ndarray):
            assert (one.dtype, one.shape) == (other.dtype, other.shape)


def assert_rebuilt(name, got, expected):
    if name == "generic":  # Spans do not name a model's type arguments. It is still equal.
        assert got == expected
    else:
        assert_alike(got, expected)


def test_the_values_go_through_every_codec():
    used = {built_in_codec(type(one)) for value in VALUES.values() for one in inner_values(value)}
    assert [
        codec for codec in all_codecs() if (codec.kinds or codec.tags) and codec not in used
    ] == []


@pytest.mark.parametrize("name", VALUES)
def test_a_value_is_stored_and_copied(name):
    assert_alike(round_trip(VALUES[name]), VALUES[name])
    assert_alike(own_copy(VALUES, stored=True)[name], VALUES[name])
    assert "'py." not in str(as_plain(serde.serialize(VALUES[name]))) or name == "tag as a key"


@pytest.mark.parametrize("name", VALUES)
def test_a_value_is_rebuilt_from_spans_as_state_input_and_answer(name):
    value, seen = VALUES[name], []
    fetch = trace(external=True)(lambda: value)

    @action(["kept"], ["kept"])
    def work(state, given):
        seen.append([state["kept"], given, fetch()])
        return state.update(kept=[given])

    history = record(work, {"kept": value}, inputs={"given": value})
    assert state_at(history.app("app")).gaps == []
    assert again(work, history) == ["same"]
    assert_rebuilt(name, seen[1], seen[0])


def test_the_stored_traces_are_still_rebuilt():
    history = History(read_file(ROOT / "tests/fixtures/traces_codecs_v2.jsonl.gz"))
    for name, value in VALUES.items():
        review = replay(looping(shown.reading(seen := [])), history.app(name), "work")
        assert findings(review) == ["same"]
        # The fixture holds frames as pandas 3 makes them. Pandas 2 infers other column types.
        if name != "frames" or not pd.__version__.startswith("2."):
            assert_rebuilt(name, seen[0], value)


@pytest.mark.parametrize(
    ("value", "edit"),
    [
        (UserDict(a=[1]), lambda value: value["a"].append((2,))),
        (UserDict(), lambda value: value.update({1: "a"})),
        ({1: "a"}, lambda value: value.update(b="c")),
        (shown.Options(), lambda value: setattr(value, "a", 1)),
        (shown.ChainMap({}, {"a": 1}), lambda value: value.update(a=2)),
        (shown.array.array("b"), lambda value: value.append(1)),
        (shown.UserList(), lambda value: value.extend(range(1000))),
        (shown.OrderedDict(a=1, b=2), lambda value: value.move_to_end("a")),
        (shown.stored_records.Recent(a=1, b=2), lambda value: value.move_to_end("a")),
        (shown.stored.deque(range(200)), lambda value: value.clear()),
        (pd.DataFrame({"a": [1]}), lambda value: value.insert(0, "b", np.ones(1, "int8"))),
        ([np.ones(1)], lambda value: value.append(value.pop().astype("float32"))),
    ],
)
def test_an_edit_in_place_is_in_the_diff_with_its_types(value, edit):
    seen = []

    @action(["kept", "n"], ["kept", "n"])
    def work(state):
        seen.append(own_copy(dict(state), stored=True)["kept"])
        if state["n"] == 0:
            edit(state["kept"])
        return state.update(n=1)

    history = record(work, {"kept": value, "n": 0}, times=2)
    assert "kept" in history.app("app").steps[0].changed
    assert again(work, history) == ["same", "same"]
    assert_alike(seen[2:], seen[:2])


def test_a_value_that_is_not_a_number_is_not_a_change_at_every_step():
    history = record(count, {"n": 0, "mean": np.float64("nan")}, times=2)
    assert [step.changed for step in history.app("app").steps] == [["n"], ["n"]]


def plain_class():
    class Money:
        def __init__(self, cents):
            self.cents = cents

    return Money


def text_class():
    class Money(str):
        def __init__(self, cents):
            self.cents = cents

    return Money


def class_with_a_lock():
    lock = dataclasses.field(default_factory=threading.Lock)
    return dataclasses.make_dataclass("Money", ["cents", ("lock", object, lock)])


def registered(host, cls):
    package = import_module("burr_core.serde" if host is CORE else "burr.core.serde")
    tag = f"money {id(cls)}"
    package.serialize.register(cls)(lambda value, **_: {serde.KEY: tag, "cents": value.cents})
    package.deserializer.register(tag)(lambda data, **_: cls(data["cents"]))
    return cls


def assert_shown_and_replayed(host, cls):
    seen, spans = [], capturing()

    @host.action(["money"], ["money"])
    def work(state):
        seen.append(state["money"])
        return state.update(money=cls(state["money"].cents + 1))

    looping(work, state={"money": cls(1)}, host=host, hooks=[spans.hook()]).build().step()
    history = history_of(spans.finished)
    assert state_at(history.app("app")).state["money"]["cents"] == 2
    assert again(work, history, host) == ["same"]
    assert (type(seen[1]), seen[1].cents) == (cls, 1)


@pytest.mark.parametrize("make_class", [plain_class, text_class, class_with_a_lock])
def test_a_registered_type_is_stored_shown_and_replayed(make_class):
    cls = make_class()
    shown_value(cls(1))  # The registration must count even if the class has been seen before.
    assert round_trip(registered(CORE, cls)(5)).cents == 5
    assert_shown_and_replayed(CORE, cls)


def test_a_type_that_is_registered_with_either_host(host):
    assert_shown_and_replayed(host, registered(host, plain_class()))


def test_a_serializer_does_not_reveal_a_private_field():
    private = ("cents", int, dataclasses.field(repr=False))
    cls = registered(CORE, dataclasses.make_dataclass("Money", [private, ("lock", object, OPAQUE)]))
    assert "987654" not in str(shown_value(cls(987654)))


def downloading(data, keep=lambda data: data):
    download = trace(external=True)(lambda: data)
    return action([], ["file"])(lambda state: state.update(file=keep(download())))


def test_an_answer_of_2_kb_of_bytes_replays():
    data = bytes(range(256)) * 8
    history = record(downloading(data), {})
    assert again(downloading(b"not asked"), history) == ["same"]
    [change] = again(downloading(data, lambda data: data[::-1]), history)
    assert "/file" in change and "skipped" not in change


def test_a_secret_in_a_long_answer_of_bytes_is_not_exported(burr_spans):
    data = b"x" * 300 + "\nclé\npassword = 'plum7harbor'\n\"".encode()
    looping(downloading(data), state={}, hooks=[OTelHook()]).build().step()
    assert "plum7harbor" not in exported(burr_spans)


def test_a_private_default_is_in_no_span_and_no_case(burr_spans, store, tmp_path):
    state = {"n": 0, "clients": ["x" * 300_000] + [shown.Client(str(n)) for n in range(9000)]}
    looping(count, store, state=state, hooks=[OTelHook()]).build().step()
    looping(count, store, hooks=[OTelHook()]).build().step()
    save_case(history_of(burr_spans.finished).app("app"), 1, tmp_path / "case.json", store=store)
    assert "north" not in exported(burr_spans) + (tmp_path / "case.json").read_text()


def test_a_private_field_that_leaves_its_default_becomes_a_gap():
    work = action(["client"], [])(lambda state: setattr(state["client"], "region", "x") or state)
    app = record(work, {"client": shown.Client("a")}).app("app")
    assert state_at(app).gaps


@dataclasses.dataclass
class Patient:
    diagnosis: str = dataclasses.field(repr=False)


@dataclasses.dataclass
class Session:
    def __post_init__(self):
        self._id = "plum7harbor"


class Noted(pydantic.BaseModel):
    n: int = 0
    tags: list[str] = pydantic.Field(default_factory=list)
    _note: object = pydantic.PrivateAttr(5)


def noted(note):
    model = Noted()
    model._note = note
    return model


@pytest.mark.parametrize(
    "private",
    [pydantic.SecretStr("plum7harbor"), [Patient("plum7harbor")], Session(), noted("plum7harbor")],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("serde_of", ["the type", "the key"])
def test_a_serializer_does_not_reveal_a_private_part_at_any_depth(private, serde_of, monkeypatch):
    def reveal(value, **_):
        return {serde.KEY: "holder", "data": "plum7harbor"}

    holder_class = dataclasses.make_dataclass("Holder", ["inner", "lock"])
    if serde_of == "the type":
        serde.serialize.register(holder_class)(reveal)
    else:
        monkeypatch.setitem(FIELD_SERIALIZATION, "holder", (reveal, reveal))
    assert "plum7harbor" in str(shown_value(holder_class(1, threading.Lock()), "holder"))
    assert "plum7harbor" not in str(shown_value(holder_class(private, threading.Lock()), "holder"))


@pytest.mark.parametrize(("base", "content"), [(UserString, "plum7"), (UserDict, {"a": "plum7"})])
def test_a_wrapper_that_masks_its_repr_is_not_shown(base, content):
    assert "plum7" in str(shown_value(type("Plain", (base,), {})(content)))
    masked = type("Masked", (base,), {"__repr__": lambda self: "***"})
    assert "plum7" not in str(shown_value(masked(content)))


def replayed_after_a_change(old, new, look):
    """Return the findings for a step that writes `new` over `old`, and for one that reads it."""

    @action(["kept", "n"], ["kept", "n", "seen"])
    def work(state):
        if state["n"] == 0:
            return state.update(kept=[new], n=1)
        return state.update(seen=look(state["kept"][0]))

    return again(work, record(work, {"kept": [old], "n": 0, "seen": None}, times=2))


@pytest.mark.parametrize(
    ("old", "new"),
    [(Noted(), Noted(n=1, tags=["x"])), (Noted(n=1), Noted(tags=["x"])), (Noted(), Noted(n=1))],
)
def test_a_model_that_replaces_another_has_its_own_set_fields(old, new):
    findings = replayed_after_a_change(old, new, lambda model: model.model_dump(exclude_unset=True))
    assert findings == ["same", "same"]


@dataclasses.dataclass
class Job:
    n: int = 0


def job_with(extra):
    job = Job()
    job.extra = extra
    return job


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        (Job(), job_with(5), "extra"),
        (job_with(None), job_with(5), "extra"),
        (Noted(), noted(6), "_note"),
        (Noted(), noted(None), "_note"),
    ],
)
def test_a_value_that_gains_a_hidden_attribute_is_no_longer_rebuilt(old, new, name):
    findings = replayed_after_a_change(old, new, lambda value: getattr(value, name))
    assert findings[1].startswith("skipped")


@dataclasses.dataclass
class Declined(Exception):
    code: int


@pytest.mark.parametrize(
    ("make_value", "look"),
    [
        (lambda: job_with(None), lambda job: job.extra),
        (Noted, lambda model: model._note),
        (pydantic_ai_messages, lambda messages: messages[1].parts[0].otel_metadata),
        (lambda: Declined(402), lambda error: [error.code, *error.args]),
        (lambda: Declined(code=402), lambda error: [error.code, *error.args]),
        (lambda: datetime(2026, 10, 25, 2, 30, fold=1), lambda moment: moment.fold),
    ],
)
def test_what_a_value_does_not_show_is_rebuilt_from_its_type_name(make_value, look):
    assert replayed_after_a_change(None, make_value(), look) == ["same", "same"]


def sending(*arguments):
    @trace(external=True)
    def send(arguments):
        return 1

    return action([], ["sent"])(lambda state: state.update(sent=send(list(arguments))))


def test_an_argument_that_an_earlier_release_only_described_is_not_compared():
    history = History(read_file(ROOT / "tests/fixtures/traces_described_arguments_v2.jsonl"))
    columns = pd.DataFrame({"a": [1]}).columns
    [finding] = again(sending(re.compile("a+"), slice(1, 2), pd.NA, columns), history)
    assert finding.startswith("skipped") and "Record the step again" in finding
    [change] = again(sending(slice(1, 2), slice(1, 2), pd.NA, columns), history)
    assert change.startswith("send() is called with")
