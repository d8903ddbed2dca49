"""The operations that lead from one state to the next."""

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
        """A word for this kind of change, such as `append`."""

    @abc.abstractmethod
    def reads(self) -> list[str]:
        """The keys that it needs."""

    @abc.abstractmethod
    def writes(self) -> list[str]:
        """The keys that it sets."""

    @abc.abstractmethod
    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        """Make the change in `inputs`, a private copy of the state's values."""

    def validate(self, input_state: Mapping[str, Any]) -> None:  # noqa: B027
        """Raise if the change does not fit the state."""

    def serialize(self) -> dict[str, Any]:
        return dataclasses.asdict(self)  # type: ignore[call-overload,no-any-return]

    def base_serialize(self) -> dict[str, Any]:
        return {"name": self.name(), "operation": self.serialize()}

    @classmethod
    def deserialize(cls, json_dict: dict[str, Any]) -> StateDelta:
        return cls(**json_dict)

    def base_deserialize(self, json_dict: dict[str, Any]) -> StateDelta:
        return self.deserialize(json_dict)


@dataclasses.dataclass
class _FieldsDelta(StateDelta):
    values: Mapping[str, Any]

    _needs = object  # the type that a value already in the state must have

    def reads(self) -> list[str]:
        return list(self.values)

    def writes(self) -> list[str]:
        return list(self.values)

    def validate(self, input_state: Mapping[str, Any]) -> None:
        for key in self.values:
            if key in input_state and not isinstance(input_state[key], self._needs):
                raise ValueError(
                    f"Cannot {self.name()} {key!r}: it holds a {type(input_state[key]).__name__}, "
                    f"not a {self._needs.__name__}. Use update() to replace it."
                )


class SetFields(_FieldsDelta):
    """Sets each key to its value, as `State.update` does."""

    @classmethod
    def name(cls) -> str:
        return "set"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        inputs.update(self.values)


class AppendFields(_FieldsDelta):
    """Adds one item to each key's list, as `State.append` does."""

    _needs = list

    @classmethod
    def name(cls) -> str:
        return "append"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, item in self.values.items():
            inputs[key] = copy.copy(inputs.get(key, []))
            inputs[key].append(item)


class ExtendFields(_FieldsDelta):
    """Adds several items to each key's list, as `State.extend` does."""

    _needs = list

    @classmethod
    def name(cls) -> str:
        return "extend"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, items in self.values.items():
            inputs[key] = copy.copy(inputs.get(key, []))
            inputs[key].extend(items)


class IncrementFields(_FieldsDelta):
    """Adds an amount to each key's number, as `State.increment` does."""

    _needs = int

    @classmethod
    def name(cls) -> str:
        return "increment"

    def apply_mutate(self, inputs: dict[str, Any]) -> None:
        for key, amount in self.values.items():
            inputs[key] = inputs[key] + amount if key in inputs else amount


@dataclasses.dataclass
class DeleteField(StateDelta):
    """Removes these keys, as `State.wipe` does."""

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
