"""Actions written as decorated functions."""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol, TypeVar, cast, get_type_hints

from burr_core.action.base import DEFAULT_SCHEMA, Action, SingleStepAction
from burr_core.action.streaming import SingleStepStreamingAction
from burr_core.action.typed_functions import Typed
from burr_core.action.wrappers import returns_async_generator, returns_coroutine
from burr_core.log import logger
from burr_core.state import State
from burr_core.typing import ActionSchema

_FunctionActionT = TypeVar("_FunctionActionT", bound="_FunctionAction")


class ActionFunction(Protocol):
    """A decorated function. It can still be called directly."""

    action_function: Any
    __name__: str

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def bind(self, **kwargs: Any) -> ActionFunction:
        """A copy with these parameters fixed, so that they are no longer inputs."""


def _names(keys: Iterable[str]) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys)


def _inputs_of(fn: Callable[..., Any]) -> tuple[list[str], list[str]]:
    """Required and optional inputs: the named parameters after the state."""
    named = [
        parameter
        for parameter in list(inspect.signature(fn).parameters.values())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return (
        [parameter.name for parameter in named if parameter.default is parameter.empty],
        [parameter.name for parameter in named if parameter.default is not parameter.empty],
    )


class _FunctionAction(SingleStepAction):
    ACTION_FUNCTION = "action_function"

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
        self._reads, self._writes, self._tags = _names(reads), _names(writes), _names(tags or ())
        self.bound_params = bound_params or {}
        self._parameters = input_spec or _inputs_of(self.originating_fn)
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
        required, optional = (
            [name for name in names if name not in self.bound_params] for names in self._parameters
        )
        return required, optional

    def with_params(self: _FunctionActionT, /, **kwargs: Any) -> _FunctionActionT:
        bound = copy.copy(self)
        bound.bound_params = self.bound_params | kwargs
        return bound

    def _of_instance(self: _FunctionActionT, instance: object) -> _FunctionActionT:
        method = copy.copy(self)
        method.fn = types.MethodType(self.fn, instance)
        method._parameters = _inputs_of(method.fn)
        return method


class FunctionBasedAction(_FunctionAction):
    """The action that `@action` makes of a function."""

    def run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        return self.fn(state, **self.bound_params, **run_kwargs)

    def is_async(self) -> bool:
        return returns_coroutine(self.fn)


class FunctionBasedStreamingAction(_FunctionAction, SingleStepStreamingAction):
    """The action that `@streaming_action` makes of a generator."""

    def stream_run_and_update(self, state: State[Any], **run_kwargs: Any) -> Any:
        return self.fn(state, **self.bound_params, **run_kwargs)

    def is_async(self) -> bool:
        return returns_async_generator(self.fn)


def as_action_function(fn: Any, made: _FunctionAction) -> ActionFunction:
    """Mark `fn` as standing for an action. One that already stands for another is copied."""
    if hasattr(fn, made.ACTION_FUNCTION) or not inspect.isfunction(fn):
        fn = type_eraser(fn)
    fn.action_function, fn._decorated = made, fn
    fn.bind = functools.partial(_bind, fn)
    return cast(ActionFunction, fn)


def _bind(fn: ActionFunction, /, **kwargs: Any) -> ActionFunction:
    # A wrapper has a copy of this `bind`, so it is found only by the name that it took over.
    named = getattr(fn, "__globals__", {}).get(fn.__name__)
    if getattr(named, "_decorated", None) is fn:
        _warn_if_wrapped(named, fn.__name__)
    return as_action_function(fn, fn.action_function.with_params(**kwargs))


def _warn_if_wrapped(given: Any, name: str) -> None:
    """`functools.wraps` copies the action onto a wrapper, which the action knows nothing of."""
    function = getattr(given, "__func__", given)
    decorated: Any = getattr(function, "_decorated", function)
    if decorated is not function and not vars(decorated).get("_is_warned_of"):
        decorated._is_warned_of = True
        logger().warning(
            "Action %r has a decorator above @action, which is not applied when the action runs. "
            "Put it below @action.",
            name,
        )


class _Decorator:
    _makes: ClassVar[type[FunctionBasedAction | FunctionBasedStreamingAction]]

    def __init__(
        self, reads: Iterable[str], writes: Iterable[str], tags: Iterable[str] | None = None
    ) -> None:
        self.reads, self.writes, self.tags = reads, writes, tags

    def __call__(self, fn: Callable[..., Any]) -> ActionFunction:
        return as_action_function(fn, self._makes(fn, self.reads, self.writes, tags=self.tags))

    @classmethod
    def _typed(
        cls, typed: Typed, entry: Callable[..., Any], tags: list[str] | None
    ) -> ActionFunction:
        made = cls._makes(
            entry, typed.reads, typed.writes, originating_fn=typed.fn, schema=typed, tags=tags
        )
        return as_action_function(typed.fn, made)


class action(_Decorator):
    """Make an action of a function that returns the new state, or (result, new state)."""

    _makes = FunctionBasedAction

    @staticmethod
    def pydantic(
        reads: list[str],
        writes: list[str],
        state_input_type: type | None = None,
        state_output_type: type | None = None,
        tags: list[str] | None = None,
    ) -> Callable[[Callable[..., Any]], ActionFunction]:
        """The same for a function that takes and returns a pydantic model.

        The types default to the annotations of the `state` parameter and of the return.
        """

        def decorate(fn: Callable[..., Any]) -> ActionFunction:
            takes, gives = state_input_type, state_output_type
            if takes is None and gives is None:
                hints = get_type_hints(fn)
                takes, gives = hints.get("state"), hints.get("return")
            typed = Typed(fn, tuple(reads), tuple(writes), takes, gives, dict)
            entry = typed.run_async if returns_coroutine(fn) else typed.run
            return action._typed(typed, entry, tags)

        return decorate


class streaming_action(_Decorator):
    """Make an action of a generator that yields (item, None), and last (result, new state)."""

    _makes = FunctionBasedStreamingAction

    @staticmethod
    def pydantic(
        reads: list[str],
        writes: list[str],
        state_input_type: type,
        state_output_type: type,
        stream_type: type,
        tags: list[str] | None = None,
    ) -> Callable[[Callable[..., Any]], ActionFunction]:
        """The same for a generator that takes, and last yields, a pydantic model."""

        def decorate(fn: Callable[..., Any]) -> ActionFunction:
            models = state_input_type, state_output_type, stream_type
            typed = Typed(fn, tuple(reads), tuple(writes), *models)
            entry = typed.stream_async if returns_async_generator(fn) else typed.stream
            return streaming_action._typed(typed, entry, tags)

        return decorate


def create_action(action_: Callable[..., Any] | Action, name: str) -> Action:
    """A decorated function, or an `Action`, as an action with this name."""
    made = getattr(action_, FunctionBasedAction.ACTION_FUNCTION, action_)
    if not isinstance(made, Action):
        raise ValueError(
            f"{name!r} is not an action. Decorate it with @action(reads=..., writes=...), "
            "or pass an instance of an Action subclass."
        )
    _warn_if_wrapped(action_, name)
    if inspect.ismethod(action_) and isinstance(made, _FunctionAction):
        made = made._of_instance(action_.__self__)
    return made.with_name(name)


def type_eraser(func: Callable[..., Any]) -> Callable[..., Any]:
    """Hide a signature from type checkers, so that an override may name its own inputs."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from func(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await func(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        items = func(*args, **kwargs)
        try:
            async for item in items:
                yield item
        finally:
            await items.aclose()

    kinds = (
        (inspect.isasyncgenfunction, async_generator),
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
    )
    return functools.wraps(func)(next((wrap for fits, wrap in kinds if fits(func)), plain))
