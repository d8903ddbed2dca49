"""Reads an app's recorded turns in the form in which a fork feeds them to the current code.

A turn is one call of an app, such as `run` or `step`. Feeding it means making the same call, with
the recorded inputs and the recorded `halt_before` and `halt_after`.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.apps import App, Step, Turn
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recordings import inputs_of_turn
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent


class TurnToFeed(NamedTuple):
    """One recorded call of an app, adapted to the agent's current graph."""

    recorded: Turn
    steps: list[Step]
    """The turn's recorded steps that come after the step which is forked."""
    inputs: dict[str, Any]
    halt_before: set[str]
    halt_after: set[str]

    @property
    def is_single_step(self) -> bool:
        """Whether the call was `step` or `astep`."""
        return self.recorded[names.METHOD] in ("step", "astep")

    @property
    def is_async(self) -> bool:
        """Whether the call was of an async method, such as `arun`."""
        return str(self.recorded[names.METHOD]).startswith("a")

    @property
    def has_failed(self) -> bool:
        """Whether the recorded call ended with an error."""
        return bool(self.recorded[names.STOP_REASON] == "error")


def turns_to_feed(agent: Agent, app: App, fork_step: Step, extra_turns: int) -> list[TurnToFeed]:
    """Return the turn that `fork_step` is in, and up to `extra_turns` of the turns after it.

    Raises:
        TraceError: A step of these turns was lost, or an input that one needs is not known exactly.
    """
    return [
        TurnToFeed(
            turn,
            steps,
            _live_inputs(agent, turn, steps),
            _select_actions(agent, string_list(turn[names.HALT_BEFORE])),
            _select_actions(agent, string_list(turn[names.HALT_AFTER])),
        )
        for turn, steps in _later_steps_by_turn(app, fork_step, extra_turns).items()
    ]


def _later_steps_by_turn(app: App, fork_step: Step, extra_turns: int) -> dict[Turn, list[Step]]:
    line = app.line()
    # If the app is itself a fork, its earlier steps and their turns belong to other apps.
    owners = {step.app for step in line}
    turn_of = {step: turn for owner in owners for turn in owner.turns for step in turn.steps}
    steps_by_turn: dict[Turn, list[Step]] = {turn_of[fork_step]: []}
    for step in line[line.index(fork_step) + 1 :]:
        turn = turn_of[step]
        if turn not in steps_by_turn and len(steps_by_turn) > extra_turns:
            break
        if step.gap_before:
            raise TraceError(
                f"The inputs after step {fork_step.sequence_id} are not known. {step.gap}"
            )
        steps_by_turn.setdefault(turn, []).append(step)
    return steps_by_turn


def _live_inputs(agent: Agent, turn: Turn, steps: list[Step]) -> dict[str, Any]:
    """Return copies of the turn's inputs that any current action takes.

    An input that is not known exactly is left out, unless one of `steps` took it.
    """
    recorded = inputs_of_turn(turn)
    needed_names = {name for step in steps for name in step.inputs or ()}
    blocking_gap = recorded.keys_gap
    inputs = {}
    for name, value in recorded.values.items():
        gap = value.first_gap(agent.classes)
        if gap is None:
            inputs[name] = value.live(agent.classes)
        elif name in needed_names:
            blocking_gap = gap
    if turn.span is None:  # Only the turn's own span says where the call was told to halt.
        blocking_gap = Gap(GapKind.HALT_UNKNOWN)
    if steps and blocking_gap is not None:
        raise TraceError(
            f"The turn of {steps[0]} cannot be fed to a fork. {describe_gap(blocking_gap)}"
        )
    accepted_names = set().union(*map(agent.input_names, agent.actions))
    accepted = {name: value for name, value in inputs.items() if name in accepted_names}
    return own_copy(accepted, stored=True)


def _select_actions(agent: Agent, selectors: Collection[str]) -> set[str]:
    """Return the current actions that `selectors` give by name or by tag. Others are ignored."""
    return {
        name
        for name, action in agent.actions.items()
        if name in selectors or any(f"@tag:{tag}" in selectors for tag in action.tags)
    }
