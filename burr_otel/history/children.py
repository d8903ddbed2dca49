"""This module relates a step to the apps that ran within it, such as the children of a map."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from burr_otel import names
from burr_otel.history.apps import App, ParentStep, Step, Turn
from burr_otel.history.gaps import Gap, GapKind


def note_caller(app: App) -> None:
    """Make `app` the child of another app, if all of its turns ran within that app's steps.

    An app that also runs by itself, or that several apps call, belongs to none of them. Only its
    turns do, through `Turn.enclosing_step`. So an index need not load every caller of such an app.
    """
    calling_steps = []
    for turn in app.turns:
        if turn.span is None:  # Where this turn ran is not known.
            continue
        if turn.enclosing_step is None:
            return
        if turn.enclosing_step.app is not app:
            calling_steps.append(turn.enclosing_step)
    if len({step.app for step in calling_steps}) != 1:
        return
    caller = calling_steps[0].app
    if app.spawned_by is None:
        sequence_id: int | None = calling_steps[0].sequence_id
    elif app.spawned_by.app_id == caller.app_id:  # Its spans do not name the parent's partition.
        sequence_id = app.spawned_by.sequence_id
    else:
        return
    app.spawned_by = ParentStep(caller.partition_key, caller.app_id, sequence_id)


def turns_within(step: Step) -> Iterator[Turn]:
    """Yield the turns of other apps that ran within `step`, directly or not."""
    steps, seen = [step], {step}  # Damaged links could form a cycle.
    for outer in steps:  # The list grows during the loop.
        for turn in (turn for child in outer.children for turn in child.turns):
            if turn.enclosing_step is outer:
                yield turn
                steps += [inner for inner in turn.steps if inner not in seen]
                seen.update(turn.steps)


def gaps_in_children(step: Step, turns: Mapping[Turn, App]) -> Iterator[Gap]:
    """Yield a gap for the runs within `step` that are lost, and for each that has lost steps.

    Args:
        step: Its span says how many runs began within it, unless an older release recorded it.
        turns: The runs within `step` that are in the traces, each with its app.
    """
    expected = step[names.CHILD_RUNS] or 0
    if len(turns) < expected:
        share = f"{expected - len(turns):,} of the {expected:,}"
        yield Gap(GapKind.CHILD_RUNS_MISSING, step.ref, detail=share)
    for turn, app in turns.items():
        if len(turn.steps) < (turn[names.STEPS] or 0):
            yield Gap(GapKind.CHILD_STEPS_MISSING, step.ref, name=app.app_id)
