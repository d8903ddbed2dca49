"""`replay`, `case` and `fork`, on a small fleet of the reference agent with its planted bugs."""

import json
import re
import shutil
import sys

import pytest

from burr_core.persistence import SQLitePersister
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import replay
from examples.reference import agent, mock_model, planted, releases, tools
from examples.reference.measure import states
from tests.fixtures import replayed
from tests.replay.recorded import findings
from tests.support import ROOT, run, run_python

BUGGY = "examples.reference.releases:buggy"
FIXED = "examples.reference.releases:yen_fixed"
EVERY_ACTION = "--run", "*"
DB = "--db", "checkpoints.db"


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    run([sys.executable, "-m", "examples.reference", "--conversations", 6, "--plant"], folder)
    return folder / "fleet"


@pytest.fixture
def fleet(generated, traces):
    shutil.copy(generated / "traces.jsonl", traces)
    shutil.copy(generated / "checkpoints.db", traces.parent)
    return traces.parent


@pytest.fixture
def wrong(fleet):
    """The steps that quoted a price in yen, by the checkpoints."""
    with SQLitePersister(fleet / "checkpoints.db") as store:
        return {
            (app_id, number)
            for app_id, number, state in states(store)
            if state.get("amount") and state["order"]["currency"] == "JPY"
            if store.load(None, app_id, number)["position"] == "quote"
        }


def changed(answer):
    steps = answer.data["steps"]
    return {(step["app_id"], step["sequence_id"]) for step in steps if step["verdict"] != "same"}


@pytest.fixture
def no_request_and_no_payment():
    mock_model.start()
    before = mock_model.usage(), len(tools.bank.payments)
    yield
    assert (mock_model.usage(), len(tools.bank.payments)) == before


def test_unchanged_code_has_no_change_no_skip_and_no_request(fleet, ask, no_request_and_no_payment):
    before = {path: path.read_bytes() for path in fleet.iterdir()}
    answer = ask("replay", BUGGY, *EVERY_ACTION, *DB, "--json")
    assert (answer.status, answer.err, changed(answer)) == (0, "", set())
    assert len(answer.data["steps"]) > 300 and all(s["was_run"] for s in answer.data["steps"])
    assert ask("replay", BUGGY).out.startswith("Only the routing was checked")
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("source", [(), DB])
def test_the_fix_changes_exactly_the_steps_that_were_wrong(wrong, ask, source):
    answer = ask("replay", FIXED, "--run", "quote", *source, "--json")
    assert answer.status == 4 and changed(answer) == wrong != set()
    first = ask("replay", FIXED, "--run", "quote", *source).out.splitlines()[0]
    assert first.startswith(f"quote: {len(wrong)} of ") and " steps changed, /amount " in first


def test_an_export_has_all_that_a_replay_needs(fleet, ask):
    ask("export", "c001-fork", "-o", "one.jsonl.gz")
    answer = ask("replay", BUGGY, *EVERY_ACTION, "--traces", "one.jsonl.gz", "--json")
    assert answer.status == 0 and answer.data["same"] > 10


def without_a_model():
    return releases.builder_for(planted.build_graph())


def test_a_replay_needs_no_model_to_be_running(fleet):
    command = [sys.executable, "-m", "burr_otel", "replay", f"{__name__}:without_a_model", "c001"]
    review = json.loads(run([*command, *EVERY_ACTION, *DB, "--json"], fleet).stdout)
    assert review["same"] == len(review["steps"])
    assert {"classify", "answer"} <= {step["action"] for step in review["steps"]}


def test_apps_and_filters(wrong, ask):
    for words in (["c008"], ["--where", "amount < 100", "c008", "c003", "--action", "quote"]):
        answer = ask("replay", FIXED, "--run", "quote", *words, "--json")
        assert changed(answer) >= {("c008", 3)}
        assert {step["app_id"] for step in answer.data["steps"]} <= {"c008", "c003"}


def test_a_reworded_prompt_shows_the_words_that_differ(fleet, ask, no_request_and_no_payment):
    reworded = "examples.reference.releases:reworded"
    answer = ask("replay", reworded, "c001", "c002", "--run", "answer", *DB)
    finding, _summary = answer.out.splitlines()
    assert answer.status == 4 and re.match(r"answer: (\d+) of \1 steps changed", finding)
    assert "[-short-]{+thorough+} and [-friendly-]{+formal+}" in finding
    assert len(finding) < 400  # The prompt has thousands of characters.


def without_summaries():
    builder = releases.builder_for(planted.build_graph())
    edges = builder.graph_builder.transitions
    edges[:] = [edge for edge in edges if edge[1] != "summarize_history"]
    return builder


def test_a_reworded_prompt_and_a_removed_transition_are_caught(fleet, ask, monkeypatch):
    prompt = agent.CLASSIFY_PROMPT.replace("compare", "complain")
    monkeypatch.setattr(agent, "CLASSIFY_PROMPT", prompt)
    answer = ask("replay", BUGGY, "--run", "classify")
    assert answer.status == 4 and "openai.chat.completions" in answer.out
    assert "complain" in answer.out and "compare" in answer.out
    answer = ask("replay", f"{__name__}:without_summaries")
    assert answer.status == 4
    assert "after answer it goes to receive, where it went to summarize_history" in answer.out


def test_a_case_fails_before_the_fix_and_passes_after_it(fleet, ask):
    assert "personal data" in ask("case", "c008", "--at", 3, "-o", "yen.json").out
    assert ask("replay", FIXED, "--case", "yen.json").status == 4
    assert ask("replay", FIXED, "--case", "yen.json", "--accept").status == 0
    (fleet / "burr-traces.jsonl").unlink()
    assert ask("replay", BUGGY, "--case", "yen.json").status == 4
    assert ask("replay", FIXED, "--case", "yen.json").status == 0


def test_a_skip_is_status_3_with_its_remedy(traces, ask):
    shutil.copy(ROOT / "tests/fixtures/traces_v1.jsonl", traces)
    name = History(read_file(traces)).app("twig").steps[0].action
    (traces.parent / "old_agent.py").write_text(
        "from burr_core import GraphBuilder\nfrom tests.support import count\nprint('Hello')\n"
        f"graph = GraphBuilder().with_actions({name}=count).with_transitions(({name!r}, {name!r}))"
    )
    answer = ask("replay", "old_agent:graph", "twig", "--run", name, "--json")
    assert answer.status == 3 and "Record the step again" in answer.data["steps"][0]["reasons"][0]


def test_the_stored_traces_still_replay():
    history = History(read_file(ROOT / "tests/fixtures/traces_v2.jsonl"))
    assert findings(replay(replayed.graph(), history, "add")) == ["same", "same"]


def test_fork_prints_the_diff_and_adds_its_spans_to_the_file(fleet):
    command = [sys.executable, "-m", "burr_otel"]
    forking = [*command, "fork", FIXED, "c008", "--at", 2, *DB, "--turns", 1]
    stopped = run([*forking, "--as", "unpaid"], fleet, check=False)  # The amount is new.
    assert stopped.returncode == 3 and "--answer pay=" in stopped.stdout
    forking += ["--answer", 'pay="R-1"']
    out = run([*forking, "--as", "fixed"], fleet).stdout
    assert "/amount" in out and "/refunded" in out and "fixed is paused before receive" in out
    setting = "--set", "history_summary=Be brief"
    data = json.loads(run([*forking, "--as", "other", *setting, "--json"], fleet).stdout)
    assert (data["app_id"], data["error"]) == ("other", None)
    state = json.loads(run([*command, "state", "other", "--json"], fleet).stdout)
    assert state["history_summary"] == "Be brief"
    assert "fixed" in run([*command, "lineage", "c008"], fleet).stdout
    refused = run([*forking, "--as", "third", "--set", "ammount=1"], fleet, check=False)
    assert refused.returncode == 1 and "'amount'" in refused.stderr


FORKS = """
    import json
    from burr_core.persistence import SQLitePersister
    from burr_otel.analysis import History
    from burr_otel.reading import read_file
    from burr_otel.replay import fork
    from examples.reference import mock_model, releases, tools

    history = History(read_file("burr-traces.jsonl"))
    mock_model.start()

    def report(new_id, release, app_id, at, **options):
        calls, payments = mock_model.usage()["calls"], len(tools.bank.payments)
        with SQLitePersister("checkpoints.db", compact=True) as store:
            result = fork(release, history.app(app_id), at, new_id, store, **options)
        assert result.error is None and result.stopped is None, result.error or result.stopped
        outcome = {
            "calls": mock_model.usage()["calls"] - calls,
            "payments": len(tools.bank.payments) - payments,
            "refunded": result.state["refunded"],
            "history": result.state["history"],
        }
        print(json.dumps(outcome))

    tools.index.chance_to_go_down = 0
    report("same", releases.buggy, "c000", 0, turns=99)
    new_prompt = {"system_prompt": "You are a help desk."}
    report("reworded", releases.buggy, "c000", 0, values=new_prompt, turns=15,
           live=["find_excerpts", "find_lesson"])
    report("paid", releases.buggy, "c008", 0, turns=1, live="pay")
"""


def test_a_fork_past_an_approval_asks_the_model_what_is_new_and_pays_nothing_again(fleet):
    same, reworded, paid = map(json.loads, run_python(FORKS, fleet).stdout.splitlines())
    with SQLitePersister(fleet / "checkpoints.db") as store:
        original = store.load(None, "c000")["state"]
    assert (same["calls"], same["payments"]) == (0, 0)
    assert same["refunded"] == original["refunded"] > 0 and same["history"] == original["history"]
    assert reworded["calls"] > 0 and reworded["refunded"] > 0 and reworded["payments"] == 0
    assert paid["payments"] == 1  # So the bank would have counted a payment.


def test_a_failing_import_names_its_line(tmp_path):
    (tmp_path / "broken.py").write_text("import os\n\nos.environ['NOT_SET_ANYWHERE']\n")
    command = [sys.executable, "-m", "burr_otel", "replay", "broken:graph", "--case", "case.json"]
    shutil.copy(ROOT / "tests/fixtures/case_conversation_v2.json", tmp_path / "case.json")
    error = run(command, tmp_path, check=False).stderr
    assert "Cannot import broken: KeyError: 'NOT_SET_ANYWHERE', at broken.py:3" in error


def raising():
    raise RuntimeError("no\nkey")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["replay", "nowhere:graph"], "Cannot import nowhere: there is no such module"),
        (["replay", "examples.reference.releases"], "module:name"),
        (["replay", "examples.reference.releases:bugy"], "'buggy'"),
        (["replay", "examples.reference.agent:MODEL"], "Its type is str"),
        (["replay", "examples.reference.agent:build_system_message"], "function of no arguments"),
        (["replay", f"{__name__}:raising"], "RuntimeError: no key"),
        (["replay", BUGGY, "--run", "qoute"], "'quote'"),
        (["replay", BUGGY, "--run", "summarize"], "a map's children"),
        (["replay", BUGGY, "c999"], "c999"),
        (["replay", BUGGY, "--db", "missing.db"], "missing.db"),
        (["replay", BUGGY, "--case", "missing.json"], "Cannot read missing.json"),
        (["replay", BUGGY, "--case", "burr-traces.jsonl"], "is damaged"),
        (["case", "c008", "--at", 3, "-o", "."], "is a folder"),
        (["case", "c008", "--at", 99, "-o", "case.json"], "Step 99"),
        (["case", "c008", "--at", 3, "-o", "burr-traces.jsonl"], "overwrite"),
        (["case", "c008", "--at", 3, "-o", "checkpoints.db", *DB], "overwrite"),
    ],
)
def test_an_error_is_one_line(fleet, ask, arguments, words):
    answer = ask(*arguments)
    assert (answer.status, answer.out) == (1, "")
    assert words in answer.err and answer.err.count("\n") == 1
