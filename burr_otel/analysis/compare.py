"""Two lines of history side by side."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Any

from burr_core.serde.placeholders import OPAQUE
from burr_core.state.diff import ChangeTracker
from burr_otel.history.apps import App, Step, gaps_in
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.patches import Operation, is_exact
from burr_otel.history.state_builder import builder_after
from burr_otel.notation.text import pointer_step


@dataclass(repr=False)
class Side:
    """One of the two apps in a `Comparison`, with its final state."""

    app: App
    steps: list[Step]
    """Those since the lines parted."""
    first_differing_step: Step | None
    state: dict[str, Any]

    def __repr__(self) -> str:
        return f"<Side {self.app.app_id!r}: {len(self.steps):,} steps>"

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self.steps)

    @property
    def overrides(self) -> list[Operation]:
        return (self.steps[0].edits or []) if self.steps else []


@dataclass(repr=False)
class Comparison:
    """Where two apps parted, what each did since, and how their final states differ."""

    parted_after: Step | None
    """The last step that both are known to share, if any."""
    is_parting_known: bool
    is_first_difference_known: bool
    a: Side
    b: Side
    differences: list[Operation]
    """The patch from the final state of `a` to that of `b`."""
    not_compared: list[str]
    """Keys that are not known exactly on both sides."""
    gaps: list[str]

    def __repr__(self) -> str:
        apps = f"{self.a.app.app_id!r} and {self.b.app.app_id!r}"
        return f"<Comparison of {apps}: {len(self.differences):,} differences>"


def _effect(step: Step) -> str:
    """As JSON text, since `==` takes 1, 1.0 and True for equal."""
    return json.dumps(
        [[op["op"], op["path"], op.get("value")] for op in step.diff or ()], sort_keys=True
    )


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[Operation]:
    """The patch from one JSON object to another."""
    tracker = ChangeTracker(lambda value: OPAQUE, exact=True)
    tracker.update(old)
    operations = []
    for change in tracker.update(new):
        if change.op != "order":
            operation = {
                "op": change.op,
                "path": "".join(pointer_step(str(part)) for part in change.path),
            }
            operation |= {} if change.op == "remove" else {"value": change.live}
            operations.append(operation | ({} if change.op == "add" else {"old": change.old}))
    return operations


def _first_difference(a: list[Step], b: list[Step]) -> tuple[Step | None, Step | None] | None:
    """None if a missing or inexact step comes first. A failed attempt changes nothing."""
    sides = (
        [step for step in line if step.status == "completed" or step.gap_before] for line in (a, b)
    )
    for first, second in zip_longest(*sides):
        steps = [step for step in (first, second) if step is not None]
        if any(step.gap_before for step in steps):
            return None
        is_known = all(_has_exact_diff(step) for step in steps)
        if (
            len(steps) < 2
            or first.action != second.action
            or (is_known and _effect(first) != _effect(second))
        ):
            return first, second
        if not is_known:
            return None
    return None, None


def _has_exact_diff(step: Step) -> bool:
    return not step.lacks_changes and all(map(is_exact, step.diff or ()))


def compare(a: App, b: App, until: Step | None = None) -> Comparison:
    """Compare two apps, such as a fork and its parent. `gaps` says what is not known.

    With `until`, `a` is taken only as far as that step.
    """
    lines = (until or a).line(), b.line()
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(*lines, strict=False)))
    since = lines[0][shared:], lines[1][shared:]
    differing = _first_difference(*since)
    common = builder_after(lines[0][:shared])
    builders = builder_after(since[0], common), builder_after(since[1], common)
    sides = [
        Side(app, since[n], differing and differing[n], builders[n].state)
        for n, app in enumerate((a, b))
    ]

    inexact = builders[0].inexact_keys | builders[1].inexact_keys
    for mine, other in (builders, builders[::-1]):
        if mine.lacks_keys:
            inexact |= other.state.keys() - mine.state.keys()
    old, new = (
        {k: v for k, v in builder.state.items() if k not in inexact} for builder in builders
    )
    gaps = [
        *gaps_in(since[0] + since[1]),
        *(gap for builder in builders for gap in builder.gaps),
        *(() if until else a.gaps_at_end()),
        *b.gaps_at_end(),
    ]
    return Comparison(
        lines[0][shared - 1] if shared else None,
        not any(steps and steps[0].gap_before for steps in since),
        differing is not None,
        sides[0],
        sides[1],
        differences(old, new),
        sorted(inexact),
        describe_all(gaps),
    )
