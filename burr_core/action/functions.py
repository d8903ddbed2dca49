"""The `@action` and `@streaming_action` decorators, which make actions from functions.

A decorator returns a function that can still be called directly, and attaches the `Action` to it
as the attribute `action_function`. The graph builder calls `create_action` to get that action back.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol, TypeVar, cast, get_type_hints

from burr_core.action.base import DEFAULT_SCHEMA, Action, SingleStepAction
from burr_core.action.streaming import SingleStepStreamingAction
from burr_core.action.typed_functions import TypedFunction
from burr_core.action.wrappers import returns_async_generator, returns_coroutine, wrap_like
from burr_core.log import logger
from burr_core.state import State
from burr_core.typing import ActionSchema

_FunctionActionT = TypeVar("_FunctionActionT", bound="_FunctionAction")


class ActionFunction(Protocol):
    """A function decorated with `@action` or `@streaming_action`. It can still be called."""

    action_function: Any
    """The `Action` that runs this function."""
    __name__: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def bind(self, **kwargs: Any) -> ActionFunction:
        """Return a copy whose action always gets these arguments, so they are no longer inputs."""


def _as_list(names: Iterable[str]) -> list[str]:
    """Return `names` as a list. A single string counts as one name."""
    if isinstance(names, str):
        return [names]
    return list(names)


def _find_inputs(fn: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Return the names of the parameters of `fn` after the state, as (required, optional)."""
    required, optional = [], []
    for parameter in list(inspect.signature(fn).parameters.values())[1:]:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.default is parameter.empty:
            required.append(parameter.name)
        else:
            optional.append(parameter.name)
    return required, optional


class _FunctionAction(SingleStepAction):
    """An action that calls a function. This is the base of the plain and the streaming version.

    Args:
        fn: The function to call, with the state first and the inputs as keyword arguments.
        reads: The state keys that the function reads.
        writes: The state keys that the function writes.
        bound_params: Keyword arguments to pass in every call.
        input_spec: The names of the inputs, as (required, optional). By default they come from the
            signature of `originating_fn`.
        originating_fn: The function that the user wrote, if `fn` is an adapter around it.
        schema: The types of the action's states and result.
        tags: The action's tags.
    """

    ACTION_FUNCTION = "action_function"
    """The name of the attribute in which a decorated function holds its action."""

    def __init__(
        self,
        fn: Callable[..., Any],
        reads: Iterable[str],
        writes: Iterable[str],
        bound_params: dict[str, Any] | None = None,
        input_spec: tuple[list[str], list[str]] | None = None,
        originating_fn: Callable[..., Any] | None = None,
        schema: ActionSchema[Any, Any, Any] = DEFAULT_SCHEMA,
        tags: Iterable[str] | None = None,
    ) -> None:
        super().__init__()
        self.fn = fn
        self.originating_fn = originating_fn or fn
        self._reads = _as_list(reads)
        self._writes = _as_list(writes)
        self._tags = _as_list(tags or ())
        self.bound_params = bound_params or {}
        self._input_spec = input_spec or _find_inputs(self.originating_fn)
        self._schema = schema

    @property
    def reads(self) -> list[str]:
        return self._reads

    @property
    def writes(self) -> list[str]:
        return self._writes

    @property
    def tags(self) -> list[str]:
        return self._tags

    @property
    def schema(self) -> ActionSchema[Any, Any, Any]:
        return self._schema

    @property
    def inputs(self) -> tuple[list[str], list[str]]:
        """Return the names of the inputs that are not bound, as (required, optional)."""
        required, optional = self._input_spec
        return (
            [name for name in required if name not in self.bound_params],
            [name for name in optional if name not in self.bound_params],
        )

    def with_params(self: _FunctionActionT, /, **kwargs: Any) -> _FunctionActionT:
        """Return a copy of this action that passes `kwargs` to its function in every call."""
        bound = copy.copy(self)
        bound.bound_params = self.bound_params | kwargs
        return bound

    def _as_method_of(self: _FunctionActionT, instance: object) -> _FunctionActionT:
        """Return a copy of this action that passes `instance` to its function as `self`."""
        bound = copy.copy(self)
        bound.fn = types.MethodType(self.fn, instance)
        bound._input_spec = _find_inputs(bound.fn)
        return bound


class FunctionBasedAction(_FunctionAction):
    """The action that `@action` makes from a function.

    The base class describes the constructor's arguments.
    """

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        return self.fn(state, **self.bound_params, **run_kwargs)

    def is_async(self) -> bool:
        return returns_coroutine(self.fn)


class FunctionBasedStreamingAction(_FunctionAction, SingleStepStreamingAction):
    """The action that `@streaming_action` makes from a generator function.

    The base class describes the constructor's arguments.
    """

    def stream_run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        return self.fn(state, **self.bound_params, **run_kwargs)

    def is_async(self) -> bool:
        return returns_async_generator(self.fn)


def _attach_action(fn: Any, function_action: _FunctionAction) -> ActionFunction:
    """Attach an action and a `bind` method to `fn`, and return it.

    If `fn` already has an action, or is not a plain function, a new wrapper around it gets the
    attributes and is returned instead.
    """
    if hasattr(fn, function_action.ACTION_FUNCTION) or not inspect.isfunction(fn):
        fn = type_eraser(fn)
    fn.action_function = function_action
    fn._decorated = fn  # `_warn_if_wrapped` uses this to tell `fn` from a later wrapper around it.
    fn.bind = functools.partial(_bind, fn)
    return cast(ActionFunction, fn)


def _bind(fn: ActionFunction, /, **kwargs: Any) -> ActionFunction:
    """Implement `ActionFunction.bind` for the decorated function `fn`."""
    # A wrapper from a decorator above `@action` has a copy of `bind`, which still passes the inner
    # function as `fn`. The wrapper can be found only under the function's name in its module.
    module_attribute = getattr(fn, "__globals__", {}).get(fn.__name__)
    if getattr(module_attribute, "_decorated", None) is fn:
        _warn_if_wrapped(module_attribute, fn.__name__)
    return _attach_action(fn, fn.action_function.with_params(**kwargs))


def _warn_if_wrapped(candidate: Any, action_name: str) -> None:
    """Log a warning, once, if `candidate` is a wrapper from a decorator above `@action`.

    `functools.wraps` copies the action onto such a wrapper. The action still calls the inner
    function, so the decorator would silently have no effect.
    """
    function = getattr(candidate, "__func__", candidate)
    decorated: Any = getattr(function, "_decorated", function)
    if decorated is not function and not vars(decorated).get("_has_warned"):
        decorated._has_warned = True
        logger().warning(
            "Action %r has a decorator above @action, which is not applied when the action runs. "
            "Put it below @action.",
            action_name,
        )


class _ActionDecorator:
    """The base of the two decorators, which differ in the class of action that they make."""

    _action_class: ClassVar[type[FunctionBasedAction | FunctionBasedStreamingAction]]

    def __init__(
        self, reads: Iterable[str], writes: Iterable[str], tags: Iterable[str] | None = None
    ) -> None:
        self.reads = reads
        self.writes = writes
        self.tags = tags

    def __call__(self, fn: Callable[..., Any]) -> ActionFunction:
        return _attach_action(fn, self._action_class(fn, self.reads, self.writes, tags=self.tags))

    @classmethod
    def _decorate_typed(
        cls, typed: TypedFunction, adapter: Callable[..., Any], tags: list[str] | None
    ) -> ActionFunction:
        """Attach an action to `typed.fn`. The action calls `adapter`, a method of `typed`."""
        function_action = cls._action_class(
            adapter, typed.reads, typed.writes, originating_fn=typed.fn, schema=typed, tags=tags
        )
        return _attach_action(typed.fn, function_action)


class action(_ActionDecorator):
    """A decorator that makes an action from a sync or async function.

    The function takes the state first, and its other parameters are the action's inputs. It returns
    the new state, or (result, new state) where the result is a dict.

    Args:
        reads: The state keys that the function reads.
        writes: The state keys that the function writes.
        tags: Labels by which halts and policies can select the action, as `@tag:<name>`.
    """

    _action_class = FunctionBasedAction

    @staticmethod
    def pydantic(
        reads: list[str],
        writes: list[str],
        state_input_type: type | None = None,
        state_output_type: type | None = None,
        tags: list[str] | None = None,
    ) -> Callable[[Callable[..., Any]], ActionFunction]:
        """Return a decorator for a function that takes and returns the state as a pydantic model.

        Pass both models or neither. With neither, they come from the annotations of the function's
        `state` parameter and of its return value.

        Args:
            reads: The fields that the function reads.
            writes: The fields that the function writes.
            state_input_type: The model that the function takes.
            state_output_type: The model that the function returns.
            tags: Labels by which halts and policies can select the action, as `@tag:<name>`.

        Raises:
            ValueError: The decorator raises this if a type is not a pydantic model, or lacks a
                field in `reads` or `writes`.
        """

        def decorate(fn: Callable[..., Any]) -> ActionFunction:
            input_model, output_model = state_input_type, state_output_type
            if input_model is None and output_model is None:
                hints = get_type_hints(fn)
                input_model, output_model = hints.get("state"), hints.get("return")
            typed = TypedFunction(fn, tuple(reads), tuple(writes), input_model, output_model, dict)
            if returns_coroutine(fn):
                return action._decorate_typed(typed, typed.run_async, tags)
            return action._decorate_typed(typed, typed.run, tags)

        return decorate


class streaming_action(_ActionDecorator):
    """A decorator that makes a streaming action from a sync or async generator function.

    The generator takes the state first, and its other parameters are the action's inputs. It yields
    (item, None) for each item, and finally (result, new state).

    Args:
        reads: The state keys that the generator reads.
        writes: The state keys that the generator writes.
        tags: Labels by which halts and policies can select the action, as `@tag:<name>`.
    """

    _action_class = FunctionBasedStreamingAction

    @staticmethod
    def pydantic(
        reads: list[str],
        writes: list[str],
        state_input_type: type,
        state_output_type: type,
        stream_type: type,
        tags: list[str] | None = None,
    ) -> Callable[[Callable[..., Any]], ActionFunction]:
        """Return a decorator for a generator that takes and yields the state as a pydantic model.

        Args:
            reads: The fields that the generator reads.
            writes: The fields that the generator writes.
            state_input_type: The model that the generator takes.
            state_output_type: The model that the generator yields in its last pair.
            stream_type: The type of the items. The final result must be an instance of it.
            tags: Labels by which halts and policies can select the action, as `@tag:<name>`.

        Raises:
            ValueError: The decorator raises this if a state type is not a pydantic model, or lacks
                a field in `reads` or `writes`.
        """

        def decorate(fn: Callable[..., Any]) -> ActionFunction:
            typed = TypedFunction(
                fn, tuple(reads), tuple(writes), state_input_type, state_output_type, stream_type
            )
            if returns_async_generator(fn):
                return streaming_action._decorate_typed(typed, typed.stream_async, tags)
            return streaming_action._decorate_typed(typed, typed.stream, tags)

        return decorate


def create_action(action_: Callable[..., Any] | Action, name: str) -> Action:
    """Return a named action that is ready to be added to a graph.

    Args:
        action_: A function or bound method decorated with `@action` or `@streaming_action`, or an
            `Action` that has no name yet.
        name: The name that the action has in the graph.

    Raises:
        ValueError: `action_` is not an action, or already has a name.
    """
    unnamed = getattr(action_, FunctionBasedAction.ACTION_FUNCTION, action_)
    if not isinstance(unnamed, Action):
        raise ValueError(
            f"{name!r} is not an action. Decorate it with @action(reads=..., writes=...), "
            "or pass an instance of an Action subclass."
        )
    _warn_if_wrapped(action_, name)
    if inspect.ismethod(action_) and isinstance(unnamed, _FunctionAction):
        unnamed = unnamed._as_method_of(action_.__self__)
    return unnamed.with_name(name)


def type_eraser(func: Callable[..., Any]) -> Callable[..., Any]:
    """Return a wrapper around `func` that hides its signature from type checkers.

    Use it on an override of `run` that names its own inputs, which a type checker would otherwise
    reject. The wrapper is async, or a generator, if `func` is.
    """

    def function_wrapper(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def generator_wrapper(*args: Any, **kwargs: Any) -> Any:
        return (yield from func(*args, **kwargs))

    async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await func(*args, **kwargs)

    async def async_generator_wrapper(*args: Any, **kwargs: Any) -> Any:
        items = func(*args, **kwargs)
        try:
            async for item in items:
                yield item
        finally:
            await items.aclose()

    return wrap_like(
        func, function_wrapper, generator_wrapper, coroutine_wrapper, async_generator_wrapper
    )
