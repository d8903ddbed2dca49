import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from burr_core import action
from burr_otel import OTelHook, names
from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import load_experiments
from tests.erasure.shop import files_with
from tests.sdks.replies import Reply
from tests.sdks.server import MockModels
from tests.support import ROOT, looping, run, run_python

PAGES = [*sorted(ROOT.glob("[RC]*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    (tmp_path / "page.py").write_text(code := code_of(page))
    runner = ["-m", "pytest"] if "def test_" in code else []
    assert (
        run([sys.executable, *runner, "page.py"], tmp_path, PATH=Path(sys.executable).parent).stderr
        == ""
    )


@pytest.fixture
def refunding_model():
    def answer(request):
        return Reply("We will refund " + request.json["messages"][0]["content"].partition(": ")[2])

    with MockModels(answer) as mock:
        yield mock


def follow_story(page, folder, edited_file, match=re.escape, **variables):
    """Write a page's files, make its diffs, and check that its commands print what it says.

    Return the exit statuses. `match` turns expected output into a regular expression.
    """
    story = (ROOT / "docs" / page).read_text()
    blocks = re.findall(r"^```(py|diff|console)\n(.*?)^```", story, re.DOTALL | re.MULTILINE)
    assert {kind for kind, _ in blocks} == {"py", "diff", "console"}
    programs = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables |= {"PATH": programs, "PYTHONDONTWRITEBYTECODE": 1}
    statuses = []
    for kind, text in blocks:
        if kind == "py":
            (folder / text.split()[1]).write_text(text)
        elif kind == "diff":
            old, new = (line[1:] for line in text.splitlines())
            source = (folder / edited_file).read_text()
            assert old in source
            (folder / edited_file).write_text(source.replace(old, new))
        for command, expected in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.M):
            done = run(shlex.split(command.replace("\\\n", "")), folder, check=False, **variables)
            pattern = ".*".join(map(match, re.split(r"\.\.\.\n", expected)))
            assert re.fullmatch(pattern, done.stdout, re.DOTALL), done.stdout + done.stderr
            statuses.append(done.returncode)
    return statuses


def test_the_story_of_a_fix(tmp_path, refunding_model):
    variables = {"OPENAI_BASE_URL": f"{refunding_model.url}/v1", "OPENAI_API_KEY": "unused"}
    assert follow_story("replay.md", tmp_path, "shop.py", **variables) == [0, 0, 0, 4, 3, 0, 0, 4]
    assert len(refunding_model.requests) == 4  # Three conversations asked, and then the fork.


def test_the_commands_of_the_deploying_page_erase_its_user(tmp_path):
    page = ROOT / "docs" / "deploying.md"
    run_python(code_of(page), tmp_path)
    assert files_with("user-1", tmp_path / "refunds.db", tmp_path / "burr-traces.jsonl")
    blocks = re.findall(r"^```console\n\$ (.*?)\n(.*?)^```", page.read_text(), re.DOTALL | re.M)
    for command, expected in blocks:
        done = run([sys.executable, "-m", "burr_otel", *shlex.split(command)[1:]], tmp_path)
        assert (done.stdout, done.stderr) == (expected, "")
    assert files_with("user-1", tmp_path) == ["program.py"]


def with_any_numbers(expected):
    """The fleet's prose comes from Python's own documentation, so its counts vary by version."""
    parts = re.split(r"(?<![c\d])\d[\d,.]*", expected)
    return r"\d[\d,.]*".join(re.sub(r"(\\ )+", " +", re.escape(part)) for part in parts)


def test_the_story_of_an_experiment(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "conftest.py").write_text(COUNTING_THE_CALLS_OF_CASES)
    edited_file = "examples/reference/planted.py"
    statuses = follow_story("experiments.md", tmp_path, edited_file, with_any_numbers)
    assert statuses == [0, 3, 0, 0, 0, 0, 0, 1]
    assert len(list((tmp_path / "cases").iterdir())) == 20
    assert (tmp_path / "counts").read_text().splitlines() == ["0 calls, 0 payments"] * 3
    agent = (tmp_path / "examples/reference/agent.py").read_text()
    assert "def route(" in agent and "state.topic" in agent and "intent" not in agent

    [experiment] = load_experiments(History(read_file(tmp_path / "fix.jsonl")))
    score = experiment.scores["in_their_language"]
    assert score.after > score.before and score.is_significant
    assert [one.app_id for one in experiment.worse] == ["c081"]


COUNTING_THE_CALLS_OF_CASES = """
from examples.reference import mock_model, tools

def pytest_sessionfinish():
    calls, payments = mock_model.usage()["calls"], len(tools.bank.payments)
    with open("counts", "a") as file:
        print(f"{calls} calls, {payments} payments", file=file)
"""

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
    failures = (ROOT / "docs" / "production.md").read_text().partition("## Failures")[2]
    [shown] = re.findall(r"^```py\n(.*?)^```", failures, re.DOTALL | re.MULTILINE)
    program = KILLED_WHILE_PAYING.format(action=shown)
    killed = run_python(program, tmp_path, "r1", resume_at_next_action, "kill", check=False)
    assert killed.returncode == -9 and killed.stdout
    assert run_python(program, tmp_path, "r1", resume_at_next_action).stdout == killed.stdout
    assert run_python(program, tmp_path, "r2", False).stdout not in ("", killed.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def documented_attributes():
    table = (
        (ROOT / "docs" / "spans.md").read_text().partition("## Attributes")[2].partition("\n## ")[0]
    )
    first_cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {
        name.removesuffix("<key>") for cell in first_cells for name in re.findall(r"`(.*?)`", cell)
    }


def test_the_span_reference_lists_exactly_our_attributes(burr_spans):
    declared = {value for name, value in vars(names).items() if name.isupper()}
    declared -= {
        names.SCOPE,
        names.SCOPE_VERSION,
        names.SCOPE_VERSION_ATTRIBUTE,
        names.CONTINUATION,
        names.FEEDBACK,
        names.EVALUATION_EVENT,
    }
    assert documented_attributes() == declared

    app = looping(
        action([], ["n"])(lambda state: ({"r": 1}, state.increment(n=1))), hooks=[OTelHook()]
    ).build()
    app.step(), app.step()
    assert {key for span in burr_spans.finished for key in span.attributes} - declared == {
        "burr.state.value.n"
    }
