"""This module rebuilds the state of an app after one of its steps, from spans alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.state_builder import builder_after
from burr_otel.reading import TraceError


@dataclass(repr=False)
class Snapshot:
    """The state after a step. It is exact if `gaps` is empty."""

    step: Step
    state: dict[str, Any]
    gaps: list[str]
    """The reasons why `state` is not exact, as messages."""

    def __repr__(self) -> str:
        step = f"step {self.step.sequence_id} of {self.step.app.app_id!r}"
        return f"<Snapshot after {step}: {len(self.state):,} keys, {len(self.gaps):,} gaps>"

    @property
    def fork_arguments(self) -> dict[str, Any] | None:
        """The arguments with which `initialize_from` forks the app at this step.

        They are None if the app id began again later, since they would name another checkpoint.
        """
        app = self.step.app
        if app.is_superseded(self.step):
            return None
        arguments: dict[str, Any] = {"fork_from_app_id": app.app_id}
        if app.partition_key:
            arguments["fork_from_partition_key"] = app.partition_key
        arguments["fork_from_sequence_id"] = self.step.sequence_id
        return arguments


def state_at(app: App, sequence_id: int | None = None) -> Snapshot:
    """Return the state of `app` after one of its steps.

    Args:
        app: The app to read.
        sequence_id: The step's number. The default is the last step. The steps before a fork are
            those of its parent.

    Raises:
        TraceError: The step is not in the traces.
    """
    steps = app.line()
    if sequence_id is not None:
        steps = steps[: _position(sequence_id, steps, app) + 1]
    # If the traces have only the loser of a race, its state is not even a part of the answer.
    has_only_loser = steps[-1].has_lost_race and steps[-1] is app.head
    builder = builder_after(steps[:-1] if has_only_loser else steps)
    gaps = builder.gaps
    if sequence_id is None or has_only_loser:
        gaps += app.gaps_at_end()
    # An unsaved step was undone, and left no checkpoint to fork from.
    saved = [step for step in steps if step.status != "unsaved"]
    last_step = saved[-1] if saved else steps[-1]
    return Snapshot(last_step, builder.state, describe_gaps(gaps))


def step_at(app: App, sequence_id: int) -> Step:
    """Return the step of `app` with this number. The steps before a fork are its parent's.

    Raises:
        TraceError: The step is not in the traces.
    """
    steps = app.line()
    return steps[_position(sequence_id, steps, app)]


def _position(sequence_id: int, steps: list[Step], app: App) -> int:
    """Return the index of the last of `steps` that has this sequence id."""
    for index in reversed(range(len(steps))):
        if steps[index].sequence_id == sequence_id:
            return index
    raise TraceError(
        f"Step {sequence_id} of {app.app_id!r} is not in the traces, which run from step "
        f"{steps[0].sequence_id} to step {steps[-1].sequence_id}."
    )
