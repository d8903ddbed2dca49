"""The tree of forks that an app belongs to."""

from __future__ import annotations

from dataclasses import dataclass

from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.history.history import History
from burr_otel.history.patches import Operation, flaws
from burr_otel.reading.otlp import AppKey


@dataclass
class Relative:
    """An app in a `Family`. `depth` counts the forks between it and the root."""

    app: App
    depth: int
    is_last: bool = True
    """No sibling is listed after it."""

    @property
    def first_step(self) -> Step | None:
        return next(iter(self.app.restarts[-1:] or self.app.steps), None)

    @property
    def overrides(self) -> list[Operation]:
        step = self.first_step
        return (step.edits or []) if step is not None and step[names.ORIGIN_KIND] == "fork" else []


@dataclass(repr=False)
class Family:
    """A tree of forks, as a list."""

    members: list[Relative]
    """Each app is followed by its forks, the latest branch point first, so that no lines cross."""
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Family of {len(self.members):,} apps, {len(self.gaps):,} gaps>"


def lineage(history: History, app: App) -> Family:
    """The app's ancestors and all of their forks, as far as the traces have them."""
    kin = [other for other in history.apps.values() if other.root == app.root]
    forks: dict[AppKey | None, list[App]] = {}
    for other in kin:
        parent = history.parent_of(other)
        key = (parent.partition_key, parent.app_id) if parent and parent.root == app.root else None
        forks.setdefault(key, []).append(other)

    top, seen = app, {app}
    while (parent := history.parent_of(top)) and parent not in seen:
        seen.add(top := parent)
    # The same root id in another partition is another family, unless a fork leads there.
    pending = [
        Relative(other, 0)
        for other in forks.get(None, ())
        if other.partition_key == top.partition_key
    ]
    pending, members = pending[::-1] or [Relative(top, 0)], []
    while pending:
        members.append(member := pending.pop())
        below = forks.pop((member.app.partition_key, member.app.app_id), [])[::-1]
        below = sorted(
            below, key=lambda fork: (fork.forked_from and fork.forked_from.sequence_id) or 0
        )
        pending += [Relative(fork, member.depth + 1, fork is below[0]) for fork in below]

    gaps = []
    for member in members:
        source, step = member.app.forked_from, member.first_step
        place = StepRef(member.app.app_id)
        if source is not None and member.depth == 0:
            gaps.append(Gap(GapKind.PARENT_MISSING, place, name=source.app_id))
        elif source is not None and step is not None and step.gap_before:
            gaps.append(step.gap_before)
        gaps += member.app.gaps_at_end()
        if step is not None and (overrides := member.overrides):
            found = (flaw for op in overrides for flaw in flaws(op, step.recorded()[0].loss))
            gaps += (Gap(GapKind.OVERRIDES_INEXACT, place, cause=flaw.cause) for flaw in found)
    return Family(members, describe_all(gaps))
