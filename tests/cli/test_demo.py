import json
import re
import shlex
import sys

import pytest

from tests.otel.receivers import receiver
from tests.support import run

COMMAND = [sys.executable, "-m", "burr_otel"]


def test_the_demo_runs_twice_in_one_folder(tmp_path):
    text = run([*COMMAND, "demo"], tmp_path).stdout
    for expected in (
        "Its model is a script",
        "! failed: ConnectionError",
        "↳ fork: links to step 1",
        "~ /eligible: true → false",
    ):
        assert expected in text
    assert "Jaeger" not in text
    second = json.loads(run([*COMMAND, "demo", "--json"], tmp_path).stdout)
    assert [turn["stop_reason"] for turn in second["run"]["turns"]] == [
        "halt_before",
        "error",
        "no_next_action",
    ]
    assert len(json.loads(run([*COMMAND, "runs", "--json"], tmp_path).stdout)["apps"]) == 4


def test_with_an_endpoint_it_prints_jaeger_urls(tmp_path):
    with receiver("http/protobuf") as collector:
        text = run(
            [*COMMAND, "demo"], tmp_path, PYTHONIOENCODING="ascii", **collector.variables
        ).stdout
    run_url, fork_url = re.findall(r"http://localhost:16686/trace/(\S+)", text)
    [linked] = [
        span
        for span in collector.spans
        if fork_url == f"{span.trace_id.hex()}?uiFind={span.span_id.hex()}%20-burr.origin.span_id"
    ]
    assert linked.links[0].trace_id.hex() == run_url


@pytest.mark.parametrize("traces_option", [[], ["--traces", "my traces.jsonl"]], ids=str)
def test_the_commands_that_it_names_work(tmp_path, traces_option):
    # Without `burr-otel` on PATH, the commands must start the program in another way.
    text = run([*COMMAND, "demo", *traces_option], tmp_path, PATH=tmp_path).stdout
    lines = re.findall(r"^(?:\$ |  # .+\n  )(.+)", text, re.M)
    *commands, viewer = map(shlex.split, lines)
    assert viewer == [*COMMAND, "ui", *traces_option] and len(commands) == 11
    answers = [run(command, tmp_path).stdout for command in commands]
    assert all(answer in text for answer in answers[:3])
    assert sum("0 changed, 0 skipped" in answer for answer in answers) == 2

    [fork] = [command for command in commands if "fork" in command]
    assert "/eligible" in run(fork, tmp_path).stdout  # It works a second time too.
