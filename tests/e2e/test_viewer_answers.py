"""What the pages say about prompts, forks and statistics, both served and as a report."""

import json
import re

import pytest
from playwright.sync_api import expect

from burr_otel.analysis import calls, chat, compare, stats
from burr_otel.views import text
from tests.e2e.browser import screenshot
from tests.e2e.viewing import title_is
from tests.viewer import odd_apps


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def chat_at(app, step):
    return [entry.value for entry in chat(app).messages if entry.step is step]


def answer_with_tools(app):
    """Return a late call that asks for tools, which the next step then calls."""
    return next(
        call
        for call in calls(app).calls
        if call.model_call and call.model_call.tools and len(call.prompt) > 5
        if app.steps[call.step.sequence_id + 1].status == "completed"
    )


def test_a_step_leads_with_its_whole_prompt_and_each_tools_result(show, page, fleet):
    app = fleet.history.app("steps-155")
    call = answer_with_tools(app)
    show(app.app_id, at=call.step.sequence_id)
    card = page.locator(".main-column > :first-child")
    sent = call.arguments["messages"]
    assert texts(card, ".prompt .role bdi") == [message["role"] for message in sent]
    shown = texts(card, ".prompt .part:is(.text, .tool_result) .prose")
    assert shown == [message["content"] for message in sent if message["content"]]
    expect(page.locator("#view")).not_to_contain_text(re.compile("<as |<items |Truncated"))

    system = card.locator(".said.system")
    clipped_height = system.bounding_box()["height"]
    system.get_by_role("button").click()
    assert system.bounding_box()["height"] > 3 * clipped_height

    tool_step = app.steps[call.step.sequence_id + 1]
    results = [message["content"] for message in chat_at(app, tool_step)]
    asked = chat_at(app, call.step)[0]["tool_calls"]
    tools = [tool_call["function"]["name"] for tool_call in asked]
    assert texts(card, ".answer .tool_call bdi") == tools
    assert texts(card, ".answer .tool_result .prose") == results
    card.locator(".tool-use a").first.click()
    title_is(page, tool_step)
    expect(page.locator(".call h3 code")).to_have_text(tools)

    # The next prompt has the same messages, and those results.
    page.keyboard.press("ArrowRight")
    expect(page.locator(".since")).to_contain_text(
        f"in step {call.step.sequence_id}: {len(results) + 1} new messages"
    )
    expect(page.locator(".said.is-changed")).to_have_count(len(results) + 1)
    expect(page.locator(".earlier summary")).to_have_text(
        f"{len(sent) - 1} earlier messages, unchanged"
    )


def test_the_prompts_of_a_marked_function_and_of_a_block(show, page):
    show("marked", at=1)
    marked, logged = page.locator(".call").all()
    edited = odd_apps.STORY.replace("The 7 word", "A 7 word")
    assert texts(marked, ".part .prose") == [
        *(edited, "Question 0.", "Answer 1.", "Question 2.", "Answer 3.")
    ]
    assert (texts(marked, "del"), texts(marked, "ins")) == (["The"], ["A"])
    assert texts(logged, ".part .prose") == ["Is that polite?", "Quite."]
    expect(page.locator("#view")).not_to_contain_text(re.compile("<as |<items |Truncated"))

    show("marked", at=39)
    page.locator(".earlier summary").click()
    words = "Question", "Answer"
    expected = [f"{word} {2 * n + at}." for n in range(40) for at, word in enumerate(words)]
    expect(page.locator(".call").first.locator(".part .prose")).to_have_text([edited, *expected])


def test_each_message_of_the_chat_links_to_its_step(show, page):
    app = show("steps-36", "/chat")
    messages = chat(app).messages
    links = [link.get_attribute("href") for link in page.locator(".message .note a").all()]
    assert [int(link.rpartition("=")[2]) for link in links] == [
        message.step.sequence_id for message in messages
    ]
    page.locator(".message .note a").last.click()
    title_is(page, messages[-1].step)


def test_the_timeline_has_the_turns_steps_and_calls_in_proportion(show, page, fleet):
    steps = show("c025", at=2).turns[0].steps  # Its search takes three seconds.
    expect(page.locator(".timed.step bdi")).to_have_text([step.action for step in steps])
    expect(page.locator(".timed.model")).to_have_count(sum(len(step.calls) for step in steps))
    expect(page.locator(".timed-step.chosen .timed.block")).to_contain_text("search_documents")
    bars = [bar.bounding_box() for bar in page.locator(".timed.step rect").all()]
    whole = page.locator(".timed.step svg").first.bounding_box()["width"]
    seconds = (steps[-1].span.end - steps[0].span.start) / 1e9
    assert bars[2]["width"] / whole == pytest.approx(steps[2].seconds / seconds, abs=0.01)
    assert bars[3]["x"] >= bars[2]["x"] + bars[2]["width"] - 1
    page.locator(".timed.step").last.click()
    title_is(page, steps[-1])


@pytest.mark.parametrize("is_map", [False, True])
def test_a_failed_step_has_its_traceback_folded(show, page, fleet, is_map):
    app = fleet.history.app("failing-map" if is_map else "steps-155")
    step = next(step for step in app.steps if step.error)
    show(app.app_id, at=step.sequence_id)
    traceback = page.locator(".traceback pre")
    expect(traceback).to_be_hidden()
    page.get_by_text("Traceback", exact=True).click()
    expect(traceback).to_be_visible()
    expect(traceback).to_contain_text("odd_apps.py" if is_map else "tools.py")


def test_a_fork_that_is_only_paused(show, page, fleet):
    show("long", "/compare", other="paused")
    said = fleet.command("diff", "long", "paused").stdout
    for sentence in ("B is paused before approve", "Their steps make the same changes"):
        assert sentence in said
        expect(page.locator(".verdict")).to_contain_text(sentence)
    expect(page.locator(".differs")).to_have_count(0)
    expect(page.locator(".final > summary")).to_contain_text("the same, apart from ids and times")
    assert texts(page, ".final .place a") == ["/turn_id", "/received_at", "/refund_id"]
    page.locator(".later summary").first.click()
    page.locator(".later > .note a").click()
    title_is(
        page, fleet.history.app("long").steps[fleet.history.app("paused").head.sequence_id + 1]
    )


def test_the_terminal_json_and_the_pages_agree_on_the_fleets_forks(show, page, fleet):
    history = fleet.history
    forks = [app for app in history.apps.values() if app.forked_from and app.root.startswith("c0")]
    forks += [app for app in history.apps.values() if app.root == "steps-36" and app.forked_from]
    assert len(forks) > 7
    for fork in [*forks, history.app("paused")]:
        parent = history.parent_of(fork)
        printed = fleet.command("diff", parent.app_id, fork.app_id).stdout
        whole = json.loads(fleet.command("diff", parent.app_id, fork.app_id, "--json").stdout)
        assert whole["differences"] == compare(parent, fork).differences
        data = whole["pause"]["so_far"] if whole["pause"] else whole
        show(parent.app_id, "/compare", other=fork.app_id)

        verdict = page.locator(".verdict").inner_text()
        for words in (printed, verdict):
            assert f"diverge after step {data['parted_after']['sequence_id']} " in words
            assert ("is paused before" in words) == bool(whole["pause"])
        first_steps = [data[side]["first_differing_step"] for side in "ab"]
        names = [f"{step['sequence_id']} {step['action']}" for step in first_steps if step]
        assert texts(page, ".first-difference") == [f"step {name}" for name in names]
        assert re.findall(r"^  [AB]: (\d+ \w+)$", printed, re.MULTILINE) == names

        paths = [change["path"] for change in data["differences"]]
        section = re.search(r"from A to B\n((?: {6}.*\n)*)", printed)
        assert re.findall(r"^ {6}[-+~] ([^:\n]+)", section[1] if section else "", re.M) == paths
        assert sorted(texts(page, ".final .place a")) == sorted(paths)
        for side, heading in zip("ab", texts(page, ".sides > h3"), strict=True):
            assert f"{data[side]['steps']} step" in heading
            assert f"{data[side]['tokens']:,} token" in heading
        if names:
            page.locator(".first-difference").last.click()
            expect(page.locator("#view h2")).to_have_text(names[-1])


def test_a_key_that_only_one_branch_has_links_to_that_branch(show, page):
    pairs = [("settings", "settings-fork"), ("settings-fork", "settings")]
    for app_id, other in pairs if show.is_served else pairs[:1]:  # A report has one order.
        show(app_id, "/compare", other=other)
        page.locator(".final > summary").click()
        page.locator(".final").get_by_role("link", name="/only_here").click()
        expect(page.locator(".blame-entry")).to_have_count(1)


def test_a_shortened_list_of_overrides_says_so(show, page):
    show("settings", "/family")
    expect(page.locator(".lane code")).to_have_count(6)
    page.get_by_role("link", name="and 2 more").click()
    expect(page.locator(".edits .change")).to_have_count(8)


def table_on(page):
    rows = page.locator(".statistics :is(tbody, tfoot) tr").all()
    return {cells[0].strip(): cells[1:] for cells in (texts(row, "td") for row in rows)}


def test_the_statistics_count_the_children_of_maps_and_their_errors(show, page, fleet):
    show("failing-map")
    page.locator("#bar").get_by_text("Statistics").click()
    expect(page.locator(".count")).to_contain_text("children")
    assert [cell.strip() for cell in table_on(page)["divide"][:2]] == ["2", "1"]
    if not show.is_served:
        return
    rows = json.loads(fleet.command("stats", "--json").stdout)["rows"]
    assert rows == [row._asdict() for row in stats(fleet.history).rows]
    shown = table_on(page)
    for row in stats(fleet.history).rows:
        cells = [cell.strip() for cell in shown[row.key]]
        assert (cells[0], cells[4]) == (f"{row.steps:,}", text.duration(row.max_seconds))
        assert (cells[5], cells[9]) == (text.duration(row.total_seconds), text.cost(row))
    page.get_by_role("link", name="divide").click()
    expect(page.locator(".apps .name")).to_have_count(2)
    page.goto(f"{fleet.url}/figures?id=failing-map&waiting_for=&action=work")
    assert list(table_on(page)) == ["divide", "work", "all"]


def test_every_column_of_the_statistics_sorts_and_shows_the_slow_step(show, page):
    show("c025")
    page.locator("#bar").get_by_text("Statistics").click()
    expect(page.locator(".chart")).to_have_count(2)
    expect(page.locator(".chart.cost rect")).not_to_have_count(0)
    for column, heading in enumerate(page.locator(".statistics th button").all()[1:], 2):
        cells = page.locator(f".statistics tbody td:nth-child({column})")
        for is_descending in (True, False):
            heading.click()
            numbers = cells.evaluate_all("(all) => all.map((cell) => Number(cell.dataset.number))")
            assert numbers == sorted(numbers, reverse=is_descending)
    page.get_by_role("button", name="action").click()
    actions = list(table_on(page))[:-1]
    assert actions.index("answer") < actions.index("receive") < actions.index("search")
    page.get_by_role("button", name="max").click()
    slowest = page.locator(".statistics tbody tr").first
    expect(slowest).to_contain_text(re.compile(r"search.*3\.\d\d s", re.DOTALL))
    expect(slowest.locator("td:nth-child(6) rect")).to_have_attribute("width", "100.0%")


def test_long_lists_are_folded_and_the_down_key_scrolls(show, page):
    app = show("documents", at=0)
    page.locator("#rail .row").last.click()
    title_is(page, app.head)
    assert page.evaluate("document.documentElement.scrollHeight") < 2500
    page.locator(".more-changes summary").click()
    expect(page.locator(".more-changes")).to_contain_text("lists them all")
    page.locator("#rail .row").first.click()
    title_is(page, app.steps[0])
    page.set_viewport_size({"width": 1280, "height": 500})
    page.keyboard.press("ArrowDown")
    page.wait_for_function("() => scrollY > 0")
    title_is(page, app.steps[0])


def test_the_tabs_keep_the_chosen_step(show, page):
    app = show("steps-155", at=30)
    for tab in ("Graph", "Family", "Chat"):
        page.locator(".tabs").get_by_text(tab).click()
        expect(page.locator(".tabs [aria-current]")).to_contain_text(tab)
    latest = [message for message in chat(app).messages if message.step.sequence_id <= 30]
    expect(page.locator(".message").nth(len(latest) - 1)).to_be_in_viewport()
    page.locator(".tabs").get_by_text("Steps").click()
    title_is(page, app.steps[30])


def test_the_list_has_first_words_and_no_broken_word(show, page):
    app = show("c024")  # Its last column says "hit max_steps".
    page.locator("#bar").get_by_text("Conversations").click()
    row = page.locator(".apps tr").filter(has=page.get_by_role("link", name="c024", exact=True))
    expect(row.locator(".first-words")).to_have_text(app.steps[0].inputs["message"])
    for width in (880, 1101):
        page.set_viewport_size({"width": width, "height": 900})
        line_counts = page.locator(".apps .now").evaluate_all(
            """(cells) => cells.map((cell) => {
                const range = document.createRange();
                range.selectNodeContents(cell);
                return Math.round(range.getBoundingClientRect().height / 20);
            })"""
        )
        assert set(line_counts) == {1}
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_no_link_to_a_jaeger_that_nobody_named(show, page):
    show("c000")
    expect(page.locator("#view .facts").first).not_to_contain_text("Jaeger")


def test_the_picture_in_the_readme(fleet, watched):
    step = answer_with_tools(fleet.history.app("c020")).step
    watched.goto(fleet.url.with_token(f"/step?app=c020&at={step.sequence_id}"))
    expect(watched.locator(".answer h4")).to_be_in_viewport()
    screenshot(watched, "viewer")
