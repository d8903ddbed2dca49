"""A program from Apache Burr works, or is told why not."""

import dataclasses
import functools
import importlib
import json
import re
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import burr.core
import pytest
from burr.tracking import LocalTrackingClient

from burr_core import ApplicationBuilder, State, action
from burr_core.errors import BurrError, ContractError, ErrorStandIn
from burr_core.lifecycle.default import SlowDownHook, StateAndResultsFullLogger
from burr_core.parallelism import map_reduce_action
from burr_otel import OTelHook
from burr_otel.hosts.apache import setup_warnings
from tests.fixtures.stored_records import Declined
from tests.hosts import APACHE
from tests.support import ROOT, count, looping, raises, steps

GUIDE = (ROOT / "docs/guides/porting.md").read_text("utf-8")


def test_an_undeclared_write_points_to_the_contract():
    with pytest.raises(ContractError, match=re.escape('with_contract("warn")')):
        looping(action([], [])(lambda state: state.update(n=1))).build().step()
    assert 'with_contract("warn")' in GUIDE.partition("\n## ")[0]


def test_a_leftover_tracker_says_what_to_use(tmp_path):
    with pytest.raises(BurrError, match="OTelHook"):
        ApplicationBuilder().with_tracker("local", project="a")
    builder = ApplicationBuilder().with_actions(count).with_hooks(OTelHook())
    builder.initialize_from(LocalTrackingClient("a", str(tmp_path)), True, {"n": 0}, "count")
    with pytest.raises(BurrError, match="persister"):
        builder.build()


@pytest.mark.parametrize("is_tracked", [False, True])
def test_apache_burr_loading_from_a_tracker_that_nothing_writes_to(tmp_path, caplog, is_tracked):
    tracker = LocalTrackingClient("a", str(tmp_path))
    builder = burr.core.ApplicationBuilder().with_actions(work=burr.core.Result())
    builder.initialize_from(tracker, True, {}, "work").with_hooks(OTelHook())
    (builder.with_tracker(tracker) if is_tracked else builder).build()
    assert ("give a persister" in caplog.text) != is_tracked


@pytest.mark.parametrize(
    ("version", "is_old"), [("0.38.0", True), ("0.39.1", False), ("1.0rc1", False)]
)
def test_an_old_apache_burr_is_warned_of(monkeypatch, caplog, version, is_old):
    assert setup_warnings.installed_version() == "0.43.0"
    assert "0.39.1" in (ROOT / "docs/guides/apache-burr.md").read_text("utf-8")
    monkeypatch.setattr(setup_warnings, "installed_version", lambda: version)
    looping(burr.core.Result(), host=APACHE, hooks=[OTelHook()]).build()
    assert ("older than 0.39.1" in caplog.text) == is_old


@pytest.mark.parametrize(
    "path",
    [
        "parallelism:SubgraphType",
        "parallelism:PassThroughMapActionsAndStates",
        "lifecycle.default:StateAndResultsFullLogger",
        "lifecycle:StateAndResultsFullLogger",
        "integrations.pydantic:model_from_state",
        "state:FIELD_SERIALIZATION",
        "action:State",
        "application:State",
    ],
)
def test_a_name_that_programs_import(path):
    module, name = path.split(":")
    assert name in importlib.import_module(f"burr_core.{module}").__all__


def test_every_module_that_the_guide_maps_to_exists():
    table = GUIDE.partition("## Imports")[2].partition("\n## ")[0]
    ours = set(re.findall(r"`(burr_core(?:\.[a-z_]+)*)`", table))
    assert len(ours) > 8 and all(importlib.util.find_spec(module) for module in ours)


def test_the_guide_covers_each_package_of_apache_burr_that_programs_import():
    table = GUIDE.partition("## Imports")[2].partition("\n## ")[0]
    for module in ("burr.common.async_utils", "burr.tracking", "burr.testing"):
        assert importlib.util.find_spec(module) and f"| `{module}` |" in table


def test_the_ready_made_hooks(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", (slept := []).append)
    hooks = [StateAndResultsFullLogger(path := tmp_path / "log.jsonl"), SlowDownHook(1, 2)]
    steps(looping(state={"n": 0, "odd": {1}}, hooks=hooks).build(), 2)
    assert path.stat().st_mode & 0o777 == 0o600
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(line["action"], line["state"]["n"]) for line in lines] == [("work", 1), ("work", 2)]
    assert slept == [1, 2, 1, 2]


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Answering(Exception):
    def __getattr__(self, name):
        return None


@pytest.mark.parametrize(
    "error", [KeyError("k"), Frozen(1), Answering()], ids=["plain", "frozen", "answering"]
)
def test_the_traceback_names_the_action_the_app_and_the_step(mode, error):
    app = looping(mode.action(raises(error))).build()
    for _ in range(2):
        with pytest.raises(type(error)):
            mode.step(app)
    assert error.__notes__ == ["In action 'work' of app 'app', at step 1."]
    assert sys.version_info < (3, 11) or "at step 1" in "".join(traceback.format_exception(error))


def logged(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))


@logged
@action([], [])
def bound_later(state, client):
    return state


def test_a_decorator_above_action_is_warned_of_once(caplog):
    below = action([], [])(logged(lambda state, client: state))
    looping(below).build(), looping(below.bind(client=1)).build()
    assert not caplog.text
    above = logged(action([], [])(lambda state: state))
    looping(above).build(), looping(above).build(), bound_later.bind(client=1)
    assert re.findall(r"Action '(\w+)' has a decorator above", caplog.text) == [
        "work",
        "bound_later",
    ]


class Twice(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")


@action([], [])
def fail_in_a_child(state):
    class Local(Exception):
        pass

    raise {"keyword": Declined(code=7), "formats": Twice(7), "local": Local("no")}[state["kind"]]


@pytest.mark.parametrize(
    ("kind", "arrives_as", "message"),
    [
        ("keyword", Declined, "declined with 7"),
        ("formats", Twice, "code 7"),
        ("local", ErrorStandIn, "fail_in_a_child.<locals>.Local: no"),
    ],
)
def test_an_error_that_does_not_pickle_leaves_a_process_map(kind, arrives_as, message):
    work = map_reduce_action(fail_in_a_child, [State({"kind": kind})], lambda s, _: s, [], [], [])
    with pytest.raises(arrives_as) as caught:
        looping(work).with_parallel_executor(ProcessPoolExecutor).build().step()
    assert str(caught.value) == message and "fail_in_a_child" in str(caught.value.__cause__)


def test_every_undeclared_write_is_named_once(caplog):
    updates = [{"a": 1, "b": 1}, {"a": 2, "c": 1}, {"a": 3, "b": 2}]
    work = action([], [])(lambda state: state.update(**updates[state["__SEQUENCE_ID"]]))
    with pytest.raises(ContractError, match="wrote 'a', 'b', which are not"):
        looping(work).build().step()
    steps(looping(work).with_contract("warn").build(), 3)
    assert [re.findall(r"'(\w)'", message) for message in caplog.messages] == [["a", "b"], ["c"]]
