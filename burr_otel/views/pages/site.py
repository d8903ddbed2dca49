"""This module builds the viewer's pages, both for the server and for a self-contained report.

`Site` has one method for each page. It runs the analysis that the page needs, and renders a Jinja
macro: "lists.conversations" is the macro `conversations` in `templates/lists.html`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel.analysis import App, Found, Summary, chat, compare
from burr_otel.analysis.statistics import GROUPINGS, check_grouping, stats_of
from burr_otel.history.model_calls import INSTALL_PRICES_HINT, prices_version
from burr_otel.reading import TraceError
from burr_otel.views.pages import graph_layout
from burr_otel.views.pages.addresses import Addresses
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation, RebuiltStep
from burr_otel.views.pages.day_charts import day_charts
from burr_otel.views.pages.lanes import lanes
from burr_otel.views.pages.packed_values import PackedValues
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import render
from burr_otel.views.pages.transitions import graph_path_of
from burr_otel.views.text import JaegerUrls

APPS_PER_PAGE = 100


class Page(NamedTuple):
    """A page without the frame that all pages share."""

    title: str
    body: Markup
    status: int = 200
    """The HTTP status."""


class Site:
    """The pages of the viewer. Templates get this object as `site`.

    Args:
        jaeger: Makes the links to Jaeger.
        commands: Makes the shell commands that the pages offer.
        prefix: Goes before the address of every page. In a report it is `#`.
    """

    is_live = True
    """Whether a server answers for these pages. A report has no search form and no paging."""

    def __init__(self, jaeger: JaegerUrls, commands: Commands, prefix: str = "") -> None:
        self.jaeger = jaeger
        self.commands = commands
        self.link = Addresses(prefix)
        self.values = PackedValues()
        """The table of the values that the pages show, which they all share."""
        self.has_experiment = False
        """Whether the pages link to an experiment's page. A report never has that page."""
        self._gaps_of_running_turns: set[str] = set()

    def unexplained(self, gaps: list[str]) -> list[str]:
        """Return the gaps to warn of. A running turn has no end yet, and that is no loss."""
        return [gap for gap in gaps if gap not in self._gaps_of_running_turns]

    def _note_running_turns(self, apps: Iterable[Summary]) -> None:
        if self.is_live:  # A report never gets the rest of the turn.
            running = (app for app in apps if app.is_running)
            self._gaps_of_running_turns.update(gap for app in running for gap in app.open_turn_gaps)

    def _search(self, find: Callable[[], Found]) -> Found:
        found = find()
        if found.gaps:  # They may be those of apps that the filters left out.
            apps = found.archive.notes("summary", None, Summary.from_data)
            self._note_running_turns(apps.values())
        return found

    def part(self, macro: str, key: Hashable, *arguments: Any) -> Markup:
        """Render a macro whose result is the same on every page that passes this `key`.

        A report overrides this method, to store each such part once.
        """
        return render(macro, self, *arguments)

    def problem(self, title: str, message: str, status: int) -> Page:
        """Return a page that shows only an error."""
        return Page(title, render("frame.problem", self, title, message), status)

    def waiting(self, reason: str) -> Page:
        """Return the page for traces that have not been readable yet."""
        return Page("Waiting for traces", render("frame.waiting", reason), 503)

    def loading(self, activity: str, done: int, total: int) -> Page:
        """Return the page that shows progress while the traces are first read."""
        return Page("Loading", render("frame.loading", activity, done, total))

    # The pages about all apps

    def conversations(self, query: Query, find: Callable[[], Found]) -> Page:
        """Return the list of the apps that `find` returns, below the search form for `query`."""

        def table() -> Markup:
            found = self._search(find)
            apps, page, last_page = found.summaries, 1, 1
            if self.is_live:
                last_page = max(math.ceil(len(apps) / APPS_PER_PAGE), 1)
                page = min(query.page_number(), last_page)
                apps = apps[(page - 1) * APPS_PER_PAGE : page * APPS_PER_PAGE]
            return render("lists.conversations", self, query, found, apps, page, last_page)

        return self._search_page("Conversations", "/", query, table)

    def statistics(self, query: Query, find: Callable[[], Found]) -> Page:
        """Return the statistics of the apps that `find` returns, below the form for `query`."""

        def table() -> Markup:
            by = query.get("by") or GROUPINGS[0]
            check_grouping(by)
            advice = None if prices_version() else INSTALL_PRICES_HINT
            found = self._search(find)
            by_day = stats_of(found, "day")
            stats = by_day if by == "day" else stats_of(found, by)
            charts = day_charts(by_day.rows)
            return render("statistics.view", self, query, stats, GROUPINGS, charts, advice)

        return self._search_page("Statistics", "/figures", query, table)

    def _search_page(
        self, title: str, path: str, query: Query, render_table: Callable[[], Markup]
    ) -> Page:
        """Return the search form, above the table or else the reason why the query is invalid."""
        try:
            view, status = render_table(), 200
        except ValueError as error:
            _, view, status = self.problem("Check the filters", str(error), 400)
        invitation = render("lists.invitation", self, path)
        form = render("lists.search_form", self, path, query)
        return Page(title, invitation + form + view, status)

    # The pages about one app

    def step(self, conversation: Conversation, rebuilt_step: RebuiltStep) -> Page:
        """Return the page of the step in `rebuilt_step`, beside the list of the app's steps."""
        title = f"{rebuilt_step.step.sequence_id} {rebuilt_step.step.action}"

        def view() -> Markup:
            step_view = render("step.view", self, conversation, rebuilt_step)
            return self._step_list(conversation) + step_view

        return self._app_page(conversation, title, view)

    def no_step(self, conversation: Conversation, message: str) -> Page:
        """Return the page for a step that the app lacks, or for an app that has no steps."""
        if conversation.app.steps:
            _, view, status = self.problem("No such step", message, 404)
        else:
            _, view, status = self.problem("No steps", message, 200)
        page = self._app_page(conversation, "Steps", lambda: self._step_list(conversation) + view)
        return page._replace(status=status)

    def chat(self, conversation: Conversation, pointer: str | None) -> Page:
        """Return the transcript of the list of messages at `pointer`, or of the longest one."""

        def view() -> Markup:
            try:
                transcript = chat(conversation.app, pointer)
            except TraceError:
                if pointer is not None:
                    raise
                return render("chat_and_blame.no_chat")  # Every app has this tab.
            return render("chat_and_blame.chat", self, conversation, transcript)

        return self._app_page(conversation, "Chat", view)

    def blame(self, conversation: Conversation, pointer: str) -> Page:
        """Return the page that lists every change to the state at `pointer`."""

        def view() -> Markup:
            return render(
                "chat_and_blame.blame", self, conversation, pointer, conversation.blame(pointer)
            )

        return self._app_page(conversation, f"Blame {pointer}", view)

    def graph(self, conversation: Conversation) -> Page:
        """Return the page of the app's transitions, with a picture if Graphviz is installed."""
        path = graph_path_of(conversation.app)
        picture = None
        if path.taken and graph_layout.can_draw():
            picture = graph_layout.draw(path)

        def view() -> Markup:
            return render("graph.view", self, path, picture)

        return self._app_page(conversation, "Graph", view)

    def family(self, conversation: Conversation) -> Page:
        """Return the page of the app's tree of forks."""

        def view() -> Markup:
            return render("family.view", self, conversation, lanes)

        return self._app_page(conversation, "Family", view)

    def comparison(self, conversation: Conversation, other: App) -> Page:
        """Return the page that shows the app and `other` side by side."""

        def view() -> Markup:
            return render("family.comparison", self, conversation, compare(conversation.app, other))

        return self._app_page(conversation, f"Beside {other.app_id}", view)

    def _app_page(
        self, conversation: Conversation, title: str, render_view: Callable[[], Markup]
    ) -> Page:
        """Return the app's heading, above the view or else the reason why there is none."""
        self._note_running_turns(conversation.unfinished_relatives)
        try:
            view, status = render_view(), 200
        except TraceError as error:
            _, view, status = self.problem("Nothing to show", str(error), 404)
        heading = self.part("app.head", conversation.app, conversation)
        return Page(f"{title} · {conversation.app.app_id}", heading + view, status)

    def _step_list(self, conversation: Conversation) -> Markup:
        """Return the list of the app's steps. It is cached, since every step's page has it."""
        if conversation.rail is None:
            conversation.rail = self.part("app.rail", conversation.app, conversation)
        return conversation.rail
