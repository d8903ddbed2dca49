"""Tells whether a function is async, even behind a decorator that is not."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

# A wrapper that calls one of these runs the coroutine itself, as with `asyncio.run`.
_RUNNERS = frozenset({"run", "run_until_complete", "run_coroutine_threadsafe"})


def returns_coroutine(function: Callable[..., Any]) -> bool:
    """Return whether `function` is an `async def`, or a `functools.wraps` wrapper around one."""
    return _is_or_wraps(function, inspect.iscoroutinefunction)


def returns_async_generator(function: Callable[..., Any]) -> bool:
    """Return whether `function` is an async generator, or a plain wrapper around one."""
    return _is_or_wraps(function, inspect.isasyncgenfunction)


def _is_or_wraps(function: Callable[..., Any], is_wanted: Callable[[Any], bool]) -> bool:
    if not hasattr(function, "__wrapped__"):
        return is_wanted(function)
    return is_wanted(inspect.unwrap(function, stop=_decides_its_own_result))


def _decides_its_own_result(wrapper: Any) -> bool:
    """Return False for a plain function, which is taken to return what the wrapped one does."""
    code = getattr(wrapper, "__code__", None)
    special = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR
    return code is None or bool(code.co_flags & special) or not _RUNNERS.isdisjoint(code.co_names)
