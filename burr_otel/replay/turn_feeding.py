"""Makes a recorded call of an app again, adapted to the agent's current graph."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Collection, Iterator
from typing import Any

from burr_core import Application
from burr_core.state.copies import own_copy
from burr_otel.history.gaps import Gap
from burr_otel.replay.agent import Agent
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.recorded_turns import RecordedTurn

_MAX_EXTRA_STEPS = 100


def gap_in_inputs(agent: Agent, turn: RecordedTurn) -> Gap | None:
    """Return why the inputs of `turn` are not known exactly, or None if they are."""
    gaps = (value.first_gap(agent.classes) for value in turn.inputs.values.values())
    return turn.inputs.keys_gap or next(filter(None, gaps), None)


def entrypoint_for(agent: Agent, turns: Collection[RecordedTurn]) -> str:
    """Return the action at which those of `turns` begin that do not go on from a pause.

    Raises:
        TraceError: The graph no longer has that action.
    """
    for turn in turns:
        if turn.restarts_at is not None:
            entrypoint = agent.entrypoint or agent.current_name(turn.restarts_at)
            agent.require_action(entrypoint)
            return entrypoint
    return str(agent.graph.actions[0].name)  # An app needs one, though no turn will use it.


def current_halts(agent: Agent, turn: RecordedTurn) -> tuple[set[str], set[str]]:
    """Return the current actions before and after which `turn` halts."""
    before, after = (
        _select_actions(agent, turn.halt_before),
        _select_actions(agent, turn.halt_after),
    )
    if turn.method.endswith("stream_result"):  # It does not halt before what it is to stream.
        before -= after
    return before, after


def _select_actions(agent: Agent, selectors: Collection[str]) -> set[str]:
    """Return the current actions that `selectors` give by name or by tag. Others are ignored."""
    selectors = [agent.current_name(selector) for selector in selectors]
    return {
        name
        for name, action in agent.actions.items()
        if name in selectors or any(f"@tag:{tag}" in selectors for tag in action.tags)
    }


def feed_turn(
    agent: Agent,
    app: Application[Any],
    turn: RecordedTurn,
    final_halts: set[str],
    max_steps: int | None,
) -> None:
    """Call `app` as the recorded caller did, and raise what the call raises.

    Args:
        agent: The current code.
        app: The app to call.
        turn: The recorded call.
        final_halts: More actions before which to halt.
        max_steps: The most steps for the turn. By default it is the limit that the recorded turn
            met, or else `_MAX_EXTRA_STEPS` more than the recorded turn took.
    """
    accepted_names = set().union(*map(agent.input_names, agent.actions))
    live_inputs = {
        name: value.live(agent.classes)
        for name, value in turn.inputs.values.items()
        if name in accepted_names
    }
    options: dict[str, Any] = {"inputs": own_copy(live_inputs, stored=True)}
    has_async_action = any(action.is_async() for action in agent.actions.values())
    is_async = has_async_action or turn.method.startswith("a")
    step_count = turn.steps if turn.ended_by == "caller" else None
    if step_count == 0:
        return
    if max_steps is None:
        max_steps = turn.steps + _MAX_EXTRA_STEPS
        if turn.ended_by == "max_steps" and turn.steps:
            max_steps = turn.steps

    with _without_unused_input_warnings():
        if turn.is_single_step and is_async:
            run_coroutine(app.astep(**options))
            return
        if turn.is_single_step:
            app.step(**options)
            return
        halt_before, halt_after = current_halts(agent, turn)
        options["halt_before"] = sorted(final_halts | halt_before)
        options["halt_after"] = sorted(halt_after)
        options["max_steps"] = max_steps
        if step_count is None and is_async:
            run_coroutine(app.arun(**options))
        elif step_count is None:
            app.run(**options)
        elif is_async:
            run_coroutine(_run_some_steps_async(app, step_count, options))
        else:
            with contextlib.closing(app.iterate(**options)) as steps:
                list(itertools.islice(steps, step_count))


async def _run_some_steps_async(app: Application[Any], count: int, options: dict[str, Any]) -> None:
    async with contextlib.aclosing(app.aiterate(**options)) as steps:
        for _ in range(count):
            await anext(steps, None)


@contextlib.contextmanager
def _without_unused_input_warnings() -> Iterator[None]:
    """Drop the warning about unused inputs, which a turn that starts halfway may well cause."""

    def keeps(record: logging.LogRecord) -> bool:
        return not hasattr(record, "is_about_unused_inputs")

    logger = logging.getLogger("burr_core")
    logger.addFilter(keeps)
    try:
        yield
    finally:
        logger.removeFilter(keeps)
