"""The answer of a replay, worded like a code review."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from burr_otel.replay import Difference, Review, Verdict
from burr_otel.replay.verdicts import without_indexes
from burr_otel.views import text
from burr_otel.views.text import counted

_DIFFERENCES_SHOWN = 6
_GROUPS_SHOWN = 8  # of one action

Line = tuple[str, str]
"""Its text and its style."""


def in_words(difference: Difference) -> str:
    kind, subject, change, function, _ = difference
    if change is None:
        return subject
    pointer = subject.removesuffix("/-")
    place = {"call": f"{function}() is called with {pointer[1:]}", "result": f"result{pointer}"}
    values = text.changed_values_text(change)
    if change["op"] != "replace":
        values = f"{'gains' if change['op'] == 'add' else 'loses'} {values}"
    return f"{place.get(kind, pointer)} {values}"


def _likeness(step: Verdict) -> tuple[Any, ...]:
    """The same for steps that changed alike, whatever their values and their indexes."""
    if step.differences:
        return step.action, "changed", *dict.fromkeys(map(_pattern, step.differences))
    return step.action, "skipped", step.gap_records[0].without_steps()


def _pattern(difference: Difference) -> str:
    if difference.change is not None:  # The subject is a pointer.
        return without_indexes(difference.subject)
    return difference.pattern or difference.subject


def _difference_as_json(difference: Difference) -> dict[str, Any]:
    fields = {name: getattr(difference, name) for name in ("kind", "subject", "change", "function")}
    return fields | {"text": in_words(difference)}


def lines(review: Review) -> Iterator[Line]:
    totals = Counter(step.action for step in review.steps)
    groups: dict[tuple[Any, ...], list[Verdict]] = {}
    for step in (*review.changed, *review.skipped):
        groups.setdefault(_likeness(step), []).append(step)
    shown = Counter[str]()
    for steps in sorted(groups.values(), key=lambda alike: (alike[0].verdict, -len(alike))):
        first = steps[0]
        shown[first.action] += 1
        if shown[first.action] > _GROUPS_SHOWN:
            continue
        head = f"{first.action}: {len(steps):,} of {counted(totals[first.action], 'step')}"
        where = f"{'as ' if steps[1:] else ''}in {first.app_id} step {first.sequence_id}"
        if not first.differences:
            yield f"{head} skipped, {where}. {first.reasons[0]}", "yellow"
            continue
        yield f"{head} changed, {in_words(first.differences[0])}, {where}", "red"
        for difference in first.differences[1:_DIFFERENCES_SHOWN]:
            yield f"    {in_words(difference)}", "none"
        if more := first.differences[_DIFFERENCES_SHOWN:]:
            yield f"    and {len(more):,} more", "dim"
    for action, count in shown.items():
        if count > _GROUPS_SHOWN:
            yield f"{action}: {count - _GROUPS_SHOWN:,} more kinds; --json has them all", "dim"


def counts(review: Review) -> str:
    each = ", ".join(f"{count:,} {word}" for word, count in review.counts.items())
    return f"{counted(len(review.steps), 'step')}: {each}."


def totals(review: Review) -> str:
    if not review.steps:
        return "There is no step to replay."
    ran = Counter(step.action for step in review.steps if step.was_run)
    said = counts(review)
    if not ran:
        return f"{said} No action ran, so this is of the routing alone; --run names actions to run."
    listed = ", ".join(f"{action} ({count:,})" for action, count in ran.most_common())
    is_all = sum(ran.values()) + review.counts["skipped"] >= len(review.steps)
    return (
        f"{said} Ran {listed}{'' if is_all else '; of the others, only the routing was checked'}."
    )


def as_json(review: Review) -> dict[str, Any]:
    steps = [
        {
            "app_id": step.app_id,
            "partition_key": step.partition_key or None,
            "sequence_id": step.sequence_id,
            "action": step.action,
            "verdict": step.verdict,
            "was_run": step.was_run,
            "differences": list(map(_difference_as_json, step.differences)),
            "reasons": step.reasons,
        }
        for step in review.steps
    ]
    return {**review.counts, "steps": steps}
