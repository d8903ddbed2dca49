"""What the engine needs to know of an action, worked out once, and its reads/writes contract."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from burr_core.action import (
    Action,
    AsyncStreamingAction,
    FunctionBasedAction,
    SingleStepStreamingAction,
    StreamingAction,
)
from burr_core.errors import ContractError
from burr_core.graph import Graph
from burr_core.log import logger
from burr_core.state import PRIOR_STEP, State, is_reserved
from burr_core.state.mirror import identical

CONTRACT_LEVELS = ("writes", "strict", "warn")


_INJECTED = re.compile(r"(?:_\w+?)?(__context|__tracer)")  # a class mangles these names
_DRAINERS = (
    StreamingAction.run,
    AsyncStreamingAction.run,
    SingleStepStreamingAction.run_and_update,
)
_ABSENT: Any = object()


class _Guarded(State[Any]):
    """A state that refuses reads of keys that were neither declared nor written since."""

    _action: str
    _readable: frozenset[str]

    def _holding(self, values: dict[str, Any]) -> State[Any]:
        written = [key for key in values if self._values.get(key, _ABSENT) is not values[key]]
        return _guard(super()._holding(values), self._action, self._readable.union(written))

    def _check(self, key: str) -> None:
        if key not in self._readable and not is_reserved(key):
            raise ContractError(
                f"Action {self._action!r} read {key!r}, which is not in its `reads`. Declare it."
            )

    def __getitem__(self, key: str) -> Any:
        self._check(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._check(key)
        return super().get(key, default)

    def get_all(self) -> dict[str, Any]:
        return {key: self[key] for key in self}


def _guard(state: State[Any], action: str, readable: frozenset[str]) -> State[Any]:
    guarded = _Guarded(state._values, state.typing_system)
    guarded._action, guarded._readable = action, readable
    return guarded


def is_unchanged(old: Any, new: Any) -> bool:
    """Return whether two values are certainly equal and of the same types."""
    try:
        return identical(old, new) is True
    except Exception:  # an array's truth value, or a user's __eq__
        return False


class Plan:
    def __init__(self, action: Action, contract: str, graph: Graph) -> None:
        self.action = action
        self.name = action.name
        self.is_async = action.is_async()
        self.single_step = action.single_step
        self.reads = tuple(action.reads)
        self._writes = frozenset(action.writes)
        self._contract = contract
        self.sees_all = self.single_step and contract != "strict"
        retry, self.timeout = graph.policy_of(self.name)
        self.can_recover = bool(retry or graph.error_transitions(self.name))
        self._warned_keys: set[str] = set()
        self._result_type = action.schema.intermediate_result_type()

        self.run: Callable[..., Any] = getattr(
            action, "run_and_update" if self.single_step else "run"
        )
        if type(action) is FunctionBasedAction and not action.bound_params:
            self.run = action.fn
        self.stream: Callable[..., Any] | None = None
        if action.streaming:
            self.stream = getattr(
                action, "stream_run_and_update" if self.single_step else "stream_run"
            )
        self.always_streams = getattr(self.run, "__func__", None) in _DRAINERS

        # A plain wrapper around a coroutine may run it itself, so only its result can tell.
        function = getattr(action, "fn", self.run)
        is_wrapped = hasattr(function, "__wrapped__") and not inspect.iscoroutinefunction(function)
        may_run_itself = is_wrapped and self.stream is None and self.timeout is None
        self.must_be_awaited = self.is_async and not may_run_itself

        required, optional = action.optional_and_required_inputs
        names = sorted(required | optional)
        if not hasattr(action, "fn"):
            names += inspect.signature(self.stream or self.run).parameters
        self.injected = {found[1]: name for name in names if (found := _INJECTED.fullmatch(name))}
        """The parameter that takes `__context`, and the one that takes `__tracer`."""
        self._required = {name for name in required if not _INJECTED.fullmatch(name)}
        self._accepted = self._required | optional

    def pick_inputs(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        inputs = {k: v for k, v in offered.items() if k in self._accepted} if offered else {}
        if self._required and not self._required <= inputs.keys():
            raise ValueError(
                f"Action {self.name!r} lacks the inputs {sorted(self._required - set(inputs))}. "
                "Pass them in the call's `inputs`, or fix them with .bind()."
            )
        return inputs

    def view(self, state: State[Any], whole: bool = True) -> State[Any]:
        """The state to hand to the action."""
        if not whole:
            state = state.subset(*self.reads)
        if self._contract != "strict":
            return state
        return _guard(state, self.name, frozenset(self.reads))

    def unpack(self, output: Any, state: State[Any]) -> tuple[Any, State[Any]]:
        """The result and the state, from what the action returned."""
        if not self.single_step:
            result, returned = output, None
        elif type(output) is State or isinstance(output, State):  # the first test is far quicker
            return {}, output
        elif isinstance(output, tuple) and len(output) == 2:
            result, returned = output
        else:
            raise self._returned_no_state(output)
        if not isinstance(result, self._result_type):
            raise ContractError(
                f"The result of action {self.name!r} must be a {self._result_type.__name__}, "
                f"not a {type(result).__name__}."
            )
        if not self.single_step:
            returned = self.action.update(result, self.view(state))
        if not isinstance(returned, State):
            raise self._returned_no_state(returned)
        return result, returned

    def _returned_no_state(self, instead: Any) -> ContractError:
        return ContractError(
            f"Action {self.name!r} gave a {type(instead).__name__} where a State was due. Return "
            "the new state or (result, new state). A stream must yield that pair last."
        )

    def commit(self, before: State[Any], returned: State[Any]) -> State[Any]:
        """Check the writes, and give the next state: the action's keys and the runtime's."""
        old, new, writes = before._values, returned._values, self._writes
        values, undeclared = old | new, []
        for key, value in new.items():
            if old.get(key, _ABSENT) is not value and key not in writes:
                if not is_reserved(key):
                    if not is_unchanged(old.get(key, _ABSENT), value):
                        undeclared.append(key)
                elif key in old:
                    values[key] = old[key]
                else:
                    del values[key]
        if undeclared:
            self._report_undeclared(undeclared, adds_a_key=not old.keys() >= {*undeclared})
        if not new.keys() >= old.keys():
            for key in old.keys() - new.keys():
                if not is_reserved(key):
                    del values[key]
        if not new.keys() >= writes:
            raise ContractError(
                f"Action {self.name!r} declares the writes {sorted(writes - new.keys())}, which "
                "are not in the state that it returned. Write them, or drop them from `writes`."
            )
        values[PRIOR_STEP] = self.name
        return before._holding(values)

    def _report_undeclared(self, keys: list[str], adds_a_key: bool) -> None:
        """Raise `ContractError`, or under the contract `warn` log each key once."""
        if adds_a_key and not self.single_step:
            raise ContractError(self._describe_undeclared(keys))
        if self._contract != "warn":
            advice = 'While you port a program, with_contract("warn") lets such writes pass.'
            raise ContractError(f"{self._describe_undeclared(keys)} {advice}")
        new_keys = [key for key in keys if key not in self._warned_keys]
        if new_keys:
            self._warned_keys.update(new_keys)
            logger().warning(self._describe_undeclared(new_keys))

    def _describe_undeclared(self, keys: list[str]) -> str:
        wrote = f"Action {self.name!r} wrote {', '.join(map(repr, keys))}"
        if len(keys) == 1:
            return f"{wrote}, which is not in its `writes`. Declare it."
        return f"{wrote}, which are not in its `writes`. Declare them."
