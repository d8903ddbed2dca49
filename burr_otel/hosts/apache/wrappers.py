"""The wrappers that `BurrInstrumentor` puts around methods of Apache Burr's `Application`.

They do two things that a hook cannot. They put all the steps of an `iterate()` under one run span.
They also keep a streaming step's span current while its generator runs, so that other libraries'
spans become children of the step. Each wrapper has the signature that `wrapt` requires.
"""

from __future__ import annotations

import contextlib
import contextvars
import types
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from typing import Any

from burr_core.lifecycle import ExecuteMethod
from burr_otel import faults
from burr_otel.hosts.apache.adapter import find_adapter

Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


@contextlib.contextmanager
def _as_one_run(
    app: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[None]:
    """Trace all the steps that `app` takes inside the `with` statement as one run."""
    adapter = find_adapter(app)
    # Apache Burr's `run()` calls `iterate()` itself, and then the run has begun already.
    if adapter is None or adapter.is_within_call():
        yield
        return
    with faults.contained():
        positional = dict(zip(("halt_after", "halt_before", "inputs"), args, strict=False))
        adapter.begin_call(ExecuteMethod(method), positional | kwargs, is_wrapped=True)
    call, error = adapter.call, None
    try:
        yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        with faults.contained():
            # If the user left the loop and made another call, that call has ended this one.
            if adapter.call is call:
                adapter.end_call(error)


def _wrap_iterate(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Generator[Any, None, Any]:
    with _as_one_run(app, wrapped.__name__, args, kwargs):
        return (yield from wrapped(*args, **kwargs))


async def _wrap_aiterate(wrapped: Any, app: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    with _as_one_run(app, wrapped.__name__, args, kwargs):
        async with contextlib.aclosing(wrapped(*args, **kwargs)) as steps:
            async for step in steps:
                yield step


class _GeneratorInContext:
    """A sync or async generator that always runs in one given context, whoever reads it."""

    def __init__(self, generator: Any, context: contextvars.Context) -> None:
        self._generator = generator
        self._context = context

    def __next__(self) -> Any:
        return self._context.run(next, self._generator)

    @types.coroutine
    def __anext__(self) -> Generator[Any, Any, Any]:
        # `Context.run` cannot await, so this loop does the work of `await` by hand. It runs the
        # generator in the context up to each suspension, passes what it waits for to the event
        # loop, and passes the loop's answer or exception back.
        awaitable = self._generator.__anext__()
        resume, argument = awaitable.send, None
        while True:
            try:
                waiting_for = self._context.run(resume, argument)
            except StopIteration as finished:
                return finished.value
            try:
                resume, argument = awaitable.send, (yield waiting_for)
            except BaseException as thrown:
                resume, argument = awaitable.throw, thrown


def _bind_stream_to_its_step(app: Any, action_and_stream: Any) -> Any:
    """Make the stream that `stream_result()` returned run with its step's span current."""
    with faults.contained():
        adapter, stream = find_adapter(app), action_and_stream[1]
        if adapter is not None and adapter.stream_context is not None:
            context = adapter.stream_context
            adapter.stream_context = None
            stream.streaming_result_generator = _GeneratorInContext(
                stream.streaming_result_generator, context
            )
    return action_and_stream


def _wrap_stream_result(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    return _bind_stream_to_its_step(app, wrapped(*args, **kwargs))


async def _wrap_astream_result(wrapped: Any, app: Any, args: Any, kwargs: Any) -> Any:
    return _bind_stream_to_its_step(app, await wrapped(*args, **kwargs))


WRAPPERS_BY_METHOD: dict[str, Wrapper] = {
    "iterate": _wrap_iterate,
    "stream_iterate": _wrap_iterate,
    "aiterate": _wrap_aiterate,
    "astream_iterate": _wrap_aiterate,
    "stream_result": _wrap_stream_result,
    "astream_result": _wrap_astream_result,
}
