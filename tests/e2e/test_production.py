"""A team's week: two releases and their ratings, through the real Collector and Jaeger."""

import json
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from burr_core.persistence import SQLitePersister
from burr_otel.reading.jaeger.coverage import DELIVERY_TIME, SECOND
from tests.e2e.conftest import command_line, wait_for
from tests.e2e.servers import Collector, CountingProxy, Jaeger
from tests.erasure.shop import files_with
from tests.support import environment, run_python, spans_in
from tests.viewer.serving import viewer

RELEASES = {"1.4.0": [], "1.5.0": ["--plant", "--first", "1000"]}

LATER_TURN = """
import asyncio, burr_otel
from burr_core.persistence import AsyncSQLitePersister
from examples.reference.fleet import Fleet

async def main():
    async with AsyncSQLitePersister("1.4.0/checkpoints.db", compact=True) as store:
        await Fleet(store, [burr_otel.OTelHook("help desk")]).play_turns("c003", "en", 1)

burr_otel.configure("help-desk", service_version="1.5.1", traces_file="later.jsonl")
asyncio.run(main())
"""
LATER_RATING = """
import burr_otel
burr_otel.configure("web", traces_file="later.jsonl")
burr_otel.feedback("c003", "stars", 2, sequence_id=0, comment="That took three tries")
"""


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("week")
    with (
        Jaeger(folder) as jaeger,
        Collector(folder, jaeger) as collector,
        CountingProxy(jaeger) as proxy,
    ):
        fleet = [sys.executable, "-m", "examples.reference", "--conversations", "14", "--feedback"]
        workers = [
            subprocess.Popen(
                [*fleet, "--folder", release, "--release", release, *options],
                cwd=folder,
                env=environment(**collector.variables()),
                stdout=subprocess.DEVNULL,
            )
            for release, options in RELEASES.items()
        ]
        assert [worker.wait(600) for worker in workers] == [0, 0]
        sent = [span for name in RELEASES for span in spans_in(folder / name / "traces.jsonl")]
        wait_for(jaeger, sent)
        time.sleep(DELIVERY_TIME / SECOND + 3)  # Until then, spans may still be on their way.

        def ask(*arguments, source=("--jaeger", proxy.url)):
            options = {"BURR_OTEL_CACHE_DIR": folder / "cache", "check": False}
            done = command_line(folder, *arguments, *source, "--json", **options)
            assert done.returncode in (0, 3), done.stderr
            return json.loads(done.stdout)

        yield SimpleNamespace(**locals())


def test_questions_about_two_releases_fetch_each_trace_once(week):
    files = "--traces", "1.4.0/traces.jsonl", "--traces", "1.5.0/traces.jsonl"
    answer = week.ask("stats", "--by", "release")
    assert set(week.proxy.take().searched) == {span["traceId"] for span in week.sent}
    rows = {row["key"]: row for row in answer["rows"]}
    old, new = rows["1.4.0"], rows["1.5.0"]
    assert new["feedback"]["stars"] < 4 <= old["feedback"]["stars"]
    assert (old["failed_turns"], new["failed_turns"]) == (0, 1)
    assert old["max_seconds"] < 3 <= new["max_seconds"]

    complaints = week.ask("runs", "--feedback", "stars < 3")["apps"]
    assert week.proxy.take().searched == []
    with_comments = {
        span["attributes"]["burr.app_id"]
        for span in week.sent
        if "gen_ai.evaluation.explanation" in json.dumps(span.get("events"))
    }
    assert {app["app_id"] for app in complaints} == with_comments and len(complaints) >= 3
    assert {app["release"] for app in complaints} == {"1.5.0"}

    for from_file in week.ask("stats", "--by", "release", source=files)["rows"]:
        counts = {key: value for key, value in from_file.items() if "seconds" not in key}
        assert counts.items() <= rows[from_file["key"]].items()

    agent = "examples.reference.releases:prompt_fixed"
    scorer = "examples.reference.scores:in_their_language"
    tried = week.ask("experiment", agent, "--feedback", "stars < 3", "--score", scorer)
    assert {one["app_id"] for one in tried["conversations"]} == with_comments
    score = tried["scores"]["in_their_language"]
    assert score["after"] > score["before"]


def test_a_new_turn_and_a_late_rating_appear_in_the_viewer(week, watched):
    steps_before = week.ask("show", "c003")["steps"]
    with viewer(week.folder, "--jaeger", week.jaeger.url) as url:
        watched.goto(url.with_token("/step?app=c003"))
        rows = watched.locator("#rail .row")
        expect(rows).to_have_count(steps_before, timeout=120_000)
        watched.evaluate("window.wasNotReloaded = true")

        run_python(LATER_TURN, week.folder, **week.collector.variables())
        expect(watched.locator("#rail .release")).to_contain_text("1.5.1", timeout=60_000)
        expect(rows.nth(steps_before + 2)).to_be_attached(timeout=60_000)
        run_python(LATER_RATING, week.folder, **week.collector.variables())
        first_turn = watched.locator("#rail section").first
        expect(first_turn).to_contain_text("That took three tries", timeout=60_000)
        assert watched.evaluate("window.wasNotReloaded")


def test_erasing_a_student_leaves_none_of_their_bytes_and_changes_no_other_answer(week):
    files, database = ("--traces", "1.5.0/traces.jsonl"), "1.5.0/checkpoints.db"
    places = week.folder / "1.5.0", week.folder / "cache"
    with SQLitePersister(week.folder / database) as store:
        states = [checkpoint["state"] for checkpoint in store.walk(None, "c1004")]
    values = {"c1004", *(str(state["turn_id"]) for state in states)}

    def answers():
        apps = week.ask("runs", source=files)["apps"]
        others = [app for app in apps if not app["app_id"].startswith("c1004")]
        shown = [week.ask("show", app_id, source=files) for app_id in ("c1003", "c1005")]
        stored = week.ask("state", "c1005", "--db", database, source=())
        return others, shown, stored

    before = answers()
    week.ask("runs")
    for value in values:
        assert {"traces.jsonl", "checkpoints.db"} < set(files_with(value, *places))
    assert (
        week.ask("erase", "--app", "c1004", "--db", database, "--yes", source=files)["gaps"] == []
    )
    assert answers() == before
    # The id could be a part of a random hex id, so it is searched for as JSON has it.
    values = values - {"c1004"} | {'"c1004'}
    assert [files_with(value, *places) for value in values] == [[]] * len(values)
