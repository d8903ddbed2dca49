"""Two lines of history side by side."""

from __future__ import annotations

import json
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import Any

from burr_core.diff import OPAQUE, Shadow
from burr_otel.analysis.model import App, Operation, Step, gaps_in
from burr_otel.analysis.replay import replayed
from burr_otel.rendering import pointer_step


@dataclass
class Side:
    app: App
    steps: list[Step]
    """Those since the lines parted."""
    first_differing_step: Step | None
    state: dict[str, Any]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def tokens(self) -> int:
        return sum(step.tokens for step in self.steps)

    @property
    def overrides(self) -> list[Operation]:
        return (self.steps[0].edits or []) if self.steps else []


@dataclass
class Comparison:
    parted_after: Step | None
    """None if the two share no step."""
    a: Side
    b: Side
    differences: list[Operation]
    """The patch from the final state of `a` to that of `b`."""
    gaps: list[str]


def _effect(step: Step | None) -> Any:
    """As JSON text, since `==` takes 1, 1.0 and True for equal."""
    if step is None:
        return None
    return step.action, json.dumps(
        [[op["op"], op["path"], op.get("value")] for op in step.diff or ()], sort_keys=True
    )


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[Operation]:
    shadow = Shadow(lambda value: OPAQUE, exact=True)
    shadow.update(old)
    operations = []
    for change in shadow.update(new):
        if change.op != "order":
            operation = {
                "op": change.op,
                "path": "".join(pointer_step(str(part)) for part in change.path),
            }
            operation |= {} if change.op == "remove" else {"value": change.live}
            operations.append(operation | ({} if change.op == "add" else {"old": change.old}))
    return operations


def compare(a: App, b: App) -> Comparison:
    lines = a.line(), b.line()
    shared = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], zip(*lines, strict=False)))
    # A failed attempt changes nothing, so it does not count as a difference.
    completed = [[step for step in line[shared:] if step.status == "completed"] for line in lines]
    differing = next(
        (pair for pair in zip_longest(*completed) if _effect(pair[0]) != _effect(pair[1])),
        (None, None),
    )
    replays = [replayed(line) for line in lines]
    sides = [
        Side(app, lines[n][shared:], differing[n], replays[n].state) for n, app in enumerate((a, b))
    ]

    # A key that is unknown on one side is not a difference.
    unknown = {
        key
        for mine, other in (replays, replays[::-1])
        for key in other.state.keys() - mine.state.keys()
        if key in mine.doubts or None in mine.doubts
    }
    old, new = ({k: v for k, v in replay.state.items() if k not in unknown} for replay in replays)
    gaps = [
        *gaps_in(sides[0].steps + sides[1].steps),
        *(doubt for replay in replays for doubt in replay.doubts.values()),
        *a.gaps_at_end(),
        *b.gaps_at_end(),
    ]
    parted_after = lines[0][shared - 1] if shared else None
    return Comparison(
        parted_after, sides[0], sides[1], _differences(old, new), list(dict.fromkeys(gaps))
    )
