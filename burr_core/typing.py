"""The interfaces that give a state and its actions the user's own types.

A `TypingSystem` types the whole state, and an `ActionSchema` types one action.
`burr_core.integrations.pydantic` implements both for pydantic models.
"""

import abc
from typing import Generic, TypeVar

from burr_core.state import DictBasedTypingSystem, TypingSystem

__all__ = ["ActionSchema", "DictBasedTypingSystem", "TypingSystem"]

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")
ResultT = TypeVar("ResultT")


class ActionSchema(abc.ABC, Generic[InputT, OutputT, ResultT]):
    """The types of one action's input state, output state and result."""

    @abc.abstractmethod
    def state_input_type(self) -> type[InputT]:
        """Return the type of the state that the action takes."""

    @abc.abstractmethod
    def state_output_type(self) -> type[OutputT]:
        """Return the type of the state that the action returns."""

    @abc.abstractmethod
    def intermediate_result_type(self) -> type[ResultT]:
        """Return the type that the action's result must have."""
