"""This module builds the tree of forks that an app belongs to, which is called its family."""

from __future__ import annotations

from dataclasses import dataclass

from burr_otel import names
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.history.history import History
from burr_otel.history.patches import Operation
from burr_otel.history.state_builder import inexact_places_in


@dataclass
class Relative:
    """An app in a `Family`."""

    app: App
    depth: int
    """The number of forks between the root and this app."""
    is_last: bool = True
    """No sibling is listed after this app."""

    @property
    def first_step(self) -> Step | None:
        """The app's first step. If its id was started more than once, that of the last start."""
        if self.app.restarts:
            return self.app.restarts[-1]
        return self.app.steps[0] if self.app.steps else None

    @property
    def overrides(self) -> list[Operation]:
        """The changes that were made to the parent's state when this app was forked."""
        step = self.first_step
        if step is None or step[names.ORIGIN_KIND] != "fork":
            return []
        return step.edits or []


@dataclass(repr=False)
class Family:
    """A tree of forks, as a list. It is complete if `gaps` is empty."""

    members: list[Relative]
    """Each app is followed by its forks. The one with the latest branch point comes first, so
    that no lines cross in a drawing of the tree."""
    gaps: list[str]

    def __repr__(self) -> str:
        return f"<Family of {len(self.members):,} apps, {len(self.gaps):,} gaps>"


def lineage(history: History, app: App) -> Family:
    """Return the ancestors of `app` and all of their forks, as far as `history` has them."""
    forks_by_parent: dict[App, list[App]] = {}
    parentless = []
    for other in history.apps.values():
        if other.root != app.root:
            continue
        parent = history.parent_of(other)
        if parent is not None and parent.root == app.root:
            forks_by_parent.setdefault(parent, []).append(other)
        else:
            parentless.append(other)

    oldest = _oldest_ancestor(history, app)
    # The same root id in another partition is another family, unless a fork leads there.
    roots = [other for other in parentless if other.partition_key == oldest.partition_key]

    members = []
    stack = [Relative(root, 0) for root in reversed(roots or [oldest])]
    while stack:
        member = stack.pop()
        members.append(member)
        forks = sorted(forks_by_parent.pop(member.app, []), key=_branch_point, reverse=True)
        for fork in reversed(forks):  # The stack gives them back in the order of `forks`.
            stack.append(Relative(fork, member.depth + 1, is_last=fork is forks[-1]))
    return Family(members, describe_gaps(gap for member in members for gap in _gaps_of(member)))


def _oldest_ancestor(history: History, app: App) -> App:
    seen = {app}  # Apps that name each other as parents must not make this loop for ever.
    parent = history.parent_of(app)
    while parent is not None and parent not in seen:
        seen.add(parent)
        app, parent = parent, history.parent_of(parent)
    return app


def _branch_point(fork: App) -> int:
    """Return the sequence id of the parent's step that `fork` started from, or 0 if unknown."""
    if fork.forked_from is None:
        return 0
    return fork.forked_from.sequence_id or 0


def _gaps_of(member: Relative) -> list[Gap]:
    """Return the reasons why a member's parent, last step or overrides are not known exactly."""
    source, step = member.app.forked_from, member.first_step
    place = StepRef(member.app.app_id)
    gaps = []
    if source is not None and member.depth == 0:
        gaps.append(Gap(GapKind.PARENT_MISSING, place, name=source.app_id))
    elif source is not None and step is not None and step.gap_before:
        gaps.append(step.gap_before)
    gaps += member.app.gaps_at_end()
    if step is not None:
        for operation in member.overrides:
            edits, _ = step.recorded_patches()
            for flaw in inexact_places_in(step, operation, edits.loss):
                gaps.append(Gap(GapKind.OVERRIDES_INEXACT, place, cause=flaw.cause))
    return gaps
