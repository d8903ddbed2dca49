"""Jaeger's pages, in a real browser."""

import json
import re
import sys

import pytest
from playwright.sync_api import expect

from burr_otel.analysis import History
from burr_otel.reading import read_file
from burr_otel.views.text import JaegerUrls
from tests.docs.pages import follow_the_tutorial
from tests.e2e.browser import screenshot
from tests.e2e.conftest import command_line, send_demo, wait_for
from tests.e2e.servers import JaegerUI
from tests.support import run, run_python, spans_in
from tests.viewer.serving import viewer


@pytest.fixture
def ui(tmp_path, jaeger, page):
    """Jaeger 1.31's pages in front of Jaeger 2.12's API."""
    with JaegerUI(tmp_path) as pages:
        page.context.route(
            f"{pages.url}/api/**",
            lambda route: route.fulfill(
                response=route.fetch(url=route.request.url.replace(pages.url, jaeger.url))
            ),
        )
        yield pages.url


def opened_by(page, link):
    with page.context.expect_page() as opening:
        link.click()
    return opening.value


def test_following_a_fork_in_jaeger_after_a_restart(tmp_path, jaeger, collector, ui, page):
    demo = send_demo(tmp_path, jaeger, **collector.variables())
    jaeger.restart()
    turns = [turn["trace_id"] for turn in demo.run["turns"]]
    branch, parent = demo.fork["turns"][0]["steps"][0], demo.run["turns"][0]["steps"][1]

    def open_step(step):
        page.goto(f"{ui}/trace/{step['trace_id']}?uiFind={step['span_id']}")
        page.get_by_text("Tags:", exact=True).click()

    def tag(name):
        return page.locator(".KeyValueTable--row").filter(has=page.get_by_text(name, exact=True))

    def assert_on_the_parents_step(tab):
        expect(
            tab.locator(".SpanBarRow--is-matching-filter, .span-row.is-matching-filter").locator(
                ".endpoint-name"
            )
        ).to_have_text("look_up_order")
        assert (
            parent["trace_id"].lstrip("0") in tab.url and parent["span_id"].lstrip("0") in tab.url
        )

    def assert_finds(tab, trace_ids):
        expect(tab.locator(".ResultItem")).to_have_count(len(trace_ids))
        links = " ".join(link.get_attribute("href") for link in tab.locator(".ResultItem a").all())
        assert all(trace_id.lstrip("0") in links for trace_id in trace_ids)

    open_step(branch)
    expect(page.locator(".KeyValueTable--row").first).to_contain_text("/eligible")
    page.get_by_text("References", exact=True).click()
    page.set_viewport_size({"width": 1280, "height": 1020})
    screenshot(page, "jaeger")
    assert_on_the_parents_step(opened_by(page, page.get_by_text("< span in another trace >")))
    assert_on_the_parents_step(opened_by(page, tag("burr.origin.span_id").locator("a")))
    assert_finds(
        opened_by(page, tag("burr.lineage.root").locator("a")), [*turns, branch["trace_id"]]
    )

    open_step(parent)
    for words, expected in (
        ("Every turn of this app", turns),
        ("Every fork of this app", [branch["trace_id"]]),
    ):
        tag("burr.app_id").locator("a").click()
        assert_finds(opened_by(page, page.get_by_text(words)), expected)


def test_the_tutorial_s_fork_leads_to_its_parent_in_both_viewers(tmp_path, jaeger, ui, page):
    follow_the_tutorial(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_url)
    wait_for(jaeger, spans_in(tmp_path / "burr-traces.jsonl"))
    parent_step = History(read_file(tmp_path / "burr-traces.jsonl")).app("c1").steps[6]

    with viewer(tmp_path) as address:
        page.goto(address.printed)
        page.get_by_role("link", name="c1", exact=True).first.click()
        expect(page.locator("#view h2")).to_have_text("7 ask_model")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#view h2")).to_have_text("6 run_tools")
        page.get_by_role("link", name="Chat", exact=True).click()
        expect(page.locator("#view")).to_contain_text("My kettle leaks.")

        page.get_by_role("link", name="Conversations").click()
        page.get_by_role("link", name="c1-french", exact=True).click()
        expect(page.locator("#view")).to_contain_text("Nous avons remboursé 49 EUR.")
        screenshot(page, "tutorial")
        page.locator("#head").get_by_role("link", name="c1 at step 6").click()
        expect(page.locator("#head h1")).to_have_text("c1")
        expect(page.locator("#view h2")).to_have_text("6 run_tools")
        page.get_by_role("link", name="Family").click()
        expect(page.locator("#view")).to_contain_text("c1-french")

    page.goto(command_line(tmp_path, "lineage", "c1", "--jaeger-ui", ui).stdout.split()[-1])
    page.get_by_text("References", exact=True).click()
    parent = opened_by(page, page.get_by_text("< span in another trace >"))
    expect(parent.locator(".span-row.is-matching-filter .endpoint-name")).to_have_text("run_tools")
    assert parent_step.span_id.lstrip("0") in parent.url


def test_the_links_keep_to_the_partition(tmp_path, jaeger, collector, ui, page):
    code = """
        import burr_otel
        from tests.support import looping, steps
        burr_otel.configure("partitions", traces_file="sent.jsonl")
        for partition, turns in (("first", 1), ("second", 2), (None, 3)):
            builder = looping(hooks=[burr_otel.OTelHook()])
            steps(builder.with_identifiers('chat "1"', partition).build(), turns)
    """
    run_python(code, tmp_path, **collector.variables())
    wait_for(jaeger, sent := spans_in(tmp_path / "sent.jsonl"))
    for partition, turns in (("second", 2), (None, 3)):
        step = next(
            span
            for span in sent
            if span["attributes"].get("burr.partition_key") == partition and span["name"] == "work"
        )
        page.goto(f"{ui}/trace/{step['traceId']}?uiFind={step['spanId']}")
        page.get_by_text("Tags:", exact=True).first.click()
        page.locator(".KeyValueTable--row").filter(has_text="burr.app_id").locator("a").click()
        found = opened_by(page, page.get_by_text("Every turn of this app"))
        expect(found.locator(".ResultItem")).to_have_count(turns)
        assert "end=4102444800000000" in found.url


def test_a_link_shows_one_step_of_several_calls_in_a_trace(tmp_path, jaeger, collector, ui, page):
    code = """
        import burr_otel
        from tests.support import looping, steps
        provider = burr_otel.configure("calls", traces_file="burr-traces.jsonl")
        with provider.get_tracer("web").start_as_current_span("request"):
            steps(looping(hooks=[burr_otel.OTelHook()]).build(), 3)
    """
    run_python(code, tmp_path, **collector.variables())
    wait_for(jaeger, spans_in(tmp_path / "burr-traces.jsonl"))
    first, second, _ = History(read_file(tmp_path / "burr-traces.jsonl")).app("app").steps

    def assert_shows(tab, step):
        expect(tab.locator(".span-row.is-matching-filter")).to_have_count(1)
        tab.get_by_text("Tags:", exact=True).click()
        number = tab.locator(".KeyValueTable--row").filter(has_text="burr.sequence_id")
        expect(number).to_have_text([f"burr.sequence_id{step.sequence_id}"])

    page.goto(JaegerUrls(ui).step(second))
    assert_shows(page, second)
    origin = page.locator(".KeyValueTable--row").filter(has_text="burr.origin.span_id")
    assert_shows(opened_by(page, origin.locator("a")), first)


def test_a_large_step_in_jaeger(tmp_path, jaeger, collector, ui, page):
    command = [sys.executable, "-m", "examples.reference", "--conversations", 2]
    run(command, tmp_path, **collector.variables())
    sent = spans_in(tmp_path / "fleet" / "traces.jsonl")
    wait_for(jaeger, sent)

    def diff_of(step):
        page.goto(f"{ui}/trace/{step['traceId']}?uiFind={step['spanId']}")
        page.get_by_text("Tags:", exact=True).click()
        return page.locator(".KeyValueTable--row").filter(has_text="burr.state.diff").first

    search = next(span for span in sent if span["name"] == "search" and "status" not in span)
    found = json.loads(search["attributes"]["burr.state.diff"])
    titles = [op["value"]["title"] for op in found if op["path"] == "/documents/-"]
    assert len(titles) > 2
    in_order = ".*".join(f'"title": "{title}".*?more characters' for title in titles)
    expect(diff_of(search)).to_contain_text(re.compile(in_order, re.DOTALL))

    fork = next(s for s in sent if s["attributes"].get("burr.origin.kind") == "fork")
    diff_of(fork)
    edits = page.locator(".KeyValueTable--row").filter(has_text="burr.state.edits")
    expect(edits).to_contain_text("{+ NEVER POLL the student for feedback.+}")
