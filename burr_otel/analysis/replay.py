"""The state after a step, and the steps that changed a key."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from burr_otel.analysis.model import App, Step, gaps_in
from burr_otel.analysis.operations import Operation, is_exact, top_level_key
from burr_otel.analysis.rebuild import replayed
from burr_otel.reading import TraceError


@dataclass
class Snapshot:
    """The state after a step. It is exact if `gaps` is empty."""

    step: Step
    state: dict[str, Any]
    gaps: list[str]

    @property
    def fork_arguments(self) -> dict[str, Any] | None:
        """What `initialize_from` needs to fork from here. None if the app id was used again."""
        app = self.step.app
        if app.is_superseded(self.step):
            return None
        partition = {"fork_from_partition_key": app.partition_key} if app.partition_key else {}
        return {
            "fork_from_app_id": app.app_id,
            **partition,
            "fork_from_sequence_id": self.step.sequence_id,
        }


def state_at(app: App, sequence_id: int | None = None) -> Snapshot:
    """The state after that step, by default the last. A fork's early steps are its parent's."""
    line = app.line()
    if sequence_id is not None:
        places = [n for n, step in enumerate(line) if step.sequence_id == sequence_id]
        if not places:
            raise TraceError(
                f"Step {sequence_id} of {app.app_id!r} is not in the traces, which run from step "
                f"{line[0].sequence_id} to step {line[-1].sequence_id}."
            )
        line = line[: places[-1] + 1]
    replay = replayed(line)
    gaps = [*replay.gaps, *(app.gaps_at_end() if sequence_id is None else ())]
    saved = [step for step in line if step.status != "unsaved"]  # the others left no checkpoint
    return Snapshot(saved[-1] if saved else line[-1], replay.state, gaps)


@dataclass
class Touch:
    step: Step
    outside_step: bool
    """The change came just before the step: the initial state, an override or `update_state`."""
    operations: list[Operation]


@dataclass
class Blame:
    """The changes to one key, oldest first. They are all there if `gaps` is empty."""

    key: str
    changes: list[Touch]
    gaps: list[str]


def blame(app: App, key: str) -> Blame:
    """Every change to a top-level key, oldest first, through the ancestors of a fork."""
    changes, gaps = [], []
    for step in app.line():
        edits, diff = step.edits, step.diff
        is_doubtful = step.lacks_changes
        for outside_step, patch in ((True, edits), (False, diff)):
            if operations := [op for op in patch or () if top_level_key(op) in (key, None)]:
                changes.append(Touch(step, outside_step, operations))
                is_doubtful = is_doubtful or not all(map(is_exact, operations))
        gaps += gaps_in([step]) if is_doubtful else [step.gap] if step.gap else []
    gaps += app.gaps_at_end()
    if not changes and not gaps:
        raise TraceError(f"The state of {app.app_id!r} never had the key {key!r}.")
    return Blame(key, changes, gaps)
