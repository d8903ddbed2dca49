"""The immutable state of an application."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

from burr_core import serde
from burr_core.state.copying import own_copy
from burr_core.state.deltas import (
    AppendFields,
    DeleteField,
    ExtendFields,
    IncrementFields,
    StateDelta,
)

PRIOR_STEP = "__PRIOR_STEP"
SEQUENCE_ID = "__SEQUENCE_ID"

DataT = TypeVar("DataT")


def is_reserved(key: object) -> bool:
    """Keys that start with two underscores belong to the runtime."""
    return isinstance(key, str) and key[:2] == "__"


class State(Mapping[str, Any], Generic[DataT]):
    """A read-only mapping. Every operation returns a new state that shares unchanged values.

    Keys that start with two underscores belong to the runtime.
    """

    def __init__(
        self,
        initial_values: Mapping[str, Any] | None = None,
        typing_system: TypingSystem[DataT] | None = None,
    ) -> None:
        self._values = {} if initial_values is None else dict(initial_values)
        self._typing: TypingSystem[Any] = _UNTYPED if typing_system is None else typing_system

    def _holding(self, values: dict[str, Any]) -> State[DataT]:
        """A state like this one that takes `values` as its own, uncopied."""
        state: State[DataT] = object.__new__(State)
        state._values = values
        state._typing = self._typing
        return state

    def _after(self, operation: StateDelta) -> State[DataT]:
        values = self._values.copy()
        operation.validate(values)
        operation.apply_mutate(values)
        return self._holding(values)

    @property
    def typing_system(self) -> TypingSystem[DataT]:
        """What turns this state into `data`."""
        return self._typing

    def with_typing_system(self, typing_system: TypingSystem[Any]) -> State[Any]:
        """The same values, with `data` as that typing system builds it."""
        return State(self._values, typing_system)

    @cached_property
    def data(self) -> DataT:
        """The state as the typing system's type: a dict, or the user's model."""
        return self.typing_system.construct_data(self)

    def apply_operation(self, operation: StateDelta) -> State[DataT]:
        """A new state after a `StateDelta`, which gets copies of the keys that it names."""
        touched = self.subset(*operation.reads(), *operation.writes())._values
        return self._holding(self._values | own_copy(touched, records=True))._after(operation)

    def get_all(self) -> dict[str, Any]:
        """The keys and values as a new dict, the runtime's keys included. The values are shared."""
        return self._values.copy()

    def serialize(self, **kwargs: Any) -> dict[str, Any]:
        """The state as JSON data that `deserialize` turns back into equal values.

        Raises:
            SerdeError: A value has no serializer. The message names its key.
        """
        return {
            key: serde.serialize_field(key, value, **kwargs) for key, value in self._values.items()
        }

    @classmethod
    def deserialize(cls, json_dict: Mapping[str, Any], **kwargs: Any) -> State[Any]:
        """The state that `serialize` gave this data for. Keywords go to the deserializers.

        Raises:
            SerdeError: A value cannot be rebuilt. The message names its key.
        """
        return State(
            {key: serde.deserialize_field(key, value, **kwargs) for key, value in json_dict.items()}
        )

    def update(self, /, **updates: Any) -> State[DataT]:
        """A new state with these keys set: `state.update(answer="yes")`."""
        return self._holding(self._values | updates)

    def append(self, /, **updates: Any) -> State[DataT]:
        """A new state with one item added to each of these lists. A missing key starts a list.

        Raises:
            ValueError: A key holds something other than a list.
        """
        return self._after(AppendFields(updates))

    def extend(self, /, **updates: Iterable[Any]) -> State[DataT]:
        """As `append`, with several items for each list."""
        return self._after(ExtendFields(updates))

    def increment(self, /, **updates: int) -> State[DataT]:
        """A new state with these amounts added. A missing key counts as 0.

        Raises:
            ValueError: A key holds something other than an int.
        """
        return self._after(IncrementFields(updates))

    def wipe(
        self, delete: Iterable[str] | None = None, keep: Iterable[str] | None = None
    ) -> State[DataT]:
        """A new state without the keys in `delete`, or with only those in `keep`. Pass one."""
        named = keep if delete is None else delete
        if named is None or (delete is not None and keep is not None):
            raise ValueError("wipe() takes exactly one of `delete` and `keep`.")
        keys = {named} if isinstance(named, str) else set(named)
        return self._after(
            DeleteField(list(self._values.keys() - keys if delete is None else keys))
        )

    def merge(self, other: State[Any]) -> State[DataT]:
        """A new state with the keys of both. Where both have a key, the other's value wins."""
        return self._holding(self._values | other._values)

    def subset(self, *keys: str, ignore_missing: bool = True) -> State[DataT]:
        """A new state with only these keys. A missing one raises KeyError unless it is ignored."""
        values = self._values
        return self._holding({k: values[k] for k in keys if k in values or not ignore_missing})

    def __getitem__(self, key: str) -> Any:
        try:
            return self._values[key]
        except KeyError:
            raise KeyError(
                f"{key!r} is not in the state, which has {list(self._values)}. "
                "A class action's run() sees only the keys in its `reads`."
            ) from None

    def get(self, key: str, default: Any = None) -> Any:
        """The value of the key, or the default if the state lacks it."""
        return self._values.get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def keys(self) -> list[str]:  # type: ignore[override]
        """The keys as a list, the runtime's included."""
        return list(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class TypingSystem(abc.ABC, Generic[DataT]):
    """Converts between a `State` and the type that `State.data` returns."""

    @abc.abstractmethod
    def state_type(self) -> type[DataT]:
        """The type of `State.data`."""

    @abc.abstractmethod
    def state_pre_action_run_type(self, action: Any, graph: Any) -> type[DataT]:
        """The type of the part of the state that the action reads."""

    @abc.abstractmethod
    def state_post_action_run_type(self, action: Any, graph: Any) -> type[DataT]:
        """The type of the part of the state that the action writes."""

    @abc.abstractmethod
    def construct_data(self, state: State[Any]) -> DataT:
        """The state as a value of that type."""

    @abc.abstractmethod
    def construct_state(self, data: DataT) -> State[DataT]:
        """The state that holds this value."""

    def former_keys(self) -> Mapping[str, str]:
        """Keys that a stored state may have, each with the name that it goes by today."""
        return {}

    def validate_state(self, state: State[Any]) -> None:
        """Raise if the state does not fit the type."""


class DictBasedTypingSystem(TypingSystem[dict[str, Any]]):
    """The default: `State.data` is a plain dict."""

    def state_type(self) -> type[dict[str, Any]]:
        return dict

    def state_pre_action_run_type(self, action: Any, graph: Any) -> type[dict[str, Any]]:
        return dict

    def state_post_action_run_type(self, action: Any, graph: Any) -> type[dict[str, Any]]:
        return dict

    def construct_data(self, state: State[Any]) -> dict[str, Any]:
        return state.get_all()

    def construct_state(self, data: dict[str, Any]) -> State[dict[str, Any]]:
        return State(data, self)


_UNTYPED = DictBasedTypingSystem()
