"""`stats` over a period and over children, first words, and turns that are still running."""

from datetime import datetime, timedelta

import pytest
import time_machine

from burr_core import State, action
from burr_core.parallelism import map_reduce_action
from burr_otel import OTelHook
from burr_otel.analysis import search, stats
from burr_otel.views.pages.day_charts import MAX_DAYS, day_charts
from tests.cli.models import run, say
from tests.cli.test_search import KEY, write
from tests.otel.captured import history_of
from tests.sdks.replies import Failure, Reply
from tests.support import looping

NOON = datetime(2026, 3, 1, 12).astimezone()


@pytest.fixture
def three_days(burr_spans, mock):
    """One conversation, with one step on the first day, two on the second and three on the last."""

    def work(state):
        say(mock)
        return state

    app = looping(action([], [])(work), hooks=[OTelHook()]).build()
    for day in (0, 1, 1, 2, 2, 2):
        with time_machine.travel(NOON + timedelta(days=day)):
            app.step()


@pytest.mark.parametrize("source", [[], ["--no-index"]])
@pytest.mark.parametrize(
    ("period", "steps"),
    [
        (["--since", "2026-03-02", "--until", "2026-03-02"], 2),
        (["--since", "2026-03-02"], 5),
        (["--until", "2026-03-01"], 1),
        ([], 6),
    ],
)
def test_only_the_steps_of_the_period_count(three_days, mock, export, ask, period, steps, source):
    export()
    for by in ("action", "model", "day"):
        total = ask("stats", "--by", by, "--json", *period, *source).data["total"]
        assert (total["steps"], total["calls"]) == (steps, steps)
        assert total["input_tokens"] == steps * mock.usages[0].input_tokens


def test_the_longest_and_the_total_time(three_days, burr_spans):
    history = history_of(burr_spans.finished)
    seconds = [step.seconds for step in history.app("app").steps]
    [row] = stats(history).rows
    assert (row.max_seconds, row.total_seconds) == (max(seconds), pytest.approx(sum(seconds)))


def test_a_refused_call_counts_for_the_version_that_answered_the_others(burr_spans, mock):
    mock.script(Failure(429, retry_after=0.001), Reply(extra={"model": "gpt-4o-mini-2024-07-18"}))
    run(lambda tracer: say(mock))
    [row] = stats(history_of(burr_spans.finished), "model").rows
    assert (row.key, row.calls, row.errors) == ("gpt-4o-mini-2024-07-18", 2, 1)


def test_the_charts_have_a_bar_in_proportion_for_each_day(three_days, burr_spans):
    rows = stats(history_of(burr_spans.finished), "day").rows
    cost, errors = day_charts(rows)
    assert [round(column.height) for column in cost.columns] == [33, 67, 100]
    assert (cost.last_day, errors.columns) == ("2026-03-03", [])
    long_ago = rows[0]._replace(key=str(NOON.date() - timedelta(days=MAX_DAYS)))
    cost, _ = day_charts([long_ago, *rows])
    assert cost.has_earlier_days and len(cost.columns) == 3


@pytest.mark.parametrize("source", [[], ["--no-index"]])
def test_the_children_of_the_apps_that_a_filter_keeps_count_too(burr_spans, export, ask, source):
    each = map_reduce_action(
        action=action(["n"], ["share"])(lambda state: state.update(share=1 / state["n"])),
        state=lambda state, context, inputs: [State({"n": n}) for n in (1, state["n"])],
        reducer=lambda state, results: list(results) and state,
        reads=["n"],
        writes=[],
        inputs=[],
    )
    looping(each, state={"n": 2}, app_id="other", hooks=[OTelHook()]).build().step()
    with pytest.raises(ZeroDivisionError):
        looping(each, state={"n": 0, "id": 7}, hooks=[OTelHook()]).build().step()
    export()

    def counted(*filters):
        total = ask("stats", "--json", *filters, *source).data["total"]
        return total["steps"], total["errors"]

    assert counted() == (6, 2) and counted("--where", "id == 7") == (3, 2)
    assert counted("--where", "id == 7", "--top-level") == (1, 1)


def test_first_words(burr_spans, export, ask):
    said = {"role": "user", "content": [{"type": "text", "text": "Where is\n my order?"}]}
    write("message", {"log": [{"role": "system", "content": "Be kind."}]}, {"last": said})
    write("long", {"log": [("user", "word " * 99)]})
    write("nothing", {"n": 1})
    write("keys", {"log": [said]}, capture="keys")
    work = action([], [])(lambda state, user, question, api_key: state)
    example = {"log": [{"role": "user", "content": "An example."}]}
    app = looping(work, state=example, app_id="input", hooks=[OTelHook()]).build()
    app.step({"user": "6f1c2a9e-3b7d-4e58-9a41-0c5d8e7f2b63", "question": "Why?", "api_key": KEY})
    looping(state={"n": 0} | example, app_id="state", hooks=[OTelHook()]).build().step()
    export()
    assert {app["app_id"]: app["first_words"] for app in ask("runs", "--json").data["apps"]} == {
        "message": "Where is my order?",
        "long": "word " * 24 + "…",
        "nothing": None,
        "keys": None,
        "input": "Why?",
        "state": "An example.",
    }
    assert "  Where is my order?\n" in ask("runs").out


def test_a_turn_without_its_end_is_running_only_while_it_is_recent(burr_spans, export, ask):
    write("a", {"n": 1})
    assert not search(history_of(burr_spans.finished)).summaries[0].is_running
    export(burr_spans.steps)
    assert " running" in ask("runs").out and ask("runs", "--json").data["apps"][0]["is_running"]
    with time_machine.travel(timedelta(minutes=11)):
        answer = ask("runs")
    assert answer.status == 3 and " unknown" in answer.out
