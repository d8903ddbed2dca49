"""Finds the place in a recorded app at which a fork starts, and builds the fork's app there."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from burr_core import Application, ApplicationBuilder, State
from burr_core.application import StartingHistory
from burr_core.lifecycle.internal import LifecycleAdapterSet
from burr_core.persistence import PersisterHook
from burr_core.state import SEQUENCE_ID
from burr_core.state.copies import own_copy
from burr_core.types import Lineage, ParentPointer
from burr_otel.history.apps import App, Step
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.snapshots import step_at
from burr_otel.history.step_states import StateReader
from burr_otel.history.unknown_values import UnknownValue
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.upgrades import upgraded_state


class StartingPoint(NamedTuple):
    """The place between two recorded steps at which a fork starts."""

    step: Step
    """The step that the user named. The fork starts in its turn."""
    is_before: bool
    """True if the fork starts with `step`, and False if it starts after it."""
    checkpoint: Step | None
    """The step whose checkpoint is loaded. The app's first step has none before it."""
    first_state: RecordedValues | None = None
    """The app's first state, if there is no checkpoint."""


def find_starting_point(
    app: App, sequence_id: int, is_before: bool, states: StateReader
) -> StartingPoint:
    """Return the point before or after one of the app's steps.

    Raises:
        TraceError: The step, or the one before it, is missing from the traces or the database.
    """
    step = step_at(app, sequence_id)
    checkpoint: Step | None = step
    if is_before:
        earliest = step
        while earliest.previous is not None and earliest.previous.status == "unsaved":
            earliest = earliest.previous
        if earliest.gap_before:
            raise TraceError(f"The state before {step} is not known. {earliest.gap}")
        checkpoint = earliest.previous
    if checkpoint is None:
        [step_states] = states.around_steps(step.app, lambda candidate: candidate is step)
        return StartingPoint(step, is_before, None, step_states.before)
    owner = checkpoint.app
    assert states.store is not None
    row = states.store.peek(owner.partition_key, owner.app_id, checkpoint.sequence_id)
    is_saved = row is not None and row["sequence_id"] == checkpoint.sequence_id
    if not is_saved or owner.is_superseded(checkpoint):
        raise TraceError(f"The database has no checkpoint of {checkpoint}.")
    return StartingPoint(step, is_before, checkpoint)


class ForkParts(NamedTuple):
    """What the app of a fork is built from, besides the agent and the starting point."""

    app_id: str
    partition_key: str | None
    entrypoint: str
    store: Any
    hooks: list[Any]
    overridden_keys: Collection[str]
    """The keys that the user sets afterwards, whose recorded values need not be known."""


def build_app(agent: Agent, start: StartingPoint, parts: ForkParts) -> Application[Any]:
    """Return the fork's app. This runs the user's `migrate`, so call it under the guard.

    Raises:
        TraceError: The first state is not known exactly.
        BurrError: The checkpoint does not fit today's code.
    """
    if start.checkpoint is not None:
        return _from_checkpoint(agent, start.checkpoint, parts)
    assert start.first_state is not None
    return _from_first_state(agent, start.step, start.first_state, parts)


def _from_checkpoint(agent: Agent, step: Step, parts: ForkParts) -> Application[Any]:
    builder = ApplicationBuilder[Any]().with_graph(agent.graph).with_contract(agent.contract)
    builder.with_identifiers(parts.app_id, parts.partition_key).with_hooks(*parts.hooks)
    builder.with_state_persister(parts.store)
    builder.initialize_from(
        parts.store,
        resume_at_next_action=True,
        default_state=agent.upgrade.defaults,
        default_entrypoint=parts.entrypoint,
        fork_from_app_id=step.app.app_id,
        fork_from_partition_key=step.app.partition_key or None,
        fork_from_sequence_id=step.sequence_id,
        renamed=agent.upgrade.renamed,
        fill_defaults=True,
        migrate=agent.upgrade.migrate,
    )
    if agent.typing_system:
        builder.with_typing(agent.typing_system)
    return builder.build()


def _from_first_state(
    agent: Agent, step: Step, recorded: RecordedValues, parts: ForkParts
) -> Application[Any]:
    """Return an app that starts afresh, and that is a fork of the app of `step` all the same."""
    if recorded.keys_gap:
        raise TraceError(f"The first state is not known. {describe_gap(recorded.keys_gap)}")
    state, gaps = first_state(agent, recorded, step.sequence_id)
    for key, gap in gaps.items():
        if key not in parts.overridden_keys:
            raise TraceError(
                f"No checkpoint has the first state, so give {key!r} with --set. "
                + describe_gap(gap)
            )
    parent = ParentPointer(step.app.app_id, step.app.partition_key or None, None)
    return Application(
        agent.graph,
        state.update(**dict.fromkeys(gaps)),
        parts.partition_key,
        parts.app_id,
        parts.entrypoint,
        adapter_set=LifecycleAdapterSet(*parts.hooks, PersisterHook(parts.store)),
        state_persister=parts.store,
        contract=agent.contract,
        history=StartingHistory(Lineage(step.app.root, parent)),
    )


def first_state(
    agent: Agent, recorded: RecordedValues, sequence_id: int
) -> tuple[State[Any], dict[str, Gap]]:
    """Return the state before an app's first step, and the gap of each key that is not known.

    Such a key has an `UnknownValue`. A key that only the builder's own first state has is added.
    This runs the user's `migrate`, so call it under the guard.
    """
    values: dict[str, Any] = {}
    gaps = {}
    for key, value in upgraded_state(agent, recorded).values.items():
        if gap := value.first_gap(agent.classes):
            gaps[key] = gap
        else:
            values[key] = value.live(agent.classes)
    for key, default in agent.first_values.items():
        values.setdefault(key, default)
    values = own_copy(values, stored=True) | {key: UnknownValue(gap) for key, gap in gaps.items()}
    if sequence_id:
        values[SEQUENCE_ID] = sequence_id - 1
    return agent.make_state(values), gaps
