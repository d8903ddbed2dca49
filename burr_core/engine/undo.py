"""`UndoPoint`, which keeps the state from before a step in case the step fails or is not saved."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from burr_core.state import State
from burr_core.state.copies import copy_for_undo, own_copy
from burr_core.state.frozen import FrozenValues, freeze


class UndoPoint:
    """A state as it is now, whatever an action goes on to edit in place.

    Args:
        state: The state to keep.
        frozen: Frozen copies of its values. Only the values without one are copied here.
    """

    def __init__(self, state: State[Any], frozen: FrozenValues) -> None:
        self._live_state, self._frozen = state, frozen
        values = state._values
        self._copies = copy_for_undo({key: values[key] for key in values if key not in frozen})

    @cached_property
    def state(self) -> State[Any]:
        """The state to go on from. It shares nothing mutable with what the action had."""
        values = self._live_state._values
        # Frozen values do not record that two keys share an object. So a value that the action
        # left alone is copied from the live state, which keeps that.
        refrozen = freeze({key: values[key] for key in self._frozen}, self._frozen)
        originals = {
            key: values[key] if refrozen.get(key) is frozen else frozen
            for key, frozen in self._frozen.items()
        }
        restored = own_copy(originals, stored=True)
        return self._live_state._with_values(values | restored | self._copies)
