"""The pages of an experiment, and the other pages when the traces have one."""

import html
import re
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from burr_core import action
from burr_otel.analysis import History
from burr_otel.analysis.archive import MemoryArchive
from burr_otel.reading import read_files
from burr_otel.replay import experiment
from burr_otel.replay.experiments.loading import load_experiments
from burr_otel.setup.file_exporter import encode
from burr_otel.views import experiments as terminal
from burr_otel.views.pages.commands import Commands
from burr_otel.views.text import JaegerUrls
from burr_otel.web.routes import Routes
from burr_otel.web.watcher import Watcher
from tests.fixtures.experimented import MARKUP, graph, record, run_experiment
from tests.otel.captured import capturing, history_of
from tests.support import looping, steps
from tests.viewer.experiment_files import (
    STORED,
    copies_of_result,
    edit_result,
    is_result,
    result_line,
    stored_lines,
    write,
)


class Viewer:
    """The viewer's pages for some files, with no server."""

    def __init__(self, *paths):
        history = History(read_files(list(map(str, paths))))
        watcher = Watcher(SimpleNamespace(archive=MemoryArchive(history)), False, print)
        watcher.is_ready = True
        self.experiments = load_experiments(history)
        self._routes = Routes(watcher, JaegerUrls("http://127.0.0.1:1", False), Commands(), {})

    def get(self, address, status=200):
        url = urlsplit(address)
        document = self._routes.render_document(url.path, parse_qsl(url.query))
        assert document.status == status, (address, words_in(document.html))
        return document.html

    def words(self, address, status=200):
        return words_in(self.get(address, status))

    def crawl(self):
        """Return every page that links lead to, by its address. None may be missing."""
        pages, pending = {}, ["/"]
        while pending:
            address = pending.pop()
            if address not in pages and not address.startswith(("/?", "/figures?", "/blame")):
                pages[address] = self.get(address)
                pending += map(html.unescape, re.findall(r'<a [^>]*href="(/.*?)"', pages[address]))
        return pages


def words_in(page):
    body = page.partition("<main")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def listed(page):
    return list(map(html.unescape, re.findall(r'class="name"[^>]*><bdi>(.*?)</bdi>', page)))


def link(page, rel):
    match = re.search(f'rel="{rel}" href="(.*?)"', page)
    return match and html.unescape(match[1])


@pytest.fixture(scope="module")
def stored():
    return Viewer(STORED)


def test_only_traces_with_an_experiment_lead_to_one(stored, tmp_path):
    assert stored.get("/").count('href="/experiment"') == 2
    plain = Viewer(write(tmp_path / "plain.jsonl", [record()]))
    assert "/experiment" not in plain.get("/") + plain.get("/step?app=better")
    assert "The traces have no experiment" in plain.words("/experiment", 404)


def test_the_page_says_what_the_terminal_says(stored):
    (loaded,), words = stored.experiments, stored.words("/experiment")
    rows = [" ".join(row).strip() for row in terminal.table_rows(loaded)]
    differences = map(terminal.first_difference, loaded.conversations)
    for said in (*rows, *differences, terminal.summary(loaded), terminal.drift(loaded)):
        assert said in words
    assert "worse changed is_polite 1 → 0" in words
    assert "Stopped 1 conversation, which the table leaves out halted" in words
    assert loaded.stopped[0].reason in words


def test_the_worse_conversations_come_first_and_next_follows_the_list(stored):
    order = ["broken", "worse", "halted", "better", "forked", MARKUP, "alike"]
    assert listed(stored.get("/experiment")) == order
    address, visited = "/experiment?app=broken", []
    assert link(stored.get(address), "prev") is None
    while address:
        page = stored.get(address)
        visited.append(html.unescape(re.search("<h1><bdi>(.*?)</bdi>", page)[1]))
        address = link(page, "next")
    assert visited == order


def test_a_run_that_ended_early_says_where_and_why(stored):
    _, first, second, third = stored.words("/experiment?app=halted").split(" Turn ")
    assert "the same replies" in first and "first difference" not in first
    assert "first difference" in second
    assert "The new run ends here. It stopped in turn 2, in step 3 (answer)." in second
    assert "The new run did not take this turn." in third
    failure = "The new run ends here. It fails with ValueError: No <b>answer</b>. Open step 3"
    assert failure in stored.words("/experiment?app=broken")


def test_every_link_leads_to_a_page_and_markup_stays_text(stored):
    pages = stored.crawl()
    assert sum(address.startswith("/compare") for address in pages) == 7
    assert not [address for address, page in pages.items() if re.search("<img|<b>answer", page)]


def test_missing_runs_leave_no_dead_link(tmp_path):
    run_experiment(tmp_path / "new.jsonl", record(), with_originals=False)
    without_originals = Viewer(tmp_path / "new.jsonl")
    words = without_originals.words("/experiment?app=better")
    assert "The original is not in these traces" in words and "Turn 3" in words
    assert not any(address.startswith("/compare") for address in without_originals.crawl())

    lines = stored_lines()
    edit_result(result_line(lines, "better"), new_app_id=None)
    words = Viewer(write(tmp_path / "old.jsonl", lines)).words("/experiment?app=better")
    assert "The new run is not in these traces" in words and "Turn 3" in words
    assert "Steps of the new run" not in words

    results = Viewer(write(tmp_path / "results.jsonl", filter(is_result, lines)))
    assert sum("&app=" in address for address in results.crawl()) == 7


def test_an_agent_with_no_chat_gets_the_comparison_of_steps(tmp_path):
    spans = capturing()
    steps(looping(hooks=[spans.hook()]).build(), 2)
    by_two = action(["n"], ["n"])(lambda state: state.update(n=state["n"] + 2))
    experiment(looping(by_two), history_of(spans.finished), output=tmp_path / "new.jsonl")
    write(tmp_path / "old.jsonl", [encode(spans.finished)])
    words = Viewer(tmp_path).words("/experiment?app=app")
    assert "The state has no list of messages" in words
    assert "They first differ at step 0 work of A" in words and "/n replaced A 2 B 4" in words


def test_a_long_list_has_pages(tmp_path):
    lines = stored_lines()
    lines += copies_of_result(result_line(lines, "worse"), 230)
    viewer = Viewer(write(tmp_path / "many.jsonl", lines))
    pages = [listed(viewer.get(f"/experiment?page={number}")) for number in (1, 2, 3, 99)]
    assert list(map(len, pages)) == [100, 100, 37, 37] and len(set().union(*pages)) == 237
    assert "Worse 100 of 232 conversations" in viewer.words("/experiment")
    assert re.search('page=3">Stopped', viewer.get("/experiment"))
    assert 'page=3">Experiment' in viewer.get("/experiment?app=alike")


def test_the_latest_of_several_experiments_opens_first(tmp_path):
    recordings = record()
    first = run_experiment(tmp_path / "z.jsonl", recordings)
    second = run_experiment(tmp_path / "a.jsonl", recordings, graph())
    viewer = Viewer(tmp_path)
    assert f"{second.id} {first.id} 7 conversations: 7 same" in viewer.words("/experiment")
    assert "1 same" in viewer.words(f"/experiment?id={first.id}")
    assert "the replies differ" in viewer.words(f"/experiment?id={first.id}&app=worse")
    assert "the replies differ" not in viewer.words(f"/experiment?id={second.id}&app=worse")
    assert viewer.words("/step?app=worse").count("side by side in") == 2
    assert viewer.words(f"/step?app=worse@{first.id}").count("side by side in") == 1
    both = viewer.words(f"/compare?app=worse@{first.id}&other=worse@{second.id}")
    assert "Both run the conversation worse again" in both


def test_damage_and_wrong_addresses_are_explained(tmp_path):
    lines = stored_lines()
    edit_result(result_line(lines, "worse"), scores=None)
    viewer = Viewer(write(tmp_path / "damaged.jsonl", lines))
    words = viewer.words("/experiment")
    assert "The result of 'worse' is left out" in words and "6 conversations:" in words
    assert "no result for 'worse' that can be read" in viewer.words("/experiment?app=worse", 404)
    assert "no experiment 'other'" in viewer.words("/experiment?id=other", 404)
    assert "Check the page number" in viewer.words("/experiment?page=x", 400)


def test_the_other_pages_tell_a_new_run_from_a_fork(stored):
    new = f"better@{stored.experiments[0].id}"
    assert f"{new} new run of better" in stored.words("/")
    assert "include 7 new runs from experiments" in stored.words("/figures")
    assert f"run again as {new}" in stored.words("/step?app=better")
    assert "new run of better" in stored.words("/family?app=better")
    step = stored.words(f"/step?app={new}&at=1")
    assert "saved no checkpoint" in step and "burr-otel fork" not in step
    comparison = stored.words(f"/compare?app=better&other={new}")
    assert "B runs the conversation of A again from its start." in comparison


def test_the_terminal_and_a_report_know_a_new_run(stored, ask, tmp_path):
    new = f"better@{stored.experiments[0].id}"
    assert "new run of better" in ask("show", new, "--traces", STORED).out
    assert "A runs the conversation of B" in ask("diff", new, "better", "--traces", STORED).out
    report = tmp_path / "report.html"
    assert ask("report", new, "--against", "better", "-o", report, "--traces", STORED).status == 0
    assert "B runs the conversation of A again" in report.read_text()
    assert 'href="#/experiment' not in report.read_text()
