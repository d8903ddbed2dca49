"""`@trace`: a function's calls as blocks."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar, cast

from burr_core.visibility.blocks import ActionSpanTracer, running_step
from burr_core.visibility.external import current_stand_in, name_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ITEMS_LOGGED = 100


class trace:
    """Make each call of a function, from within an action, a block of that action.

    The block of a generator lasts from its first item until it is exhausted or closed.

    Args:
        capture_inputs: Log the arguments, each under its name.
        capture_outputs: Log what is returned as `return`. Of a generator, its first 100 items.
        input_filterlist: The names of arguments not to log.
        span_name: The block's name, if not the function's.
        external: It reaches outside the program, as to a model or a tool. Its calls are recorded
            whole, and a replay answers them from that record and never calls it.
    """

    def __init__(
        self,
        capture_inputs: bool = True,
        capture_outputs: bool = True,
        input_filterlist: list[str] | None = None,
        span_name: str | None = None,
        _context_var: ContextVar[Any] = running_step,
        *,
        external: bool = False,
    ) -> None:
        self.external = external
        self.capture_inputs, self.capture_outputs = capture_inputs, capture_outputs
        self.input_filterlist = input_filterlist or []
        self.span_name = span_name
        self._step = _context_var

    def __call__(self, fn: _Function) -> _Function:
        signature, name = inspect.signature(fn), self.span_name or fn.__name__

        def new_block() -> ActionSpanTracer | None:
            tracer = getattr(self._step.get(), "tracer", None)
            return None if tracer is None else cast(ActionSpanTracer, tracer(name))

        def arguments(args: Any, kwargs: Any) -> dict[str, Any] | None:
            """Those that tell one external call from another. None if they are not to be seen."""
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            hidden = ("self", "cls", *self.input_filterlist)
            given = {key: value for key, value in bound.arguments.items() if key not in hidden}
            return given if self.capture_inputs or not given else None

        def call(args: Any, kwargs: Any) -> Any:
            if self.external and (stand_in := current_stand_in()) is not None:
                return stand_in(fn, arguments(args, kwargs))
            return fn(*args, **kwargs)

        def answered(block: ActionSpanTracer | None, how: str, value: Any) -> Any:
            if self.external and self.capture_outputs and block is not None:
                block.tag(**{how: value})
            return value

        def log_call(block: ActionSpanTracer, args: Any, kwargs: Any) -> None:
            if self.external:
                block.tag(external=name_of(fn), arguments=arguments(args, kwargs))
            if self.capture_inputs:
                given = signature.bind(*args, **kwargs).arguments
                hidden = self.input_filterlist
                block.log_attributes(**{k: v for k, v in given.items() if k not in hidden})
            block.log_attributes(**_identity(fn))

        def log_return(block: ActionSpanTracer, value: Any) -> Any:
            if self.capture_outputs:
                block.log_attribute("return", value)
            return value

        def plain(*args: Any, **kwargs: Any) -> Any:
            if (block := new_block()) is None:
                return call(args, kwargs)
            with block:
                log_call(block, args, kwargs)
                return log_return(block, answered(block, "returned", call(args, kwargs)))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            if (block := new_block()) is None:
                return await call(args, kwargs)
            async with block:
                log_call(block, args, kwargs)
                return log_return(block, answered(block, "returned", await call(args, kwargs)))

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            items, consumer = call(args, kwargs), _Consumer()
            if (block := new_block()) is None:
                return (yield from items)
            with consumer, block, contextlib.closing(items):
                consumer.note_entry()
                log_call(block, args, kwargs)
                try:
                    while not consumer.has_left:
                        item = answered(block, "yielded", consumer.resume(items.send, items.throw))
                        with consumer.taking(item):
                            consumer.sent = yield item
                except StopIteration as finished:
                    return answered(block, "returned", finished.value)
                finally:
                    log_return(block, consumer.taken)

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            items, consumer, block = call(args, kwargs), _Consumer(), new_block()
            with consumer:
                async with block or contextlib.nullcontext(), contextlib.aclosing(items):
                    consumer.note_entry()
                    if block is not None:
                        log_call(block, args, kwargs)
                    try:
                        while not consumer.has_left:
                            item = await consumer.resume(items.asend, items.athrow)
                            answered(block, "yielded", item)
                            with consumer.taking(item):
                                consumer.sent = yield item
                    except StopAsyncIteration:
                        answered(block, "returned", None)
                    finally:
                        if block is not None:
                            log_return(block, consumer.taken)

        kinds = (
            (inspect.isasyncgenfunction, async_generator),
            (inspect.iscoroutinefunction, coroutine),
            (inspect.isgeneratorfunction, generator),
        )
        wrapper = next((wrapper for fits, wrapper in kinds if fits(fn)), plain)
        return cast(_Function, functools.wraps(fn)(wrapper))


class _Consumer:
    """Stands between a traced generator and the code that reads it.

    The two share one context. So the variables that make the block current are exchanged at
    each item, and the consumer's own blocks and spans do not land inside it.
    """

    has_left = False
    sent: Any = None
    _thrown: BaseException | None = None

    def __init__(self) -> None:
        self.taken: list[Any] = []
        self._others: dict[ContextVar[Any], Any] = {}

    def __enter__(self) -> None:
        self._before = copy_context()

    def note_entry(self) -> None:
        """Find the variables that entering the block has set."""
        for variable, value in copy_context().items():
            with contextlib.suppress(LookupError):  # it had no value to go back to
                if (earlier := self._before.run(variable.get)) is not value:
                    self._others[variable] = earlier

    def resume(self, send: Callable[[Any], Any], throw: Callable[[BaseException], Any]) -> Any:
        """Give the generator what the consumer sent or threw."""
        thrown, self._thrown = self._thrown, None
        return send(self.sent) if thrown is None else throw(thrown)

    @contextlib.contextmanager
    def taking(self, item: Any) -> Iterator[None]:
        """The consumer's turn."""
        if len(self.taken) < _ITEMS_LOGGED:
            self.taken.append(item)
        self._exchange()
        try:
            yield
        except GeneratorExit:  # leaving early is no failure of the block
            self.has_left = True
        except BaseException as thrown:
            self._thrown = thrown
        self._exchange()

    def __exit__(self, *exc_info: object) -> None:
        self._exchange()

    def _exchange(self) -> None:
        for variable, value in self._others.items():
            self._others[variable] = variable.get()
            variable.set(value)


@functools.lru_cache(maxsize=1024)
def _identity(fn: Callable[..., Any]) -> dict[str, str]:
    import hashlib

    try:
        digest = hashlib.sha256(inspect.getsource(fn).encode()).hexdigest()
    except (OSError, TypeError):
        digest = "unknown"
    return {"__burr_function": fn.__qualname__, "__burr_function_hash": digest}
