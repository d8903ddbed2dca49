"""The code and the commands in the manual do what the manual says."""

import shutil
import sys

import pytest

from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import load_experiments
from tests.docs.pages import (
    DOCS,
    PAGES,
    PATH,
    blocks_in,
    follow,
    follow_the_tutorial,
    ignoring,
    name_of,
    program_of,
    section,
)
from tests.erasure.shop import files_with
from tests.sdks.replies import Reply
from tests.sdks.server import MockModels
from tests.support import ROOT, run, run_python


@pytest.fixture
def model():
    """A mock of OpenAI. Its `variables` make a plain `OpenAI()` call it."""
    with MockModels(lambda request: Reply(f"This is {request.json['model']}.")) as mock:
        mock.variables = {"OPENAI_BASE_URL": f"{mock.url}/v1", "OPENAI_API_KEY": "unused"}
        yield mock


@pytest.mark.parametrize("page", list(filter(program_of, PAGES)), ids=name_of)
def test_the_code_of_a_page_runs(page, tmp_path, model):
    (tmp_path / "page.py").write_text(code := program_of(page), "utf-8")
    runner = ["-m", "pytest"] if "def test_" in code else []
    done = run([sys.executable, *runner, "page.py"], tmp_path, PATH=PATH, **model.variables)
    assert done.stderr == ""


def test_the_fork_in_the_readme_asks_another_model(tmp_path, model):
    run_python(program_of(ROOT / "README.md"), tmp_path, **model.variables)
    assert [request.json["model"] for request in model.requests] == ["gpt-4o-mini", "gpt-4o"]
    difference = run(["burr-otel", "diff", "chat", "what-if"], tmp_path, PATH=PATH).stdout
    assert '"This is gpt-4o-mini." → "This is gpt-4o."' in difference


def test_the_tutorial(tmp_path):
    statuses = follow_the_tutorial(tmp_path)
    # The replay finds the fix, the first fork stops at the bank, and the test finds the bug.
    assert statuses == [*[0] * 10, 4, 3, 0, 0, 0, 0, 1]


def test_the_guide_to_erasing_erases_its_user(tmp_path):
    run_python(program_of(DOCS / "guides/deploying.md"), tmp_path)
    assert files_with("user-1", tmp_path / "refunds.db", tmp_path / "burr-traces.jsonl")
    assert follow(DOCS / "guides/erasing.md", tmp_path) == [0, 0]
    assert files_with("user-1", tmp_path) == ["program.py"]


def test_the_guide_to_experiments(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # The fleet's prose comes from Python's own documentation, so its counts vary by version.
    any_numbers = ignoring(r"(?<![c\d])\d[\d,.]*")
    assert follow(DOCS / "guides/experiments.md", tmp_path, any_numbers) == [0, 3]

    [experiment] = load_experiments(History(read_file(tmp_path / "fix.jsonl")))
    score = experiment.scores["in_their_language"]
    assert score.after > score.before and score.is_significant
    assert [one.app_id for one in experiment.worse] == ["c081"]


KILLED_WHILE_PAYING = """
import os, signal, sys
from burr_core import ApplicationBuilder, action
from burr_core.persistence import SQLitePersister

class bank:
    def charge(amount, idempotency_key):
        print(idempotency_key, flush=True)
        if "kill" in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)

{action}

store = SQLitePersister("state.db")
store.initialize()
builder = ApplicationBuilder().with_identifiers("chat", "user").with_state_persister(store)
builder.with_actions(pay, listen=action([], [])(lambda state: state))
builder.with_transitions(("listen", "pay"))
builder.initialize_from(store, sys.argv[2] == "True", {{"amount": 5}}, "listen")
builder.build().run(inputs={{"request_id": sys.argv[1]}})
"""


@pytest.mark.parametrize("resume_at_next_action", [False, True])
def test_the_idempotency_key_survives_a_kill(tmp_path, resume_at_next_action):
    advice = section(DOCS / "guides/production.md", "Make side effects safe to repeat")
    [(_, shown)] = blocks_in(advice, "py")
    program = KILLED_WHILE_PAYING.format(action=shown)
    killed = run_python(program, tmp_path, "r1", resume_at_next_action, "kill", check=False)
    assert killed.returncode == -9 and killed.stdout
    assert run_python(program, tmp_path, "r1", resume_at_next_action).stdout == killed.stdout
    assert run_python(program, tmp_path, "r2", False).stdout not in ("", killed.stdout)
