"""The `@trace` decorator, which runs each call of a function in a block of the current action.

A block is a named section of an action that hooks are told about: see `blocks.py`.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar, cast

from burr_core.action.wrappers import wrap_like
from burr_core.visibility.blocks import ActionSpanTracer, running_step
from burr_core.visibility.external import ExternalCall, current_stub, marked_names, recorded_name

_Function = TypeVar("_Function", bound=Callable[..., Any])

_MAX_LOGGED_ITEMS = 100


class trace:
    """A decorator that makes each call of a function a block of the action that is running.

    The function may be sync or async, and may be a generator. A generator's block starts when its
    first item is requested, and lasts until it is exhausted or closed. A call from outside any
    action makes no block.

    Args:
        capture_inputs: Log each argument as an attribute with the parameter's name.
        capture_outputs: Log the return value as the attribute `return`. For a generator, log its
            first 100 items.
        input_filterlist: The names of parameters whose arguments must not be logged.
        span_name: The block's name. It defaults to the function's name.
        _context_var: The variable that holds the running step. Leave it at its default.
        external: Mark the function as one that reaches outside the program, for example to a model
            or a tool. Its calls are recorded in full. A replay never calls the function, and
            returns the recorded answers instead.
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
        self.capture_inputs = capture_inputs
        self.capture_outputs = capture_outputs
        self.input_filterlist = input_filterlist or []
        self.span_name = span_name
        self._running_step = _context_var

    def __call__(self, fn: _Function) -> _Function:
        if not callable(fn):
            raise TypeError(
                f"@trace needs a function, but it got a {type(fn).__name__}. If another decorator "
                "made that object, put @trace below that decorator."
            )
        signature = inspect.signature(fn)
        block_name = self.span_name or fn.__name__
        if self.external:
            marked_names.add(recorded_name(fn))

        def make_block() -> ActionSpanTracer | None:
            """Return a block for one call, or None if no action is running."""
            tracer = getattr(self._running_step.get(), "tracer", None)
            if tracer is None:
                return None
            return cast(ActionSpanTracer, tracer(block_name))

        def identifying_arguments(args: Any, kwargs: Any) -> dict[str, Any] | None:
            """Return the arguments, by name, by which a replay matches a call to a recorded one.

            They include `self`. If `capture_inputs` is off, the result is None, or is empty if the
            function has no other arguments.
            """
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            hidden = self.input_filterlist
            arguments = {key: value for key, value in bound.arguments.items() if key not in hidden}
            if self.capture_inputs:
                return arguments
            return None if arguments.keys() - {"self", "cls"} else {}

        def call_or_replay(args: Any, kwargs: Any) -> Any:
            """Call the function. During a replay, call the stub in place of an external one."""
            if self.external:
                stub = current_stub()
                if stub is not None:
                    arguments = identifying_arguments(args, kwargs)
                    make = functools.partial(fn, *args, **kwargs)
                    return stub(ExternalCall(recorded_name(fn), fn, arguments, make))
            return fn(*args, **kwargs)

        def record_answer(block: ActionSpanTracer | None, tag_name: str, value: Any) -> None:
            """Report a value that an external function `returned` or `yielded`, for replays."""
            if self.external and self.capture_outputs and block is not None:
                block.tag(**{tag_name: value})

        def log_call(block: ActionSpanTracer, args: Any, kwargs: Any) -> None:
            if self.external:
                block.tag(external=recorded_name(fn), arguments=identifying_arguments(args, kwargs))
            if self.capture_inputs:
                arguments = signature.bind(*args, **kwargs).arguments
                hidden = self.input_filterlist
                visible = {key: value for key, value in arguments.items() if key not in hidden}
                block.log_attributes(**visible)
            block.log_attributes(**_function_attributes(fn))

        def log_return(block: ActionSpanTracer, value: Any) -> None:
            if self.capture_outputs:
                block.log_attribute("return", value)

        def log_items(block: ActionSpanTracer, items: list[Any]) -> None:
            if self.capture_outputs:
                # The tag tells a hook that the items may be the pieces of one text.
                block._factory.log(block._span, {"return": items}, is_generator=True)

        def function_wrapper(*args: Any, **kwargs: Any) -> Any:
            block = make_block()
            if block is None:
                return call_or_replay(args, kwargs)
            with block:
                log_call(block, args, kwargs)
                result = call_or_replay(args, kwargs)
                record_answer(block, "returned", result)
                log_return(block, result)
                return result

        async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
            block = make_block()
            if block is None:
                return await call_or_replay(args, kwargs)
            async with block:
                log_call(block, args, kwargs)
                result = await call_or_replay(args, kwargs)
                record_answer(block, "returned", result)
                log_return(block, result)
                return result

        def generator_wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = call_or_replay(args, kwargs)
            relay = _GeneratorRelay()
            block = make_block()
            if block is None:
                return (yield from generator)
            with relay, block, contextlib.closing(generator):
                relay.find_block_variables()
                log_call(block, args, kwargs)
                try:
                    while not relay.is_closed:
                        item = relay.resume(generator.send, generator.throw)
                        record_answer(block, "yielded", item)
                        with relay.switch_to_consumer(item):
                            relay.sent_value = yield item
                except StopIteration as finished:
                    record_answer(block, "returned", finished.value)
                    return finished.value
                finally:
                    log_items(block, relay.first_items)

        async def async_generator_wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = call_or_replay(args, kwargs)
            relay = _GeneratorRelay()
            # An async generator cannot use `yield from`, so the loop also runs with no block.
            block = make_block()
            with relay:
                async with block or contextlib.nullcontext(), contextlib.aclosing(generator):
                    relay.find_block_variables()
                    if block is not None:
                        log_call(block, args, kwargs)
                    try:
                        while not relay.is_closed:
                            item = await relay.resume(generator.asend, generator.athrow)
                            record_answer(block, "yielded", item)
                            with relay.switch_to_consumer(item):
                                relay.sent_value = yield item
                    except StopAsyncIteration:
                        record_answer(block, "returned", None)
                    finally:
                        if block is not None:
                            log_items(block, relay.first_items)

        wrapper = wrap_like(
            fn, function_wrapper, generator_wrapper, coroutine_wrapper, async_generator_wrapper
        )
        return cast(_Function, wrapper)


class _GeneratorRelay:
    """A go-between for a traced generator and its consumer, the code that iterates over it.

    A generator shares its consumer's context variables. While the generator is suspended inside its
    block, the consumer's own blocks and spans would therefore become children of that block. The
    relay prevents this by swapping the variables that make the block current at each `yield`. It
    also passes on what the consumer sends or throws.

    Enter the relay before the block, and call `find_block_variables` once inside the block.

    Attributes:
        is_closed: True once the consumer has closed the generator.
        sent_value: The value that the consumer sent last.
        first_items: The first items that the generator yielded, which are logged at its end.
    """

    is_closed = False
    sent_value: Any = None
    _thrown: BaseException | None = None

    def __init__(self) -> None:
        self.first_items: list[Any] = []
        self._suspended_values: dict[ContextVar[Any], Any] = {}
        """The variables to swap, each with its value for the side that is not running now."""

    def __enter__(self) -> None:
        self._context_before_block = copy_context()

    def find_block_variables(self) -> None:
        """Find the context variables that entering the block changed, and keep their old values."""
        for variable, value in copy_context().items():
            # A variable with no earlier value and no default has nothing to be swapped back to.
            with contextlib.suppress(LookupError):
                earlier_value = self._context_before_block.run(variable.get)
                if earlier_value is not value:
                    self._suspended_values[variable] = earlier_value

    def resume(self, send: Callable[[Any], Any], throw: Callable[[BaseException], Any]) -> Any:
        """Resume the generator with what the consumer sent or threw, and return its next item.

        For an async generator, the result is an awaitable of that item.
        """
        thrown, self._thrown = self._thrown, None
        if thrown is None:
            return send(self.sent_value)
        return throw(thrown)

    @contextlib.contextmanager
    def switch_to_consumer(self, item: Any) -> Iterator[None]:
        """Restore the consumer's variables while `item` is yielded, and catch what it throws."""
        if len(self.first_items) < _MAX_LOGGED_ITEMS:
            self.first_items.append(item)
        self._swap_variables()
        try:
            yield
        except GeneratorExit:  # A consumer that stops early does not make the block fail.
            self.is_closed = True
        except BaseException as thrown:
            self._thrown = thrown
        self._swap_variables()

    def __exit__(self, *exc_info: object) -> None:
        self._swap_variables()

    def _swap_variables(self) -> None:
        for variable, value in self._suspended_values.items():
            self._suspended_values[variable] = variable.get()
            variable.set(value)


@functools.lru_cache(maxsize=1024)
def _function_attributes(fn: Callable[..., Any]) -> dict[str, str]:
    """Return the block attributes that identify `fn`: its name and a hash of its source."""
    import hashlib

    try:
        digest = hashlib.sha256(inspect.getsource(fn).encode()).hexdigest()
    except (OSError, TypeError):
        digest = "unknown"
    return {"__burr_function": fn.__qualname__, "__burr_function_hash": digest}
