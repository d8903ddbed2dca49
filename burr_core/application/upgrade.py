"""Adapts a checkpoint that an earlier version of the user's program saved to the current version.

This implements the `renamed`, `fill_defaults` and `migrate` arguments of `initialize_from`. Only
the loaded copy is changed, never the checkpoint in the store.
"""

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
from burr_core.state.copies import own_copy
from burr_core.types import Attempt


@dataclass
class Upgrade:
    """The changes to apply to a checkpoint when it is loaded."""

    renamed: dict[str, str]
    """Maps the old names of actions to their new names."""
    defaults: Mapping[str, Any]
    """The values for keys that a loaded state lacks."""
    migrate: Callable[[State[Any]], State[Any]] | None
    """The user's function that converts a loaded state."""

    def validate(self, graph: Graph) -> None:
        """Raise `ValueError` if `renamed` does not fit `graph`, or `migrate` is not callable.

        Every build checks this, so that a mistake shows at once and not only when an old
        checkpoint is loaded.
        """
        action_names = {action.name for action in graph.actions}
        for old_name in self.renamed:
            if old_name in action_names:
                raise ValueError(
                    f"`renamed` has {old_name!r} as a former name, but the graph still has an "
                    "action of that name. The checkpoints of the two could not be told apart, so "
                    "give that action another name."
                )
            new_name = self.current_name(old_name)
            if new_name not in action_names:
                raise ValueError(
                    f"`renamed` maps {old_name!r} to {new_name!r}, which is not an action of "
                    "the graph."
                )
        if self.migrate is not None and not callable(self.migrate):
            raise ValueError(f"migrate must be a function of the state, not {self.migrate!r}.")

    def checksum(self) -> str:
        """Return a checksum of `migrate` and `renamed` that is the same in every process.

        The checksum is the empty string if neither was given.
        """
        if self.migrate is None and not self.renamed:
            return ""
        description = repr([sorted(self.renamed.items()), _fingerprint(self.migrate, set())])
        return f"{zlib.crc32(description.encode(errors='replace')):08x}"

    def current_name(self, action_name: str) -> str:
        """Return the current name of an action, following a chain of renames to its end."""
        # No chain is longer than `renamed`, and this bound also ends a cycle.
        for _ in self.renamed:
            action_name = self.renamed.get(action_name, action_name)
        return action_name

    def upgrade_attempt(self, attempt: Attempt) -> Attempt:
        """Return a stored retry or fallback with the current names of its actions."""
        cause = attempt.cause
        if cause is not None:
            cause = cause._replace(action=self.current_name(cause.action))
        return attempt._replace(action=self.current_name(attempt.action), cause=cause)

    def upgrade_state(
        self, loaded: State[Any], overrides: Mapping[str, Any], typing: TypingSystem[Any] | None
    ) -> dict[str, Any]:
        """Return a copy of the values in `loaded`, adapted to the current program.

        The steps are, in order: rename the keys that the typed state has renamed, fill in the
        defaults, apply `overrides`, call `migrate`, and check the values against their types.

        Raises:
            ResumeError: `migrate` did not return a `State`.
        """
        values = loaded.get_all()
        if typing:
            for old_key, new_key in typing.former_keys().items():
                if old_key in values and new_key not in values:
                    values[new_key] = values.pop(old_key)
        for key, default in self.defaults.items():
            values.setdefault(key, default)
        values = own_copy({**values, **overrides}, stored=True)
        if self.migrate is not None:
            values = _apply_migration(self.migrate, State(values, typing))
        finish_checks(values)
        state_class = typing.state_type() if typing else None
        if hasattr(state_class, "__pydantic_fields__"):
            values |= converted_keys(state_class, values)
        return values


def _apply_migration(
    migrate: Callable[[State[Any]], State[Any]], state: State[Any]
) -> dict[str, Any]:
    """Return the values of `migrate(state)`, with the runtime's reserved keys left as they were."""
    migrated = migrate(state)
    if not isinstance(migrated, State):
        raise ResumeError(f"migrate must return a State, not {type(migrated).__name__}.")
    user_values = {key: value for key, value in migrated.items() if not is_reserved(key)}
    reserved_values = {key: value for key, value in state.items() if is_reserved(key)}
    return own_copy(user_values, stored=True) | reserved_values


def _fingerprint(value: Any, seen_function_ids: set[int]) -> Any:
    """Return plain data that describes `value`, and whose `repr` is the same in every process.

    A function is described by its bytecode, and by the constants and the helper functions that it
    uses from its own module. An object of any other kind is described by the name of its class.
    """
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, frozenset):  # A set's order differs from process to process.
        return sorted(map(repr, value))
    if isinstance(value, tuple):
        return [_fingerprint(item, seen_function_ids) for item in value]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _fingerprint(value.co_consts, seen_function_ids)]
    function = getattr(value, "func", value)  # The value may be a `functools.partial`.
    if not hasattr(function, "__code__") or id(function) in seen_function_ids:
        return type(value).__qualname__
    seen_function_ids.add(id(function))
    used_globals = []
    for name in function.__code__.co_names:
        global_value = function.__globals__.get(name)
        # Constants have no `__module__`. Imported functions and classes name another module.
        if getattr(global_value, "__module__", None) in (None, function.__module__):
            used_globals.append(global_value)
    return _fingerprint((function.__code__, *used_globals), seen_function_ids)
