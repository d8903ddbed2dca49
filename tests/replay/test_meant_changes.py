"""A replay allows for the changes that the user declares: upgrades and ignored places."""

import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

from burr_core import ApplicationBuilder, GraphBuilder, action, when
from burr_otel import OTelHook
from burr_otel.reading import TraceError
from burr_otel.replay import accept_case, replay, replay_case, save_case
from burr_otel.testing import assert_case
from tests.otel.captured import history_of
from tests.replay.recorded import again, findings, record
from tests.support import looping

OLD = (
    GraphBuilder()
    .with_actions(price=action(["cents"], ["cents"])(lambda state: state.increment(cents=100)))
    .with_actions(bill=action(["cents"], ["said"])(lambda state: state.update(said="Pay")))
    .with_transitions(("price", "bill", when(cents__gt=0)), ("bill", "price"))
    .build()
)


def in_euros(state):
    if "cents" not in state:
        return state
    return state.update(euros=Decimal(state["cents"]) / 100).wipe(delete=["cents"])


def today(store, step=1, **upgrades):
    """`price` is `quote` now, and it counts euros in place of cents. `bill` reads a new key."""
    quote = action(["euros"], ["euros"])(lambda state: state.update(euros=state["euros"] + step))
    bill = action(["verb"], ["said"])(lambda state: state.update(said=state["verb"]))
    upgrades = {
        "renamed": {"price": "quote"},
        "fill_defaults": True,
        "migrate": in_euros,
    } | upgrades
    return (
        ApplicationBuilder()
        .with_actions(quote=quote, bill=bill)
        .with_transitions(("quote", "bill", when(euros__gt=0)), ("bill", "quote"))
        .initialize_from(store, True, {"verb": "Pay"}, "quote", **upgrades)
    )


@pytest.fixture
def old(burr_spans, store):
    builder = ApplicationBuilder().with_graph(OLD).with_identifiers("app").with_hooks(OTelHook())
    builder.initialize_from(store, True, {"cents": 0}, "price").with_state_persister(store)
    for _ in range(2):
        builder.build().run(halt_after=["bill"])
    return history_of(burr_spans.finished)


@pytest.mark.parametrize("has_database", [False, True])
def test_upgrades_apply_to_recorded_steps(old, store, has_database):
    options = {"store": store if has_database else None}
    review = replay(today(store), old, "*", **options)
    assert findings(review) == ["same"] * 4 and all(step.was_run for step in review.steps)
    changed = findings(replay(today(store, step=2), old, "quote", **options))
    assert changed == ['/euros "1" → "2"', "same", '/euros "2" → "3"', "same"]
    without_defaults = findings(replay(today(store, fill_defaults=False), old, "bill", **options))
    assert "KeyError" in without_defaults[1]
    assert findings(replay(today(store, renamed={}), old))[0] == "the graph has no action price"


def test_a_migration_that_fails_or_has_a_side_effect(old, store, desk, tmp_path):
    found = findings(replay(today(store, migrate=lambda state: 1 / 0), old, "quote"))
    assert found[0].startswith("migrate fails with ZeroDivisionError")
    writes = today(store, migrate=lambda state: (tmp_path / "log").touch())
    assert "The guard stopped" in findings(replay(writes, old, "*"))[0]
    assert not (tmp_path / "log").exists()
    assert "The guard stopped" in desk.fork(writes, at=0).stopped
    with pytest.raises(TraceError, match="fails with ZeroDivisionError"):
        desk.fork(today(store, migrate=lambda state: 1 / 0), at=0)
    with pytest.raises(TraceError, match="'qoute', which is not an action"):
        replay(today(store, renamed={"price": "qoute"}), old)


def test_unchanged_code_is_the_same_though_migrate_tidies_what_it_writes(store):
    work = action([], ["code"])(lambda state: state.update(code="EUR"))
    agent = looping(work, store, migrate=lambda state: state.update(code=state["code"].lower()))
    assert findings(replay(agent, record(work, {"code": "usd"}), "work")) == ["same"]


def test_a_redacted_value_that_migrate_moves_or_uses_stays_unknown(store):
    history = record(action([], [])(lambda state: state), {"password": "hunter2-hunter2"})
    work = action(["login"], [])(lambda state: state)
    for make_login in (lambda secret: [secret], lambda secret: secret.upper()):
        agent = looping(
            work,
            store,
            migrate=lambda state, f=make_login: state.update(login=f(state["password"])),
        )
        assert "'password' is redacted" in findings(replay(agent, history, "work"))[0]


def test_upgrades_apply_to_a_case_and_accepting_writes_them_down(old, store, tmp_path):
    path = tmp_path / "case.json"
    save_case(old.app("app"), 2, path)
    assert_case(today(store), path)
    assert accept_case(today(store, step=2), path).verdict == "changed"
    saved = json.loads(path.read_text())
    assert (saved["action"], saved["state"]["euros"]) == ("quote", "1")
    assert_case(today(store, step=2), path)
    assert replay_case(today(store), path).verdict == "changed"


@pytest.mark.parametrize("start", [{"at": 0}, {"at": 0, "before": True}])
def test_upgrades_apply_to_a_fork(old, store, desk, start):
    done = desk.fork(today(store, step=2), {"euros": 10}, turns=1, **start)
    assert done.state["euros"] == (14 if "before" in start else 12)
    assert (done.state["said"], done.next_action, done.until.sequence_id) == ("Pay", "quote", 3)


@dataclass
class Line:
    worker: object
    amount: object


def writing(lines, **others):
    def work(state):
        return {"lines": lines}, state.update(lines=lines, **others)

    return action([], ["lines", *others])(work)


@pytest.mark.parametrize(
    ("work", "ignore", "finding"),
    [
        (writing([Line("b", 1), Line(Decimal(2), 2)]), "/lines/*/worker", "same"),
        (writing([Line("b", 1)], extra=1), ["lines", "/extra"], "same"),
        (writing([Line("a", 1), Line("a", 2), Line("a", 3)]), "/lines/2", "same"),
        (writing([Line("b", 1), Line("b", 3)]), "/lines/*/worker", "/lines/1/amount 2 → 3"),
        (writing([Line("b", 1)]), "/lines/*/worker", "/lines/1 loses"),
        (writing([Line("b", 1), Line("a", 2)]), "/line", '/lines/0/worker "a" → "b"'),
        (writing([Line("b", 1), {"worker": "a", "amount": 2}]), "/lines/0", "/lines/1 is plain"),
    ],
)
def test_only_the_ignored_places_may_differ(work, ignore, finding, tmp_path):
    history = record(writing([Line("a", 1), Line("a", 2)]))
    [found] = again(work, history, ignore=ignore)
    assert found.startswith(finding)
    save_case(history.app("app"), 0, tmp_path / "case.json")
    verdict = replay_case(looping(work), tmp_path / "case.json", ignore=ignore).verdict
    assert verdict == ("same" if finding == "same" else "changed")


def test_an_ignored_place_need_not_be_known():
    work = writing([{"password": "hunter2-hunter2", "n": 1}])
    assert again(work, record(work))[0].startswith("skipped")
    assert again(work, record(work), ignore="/lines/*/password") == ["same"]
    with pytest.raises(TraceError, match="takes a key or a JSON pointer"):
        again(work, record(work), ignore="")
