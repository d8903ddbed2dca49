"""The pages in Chromium, on the reference fleet. Most tests run served, and from a report."""

import itertools
import json
import re

import pytest
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from playwright.sync_api import expect

from burr_otel.analysis import state_at
from burr_otel.setup.file_exporter import FileExporter
from tests.e2e.conftest import send_demo
from tests.e2e.viewing import title_is
from tests.fleet import finish
from tests.otel.captured import capturing
from tests.support import looping
from tests.viewer import odd_apps
from tests.viewer.serving import help_desk, talk, viewer

TIMES = "\N{MULTIPLICATION SIGN}"
STATE_AS_SHOWN = """() => {
    const read = (entries, isList) => {
        const items = [...entries.querySelectorAll(":scope > .entry")].map((entry) => {
            const key = entry.querySelector(".key").textContent;
            const below = entry.querySelector(":scope > .entries");
            const amount = entry.querySelector("small")?.textContent;
            if (below) return [key, read(below, /item/.test(amount))];
            const text = entry.querySelector(":scope > .prose");
            return [key, text ? text.firstChild.data : entry.querySelector(".scalar").textContent];
        });
        return isList ? items.map(([, item]) => item) : {pairs: items};
    };
    return (async () => {
        const closed = () => document.querySelectorAll(".state details.entry:not([open])");
        while (closed().length) {
            for (const one of closed()) one.open = true;
            await new Promise((wake) => setTimeout(wake, 20));
        }
        return read(document.querySelector(".state .entries"), false);
    })();
}"""


def as_shown(value):
    if value and type(value) is dict:
        return {"pairs": [[key or '""', as_shown(item)] for key, item in value.items()]}
    if value and type(value) is list:
        return list(map(as_shown, value))
    if type(value) is str:
        return value if len(value) > 80 or "\n" in value else f'"{value}"'
    return json.dumps(value)


def overlap(a, b):
    return all(
        a[at] < b[at] + b[size] and b[at] < a[at] + a[size]
        for at, size in (("x", "width"), ("y", "height"))
    )


def test_the_graph_is_legible_and_each_count_is_on_its_edge(show, page, fleet):
    with_fallback = [
        app for app in fleet.history.apps.values() if "apologize" in {s.action for s in app.steps}
    ]
    app = show(max(with_fallback, key=lambda app: len(app.steps)).app_id, "/graph")
    expect(page.locator(".action")).to_have_count(13)
    shapes = page.locator(".drawing :is(.edge, .action)").evaluate_all(
        """(all) => all.filter((one) => one.querySelector("rect")).map((one) => {
            const box = one.querySelector("rect").getBBox(), path = one.querySelector("path");
            const edge = ({x, y, width, height}) => ({x, y, width, height});
            let isOnItsEdge = !path;
            for (let at = 0; path && at < path.getTotalLength(); at += 1)
                isOnItsEdge ||= one.querySelector("rect").isPointInFill(path.getPointAtLength(at));
            const texts = [...one.querySelectorAll("text")];
            return {
                box: edge(box), isOnItsEdge, title: one.querySelector("title").textContent,
                words: texts.map((text) => text.textContent),
                fits: texts.every((text) => text.getBBox().width <= box.width),
                height: texts[0].getBoundingClientRect().height,
            };
        })"""
    )
    assert all(one["fits"] and one["isOnItsEdge"] and one["height"] >= 11 for one in shapes)
    assert not any(overlap(a["box"], b["box"]) for a, b in itertools.combinations(shapes, 2))
    whole, frame = (page.locator(one).bounding_box() for one in (".drawing svg", ".drawing"))
    assert whole["width"] <= frame["width"] and whole["height"] <= frame["height"]
    counts = {
        one["title"].rpartition(",")[0]: int(one["words"][-1][1:])
        for one in shapes
        if one["words"][-1].startswith(TIMES)
    }
    taken = [
        f"{step['burr.transition.from']} → {step.action}: {step['burr.transition.condition']}"
        for step in app.steps[1:]
        if step.attempt == 1
    ]
    assert counts == {edge: taken.count(edge) for edge in taken}
    on_error = page.locator(".edge.taken.on-error path").first
    expect(on_error).to_have_css("stroke-dasharray", "5px, 3px")
    expect(on_error).to_have_css("stroke", "rgb(179, 38, 30)")


@pytest.mark.parametrize("app_id", ["two-ways", "twins"])
def test_two_transitions_between_one_pair_are_two_edges(show, page, app_id):
    show(app_id, "/graph")
    edges = page.locator(".edge").filter(has_text="a → b")
    expect(edges.locator("text:last-child")).to_have_text([f"{TIMES}3", f"{TIMES}1"])
    assert len({path.get_attribute("d") for path in edges.locator("path").all()}) == 2


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("steps", [36, 155])
def test_each_fork_has_its_name_its_branch_point_and_its_failures(show, page, fleet, steps, width):
    page.set_viewport_size({"width": width, "height": 900})
    root = show(f"steps-{steps}", "/family")
    lanes, failures = page.locator(".lane").all(), 0
    assert len(lanes) == 7
    for lane in lanes:
        app = fleet.history.app(lane.locator(".name").inner_text())
        assert overlap(lane.locator(".name").bounding_box(), lane.bounding_box())
        links = [one.get_attribute("href") for one in lane.locator("svg a").all()]
        assert links and all(f"app={app.app_id}&" in link for link in links)
        failed = [step.sequence_id for step in app.steps if step.error]
        assert lane.locator(".failures a").all_inner_texts() == list(map(str, failed[:8]))
        assert lane.locator("a.failed").count() == len(failed)
        failures += len(failed)
        if app is not root:
            at = app.forked_from.sequence_id
            expect(lane.locator(".branch")).to_have_text(f"after step {at}")
            point = lanes[0].locator(f"svg a[href$='&at={at}'] circle").bounding_box()
            line = lane.locator(".link[y2='20']").bounding_box()
            assert abs(point["x"] + point["width"] / 2 - line["x"] - line["width"] / 2) < 1
    assert failures or steps == 36
    lanes[-1].locator(f"svg a[href$='&at={app.head.sequence_id}']").click()
    title_is(page, app.head)


def test_a_state_at_every_step_by_the_arrow_keys(show, page):
    app = show("steps-155", at=0)
    for step in app.steps:
        title_is(page, step)
        state = state_at(app, step.sequence_id).state
        assert page.locator(".state .value > .entries > .entry").count() == len(state)
        if step.sequence_id % 25 == 0 or step in app.steps[-3:]:
            assert page.evaluate(STATE_AS_SHOWN) == as_shown(state)
        page.keyboard.press("ArrowRight")
    expect(page.locator("#rail [aria-current]")).to_be_in_viewport()
    for _ in range(5):  # faster than pages come
        page.keyboard.press("ArrowLeft")
    title_is(page, app.steps[-6])
    page.go_back()
    title_is(page, app.steps[-5])
    page.reload()
    title_is(page, app.steps[-5])


@pytest.mark.parametrize("app_id", ["numbers", "story"])
def test_a_state_is_shown_exactly(show, page, app_id):
    app = show(app_id)
    assert page.evaluate(STATE_AS_SHOWN) == as_shown(state_at(app).state)


def test_changed_words_are_marked(show, page):
    show("story", at=1)
    expect(page.locator(".diff del")).to_have_text(["The"])
    expect(page.locator(".diff ins")).to_have_text(["A"])


def test_old_and_new_are_not_swapped_in_arabic(show, page):
    show("arabic", at=1)
    old, new = (page.locator(f".diff .{side}") for side in ("old", "new"))
    expect(old).to_have_text('old"نعم"')
    expect(new).to_have_text('new"لا"')
    first, second = (one.locator("bdi").bounding_box() for one in (old, new))
    assert (first["y"], first["x"]) < (second["y"], second["x"])


def test_a_maps_children_open(show, page, fleet):
    step = next(step for step in fleet.history.app("c000").steps if step.children)
    show("c000", at=step.sequence_id)
    children = sorted(step.children, key=lambda child: child.app_id)
    expect(page.locator(".children a")).to_have_text([child.app_id for child in children])
    expect(page.locator(".calls tr").nth(1)).to_contain_text(
        f"{step.calls[0].usage.input_tokens:,}"
    )
    page.locator(".children a").last.click()
    title_is(page, children[-1].head)
    expect(page.locator(".diff")).to_contain_text("/summary")
    page.locator("#head .facts a").click()
    title_is(page, step)


def test_a_comparison_claims_no_more_than_is_known(show, page):
    show("plain", "/compare", other="plain-twin")
    expect(page.locator(".verdict")).to_contain_text("Their steps make the same changes.")
    expect(page.locator(".final summary")).to_have_text("Final state: no difference")
    expect(page.locator(".differs, .gaps")).to_have_count(0)
    show("secret", "/compare", other="secret-twin")
    expect(page.locator(".final summary")).to_contain_text(
        "no difference in what could be compared. Not compared: api_key"
    )


def test_any_two_branches_side_by_side(show, page, fleet):
    show("steps-36", "/family")
    names = page.locator(".lane .name").all_inner_texts()
    for field, name in (("app", names[5]), ("other", names[2])):
        page.locator(f"select[name={field}]").select_option(name)
    page.get_by_text("Side by side").click()
    page.locator(".sides").wait_for()
    assert {*page.locator(".sides > h3 a").all_inner_texts()} == {names[5], names[2]}
    at = min(fleet.history.app(names[n]).forked_from.sequence_id for n in (2, 5))
    expect(page.locator(".verdict")).to_contain_text(f"They diverge after step {at} ")
    expect(page.locator(".differs")).to_have_count(2)


def test_from_a_key_to_its_blame_and_from_a_list_to_its_chat(show, page):
    app = show("c026")
    order = page.locator(".state summary").filter(has=page.get_by_text("order", exact=True))
    order.locator("small").click()
    page.locator(".state").get_by_text("currency", exact=True).click()
    expect(page.locator(".blame-entry").last).to_contain_text("look_up_order")
    expect(page.locator(".blame-entry").last).to_contain_text('"JPY"')
    expect(page.get_by_text("only for top-level keys")).to_be_visible(visible=not show.is_served)
    page.go_back()
    page.get_by_text("as a chat").click()
    said = [message["content"] for message in state_at(app).state["history"]]
    expect(page.locator(".message .prose")).to_have_text(said)


def test_markup_is_text_on_every_page(show, page):
    markup = odd_apps.MARKUP
    for path in ("/step", "/chat", "/blame", "/graph", "/family"):
        show(markup, "/step" if path == "/blame" else path)
        if path == "/blame":
            page.locator(".state a.key").last.click()
            expect(page.locator(".blame-entry")).to_have_count(1)
        expect(page.locator("#view")).to_contain_text(markup)
        expect(page.locator("img, main script")).to_have_count(0)
        assert page.evaluate("window.ran") is None
    show(markup, "/graph")
    assert page.locator(".action text").first.text_content() == markup[:32]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_no_page_is_wider_than_the_screen(show, page, fleet, width, scheme):
    page.set_viewport_size({"width": width, "height": 844})
    page.emulate_media(color_scheme=scheme)
    fork = next(a for a in fleet.history.apps.values() if a.root == "steps-36" and a.forked_from)

    def check():
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", colour)[0]) < 128) == (scheme == "dark")

    for path in ("/step", "/chat", "/graph", "/family"):
        show(fork.app_id, path)
        check()
    for step in {step.action: step for step in fleet.history.app("steps-155").steps}.values():
        show("steps-155", at=step.sequence_id)
        check()
    show("steps-36", "/compare", other=fork.app_id)
    check()
    for name, heading in (("Conversations", "conversations"), ("Statistics", "Statistics of")):
        page.locator("#bar").get_by_text(name).click()
        expect(page.locator(".count")).to_contain_text(heading)
        check()


def test_from_a_search_to_the_command(fleet, watched):
    page = watched
    page.set_viewport_size({"width": 1280, "height": 800})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(fleet.url.printed)
    expect(page).to_have_url(f"{fleet.url}/")
    page.get_by_label("Last state").fill('order.currency == "JPY" and 0 < amount < 100')
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("where="))
    page.get_by_role("link", name="c026").click()
    page.locator("#rail").get_by_text("quote").click()
    expect(page.locator(".diff .place")).to_have_text(["/amount replaced"])
    page.get_by_label("Copy the case command").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == "burr-otel case c026 --at 3 -o c026-3.json --traces fleet/traces.jsonl"
    page.go_back()
    page.go_back()
    expect(page.get_by_label("Last state")).to_have_value(re.compile("JPY"))


def test_new_steps_appear_and_the_reader_keeps_their_place(tmp_path, watched):
    page, traces = watched, tmp_path / "burr-traces.jsonl"

    def turn(app_id):
        with help_desk(traces, tmp_path / "state.db") as desk:
            return finish(desk.request(app_id, {"message": "How does a list work?"})).sequence_id

    with viewer(tmp_path) as url:
        page.goto(url.printed)
        expect(page.locator("#view")).to_contain_text("Waiting for traces")
        last = turn("first")
        page.get_by_label("Text").fill("half typed")
        turn("second")
        expect(page.locator(".apps .name")).to_have_text(["second", "first"], timeout=30_000)
        expect(page.get_by_label("Text")).to_have_value("half typed")
        expect(page.get_by_label("Text")).to_be_focused()

        page.get_by_role("link", name="first", exact=True).click()
        expect(page.locator("#rail .row")).to_have_count(last + 1)
        last = turn("first")  # with no step chosen, the page follows the last
        expect(page.locator("#view h2 i")).to_have_text(str(last), timeout=30_000)
        page.locator("#rail .row").first.click()
        page.get_by_text("The initial state").click()
        expect(page.locator("#rail .row")).to_have_count(turn("first") + 1, timeout=30_000)
        expect(page.locator("#view h2")).to_have_text("0 receive")
        expect(page.locator(".edits")).to_have_attribute("open", "")
    expect(page.locator("#status")).to_have_text("The viewer is not running", timeout=30_000)


def test_a_message_that_grows_is_renewed(tmp_path, watched):
    spans = capturing(None, SimpleSpanProcessor(FileExporter(tmp_path / "burr-traces.jsonl")))
    app = looping(odd_apps.put, hooks=[spans.hook()]).build()
    with viewer(tmp_path) as url:
        watched.goto(url.with_token("/chat?app=app"))
        for words in ("Hel", "Hello, world"):
            app.step({"value": [{"role": "assistant", "content": words}]})
            expect(watched.locator(".message .prose")).to_have_text([words], timeout=30_000)


def test_a_long_list_of_steps_stays_where_it_was_scrolled(tmp_path, watched):
    page, traces = watched, tmp_path / "burr-traces.jsonl"
    with help_desk(traces, tmp_path / "state.db") as desk:
        talk(desk, "long", 300)
    with viewer(tmp_path) as url:
        page.goto(url.with_token("/step?app=long&at=0"))
        row = page.locator("#rail .row").nth(200)
        row.scroll_into_view_if_needed()
        page.wait_for_timeout(300)
        before, count = row.bounding_box(), page.locator("#rail .row").count()
        with help_desk(traces, tmp_path / "state.db") as desk:
            finish(desk.play_turns("long", "en", 1))
        expect(page.locator("#rail .row")).not_to_have_count(count, timeout=30_000)
        assert row.bounding_box() == pytest.approx(before, abs=2)


def test_the_viewer_on_jaeger(tmp_path, jaeger, collector, watched):
    with viewer(tmp_path, "--jaeger", jaeger.url, "--limit", 5000) as url:
        demo = send_demo(tmp_path, jaeger, **collector.variables())
        watched.goto(url.with_token(f"/family?app={demo.fork['app_id']}"))
        expect(watched.locator(".lane circle")).to_have_count(9, timeout=120_000)
        watched.locator(".lane a.failed").click()
        expect(watched.locator(".failure")).to_contain_text("ConnectionError")
        expect(watched.get_by_text("Open in Jaeger")).to_have_attribute(
            "href", re.compile(jaeger.url)
        )
