import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from burr_core import State, action
from burr_core.errors import CheckpointConflictError
from burr_otel import OTelHook
from tests.cli.family import play
from tests.core.maps import Squares, start
from tests.strategies import edit_in_place, trees
from tests.support import count, exact, looping, rows, steps, visible

COMMANDS = [
    ["runs"],
    ["show", "root"],
    ["lineage", "fork"],
    ["diff", "root", "twig"],
    ["blame", "twig", "n"],
    ["state", "twig"],
    ["report", "fork", "-o", "page.html"],
]


@pytest.fixture
def family(burr_spans, export):
    store = play()
    export()
    return store


def test_runs(family, ask):
    apps = ask("runs", "--json").data["apps"]
    assert [(app["app_id"], app["steps"], app["outcome"]) for app in apps] == [
        ("root", 5, "step"),
        ("fork", 2, "step"),
        ("twig", 1, "step"),
    ]
    assert "fork of fork at step 3" in ask("runs").out


def test_show(family, ask):
    turns = ask("show", "root", "--json").data["turns"]
    assert [
        [(step["sequence_id"], step["why"], step["error"]) for step in turn["steps"]]
        for turn in turns
    ] == [
        [(0, "entrypoint", None), (1, "after work", None), (2, "after work", None)],
        [(3, "after work", "KeyError: 'no'")],
        [(4, "retry", None)],
    ]
    assert "~ /n: 3 → 4" in ask("show", "root").out


def test_show_lists_children(burr_spans, export, ask, tmp_path):
    looping(Squares(), state=start(tmp_path), hooks=[OTelHook()]).build().step()
    export()
    assert sorted(ask("show", "app", "--json").data["turns"][0]["steps"][0]["children"]) == [
        "app.0.0-0",
        "app.0.0-1",
        "app.0.0-2",
    ]


def test_lineage_goes_up_and_down(family, ask, burr_spans):
    apps = ask("lineage", "fork", "--json", "--jaeger-ui", "http://me:pw@jaeger.test/").data["apps"]
    assert [(app["app_id"], app["depth"]) for app in apps] == [
        ("root", 0),
        ("fork", 1),
        ("twig", 2),
    ]
    assert apps[1]["overrides"] == [{"op": "replace", "path": "/by", "value": 10, "old": 1}]
    first = burr_spans.steps[5].context
    assert (
        apps[1]["jaeger_url"]
        == f"http://jaeger.test/trace/{first.trace_id:032x}?uiFind={first.span_id:016x}"
        "%20-burr.origin.span_id"
    )


def test_lineage_draws_whose_fork_each_app_is(export, ask, store):
    for app_id, parent in [("root", None), ("a", "root"), ("b", "root"), ("c", "a"), ("d", "b")]:
        looping(
            count, store, app_id=app_id, hooks=[OTelHook()], fork_from_app_id=parent
        ).build().step()
    export()
    assert re.findall(r"(?m)^(.*\w)  1 step", ask("lineage", "c").out) == [
        "root",
        "├─ a",
        "│  └─ c",
        "└─ b",
        "   └─ d",
    ]


def test_diff(family, ask):
    found = ask("diff", "root", "fork", "--json").data
    assert (found["parted_after"]["app_id"], found["parted_after"]["sequence_id"]) == ("root", 1)
    assert [
        (found[side]["first_differing_step"]["sequence_id"], found[side]["tokens"]) for side in "ab"
    ] == [(2, 30), (2, 20)]
    assert {op["path"]: (op["old"], op["value"]) for op in found["differences"]} == {
        "/n": (4, 22),
        "/by": (1, 10),
        "/log/3": (3, 12),
    }
    assert "No difference" in ask("diff", "root", "root").out


def test_blame_goes_through_ancestors(family, ask):
    def blamed(key):
        changes = ask("blame", "twig", key, "--json").data["changes"]
        return [
            (change["app_id"], change["sequence_id"], change["outside_step"]) for change in changes
        ]

    assert blamed("by") == [("root", 0, True), ("fork", 2, True)]
    assert [change[:2] for change in blamed("n")[1:]] == [
        ("root", 0),
        ("root", 1),
        ("fork", 2),
        ("fork", 3),
        ("twig", 4),
    ]


def test_state_equals_every_checkpoint(family, ask):
    for app_id in ("root", "fork", "twig"):
        for sequence_id, _, state in rows(family, app_id):
            answer = ask("state", app_id, "--at", sequence_id, "--json")
            assert (answer.status, answer.data) == (0, state)
    assert "fork_from_app_id='root', fork_from_sequence_id=0" in ask("state", "twig", "--at", 0).out


@settings(max_examples=60)
@given(data=st.data())
def test_with_spans_missing_or_cut_no_key_is_a_guess(burr_spans, export, ask, data):
    def edit(state):
        values = visible(state)
        edit_in_place(data, values, trees() | st.just("long" * 900))
        return State(values)

    burr_spans.clear()
    app = (
        looping(action([], [])(edit), hooks=[OTelHook(max_bytes=2048, max_step_bytes=0)])
        .with_contract("warn")
        .build()
    )
    for _ in zip(range(6), app.iterate(), strict=False):
        pass
    lost = data.draw(st.sets(st.sampled_from(range(5)), max_size=2))
    export(
        [
            span
            for span in burr_spans.finished
            if span.attributes.get("burr.sequence_id") not in lost
        ]
    )
    answer = ask("state", "app", "--json")
    is_truncation_marker = any(
        span.attributes.get("burr.state.truncated") for span in burr_spans.steps
    )
    if answer.status == 0:
        assert not lost and exact(answer.data) == exact(visible(app.state))
    else:
        assert answer.status == 3 and (lost or (is_truncation_marker and "Key " in answer.err))
    for key, value in answer.data.items():
        assert f"Key {key!r}" in answer.err or exact(value) == exact(app.state[key])


@pytest.mark.parametrize("command", COMMANDS[:2] + COMMANDS[3:], ids=lambda command: command[0])
def test_a_missing_step_is_named(family, ask, export, burr_spans, command):
    export([span for span in burr_spans.finished if span is not burr_spans.steps[0]])
    answer = ask(*command)
    assert answer.status == 3 and "Step 0 of root is missing" in answer.err


def test_a_missing_end_or_parent_is_named(family, ask, export, burr_spans):
    export([span for span in burr_spans.finished if span is not burr_spans.steps[4]])
    assert "last step of root is missing" in ask("state", "root").err
    export([span for span in burr_spans.finished if span.attributes["burr.app_id"] != "root"])
    assert "root, which is not in the traces" in ask("lineage", "twig").err


def test_an_untraced_step_is_named(burr_spans, export, ask, store):
    for hooks in ([OTelHook()], [], [OTelHook()]):
        looping(count, store, state={"n": 0, "old": 1}, hooks=hooks).build().step()
    export()
    answer = ask("state", "app", "--json")
    assert (answer.status, answer.data) == (
        3,
        {"n": 3},
    ) and "Step 1 of app was not traced, or not sampled" in answer.err


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"text": "x" * 9000, "max_step_bytes": 0}, "truncated"),
        ({"text": "x" * 300_000}, "truncated"),
        ({"redact_names": ["text"]}, "redacted"),
        ({"capture": "keys"}, "redacted"),
    ],
)
def test_a_cut_or_hidden_value_is_named(burr_spans, export, ask, options, word):
    play(**options)
    export()
    answer = ask("state", "root")
    assert answer.status == 3 and f"Key 'text' is {word} in step 0" in answer.err


def test_the_loser_of_a_race_is_not_the_state(burr_spans, export, ask, store):
    winner, loser = (
        looping(count, store, state={"n": n}, hooks=[OTelHook()]).build() for n in (0, 100)
    )
    steps(winner, 2)
    with pytest.raises(CheckpointConflictError):
        loser.step()
    export()
    assert ask("state", "app", "--json").data == {"n": 2}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["show", "nobody"], "no app 'nobody'"),
        (["state", "root", "--at", "9"], "Step 9"),
        (["blame", "root", "typo"], "never had the key"),
        (["runs", "--traces", "absent"], "No such file"),
        (["report", "root", "-o", "burr-traces.jsonl"], "overwrite"),
        (["report", "root", "-o", "no/folder"], "no/folder"),
    ],
)
def test_an_error_is_one_line(family, ask, command, message):
    answer = ask(*command)
    assert (answer.status, answer.out, answer.err.count("\n")) == (
        1,
        "",
        1,
    ) and message in answer.err


def test_one_app_id_in_two_partitions(burr_spans, export, ask):
    for n, partition_key in enumerate("ab"):
        looping(state={"n": n}, hooks=[OTelHook()]).with_identifiers(
            partition_key=partition_key
        ).build().step()
    export()
    assert "partitions 'a', 'b'" in ask("state", "app").err
    assert ask("state", "app", "--partition", "b", "--json").data == {"n": 2}


def test_state_text_is_data(burr_spans, export, ask, traces, monkeypatch):
    hostile = "\x1b]0;x\x07\x9b2J\u202e[bold]<script>alert(1)</script>"
    work = action([], [hostile])(lambda state: state.update(**{hostile: hostile}))
    looping(work, app_id=hostile, hooks=[OTelHook()]).build().step()
    export()
    for command in (
        ["runs"],
        ["show", hostile],
        ["state", hostile],
        ["blame", hostile, hostile],
        ["lineage", hostile],
    ):
        text = ask(*command).out
        assert "[bold]" in text and not set(text) & set("\x1b\x07\x9b\u202e")
    assert ask("state", hostile, "--json").data[hostile] == hostile
    ask("report", hostile, "-o", "page.html")
    page = (traces.parent / "page.html").read_text()
    assert "alert(1)" in page and "<script>alert" not in page
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32m+ /n: 0\x1b[0m" in ask("show", hostile).out


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize("form", ["windows", "shuffled", "indented", "cut"])
def test_the_form_of_the_file_changes_nothing(
    family, ask, traces, burr_spans, export, command, form
):
    expected, lines = ask(*command, "--json"), traces.read_text().splitlines()
    burr_spans.tracer.start_span("another service", attributes={"burr.app_id": "root"}).end()
    export(burr_spans.finished[-1:])
    forms = {
        "windows": "\ufeff" + "\r\n\r\n".join(lines),
        "shuffled": "\n".join(
            [*reversed(lines), *lines[:9], traces.read_text(), '{"resourceMetrics":[]}']
        ),
        "indented": "\ufeff" + "\n".join(json.dumps(json.loads(line), indent=2) for line in lines),
        "cut": "\n".join([*lines, lines[0][:99]]),
    }
    traces.write_bytes(forms[form].encode())
    answer = ask(*command, "--json")
    assert (answer.status, answer.data) == (0, expected.data)
    assert ("half written" in answer.err) == (form == "cut")


def test_an_app_id_that_was_started_again(burr_spans, export, ask, store):
    def build(start, *hooks, **fork):
        return looping(count, store, state={"n": start}, hooks=hooks, **fork).build()

    steps(build(0, OTelHook()), 2)
    build(0, OTelHook(), app_id="fork", fork_from_app_id="app").step()
    store.delete(None, "app")
    steps(build(100), 2)
    build(100, OTelHook()).step()
    export()
    assert "started 2 times" in ask("state", "app").err
    assert "Step 0 of 'app' is not in the traces" in ask("state", "app", "--at", 0).err
    assert "checkpoint is gone" in ask("state", "fork", "--at", 1).out


def test_a_lost_end_that_a_fork_names_and_a_gap_of_several_steps(family, ask, export, burr_spans):
    first_turn = {span.context.trace_id for span in burr_spans.steps[:6]}
    export(
        [
            span
            for span in burr_spans.finished
            if span.context.trace_id in first_turn or span.attributes["burr.app_id"] == "twig"
        ]
    )
    assert all(
        "fork reached step 3" in ask(command, "fork").err for command in ("state", "lineage")
    )
    export([span for span in burr_spans.finished if span not in burr_spans.steps[1:3]])
    assert "Steps 1 to 2 of root are missing" in ask("show", "root").err


def test_diff_does_not_conclude_from_hidden_values(burr_spans, export, ask):
    for partition_key in "ab":
        work = action([], ["token"])(lambda state, value: state.update(token=value))
        builder = looping(work, hooks=[OTelHook()]).with_identifiers(partition_key=partition_key)
        builder.build().step({"value": partition_key})
    export()
    answer = ask("diff", "app", "app", "--partition", "a", "--other-partition", "b")
    assert (
        answer.status == 3
        and "cannot tell at which step" in answer.out
        and "not compared: token" in answer.out
    )


def test_an_attribute_of_the_wrong_type_gives_no_traceback(family, ask, traces):
    text = traces.read_text()
    for name in sorted(set(re.findall(r'"key": "(burr[^"]+)"', text))):
        pattern = rf'("{name}", "value": )\{{"\w+": ("(\\.|[^"])*"|true|\{{.*?\]\}})\}}'
        traces.write_text(re.sub(pattern, r'\1{"intValue": "7"}', text))
        assert ask("report", "fork", "-o", "page.html").status in (0, 1, 3)
