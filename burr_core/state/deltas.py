"""`StateDelta`, an object that describes a change to a state, and its built-in subclasses.

Methods such as `State.append` apply the built-in deltas. Users can define their own.
"""

from __future__ import annotations

import abc
import copy
import dataclasses
from collections.abc import Mapping
from typing import Any


class StateDelta(abc.ABC):
    """A change to a state. Subclass it as a dataclass and pass it to `State.apply_operation`."""

    @classmethod
    @abc.abstractmethod
    def name(cls) -> str:
        """Return a short name for this kind of change, such as "append"."""

    @abc.abstractmethod
    def reads(self) -> list[str]:
        """Return the state keys that the change reads."""

    @abc.abstractmethod
    def writes(self) -> list[str]:
        """Return the state keys that the change sets."""

    @abc.abstractmethod
    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        """Apply the change in place to `inputs`, which is a copy of the state's dict."""

    def validate(self, input_state: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise an error if the change cannot be applied. This runs before `apply_mutate`."""

    def serialize(self) -> dict[str, Any]:
        """Return the fields of this dataclass as a dict."""
        return dataclasses.asdict(self)  # type: ignore[call-overload,no-any-return]

    def base_serialize(self) -> dict[str, Any]:
        """Return a dict with the change's "name", and its serialized fields under "operation"."""
        return {"name": self.name(), "operation": self.serialize()}

    @classmethod
    def deserialize(cls, json_dict: dict[str, Any]) -> StateDelta:
        """Create a change from the dict that `serialize` returned."""
        return cls(**json_dict)

    def base_deserialize(self, json_dict: dict[str, Any]) -> StateDelta:
        """Create a change of the same class, as `deserialize` does."""
        return self.deserialize(json_dict)


@dataclasses.dataclass
class _FieldsDelta(StateDelta):
    """A change that has one argument in `values` for each state key that it affects."""

    values: Mapping[str, Any]

    # If the state already has one of the keys, its value must be of this type.
    _required_type = object

    def reads(self) -> list[str]:
        return list(self.values)

    def writes(self) -> list[str]:
        return list(self.values)

    def validate(self, input_state: Mapping[str, Any]) -> None:
        """Raise `ValueError` if a key holds a value of the wrong type for this change."""
        for key in self.values:
            if key in input_state and not isinstance(input_state[key], self._required_type):
                raise ValueError(
                    f"Cannot {self.name()} {key!r}: it holds a {type(input_state[key]).__name__}, "
                    f"not a {self._required_type.__name__}. Use update() to replace it."
                )


class SetFields(_FieldsDelta):
    """A change that sets each key to a value, as `State.update` does."""

    @classmethod
    def name(cls) -> str:
        return "set"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        inputs.update(self.values)


class AppendFields(_FieldsDelta):
    """A change that appends one item to each key's list, as `State.append` does."""

    _required_type = list

    @classmethod
    def name(cls) -> str:
        return "append"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, item in self.values.items():
            # The previous state shares this list, so it must not be edited in place.
            inputs[key] = copy.copy(inputs.get(key, []))
            inputs[key].append(item)


class ExtendFields(_FieldsDelta):
    """A change that appends several items to each key's list, as `State.extend` does."""

    _required_type = list

    @classmethod
    def name(cls) -> str:
        return "extend"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, items in self.values.items():
            # The previous state shares this list, so it must not be edited in place.
            inputs[key] = copy.copy(inputs.get(key, []))
            inputs[key].extend(items)


class IncrementFields(_FieldsDelta):
    """A change that adds an amount to each key's integer, as `State.increment` does."""

    _required_type = int

    @classmethod
    def name(cls) -> str:
        return "increment"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, amount in self.values.items():
            if key in inputs:
                inputs[key] = inputs[key] + amount
            else:
                inputs[key] = amount


@dataclasses.dataclass
class DeleteField(StateDelta):
    """A change that removes the given keys, as `State.wipe` does."""

    keys: list[str]

    @classmethod
    def name(cls) -> str:
        return "delete"

    def reads(self) -> list[str]:
        return list(self.keys)

    def writes(self) -> list[str]:
        return []

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key in self.keys:
            inputs.pop(key, None)
