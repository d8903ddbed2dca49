"""The machinery that calls hooks.

An "adapter" is a hook object, which may implement several hook methods. `LifecycleAdapterSet` sorts
the methods of an application's adapters once, when the application is built. `dispatch` then calls
them for each event. The decorators `takes_event` and `takes_dict` change how a method is called.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from burr_core.action.wrappers import returns_coroutine
from burr_core.lifecycle.base import LifecycleAdapter
from burr_core.lifecycle.events import as_keywords, from_keywords
from burr_core.log import logger

_Event = TypeVar("_Event")
_Returned = TypeVar("_Returned")

COMMIT = "commit"
"""The key in `Hooks` for the `post_run_step` methods of adapters that set `commits`.

These methods save the step, and run before the other `post_run_step` methods.
"""

_FROM_A_HOOK_ATTRIBUTE = "__burr_from_a_hook__"

# Each hook class in `base.py` declares exactly one abstract method.
_METHOD_NAME_BY_BASE = {
    base: next(iter(base.__abstractmethods__))
    for base in LifecycleAdapter.__subclasses__()
    if base.__module__ == LifecycleAdapter.__module__
}


@dataclass(slots=True)
class Hook:
    """One hook method of one adapter, ready to be called."""

    call: Callable[[Any], Any]
    """Calls the method. It takes the event if `wants_event`, and otherwise a dict of keywords."""
    wants_event: bool
    """True if the method is decorated with `takes_event`."""
    may_edit_keywords: bool
    """True if the method is decorated with `takes_dict`, and so gets the shared dict itself."""
    is_async: bool
    encloses: bool
    """The value of the adapter's `encloses` attribute."""


Hooks = dict[str, tuple[Hook, ...]]
"""Maps the name of a hook method, or `COMMIT`, to the hooks to call, in order."""


def takes_event(
    kind: type[_Event],
) -> Callable[[Callable[[Any, _Event], _Returned]], Callable[..., _Returned]]:
    """Decorate a hook method, sync or async, so that it receives an event instead of keywords.

    The decorated method can still be called with keywords, as a subclass does through `super()`.

    Args:
        kind: The class of the event, such as `StepEnded` for `post_run_step`.
    """
    return lambda method: _accept_keywords(method, kind)


def takes_dict(method: Callable[[Any, dict[str, Any]], _Returned]) -> Callable[..., _Returned]:
    """Decorate a hook method, sync or async, so that it receives its keywords as one dict.

    If the method changes the dict, the later hooks for the same event see the changes.
    """
    return _accept_keywords(method, None)


def _accept_keywords(method: Callable[..., Any], event_class: Any) -> Callable[..., Any]:
    """Wrap `method`, which takes an event or a dict, in a function that takes keywords."""

    def wrapper(self: Any, **keywords: Any) -> Any:
        if event_class is None:
            return method(self, keywords)
        return method(self, from_keywords(event_class, keywords))

    wrapper.__doc__ = method.__doc__
    # `_prepare_hook` reads this attribute, so that the engine can call `method` directly.
    wrapper._undecorated = wrapper, method, event_class is not None  # type: ignore[attr-defined]
    return wrapper


@functools.lru_cache(maxsize=256)
def _find_hook_methods(adapter_class: type) -> dict[str, list[str] | None]:
    """Map each hook method of a class to its parameter names, or to None if it has `**kwargs`."""
    methods: dict[str, list[str] | None] = {}
    for base in adapter_class.__mro__:
        if base not in _METHOD_NAME_BY_BASE:
            continue
        name = _METHOD_NAME_BY_BASE[base]
        signature = inspect.signature(getattr(adapter_class, name))
        parameters = list(signature.parameters.values())[1:]  # The first parameter is `self`.
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            methods[name] = None
        else:
            methods[name] = [parameter.name for parameter in parameters]
    return methods


def check_adapter(adapter: object) -> None:
    """Raise `ValueError` unless `adapter` is an instance of at least one hook class."""
    if isinstance(adapter, type):
        raise ValueError(f"Hook {adapter.__name__} is a class. Pass an instance of it.")
    adapter_class: type = type(adapter)
    if not _find_hook_methods(adapter_class):
        raise ValueError(
            f"{adapter_class.__name__} is not a hook and would never be called. Derive it from "
            "a class in burr_core.lifecycle, such as PostRunStepHook."
        )


def _prepare_hook(
    adapter: LifecycleAdapter, method_name: str, parameter_names: list[str] | None
) -> Hook:
    """Return the `Hook` that calls one method of `adapter` in the way that the method expects."""
    method = getattr(adapter, method_name)
    function = getattr(method, "__func__", None)
    wrapper, original, wants_event = getattr(function, "_undecorated", (None, None, False))
    # A user's decorator on top of ours copies `_undecorated` through `functools.wraps`. It must
    # not be bypassed, so the original is called directly only if our wrapper is the outermost.
    if original is not None and wrapper is function:
        call = original.__get__(adapter)
        may_edit_keywords = not wants_event
        is_async = inspect.iscoroutinefunction(original)
    else:
        call = functools.partial(_call_with_keywords, method, parameter_names)
        wants_event = may_edit_keywords = False
        is_async = returns_coroutine(method)
    return Hook(call, wants_event, may_edit_keywords, is_async, adapter.encloses)


def _call_with_keywords(
    method: Callable[..., Any], parameter_names: list[str] | None, keywords: dict[str, Any]
) -> Any:
    """Call `method` with the keywords in `parameter_names`, or with all of them if that is None."""
    if parameter_names is None:
        return method(**keywords)
    return method(**{name: keywords[name] for name in parameter_names if name in keywords})


class LifecycleAdapterSet:
    """An application's hooks, grouped by method and sorted into the order in which they run.

    Args:
        *adapters: The hook objects. An object that is given twice is used once.

    Attributes:
        adapters: The hook objects, in the order given.
        for_async: The hooks that an async call runs, which are all of them.
        for_sync: The hooks that a sync call runs, which leave out the async methods.
        has_async: Whether any hook method is async.
        may_edit_state: Whether any hook is the user's, and so may edit the state in place. A
            built-in class says that it does not by `_leaves_state_alone`, which is not inherited.

    Raises:
        ValueError: One of the objects is not a hook.
    """

    def __init__(self, *adapters: LifecycleAdapter) -> None:
        self.adapters = list({id(adapter): adapter for adapter in adapters}.values())
        hooks_by_phase: dict[str, list[Hook]] = {
            phase: [] for phase in (*_METHOD_NAME_BY_BASE.values(), COMMIT)
        }
        for adapter in self.adapters:
            check_adapter(adapter)
            for method_name, parameter_names in _find_hook_methods(type(adapter)).items():
                phase = method_name
                if adapter.commits and method_name == "post_run_step":
                    phase = COMMIT
                    if adapter.encloses:
                        logger().warning(
                            "Hook %s both commits and encloses. Its post_run_step runs in the "
                            "commit phase, before those of the hooks that do not commit.",
                            type(adapter).__name__,
                        )
                hooks_by_phase[phase].append(_prepare_hook(adapter, method_name, parameter_names))

        self.for_async: Hooks = {}
        self.for_sync: Hooks = {}
        for phase, hooks in hooks_by_phase.items():
            if not hooks:
                self.for_async[phase] = self.for_sync[phase] = ()
                continue
            sorted_hooks = _sort_hooks(phase, hooks)
            self.for_async[phase] = sorted_hooks
            self.for_sync[phase] = tuple([hook for hook in sorted_hooks if not hook.is_async])
        self.may_edit_state = not all(
            "_leaves_state_alone" in vars(type(adapter)) for adapter in self.adapters
        )
        self.has_async = self.for_sync != self.for_async


def _sort_hooks(phase: str, hooks: list[Hook]) -> tuple[Hook, ...]:
    """Return the hooks of one phase in the order in which they run.

    Sync hooks run before async ones, and otherwise in the order of registration. Hooks with
    `encloses` run first in a `pre_` or `do_` phase. In any other they run last, and in reverse
    order if that phase ends what a `pre_` phase began.
    """
    if len(hooks) < 2:
        return tuple(hooks)
    enclosing = [hook for hook in hooks if hook.encloses]
    others = [hook for hook in hooks if not hook.encloses]
    others.sort(key=lambda hook: hook.is_async)
    if phase.startswith(("pre_", "do_")):
        return (*enclosing, *others)
    if phase == "post_application_create":
        return (*others, *enclosing)
    return (*others, *reversed(enclosing))


def choose_error(first: BaseException | None, later: BaseException | None) -> BaseException | None:
    """Return the one of two errors that should be raised, and log the other.

    The first error wins, unless it is an ordinary `Exception` and the later one asks the program
    to stop, as `KeyboardInterrupt` and `CancelledError` do. Either argument may be None.
    """
    if later is None:
        return first
    if first is None or first is later:
        return later
    raised, dropped = first, later
    if isinstance(first, Exception) and not isinstance(later, Exception):
        raised, dropped = later, first
    if isinstance(dropped, Exception):  # A second request to stop is not worth logging.
        logger().error(
            "A second error occurred while the first was being handled.", exc_info=dropped
        )
    return raised


def mark_as_from_a_hook(error: BaseException) -> BaseException:
    """Mark `error` as raised by a hook, and return it.

    A hook's error can propagate out of an action: from a `__tracer` block, a stream or a
    sub-application. The mark keeps it from triggering a retry or a fallback.
    """
    vars(error)[_FROM_A_HOOK_ATTRIBUTE] = True
    return error


def is_from_a_hook(error: BaseException) -> bool:
    """Return whether `error` has been marked by `mark_as_from_a_hook`."""
    return _FROM_A_HOOK_ATTRIBUTE in vars(error)


def update_keywords(keywords: dict[str, Any], event: Any) -> dict[str, Any]:
    """Write the fields of `event` into `keywords`, and return that same dict."""
    keywords.update(as_keywords(event))
    return keywords


async def dispatch(
    hooks: tuple[Hook, ...],
    event: Any,
    keywords: dict[str, Any] | None = None,
    failure: BaseException | None = None,
) -> BaseException | None:
    """Call every hook with `event`, even if an earlier one raises.

    Args:
        hooks: The hooks to call, in order.
        event: One of the events in `events.py`.
        keywords: The dict that hooks with `takes_dict` share. By default a new one is made.
        failure: An error that a hook of an earlier phase has raised.

    Returns:
        The error that the caller should raise, as chosen by `choose_error`, or None.
    """
    for hook in hooks:
        # An enclosing hook is shown an inner hook's error, if the event has an `exception` field
        # and that field is still None.
        if failure is not None and hook.encloses and getattr(event, "exception", failure) is None:
            event = replace(event, exception=failure)
        try:
            if hook.wants_event:
                returned = hook.call(event)
            else:
                if keywords is None:
                    keywords = {}
                returned = hook.call(update_keywords(keywords, event))
            if hook.is_async:
                await returned
            if hook.may_edit_keywords:
                event = from_keywords(type(event), keywords or {})
        except BaseException as error:
            failure = choose_error(failure, mark_as_from_a_hook(error))
    return failure
