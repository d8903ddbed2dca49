"""The hook that saves a checkpoint after each step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_core.action import Action
from burr_core.lifecycle import PostRunStepHook, PostRunStepHookAsync
from burr_core.lifecycle.stamp import Stamp
from burr_core.persistence.base import AsyncBaseStateSaver, BaseStateSaver
from burr_core.state import State
from burr_core.types import Attempt, Lineage


def _row(
    app_id: str,
    partition_key: str | None,
    sequence_id: int,
    state: State[Any],
    action: Action,
    result: Any,
    exception: BaseException | None,
    *,
    lineage: Lineage | None = None,
    annotations: Mapping[str, str] | None = None,
    first_attempt: int | None = None,
    next_attempt: Attempt | None = None,
    **future_kwargs: Any,
) -> tuple[Any, ...]:
    attempt = sequence_id if first_attempt is None else first_attempt
    stamp = Stamp(lineage or Lineage(app_id), annotations or {}, attempt, next_attempt)
    stamped = state.update(**stamp.stored(app_id, sequence_id))
    status = "completed" if exception is None else "failed"
    return partition_key, app_id, sequence_id, action.name, stamped, status


class PersisterHook(PostRunStepHook):
    """Saves each step to a store. `with_state_persister` adds it."""

    commits = True

    def __init__(self, persister: BaseStateSaver) -> None:
        self.persister = persister

    def post_run_step(self, *args: Any, **details: Any) -> None:
        self.persister.save(*_row(*args, **details))


class PersisterHookAsync(PostRunStepHookAsync):
    """`PersisterHook` for an async store."""

    commits = True

    def __init__(self, persister: AsyncBaseStateSaver) -> None:
        self.persister = persister

    async def post_run_step(self, *args: Any, **details: Any) -> None:
        await self.persister.save(*_row(*args, **details))
