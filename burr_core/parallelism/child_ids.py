"""Names a map's children, so that a retry finds the checkpoints of unchanged work only."""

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

_MAX_DEPTH = 4


class ChildIds:
    """Gives the ids of one map step's children their last part, which is a digest of their work."""

    def __init__(
        self,
        map_: Action,
        state: State[Any],
        context: ApplicationContext,
        inputs: dict[str, Any],
        saver: Any,
        loader: Any,
    ) -> None:
        self._map, self._state, self._inputs = map_, state, inputs
        self._saver, self._loader = saver, loader
        self._options = getattr(getattr(loader, "sync", loader), "serde_kwargs", {})
        self._upgrade = [context.upgrade_id] if context.upgrade_id else []
        self._settings: dict[int, str] = {}

    def suffix(self, graph: RunnableGraph, state: State[Any]) -> str:
        """Return the end of the id of the child that runs this graph on this state."""
        if self._loader is None:
            return "" if self._saver is None else f".{os.urandom(6).hex()}"
        work = [self._map.name, graph.entrypoint, self._storable(state._values)]
        for action in graph.graph.actions:
            held = getattr(action, "bound_params", vars(action))
            settings = self._storable({k: v for k, v in held.items() if isinstance(v, Hashable)})
            if len(settings) < len(held) or _may_have_captured_values(action):
                # A client or a closure cannot be compared, so what it was made from stands for it.
                work.append(self._source)
            others = {k: v for k, v in held.items() if k not in settings}
            if others:
                work.append(self._digest_of_others(action, others))
            taken = set.union(*action.optional_and_required_inputs) & self._inputs.keys()
            work.append(settings | self._storable({name: self._inputs[name] for name in taken}))
        return f".{_digest(work + self._upgrade)}"

    def _digest_of_others(self, action: Action, others: dict[str, Any]) -> str:
        """Digest an action's lists, dicts and models once, since all its children share them."""
        if id(action) not in self._settings:
            self._settings[id(action)] = _digest(self._storable_parts(others, _MAX_DEPTH))
        return self._settings[id(action)]

    def _storable_parts(self, value: Any, depth: int) -> Any:
        """Return a value as JSON data, with None for each part that cannot be stored."""
        with contextlib.suppress(SerdeError):
            return serialize_field("", value, **self._options)
        parts = parts_of_value(value) if depth else []
        return [[place, self._storable_parts(part, depth - 1)] for place, part in parts] or None

    @functools.cached_property
    def _source(self) -> str:
        """What the map had to make its actions from."""
        read = self._state.subset(*self._map.reads)._values
        return _digest([self._storable(read), self._storable(self._inputs)])

    def _storable(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The values as JSON data, leaving out clients and the like."""
        found = {}
        for name, value in values.items():
            with contextlib.suppress(SerdeError):
                if not is_reserved(name):
                    found[name] = serialize_field(name, value, **self._options)
        return found


def _may_have_captured_values(action: Action) -> bool:
    """True of all but a plain function or a class at the top level of its module."""
    code = getattr(action, "fn", type(action))
    return not (inspect.isfunction(code) or inspect.isclass(code)) or "<" in code.__qualname__


def _digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:12]
