"""The viewer's pages for one app and its family, packed into a file that loads nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Hashable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

from markupsafe import Markup

from burr_otel.analysis import App, Found, History, Step, compare
from burr_otel.analysis.archive import Held
from burr_otel.analysis.statistics import GROUPINGS
from burr_otel.history.apps import Branch, gaps_in
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.messages import message_lists
from burr_otel.notation.text import pointer_step
from burr_otel.reading import TraceError
from burr_otel.views.pages.addresses import name_of
from burr_otel.views.pages.commands import Commands
from burr_otel.views.pages.conversation import Conversation
from burr_otel.views.pages.packed_values import script_data
from burr_otel.views.pages.queries import Query
from burr_otel.views.pages.renderer import asset, render
from burr_otel.views.pages.site import Page, Site
from burr_otel.views.pages.transitions import path_of
from burr_otel.views.text import JaegerUrls

MAX_STEPS = 5000
MAX_FORKS = 500
ROOM_FOR_RELATIVES = 5000  # steps, those that a fork inherits included
_ROOM_FOR_COMPARISONS = 20_000  # likewise
_LEAST_COST = 5  # of an app or a comparison, whose pages cost as much as some steps


class Report(NamedTuple):
    html: str
    apps: list[App]
    """Those that it holds whole."""
    gaps: list[str]
    """Why it may be incomplete."""


class _Packing(Site):
    is_live = False

    def __init__(self, jaeger: JaegerUrls, commands: Commands) -> None:
        super().__init__(jaeger, commands, prefix="#")
        self.parts: dict[Markup, int] = {}
        self.pages: list[tuple[str, str, int]] = []
        self._numbers: dict[Hashable, int] = {}

    def part(self, macro: str, key: Hashable, *arguments: Any) -> Markup:
        if (macro, key) not in self._numbers:
            self._numbers[macro, key] = self.keep(super().part(macro, key, *arguments))
        return Markup('<template data-part="{}"></template>').format(self._numbers[macro, key])

    def keep(self, html: Markup) -> int:
        return self.parts.setdefault(html, len(self.parts))

    def add(self, page: Page, *addresses: str) -> None:
        self.pages += [(address, page.title, self.keep(page.body)) for address in addresses]

    def add_app(self, talk: Conversation) -> None:
        app, chats = talk.app, dict[str, int]()
        for step in app.steps:
            moment = talk.moment(step)
            chats |= message_lists(moment.state)
            self.add(self.step(talk, moment), self.link.step(step))
        if app.steps:
            head = self.link.step(app.head)
            last = next(page for page in reversed(self.pages) if page[0] == head)
            self.pages.append((self.link.about(app), *last[1:]))
        else:
            self.add(self.no_step(talk, f"{app.app_id} has no traced step."), self.link.about(app))
        for pointer in (None, *chats):
            self.add(self.chat(talk, pointer), self.link.about(app, "/chat", key=pointer))
        for pointer in map(pointer_step, talk.blames if app.steps else ()):
            self.add(self.blame(talk, pointer), self.link.about(app, "/blame", key=pointer))
        self.add(self.graph(talk), self.link.about(app, "/graph"))
        self.add(self.family(talk), self.link.about(app, "/family"))

    def add_inherited(self, talk: Conversation, steps: list[Step]) -> None:
        talk.only = set(steps)
        for step in steps:
            self.add(self.step(talk, talk.moment(step)), self.link.step(step))

    def add_lists(self, talks: list[Conversation]) -> None:
        summaries = [talk.summary for talk in talks]
        shown = [one for one in summaries if one.spawned_by is None or one is summaries[0]]
        gaps = [*talks[0].history.gaps, *(gap for one in shown for gap in one.gaps)]
        found = Found(shown, len(shown), gaps, [], Held(talks[0].history))
        self.add(self.conversations(Query(), lambda: found), self.link.page("/"))
        for by in (None, *GROUPINGS):
            page = self.figures(Query([("by", by or "")]), lambda: found)
            self.add(page, self.link.page("/figures", by=by))


def pack(
    history: History, app: App, against: App | None, urls: JaegerUrls, commands: Commands
) -> Report:
    """Raises TraceError if the app has no step, or too many."""
    first, site = Conversation(history, app), _Packing(urls, commands)
    _refuse_too_many(first, against)
    apps, left_out = _chosen(first, against)
    talks = {one: first if one is app else Conversation(history, one) for one in apps}
    for talk in talks.values():
        site.add_app(talk)
    inherited = dict.fromkeys(step for one in apps if one.steps for step in one.line())
    for ancestor in dict.fromkeys(step.app for step in inherited if step.app not in talks):
        steps = [step for step in inherited if step.app is ancestor]
        site.add_inherited(Conversation(history, ancestor), steps)
    site.add_lists(list(talks.values()))
    pairs = list(_pairs(first, against, apps))
    for a, b in pairs:
        site.add(site.comparison(talks[a], b), site.link.comparison(a, b))

    absent: list[App | Branch] = [*left_out, *filter(None, [app.spawned_by])]

    def missing(command: str | None) -> tuple[str, int]:
        return "Not in this report", site.keep(render("frame.left_out", site, command))

    contents = {
        "start": (site.link.comparison(*pairs[0]) if against else site.link.about(app))[1:],
        "pages": site.pages,
        "missing": missing(None),
        "absent": [(name_of(one), missing(commands.report(one))) for one in absent],
    }
    style, script = Markup(asset("viewer.css")), Markup(asset("viewer.js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    listed = script_data(json.dumps(contents, ensure_ascii=False, separators=(",", ":")))
    html = render("frame.packed", site, app.app_id, policy, style, script, site.parts, listed)
    gaps = [*describe_all(gaps_in(app.line())), *path_of(app).gaps, *first.family.gaps]
    gaps += compare(*pairs[0]).gaps if pairs else ()
    return Report(str(html), apps, list(dict.fromkeys(gaps)))


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _refuse_too_many(talk: Conversation, against: App | None) -> None:
    for count, limit, what in (
        (max(len(talk.app.line()), len(against.line()) if against else 0), MAX_STEPS, "steps"),
        (len(talk.family.members), MAX_FORKS, "forks"),
    ):
        if count > limit:
            raise TraceError(
                f"A report holds up to {limit:,} {what}, not {count:,}. Use ui, show or lineage."
            )


def _cost(app: App) -> int:
    return max(len(app.line()) if app.steps else 0, _LEAST_COST)


def _chosen(talk: Conversation, against: App | None) -> tuple[list[App], list[App]]:
    """The apps to hold, and the relatives that are left out.

    Another partition may be another customer, so no app of one is held unless it was named.
    """
    app = talk.app
    named = [app, *([against] if against else ())]
    ancestors = (
        s.app for one in named for s in one.line() if s.app.partition_key == one.partition_key
    )
    held = dict.fromkeys([*named, *ancestors])
    family = [member.app for member in talk.family.members]
    own = [one for one in family if one.partition_key == app.partition_key]
    pending, seen, room = [*held, *own][::-1], dict[App, None](), ROOM_FOR_RELATIVES
    while pending:  # an app's children come before the next app
        if (one := pending.pop()) in seen:
            continue
        seen[one] = None
        if one not in held and _cost(one) <= room:
            held[one], room = None, room - _cost(one)
        if one in held:
            pending += [child for step in one.steps for child in step.children][::-1]
    return list(held), [one for one in dict.fromkeys([*family, *seen]) if one not in held]


def _pairs(talk: Conversation, against: App | None, held: list[App]) -> Iterator[tuple[App, App]]:
    """The branches to compare, as many as fit. Those of most interest come first."""
    app, parent = talk.app, talk.history.parent_of(talk.app)
    family = [m.app for m in talk.family.members if m.app.steps and m.app in held]
    asked = [(against, app) if against is parent else (app, against)] if against else []
    others = [pair for pair in combinations(family, 2) if {*pair} != {app, against}]
    others.sort(key=lambda p: (app not in p, talk.history.parent_of(p[1]) is not p[0]))
    room = _ROOM_FOR_COMPARISONS
    for a, b in asked + others:
        yield a, b
        if (room := room - _cost(a) - _cost(b)) < 0:
            return
