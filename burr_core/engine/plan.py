"""`ActionPlan`, which works out how to call an action and enforces the action's contract.

The contract is the action's promise to use only the state keys in its `reads` and `writes`.
`ApplicationBuilder.with_contract` sets how strictly it is enforced.
"""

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
from burr_core.state.comparison import same_scalar

CONTRACT_LEVELS = ("writes", "strict", "warn")

# The engine supplies these two parameters. Inside a class, Python renames `__context` to
# `_ClassName__context`, so the pattern allows such a prefix.
_INJECTED_PARAMETER = re.compile(r"(?:_\w+?)?(__context|__tracer)")

# Streaming actions inherit these methods, which only read the action's stream to its end.
_METHODS_THAT_DRAIN_A_STREAM = (
    StreamingAction.run,
    AsyncStreamingAction.run,
    SingleStepStreamingAction.run_and_update,
)
_ABSENT: Any = object()


class _ReadCheckingState(State[Any]):
    """The state that an action gets under the `strict` contract.

    Reading a key raises `ContractError`, unless the action declares the key in `reads` or has
    written it during this step.
    """

    _action_name: str
    _readable_keys: frozenset[str]

    def _with_values(self, values: dict[str, Any]) -> State[Any]:
        """Return the updated state, in which the keys that were just written are readable too."""
        written = [key for key in values if self._values.get(key, _ABSENT) is not values[key]]
        readable_keys = self._readable_keys.union(written)
        return _restrict_reads(super()._with_values(values), self._action_name, readable_keys)

    def _check_readable(self, key: str) -> None:
        if key not in self._readable_keys and not is_reserved(key):
            raise ContractError(
                f"Action {self._action_name!r} read {key!r}, which is not in its `reads`. "
                "Declare it."
            )

    def __getitem__(self, key: str) -> Any:
        self._check_readable(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._check_readable(key)
        return super().get(key, default)

    def get_all(self) -> dict[str, Any]:
        return {key: self[key] for key in self}


def _restrict_reads(
    state: State[Any], action_name: str, readable_keys: frozenset[str]
) -> State[Any]:
    restricted = _ReadCheckingState(state._values, state.typing_system)
    restricted._action_name = action_name
    restricted._readable_keys = readable_keys
    return restricted


def is_unchanged(old: Any, new: Any) -> bool:
    """Return whether two values are certainly equal and of the same types."""
    try:
        return _has_same_parts(old, new)
    except Exception:  # An array has no truth value, and a user's `__eq__` may raise anything.
        return False


def _has_same_parts(old: Any, new: Any) -> bool:
    """Compare depth first, so that a value which contains itself soon raises `RecursionError`."""
    if old is new:
        return True
    if type(old) is dict and type(new) is dict:
        old, new = [*old, *old.values()], [*new, *new.values()]
    if type(old) is list and type(new) is list:
        return len(old) == len(new) and all(map(_has_same_parts, old, new))
    return same_scalar(old, new)


class ActionPlan:
    """The facts that the engine needs to run one action, worked out once per application.

    Actions come in two forms. A single-step action, such as a function with `@action`, returns the
    new state itself. A two-step action returns only a result from `run`, and its `update` method
    then turns that result into the new state.
    """

    def __init__(self, action: Action, contract: str, graph: Graph) -> None:
        self.action = action
        self.name = action.name
        self.is_async = action.is_async()
        self.single_step = action.single_step
        self.reads = tuple(action.reads)
        self._writes = frozenset(action.writes)
        self._contract = contract
        self.takes_state_as_is = self.single_step and contract != "strict"
        """True if `state_for_action` would change nothing, so that a step can skip the call."""
        retry, self.timeout = graph.policy_of(self.name)
        self.can_recover = bool(retry or graph.error_transitions(self.name))
        """True if a retry or a fallback may follow a failure of this action."""
        self._warned_keys: set[str] = set()
        self._result_type = action.schema.intermediate_result_type()

        if self.single_step:
            run_method, stream_method = "run_and_update", "stream_run_and_update"
        else:
            run_method, stream_method = "run", "stream_run"
        self.run: Callable[..., Any] = getattr(action, run_method)
        if type(action) is FunctionBasedAction and not action.bound_params:
            self.run = action.fn  # Calling the user's function directly saves a call per step.
        self.stream: Callable[..., Any] | None = None
        """The method that returns the action's generator, if the action streams."""
        if action.streaming:
            self.stream = getattr(action, stream_method)
        self.always_streams = getattr(self.run, "__func__", None) in _METHODS_THAT_DRAIN_A_STREAM
        """True if `run` would only drain the stream, in which case the engine reads it instead."""

        # A sync decorator around an async function may run the coroutine itself, as with
        # `asyncio.run`. Only its return value shows whether there is anything left to await.
        function = getattr(action, "fn", self.run)
        is_decorated = hasattr(function, "__wrapped__")
        has_sync_wrapper = is_decorated and not inspect.iscoroutinefunction(function)
        may_run_itself = has_sync_wrapper and self.stream is None and self.timeout is None
        self.must_be_awaited = self.is_async and not may_run_itself

        required, optional = action.optional_and_required_inputs
        parameter_names = sorted(required | optional)
        if not hasattr(action, "fn"):
            parameter_names += inspect.signature(self.stream or self.run).parameters
        self.injected_parameters: dict[str, str] = {}
        """Maps `__context` and `__tracer` to the parameters that take them, if there are any."""
        for name in parameter_names:
            if match := _INJECTED_PARAMETER.fullmatch(name):
                self.injected_parameters[match[1]] = name
        self._required_inputs = {
            name for name in required if not _INJECTED_PARAMETER.fullmatch(name)
        }
        self._accepted_inputs = self._required_inputs | optional

    def select_inputs(self, call_inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `call_inputs` that the action declares.

        Raises:
            ValueError: A required input is missing.
        """
        if call_inputs:
            accepted = self._accepted_inputs
            inputs = {name: value for name, value in call_inputs.items() if name in accepted}
        else:
            inputs = {}
        if self._required_inputs and not self._required_inputs <= inputs.keys():
            missing = sorted(self._required_inputs - set(inputs))
            raise ValueError(
                f"Action {self.name!r} lacks the inputs {missing}. "
                "Pass them in the call's `inputs`, or bind them to the action with .bind()."
            )
        return inputs

    def state_for_action(self, state: State[Any], all_keys: bool = True) -> State[Any]:
        """Return the state to pass to the action, which checks reads under the `strict` contract.

        If `all_keys` is false, the state is limited to the keys in the action's `reads`.
        """
        if not all_keys:
            state = state.subset(*self.reads)
        if self._contract != "strict":
            return state
        return _restrict_reads(state, self.name, frozenset(self.reads))

    def unpack_output(self, output: Any, state: State[Any]) -> tuple[Any, State[Any]]:
        """Return the result and the new state, given the `output` that the action returned.

        For a two-step action, this calls its `update` method with `state`.

        Raises:
            ContractError: The result has the wrong type, or the action produced no state.
        """
        if not self.single_step:
            result, new_state = output, None
        elif type(output) is State or isinstance(output, State):  # The first test is far quicker.
            return {}, output
        elif isinstance(output, tuple) and len(output) == 2:
            result, new_state = output
        else:
            raise self._missing_state_error(output)
        if not isinstance(result, self._result_type):
            raise ContractError(
                f"The result of action {self.name!r} must be a {self._result_type.__name__}, "
                f"not a {type(result).__name__}."
            )
        if not self.single_step:
            new_state = self.action.update(result, self.state_for_action(state))
        if not isinstance(new_state, State):
            raise self._missing_state_error(new_state)
        return result, new_state

    def _missing_state_error(self, returned: Any) -> ContractError:
        return ContractError(
            f"Action {self.name!r} returned a {type(returned).__name__} where a State was "
            "expected. Return the new state, or the pair (result, new state). A streaming action "
            "must yield that pair last."
        )

    def apply_writes(self, before: State[Any], returned: State[Any]) -> State[Any]:
        """Check the action's writes, and return the application's next state.

        The user's keys come from the state that the action `returned`. The runtime's reserved keys
        come from the state `before` the action, so an action cannot add, change or delete them.

        Raises:
            ContractError: The action changed a key that is not in its `writes`, or a key in its
                `writes` is missing.
        """
        old, new, writes = before._values, returned._values, self._writes
        merged = old | new
        undeclared_keys = []
        for key, value in new.items():
            if old.get(key, _ABSENT) is value or key in writes:
                continue
            if not is_reserved(key):
                if not is_unchanged(old.get(key, _ABSENT), value):
                    undeclared_keys.append(key)
            elif key in old:
                merged[key] = old[key]
            else:
                del merged[key]
        if undeclared_keys:
            adds_a_key = not old.keys() >= {*undeclared_keys}
            self._report_undeclared_writes(undeclared_keys, adds_a_key)
        has_deleted_keys = not new.keys() >= old.keys()
        if has_deleted_keys:
            for key in old.keys() - new.keys():
                if not is_reserved(key):
                    del merged[key]
        if not new.keys() >= writes:
            raise ContractError(
                f"Action {self.name!r} declares the writes {sorted(writes - new.keys())}, which "
                "are not in the state that it returned. Write them, or drop them from `writes`."
            )
        merged[PRIOR_STEP] = self.name
        return before._with_values(merged)

    def _report_undeclared_writes(self, keys: list[str], adds_a_key: bool) -> None:
        """Raise `ContractError`, or under the `warn` contract log each key once.

        A two-step action that adds an undeclared key raises under every contract.
        """
        if adds_a_key and not self.single_step:
            raise ContractError(self._describe_undeclared_writes(keys))
        if self._contract != "warn":
            advice = 'While you port a program, with_contract("warn") allows such writes.'
            raise ContractError(f"{self._describe_undeclared_writes(keys)} {advice}")
        new_keys = [key for key in keys if key not in self._warned_keys]
        if new_keys:
            self._warned_keys.update(new_keys)
            logger().warning(self._describe_undeclared_writes(new_keys))

    def _describe_undeclared_writes(self, keys: list[str]) -> str:
        opening = f"Action {self.name!r} wrote {', '.join(map(repr, keys))}"
        if len(keys) == 1:
            return f"{opening}, which is not in its `writes`. Declare it."
        return f"{opening}, which are not in its `writes`. Declare them."
