"""The tables of `runs` and `stats`, as text for the terminal."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from burr_otel.analysis import Found, Row, Stats, Summary
from burr_otel.history.calls import INSTALL_PRICES, prices_version
from burr_otel.views import text
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted, duration

_Columns = dict[str, Callable[[Any], object]]

_RUNS: _Columns = {
    "app": lambda app: app.app_id,
    "partition": lambda app: app.partition_key,
    "last active": lambda app: text.moment(app.last_active),
    ">turns": lambda app: len(app.periods),
    ">steps": lambda app: app.steps,
    ">errors": lambda app: app.errors or "",
    ">time": lambda app: duration(app.seconds),
    ">slowest turn": lambda app: duration(app.slowest_turn),
    ">tokens": lambda app: _number(app.spending.tokens),
    ">cost": lambda app: text.cost(app.spending),
    "last outcome": lambda app: app.outcome,
    "next": lambda app: app.next_action or "",
    "parent": text.parentage,
}
_FIGURES: _Columns = {
    ">steps": lambda row: f"{row.steps:,}",
    ">errors": lambda row: _number(row.errors),
    ">p50": lambda row: "" if row.p50_seconds is None else duration(row.p50_seconds),
    ">p95": lambda row: "" if row.p95_seconds is None else duration(row.p95_seconds),
    ">calls": lambda row: _number(row.calls),
    ">tokens in": lambda row: _number(row.input_tokens),
    ">tokens out": lambda row: _number(row.output_tokens),
    ">cost": text.cost,
}


def _number(count: int) -> str:
    return f"{count:,}" if count else ""


def _table(out: Terminal, columns: _Columns, rows: list[Summary] | list[Row]) -> None:
    """Without the columns that are empty."""
    cells = [[name, *map(cell, rows)] for name, cell in columns.items()]
    out.table(*zip(*(column for column in cells if any(c != "" for c in column[1:])), strict=True))


def _none_found(out: Terminal, found: Found) -> None:
    out.line(
        f"None of the {counted(found.among, 'app')} matches."
        if found.among
        else "The traces hold no app."
    )


def runs(out: Terminal, found: Found, sort: str | None) -> None:
    if not (apps := found.summaries):
        _none_found(out, found)
        return
    columns = {k: cell for k, cell in _RUNS.items() if k != ">slowest turn" or sort == "slowest"}
    _table(out, columns, apps)
    notes = [f"{len(apps):,} of {counted(found.among, 'app')}."] if len(apps) < found.among else []
    if (children := sum(app.spawned_by is not None for app in apps)) > 20:
        notes.append(f"--top-level leaves out the {children:,} that are children of a map.")
    if notes:
        out.line((" ".join(notes), "dim"))


def stats(out: Terminal, figures: Stats) -> None:
    if not figures.found.summaries:
        _none_found(out, figures.found)
        return
    if not figures.rows:
        out.line(f"These apps have no {'call to a model' if figures.by == 'model' else 'step'}.")
        return
    rows = [
        *figures.rows,
        figures.total._replace(key=f"all of {counted(len(figures.found), 'app')}"),
    ]
    _table(out, {figures.by: lambda row: row.key or "(no model named)"} | _FIGURES, rows)
    if unpriced := figures.total.unpriced_tokens:
        reason = f"{counted(unpriced, 'token')} are of models with no known price."
        out.line((reason if prices_version() else INSTALL_PRICES, "dim"))
