"""Presents the result of an experiment as terminal text and as JSON.

The viewer's page of an experiment takes its rows and its sentences from here too.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from burr_otel.notation import markers
from burr_otel.replay.experiments.results import (
    ConversationResult,
    Experiment,
    Score,
    ScoreSummary,
    totals_as_data,
)
from burr_otel.views import text
from burr_otel.views.review import describe_difference, difference_as_json
from burr_otel.views.terminal import Terminal
from burr_otel.views.text import counted

HEADINGS = "", ">before", ">after", ">better", ">worse", ">out of", "more than chance"
"""The headings of the table. A leading `>` aligns a column to the right."""

_MAX_WORSE_LISTED = 20
_MAX_TURNS_LISTED = 6
_MAX_REASONS_LISTED = 5


def number(value: float | None) -> str:
    """Return a score or a mean with few digits, or a dash if it is missing."""
    if value is None:
        return "-"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


def score_change(score: Score) -> str:
    """Return both sides of a score, such as `1 → 0`."""
    return f"{number(score.before)} → {number(score.after)}"


def table_rows(experiment: Experiment) -> list[list[str]]:
    """Return the rows under `HEADINGS`: the mean of each score, and then the totals."""
    rows = []
    for name, summary in experiment.scores.items():
        means = map(number, (summary.before, summary.after))
        counts = (f"{count:,}" for count in (summary.better, summary.worse, summary.conversations))
        rows.append([name, *means, *counts, _significance(summary)])
    before, after = experiment.before, experiment.after
    totals = {
        "errors": (f"{before.errors:,}", f"{after.errors:,}"),
        "steps": (f"{before.steps:,}", f"{after.steps:,}"),
        "tokens": (f"{before.spending.tokens:,}", f"{after.spending.tokens:,}"),
        "cost": (text.cost(before.spending), text.cost(after.spending)),
    }
    return rows + [[name, *cells, "", "", "", ""] for name, cells in totals.items() if any(cells)]


def _significance(summary: ScoreSummary) -> str:
    if not summary.conversations:
        return ""
    answer = "yes" if summary.is_significant else "no"
    if summary.p_value < 0.001:
        return f"{answer}, p < 0.001"
    return f"{answer}, p = {summary.p_value:.2g}"


def first_difference(result: ConversationResult) -> str:
    """Return a sentence that says where a conversation first differed, or "" if it never did."""
    if result.difference is None:
        return ""
    turn = f"turn {result.first_differing_turn} of {result.turns}"
    change = result.difference.change or {}
    if change.get("old") == change.get("value") == markers.HIDDEN:
        place = describe_difference(result.difference).partition(f' "{markers.HIDDEN}"')[0]
        return f"It first differed in {turn}, in a hidden value: {place.removesuffix(':')}"
    return f"It first differed in {turn}: {describe_difference(result.difference)}"


def drift(experiment: Experiment) -> str:
    """Return the sentences that say in which turns the conversations first differed, or ""."""
    differing = [one for one in experiment.compared if one.first_differing_turn is not None]
    if not differing:
        return ""
    counts = sorted(Counter(one.first_differing_turn or 0 for one in differing).items())
    parts = [f"{count:,} in turn {turn}" for turn, count in counts[:_MAX_TURNS_LISTED]]
    if later_count := sum(count for _, count in counts[_MAX_TURNS_LISTED:]):
        parts.append(f"{later_count:,} later")
    sentences = f"The conversations first differed as follows: {', '.join(parts)}."
    if any((one.first_differing_turn or 0) < one.turns for one in differing):
        sentences += " From there on, the recorded user turns may not fit the new replies."
    return sentences


def summary(experiment: Experiment) -> str:
    """Return the sentences that count the outcomes and the live calls."""
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in experiment.counts.items())
    live = counted(experiment.live_calls, "live model call")
    if cost := text.cost(experiment.live_spending):
        live += f", for {cost}{' and more' if experiment.calls_without_result else ''}"
    sentences = f"{counted(len(experiment.conversations), 'conversation')}: {outcomes}. {live}."
    if experiment.unfinished:
        sentences += f" The experiment has no result for {experiment.unfinished:,} more."
    return sentences


def print_experiment(out: Terminal, experiment: Experiment) -> None:
    """Print the table, the conversations that got worse or stopped, and the counts."""
    if experiment.compared:
        out.table(HEADINGS, *table_rows(experiment))
        out.line()
    _print_worse(out, experiment.worse)
    _print_stopped(out, experiment.stopped)
    if sentences := drift(experiment):
        out.line(sentences)
    out.line((summary(experiment), "bold"))


def _print_worse(out: Terminal, results: list[ConversationResult]) -> None:
    if not results:
        return
    out.line((f"{counted(len(results), 'conversation')} got worse:", "bold red"))
    for result in results[:_MAX_WORSE_LISTED]:
        changes = [f"{name} {score_change(score)}" for name, score in result.lower_scores.items()]
        if result.outcome == "failed":
            changes.insert(0, f"fails with {result.reason}")
        out.line(f"  {_name(result)}: {'; '.join(changes)}")
        if result.difference is not None:
            out.line((f"    {first_difference(result)}", "dim"))
    if others := results[_MAX_WORSE_LISTED:]:
        out.line(f"  and also {', '.join(map(_name, others))}")


def _print_stopped(out: Terminal, results: list[ConversationResult]) -> None:
    if not results:
        return
    heading = f"{counted(len(results), 'conversation')} stopped, which the table leaves out:"
    out.line((heading, "bold yellow"))
    # The numbers of turns and steps vary, so reasons that differ only in digits are one group.
    groups: dict[str, list[ConversationResult]] = {}
    for result in results:
        groups.setdefault(re.sub(r"\d+", "", result.reason or ""), []).append(result)
    largest_first = sorted(groups.values(), key=len, reverse=True)
    for example, *others in largest_first[:_MAX_REASONS_LISTED]:
        more = f" and {len(others):,} more" if others else ""
        out.line(f"  {_name(example)}{more}: {example.reason}")
        if example.difference is not None:
            out.line((f"    {first_difference(example)}", "dim"))
    if omitted := sum(map(len, largest_first[_MAX_REASONS_LISTED:])):
        out.line(f"  and {omitted:,} for other reasons, which --json lists")


def _name(result: ConversationResult) -> str:
    if result.partition_key:
        return f"{result.app_id} (partition {result.partition_key})"
    return result.app_id


def as_json(experiment: Experiment) -> dict[str, Any]:
    """Return the whole result, for `--json`."""
    scores = {
        name: one._asdict() | {"p_value": one.p_value, "is_significant": one.is_significant}
        for name, one in experiment.scores.items()
    }
    return {
        "id": experiment.id,
        **experiment.counts,
        "unfinished": experiment.unfinished,
        "scores": scores,
        "before": totals_as_data(experiment.before),
        "after": totals_as_data(experiment.after),
        "live_calls": experiment.live_calls,
        "live_spending": experiment.live_spending._asdict(),
        "worse": [result.app_id for result in experiment.worse],
        "conversations": list(map(_conversation_as_json, experiment.conversations)),
    }


def _conversation_as_json(result: ConversationResult) -> dict[str, Any]:
    return result.as_data() | {
        "partition_key": result.partition_key or None,
        "is_worse": result.is_worse,
        "difference": result.difference and difference_as_json(result.difference),
    }
