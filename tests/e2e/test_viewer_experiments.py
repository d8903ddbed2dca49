"""The pages of a real experiment, in Chromium."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.fixtures.experimented import MARKUP, record, run_experiment
from tests.support import run
from tests.viewer.experiment_files import write
from tests.viewer.serving import viewer

SOON = {"timeout": 30_000}
ARABIC = re.compile(r"[\u0621-\u064a]")


def test_a_reader_goes_from_the_table_to_the_replies(tmp_path, watched):
    page = watched
    run([sys.executable, "-m", "examples.reference", "--conversations", 6, "--plant"], tmp_path)
    command = [sys.executable, "-m", "burr_otel", "experiment"]
    command += ["examples.reference.releases:prompt_fixed", "c002", "c005", "c006"]
    command += ["--traces", "fleet/traces.jsonl", "--db", "fleet/checkpoints.db", "--jobs", 1]
    command += ["--score", "examples.reference.scores:in_their_language", "-o", "tried.jsonl.gz"]
    printed = run(command, tmp_path, check=False).stdout

    with viewer(tmp_path, "--traces", "tried.jsonl.gz") as url:
        page.goto(url.printed)
        page.get_by_role("link", name="Open the experiment").click(**SOON)
        expect(page.locator("#bar [aria-current]")).to_have_text("Experiment", **SOON)
        table = page.locator(".scores").inner_text()
        assert " ".join(table.split()) in " ".join(printed.split())

        page.locator(".results li", has=page.locator(".rose")).first.locator(".name").click()
        turn = page.locator(".turn", has_text="the replies differ").first
        old, new = (turn.locator(f"{run} > .assistant").last for run in (".original", ".new-run"))
        expect(new).to_contain_text(ARABIC)
        expect(old).not_to_contain_text(ARABIC)
        assert old.bounding_box()["x"] + old.bounding_box()["width"] < new.bounding_box()["x"]
        expect(page.locator(".turn .first")).to_have_count(1)

        page.get_by_role("link", name="Compare step by step").click()
        expect(page.locator(".verdict")).to_contain_text("B runs the conversation of A again")
        page.get_by_role("link", name="side by side in").click()
        page.locator("#head [rel=next]").click()
        expect(page.locator("#head .pager")).to_contain_text("2 of 3")


@pytest.mark.parametrize("options", [[], ["--no-index"]], ids=["index", "memory"])
def test_an_experiment_that_arrives_later_shows_on_a_phone(tmp_path, watched, options):
    page, recordings, folder = watched, record(), tmp_path / "traces"
    folder.mkdir()
    write(folder / "recordings.jsonl", [recordings])
    page.set_viewport_size({"width": 390, "height": 800})
    with viewer(tmp_path, "--traces", folder, *options) as url:
        page.goto(url.with_token("/?id=o"))
        expect(page.locator(".apps")).to_be_visible(**SOON)
        expect(page.locator("#bar nav a")).to_have_count(2)
        run_experiment(folder / "tried.jsonl", recordings)
        page.locator("#bar").get_by_role("link", name="Experiment").click(**SOON)
        expect(page.locator(".results li")).to_have_count(7, **SOON)
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        page.get_by_role("link", name=MARKUP).click()
        expect(page.locator(".new-run .prose")).to_have_text(MARKUP * 2)
        expect(page.locator("img")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
