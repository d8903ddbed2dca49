"""`State`, the immutable mapping that actions read and return, and its typing systems.

A typing system lets users see a state as an object of their own type, such as a pydantic model.
"""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Generic, TypeVar

from burr_core import serde
from burr_core.state.copies import own_copy
from burr_core.state.deltas import (
    AppendFields,
    DeleteField,
    ExtendFields,
    IncrementFields,
    StateDelta,
)

PRIOR_STEP = "__PRIOR_STEP"
"""The state key that holds the name of the last action that completed."""
SEQUENCE_ID = "__SEQUENCE_ID"
"""The state key that holds the number of the current step."""

DataT = TypeVar("DataT")


def is_reserved(key: object) -> bool:
    """Return whether a key is reserved for the runtime, because it starts with two underscores."""
    return isinstance(key, str) and key[:2] == "__"


class State(Mapping[str, Any], Generic[DataT]):
    """An application's data, as a read-only mapping from keys to values.

    Each operation returns a new state, which shares the unchanged values with the old one. Keys
    that start with two underscores are reserved for the runtime.

    Args:
        initial_values: The keys and values. The mapping is copied, but the values are not.
        typing_system: The typing system that builds `data`. By default `data` is a plain dict.
    """

    def __init__(
        self,
        initial_values: Mapping[str, Any] | None = None,
        typing_system: TypingSystem[DataT] | None = None,
    ) -> None:
        self._values = {} if initial_values is None else dict(initial_values)
        if typing_system is None:
            self._typing: TypingSystem[Any] = _DEFAULT_TYPING
        else:
            self._typing = typing_system

    def _with_values(self, values: dict[str, Any]) -> State[DataT]:
        """Return a new state with this state's typing system, which uses `values` as its dict.

        The dict is not copied, so the caller must not change it afterwards.
        """
        state: State[DataT] = object.__new__(State)
        state._values = values
        state._typing = self._typing
        return state

    def _apply(self, operation: StateDelta) -> State[DataT]:
        """Apply an operation to a shallow copy of the values, and return the new state."""
        values = self._values.copy()
        operation.validate(values)
        operation.apply_mutate(values)
        return self._with_values(values)

    @property
    def typing_system(self) -> TypingSystem[DataT]:
        """The typing system that converts this state to `data`."""
        return self._typing

    def with_typing_system(self, typing_system: TypingSystem[Any]) -> State[Any]:
        """Return a state with the same values, whose `data` is built by `typing_system`."""
        return State(self._values, typing_system)

    @cached_property
    def data(self) -> DataT:
        """The state as an object of the typing system's type, such as a dict or a model."""
        return self.typing_system.construct_data(self)

    def apply_operation(self, operation: StateDelta) -> State[DataT]:
        """Return the state that results from applying a `StateDelta` to this one.

        The operation gets deep copies of the values in its `reads()` and `writes()`, so it can
        edit those in place. Any error from its `validate` is passed on.
        """
        affected_values = self.subset(*operation.reads(), *operation.writes())._values
        copies = own_copy(affected_values, records=True)
        return self._with_values(self._values | copies)._apply(operation)

    def get_all(self) -> dict[str, Any]:
        """Return a new dict of all the keys, including reserved ones. The values are not copied."""
        return self._values.copy()

    def serialize(self, **kwargs: Any) -> dict[str, Any]:
        """Convert the state to JSON data, which `deserialize` turns back into equal values.

        Args:
            **kwargs: Keywords to pass to the serializers.

        Raises:
            SerdeError: A value has no serializer. The message names its key.
        """
        return {
            key: serde.serialize_field(key, value, **kwargs) for key, value in self._values.items()
        }

    @classmethod
    def deserialize(cls, json_dict: Mapping[str, Any], **kwargs: Any) -> State[Any]:
        """Rebuild a state from JSON data.

        Args:
            json_dict: The data that `serialize` returned.
            **kwargs: Keywords to pass to the deserializers.

        Raises:
            SerdeError: A value cannot be rebuilt. The message names its key.
        """
        return State(
            {key: serde.deserialize_field(key, value, **kwargs) for key, value in json_dict.items()}
        )

    def update(self, /, **updates: Any) -> State[DataT]:
        """Return a new state with the given keys set, as in `state.update(answer="yes")`."""
        return self._with_values(self._values | updates)

    def append(self, /, **updates: Any) -> State[DataT]:
        """Return a new state with an item appended to each of the given lists.

        Args:
            **updates: The item to append for each key. A missing key starts as an empty list.

        Raises:
            ValueError: A key holds something other than a list.
        """
        return self._apply(AppendFields(updates))

    def extend(self, /, **updates: Iterable[Any]) -> State[DataT]:
        """Return a new state with several items appended to each of the given lists.

        Args:
            **updates: The items to append for each key. A missing key starts as an empty list.

        Raises:
            ValueError: A key holds something other than a list.
        """
        return self._apply(ExtendFields(updates))

    def increment(self, /, **updates: int) -> State[DataT]:
        """Return a new state with an amount added to each of the given integers.

        Args:
            **updates: The amount to add for each key. A missing key starts at 0.

        Raises:
            ValueError: A key holds something other than an int.
        """
        return self._apply(IncrementFields(updates))

    def wipe(
        self, delete: Iterable[str] | None = None, keep: Iterable[str] | None = None
    ) -> State[DataT]:
        """Return a new state with some keys removed.

        Args:
            delete: The keys to remove. A single string counts as one key.
            keep: The keys to keep, in the same form. All other keys are removed.

        Raises:
            ValueError: Both arguments were given, or neither was.
        """
        given_keys = keep if delete is None else delete
        if given_keys is None or (delete is not None and keep is not None):
            raise ValueError("wipe() takes exactly one of `delete` and `keep`.")
        keys = {given_keys} if isinstance(given_keys, str) else set(given_keys)
        if keep is not None:
            return self._apply(DeleteField(list(self._values.keys() - keys)))
        return self._apply(DeleteField(list(keys)))

    def merge(self, other: State[Any]) -> State[DataT]:
        """Return a new state with the keys of both states. For a key in both, `other` wins."""
        return self._with_values(self._values | other._values)

    def subset(self, *keys: str, ignore_missing: bool = True) -> State[DataT]:
        """Return a new state with only the given keys.

        Args:
            *keys: The keys to keep.
            ignore_missing: Whether to skip the keys that the state does not have.

        Raises:
            KeyError: A key is missing, and `ignore_missing` is False.
        """
        values = self._values
        return self._with_values(
            {key: values[key] for key in keys if key in values or not ignore_missing}
        )

    def __getitem__(self, key: str) -> Any:
        try:
            return self._values[key]
        except KeyError:
            raise KeyError(
                f"{key!r} is not in the state, which has {list(self._values)}. "
                "A class action's run() sees only the keys in its `reads`."
            ) from None

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of `key`, or `default` if the state does not have that key."""
        return self._values.get(key, default)

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def keys(self) -> list[str]:  # type: ignore[override]
        """Return a list of all the keys, including reserved ones."""
        return list(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class TypingSystem(abc.ABC, Generic[DataT]):
    """A converter between a `State` and the typed object that `State.data` returns."""

    @abc.abstractmethod
    def state_type(self) -> type[DataT]:
        """Return the type of `State.data`."""

    @abc.abstractmethod
    def state_pre_action_run_type(self, action: Any, graph: Any) -> type[DataT]:
        """Return the type of the part of the state that `action` reads in `graph`."""

    @abc.abstractmethod
    def state_post_action_run_type(self, action: Any, graph: Any) -> type[DataT]:
        """Return the type of the part of the state that `action` writes in `graph`."""

    @abc.abstractmethod
    def construct_data(self, state: State[Any]) -> DataT:
        """Convert a state to an object of the type that `state_type` returns."""

    @abc.abstractmethod
    def construct_state(self, data: DataT) -> State[DataT]:
        """Convert a typed object to a state. This is the reverse of `construct_data`."""

    def former_keys(self) -> Mapping[str, str]:
        """Map each old key that a stored state may still have to the key's current name."""
        return {}

    def validate_state(self, state: State[Any]) -> None:
        """Raise an error if `state` does not fit the type. The runtime does not call this."""


class DictBasedTypingSystem(TypingSystem[dict[str, Any]]):
    """The default typing system, in which `State.data` is a plain dict."""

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


_DEFAULT_TYPING = DictBasedTypingSystem()
