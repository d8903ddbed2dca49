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

from burr_core import State
from burr_otel import OTelHook, names
from burr_otel.history.apps import App, Step
from burr_otel.history.step_states import StateReader
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallOptions
from burr_otel.replay.conversations import ConversationRunner
from burr_otel.replay.fork_store import ForkStore
from burr_otel.replay.privacy import UNKNOWN_RULES_WARNING, Privacy
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.replay.starting_points import ForkParts, build_app, find_starting_point
from burr_otel.shown_values import settings_hiding_copies

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

DEFAULT_MAX_STEPS = 100


@dataclass(repr=False)
class Fork:
    """A fork that has run. Its steps are in the store, and in its spans."""

    app_id: str
    partition_key: str
    until: Step
    """The original's last step in the turns that the fork ran."""
    state: State[Any]
    next_action: str | None = None
    error: Exception | None = None
    """The error that the fork's last turn raised."""
    notes: list[str] = field(default_factory=list)
    """Why the fork ran less than was asked for, or why its spans hide more than usual."""
    stopped: str | None = None
    """The call without an answer or the side effect that stopped the fork, and how to go on."""
    answered_calls: int = 0
    """How many external calls got a recorded or a given answer, and were not made."""
    live_calls: int = 0
    """How many external calls were made for real. With `live="all"` they are not counted."""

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
    max_steps: int = DEFAULT_MAX_STEPS,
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
        max_steps: The most steps for one turn, since other values may lead into a loop.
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
    if not loaded_agent.host.can_fork:
        raise TraceError("fork runs graphs of burr_core. On Apache Burr, use initialize_from().")
    if not new_id.strip():
        raise TraceError("The fork's id is empty.")
    final_halts = loaded_agent.graph.select_action_names(halt_before)
    if store.peek(app.partition_key, new_id) is not None:
        raise TraceError(f"The database has an app {new_id!r} already. Give the fork another id.")
    states = StateReader(store)
    start = find_starting_point(app, at, before, states)
    recorded = RecordedConversation(loaded_agent, app, start, turns, states)
    recorded_turns = recorded.turns
    options = CallOptions(live, answers or {}, guard, recorded.calls)

    fork_hooks = [] if hooks is None else list(hooks)
    tracing_hooks = [hook for hook in fork_hooks if isinstance(hook, OTelHook)]
    privacy = Privacy([*loaded_agent.hooks, *tracing_hooks], app, store, start.step)
    settings = privacy.settings_for_any_values
    if hooks is None or tracing_hooks:
        # If an app has several `OTelHook`s, the first one traces and obeys the rules of them all.
        privacy_hook = OTelHook(recorded_turns[0].recorded[names.WORKFLOW])
        privacy_hook.settings = settings
        privacy_hook._hides_new_values = not privacy.are_rules_known
        fork_hooks.append(privacy_hook)
    get_settings = privacy.settings_for_step(
        recorded.last_state, loaded_agent.classes, secrets=states.secrets
    )
    runner = ConversationRunner(
        loaded_agent, options, recorded.calls, final_halts, max_steps, get_settings
    )
    entrypoints = (turn.restarts_at for turn in recorded_turns if turn.restarts_at)
    parts = ForkParts(
        new_id,
        app.partition_key or None,
        next(entrypoints, loaded_agent.graph.actions[0].name),  # Only a restart uses it.
        ForkStore(store, new_id, runner.check_running),
        [runner, *fork_hooks],
        overridden_keys=set(values or ()),
    )
    build = functools.partial(build_app, loaded_agent, start, parts)
    outcome = runner.run(start, build, values or {}, recorded_turns)

    notes = outcome.notes
    if len(recorded_turns) <= turns:
        notes.insert(0, f"{app.app_id} has only {len(recorded_turns) - 1} more turns.")
    if not (outcome.has_run_a_step or outcome.error or outcome.stopped):
        reason = notes[-1] if notes else f"Step {at} ends its turn. Pass --turns 1."
        raise TraceError(f"Nothing would run, so no fork was made. {reason}")
    if hooks is None and not privacy.are_rules_known:
        notes.append(UNKNOWN_RULES_WARNING)
    stopped = outcome.stopped
    if stopped is not None:  # A file may be named after a secret.
        stopped = settings_hiding_copies(settings, outcome.state).redactor.scrub(stopped)
    return Fork(
        new_id,
        app.partition_key,
        outcome.until,
        outcome.state,
        outcome.next_action,
        outcome.error,
        notes,
        stopped,
        answered_calls=runner.calls.counts["answered"],
        live_calls=runner.calls.counts["live"],
    )
