"""Lays out the charts of cost and errors by day, for `statistics.html`.

A position or a size is a percentage of the chart's width or height.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

from burr_otel.analysis import Row
from burr_otel.views import text

MAX_DAYS = 90
_MIN_DAYS = 7  # With fewer, a single day's bar would fill the chart.
_MIN_HEIGHT = 2


class Column(NamedTuple):
    """The bar of one day."""

    day: str
    label: str
    """The day's value as text."""
    x: float
    width: float
    height: float


class Chart(NamedTuple):
    """One measure over consecutive days."""

    title: str
    first_day: str
    last_day: str
    columns: list[Column]
    """The days whose value is not zero."""
    has_earlier_days: bool


def day_charts(rows: list[Row]) -> list[Chart]:
    """Return the charts for the statistics by day. Without any price, tokens stand in for cost."""
    if not rows:
        return []
    charts = []
    if any(row.cost for row in rows):
        charts.append(_chart("Cost", rows, lambda row: row.cost or 0, text.cost))
    elif any(map(_tokens, rows)):
        charts.append(_chart("Tokens", rows, _tokens, lambda row: f"{_tokens(row):,}"))
    charts.append(_chart("Errors", rows, lambda row: row.errors, lambda row: f"{row.errors:,}"))
    return charts


def _tokens(row: Row) -> int:
    return row.input_tokens + row.output_tokens


def _chart(
    title: str, rows: list[Row], value_of: Callable[[Row], float], label_of: Callable[[Row], str]
) -> Chart:
    rows_by_day = {date.fromisoformat(str(row.key)): row for row in rows}
    earliest, last = min(rows_by_day), max(rows_by_day)
    day_count = min(max((last - earliest).days + 1, _MIN_DAYS), MAX_DAYS)
    first = last - timedelta(days=day_count - 1)
    shown = {day: row for day, row in rows_by_day.items() if day >= first and value_of(row)}
    highest = max(map(value_of, shown.values()), default=0)
    slot = 100 / day_count
    columns = [
        Column(
            day.isoformat(),
            label_of(row),
            x=round(((day - first).days + 0.1) * slot, 2),
            width=round(0.8 * slot, 2),
            height=round(max(100 * value_of(row) / highest, _MIN_HEIGHT), 2),
        )
        for day, row in shown.items()
    ]
    return Chart(title, first.isoformat(), last.isoformat(), columns, earliest < first)
