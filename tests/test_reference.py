"""A small fleet of the reference agent. `tests/e2e` runs the whole one."""

import json
import shlex
import sys

import pytest

from burr_core.persistence import AsyncInMemoryPersister, SQLitePersister
from burr_otel.analysis import History
from burr_otel.reading import read_file
from examples.reference import agent, mock_model, tools
from examples.reference.fleet import Fleet, run_fleet
from examples.reference.measure import states
from tests.fleet import assert_every_state_is_exact, async_store, finish, printed_counts
from tests.otel.captured import capturing, history_of
from tests.support import run


def test_the_command_leaves_traces_and_checkpoints_to_explore(tmp_path):
    command = [sys.executable, "-m", "examples.reference", "--conversations", 4]
    output = run(command, tmp_path).stdout
    advice = [shlex.split(line) for line in output.splitlines()[3:-1]]
    variables = dict([advice[0][1].split("=")])
    answers = [run(question, tmp_path, check=False, **variables) for question in advice[1:]]
    assert {answer.returncode for answer in answers} <= {0, 3} and "NEVER POLL" in answers[2].stdout
    assert all("redacted" in line for answer in answers for line in answer.stderr.splitlines())

    total = json.loads(run([*advice[4], "--json"], tmp_path, **variables).stdout)["total"]
    counted = printed_counts(output)
    for name in ("calls", "input_tokens", "output_tokens"):
        assert total[name] == counted[name] > 100

    history = History(read_file(tmp_path / "fleet" / "traces.jsonl"))
    with SQLitePersister(tmp_path / "fleet" / "checkpoints.db") as store:
        assert assert_every_state_is_exact(history, states(store))[0] > 200
    taken = [step for app in history.apps.values() for step in app.steps]
    assert any(step.children for step in taken) and any(step.tokens for step in taken)
    assert {step.status for step in taken} == {"completed", "failed"}
    assert sum(step.action == "refund" for step in taken) == counted["payments"] > 0
    assert history.parent_of(history.app("c001-fork-fork")).app_id == "c001-fork"
    assert "holds a fleet already" in run(command, tmp_path, check=False).stderr


def test_one_command_finds_each_thing_that_is_planted(tmp_path):
    command = [sys.executable, "-m", "examples.reference", "--conversations", 3, "--plant"]
    advice = run(command, tmp_path).stdout.splitlines()[4:-1]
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


def played(database, hooks):
    """Play a small fleet, and return its states."""
    with async_store(database) as store:
        finish(run_fleet(store, hooks, 2, seed=1))
    with SQLitePersister(database) as store:
        return sorted(states(store), key=lambda checkpoint: checkpoint[:2])


def without_ids_and_times(checkpoints):
    masked = dict.fromkeys(["turn_id", "refund_id", "received_at"])
    return [(app_id, number, state | masked) for app_id, number, state in checkpoints]


def test_a_seed_gives_one_fleet_and_a_limit_on_attributes_loses_nothing_of_it(tmp_path):
    spans = capturing(longest=2048)
    traced = played(tmp_path / "traced.db", [spans.hook()])
    assert_every_state_is_exact(history_of(spans.finished), traced)
    untraced = played(tmp_path / "untraced.db", [])
    assert untraced != traced
    assert without_ids_and_times(untraced) == without_ids_and_times(traced)


@pytest.fixture
def desk():
    return Fleet(AsyncInMemoryPersister(), [])


def test_an_outage_of_the_index_ends_in_an_apology(desk, monkeypatch):
    monkeypatch.setattr(tools.index, "chance_to_go_down", 1)
    monkeypatch.setattr(tools.index, "chance_to_stay_down", 1)
    app = finish(desk.request("c", {"message": "What is assert?"}))
    assert app.state["history"][-1]["content"].startswith("Sorry, the search is down (Connection")
    assert (app.get_next_action().name, app.state["documents"]) == ("receive", [])
    assert app.sequence_id == 5


def test_the_conversation_goes_on_after_an_outage_among_parallel_tools(desk, monkeypatch):
    async def fail(query):
        raise ConnectionError("no answer")

    with monkeypatch.context() as patch:
        patch.setitem(tools.TOOLS_BY_NAME, "find_excerpts", fail)
        app = finish(desk.request("c", {"message": "How does Befunge work?"}))
    assert [message["role"] for message in app.state["history"]] == ["user", "assistant"]
    app = finish(desk.request("c", {"message": "What is assert?"}))
    assert not app.state["history"][-1]["content"].startswith("Sorry")


def test_the_tool_loop_ends_in_an_answer_that_is_streamed_by_the_token(desk):
    pieces, before = [], mock_model.usage()
    question = {"message": "How does Befunge work?"}  # The model finds nothing, and keeps looking.
    app = finish(desk.request("c", question, on_text=pieces.append))
    history = app.state["history"]
    requests_for_tools = [message["tool_calls"] for message in history if "tool_calls" in message]
    assert len(requests_for_tools) == agent.MAX_TOOL_ROUNDS
    assert all(len(tool_calls) > 1 for tool_calls in requests_for_tools)
    assert "".join(pieces) == history[-1]["content"] and len(pieces) > 20
    assert mock_model.usage()["calls"] - before["calls"] == agent.MAX_TOOL_ROUNDS + 2
