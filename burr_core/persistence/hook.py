"""The hook that saves a checkpoint after each step."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from burr_core.action import Action
from burr_core.lifecycle import PostRunStepHook, PostRunStepHookAsync
from burr_core.lifecycle.stamp import Stamp
from burr_core.persistence.base import AsyncBaseStateSaver, BaseStateSaver
from burr_core.state import State
from burr_core.types import Attempt, Lineage, ParentPointer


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


def _takes_any_keyword(save: Any) -> bool:
    """Return whether a store's `save` method has `**kwargs`, as the base class declares."""
    code = getattr(inspect.unwrap(save), "__code__", None)
    return code is not None and bool(code.co_flags & inspect.CO_VARKEYWORDS)


class _Saving:
    """Remembers each app's last row, so that the store can tell when the app has been deleted."""

    persister: Any
    _starts_from: ParentPointer | None = None
    """The row in this store that the builder loaded the app from."""

    def _keywords(self, details: Mapping[str, Any]) -> dict[str, Any]:
        follows = details.get("app_storage", {}).get(self, self._starts_from)
        if follows is None or not _takes_any_keyword(self.persister.save):
            return {}
        return {"follows": follows}

    def _note_saved(self, row: tuple[Any, ...], details: Mapping[str, Any]) -> None:
        partition_key, app_id, sequence_id = row[:3]
        details.get("app_storage", {})[self] = ParentPointer(app_id, partition_key, sequence_id)


class PersisterHook(_Saving, PostRunStepHook):
    """Saves each step to a store. `with_state_persister` adds it."""

    commits = True

    def __init__(self, persister: BaseStateSaver) -> None:
        self.persister = persister

    def post_run_step(self, *args: Any, **details: Any) -> None:
        row = _row(*args, **details)
        self.persister.save(*row, **self._keywords(details))
        self._note_saved(row, details)


class PersisterHookAsync(_Saving, PostRunStepHookAsync):
    """`PersisterHook` for an async store."""

    commits = True

    def __init__(self, persister: AsyncBaseStateSaver) -> None:
        self.persister = persister

    async def post_run_step(self, *args: Any, **details: Any) -> None:
        row = _row(*args, **details)
        await self.persister.save(*row, **self._keywords(details))
        self._note_saved(row, details)
