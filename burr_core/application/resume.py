"""Decides what `initialize_from` starts from: nothing, a resume, a retry or a fork."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from burr_core.application.app import Background
from burr_core.application.upgrade import Upgrade
from burr_core.errors import ResumeError
from burr_core.graph import Graph
from burr_core.lifecycle.stamp import STAMP_KEY, Stamp
from burr_core.serde.field_types import postponing_checks
from burr_core.state import PRIOR_STEP, SEQUENCE_ID, State, TypingSystem
from burr_core.state.copying import own_copy
from burr_core.types import Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from burr_core.persistence.base import Loader, PersistedStateData


Start = tuple[dict[str, Any], Background]


def _describe(pointer: ParentPointer) -> str:
    step = "" if pointer.sequence_id is None else f" at sequence id {pointer.sequence_id}"
    return f"app {pointer.app_id!r}{step} in partition {pointer.partition_key!r}"


async def _load(loader: Loader, wanted: ParentPointer) -> PersistedStateData | None:
    row: Any = loader.load(wanted.partition_key, wanted.app_id, wanted.sequence_id)
    found: PersistedStateData | None = await row if loader.is_async() else row
    if found is not None and not isinstance(found["state"], State):
        raise ResumeError(f"{type(loader).__name__}.load() gave no State for {_describe(wanted)}.")
    return found


@dataclass
class Resume:
    """The arguments of `initialize_from`."""

    loader: Loader
    at_next_action: bool
    default_state: Mapping[str, Any]
    fork_from: ParentPointer | None
    overrides: Mapping[str, Any]
    upgrade: Upgrade

    async def start(
        self, own: ParentPointer, graph: Graph, saver: Any, typing: TypingSystem[Any] | None
    ) -> Start:
        """The first state, and where it came from."""
        self.upgrade.check(graph)
        with postponing_checks():
            values, background = await self._start(own, graph, saver, typing)
        return values, background._replace(upgrade_id=self.upgrade.identity())

    async def _start(
        self, own: ParentPointer, graph: Graph, saver: Any, typing: TypingSystem[Any] | None
    ) -> Start:
        restore = partial(self._restore, graph, typing)
        if self.fork_from is not None:
            return await self._fork(own, self.fork_from, saver, restore)
        row = await _load(self.loader, ParentPointer(own.app_id, own.partition_key, None))
        if row is None:
            return own_copy(self.default_state, records=True, stored=saver is not None), Background(
                Lineage(own.app_id)
            )
        if own.sequence_id not in (None, row["sequence_id"]):
            raise ResumeError(
                f"Cannot resume {_describe(own)}: its newest step is {row['sequence_id']}. To go "
                "on from an earlier step, fork: take a new app id and pass fork_from_app_id and "
                "fork_from_sequence_id to initialize_from()."
            )
        return restore(row, own, self.overrides)

    async def _fork(
        self, own: ParentPointer, source: ParentPointer, saver: Any, restore: Callable[..., Start]
    ) -> Start:
        if source.app_id == own.app_id:
            raise ResumeError(f"App {own.app_id!r} cannot fork from itself. Give it a new app id.")
        own_store = saver if hasattr(saver, "load") else self.loader
        row = await _load(own_store, ParentPointer(own.app_id, own.partition_key, None))
        if row is not None:
            parent = Stamp.read(row["state"], own.app_id, row["sequence_id"]).lineage.parent
            if parent is None or not _matches(parent, source):
                raise ResumeError(
                    f"Cannot fork {_describe(source)} into app {own.app_id!r}, which already has "
                    "a history of its own. Give the fork a new app id."
                )
            return restore(row, own, {})  # its rows already hold the overrides
        row = await _load(self.loader, source)
        if row is None:
            raise ResumeError(
                f"Cannot fork: there is no checkpoint of {_describe(source)}. Check "
                "fork_from_app_id, fork_from_sequence_id and fork_from_partition_key."
            )
        return restore(row, source, self.overrides, is_fork=True)

    def _restore(
        self,
        graph: Graph,
        typing: TypingSystem[Any] | None,
        row: PersistedStateData,
        source: ParentPointer,
        overrides: Mapping[str, Any],
        is_fork: bool = False,
    ) -> Start:
        sequence_id, position = row["sequence_id"], self.upgrade.action_name(row["position"])
        pointer = ParentPointer(source.app_id, source.partition_key, sequence_id)
        stamp = Stamp.read(row["state"], source.app_id, sequence_id)
        loaded = row["state"].wipe(delete=[STAMP_KEY])

        retries = self.at_next_action and row["status"] != "completed"
        if self.at_next_action and all(action.name != position for action in graph.actions):
            raise ResumeError(
                f"Cannot go on from {_describe(pointer)}: it stopped at action {position!r}, which "
                "the graph does not have. Say which action has taken its place: pass "
                f"renamed={{{position!r}: ...}} to initialize_from()."
            )
        values = self.upgrade.values(loaded, overrides, typing) | {SEQUENCE_ID: sequence_id}
        if self.at_next_action and not retries:
            values[PRIOR_STEP] = position
        else:
            values.pop(PRIOR_STEP, None)

        retry = position if retries else None
        due = self.upgrade.attempt(stamp.next_attempt) if retries and stamp.next_attempt else None
        if is_fork:
            lineage = stamp.lineage._replace(parent=pointer, spawned_by=None)
            origin = Origin("fork", pointer, stamp.annotations, loaded)
            return values, Background(lineage, origin, retry, next_attempt=due)
        repeats = retries and (due is None or due.action == position)
        origin = Origin("retry" if repeats else "resume", pointer, stamp.annotations, loaded)
        first_attempt = stamp.first_attempt if retries else None
        return values, Background(stamp.lineage, origin, retry, first_attempt, next_attempt=due)


def _matches(parent: ParentPointer, asked: ParentPointer) -> bool:
    return (
        parent.app_id == asked.app_id
        and (parent.partition_key or "") == (asked.partition_key or "")
        and asked.sequence_id in (None, parent.sequence_id)
    )
