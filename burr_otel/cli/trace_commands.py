"""One function for each question: it asks the analysis, and says how to print the answer."""

from __future__ import annotations

import gzip
import json
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from burr_otel import analysis
from burr_otel.analysis import App, Filters, History
from burr_otel.analysis.export import family_spans
from burr_otel.cli.source import Source
from burr_otel.history.calls import INSTALL_PRICES, prices_version
from burr_otel.reading import TraceError, checkpoints
from burr_otel.reading.output import write_output
from burr_otel.views import as_json, lists, turns
from burr_otel.views.selection import Selection
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import JaegerUrls, counted


class Answer(NamedTuple):
    as_text: Callable[[Terminal], None]
    as_data: Callable[[], Any]
    gaps: Sequence[str] = ()
    status: int = 0
    """The exit status, if that is not to follow from the gaps."""


class Asked(NamedTuple):
    """A command as it was given."""

    options: Namespace
    source: Source
    urls: JaegerUrls
    warn: Callable[[str], None]

    def filters(self) -> Filters:
        return cast(
            Filters, {name: getattr(self.options, name) for name in Filters.__annotations__}
        )

    def selection(self) -> Selection:
        options = self.options
        hidden = [key for given in options.hide for key in (given, *given.split(",")) if key]
        first, last = options.steps or (None, None)
        return Selection(first, last, options.errors, hidden)

    def apps(self, with_originals: bool = False) -> tuple[History, App, App | None]:
        """The command's app, and its second one, which may be a fork in another partition."""
        options, other = self.options, None
        wanted = [(options.partition, options.app)]
        wanted += [(options.other_partition, options.other)] if options.other else []
        history = self.source.archive.history(*wanted, with_originals=with_originals)
        app = history.app(options.app, options.partition)
        if options.other:
            partition_key = options.other_partition
            if partition_key is None and (options.partition, options.other) in history.apps:
                partition_key = options.partition
            other = history.app(options.other, partition_key)
        for named in filter(None, (app, other)):
            if named.restarts:
                self.warn(
                    f"The app id {named.app_id} was started {len(named.restarts) + 1} times. "
                    "`show` and the counts cover all of them; any other answer, the last."
                )
        return history, app, other


def runs(asked: Asked) -> Answer:
    sort = asked.options.sort
    if sort == "cost" and prices_version() is None:
        raise TraceError(INSTALL_PRICES)
    found = analysis.search(asked.source.archive, sort=sort, **asked.filters())
    for warning in found.warnings:
        asked.warn(warning)
    return Answer(lambda out: lists.runs(out, found, sort), lambda: as_json.runs(found), found.gaps)


def stats(asked: Asked) -> Answer:
    figures = analysis.stats(asked.source.archive, asked.options.by, **asked.filters())
    for warning in figures.found.warnings:
        asked.warn(warning)
    return Answer(
        lambda out: lists.stats(out, figures), lambda: as_json.stats(figures), figures.gaps
    )


def show(asked: Asked) -> Answer:
    options, app, chosen = asked.options, asked.apps()[1], asked.selection()
    is_chat = options.chat or options.chat_key is not None
    steps = app.line() if is_chat else app.steps
    if options.steps and not any(map(chosen.in_range, steps)):
        numbers = [step.sequence_id for step in steps]
        known = f"Its steps run from {min(numbers)} to {max(numbers)}." if steps else "It has none."
        raise TraceError(f"{app.app_id!r} has no step in that range. {known}")
    if not is_chat:
        return Answer(
            lambda out: turns.show(out, app, chosen),
            lambda: as_json.show(app, chosen),
            chosen.gaps(app),
        )
    talk = analysis.chat(app, options.chat_key)
    said = [message for message in talk.messages if chosen.has(message.step)]
    return Answer(
        lambda out: turns.transcript(out, said),
        lambda: as_json.chat(app, talk.pointer, said),
        talk.gaps,
    )


def lineage(asked: Asked) -> Answer:
    history, app, _ = asked.apps()
    family = analysis.lineage(history, app)
    return Answer(
        lambda out: out.lineage(family, app),
        lambda: as_json.lineage(family, asked.urls),
        family.gaps,
    )


def diff(asked: Asked) -> Answer:
    _, app, other = asked.apps()
    both = analysis.compare(app, other or app)
    return Answer(lambda out: out.diff(both), lambda: as_json.diff(both), both.gaps)


def blame(asked: Asked) -> Answer:
    blamed = analysis.blame(asked.apps()[1], asked.options.key)
    return Answer(lambda out: out.blame(blamed), lambda: as_json.blame(blamed), blamed.gaps)


def state(asked: Asked) -> Answer:
    snapshot = analysis.state_at(asked.apps()[1], asked.options.at)
    return Answer(lambda out: out.state(snapshot), lambda: snapshot.state, snapshot.gaps)


def stored_state(options: Namespace) -> Answer:
    with checkpoints.opened(options.db, options.table) as store:
        found = checkpoints.checkpoint(store, options.app, options.at, options.partition)
    return Answer(lambda out: out.checkpoint(found), lambda: found.state)


def export(asked: Asked) -> Answer:
    target = os.path.expanduser(asked.options.output)
    asked.source.refuse_as_output(target, "export")
    found = family_spans(*asked.apps(with_originals=True)[:2])
    lines = (json.dumps({"resourceSpans": [r]}, separators=(",", ":")) for r in found.resources)
    text = "".join(line + "\n" for line in lines)
    if target == "-":
        whole = {"resourceSpans": found.resources}
        return Answer(lambda out: print(text, end=""), lambda: whole, found.gaps)
    data = gzip.compress(text.encode()) if target.endswith(".gz") else text.encode()
    write_output(target, data, "export")
    told = f"Wrote {counted(found.spans, 'span')} of {counted(len(found.apps), 'app')} to {target}."
    named = ", ".join(app.app_id for app in found.apps if app.spawned_by is None)
    return Answer(
        lambda out: out.line(f"{told} It holds values of {named}, which may be personal data."),
        lambda: {"file": target, "spans": found.spans, "apps": [a.app_id for a in found.apps]},
        found.gaps,
    )


QUESTIONS = {
    question.__name__: question
    for question in (runs, stats, show, lineage, diff, blame, state, export)
}
