"""The `experiment` command runs its conversations in other processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.replay import load_experiments
from tests.replay.refunding import answer
from tests.support import environment

AGENTS = "tests.fixtures.refunds"
SCORE = "--score", f"{AGENTS}:is_kind"


def test_the_table_the_json_and_the_exit_status(shop, export, ask):
    shop.record(), shop.record("c2", ["refund A-2", True])
    export()
    worse = ask("experiment", f"{AGENTS}:rude", *SCORE, "--jobs", 2, "-o", "out.jsonl")
    lines = [" ".join(line.split()) for line in worse.out.splitlines()]
    assert worse.status == 4 and lines[1] == "is_kind 1 0.5 0 1 2 no, p = 1"
    assert [line.split()[0] for line in lines[2:6]] == ["errors", "steps", "tokens", "cost"]
    assert lines[7:9] == ["1 conversation got worse:", "c1: is_kind 1 → 0"]
    assert lines[9].startswith("It first differed in turn 1 of 4: in openai.chat.completions()")
    assert (
        "2 conversations: 1 same, 1 changed, 0 failed, 0 stopped. 2 live model calls" in worse.out
    )
    ids = {app_id.partition("-")[0] for _, app_id in History(read_file("out.jsonl")).apps}
    assert ids == {"c1", "c2", "c1@exp", "c2@exp"}

    stopped = ask("experiment", f"{AGENTS}:with_a_fee", *SCORE, "--jobs", 1, "c2", "--json")
    [one] = stopped.data["conversations"]
    assert stopped.status == 3 and (one["app_id"], one["outcome"]) == ("c2", "stopped")
    assert one["scores"] == {"is_kind": {"before": 1, "after": None}}
    assert stopped.data["scores"]["is_kind"].items() >= {"before": None, "worse": 0}.items()

    same = ask("experiment", f"{AGENTS}:builder", "--jobs", 1, "--text", "late", "--json")
    assert (same.status, same.data["same"], same.data["changed"]) == (0, 1, 0)
    assert (shop.model_calls, shop.payments) == (2, [])


def test_jobs_share_the_limit_and_not_their_answers(shop, export, ask):
    """Every conversation makes the same calls, and each was given other answers."""
    for number in range(8):
        shop.mock.routes["/pay"].chunks = [json.dumps({"receipt": f"R-{number}"}).encode()]
        shop.record(f"c{number}", ["refund A-1", True, "Hello", "Goodbye"])
    export()
    same = ask("experiment", f"{AGENTS}:builder", "--jobs", 3, "--json")
    assert same.data["same"] == 8 and shop.mock.requests == []
    limited = ask("experiment", f"{AGENTS}:rude", "--jobs", 3, "--max-calls", 7, "--json").data
    assert shop.model_calls == limited["live_calls"] == 7 and shop.payments == []
    assert limited["changed"] <= 3 and limited["changed"] + limited["stopped"] == 8


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--text", "absent"], "No conversation was chosen"),
        (["c9"], "no app 'c9'"),
        (["--score", "absent:score"], "Cannot import absent"),
        (["--score", "builtins:repr"], "repr() returned text"),
        (["-o", "burr-traces.jsonl"], "would overwrite the traces"),
    ],
)
def test_a_mistake_gets_one_line(shop, export, ask, arguments, message):
    shop.record()
    export()
    done = ask("experiment", f"{AGENTS}:rude", *arguments)
    assert (done.status, done.out, done.err.count("\n")) == (1, "", 1) and message in done.err
    assert shop.mock.requests == []


CRASHING = """
import os
import burr_otel
from tests.fixtures import refunds

burr_otel.configure("shop", traces_file="exported.jsonl")
print("Importing")
find = refunds.find_price
refunds.find_price = lambda order: os._exit(7) if "2" in order else find(order)
agent = refunds.builder
"""


def test_a_process_that_ends_loses_only_its_own_conversation(shop, export):
    for number in (1, 2, 3):
        shop.record(f"c{number}", [f"refund A-{number}", True])
    export()
    Path("crashing.py").write_text(CRASHING)
    with start("crashing:agent", "--jobs", 1) as command:
        conversations = json.loads(command.communicate()[0])["conversations"]
    assert [one["outcome"] for one in conversations] == ["same", "stopped", "same"]
    assert "status 7" in conversations[1]["reason"] and command.returncode == 3
    assert not Path("exported.jsonl").exists() or not Path("exported.jsonl").read_text()


def test_a_terminal_gets_a_progress_bar(shop, export):
    shop.record()
    export()
    reading_end, terminal = os.openpty()
    command = [sys.executable, "-m", "burr_otel", "experiment", f"{AGENTS}:builder", "--json"]
    variables = environment(TERM="xterm")
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=terminal) as done:
        os.close(terminal)
        drawn = b""
        with contextlib.suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := os.read(reading_end, 65536):
                drawn += chunk
        os.close(reading_end)
        assert json.load(done.stdout)["same"] == 1
    assert b"Running conversations" in drawn


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "burr_otel", "experiment", *map(str, arguments), "--json"],
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )


@pytest.mark.parametrize("is_killed", [False, True])
def test_after_ctrl_c_or_a_kill_nothing_more_is_spent(shop, export, is_killed):
    for name in ("first", "second", "third", "fourth"):
        shop.record(name, [name, "And then?"])
    export()
    is_asked, may_answer = threading.Event(), threading.Event()

    def hold_the_third(request):
        if b"third" in request.body:
            is_asked.set()
            may_answer.wait(60)
        return answer(request)

    shop.mock.default = hold_the_third
    with start(f"{AGENTS}:rude", *SCORE, "--jobs", 1, "-o", "out.jsonl") as command:
        assert is_asked.wait(120)
        if is_killed:
            command.kill()
        else:
            os.killpg(command.pid, signal.SIGINT)
        out, err = command.communicate(timeout=50)  # This waits for the worker too.
    may_answer.set()
    assert shop.model_calls == 5
    if not is_killed:
        data = json.loads(out)
        finished = [one["app_id"] for one in data["conversations"]]
        assert finished in (["first"], ["first", "second"]) and b"Traceback" not in err
        assert (command.returncode, data["unfinished"]) == (130, 4 - len(finished))
        assert data["live_calls"] == 5
        [saved] = load_experiments(History(read_file("out.jsonl")))
        assert (saved.agent, saved.unfinished) == (f"{AGENTS}:rude", data["unfinished"])
        assert "A rude. answer to first" in Path("out.jsonl").read_text()
