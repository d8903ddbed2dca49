"""Makes a recorded call of an app again, adapted to the agent's current graph."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Collection, Generator
from typing import Any

from burr_core import Application
from burr_core.state.copies import own_copy
from burr_otel.history.gaps import Gap
from burr_otel.replay.agent import Agent
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.recorded_turns import RecordedTurn

_MAX_EXTRA_STEPS = 100
_MAX_EXTRA_STEPS_IF_LEFT_EARLY = 5


def gap_in_inputs(agent: Agent, turn: RecordedTurn) -> Gap | None:
    """Return why the inputs of `turn` are not known exactly, or None if they are."""
    gaps = (value.first_gap(agent.classes) for value in turn.inputs.values.values())
    return turn.inputs.keys_gap or next(filter(None, gaps), None)


def entrypoint_for(agent: Agent, turn: RecordedTurn, turns: Collection[RecordedTurn]) -> str | None:
    """Return the action at which `turn` begins, or None if it goes on from a pause.

    That is the builder's entrypoint, since today's code may have put a new action first. But an app
    may have several. So it is the recorded action if another of `turns` began at the builder's, or
    if the builder's needs an input that the turn lacks.
    """
    if turn.restarts_at is None:
        return None
    recorded, entrypoint = agent.current_name(turn.restarts_at), agent.entrypoint
    if entrypoint not in agent.actions or recorded not in agent.actions:
        return entrypoint or recorded
    others = {agent.current_name(other.restarts_at) for other in turns if other.restarts_at}
    if entrypoint in others or missing_inputs(agent.actions[entrypoint], turn):
        return recorded
    return entrypoint


def missing_inputs(action: Any, turn: RecordedTurn) -> list[str]:
    """Return the names of the inputs that `action` requires and `turn` lacks."""
    required_inputs, _ = action.optional_and_required_inputs
    # The app itself supplies an input with `__` in its name, such as `__context`.
    return sorted(name for name in required_inputs - turn.inputs.values.keys() if "__" not in name)


def missing_action(agent: Agent, turns: Collection[RecordedTurn]) -> tuple[int, str] | None:
    """Return the number of a turn that began or paused at an action which is gone, and a message.

    Without the action at which it paused, a turn could run on and on, and pay for every step.
    """
    for turn in turns:
        pause = agent.current_name(turn.pause.action) if turn.pause else None
        for name, place in ((entrypoint_for(agent, turn, turns), "began"), (pause, "paused")):
            if name and name not in agent.actions:
                return turn.number, (
                    f"has no action {name!r}, at which turn {turn.number} {place}. "
                    "If it has a new name, give that in the builder's `renamed`."
                )
    return None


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
    if turn.ended_by == "caller" and not turn.steps:
        return
    if max_steps is None:
        max_steps = turn.steps + _MAX_EXTRA_STEPS
        if turn.ended_by == "max_steps" and turn.steps:
            max_steps = turn.steps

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
    # A stream that fails may still commit a state, but only if its caller streams it.
    is_streamed = "stream" in turn.method and is_async == turn.method.startswith("a")
    if is_streamed and turn.method.endswith("stream_result") and not halt_after:
        is_streamed = False
    if turn.ended_by == "caller":
        is_last = _last_step_finder(agent, turn)
        if is_async:
            run_coroutine(_iterate_async(app.aiterate(**options), is_last))
        else:
            _iterate(app.iterate(**options), is_last)
    elif is_streamed and is_async:
        run_coroutine(_stream_async(app, turn.method, options))
    elif is_streamed:
        _stream(app, turn.method, options)
    elif is_async:
        run_coroutine(app.arun(**options))
    else:
        app.run(**options)


def _last_step_finder(agent: Agent, turn: RecordedTurn) -> Callable[[str], bool]:
    """Return a function that takes each completed action, and says if the caller left after it."""
    last_action = agent.current_name(turn.last_action or "")
    completed = Counter[str]()

    def is_last(action_name: str) -> bool:
        completed[action_name] += 1
        if last_action not in agent.actions:
            return completed.total() >= turn.steps
        # The current code may never get to that action, and a killed turn's halts are not known.
        has_gone_too_far = completed.total() >= turn.steps + _MAX_EXTRA_STEPS_IF_LEFT_EARLY
        return has_gone_too_far or completed[last_action] >= turn.last_action_runs

    return is_last


def _iterate(steps: Generator[Any, None, Any], is_last: Callable[[str], bool]) -> None:
    with contextlib.closing(steps):
        for action, _, _ in steps:
            if is_last(action.name):
                return


async def _iterate_async(steps: AsyncGenerator[Any, None], is_last: Callable[[str], bool]) -> None:
    async with contextlib.aclosing(steps):
        async for action, _, _ in steps:
            if is_last(action.name):
                return


def _stream(app: Application[Any], method: str, options: dict[str, Any]) -> None:
    if method == "stream_result":
        app.stream_result(**options)[1].get()
        return
    with contextlib.closing(app.stream_iterate(**options)) as streams:
        for _, stream in streams:
            stream.get()


async def _stream_async(app: Application[Any], method: str, options: dict[str, Any]) -> None:
    if method == "astream_result":
        _, stream = await app.astream_result(**options)
        await stream.get()
        return
    async with contextlib.aclosing(app.astream_iterate(**options)) as streams:
        async for _, stream in streams:
            await stream.get()
