"""Helpers for decorated functions, which may be sync or async, and may be generators.

`returns_coroutine` and `returns_async_generator` tell whether a function is async, even behind a
decorator that is not. `wrap_like` lets our own decorators keep a function async or a generator.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

# A wrapper that uses one of these names is assumed to run the coroutine itself, as with
# `asyncio.run`.
_COROUTINE_RUNNERS = frozenset({"run", "run_until_complete", "run_coroutine_threadsafe"})
_ASYNC_OR_GENERATOR = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR


def returns_coroutine(function: Callable[..., Any]) -> bool:
    """Return whether `function` is an `async def`, or a `functools.wraps` wrapper around one."""
    return _is_or_wraps(function, inspect.iscoroutinefunction)


def returns_async_generator(function: Callable[..., Any]) -> bool:
    """Return whether `function` is an async generator, or a plain wrapper around one."""
    return _is_or_wraps(function, inspect.isasyncgenfunction)


def _is_or_wraps(function: Callable[..., Any], predicate: Callable[[Any], bool]) -> bool:
    """Apply `predicate` to `function`, looking through wrappers that only pass the call on."""
    if not hasattr(function, "__wrapped__"):
        return predicate(function)
    return predicate(inspect.unwrap(function, stop=_decides_its_own_result))


def _decides_its_own_result(wrapper: Any) -> bool:
    """Return whether a wrapper may return something other than what the wrapped function does.

    That is so for a callable object, an async function, a generator, and a function that runs a
    coroutine itself. Any other function is assumed to pass the result through.
    """
    code = getattr(wrapper, "__code__", None)
    if code is None or code.co_flags & _ASYNC_OR_GENERATOR:
        return True
    return not _COROUTINE_RUNNERS.isdisjoint(code.co_names)


def wrap_like(
    function: Callable[..., Any],
    function_wrapper: Callable[..., Any],
    generator_wrapper: Callable[..., Any],
    coroutine_wrapper: Callable[..., Any],
    async_generator_wrapper: Callable[..., Any],
) -> Callable[..., Any]:
    """Return the wrapper that is the same sort of function as `function`, with its metadata."""
    if inspect.isasyncgenfunction(function):
        wrapper = async_generator_wrapper
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine_wrapper
    elif inspect.isgeneratorfunction(function):
        wrapper = generator_wrapper
    else:
        wrapper = function_wrapper
    return functools.wraps(function)(wrapper)
