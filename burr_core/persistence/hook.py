"""The lifecycle hooks that save a checkpoint to a persister after each step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from burr_core.action import Action
from burr_core.lifecycle import PostRunStepHook, PostRunStepHookAsync
from burr_core.lifecycle.checkpoint_metadata import CheckpointMetadata
from burr_core.lifecycle.events import frozen_values_of
from burr_core.persistence.base import AsyncBaseStateSaver, BaseStateSaver
from burr_core.state import State
from burr_core.types import Attempt, Lineage, ParentPointer

_Save = TypeVar("_Save", bound=Callable[..., Any])

_SAVES_THAT_TAKE_FROZEN_VALUES: set[Any] = set()


def takes_frozen_values(save: _Save) -> _Save:
    """Mark a built-in `save` method, so that the hooks pass it `frozen` and `app_storage`.

    A method that overrides or wraps it does not get them. Such a method may pass on another
    state than it was given, and the frozen values would then not be those of the state to store.
    """
    _SAVES_THAT_TAKE_FROZEN_VALUES.add(save)
    return save


def accepts_frozen_values(persister: Any) -> bool:
    """Return whether the `save` method of `persister` is marked with `takes_frozen_values`."""
    return getattr(persister.save, "__func__", None) in _SAVES_THAT_TAKE_FROZEN_VALUES


def _save_arguments(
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
    """Convert the arguments of `post_run_step` to the positional arguments of a store's `save`.

    The saved copy of the state gains a reserved key with the app's lineage, the step's annotations
    and any retry that is due. Keeping those in the state lets any persister store them.
    """
    if first_attempt is None:
        first_attempt = sequence_id
    metadata = CheckpointMetadata(
        lineage or Lineage(app_id), annotations or {}, first_attempt, next_attempt
    )
    state_to_save = state.update(**metadata.as_state_entry(app_id, sequence_id))
    status = "completed" if exception is None else "failed"
    return partition_key, app_id, sequence_id, action.name, state_to_save, status


def _takes_any_keyword(save: Any) -> bool:
    """Return whether a store's `save` method has `**kwargs`, as the base class declares."""
    code = getattr(inspect.unwrap(save), "__code__", None)
    return code is not None and bool(code.co_flags & inspect.CO_VARKEYWORDS)


class _PersisterHookBase:
    """The part that the sync and async hooks share: remembering each app's last checkpoint.

    The next save passes that checkpoint to the store as `follows`, so that the store can refuse
    the save if the app has been deleted in the meantime. One hook may serve several apps, so the
    checkpoint is kept in `app_storage`, a dict that each app passes to its hooks.
    """

    persister: Any
    _loaded_checkpoint: ParentPointer | None = None
    """The checkpoint in this store that the app was loaded from. The builder sets it."""

    def _save_keywords(self, step_details: Mapping[str, Any]) -> dict[str, Any]:
        """Return the keywords for `save` that are known, and that the store accepts."""
        app_storage = step_details.get("app_storage", {})
        keywords: dict[str, Any] = {}
        if "state" in step_details and accepts_frozen_values(self.persister):
            frozen = frozen_values_of(step_details["state"], step_details.get("step_storage", {}))
            keywords = {"frozen": frozen, "app_storage": app_storage}
        follows = app_storage.get(self, self._loaded_checkpoint)
        if follows is not None and (keywords or _takes_any_keyword(self.persister.save)):
            keywords["follows"] = follows
        return keywords

    def _remember_save(
        self, save_arguments: tuple[Any, ...], step_details: Mapping[str, Any]
    ) -> None:
        partition_key, app_id, sequence_id = save_arguments[:3]
        app_storage = step_details.get("app_storage", {})
        app_storage[self] = ParentPointer(app_id, partition_key, sequence_id)


class PersisterHook(_PersisterHookBase, PostRunStepHook):
    """A hook that saves a checkpoint after each step. `with_state_persister` adds it for you.

    The hook sets `commits`, so it runs before other hooks, and the step is undone if it raises.

    Args:
        persister: The store to save to.
    """

    commits = True
    _leaves_state_alone = True

    def __init__(self, persister: BaseStateSaver) -> None:
        self.persister = persister

    def post_run_step(self, *args: Any, **details: Any) -> None:
        """Save the checkpoint of the step that has just ended."""
        save_arguments = _save_arguments(*args, **details)
        self.persister.save(*save_arguments, **self._save_keywords(details))
        self._remember_save(save_arguments, details)


class PersisterHookAsync(_PersisterHookBase, PostRunStepHookAsync):
    """A hook that does the work of `PersisterHook` for an async store.

    Args:
        persister: The async store to save to.
    """

    commits = True
    _leaves_state_alone = True

    def __init__(self, persister: AsyncBaseStateSaver) -> None:
        self.persister = persister

    async def post_run_step(self, *args: Any, **details: Any) -> None:
        """Save the checkpoint of the step that has just ended."""
        save_arguments = _save_arguments(*args, **details)
        await self.persister.save(*save_arguments, **self._save_keywords(details))
        self._remember_save(save_arguments, details)
