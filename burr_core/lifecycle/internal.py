"""Sorts an application's hooks once, and tells them of each event."""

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

__all__ = ["LifecycleAdapterSet", "takes_dict", "takes_event"]

_Event = TypeVar("_Event")
_Returned = TypeVar("_Returned")

COMMIT = "commit"
"""In `Hooks`: the `post_run_step` of the hooks that commit, which run before the others."""

_FROM_A_HOOK = "__burr_from_a_hook__"

_METHOD_OF = {
    kind: next(iter(kind.__abstractmethods__))
    for kind in LifecycleAdapter.__subclasses__()
    if kind.__module__ == LifecycleAdapter.__module__
}


@dataclass(slots=True)
class Hook:
    """One method of one hook. `call` takes the event, or else a dict of its keywords."""

    call: Callable[[Any], Any]
    wants_event: bool
    may_edit: bool
    """Whether the method gets that very dict, as with `takes_dict`."""
    is_async: bool
    encloses: bool


Hooks = dict[str, tuple[Hook, ...]]


def takes_event(
    kind: type[_Event],
) -> Callable[[Callable[[Any, _Event], _Returned]], Callable[..., _Returned]]:
    """Have a hook method, sync or async, take an event of this class in place of keywords.

    A subclass can still call it with keywords.
    """
    return lambda method: _with_keywords(method, kind)


def takes_dict(method: Callable[[Any, dict[str, Any]], _Returned]) -> Callable[..., _Returned]:
    """Have a hook method, sync or async, take its keywords as one dict.

    The hooks that hear of the same moment after it see what it changes there.
    """
    return _with_keywords(method, None)


def _with_keywords(method: Callable[..., Any], kind: Any) -> Callable[..., Any]:
    def call(self: Any, **keywords: Any) -> Any:
        return method(self, keywords if kind is None else from_keywords(kind, keywords))

    call.__doc__ = method.__doc__
    call._undecorated = call, method, kind is not None  # type: ignore[attr-defined]
    return call


@functools.lru_cache(maxsize=256)
def _methods_of(kind: type) -> dict[str, list[str] | None]:
    """The hook methods of a class, each with the keywords it takes, or None if it takes any."""
    methods: dict[str, list[str] | None] = {}
    for name in (_METHOD_OF[parent] for parent in kind.__mro__ if parent in _METHOD_OF):
        parameters = list(inspect.signature(getattr(kind, name)).parameters.values())[1:]
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        methods[name] = None if takes_any else [parameter.name for parameter in parameters]
    return methods


def check_adapter(adapter: object) -> None:
    """Raise ValueError unless this is a hook."""
    if isinstance(adapter, type):
        raise ValueError(f"Hook {adapter.__name__} is a class. Pass an instance of it.")
    kind: type = type(adapter)
    if not _methods_of(kind):
        raise ValueError(
            f"{type(adapter).__name__} is not a hook and would never be called. Derive it from "
            "a class in burr_core.lifecycle, such as PostRunStepHook."
        )


def _hook(adapter: LifecycleAdapter, name: str, named: list[str] | None) -> Hook:
    method = getattr(adapter, name)
    function = getattr(method, "__func__", None)
    wrapper, written, wants_event = getattr(function, "_undecorated", (None, None, False))
    # A decorator of the user's copies the mark with `functools.wraps`, and must not be skipped.
    if written is None or wrapper is not function:
        call = functools.partial(_spread, method, named)
        return Hook(call, False, False, returns_coroutine(method), adapter.encloses)
    is_async = inspect.iscoroutinefunction(written)
    return Hook(written.__get__(adapter), wants_event, not wants_event, is_async, adapter.encloses)


def _spread(method: Callable[..., Any], named: list[str] | None, keywords: dict[str, Any]) -> Any:
    return method(**keywords if named is None else {k: keywords[k] for k in named if k in keywords})


class LifecycleAdapterSet:
    """An application's hooks, by method and in the order in which they run."""

    def __init__(self, *adapters: LifecycleAdapter) -> None:
        self.adapters = list({id(adapter): adapter for adapter in adapters}.values())
        found: dict[str, list[Hook]] = {name: [] for name in (*_METHOD_OF.values(), COMMIT)}
        for adapter in self.adapters:
            check_adapter(adapter)
            for name, named in _methods_of(type(adapter)).items():
                phase = COMMIT if adapter.commits and name == "post_run_step" else name
                if phase == COMMIT and adapter.encloses:
                    logger().warning(
                        "Hook %s both commits and encloses. Its post_run_step runs in the commit "
                        "phase, before those of the hooks that do not commit.",
                        type(adapter).__name__,
                    )
                found[phase].append(_hook(adapter, name, named))
        self.for_async: Hooks = {name: _in_order(name, hooks) for name, hooks in found.items()}
        self.for_sync: Hooks = {
            name: tuple([hook for hook in hooks if not hook.is_async]) if hooks else ()
            for name, hooks in self.for_async.items()
        }
        self.has_async = self.for_sync != self.for_async


def _in_order(name: str, hooks: list[Hook]) -> tuple[Hook, ...]:
    """Sync then async, each as registered, inside the hooks that enclose them."""
    if len(hooks) < 2:
        return tuple(hooks)
    outer = [hook for hook in hooks if hook.encloses]
    inner = sorted((hook for hook in hooks if not hook.encloses), key=lambda hook: hook.is_async)
    return (*outer, *inner) if name.startswith(("pre_", "do_")) else (*inner, *reversed(outer))


def prevailing(first: BaseException | None, later: BaseException | None) -> BaseException | None:
    """The error that the caller gets: the first, unless a later one asks the program to stop."""
    if first is None or later is None or first is later:
        return first if later is None else later
    if isinstance(first, Exception) and not isinstance(later, Exception):
        first, later = later, first
    if isinstance(later, Exception):  # a repeated cancellation is no news
        logger().error("A second error occurred while the first was being handled.", exc_info=later)
    return first


def from_a_hook(error: BaseException) -> BaseException:
    """Mark it, since it may come out of an action: from a block, a stream or a map's child."""
    vars(error)[_FROM_A_HOOK] = True
    return error


def is_from_a_hook(error: BaseException) -> bool:
    return _FROM_A_HOOK in vars(error)


def keywords_in(shared: dict[str, Any], event: Any) -> dict[str, Any]:
    """The shared dict, with the event's keywords in it."""
    shared.update(as_keywords(event))
    return shared


async def dispatch(
    hooks: tuple[Hook, ...],
    event: Any,
    shared: dict[str, Any] | None = None,
    failure: BaseException | None = None,
) -> BaseException | None:
    """Tell every hook, whatever an earlier one raised, and return the error to raise.

    `failure` is what a hook has raised already. `shared` is the dict for `takes_dict`.
    """
    for hook in hooks:
        if failure is not None and hook.encloses and getattr(event, "exception", failure) is None:
            event = replace(event, exception=failure)
        try:
            if hook.wants_event:
                returned = hook.call(event)
            else:
                returned = hook.call(shared := keywords_in({} if shared is None else shared, event))
            if hook.is_async:
                await returned
            if hook.may_edit:
                event = from_keywords(type(event), shared or {})
        except BaseException as error:
            failure = prevailing(failure, from_a_hook(error))
    return failure
