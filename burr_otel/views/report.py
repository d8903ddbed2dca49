"""Builds the file of `burr-otel report`: the viewer's pages for one app and its relatives.

The file is a single HTML document that loads nothing else. Every page is rendered in advance.
Each distinct piece of HTML, called a part, is stored once as a numbered `<template>`, and a table
of contents maps each page's address to its part. `pages/static/page_sources.js` reads that table.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import json
from collections.abc import Hashable
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel.analysis import App, Found, History, Step, Summary, compare
from burr_otel.analysis.archive import MemoryArchive
from burr_otel.analysis.statistics import GROUPINGS
from burr_otel.history.apps import ParentStep, gaps_in
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.transcripts import message_lists
from burr_otel.notation.text import pointer_step
from burr_otel.reading import TraceError
from burr_otel.views.pages.addresses import app_name
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation
from burr_otel.views.pages.packed_values import escape_for_script
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import asset, render
from burr_otel.views.pages.site import Page, Site
from burr_otel.views.pages.transitions import graph_path_of
from burr_otel.views.report_calls import calls_for_report
from burr_otel.views.report_scope import choose_apps, choose_comparisons
from burr_otel.views.text import JaegerUrls

MAX_STEPS = 5000
MAX_FORKS = 500


class Report(NamedTuple):
    """A finished report."""

    html: str
    apps: list[App]
    """The apps that the report includes in full."""
    gaps: list[str]
    """The reasons why the report may be incomplete."""


def build_report(
    history: History, app: App, against: App | None, urls: JaegerUrls, commands: Commands
) -> Report:
    """Build the report about `app`.

    Args:
        history: The traces, which contain `app` and its relatives.
        app: The app that the report is about.
        against: Another app. If it is given, the report opens on a comparison of the two.
        urls: Builds the links to Jaeger.
        commands: Builds the command lines that the pages offer for copying.

    Raises:
        TraceError: The app has no step, or too many steps or forks.
    """
    subject = Conversation(history, app, read_calls=calls_for_report)
    _check_size(subject, against)
    scope = choose_apps(subject, against)
    conversations = {app: subject}
    for relative in scope.included:
        if relative is not app:
            conversations[relative] = Conversation(history, relative, read_calls=calls_for_report)

    site = _ReportSite(urls, commands)
    for conversation in conversations.values():
        site.add_app(conversation)
    for ancestor, steps in _steps_of_excluded_ancestors(scope.included).items():
        site.add_inherited_steps(
            Conversation(history, ancestor, read_calls=calls_for_report), steps
        )
    site.add_overviews(list(conversations.values()))
    pairs = list(choose_comparisons(subject, against, scope.included))
    for a, b in pairs:
        site.add(site.comparison(conversations[a], b), site.link.comparison(a, b))

    start = site.link.comparison(*pairs[0]) if against else site.link.about(app)
    left_out: list[App | ParentStep] = list(scope.left_out)
    if app.spawned_by is not None:
        left_out.append(app.spawned_by)
    html = site.document(app.app_id, start, left_out)

    gaps = [*describe_gaps(gaps_in(app.line())), *graph_path_of(app).gaps, *subject.family.gaps]
    gaps += describe_gaps(gap for step in app.steps for gap in step.gaps_in_children)
    if pairs:
        gaps += compare(*pairs[0]).gaps
    return Report(html, scope.included, list(dict.fromkeys(gaps)))


def _check_size(conversation: Conversation, against: App | None) -> None:
    step_count = len(conversation.app.line())
    if against is not None:
        step_count = max(step_count, len(against.line()))
    fork_count = len(conversation.family.members)
    for count, limit, unit in ((step_count, MAX_STEPS, "steps"), (fork_count, MAX_FORKS, "forks")):
        if count > limit:
            raise TraceError(
                f"A report holds up to {limit:,} {unit}, but this one would have {count:,}. "
                "Use the ui, show or lineage command instead."
            )


def _steps_of_excluded_ancestors(included: list[App]) -> dict[App, list[Step]]:
    """Return the steps that the `included` apps inherit from other apps, by their own app."""
    all_steps = dict.fromkeys(step for app in included if app.steps for step in app.line())
    included_set = set(included)
    steps_by_ancestor: dict[App, list[Step]] = {}
    for step in all_steps:
        if step.app not in included_set:
            steps_by_ancestor.setdefault(step.app, []).append(step)
    return steps_by_ancestor


def _with_children(history: History, summaries: list[Summary]) -> list[Summary]:
    """Return these summaries and those of their apps' children, even if the report lacks some."""
    apps = [history.apps[summary.key] for summary in summaries]
    seen = set(apps)
    for app in apps:  # The list grows during the loop.
        for child in (child for step in app.steps for child in step.children):
            if child.spawned_by is not None and child not in seen:
                seen.add(child)
                apps.append(child)
    return summaries + list(map(Summary.of, apps[len(summaries) :]))


class _StoredPage(NamedTuple):
    title: str
    part_number: int


class _ReportSite(Site):
    """A site that collects its pages for one file, instead of serving them one at a time."""

    is_live = False

    def __init__(self, jaeger: JaegerUrls, commands: Commands) -> None:
        super().__init__(jaeger, commands, prefix="#")
        self._pages: dict[str, _StoredPage] = {}  # by address
        self._part_numbers: dict[Markup, int] = {}
        self._part_numbers_by_key: dict[tuple[str, Hashable], int] = {}

    def part(self, macro: str, key: Hashable, *arguments: Any) -> Markup:
        """Render a shared part only once, and return a placeholder that the script fills in."""
        if (macro, key) not in self._part_numbers_by_key:
            html = super().part(macro, key, *arguments)
            self._part_numbers_by_key[macro, key] = self._store(html)
        number = self._part_numbers_by_key[macro, key]
        return Markup('<template data-part="{}"></template>').format(number)

    def add(self, page: Page, address: str) -> None:
        self._pages[address] = _StoredPage(page.title, self._store(page.body))

    def add_app(self, conversation: Conversation) -> None:
        """Add every page about one app."""
        app, link = conversation.app, self.link
        chat_pointers: dict[str, object] = {}
        for step in app.steps:
            rebuilt_step = conversation.rebuild_step(step)
            chat_pointers |= message_lists(rebuilt_step.state)
            self.add(self.step(conversation, rebuilt_step), link.step(step))

        if app.steps:  # An address without a step number shows the last step.
            self._pages[link.about(app)] = self._pages[link.step(app.head)]
        else:
            page = self.no_step(conversation, f"{app.app_id} has no traced step.")
            self.add(page, link.about(app))

        for pointer in (None, *chat_pointers):
            self.add(self.chat(conversation, pointer), link.about(app, "/chat", key=pointer))
        if app.steps:
            for pointer in map(pointer_step, conversation.blames):
                self.add(self.blame(conversation, pointer), link.about(app, "/blame", key=pointer))
        self.add(self.graph(conversation), link.about(app, "/graph"))
        self.add(self.family(conversation), link.about(app, "/family"))

    def add_inherited_steps(self, ancestor: Conversation, steps: list[Step]) -> None:
        """Add the pages of `steps`, and reveal none of the ancestor's other steps."""
        ancestor.limit_to(steps)
        for step in steps:
            self.add(self.step(ancestor, ancestor.rebuild_step(step)), self.link.step(step))

    def add_overviews(self, conversations: list[Conversation]) -> None:
        """Add the list of apps and the statistics. The report's own app must come first."""
        subject, *relatives = conversations
        summaries = [subject.summary]
        summaries += [other.summary for other in relatives if other.summary.spawned_by is None]
        gaps = [*subject.history.gaps, *(gap for summary in summaries for gap in summary.gaps)]
        found = Found(summaries, len(summaries), gaps, [], MemoryArchive(subject.history))
        self.add(self.conversations(Query(), lambda: found), self.link.page("/"))
        all_apps = _with_children(subject.history, summaries)
        counted = dataclasses.replace(found, summaries=all_apps, among=len(all_apps))
        for by in (None, *GROUPINGS):
            page = self.statistics(Query([("by", by or "")]), lambda: counted)
            self.add(page, self.link.page("/figures", by=by))

    def document(self, title: str, start: str, left_out: list[App | ParentStep]) -> str:
        """Return the whole file.

        Args:
            title: The title of the document.
            start: The address of the page that opens first.
            left_out: Apps that pages link to, but that the report does not include. Each gets a
                page with the command that writes its own report.
        """
        contents = {
            "start": start.removeprefix("#"),
            "pages": [(address, *page) for address, page in self._pages.items()],
            "notFoundPage": self._store_left_out_page(None),
            "leftOutApps": [
                (app_name(app), self._store_left_out_page(self.commands.report(app)))
                for app in left_out
            ],
        }
        contents_json = json.dumps(contents, ensure_ascii=False, separators=(",", ":"))
        style, script = Markup(asset("viewer.css")), Markup(asset("viewer.js"))
        # The browser runs only our own style sheet and script, and makes no request.
        policy = (
            f"default-src 'none'; style-src {_policy_hash(style)}; "
            f"script-src {_policy_hash(script)}; base-uri 'none'; form-action 'none'"
        )
        parts, contents_data = list(self._part_numbers), escape_for_script(contents_json)
        return str(render("frame.report", self, title, policy, style, script, parts, contents_data))

    def _store_left_out_page(self, command: str | None) -> _StoredPage:
        html = render("frame.left_out", self, command)
        return _StoredPage("Not in this report", self._store(html))

    def _store(self, html: Markup) -> int:
        """Store a part unless an identical one is stored already, and return its number."""
        return self._part_numbers.setdefault(html, len(self._part_numbers))


def _policy_hash(source: str) -> str:
    """Return the hash by which a Content Security Policy allows an inline script or style."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
