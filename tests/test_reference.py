"""A small fleet of the reference agent. `tests/e2e` runs the whole one."""

import json
import shlex
import sys

from burr_core.persistence import SQLitePersister
from burr_otel.analysis import History
from burr_otel.reading import read_file
from examples.reference import agent, tools
from examples.reference.fleet import run_fleet
from examples.reference.measure import states
from examples.reference.model import scripted_client
from tests.fleet import assert_every_state_is_exact
from tests.otel.captured import capturing, history_of
from tests.support import run


def test_the_command_leaves_traces_and_checkpoints_to_explore(tmp_path):
    command = [sys.executable, "-m", "examples.reference", "--conversations", 4]
    advice = [shlex.split(line) for line in run(command, tmp_path).stdout.splitlines()[2:-1]]
    variables = dict([advice[0][1].split("=")])
    answers = [run(question, tmp_path, check=False, **variables) for question in advice[1:]]
    assert {answer.returncode for answer in answers} <= {0, 3} and "NEVER POLL" in answers[2].stdout
    assert all("redacted" in line for answer in answers for line in answer.stderr.splitlines())

    history = History(read_file(tmp_path / "fleet" / "traces.jsonl"))
    with SQLitePersister(tmp_path / "fleet" / "checkpoints.db") as store:
        assert assert_every_state_is_exact(history, states(store))[0] > 200
    taken = [step for app in history.apps.values() for step in app.steps]
    assert any(step.children for step in taken) and any(step.tokens for step in taken)
    assert {step.status for step in taken} == {"completed", "failed"}
    assert history.parent_of(history.app("c001-fork-fork")).app_id == "c001-fork"
    assert "holds a fleet already" in run(command, tmp_path, check=False).stderr


def test_one_command_finds_each_thing_that_is_planted(tmp_path):
    command = [sys.executable, "-m", "examples.reference", "--conversations", 3, "--plant"]
    advice = run(command, tmp_path).stdout.splitlines()[3:-1]
    found = {}
    for line in advice:
        question = [*shlex.split(line, comments=True), "--json", "--traces", "fleet"]
        apps = json.loads(run(question, tmp_path).stdout)["apps"]
        found[line.partition("# ")[2]] = [app["app_id"] for app in apps]
    with SQLitePersister(tmp_path / "fleet" / "checkpoints.db") as store:
        last = {app_id: state for app_id, _, state in states(store) if state.get("order")}
        quoted = {one.app_id for one in store.list_apps() if one.position == "quote"}
    wrong = {a for a, s in last.items() if s["order"]["currency"] == "JPY" and s["amount"]}

    assert found["a loop: c003"] == ["c003"] and found["a slow turn: c004"][0] == "c004"
    assert set(found["a wrong amount: c005"]) == wrong >= {"c005"}
    assert set(found["a pending approval: c006"]) == quoted >= {"c006"}


def test_a_seed_gives_one_fleet_and_a_limit_on_attributes_loses_nothing_of_it(store, tmp_path):
    spans = capturing(longest=2048)
    run_fleet(store, [spans.hook()], 2, seed=1)
    assert_every_state_is_exact(history_of(spans.finished), states(store))
    with SQLitePersister(tmp_path / "again.db") as again:
        again.initialize()
        run_fleet(again, [], 2, seed=1)
        assert sorted(states(again), key=lambda s: s[:2]) == sorted(
            states(store), key=lambda s: s[:2]
        )


def test_an_outage_of_the_index_ends_in_an_apology(store, clock, monkeypatch):
    monkeypatch.setattr(tools, "STAYS_DOWN", 1)
    with scripted_client() as client:
        graph = agent.graph(client, tools.Index(0, failure_rate=1))
        app = agent.handle(graph, store, [], "c", {"message": "What is assert?"})
    assert app.state["history"][-1]["content"].startswith("Sorry, the search is down (Connection")
    assert (app.get_next_action().name, app.state["searches"], app.sequence_id) == ("receive", 0, 5)
