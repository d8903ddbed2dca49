"""What hooks cannot give on Apache Burr: one run for an `iterate`, and context in a stream."""

from __future__ import annotations

import contextlib
import contextvars
import types
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any

from burr_core.lifecycle import ExecuteMethod
from burr_otel import faults
from burr_otel.hosts.apache.adapter import adapter_of

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def _as_one_run(
    app: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[None]:
    adapter, error = adapter_of(app), None
    if adapter is None or adapter.is_within_call():
        yield
        return
    with faults.contained():
        given = dict(zip(("halt_after", "halt_before", "inputs"), args, strict=False)) | kwargs
        adapter.begin_call(ExecuteMethod(method), given, is_wrapped=True)
    call = adapter.call
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        with faults.contained():
            if adapter.call is call:
                adapter.end_call(error)


def _iterating(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Generator[Any, None, Any]:
    with _as_one_run(app, wrapped.__name__, args, kwargs):
        return (yield from wrapped(*args, **kwargs))


async def _iterating_async(wrapped: Any, app: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    with _as_one_run(app, wrapped.__name__, args, kwargs):
        async with contextlib.aclosing(wrapped(*args, **kwargs)) as steps:
            async for step in steps:
                yield step


class _InContext:
    """Advances a sync or async generator inside a context, wherever its consumer is."""

    def __init__(self, generator: Any, context: contextvars.Context) -> None:
        self._generator, self._context = generator, context

    def __next__(self) -> Any:
        return self._context.run(next, self._generator)

    @types.coroutine
    def __anext__(self) -> Generator[Any, Any, Any]:
        pending = self._generator.__anext__()
        resume, argument = pending.send, None
        while True:
            try:
                awaited = self._context.run(resume, argument)
            except StopIteration as finished:
                return finished.value
            try:
                resume, argument = pending.send, (yield awaited)
            except BaseException as thrown:
                resume, argument = pending.throw, thrown


def _with_context(app: Any, opened: Any) -> Any:
    with faults.contained():
        adapter, container = adapter_of(app), opened[1]
        if adapter is not None and (context := adapter.stream_context) is not None:
            adapter.stream_context = None
            container.streaming_result_generator = _InContext(
                container.streaming_result_generator, context
            )
    return opened


def _streaming(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    return _with_context(app, wrapped(*args, **kwargs))


async def _streaming_async(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    return _with_context(app, await wrapped(*args, **kwargs))


BY_METHOD: dict[str, Wrapper] = {
    "iterate": _iterating,
    "stream_iterate": _iterating,
    "aiterate": _iterating_async,
    "astream_iterate": _iterating_async,
    "stream_result": _streaming,
    "astream_result": _streaming_async,
}
