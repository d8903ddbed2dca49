"""`UndoPoint`, which keeps the state from before a step in case the step fails or is not saved."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from burr_core.serde.attributes import attributes_of, with_attributes
from burr_core.serde.codec import Shape
from burr_core.serde.registered import codec_for
from burr_core.state import State
from burr_core.state.copies import copy_for_undo, own_copy
from burr_core.state.frozen import FrozenValues, is_unedited, thaw


class UndoPoint:
    """A state as it is now, whatever an action goes on to edit in place.

    Args:
        state: The state to keep.
        frozen: Frozen copies of all its values that need one. Without them it is copied here.
    """

    def __init__(self, state: State[Any], frozen: FrozenValues | None) -> None:
        self._state, self._frozen = state, frozen
        if frozen is None:
            self._state = state._with_values(copy_for_undo(state._values))
        self._restored_by_id: dict[int, tuple[Any, Any]] = {}

    @cached_property
    def state(self) -> State[Any]:
        """The state to go on from. It shares nothing mutable with what the action had."""
        if self._frozen is None:
            return self._state
        values = self._state._values
        restored = {key: self._restore(one, values[key]) for key, one in self._frozen.items()}
        return self._state._with_values(values | own_copy(restored, stored=True))

    def _restore(self, frozen: Any, live: Any) -> Any:
        """Return a value like `frozen`, which is made of the parts of `live` that are unedited.

        Frozen values do not record that two places share an object. The live value still does, so
        following it keeps such an object shared.
        """
        if is_unedited(frozen, live):
            return live
        if id(live) in self._restored_by_id:
            first_frozen, restored = self._restored_by_id[id(live)]
            if is_unedited(first_frozen, frozen):
                return restored
        cls: Any = type(frozen)
        if cls is not type(live):
            return thaw(frozen)
        if cls is list or cls is tuple:
            restored = cls([*map(self._restore, frozen, live), *thaw(frozen[len(live) :])])
        elif cls is dict:
            restored = self._restore_dict(frozen, live)
        elif codec_for(frozen.__class__).shape is Shape.RECORD:
            attributes = self._restore_dict(attributes_of(frozen), attributes_of(live))
            restored = with_attributes(cls, attributes)
        else:
            restored = thaw(frozen)
        self._restored_by_id[id(live)] = frozen, restored
        return restored

    def _restore_dict(self, frozen: dict[Any, Any], live: dict[Any, Any]) -> dict[Any, Any]:
        return {key: self._restore(item, live.get(key)) for key, item in frozen.items()}
