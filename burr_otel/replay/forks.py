"""Implements `fork`, which continues a recorded app from one of its steps, with the current code.

The fork is a new app that starts from the checkpoint of that step. It finishes the step's turn (one
call of the app, such as `run`), and can then be fed the inputs of later recorded turns. Unlike a
replay, it runs live: it calls external functions, saves checkpoints and records spans.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from burr_core import Application, ApplicationBuilder, State
from burr_core.errors import StepLimitError
from burr_otel import OTelHook, names
from burr_otel.history.apps import App, Step
from burr_otel.history.snapshots import step_at
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.coroutines import run_coroutine
from burr_otel.replay.overrides import validate_overrides
from burr_otel.replay.privacy import UNKNOWN_RULES_WARNING, Privacy
from burr_otel.replay.recorded_turns import TurnToFeed, turns_to_feed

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
    halt_before: Iterable[str] = (),
    turns: int = 0,
    max_steps: int = DEFAULT_MAX_STEPS,
    hooks: Iterable[Any] | None = None,
) -> Fork:
    """Fork `app` after step `at`, set `values`, finish that turn, and feed it `turns` more.

    This runs live code, external functions included. If it raises `TraceError`, nothing has run.

    Args:
        agent: The agent, in any form that `replay` takes.
        app: The recorded app.
        at: The sequence id of the last step that the fork shares with `app`.
        new_id: The app id of the fork.
        store: The store that has the app's checkpoints, and gets the fork's.
        values: New values for keys of the state.
        halt_before: The fork stops for good before any of these actions.
        turns: How many more recorded turns to run.
        max_steps: The most steps for one turn, since other values may lead into a loop.
        hooks: The fork's hooks, by default an `OTelHook`. Any `OTelHook` also hides what the app's
            own hook hid.

    Raises:
        TraceError: A key, an action or the step is unknown, the new id is taken, the inputs of
            a turn are not known exactly, or nothing would run.
    """
    loaded_agent = agent if isinstance(agent, Agent) else Agent(agent)
    step = step_at(app, at)
    if not loaded_agent.host.can_fork:
        raise TraceError("fork runs graphs of burr_core. On Apache Burr, use initialize_from().")
    if not new_id.strip():
        raise TraceError("The fork's id is empty.")
    final_halts = loaded_agent.graph.select_action_names(halt_before)
    if store.peek(app.partition_key, new_id) is not None:
        raise TraceError(f"The database has an app {new_id!r} already. Give the fork another id.")
    overrides = validate_overrides(loaded_agent, _load_state(store, step), values or {})
    recorded_turns = turns_to_feed(loaded_agent, app, step, turns)

    given_hooks = [] if hooks is None else list(hooks)
    tracing_hooks = [hook for hook in given_hooks if isinstance(hook, OTelHook)]
    privacy = Privacy([*loaded_agent.hooks, *tracing_hooks], app, store, step)
    builder = _builder_from_checkpoint(loaded_agent, store, step, overrides)
    builder.with_identifiers(new_id, app.partition_key or None).with_hooks(*given_hooks)
    if hooks is None or tracing_hooks:
        # If an app has several `OTelHook`s, the first one traces and obeys the rules of them all.
        privacy_hook = OTelHook(recorded_turns[0].recorded[names.WORKFLOW])
        privacy_hook.settings = privacy.settings_for_any_values
        builder.with_hooks(privacy_hook)
    live_app = builder.build()

    result = Fork(new_id, app.partition_key, step, live_app.state)
    if len(recorded_turns) <= turns:
        result.notes.append(f"{app.app_id} has only {len(recorded_turns) - 1} more turns.")
    runner = _TurnRunner(loaded_agent, live_app, final_halts, max_steps)
    runner.run_turns(recorded_turns, step, result)
    if live_app.sequence_id == at and result.error is None:
        reason = result.notes[-1] if result.notes else f"Step {at} ends its turn. Pass --turns 1."
        raise TraceError(f"Nothing would run, so no fork was made. {reason}")
    if hooks is None and not privacy.are_rules_known:
        result.notes.append(UNKNOWN_RULES_WARNING)
    result.state = live_app.state
    next_action = None if result.error else live_app.get_next_action()
    result.next_action = next_action.name if next_action else None
    return result


def _load_state(store: Store, step: Step) -> State[Any]:
    row = store.load(step.app.partition_key, step.app.app_id, step.sequence_id)
    if row is None or step.app.is_superseded(step):
        raise TraceError(f"The database has no checkpoint of {step}.")
    return row["state"]


def _builder_from_checkpoint(
    agent: Agent, store: Store, step: Step, overrides: dict[str, Any]
) -> ApplicationBuilder[Any]:
    """Return a builder of the agent's graph that starts from the checkpoint of `step`."""
    builder = ApplicationBuilder[Any]().with_graph(agent.graph).with_contract(agent.contract)
    builder.with_state_persister(store)
    builder.initialize_from(
        store,
        resume_at_next_action=True,
        default_state={},
        default_entrypoint=agent.graph.actions[0].name,  # It is required, but never used here.
        fork_from_app_id=step.app.app_id,
        fork_from_partition_key=step.app.partition_key or None,
        fork_from_sequence_id=step.sequence_id,
        override_state_values=overrides,
    )
    if agent.typing_system:
        return builder.with_typing(agent.typing_system)
    return builder


class _TurnRunner:
    """Feeds recorded turns to a live app. All of a fork's actions run within `_call_app`."""

    def __init__(
        self, agent: Agent, live_app: Application[Any], final_halts: set[str], max_steps: int
    ) -> None:
        self._app = live_app
        self._final_halts = final_halts
        self._max_steps = max_steps
        self._has_async_action = any(action.is_async() for action in agent.actions.values())

    def run_turns(self, turns: list[TurnToFeed], fork_step: Step, result: Fork) -> None:
        """Run `turns`, of which the first has `fork_step`, and note their outcome in `result`."""
        for turn in turns:
            is_already_over = turn is turns[0] and self._ends_after(turn, fork_step)
            if not is_already_over:
                reason_to_stop = self._reason_to_stop(turn)
                if reason_to_stop is not None:
                    result.notes.append(reason_to_stop)
                    return
                result.error = self._run_turn(turn)
                if isinstance(result.error, StepLimitError):
                    result.notes.append("To allow more steps per turn, pass --max-steps.")
            result.until = turn.steps[-1] if turn.steps else fork_step
            # If the recorded turn failed too, its caller went on, and so does the fork.
            if result.error is not None and not turn.has_failed:
                return

    def _ends_after(self, turn: TurnToFeed, fork_step: Step) -> bool:
        """Return whether the recorded call would return right after the step that is forked."""
        next_action = self._app.get_next_action()
        if next_action is None or next_action.name in turn.halt_before:
            return True
        if fork_step.status != "completed":
            return False
        return (turn.is_single_step and not turn.steps) or fork_step.action in turn.halt_after

    def _reason_to_stop(self, turn: TurnToFeed) -> str | None:
        """Return why the app cannot start `turn`, or None if it can."""
        next_action = self._app.get_next_action()
        if next_action is None:
            return "The fork has no next action, so it takes no more turns."
        if next_action.name in self._final_halts:
            return f"The fork stopped before {next_action.name}."
        required_inputs, _ = next_action.optional_and_required_inputs
        # The app itself supplies an input with `__` in its name, such as `__context`.
        missing = sorted(name for name in required_inputs - turn.inputs.keys() if "__" not in name)
        if missing:
            return (
                f"The fork stopped before {next_action.name}, which needs {', '.join(missing)}. "
                f"The recorded turn has {', '.join(turn.inputs) or 'no input'}."
            )
        return None

    def _run_turn(self, turn: TurnToFeed) -> Exception | None:
        """Run one turn, and return the error that it raises, if any."""
        try:
            with _without_unused_input_warnings():
                self._call_app(turn)
        except Exception as error:
            return error
        return None

    def _call_app(self, turn: TurnToFeed) -> None:
        is_async = self._has_async_action or turn.is_async
        if turn.is_single_step:
            if is_async:
                run_coroutine(self._app.astep(inputs=turn.inputs))
            else:
                self._app.step(inputs=turn.inputs)
            return
        options: dict[str, Any] = {
            "inputs": turn.inputs,
            "halt_before": sorted(self._final_halts | turn.halt_before),
            "halt_after": sorted(turn.halt_after),
            "max_steps": self._max_steps,
        }
        if is_async:
            run_coroutine(self._app.arun(**options))
        else:
            self._app.run(**options)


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
