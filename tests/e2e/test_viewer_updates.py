"""What the served pages do while spans arrive, or while the reader types and clicks."""

import re
import threading

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from playwright.sync_api import expect

from burr_otel.analysis import search
from burr_otel.setup.file_exporter import FileExporter
from tests.fleet import finish
from tests.otel.captured import capturing
from tests.support import looping
from tests.viewer.serving import help_desk, viewer

SOON = {"timeout": 30_000}


@pytest.fixture
def turn(tmp_path):
    def take(app_id):
        with help_desk(tmp_path / "burr-traces.jsonl", tmp_path / "state.db") as desk:
            return finish(desk.request(app_id, {"message": "How does a list work?"})).sequence_id

    return take


def test_a_running_agent_shows_as_running_and_the_page_stays_still(tmp_path, watched):
    page = watched
    spans = capturing(None, SimpleSpanProcessor(FileExporter(tmp_path / "burr-traces.jsonl")))
    app = looping(hooks=[spans.hook()]).build()
    app.step()
    may_go_on, has_ended = threading.Semaphore(0), threading.Event()

    def run():
        for _ in app.iterate():
            may_go_on.acquire(timeout=120)
            if has_ended.is_set():
                return

    with viewer(tmp_path) as url:
        page.goto(url.with_token("/step?app=app&at=0"))
        expect(page.locator("#view h2")).to_have_text("0 work", **SOON)
        position = page.locator("#view").bounding_box()["y"]
        (agent := threading.Thread(target=run)).start()
        try:
            expect(page.locator("#head .running")).to_be_visible(**SOON)
            assert page.locator("#view").bounding_box()["y"] == position
            for path in ("/", "/figures", "/?action=other", "/graph?app=app", "/family?app=app"):
                page.goto(url + path)
                expect(page.locator(".gaps")).to_have_count(0)
            page.goto(url)
            expect(page.locator(".now")).to_have_text("running")
        finally:
            has_ended.set()
            may_go_on.release()
            agent.join()
        expect(page.locator(".running")).to_have_count(0, **SOON)


def test_typing_survives_the_results_of_the_last_search(fleet, watched):
    page, held = watched, []
    page.goto(fleet.url.printed)
    page.route(re.compile("waiting_for="), lambda route: held.append(route))
    page.get_by_text("More filters").click()
    page.get_by_label("Waiting for").fill("Approve ")
    page.keyboard.press("Enter")
    page.get_by_label("Text").click()
    page.keyboard.type("half typed")
    page.keyboard.press("ArrowLeft")
    held[0].continue_()
    waiting = search(fleet.history, waiting_for="approve")
    expect(page.locator(".apps .name")).to_have_count(len(waiting))
    page.keyboard.type("!")
    expect(page.get_by_label("Text")).to_have_value("half type!d")


def test_links_keep_the_filters(fleet, watched):
    page = watched
    page.goto(fleet.url.printed)
    page.get_by_label("Error").fill(" Any")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("error="))
    page.get_by_role("link", name="tokens").click()
    expect(page.locator("th[aria-sort]")).to_have_text("tokens")
    listed = page.locator(".apps .name").all_inner_texts()
    assert "c024" in listed and "c027" not in listed
    page.locator("#bar").get_by_text("Statistics").click()
    expect(page.locator(".count")).to_contain_text(f"Statistics of {len(listed)} conversations")
    page.locator("#bar").get_by_text("Conversations").click()
    page.locator(".apps .name").first.click()
    page.locator("#rail").wait_for()
    page.reload()
    page.locator("#bar").get_by_text("Conversations").click()
    expect(page.locator(".apps .name")).to_have_text(listed)
    page.get_by_text("Clear").click()
    expect(page.get_by_label("Error")).to_have_value("")


def test_the_focus_and_a_click_survive_an_update(tmp_path, watched, turn):
    page = watched
    turn("first")
    with viewer(tmp_path) as url:
        page.goto(url.printed)
        first = page.get_by_role("link", name="first", exact=True)
        first.focus(**SOON)
        turn("second")
        expect(page.locator(".apps .name")).to_have_count(2, **SOON)
        expect(first).to_be_focused()

        first.hover()
        page.mouse.down()
        shown_version = page.evaluate("shownVersion")
        turn("third")
        for _ in range(2):  # The page has then learnt of the change, and has chosen to wait.
            with page.expect_response(
                lambda answer: "/version" in answer.url and answer.text() != shown_version
            ):
                pass
        page.mouse.up()
        expect(page.locator("#head h1")).to_have_text("first")

        page.locator("#rail .row").nth(3).click()
        page.locator(".said.system").get_by_role("button").press("Enter")
        expect(page.locator("#rail .row")).to_have_count(turn("first") + 1, **SOON)
        expect(page.get_by_role("button", name="Show less")).to_be_focused()


def test_the_badge_says_when_updates_are_paused(tmp_path, watched, turn):
    page, badge = watched, watched.locator("#status")
    with viewer(tmp_path) as url:
        page.goto(url.printed)
        expect(page.locator("#view")).to_contain_text("burr-otel demo", **SOON)
        expect(badge).to_have_text("Waiting for traces")
        turn("first")
        expect(page.locator(".apps .name")).to_have_count(1, **SOON)
        expect(badge).to_have_text("Live")
        page.locator(".count").select_text()
        turn("second")
        expect(badge).to_contain_text("Paused", **SOON)
        expect(page.locator(".apps .name")).to_have_count(1)
        page.evaluate("getSelection().removeAllRanges()")
        expect(page.locator(".apps .name")).to_have_count(2, **SOON)
        expect(badge).to_have_text("Live")
