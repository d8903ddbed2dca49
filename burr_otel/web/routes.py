"""Maps the path and query of a viewer URL to a page, and turns errors into pages too.

`Site` builds the pages, and a `Watcher` reads the traces in a background thread. Two pages list
many apps, and `experiment_routes.py` has those of an experiment. Each of the others shows the one
app that the query parameter `app` names. A `Conversation` is such an app, together with what has
been computed for its pages.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from burr_otel.notation.text import as_pointer
from burr_otel.reading import TraceError
from burr_otel.reading.index import IndexUnavailable
from burr_otel.views.pages.addresses import parse_app_name
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import render
from burr_otel.views.pages.site import Page, Site
from burr_otel.views.text import JaegerUrls
from burr_otel.web.watcher import Watcher

if TYPE_CHECKING:
    from burr_otel.web.experiment_routes import ExperimentRoutes

_LIST_PATHS = ("/", "/figures")
_APP_PATHS = ("/step", "/chat", "/blame", "/graph", "/family", "/compare")
_FIRST_READ_WAIT_SECONDS = 0.5
_NO_TIMEOUT = -1

logger = logging.getLogger("burr_otel")


class Document(NamedTuple):
    """A whole HTML document, and its HTTP status."""

    html: str
    status: int


class Routes:
    """Renders the viewer's pages from the current traces.

    Args:
        watcher: Supplies the traces.
        jaeger: Builds the pages' links to Jaeger.
        commands: Builds the command lines that the pages offer for copying.
        default_filters: The filters that the lists apply, unless the query has another value.
    """

    def __init__(
        self,
        watcher: Watcher,
        jaeger: JaegerUrls,
        commands: Commands,
        default_filters: Mapping[str, str],
    ) -> None:
        self.watcher = watcher
        self._jaeger = jaeger
        self._commands = commands
        self._default_filters = default_filters

    def render_document(self, path: str, parameters: Iterable[tuple[str, str]]) -> Document:
        """Render the page at `path`, given the names and values in the URL's query."""
        watcher = self.watcher
        site = Site(self._jaeger, self._commands)
        version = watcher.version()
        # The watcher holds the lock during its first read, which may take long. A request waits
        # only briefly for that, and then shows the progress instead.
        timeout = _NO_TIMEOUT if watcher.is_ready else _FIRST_READ_WAIT_SECONDS
        if watcher.lock.acquire(timeout=timeout):
            try:
                with watcher.open_archive():
                    version = watcher.version()  # The traces may have changed during the wait.
                    page = self._page_or_problem(site, path, Query(parameters))
            finally:
                watcher.lock.release()
        else:
            page = site.loading(*watcher.source.latest_progress)
        # Before the first successful read, the page itself explains a failure.
        read_error = watcher.read_error if watcher.is_ready else None
        return Document(render("frame.served", site, page, version, read_error), page.status)

    def _page_or_problem(self, site: Site, path: str, query: Query) -> Page:
        """Return the requested page, or a page that says why it cannot be shown."""
        watcher = self.watcher
        if not watcher.is_ready:
            if watcher.read_error is None:
                return site.loading(*watcher.source.latest_progress)
            return site.waiting(watcher.read_error)
        try:
            site.has_experiment = watcher.source.archive.has_evaluations("result")
            return self._page(site, path, query)
        except TraceError as error:
            return site.problem("Not in the traces", str(error), 404)
        except IndexUnavailable as error:
            return site.problem("The index cannot be read", str(error), 503)
        except Exception as error:
            logger.exception("The page %r failed.", path)
            message = f"{type(error).__name__}: {error}. The viewer's terminal has the traceback."
            return site.problem("This page failed", message, 500)

    def _page(self, site: Site, path: str, query: Query) -> Page:
        if path in _LIST_PATHS:
            return self._list_page(site, path, query)
        if path == "/experiment":
            return self._experiment_routes.page(site, query)
        app_name = query.get("app")
        if path in _APP_PATHS and app_name is not None:
            return self._app_page(site, path, query, app_name)
        return site.problem("No such page", "Follow the Conversations link above.", 404)

    @functools.cached_property
    def _experiment_routes(self) -> ExperimentRoutes:
        # This imports all of `replay`, which would slow the start of every viewer.
        from burr_otel.web.experiment_routes import ExperimentRoutes

        return ExperimentRoutes(self.watcher)

    def _list_page(self, site: Site, path: str, query: Query) -> Page:
        """Return the list of the apps that match the query, or their statistics."""
        for name, value in self._default_filters.items():
            query.fields.setdefault(name, [value])
        archive = self.watcher.source.archive
        if path == "/":
            return site.conversations(query, lambda: query.found(archive))
        return site.statistics(query, lambda: query.found(archive, with_children=True))

    def _app_page(self, site: Site, path: str, query: Query, app_name: str) -> Page:
        conversation = self.watcher.conversation(parse_app_name(app_name))
        match path:
            case "/chat":
                return site.chat(conversation, query.get("key"))
            case "/blame":
                return site.blame(conversation, as_pointer(query.get("key") or ""))
            case "/graph":
                return site.graph(conversation)
            case "/family":
                return site.family(conversation)
            case "/compare":
                return self._comparison_page(site, conversation, query.get("other") or app_name)
            case _:
                return _step_page(site, conversation, query)

    def _comparison_page(self, site: Site, conversation: Conversation, other_name: str) -> Page:
        other_key = parse_app_name(other_name)
        # A comparison finds shared steps by identity, so a relative must be from the same history.
        other = conversation.history.apps.get(other_key)
        if other is None:
            other = self.watcher.conversation(other_key).app
        return site.comparison(conversation, other)


def _step_page(site: Site, conversation: Conversation, query: Query) -> Page:
    try:
        step = conversation.step(query.get("at"), query.get("span"))
    except TraceError as error:
        return site.no_step(conversation, str(error))
    if step.app is not conversation.app:
        # A fork's early steps belong to its ancestor, so they are shown on the ancestor's page.
        conversation = Conversation(conversation.history, step.app)
    return site.step(conversation, conversation.rebuild_step(step))
