"""Twenty conversations of the reference agent serve as its regression tests."""

import re
import shutil
import sys

from burr_otel.analysis import History, search
from burr_otel.reading import read_file
from burr_otel.replay import save_case
from tests.support import ROOT, run

TESTS = """
import pytest

from burr_otel.testing import assert_case, cases_in
from examples.reference import mock_model, releases, tools

@pytest.mark.parametrize("case", cases_in("cases"))
def test_a_conversation(case):
    assert_case(releases.prompt_fixed, case)

def test_no_model_was_called_and_nobody_was_paid():
    assert (mock_model.usage()["calls"], len(tools.bank.payments)) == (0, 0)
"""


def test_the_cases_survive_a_renaming_and_catch_another_amount(tmp_path):
    def python(*arguments, check=True):
        return run([sys.executable, "-B", "-m", *arguments], tmp_path, check=check).stdout

    def edit(name, old, new):
        path = tmp_path / "examples/reference" / name
        assert old in path.read_text("utf-8")
        path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")

    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    # The fleet's prose comes from Python's own documentation, so its details vary by version.
    # A hundred conversations hold more than twenty payments on each version.
    python("examples.reference", "--plant", "--conversations", 100)
    history = History(read_file(tmp_path / "fleet/traces.jsonl"))
    paid = search(history, tool="pay").apps
    assert len(paid) > 20
    for app in paid[:20]:
        save_case(app, None, tmp_path / f"cases/{app.app_id}.json")
    (tmp_path / "test_cases.py").write_text(TESTS)
    agent = "examples.reference.releases:prompt_fixed"
    accepted = python("burr_otel", "replay", agent, "--case", "cases", "--accept")
    assert re.search(r"The current outcome is now expected in \d+ cases", accepted)
    assert "check that the answers still fit" in accepted
    assert "21 passed" in python("pytest", "test_cases.py")

    edit("agent.py", "classify", "route")
    edit("agent.py", "intent", "topic")
    assert "21 passed" in python("pytest", "test_cases.py")

    edit(
        "planted.py",
        "price * state.order.unused_share(),",
        "price * state.order.unused_share() / 2,",
    )
    failures = python("pytest", "test_cases.py", check=False)
    assert "20 failed, 1 passed" in failures
    assert len(re.findall(r"^E +pay\(\) is called with amount \S+ → ", failures, re.M)) == 20
