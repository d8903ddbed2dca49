"""One self-contained HTML page. It has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import jinja2

from burr_otel.analysis import App, History, Step, compare, lineage
from burr_otel.analysis.model import gaps_in
from burr_otel.analysis.rebuild import Replay
from burr_otel.reading import TraceError
from burr_otel.views import pictures, text

MAX_STEPS = 5000
MAX_FORKS = 500
_ROOM_FOR_STATES = 10_000_000  # characters; the last state is always shown


def _states(line: list[Step]) -> Iterator[dict[str, Any]]:
    replay, room = Replay(), _ROOM_FOR_STATES
    for step in line:
        replay.advance(step)
        lines = text.indented(replay.state) if room > 0 or step is line[-1] else None
        room -= sum(map(len, lines or ()))
        yield {"step": step, "state": lines, "doubts": replay.gaps}


def _escapable(value: Any) -> Any:
    return value if hasattr(value, "__html__") else text.printable(value)


def render(
    history: History, app: App, against: App | None, urls: text.JaegerUrls
) -> tuple[str, list[str]]:
    """The page, and the reasons why it may be incomplete."""
    line, family = app.line(), lineage(history, app)
    if against is None:
        forks = (member.app for member in family.members if history.parent_of(member.app) is app)
        against = next(
            (other for other in (history.parent_of(app), *forks) if other and other.steps), None
        )
    for count, limit, what in (
        (max(len(line), len(against.line()) if against else 0), MAX_STEPS, "steps"),
        (len(family.members), MAX_FORKS, "forks"),
    ):
        if count > limit:
            raise TraceError(
                f"A report holds up to {limit:,} {what}, not {count:,}. Use show or lineage."
            )
    comparison = against and (
        compare(against, app) if against is history.parent_of(app) else compare(app, against)
    )
    found = [
        *gaps_in(line),
        *app.gaps_at_end(),
        *(f"The graph is truncated. {loss}" for turn in app.turns if (loss := turn.graph()[1])),
        *family.gaps,
        *(comparison.gaps if comparison else ()),
    ]
    gaps = list(dict.fromkeys(found))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."),
        autoescape=True,
        finalize=_escapable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        app=app,
        rows=list(_states(line)),
        tree=pictures.fork_tree(family),
        graph=pictures.graph(app, line),
        comparison=comparison,
        gaps=history.gaps + gaps,
        urls=urls,
        text=text,
    )
    return page, gaps
