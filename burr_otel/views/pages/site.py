"""One method for each page. It asks the analysis, and gives the page's body."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel.analysis import App, Found, chat, compare
from burr_otel.analysis.statistics import GROUPINGS, stats_of
from burr_otel.history.calls import INSTALL_PRICES, prices_version
from burr_otel.reading import TraceError
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.addresses import Addresses
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation, Moment
from burr_otel.views.pages.lanes import lanes
from burr_otel.views.pages.packed_values import Values
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import render
from burr_otel.views.pages.transitions import path_of
from burr_otel.views.text import JaegerUrls

APPS_A_PAGE = 100


class Page(NamedTuple):
    title: str
    body: Markup
    status: int = 200


class Site:
    """Templates know it as `site`. Its pages share `values`."""

    is_live = True

    def __init__(self, jaeger: JaegerUrls, commands: Commands, prefix: str = "") -> None:
        self.jaeger, self.commands = jaeger, commands
        self.link, self.values = Addresses(prefix), Values()

    def part(self, macro: str, key: Hashable, *arguments: Any) -> Markup:
        """A piece that is the same wherever it has this key. A report keeps it once."""
        return render(macro, self, *arguments)

    def rail(self, talk: Conversation) -> Markup:
        """The list of an app's steps. It is long, and the same beside each."""
        if talk.rail is None:
            talk.rail = self.part("app.rail", talk.app, talk)
        return talk.rail

    def problem(self, title: str, words: str, status: int) -> Page:
        return Page(title, render("frame.problem", self, title, words), status)

    def loading(self, doing: str, done: int, total: int) -> Page:
        return Page("Loading", render("frame.loading", doing, done, total))

    def conversations(self, query: Query, find: Callable[[], Found]) -> Page:
        def table() -> Markup:
            found, size = find(), APPS_A_PAGE if self.is_live else 10**9
            last = max(-(-len(found) // size), 1)
            page = min(query.page_number(), last)
            apps = found.summaries[(page - 1) * size : page * size]
            return render("lists.conversations", self, query, found, apps, page, last)

        return self._filtered("Conversations", "/", query, table)

    def figures(self, query: Query, find: Callable[[], Found]) -> Page:
        def table() -> Markup:
            if (by := query.get("by") or GROUPINGS[0]) not in GROUPINGS:
                raise ValueError(f"by must be one of {', '.join(GROUPINGS)}, not {by!r}.")
            advice = None if prices_version() else INSTALL_PRICES
            return render("lists.figures", self, query, stats_of(find(), by), GROUPINGS, advice)

        return self._filtered("Figures", "/figures", query, table)

    def _filtered(self, title: str, path: str, query: Query, table: Callable[[], Markup]) -> Page:
        try:
            view, status = table(), 200
        except ValueError as error:
            view, status = render("frame.problem", self, "Check the filters", str(error)), 400
        return Page(title, render("lists.search_form", self, path, query) + view, status)

    def step(self, talk: Conversation, moment: Moment) -> Page:
        step = moment.step
        view = render("step.view", self, talk, moment)
        title = f"{step.sequence_id} {step.action}"
        return self._about(talk, title, lambda: self.rail(talk) + view)

    def no_step(self, talk: Conversation, words: str) -> Page:
        status = 404 if talk.app.steps else 200
        view = self.problem("No such step" if talk.app.steps else "No steps", words, status).body
        return self._about(talk, "Steps", lambda: self.rail(talk) + view)._replace(status=status)

    def chat(self, talk: Conversation, pointer: str | None) -> Page:
        return self._about(
            talk, "Chat", lambda: render("reading.chat", self, talk, chat(talk.app, pointer))
        )

    def blame(self, talk: Conversation, pointer: str) -> Page:
        def view() -> Markup:
            return render("reading.blame", self, talk, pointer, talk.blame(pointer))

        return self._about(talk, f"Blame {pointer}", view)

    def graph(self, talk: Conversation) -> Page:
        path = path_of(talk.app)
        picture = graph_layout.draw(path) if path.taken and graph_layout.can_draw() else None
        return self._about(talk, "Graph", lambda: render("graph.view", self, path, picture))

    def family(self, talk: Conversation) -> Page:
        return self._about(talk, "Family", lambda: render("family.view", self, talk, lanes))

    def comparison(self, talk: Conversation, other: App) -> Page:
        def view() -> Markup:
            return render("family.comparison", self, talk, compare(talk.app, other))

        return self._about(talk, f"Beside {other.app_id}", view)

    def _about(self, talk: Conversation, title: str, view: Callable[[], Markup]) -> Page:
        try:
            body, status = view(), 200
        except TraceError as error:
            _, body, status = self.problem("Nothing to show", str(error), 404)
        head = self.part("app.head", talk.app, talk)
        return Page(f"{title} · {talk.app.app_id}", head + body, status)
