"""Forks an app with other values, and runs it live through the recorded turns."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from burr_core import ApplicationBuilder, State
from burr_core.errors import StepLimitError
from burr_core.state import is_reserved
from burr_core.state.copies import own_copy
from burr_otel import OTelHook, names
from burr_otel.analysis.suggestions import nearest
from burr_otel.history.apps import App, Step, Turn
from burr_otel.history.gap_messages import describe
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.patches import texts
from burr_otel.history.recordings import inputs_of_turn
from burr_otel.history.snapshots import step_at
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent, finish
from burr_otel.replay.privacy import RULES_NOT_KNOWN, Privacy

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

DEFAULT_MAX_STEPS = 100


@dataclass(repr=False)
class Fork:
    """A fork that has run. Its steps are in the store, and in its spans."""

    app_id: str
    partition_key: str
    until: Step
    """The original's last step in the stretch that the fork ran."""
    state: State[Any]
    next_action: str | None = None
    error: Exception | None = None
    """What its last turn raised."""
    notes: list[str] = field(default_factory=list)
    """Why it ran less than was asked for, or why its spans hide more than usual."""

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
    """Fork after step `at`, set the values, finish that turn, and feed it `turns` more.

    This runs live code, external functions included. Nothing runs if anything is refused.

    Args:
        agent: As for `replay`.
        store: It has the app's checkpoints, and gets the fork's.
        halt_before: The fork stops for good before any of these.
        max_steps: The most for one turn, since other values may lead into a loop.
        hooks: By default an `OTelHook`. Any such hook hides what the app's own hook hid.

    Raises:
        TraceError: A key, an action or the step is unknown, the new id is taken, the inputs of
            a turn are not known exactly, or nothing would run.
    """
    today, step = agent if isinstance(agent, Agent) else Agent(agent), step_at(app, at)
    if today.is_apache:
        raise TraceError("fork runs graphs of burr_core. On Apache Burr, use initialize_from().")
    if not new_id.strip():
        raise TraceError("The fork's id is empty.")
    stops = today.graph.select_action_names(halt_before)
    if store.peek(app.partition_key, new_id) is not None:
        raise TraceError(f"The database has an app {new_id!r} already. Give the fork another id.")
    row = store.load(step.app.partition_key, step.app.app_id, at)
    if row is None or step.app.is_superseded(step):
        raise TraceError(f"The database has no checkpoint of {step}.")
    overrides = _typed(today, row["state"], values or {})
    stretch = _stretch(app, step, turns)
    inputs = [_inputs(today, turn, steps) for turn, steps in stretch]
    builder = ApplicationBuilder[Any]().with_graph(today.graph).with_contract(today.contract)
    builder.with_identifiers(new_id, app.partition_key or None).with_state_persister(store)
    given_hooks = [] if hooks is None else list(hooks)
    tracing = [hook for hook in given_hooks if isinstance(hook, OTelHook)]
    privacy = Privacy([*today.hooks, *tracing], app, store, step)
    builder.with_hooks(*given_hooks)
    if hooks is None or tracing:  # Of several such hooks, the first traces and obeys them all.
        hook = OTelHook(stretch[0][0][names.WORKFLOW])
        hook.settings = privacy.for_any_values
        builder.with_hooks(hook)
    source = step.app.app_id, step.app.partition_key or None, at
    builder.initialize_from(store, True, {}, today.graph.actions[0].name, *source, overrides)
    live = (builder.with_typing(today.typing) if today.typing else builder).build()

    done = Fork(new_id, app.partition_key, step, live.state)
    if len(stretch) <= turns:
        done.notes.append(f"{app.app_id} has only {len(stretch) - 1} more turns.")
    for number, ((turn, steps), given) in enumerate(zip(stretch, inputs, strict=True)):
        if number or not _is_over(today, turn, step, steps, live.get_next_action()):
            if (why := _obstacle(live.get_next_action(), given, stops)) is not None:
                done.notes.append(why)
                break
            _run_turn(today, live, turn, given, stops, max_steps, done)
        done.until = steps[-1] if steps else step
        if done.error is not None and (turn[names.STOP_REASON] != "error" or number == turns):
            break
    if live.sequence_id == at and done.error is None:
        why = done.notes[-1] if done.notes else f"Step {at} ends its turn. Pass --turns 1."
        raise TraceError(f"Nothing would run, so no fork was made. {why}")
    if hooks is None and not privacy.are_rules_known:
        done.notes.append(RULES_NOT_KNOWN)
    done.state = live.state
    upcoming = None if done.error else live.get_next_action()
    done.next_action = upcoming.name if upcoming else None
    return done


def _typed(agent: Agent, state: State[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """JSON becomes what the typed state has there, or the kind of model that it replaces."""
    keys = [key for key in state if not is_reserved(key)]
    for key in values.keys() - keys:
        raise TraceError(f"The state has no key {key!r}.{nearest(key, keys, cutoff=0)}")
    found = dict(values)
    try:
        for key, value in values.items():
            if hasattr(type(state[key]), "model_validate") and type(value) is dict:
                found[key] = type(state[key]).model_validate(value)
        if values and hasattr(agent.typing and agent.typing.state_type(), "model_fields"):
            data = agent.state(state.get_all() | found).data
            found = {key: getattr(data, key, value) for key, value in found.items()}
    except ValueError as error:
        raise TraceError(f"The state's type refuses that: {_validation_text(error)}") from None
    return found


def _validation_text(error: Any) -> str:
    """Return an error in one line, without the value that pydantic quotes, which may be secret."""
    if not callable(getattr(error, "errors", None)):
        return " ".join(str(error).split())
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"])) or error.title
        problems.append(f"{place}: {problem['msg']}")
    return " ".join("; ".join(problems).split())


def _stretch(app: App, step: Step, turns: int) -> list[tuple[Turn, list[Step]]]:
    """The step's turn and those after it, each with its steps that come after this one."""
    line, found = app.line(), dict[Turn, list[Step]]()
    turn_of = {
        s: turn for owner in {s.app for s in line} for turn in owner.turns for s in turn.steps
    }
    for later in line[line.index(step) :]:
        if turn_of[later] not in found and len(found) > turns:
            break
        if later.gap_before and later is not step:
            raise TraceError(f"The inputs after step {step.sequence_id} are not known. {later.gap}")
        found.setdefault(turn_of[later], []).extend([] if later is step else [later])
    return list(found.items())


def _inputs(agent: Agent, turn: Turn, steps: list[Step]) -> dict[str, Any]:
    """One that is not known is left out if only steps before the fork took it."""
    known, values = inputs_of_turn(turn), {}
    needed = {name for step in steps for name in step.inputs or ()}
    blocking_gap = known.lacks_keys if steps else None
    for key, value in known.values.items():
        if (gap := value.first_gap(agent.classes)) is None:
            values[key] = value.live(agent.classes)
        elif key in needed:
            blocking_gap = gap
    if turn.span is None and steps:
        blocking_gap = Gap(GapKind.HALT_UNKNOWN)
    if blocking_gap is not None:
        raise TraceError(
            f"The turn of {steps[0]} cannot be fed to a fork. {describe(blocking_gap)}"
        )
    taken = set().union(
        *(n for a in agent.actions.values() for n in a.optional_and_required_inputs)
    )
    return own_copy({key: value for key, value in values.items() if key in taken}, stored=True)


def _halts(agent: Agent, turn: Turn, attribute: str) -> set[str]:
    """Those that today's graph still has."""
    halts = texts(turn[attribute])
    return {
        name
        for name, action in agent.actions.items()
        if name in halts or any(f"@tag:{tag}" in halts for tag in action.tags)
    }


def _is_over(agent: Agent, turn: Turn, step: Step, rest: list[Step], upcoming: Any) -> bool:
    """Whether the recorded call would end right after the step that is forked."""
    if upcoming is None or upcoming.name in _halts(agent, turn, names.HALT_BEFORE):
        return True
    is_one_step = turn[names.METHOD] in ("step", "astep") and not rest
    halts_after = step.action in _halts(agent, turn, names.HALT_AFTER)
    return step.status == "completed" and (is_one_step or halts_after)


def _obstacle(upcoming: Any, inputs: dict[str, Any], stops: set[str]) -> str | None:
    if upcoming is None:
        return "The fork has no next action, so it takes no more turns."
    if upcoming.name in stops:
        return f"The fork stopped before {upcoming.name}."
    required = upcoming.optional_and_required_inputs[0]
    if lacking := sorted(name for name in required - inputs.keys() if "__" not in name):
        return (
            f"The fork stopped before {upcoming.name}, which needs {', '.join(lacking)}. The "
            f"recorded turn has {', '.join(inputs) or 'no input'}."
        )
    return None


def _run_turn(
    agent: Agent,
    live: Any,
    turn: Turn,
    inputs: dict[str, Any],
    stops: set[str],
    max_steps: int,
    done: Fork,
) -> None:
    is_async = any(action.is_async() for action in agent.actions.values())
    is_async |= str(turn[names.METHOD]).startswith("a")
    options: dict[str, Any] = {"inputs": inputs}
    if (method := "step" if turn[names.METHOD] in ("step", "astep") else "run") == "run":
        options["halt_before"] = sorted(stops | _halts(agent, turn, names.HALT_BEFORE))
        options["halt_after"] = sorted(_halts(agent, turn, names.HALT_AFTER))
        options["max_steps"] = max_steps
    done.error = None
    (log := logging.getLogger("burr_core")).addFilter(_is_news)
    try:
        called = getattr(live, "a" * is_async + method)(**options)
        if is_async:
            finish(called)
    except StepLimitError as error:
        done.error = error
        done.notes.append("--max-steps raises the limit of a turn.")
    except Exception as error:
        done.error = error
    finally:
        log.removeFilter(_is_news)


def _is_news(record: logging.LogRecord) -> bool:
    """A turn that is taken up halfway leaves the inputs of its first steps unused."""
    return not hasattr(record, "is_about_unused_inputs")
