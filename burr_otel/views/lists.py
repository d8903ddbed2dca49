"""Prints the tables of `burr-otel runs` (one row per app) and `burr-otel stats` (one per group)."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from burr_otel.analysis import Found, Row, Stats, Summary
from burr_otel.history.model_calls import INSTALL_PRICES_HINT, prices_version
from burr_otel.views import feedback, text
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted, duration

_Columns = dict[str, Callable[[Any], object]]
"""Maps each heading to the function that gives a row's cell. A leading `>` aligns to the right."""

_RUNS_COLUMNS: _Columns = {
    "app": lambda app: app.app_id,
    "partition": lambda app: app.partition_key,
    "last active": lambda app: text.timestamp(app.last_active),
    ">turns": lambda app: len(app.periods),
    ">steps": lambda app: app.steps,
    ">errors": lambda app: app.errors or "",
    ">time": lambda app: duration(app.seconds),
    ">slowest turn": lambda app: duration(app.slowest_turn),
    ">tokens": lambda app: _count_or_blank(app.spending.tokens),
    ">cost": lambda app: text.cost(app.spending),
    "last outcome": lambda app: "running" if app.is_running else app.outcome,
    "next": lambda app: app.next_action or "",
    "release": feedback.releases_text,
    "feedback": feedback.latest_feedback_text,
    "parent": text.parentage,
    "first words": lambda app: _shortened(app.first_words),
}
_STATS_COLUMNS: _Columns = {
    ">steps": lambda row: f"{row.steps:,}",
    ">errors": lambda row: _count_or_blank(row.errors),
    ">p50": lambda row: _duration_or_blank(row.p50_seconds),
    ">p95": lambda row: _duration_or_blank(row.p95_seconds),
    ">max": lambda row: _duration_or_blank(row.max_seconds),
    ">total": lambda row: duration(row.total_seconds),
    ">calls": lambda row: _count_or_blank(row.calls),
    ">tokens in": lambda row: _count_or_blank(row.input_tokens),
    ">tokens out": lambda row: _count_or_blank(row.output_tokens),
    ">cost": text.cost,
}
_TURN_COLUMNS: _Columns = {
    ">turns": lambda row: f"{row.turns:,}",
    ">failed turns": text.failed_turns,
    ">steps/turn": text.steps_per_turn,
    ">cost/turn": text.cost_per_turn,
}
_MAX_CHILDREN_WITHOUT_HINT = 20
_FIRST_WORDS_LENGTH = 40


def runs(out: Terminal, found: Found, sort: str | None) -> None:
    """Print the apps that a search found. `sort` is the name of the order that they are in."""
    apps = found.summaries
    if not apps:
        _print_no_match(out, found)
        return
    columns = dict(_RUNS_COLUMNS)
    if sort != "slowest":
        del columns[">slowest turn"]
    _print_table(out, columns, apps)

    notes = []
    if len(apps) < found.among:
        notes.append(f"{len(apps):,} of {counted(found.among, 'app')}.")
    child_count = sum(app.spawned_by is not None for app in apps)
    if child_count > _MAX_CHILDREN_WITHOUT_HINT:
        notes.append(f"--top-level leaves out the {child_count:,} that ran within another app.")
    if notes:
        out.line((" ".join(notes), "dim"))


def stats(out: Terminal, statistics: Stats) -> None:
    """Print the statistics of each group, such as each action or each model, and their total."""
    if not statistics.found.summaries:
        _print_no_match(out, statistics.found)
        return
    if not statistics.rows:
        missing = "call to a model" if statistics.by == "model" else "step"
        out.line(f"These apps have no {missing}.")
        return
    total = statistics.total._replace(key=f"all of {counted(len(statistics.apps), 'app')}")
    by = statistics.by
    columns: _Columns = {by: lambda row: feedback.row_heading(row, by)}
    mean_columns: _Columns = {
        f">{heading}": functools.partial(feedback.mean_text, name=name)
        for heading, name in feedback.mean_headings(total).items()
    }
    if by == "release":  # Releases get different amounts of traffic, so means and rates lead.
        columns |= mean_columns | _TURN_COLUMNS | _STATS_COLUMNS
    else:
        columns |= _STATS_COLUMNS | mean_columns
    _print_table(out, columns, [*statistics.rows, total])
    if total.unpriced_tokens:
        reason = f"{counted(total.unpriced_tokens, 'token')} are of models with no known price."
        out.line((reason if prices_version() else INSTALL_PRICES_HINT, "dim"))


def _print_table(out: Terminal, columns: _Columns, rows: list[Summary] | list[Row]) -> None:
    """Print a table without the columns that are blank in every row."""
    filled_columns = []
    for heading, cell_of in columns.items():
        cells = list(map(cell_of, rows))
        if any(cell != "" for cell in cells):
            filled_columns.append([heading, *cells])
    out.table(*zip(*filled_columns, strict=True))


def _print_no_match(out: Terminal, found: Found) -> None:
    if found.among:
        out.line(f"None of the {counted(found.among, 'app')} matches.")
    else:
        out.line("The traces contain no apps.")


def _shortened(words: str) -> str:
    return words if len(words) <= _FIRST_WORDS_LENGTH else words[:_FIRST_WORDS_LENGTH] + "…"


def _count_or_blank(count: int) -> str:
    return f"{count:,}" if count else ""


def _duration_or_blank(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)
