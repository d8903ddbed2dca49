"""Computes the suffix of the app id of each child of a map action.

When a map step is retried, a child that gets the same app id resumes from its checkpoints, and
does not run again if it had finished. That is correct only if its work is the same. So the suffix
is a hash of the child's work: its starting state, its inputs and the settings of its actions.

The ids are stored. Any change to what is hashed makes the children of existing apps run again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import json
import os
from collections.abc import Hashable, Mapping
from typing import Any

from burr_core.action import Action
from burr_core.application import ApplicationContext
from burr_core.errors import SerdeError
from burr_core.parallelism.tasks import RunnableGraph
from burr_core.serde import serialize_field
from burr_core.serde.fields import parts_of_value
from burr_core.state import State, is_reserved

# A setting that cannot be serialized whole is searched this deep for parts that can.
_MAX_DEPTH = 4


class ChildIdSuffixes:
    """A source of app id suffixes for the children of one map step.

    Args:
        map_action: The map action that is running.
        state: The state that the map action received.
        context: The context of the map step.
        inputs: The inputs of the map step, which its children receive too.
        saver: The store that the children save to, or None.
        loader: The store that the children resume from, or None.
    """

    def __init__(
        self,
        map_action: Action,
        state: State[Any],
        context: ApplicationContext,
        inputs: dict[str, Any],
        saver: Any,
        loader: Any,
    ) -> None:
        self._map_action = map_action
        self._parent_state = state
        self._inputs = inputs
        self._saver = saver
        self._loader = loader
        sync_loader = getattr(loader, "sync", loader)  # An async store wraps a sync one.
        self._serde_kwargs = getattr(sync_loader, "serde_kwargs", {})
        # The upgrade id changes with the app's `migrate` and `renamed`, and children then rerun.
        self._upgrade_ids = [context.upgrade_id] if context.upgrade_id else []
        self._settings_hash_by_action: dict[int, tuple[Action, str]] = {}

    def suffix_for(self, graph: RunnableGraph, child_state: State[Any]) -> str:
        """Return the end of the app id of the child that runs `graph` on `child_state`."""
        if self._loader is None:
            if self._saver is None:
                return ""
            # The child cannot resume, so a retry needs a new id to avoid a conflict when it saves.
            return f".{os.urandom(6).hex()}"
        work = [self._map_action.name, graph.entrypoint, self._serializable(child_state._values)]
        for action in graph.graph.actions:
            # An action's settings are a function's bound parameters, or an instance's attributes.
            settings = getattr(action, "bound_params", vars(action))
            simple_settings = self._serializable(
                {name: value for name, value in settings.items() if isinstance(value, Hashable)}
            )
            other_settings = {
                name: value for name, value in settings.items() if name not in simple_settings
            }
            if other_settings or _may_have_captured_values(action):
                # A client or a closure cannot be compared. The map made the action from its own
                # reads and inputs, so a change in those counts as a change in the action.
                work.append(self._hash_of_map_arguments)
            if other_settings:
                work.append(self._hash_other_settings(action, other_settings))
            input_names = set.union(*action.optional_and_required_inputs) & self._inputs.keys()
            inputs = self._serializable({name: self._inputs[name] for name in input_names})
            work.append(simple_settings | inputs)
        return f".{_short_hash(work + self._upgrade_ids)}"

    def _hash_other_settings(self, action: Action, settings: dict[str, Any]) -> str:
        """Hash the settings that are mutable or cannot be serialized, such as lists and clients.

        They may be large, and all the children of an action share them, so the hash is cached.
        """
        if id(action) not in self._settings_hash_by_action:
            data = self._serialize_partially(settings, _MAX_DEPTH)
            # The entry keeps the action alive, so that no other action can get its id.
            self._settings_hash_by_action[id(action)] = action, _short_hash(data)
        return self._settings_hash_by_action[id(action)][1]

    def _serialize_partially(self, value: Any, depth_left: int) -> Any:
        """Return a value as JSON data, with None for each part that cannot be serialized."""
        with contextlib.suppress(SerdeError):
            return serialize_field("", value, **self._serde_kwargs)
        if depth_left == 0:
            return None
        parts = [
            [location, self._serialize_partially(part, depth_left - 1)]
            for location, part in parts_of_value(value)
        ]
        return parts or None

    @functools.cached_property
    def _hash_of_map_arguments(self) -> str:
        """The hash of the state keys that the map action reads, and of its inputs."""
        values_read = self._parent_state.subset(*self._map_action.reads)._values
        return _short_hash([self._serializable(values_read), self._serializable(self._inputs)])

    def _serializable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` as JSON data, without reserved keys or values that cannot be stored."""
        serialized = {}
        for name, value in values.items():
            with contextlib.suppress(SerdeError):
                if not is_reserved(name):
                    serialized[name] = serialize_field(name, value, **self._serde_kwargs)
        return serialized


def _may_have_captured_values(action: Action) -> bool:
    """Return whether an action's code may hold values that are not among its settings.

    That is possible for a lambda, for a function or class that is defined inside a function, and
    for any other kind of callable, such as a bound method or a partial.
    """
    code = getattr(action, "fn", type(action))
    if not (inspect.isfunction(code) or inspect.isclass(code)):
        return True
    return "<" in code.__qualname__  # This finds "<locals>" and "<lambda>".


def _short_hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
