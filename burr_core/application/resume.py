"""Loads the state that an application starts with when it is built with `initialize_from`.

There are four cases. An app without a checkpoint starts from its default state. An app with one
resumes after its newest step, or retries that step if it failed. A new fork starts from a
checkpoint of another app.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from burr_core.application.app import StartingHistory
from burr_core.application.upgrade import Upgrade
from burr_core.errors import ResumeError
from burr_core.graph import Graph
from burr_core.lifecycle.checkpoint_metadata import CHECKPOINT_METADATA_KEY, CheckpointMetadata
from burr_core.serde.field_types import postponing_checks
from burr_core.state import PRIOR_STEP, SEQUENCE_ID, State, TypingSystem
from burr_core.state.copies import own_copy
from burr_core.types import Lineage, Origin, ParentPointer

if TYPE_CHECKING:
    from burr_core.persistence.base import Loader, PersistedStateData


StartingPoint = tuple[dict[str, Any], StartingHistory]
"""The values of an application's first state, and the history that it starts with."""


def _describe(pointer: ParentPointer) -> str:
    step = "" if pointer.sequence_id is None else f" at sequence id {pointer.sequence_id}"
    return f"app {pointer.app_id!r}{step} in partition {pointer.partition_key!r}"


async def _load_checkpoint(loader: Loader, pointer: ParentPointer) -> PersistedStateData | None:
    """Load a checkpoint from a sync or async store. With no sequence id, load the newest."""
    loaded: Any = loader.load(pointer.partition_key, pointer.app_id, pointer.sequence_id)
    if loader.is_async():
        loaded = await loaded
    checkpoint: PersistedStateData | None = loaded
    if checkpoint is not None and not isinstance(checkpoint["state"], State):
        raise ResumeError(
            f"{type(loader).__name__}.load() returned no State for {_describe(pointer)}. "
            'The "state" entry of its result must be a State.'
        )
    return checkpoint


@dataclass
class ResumeOptions:
    """The arguments of `ApplicationBuilder.initialize_from`, kept until the app is built."""

    loader: Loader
    resume_at_next_action: bool
    default_state: Mapping[str, Any]
    fork_from: ParentPointer | None
    overrides: Mapping[str, Any]
    upgrade: Upgrade

    async def load_start(
        self, this_app: ParentPointer, graph: Graph, saver: Any, typing: TypingSystem[Any] | None
    ) -> StartingPoint:
        """Return the application's first state and the history that it starts with.

        Args:
            this_app: The identifiers of the application that is being built.
            graph: The application's graph.
            saver: The store or the hook that the application saves to, or None.
            typing: The application's typing system, if it has one.

        Raises:
            ValueError: The `renamed` or `migrate` argument is invalid.
            ResumeError: The requested checkpoint is missing, or the app cannot continue from it.
        """
        self.upgrade.validate(graph)
        # A stored value may no longer fit its field's type. That is checked only after `migrate`
        # has had the chance to fix it.
        with postponing_checks():
            values, history = await self._resume_or_fork(this_app, graph, saver, typing)
        return values, history._replace(upgrade_id=self.upgrade.checksum())

    async def _resume_or_fork(
        self, this_app: ParentPointer, graph: Graph, saver: Any, typing: TypingSystem[Any] | None
    ) -> StartingPoint:
        restore = partial(self._restore, graph, typing)
        if self.fork_from is not None:
            return await self._fork(this_app, self.fork_from, saver, restore)
        newest = ParentPointer(this_app.app_id, this_app.partition_key, None)
        checkpoint = await _load_checkpoint(self.loader, newest)
        if checkpoint is None:
            values = own_copy(self.default_state, records=True, stored=saver is not None)
            return values, StartingHistory(Lineage(this_app.app_id))
        if this_app.sequence_id not in (None, checkpoint["sequence_id"]):
            raise ResumeError(
                f"Cannot resume {_describe(this_app)}: its newest step is "
                f"{checkpoint['sequence_id']}. To continue from an earlier step, fork the app: use "
                "a new app id, and pass fork_from_app_id and fork_from_sequence_id to "
                "initialize_from()."
            )
        return restore(checkpoint, this_app, self.overrides)

    async def _fork(
        self,
        this_app: ParentPointer,
        source: ParentPointer,
        saver: Any,
        restore: Callable[..., StartingPoint],
    ) -> StartingPoint:
        """Start a fork from `source`, or resume the fork if it has already saved a step."""
        if source.app_id == this_app.app_id:
            raise ResumeError(
                f"App {this_app.app_id!r} cannot fork from itself. Give the fork a new app id."
            )
        fork_store = saver if hasattr(saver, "load") else self.loader
        newest = ParentPointer(this_app.app_id, this_app.partition_key, None)
        checkpoint = await _load_checkpoint(fork_store, newest)
        if checkpoint is not None:
            metadata = CheckpointMetadata.read(
                checkpoint["state"], this_app.app_id, checkpoint["sequence_id"]
            )
            parent = metadata.lineage.parent
            if parent is None or not _is_requested_parent(parent, source):
                raise ResumeError(
                    f"Cannot fork {_describe(source)} into app {this_app.app_id!r}, which already "
                    "has a history of its own. Give the fork a new app id."
                )
            # The overrides were applied when the fork began, so they are not applied again.
            return restore(checkpoint, this_app, {})
        checkpoint = await _load_checkpoint(self.loader, source)
        if checkpoint is None:
            raise ResumeError(
                f"Cannot fork: there is no checkpoint of {_describe(source)}. Check "
                "fork_from_app_id, fork_from_sequence_id and fork_from_partition_key."
            )
        return restore(checkpoint, source, self.overrides, is_new_fork=True)

    def _restore(
        self,
        graph: Graph,
        typing: TypingSystem[Any] | None,
        checkpoint: PersistedStateData,
        owner: ParentPointer,
        overrides: Mapping[str, Any],
        is_new_fork: bool = False,
    ) -> StartingPoint:
        """Turn `checkpoint`, which the app `owner` saved, into this app's starting point."""
        sequence_id = checkpoint["sequence_id"]
        last_action = self.upgrade.current_name(checkpoint["position"])
        pointer = ParentPointer(owner.app_id, owner.partition_key, sequence_id)
        metadata = CheckpointMetadata.read(checkpoint["state"], owner.app_id, sequence_id)
        loaded_state = checkpoint["state"].wipe(delete=[CHECKPOINT_METADATA_KEY])

        resumes = self.resume_at_next_action
        resumes_a_failure = resumes and checkpoint["status"] != "completed"
        if resumes and all(action.name != last_action for action in graph.actions):
            raise ResumeError(
                f"Cannot continue from {_describe(pointer)}: it stopped at action {last_action!r}, "
                "which the graph does not have. To say which action has replaced it, pass "
                f"renamed={{{last_action!r}: ...}} to initialize_from()."
            )
        values = self.upgrade.upgrade_state(loaded_state, overrides, typing)
        values[SEQUENCE_ID] = sequence_id
        if resumes and not resumes_a_failure:
            values[PRIOR_STEP] = last_action
        else:
            # With no prior step, the engine starts at the failed action or at the entrypoint.
            values.pop(PRIOR_STEP, None)

        failed_action = first_attempt = next_attempt = None
        if resumes_a_failure:
            failed_action, first_attempt = last_action, metadata.first_attempt
            if metadata.next_attempt is not None:
                next_attempt = self.upgrade.upgrade_attempt(metadata.next_attempt)

        if is_new_fork:
            lineage = metadata.lineage._replace(parent=pointer, spawned_by=None)
            origin = Origin("fork", pointer, metadata.annotations, loaded_state)
            return values, StartingHistory(
                lineage, origin, failed_action, next_attempt=next_attempt
            )
        falls_back = next_attempt is not None and next_attempt.action != last_action
        if resumes_a_failure and not falls_back:
            origin = Origin("retry", pointer, metadata.annotations, loaded_state)
        else:
            origin = Origin("resume", pointer, metadata.annotations, loaded_state)
        return values, StartingHistory(
            metadata.lineage, origin, failed_action, first_attempt, next_attempt=next_attempt
        )


def _is_requested_parent(parent: ParentPointer, requested: ParentPointer) -> bool:
    """Return whether a fork's stored `parent` is the step that the `fork_from_` arguments name."""
    return (
        parent.app_id == requested.app_id
        and (parent.partition_key or "") == (requested.partition_key or "")
        and requested.sequence_id in (None, parent.sequence_id)
    )
