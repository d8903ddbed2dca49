"""Brings a checkpoint from an earlier deploy up to today's code. The row stays as it is."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import CodeType
from typing import Any

from burr_core.errors import ResumeError
from burr_core.graph import Graph
from burr_core.serde.field_types import converted_keys, finish_checks
from burr_core.state import State, TypingSystem, is_reserved
from burr_core.state.copying import own_copy
from burr_core.types import Attempt


@dataclass
class Upgrade:
    """What `initialize_from` was told has changed."""

    renamed: dict[str, str]
    defaults: Mapping[str, Any]
    migrate: Callable[[State[Any]], State[Any]] | None

    def check(self, graph: Graph) -> None:
        """Refuse a mistake at the first build, and not when an old conversation comes back."""
        names = {action.name for action in graph.actions}
        for old in self.renamed:
            if old in names:
                raise ValueError(
                    f"`renamed` has {old!r} as a former name, and the graph has such an action. "
                    "Their checkpoints could not be told apart: give it another name."
                )
            if (new := self.action_name(old)) not in names:
                raise ValueError(f"`renamed` leads from {old!r} to {new!r}, which is no action.")
        if not (self.migrate is None or callable(self.migrate)):
            raise ValueError(f"migrate must be a function of the state, not {self.migrate!r}.")

    def identity(self) -> str:
        """Return a checksum of `migrate` and `renamed` that is the same in every process.

        It is empty if there is neither.
        """
        if self.migrate is None and not self.renamed:
            return ""
        described = repr([sorted(self.renamed.items()), _described(self.migrate, set())])
        return f"{zlib.crc32(described.encode(errors='replace')):08x}"

    def action_name(self, stored: str) -> str:
        """Today's name, through any number of renames."""
        for _ in self.renamed:
            stored = self.renamed.get(stored, stored)
        return stored

    def attempt(self, stored: Attempt) -> Attempt:
        """The same attempt, with today's names."""
        cause = stored.cause and stored.cause._replace(action=self.action_name(stored.cause.action))
        return stored._replace(action=self.action_name(stored.action), cause=cause)

    def values(
        self, loaded: State[Any], overrides: Mapping[str, Any], typing: TypingSystem[Any] | None
    ) -> dict[str, Any]:
        """A copy of the state to go on with."""
        values = loaded.get_all()
        for old, new in typing.former_keys().items() if typing else ():
            if old in values and new not in values:
                values[new] = values.pop(old)
        values |= {key: value for key, value in self.defaults.items() if key not in values}
        values = own_copy({**values, **overrides}, stored=True)
        if self.migrate is not None:
            values = _migrated(self.migrate, State(values, typing))
        finish_checks(values)
        model = typing and typing.state_type()
        if hasattr(model, "__pydantic_fields__"):
            values |= converted_keys(model, values)
        return values


def _migrated(migrate: Callable[[State[Any]], State[Any]], state: State[Any]) -> dict[str, Any]:
    migrated = migrate(state)
    if not isinstance(migrated, State):
        raise ResumeError(f"migrate must return a State, not {type(migrated).__name__}.")
    own = {key: value for key, value in migrated.items() if not is_reserved(key)}
    return own_copy(own, stored=True) | {k: v for k, v in state.items() if is_reserved(k)}


def _described(thing: Any, seen: set[int]) -> Any:
    """Describe a function by its code, with the constants and helpers that its module gives it."""
    if isinstance(thing, str | bytes | int | float | None):
        return thing
    if isinstance(thing, frozenset):  # Its order differs from process to process.
        return sorted(map(repr, thing))
    if isinstance(thing, tuple):
        return [_described(item, seen) for item in thing]
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_names, _described(thing.co_consts, seen)]
    function = getattr(thing, "func", thing)  # It may be a `functools.partial`.
    if not hasattr(function, "__code__") or id(function) in seen:
        return type(thing).__qualname__
    seen.add(id(function))
    used = [function.__globals__.get(name) for name in function.__code__.co_names]
    own = [one for one in used if getattr(one, "__module__", None) in (None, function.__module__)]
    return _described((function.__code__, *own), seen)
