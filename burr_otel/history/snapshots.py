"""The state of an app after one of its steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.state_builder import builder_after
from burr_otel.reading import TraceError


@dataclass(repr=False)
class Snapshot:
    """The state after a step. It is exact if `gaps` is empty."""

    step: Step
    state: dict[str, Any]
    gaps: list[str]

    def __repr__(self) -> str:
        step = f"step {self.step.sequence_id} of {self.step.app.app_id!r}"
        return f"<Snapshot after {step}: {len(self.state):,} keys, {len(self.gaps):,} gaps>"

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
    builder = builder_after(line)
    gaps = [*builder.gaps, *(app.gaps_at_end() if sequence_id is None else ())]
    saved = [step for step in line if step.status != "unsaved"]  # the others left no checkpoint
    return Snapshot(saved[-1] if saved else line[-1], builder.state, describe_all(gaps))


def step_at(app: App, sequence_id: int) -> Step:
    """A fork's early steps are its parent's."""
    line = app.line()
    if found := [step for step in line if step.sequence_id == sequence_id]:
        return found[-1]
    raise TraceError(
        f"Step {sequence_id} of {app.app_id!r} is not in the traces, which run from step "
        f"{line[0].sequence_id} to step {line[-1].sequence_id}."
    )
