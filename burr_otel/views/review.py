"""Presents the result of a replay as terminal text and as JSON.

A replay runs recorded steps against the current code, and gives each the verdict `same`,
`changed` or `skipped`. One change to the code often affects hundreds of steps in the same way, so
the text groups similar steps and shows one example of each group.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from burr_otel.replay import Difference, Review, Verdict
from burr_otel.replay.verdicts import without_indexes
from burr_otel.views import rewordings, text
from burr_otel.views.text import counted

_MAX_DIFFERENCES_PER_GROUP = 6
_MAX_GROUPS_PER_ACTION = 8

Line = tuple[str, str]
"""The text of a line and its Rich style."""


def describe_difference(difference: Difference) -> str:
    """Describe a difference on one line, such as `/amount 58.8 → 5880.0`."""
    change = difference.change
    if change is None:  # The subject is a description already, and not a JSON pointer.
        return difference.subject

    place = difference.subject.removesuffix("/-")  # "/-" means the end of a list.
    prompt_part = rewordings.place_in_prompt(difference.function, difference.subject)
    if difference.kind == "reply":
        return _describe_reply(change)
    if prompt_part:
        place = f"in {difference.function}(), {prompt_part}"
    elif difference.kind == "call":
        place = f"{difference.function}() is called with {place[1:]}"
    elif difference.kind == "result":
        place = f"result{place}"

    if rewording := rewordings.find_rewording(change):
        values = rewordings.describe_rewording(rewording)
    else:
        values = text.changed_values_text(change)
    if change["op"] == "replace":
        return f"{place}: {values}" if prompt_part else f"{place} {values}"
    verb = "gains" if change["op"] == "add" else "loses"
    return f"{place} {verb} {values}"


def _describe_reply(change: dict[str, Any]) -> str:
    if change["op"] == "add":
        return f"the assistant also says {text.changed_values_text(change)}"
    if change["op"] == "remove":
        return f"the assistant no longer says {text.changed_values_text(change)}"
    if rewording := rewordings.find_rewording(change):
        return f"the reply {rewordings.describe_rewording(rewording)}"
    return f"the reply {text.changed_values_text(change)}"


def lines(review: Review) -> Iterator[Line]:
    """Yield the lines for each group of similar steps: changed before skipped, largest first."""
    for verdict in [*review.changed, *review.skipped]:
        if verdict.conversation_file is not None:
            yield from _conversation_lines(verdict)
    review = Review([step for step in review.steps if step.conversation_file is None])
    steps_per_action = Counter(step.action for step in review.steps)
    groups_per_action = Counter[str]()
    for group in sorted(_groups(review), key=lambda group: (group[0].verdict, -len(group))):
        action = group[0].action
        groups_per_action[action] += 1
        if groups_per_action[action] <= _MAX_GROUPS_PER_ACTION:
            yield from _group_lines(group, steps_per_action[action])
    for action, count in groups_per_action.items():
        omitted = count - _MAX_GROUPS_PER_ACTION
        if omitted > 0:
            yield f"{action}: {counted(omitted, 'more group')} of steps; --json lists all", "dim"


def _conversation_lines(verdict: Verdict) -> Iterator[Line]:
    where = f" in turn {verdict.turn}" if verdict.turn else ""
    if not verdict.differences:
        yield f"{verdict.conversation_file}: skipped{where}. {verdict.reasons[0]}", "yellow"
        return
    first = describe_difference(verdict.differences[0])
    yield f"{verdict.conversation_file}: changed{where}, {first}", "red"
    yield from _lines_of_other_differences(verdict)


def _groups(review: Review) -> Iterable[list[Verdict]]:
    """Return the steps that are changed or skipped, in groups of similar steps.

    Steps whose calls have the same rewording are a group. A rewording that only one step has
    probably holds that step's own data, so such steps are grouped by the place alone.
    """
    steps = [*review.changed, *review.skipped]
    keys = [(step.action, _rewordings_in_calls(step)) for step in steps]
    steps_per_key = Counter(keys)
    groups: dict[Hashable, list[Verdict]] = {}
    for step, key in zip(steps, keys, strict=True):
        _, words = key
        shared_words = words if steps_per_key[key] > 1 else None
        groups.setdefault((_group_key(step), shared_words or None), []).append(step)
    return groups.values()


def _rewordings_in_calls(step: Verdict) -> frozenset[tuple[str, ...]]:
    changes = [each.change for each in step.differences if each.kind == "call" and each.change]
    found = filter(None, map(rewordings.find_rewording, changes))
    return frozenset(map(rewordings.changed_words, found))


def _group_key(step: Verdict) -> Hashable:
    """Return a key that is equal for steps that differ only in their values and list indexes."""
    if step.differences:
        return step.action, "changed", *dict.fromkeys(map(_pattern, step.differences))
    return step.action, "skipped", step.gap_records[0].without_steps()


def _pattern(difference: Difference) -> str:
    if difference.change is not None:  # The subject is a JSON pointer.
        return without_indexes(difference.subject)
    return difference.pattern or difference.subject


def _group_lines(group: list[Verdict], steps_of_action: int) -> Iterator[Line]:
    example = group[0]
    share = f"{example.action}: {len(group):,} of {counted(steps_of_action, 'step')}"
    where = f"in {example.app_id} step {example.sequence_id}"
    if len(group) > 1:
        where = f"as {where}"
    if not example.differences:
        yield f"{share} skipped, {where}. {example.reasons[0]}", "yellow"
        return
    yield f"{share} changed, {describe_difference(example.differences[0])}, {where}", "red"
    yield from _lines_of_other_differences(example)


def _lines_of_other_differences(example: Verdict) -> Iterator[Line]:
    for difference in example.differences[1:_MAX_DIFFERENCES_PER_GROUP]:
        yield f"    {describe_difference(difference)}", "none"
    omitted = len(example.differences) - _MAX_DIFFERENCES_PER_GROUP
    if omitted > 0:
        yield f"    and {omitted:,} more", "dim"


def counts(review: Review) -> str:
    """Return a sentence that says how many steps got each verdict."""
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in review.counts.items())
    noun = "case" if any(step.conversation_file for step in review.steps) else "step"
    return f"{counted(len(review.steps), noun)}: {verdicts}."


def totals(review: Review, names_actions: bool) -> str:
    """Return the last line of a replay: the counts, and which actions were actually run.

    `names_actions` says whether the user asked for any action to be run.
    """
    if not review.steps:
        return "There is no step to replay."
    runs_per_action = Counter(step.action for step in review.steps if step.was_run)
    if not runs_per_action and names_actions and review.skipped:
        return f"{counts(review)} No action ran."
    if not runs_per_action:
        summary = f"Only the routing was checked, and no action ran. {counts(review)}"
        if names_actions:
            return summary
        return f"{summary} To run actions, pass --run ACTION, or --run '*' for all."
    actions = ", ".join(f"{action} ({count:,})" for action, count in runs_per_action.most_common())
    if runs_per_action.total() + review.counts["skipped"] >= len(review.steps):
        return f"{counts(review)} Ran {actions}."
    return f"{counts(review)} Ran {actions}; of the others, only the routing was checked."


def as_json(review: Review) -> dict[str, Any]:
    """Return the counts and the verdict of every step, for `--json`."""
    steps = [
        {
            "app_id": step.app_id,
            "partition_key": step.partition_key or None,
            "sequence_id": step.sequence_id,
            "action": step.action,
            "verdict": step.verdict,
            "was_run": step.was_run,
            "differences": list(map(difference_as_json, step.differences)),
            "reasons": step.reasons,
        }
        | ({"file": step.conversation_file, "turn": step.turn} if step.conversation_file else {})
        for step in review.steps
    ]
    return {**review.counts, "steps": steps}


def difference_as_json(difference: Difference) -> dict[str, Any]:
    """Return a difference as JSON data, with its description in `text`."""
    return {
        "kind": difference.kind,
        "subject": difference.subject,
        "change": difference.change,
        "function": difference.function,
        "text": describe_difference(difference),
    }
