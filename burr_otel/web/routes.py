"""From a path and its query to a page."""

from __future__ import annotations

import logging
from collections.abc import Iterable

from burr_otel.notation.text import as_pointer
from burr_otel.reading import TraceError
from burr_otel.reading.index import Unavailable
from burr_otel.views.pages.addresses import key_in
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import render
from burr_otel.views.pages.site import Page, Site
from burr_otel.views.text import JaegerUrls
from burr_otel.web.watcher import Watch

_OF_AN_APP = "/step", "/chat", "/blame", "/graph", "/family", "/compare"
_SECONDS_FOR_THE_FIRST_READ = 0.5

logger = logging.getLogger("burr_otel")


class Routes:
    def __init__(
        self, watch: Watch, jaeger: JaegerUrls, commands: Commands, partition_key: str | None
    ) -> None:
        self.watch, self._jaeger, self._commands = watch, jaeger, commands
        self._partition_key = partition_key

    def html(self, path: str, pairs: Iterable[tuple[str, str]]) -> tuple[str, int]:
        """The whole document, and its status."""
        watch, site = self.watch, Site(self._jaeger, self._commands)
        version = watch.version()
        if watch.lock.acquire(timeout=-1 if watch.is_ready else _SECONDS_FOR_THE_FIRST_READ):
            try:
                with watch.reading():
                    version = watch.version()
                    page = self._guarded(site, path, Query(pairs))
            finally:
                watch.lock.release()
        else:
            page = site.loading(*watch.source.stage)
        trouble = watch.trouble if watch.is_ready else None
        return render("frame.served", site, page, version, trouble), page.status

    def _guarded(self, site: Site, path: str, query: Query) -> Page:
        if not self.watch.is_ready:
            if self.watch.trouble is None:
                return site.loading(*self.watch.source.stage)
            words = f"{self.watch.trouble} This page goes on by itself once they can be read."
            return site.problem("Waiting for traces", words, 503)
        try:
            return self._page(site, path, query)
        except TraceError as error:
            return site.problem("Not in the traces", str(error), 404)
        except Unavailable as error:
            return site.problem("The index cannot be read", str(error), 503)
        except Exception as error:
            logger.exception("The page %r failed.", path)
            words = f"{type(error).__name__}: {error}. The viewer's terminal has the traceback."
            return site.problem("This page failed", words, 500)

    def _page(self, site: Site, path: str, query: Query) -> Page:
        if path in ("/", "/figures"):
            if self._partition_key is not None:
                query.fields.setdefault("partition", [self._partition_key])
            listed = site.conversations if path == "/" else site.figures
            return listed(query, lambda: query.found(self.watch.source.archive))
        if path not in _OF_AN_APP or (name := query.get("app")) is None:
            return site.problem("No such page", "Start from Conversations, above.", 404)
        talk, key = self.watch.conversation(key_in(name)), query.get("key")
        match path:
            case "/chat":
                return site.chat(talk, key)
            case "/blame":
                return site.blame(talk, as_pointer(key or ""))
            case "/graph":
                return site.graph(talk)
            case "/family":
                return site.family(talk)
            case "/compare":
                other = key_in(query.get("other") or name)
                found = talk.history.apps.get(other) or self.watch.conversation(other).app
                return site.comparison(talk, found)
        return self._step(site, talk, query)

    def _step(self, site: Site, talk: Conversation, query: Query) -> Page:
        try:
            step = talk.step(query.get("at"), query.get("span"))
        except TraceError as error:
            return site.no_step(talk, str(error))
        if step.app is not talk.app:  # a fork's early steps are its parent's
            talk = Conversation(talk.history, step.app)
        return site.step(talk, talk.moment(step))
