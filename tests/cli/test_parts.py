"""A part of a conversation: some steps, one place in the state, the chat, a file to hand on."""

import contextlib
import dataclasses
import enum
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter, deque
from datetime import datetime, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel

from burr_core import action
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from burr_otel.analysis import blame
from burr_otel.cli import follower
from tests.cli.family import play
from tests.cli.test_search import KEY, write
from tests.otel.captured import history_of, prose
from tests.support import environment, looping, raises, run_python, spans_in


def numbers(answer):
    return [step["sequence_id"] for turn in answer.data["turns"] for step in turn["steps"]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--steps", "1:3"], [1, 2, 3]),
        (["--steps", "1-2"], [1, 2]),
        (["--steps", "3:"], [3, 4]),
        (["--steps", ":0"], [0]),
        (["--steps", "2"], [2]),
        (["--errors"], [3]),
        (["--errors", "--steps", ":2"], []),
    ],
)
def test_show_gives_the_steps_asked_for(burr_spans, export, ask, options, expected):
    play()
    export()
    assert numbers(ask("show", "root", "--json", *options)) == expected
    shown = [
        line.split()[0]
        for line in ask("show", "root", *options).out.splitlines()
        if " work  " in line and "turn" not in line
    ]
    assert shown == list(map(str, expected))


def test_a_range_with_no_step_says_which_there_are(burr_spans, export, ask):
    play()
    export()
    assert "Its steps run from 2 to 3" in ask("show", "fork", "--steps", "7:9").err


def test_what_is_not_shown_is_no_gap(burr_spans, export, ask):
    write("a", {"n": 1}, {"user": {"api_key": KEY}, "username": "Ada"})
    export()
    assert ask("show", "a").status == 3 and ask("show", "a", "--steps", "0").status == 0
    for hidden in ("user", "/user", "n,user"):
        answer = ask("show", "a", "--hide", hidden)
        assert answer.status == 0 and "api_key" not in answer.out and "/username" in answer.out


def test_long_values_are_folded_unless_asked_for(burr_spans, export, ask):
    write("a", {"doc": prose(5000)})
    export()
    for command in (["show", "a"], ["state", "a"], ["blame", "a", "doc"]):
        assert len(ask(*command).out) < 900 and prose(5000) in ask(*command, "--full").out


def test_a_line_break_in_an_error_is_spelled_as_people_do(burr_spans, export, ask):
    with contextlib.suppress(OSError):
        looping(action([], [])(raises(OSError("a\nb\x1b"))), hooks=[OTelHook()]).build().step()
    export()
    assert "OSError: a\\nb\\u001b" in ask("show", "app").out


def test_blame_follows_a_place_through_whatever_changes_it(burr_spans, export, ask):
    write(
        "a",
        {"order": None, "queue": ["x", "y"], "/odd/key": 1},
        {"order": {"currency": "JPY", "price": 1}},
        {"order": {"currency": "JPY", "price": 1.0, "api_key": KEY}},
        {"order": {"currency": "EUR", "price": 1.0}, "queue": ["y"]},
        {"order": None},
    )
    app = history_of(burr_spans.finished).app("a")

    def values(pointer):
        found = blame(app, pointer)
        return [(t.step.sequence_id, t.operations[0].get("value")) for t in found.changes]

    assert values("/order/currency") == [(1, "JPY"), (3, "EUR"), (4, None)]
    assert [step for step, _ in values("/order/price")] == [1, 2, 4]
    assert values("/queue/0") == [(0, "x"), (3, "y")]
    assert values("/odd/key") == values("/~1odd~1key") == [(0, 1)]
    assert not blame(app, "/order/currency").gaps and blame(app, "/order/api_key").gaps
    export()
    assert '~ /order/currency: "JPY" → "EUR"' in ask("blame", "a", "/order/currency").out
    assert "Did you mean 'queue'" in ask("blame", "a", "qeue").err


@pytest.mark.parametrize("name", ["out.json", "out.json.gz"])
def test_an_export_has_the_family_whole_and_nobody_else(burr_spans, export, ask, traces, name):
    with burr_spans.tracer.start_as_current_span("one request for both"):
        play(prose(9000))
        count = len(burr_spans.finished)
        write("stranger", {"doc": prose(9000, 1)})
    export(burr_spans.finished * 2)
    told = ask("export", "fork", "-o", name, "--json").data
    assert (told["apps"], told["spans"]) == (["root", "fork", "twig"], count)
    for question in (["show", "root"], ["lineage", "twig"]):
        assert ask(*question, "--traces", name) == ask(*question)
    if name == "out.json":
        assert (
            spans_in(name) == spans_in(traces)[1 : count + 1] and os.stat(name).st_mode & 0o77 == 0
        )
    assert "would overwrite" in ask("export", "fork", "-o", traces).err


def test_an_export_has_of_a_shared_app_only_the_turns_that_it_called(
    burr_spans, export, ask, traces
):
    helper = looping(
        action([], [])(lambda state, who: state), app_id="both", hooks=[OTelHook()]
    ).build()
    for name in ("mine", "theirs"):
        work = action([], [])(lambda state, name=name: helper.step({"who": name}) and state)
        looping(work, app_id=name, hooks=[OTelHook()]).build().step()
    export()
    assert "values of mine, both," in ask("export", "mine", "-o", "out.json").out
    assert "theirs" not in traces.with_name("out.json").read_text()
    with traces.open() as source:
        command = [
            sys.executable,
            "-m",
            "burr_otel",
            "export",
            "mine",
            "--traces",
            "-",
            "-o",
            traces,
        ]
        done = subprocess.run(command, stdin=source, env=environment(), capture_output=True)
    assert b"would overwrite" in done.stderr


class Order(BaseModel):
    price: Decimal
    at: datetime


@dataclasses.dataclass
class Box:
    items: tuple


Colour = enum.Enum("Colour", "RED")


@pytest.mark.parametrize("compact", [False, True])
def test_the_state_from_checkpoints_needs_no_class_and_hides_nothing(tmp_path, compact):
    order = Order(price="1.10", at=datetime(2026, 3, 1, tzinfo=timezone.utc))
    values = {"order": order, "box": Box((1, {2})), "api_key": KEY, "colour": Colour.RED}
    values |= {"seen": Counter({1: 2, "1": 3}), "last": deque([KeyError("k")], 2)}
    with SQLitePersister(tmp_path / "my state?.db", "mine", compact=compact) as store:
        store.initialize()
        looping(store=store, state={"n": 0, **values}).with_identifiers("a", "p").build().step()
    code = "import sys; from burr_otel.cli import main; main(sys.argv[1:])"
    command = "state", "a", "--db", "sqlite:///my state?.db", "--table", "mine", "--json"
    assert json.loads(run_python(code, tmp_path, *command).stdout) == {
        "n": 1,
        "order": {"price": "1.10", "at": "2026-03-01T00:00:00+00:00"},
        "box": {"items": [1, [2]]},
        "api_key": KEY,
        "colour": "RED",
        "seen": {"1": 2, "1*": 3},
        "last": ["KeyError: 'k'"],
    }


def test_checkpoints_answer_as_spans_do(burr_spans, export, ask, store):
    play(store=store)
    export()
    database = "--db", store.db_path
    for at in ([], ["--at", 0], ["--at", 2]):
        question = "state", "twig", "--json", *at
        assert ask(*question, *database) == ask(*question)
    looping(store=store).with_identifiers("twig", "p").build().step()
    for question, cause in (
        (["root", "--at", 9, *database], "no step 9 of 'root'. Its last step is 4"),
        (["twig", *database], "Choose with --partition"),
        (["nobody", *database], "has no app 'nobody'"),
        (["root", *database, "--table", "t"], "has no table 't'"),
        (["root", "--db", "missing.db"], "no such file"),
        (["root", "--db", "burr-traces.jsonl"], "not a database"),
        (["root", "--db", "mysql://127.0.0.1/x"], "postgresql://"),
    ):
        answer = ask("state", *question)
        assert (answer.status, answer.err.count("\n")) == (1, 1) and cause in answer.err
    assert not os.path.exists("missing.db")


@pytest.mark.parametrize("how", [[], ["--no-index"]])
def test_following_prints_each_step_once_and_whole(burr_spans, export, ask, monkeypatch, how):
    write("a", {"doc": prose(9000)}, {"n": 1})
    sent = sorted(burr_spans.finished, key=lambda span: span.end_time)
    sent.sort(key=lambda span: span is not burr_spans.steps[0])  # before its continuations
    arrivals = iter(range(1, len(sent) + 1))

    def wait(seconds):
        if (count := next(arrivals, None)) is None:
            raise KeyboardInterrupt
        export(sent[:count])

    monkeypatch.setattr(follower.time, "sleep", wait)
    monkeypatch.setattr(follower, "_HOLD_BACK_SECONDS", 600)
    answer = ask("show", "a", "--follow", "--full", *how)
    assert answer.out.count(prose(9000)) == answer.out.count("+ /n: 1") == 1
    assert answer.out.count("step → step, next work") == 2
    assert answer.err == (
        "waiting: Cannot read burr-traces.jsonl: No such file or directory. "
        "Run the command in the folder that has your traces, or name them with --traces.\n"
    )


@pytest.mark.parametrize("place", ["logs", "logs/*.json", "logs/t.json"])
def test_following_through_rotation(burr_spans, export, ask, traces, monkeypatch, place):
    write("a", *({"n": n} for n in range(4)))
    (logs := traces.with_name("logs")).mkdir()
    old = logs / "t-2026-03-01T10-00-00.000.json"

    def put(*turns, at=logs / "t.json"):
        export([spans[n] for n in turns for spans in (burr_spans.runs, burr_spans.steps)])
        traces.replace(at)

    events = [lambda: put(0), lambda: (put(0, 1, at=old), put(2)), old.unlink, lambda: put(3)]

    def wait(seconds):
        if not events:
            raise KeyboardInterrupt
        events.pop(0)()

    monkeypatch.setattr(follower.time, "sleep", wait)
    monkeypatch.setattr(follower, "_HOLD_BACK_SECONDS", 0)
    answer = ask("show", "a", "--follow", "--traces", place)
    assert re.findall(r"^turn (\d)", answer.out, re.MULTILINE) == ["1", "2", "3", "4"]
    assert "missing" not in answer.out + answer.err


def test_following_a_chat_says_what_is_missing(burr_spans, export, ask, monkeypatch):
    said = [{"role": "user", "content": str(n)} for n in range(3)]
    write("a", *({"log": said[: n + 1]} for n in range(3)))
    export([span for span in burr_spans.finished if span is not burr_spans.steps[1]])
    monkeypatch.setattr(follower.time, "sleep", raises(KeyboardInterrupt))
    monkeypatch.setattr(follower, "_HOLD_BACK_SECONDS", 0)
    assert "Step 1 of a is missing" in ask("show", "a", "-f", "--chat-key", "log").err


LIVE_AGENT = """
import sys, burr_otel
from tests.support import looping
burr_otel.configure()
app = looping(hooks=[burr_otel.OTelHook()]).build()
for _ in sys.stdin:
    app.step()
"""


def test_following_an_agent_that_is_running(traces):
    def start(*arguments, **variables):
        options = {"env": environment(**variables), "stdin": -1, "stdout": -1, "text": True}
        return subprocess.Popen([sys.executable, *arguments], **options)

    command = "-m", "burr_otel", "show", "app", "--follow", "--json"
    with start(*command) as follower, start("-c", LIVE_AGENT) as agent:
        try:
            for number in range(3):
                print(file=agent.stdin, flush=True)
                assert json.loads(follower.stdout.readline())["sequence_id"] == number
        finally:
            follower.send_signal(signal.SIGTERM)
