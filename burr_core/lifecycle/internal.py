"""Sorts an application's hooks once, and calls them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from burr_core.action.driver import uninterrupted
from burr_core.lifecycle.base import LifecycleAdapter
from burr_core.log import logger

_METHOD_OF = {
    kind: next(iter(kind.__abstractmethods__))
    for kind in LifecycleAdapter.__subclasses__()
    if kind.__module__ == LifecycleAdapter.__module__
}


class Hook(NamedTuple):
    call: Callable[..., Any]
    is_async: bool
    encloses: bool
    commits: bool
    wants_dict: bool


Hooks = dict[str, tuple[Hook, ...]]

_WITH_DICT: dict[Any, Callable[..., None]] = {}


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
    if isinstance(adapter, type):
        raise ValueError(f"Hook {adapter.__name__} is a class. Pass an instance of it.")
    kind: type = type(adapter)
    if not _methods_of(kind):
        raise ValueError(
            f"{type(adapter).__name__} is not a hook and would never be called. Derive it from "
            "a class in burr_core.lifecycle, such as PostRunStepHook."
        )


def takes_dict(method: Callable[[Any, dict[str, Any]], None]) -> Callable[..., None]:
    """For a sync hook method on the hot path: it reads the keywords from one shared dict."""

    def with_keywords(self: Any, **details: Any) -> None:
        method(self, details)

    _WITH_DICT[with_keywords] = method
    return with_keywords


def _with_only(method: Callable[..., Any], keywords: list[str], /, **details: Any) -> Any:
    return method(**{keyword: details[keyword] for keyword in keywords if keyword in details})


class LifecycleAdapterSet:
    def __init__(self, *adapters: LifecycleAdapter) -> None:
        self.adapters = list({id(adapter): adapter for adapter in adapters}.values())
        found: dict[str, list[Hook]] = {name: [] for name in _METHOD_OF.values()}
        for adapter in self.adapters:
            check_adapter(adapter)
            for name, keywords in _methods_of(type(adapter)).items():
                call = method = getattr(adapter, name)
                if keywords is not None:
                    call = functools.partial(_with_only, method, keywords)
                is_async = inspect.iscoroutinefunction(method)
                direct = _WITH_DICT.get(getattr(method, "__func__", None))
                if direct is not None:
                    call = functools.partial(direct, adapter)
                found[name].append(
                    Hook(call, is_async, adapter.encloses, adapter.commits, bool(direct))
                )
        self.for_async: Hooks = {name: _in_order(name, hooks) for name, hooks in found.items()}
        self.for_sync: Hooks = {
            name: tuple([hook for hook in hooks if not hook.is_async]) if hooks else ()
            for name, hooks in self.for_async.items()
        }
        self.has_async = self.for_sync != self.for_async
        self.commits = any(hook.commits for hook in found["post_run_step"])


def _in_order(name: str, hooks: list[Hook]) -> tuple[Hook, ...]:
    """Sync then async, each as registered, inside the hooks that enclose them."""
    if len(hooks) < 2:
        return tuple(hooks)
    outer = [hook for hook in hooks if hook.encloses]
    inner = sorted((hook for hook in hooks if not hook.encloses), key=lambda hook: hook.is_async)
    return (*inner, *reversed(outer)) if name.startswith("post_") else (*outer, *inner)


def prevailing(first: BaseException | None, later: BaseException | None) -> BaseException | None:
    """The error that the caller gets: the first, unless a later one asks the program to stop."""
    if first is None or later is None or first is later:
        return first if later is None else later
    if isinstance(first, Exception) and not isinstance(later, Exception):
        first, later = later, first
    if isinstance(later, Exception):  # a repeated cancellation is no news
        logger().error("A second error occurred while the first was being handled.", exc_info=later)
    return first


async def dispatch(
    hooks: tuple[Hook, ...],
    details: dict[str, Any],
    undo: Callable[[BaseException], None] | None = None,
) -> BaseException | None:
    """Call every hook, whatever an earlier one raised, and return the error to raise."""
    failure = None
    for call, is_async, encloses, commits, wants_dict in hooks:
        if failure is not None and encloses and details.get("exception", failure) is None:
            details["exception"] = failure
        try:
            if wants_dict:
                call(details)
            elif not is_async:
                call(**details)
            elif commits:  # if a save could be cancelled, nobody would know whether it happened
                failure = prevailing(
                    failure, await uninterrupted(functools.partial(call, **details))
                )
            else:
                await call(**details)
        except BaseException as error:
            if commits and undo is not None:
                undo(error)
            failure = prevailing(failure, error)
    return failure
