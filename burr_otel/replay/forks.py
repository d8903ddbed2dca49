"""Implements `fork`, which continues a recorded app from one of its steps, with the current code.

The fork is a new app. It finishes the step's turn (one call of the app, such as `run`), and can
then be fed the inputs of later recorded turns. `conversations.py` runs it. Unlike a replay, a fork
asks the model what the record lacks, saves checkpoints and records spans.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from burr_core import Application, State
from burr_core.errors import StepLimitError
from burr_otel import OTelHook, names
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.step_states import StateReader
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallOptions
from burr_otel.replay.conversations import ConversationRunner
from burr_otel.replay.fork_store import ForkStore
from burr_otel.replay.privacy import UNKNOWN_RULES_WARNING, Privacy
from burr_otel.replay.recorded_turns import RecordedTurn
from burr_otel.replay.starting_points import (
    ForkParts,
    StartingPoint,
    build_app,
    find_starting_point,
)
from burr_otel.replay.turn_feeding import current_halts, entrypoint_for, gap_in_inputs
from burr_otel.replay.turn_reader import TurnReader
from burr_otel.shown_values import settings_hiding_copies

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


@dataclass(repr=False)
class Fork:
    """A fork that has run. Its steps are in the store, and in its spans."""

    app_id: str
    partition_key: str
    until: Step
    """The original's last step in the turns that the fork ran."""
    state: State[Any]
    next_action: str | None = None
    error: BaseException | None = None
    """The error that the fork's last turn raised."""
    notes: list[str] = field(default_factory=list)
    """Why the fork did less than was asked for, or why its spans hide more than usual."""
    stopped: str | None = None
    """The call without an answer or the side effect that stopped the fork, and how to go on."""
    answered_calls: int = 0
    """How many external calls got a recorded or a given answer, and were not made."""
    live_calls: int = 0
    """How many external calls were made for real. With `live="all"` they are not counted."""
    live_targets: dict[str, int] = field(default_factory=dict)
    """How many of the live calls went to `a model`, to each marked function and to each host."""

    def __repr__(self) -> str:
        return f"<Fork {self.app_id!r}, next {self.next_action!r}>"


def fork(
    agent: Any,
    app: App,
    at: int,
    new_id: str,
    store: Store,
    values: Mapping[str, Any] | None = None,
    *,
    before: bool = False,
    halt_before: Iterable[str] = (),
    turns: int = 0,
    max_steps: int | None = None,
    hooks: Iterable[Any] | None = None,
    live: str | Iterable[str] = (),
    answers: Mapping[str, Any] | None = None,
    guard: bool = True,
) -> Fork:
    """Fork `app` after step `at`, set `values`, finish that turn, and feed it `turns` more.

    An external call gets its answer from the record of the same turn. A model call that the record
    lacks is made for real. Any other call without an answer, and any other side effect, stops the
    fork, whose `stopped` then says why. If this raises `TraceError`, no action has run.

    Args:
        agent: The agent, in any form that `replay` takes.
        app: The recorded app.
        at: The sequence id of the last step that the fork shares with `app`.
        new_id: The app id of the fork.
        store: The store that has the app's checkpoints, and gets the fork's.
        values: New values for keys of the state.
        before: If True, the fork starts before step `at`, which may be the app's first.
        halt_before: The fork stops for good before any of these actions.
        turns: How many more recorded turns to run.
        max_steps: The most steps for one turn, since other values may lead into a loop. By default
            it is the limit that the recorded turn met, or else 100 more than that turn took.
        hooks: The fork's hooks, by default an `OTelHook`. Any `OTelHook` also hides what the app's
            own hook hid.
        live: What to call for real, and never answer from the record: marked functions, hosts,
            `models`, or `all`, which also lifts the guard.
        answers: What marked functions return when the record has no answer, by name.
        guard: If False, side effects outside external functions really happen.

    Raises:
        TraceError: A key, an action, a name in `live` or `answers`, or the step is unknown, the new
            id is taken, the inputs of a turn are not known exactly, or nothing would run.
    """
    loaded_agent = agent if isinstance(agent, Agent) else Agent(agent)
    if not loaded_agent.host.can_feed_turns:
        raise TraceError("fork runs graphs of burr_core. On Apache Burr, use initialize_from().")
    if not new_id.strip():
        raise TraceError("The fork's id is empty.")
    final_halts = loaded_agent.graph.select_action_names(halt_before)
    if store.peek(app.partition_key, new_id) is not None:
        raise TraceError(f"The database has an app {new_id!r} already. Give the fork another id.")
    states = StateReader(store)
    start = find_starting_point(app, at, before, states)
    recorded = _read_turns(loaded_agent, app, start, turns, states)
    options = CallOptions(live, answers or {}, guard, recorded.all_calls)

    fork_hooks = [] if hooks is None else list(hooks)
    tracing_hooks = [hook for hook in fork_hooks if isinstance(hook, OTelHook)]
    privacy = Privacy([*loaded_agent.hooks, *tracing_hooks], app, store, start.step)
    settings = privacy.settings_for_any_values
    if hooks is None or tracing_hooks:
        # If an app has several `OTelHook`s, the first one traces and obeys the rules of them all.
        privacy_hook = OTelHook(app.last_turn[names.WORKFLOW])
        privacy_hook.settings = settings
        privacy_hook._hides_new_values = not privacy.are_rules_known
        fork_hooks.append(privacy_hook)
    get_settings = privacy.settings_for_step(
        recorded.turns[-1].state, loaded_agent.classes, secrets=states.secrets
    )
    runner = ConversationRunner(
        loaded_agent,
        options,
        recorded.all_calls,
        get_settings,
        is_dry_run=False,
        final_halts=final_halts,
        max_steps=max_steps,
    )
    parts = ForkParts(
        new_id,
        app.partition_key or None,
        loaded_agent.graph.actions[0].name,  # A turn that needs an entrypoint sets its own.
        ForkStore(store, new_id, runner.check_running),
        [runner, *fork_hooks],
        overridden_keys=set(values or ()),
    )
    build = functools.partial(build_app, loaded_agent, start, parts)
    is_over = functools.partial(_is_turn_over, loaded_agent, start, recorded.turns[0])
    outcome = runner.run(build, values or {}, recorded.turns, is_over)

    notes = []
    turn_count = len({turn.number for turn in recorded.turns})
    if turn_count <= turns:
        notes.append(f"{app.app_id} has only {turn_count - 1} more turns.")
    fed_turns = recorded.turns[: outcome.last_turn + 1]
    input_names = {name for turn in fed_turns if turn.steps for name in turn.inputs.values}
    for key in sorted(input_names.intersection(values or ())):
        notes.append(f"--set changed the state's {key!r}, but not the recorded input of that name.")
    if isinstance(outcome.error, StepLimitError):
        notes.append("To allow more steps per turn, pass --max-steps.")
    if outcome.obstacle is not None:
        notes.append(f"The fork {outcome.obstacle}")
    for reason in describe_gaps(runner.records.gaps):
        notes.append(f"A recorded answer was used, though it may not fit. {reason}")
    if not (outcome.has_run_a_step or outcome.error or outcome.stopped):
        reason = notes[-1] if notes else f"Step {at} ends its turn. Pass --turns 1."
        raise TraceError(f"Nothing would run, so no fork was made. {reason}")
    if not (outcome.stopped or outcome.error):
        for name in sorted(set(answers or ()) - runner.calls.used_answers):
            notes.append(
                f"The --answer for {name}() was not used. It applies only to a call that the "
                "recording has no answer for, and the fork made no such call."
            )
    if hooks is None and not privacy.are_rules_known:
        notes.append(UNKNOWN_RULES_WARNING)
    stopped = None
    if outcome.stopped is not None:
        place = f" in {outcome.stopped.step}" if outcome.stopped.step else ""
        # A file may be named after a secret.
        redactor = settings_hiding_copies(settings, outcome.state).redactor
        stopped = redactor.scrub(f"The fork stopped{place}. {outcome.stopped.reason}")
    return Fork(
        new_id,
        app.partition_key,
        recorded.last_steps[outcome.last_turn],
        outcome.state,
        outcome.next_action,
        outcome.error,
        notes,
        stopped,
        answered_calls=runner.calls.counts["answered"],
        live_calls=runner.calls.counts["live"],
        live_targets=dict(runner.calls.live_targets),
    )


def _read_turns(
    agent: Agent, app: App, start: StartingPoint, extra_turns: int, states: StateReader
) -> TurnReader:
    """Read the turns that a fork is fed, or raise `TraceError` if their inputs are not known."""
    try:
        recorded = TurnReader(app, states, agent.classes, start, extra_turns)
    except CannotRebuildError as lost:
        after = f"after step {start.step.sequence_id}"
        raise TraceError(f"The inputs {after} are not known. {lost}") from None
    for turn in recorded.turns:
        if entrypoint := entrypoint_for(agent, turn, recorded.turns):
            agent.require_action(entrypoint)
        if gap := gap_in_inputs(agent, turn):
            raise TraceError(f"Turn {turn.number} cannot be fed to a fork. {describe_gap(gap)}")
    return recorded


def _is_turn_over(
    agent: Agent, start: StartingPoint, turn: RecordedTurn, app: Application[Any]
) -> bool:
    """Return whether the recorded call would return at the starting point, with no more steps."""
    if start.is_before:
        return False
    halt_before, halt_after = current_halts(agent, turn)
    next_action = app.get_next_action()
    if next_action is None or next_action.name in halt_before:
        return True
    if start.step.status != "completed":
        return False
    is_halt = agent.current_name(start.step.action) in halt_after
    return is_halt or (turn.is_single_step and not turn.steps)
