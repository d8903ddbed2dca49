"""How a state, and an action's view of it, map to the user's own types."""

import abc
from typing import Generic, TypeVar

from burr_core.state import DictBasedTypingSystem, TypingSystem

__all__ = ["ActionSchema", "DictBasedTypingSystem", "TypingSystem"]

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")
ResultT = TypeVar("ResultT")


class ActionSchema(abc.ABC, Generic[InputT, OutputT, ResultT]):
    """The types that one action takes and gives."""

    @abc.abstractmethod
    def state_input_type(self) -> type[InputT]:
        """The type of the state that it takes."""

    @abc.abstractmethod
    def state_output_type(self) -> type[OutputT]:
        """The type of the state that it gives."""

    @abc.abstractmethod
    def intermediate_result_type(self) -> type[ResultT]:
        """The type that its result must have."""
