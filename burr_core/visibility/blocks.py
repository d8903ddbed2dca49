"""Blocks, which are named sections of an action, and the `__tracer` object that opens them.

An action with a parameter named `__tracer` gets a `TracerFactory`, and opens a block with
`with __tracer("name"):`. A block only tells the app's hooks when it starts, logs and ends. The
hooks decide what to make of that: `burr_otel`'s hook records a span.

The logic is written once, as coroutines. A sync `with` runs them without an event loop.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from burr_core.action.driver import run_async, run_sync, wrap_stop_iteration
from burr_core.lifecycle.events import (
    AttributesLogged,
    BlockEnded,
    BlockStarted,
    Tracing,
    from_keywords,
)
from burr_core.lifecycle.internal import Hooks, LifecycleAdapterSet, choose_error, dispatch
from burr_core.lifecycle.spans import ActionSpan

running_step: ContextVar[Any] = ContextVar("burr_running_step", default=None)
"""The innermost running step, or None. It is any object with the attributes `tracer` and `context`.

The variable holds the step, and not those two objects, so that a step builds them only on demand.
"""

_open_block: ContextVar[ActionSpanTracer | None] = ContextVar("burr_open_block", default=None)


class ActionSpanTracer:
    """One block of an action, made by `__tracer(name)`. Enter it with `with` or `async with`.

    Attributes:
        span_name: The block's name.
        span_dependencies: The names of the blocks whose results this block uses.
    """

    def __init__(
        self, factory: TracerFactory, span_name: str, span_dependencies: list[str]
    ) -> None:
        self._factory = factory
        self.span_name = span_name
        self.span_dependencies = span_dependencies
        self._span: ActionSpan | None = None
        self._enclosing_block: ActionSpanTracer | None = None

    async def _enter(self, hooks: Hooks) -> ActionSpanTracer:
        """Make this the open block, and tell the hooks. If a hook raises, end the block again."""
        self._span = self._factory.next_span(self.span_name)
        self._start_event = BlockStarted(self._factory.tracing, self._span, self.span_dependencies)
        self._enclosing_block = _open_block.get()
        _open_block.set(self)
        hook_error = await dispatch(hooks["pre_start_span"], self._start_event)
        if hook_error is not None:
            await self._exit(hooks, hook_error)
            raise wrap_stop_iteration(hook_error)
        return self

    async def _exit(self, hooks: Hooks, error: BaseException | None) -> None:
        """End the block, and tell the hooks. `error` is the exception that is leaving the block."""
        # A generator may be finalized in another context, where some other block is the open one.
        if _open_block.get() is self:
            _open_block.set(self._enclosing_block)
        hook_error = await self._factory.flush_logs(hooks)
        end_event = BlockEnded(self._start_event, error)
        hook_error = choose_error(hook_error, await dispatch(hooks["post_end_span"], end_event))
        # A hook's error replaces the block's own only if it is one like KeyboardInterrupt.
        if hook_error is not None and choose_error(error, hook_error) is hook_error:
            raise wrap_stop_iteration(hook_error)

    def __enter__(self) -> ActionSpanTracer:
        return run_sync(self._enter(self._factory.adapters.for_sync))

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        run_sync(self._exit(self._factory.adapters.for_sync, error))

    async def __aenter__(self) -> ActionSpanTracer:
        return await run_async(self._enter(self._factory.adapters.for_async))

    async def __aexit__(
        self, error_type: object, error: BaseException | None, traceback: object
    ) -> None:
        await run_async(self._exit(self._factory.adapters.for_async, error))

    def log_attribute(self, key: str, value: Any) -> None:
        """Record `value` on this block, as an attribute named `key`."""
        self._factory.log(self._span, {key: value})

    def log_attributes(self, /, **attributes: Any) -> None:
        """Record each keyword argument as an attribute of this block."""
        self._factory.log(self._span, attributes)

    def tag(self, **tags: Any) -> None:
        """Pass data about this block to the hooks, without recording it as attributes.

        `@trace(external=True)` reports a call's arguments and its result this way.
        """
        self._factory.log(self._span, {}, **tags)


class TracerFactory(ActionSpanTracer):
    """The object that an action gets as `__tracer`. Call it with a name to make a block.

    Attributes that are logged on the factory itself go to the innermost open block, or to the step
    if no block is open.

    Args:
        action: The name of the running action.
        sequence_id: The number of the running step.
        app_id: The application's id.
        partition_key: The application's partition key.
        lifecycle_adapters: The hooks to tell about blocks and attributes.
        **more_details: Further keyword arguments for those hooks, such as `step_storage`.
    """

    def __init__(
        self,
        action: str,
        sequence_id: int,
        app_id: str,
        partition_key: str | None,
        lifecycle_adapters: LifecycleAdapterSet,
        **more_details: Any,
    ) -> None:
        super().__init__(self, "root", [])
        self.action = action
        self.action_sequence_id = sequence_id
        self.app_id = app_id
        self.partition_key = partition_key
        self.adapters = lifecycle_adapters
        self.details = more_details | {
            "action": action,
            "action_sequence_id": sequence_id,
            "app_id": app_id,
            "partition_key": partition_key,
        }
        self.tracing = from_keywords(Tracing, self.details)
        self._top_level_block_count = 0
        self._logs_for_async_hooks: list[AttributesLogged] = []

    def __call__(
        self, span_name: str, span_dependencies: list[str] | None = None
    ) -> ActionSpanTracer:
        """Return a new block, which starts when it is entered with `with` or `async with`.

        Args:
            span_name: The block's name.
            span_dependencies: The names of the blocks whose results this block uses.
        """
        return ActionSpanTracer(self, span_name, span_dependencies or [])

    def _current_span(self) -> ActionSpan | None:
        """Return the `ActionSpan` of the innermost open block, if that block is of this step."""
        block = _open_block.get()
        if block is None or block._factory is not self:
            return None
        return block._span

    def next_span(self, name: str) -> ActionSpan:
        """Return the `ActionSpan` for a new block, as a child of the open block if there is one."""
        parent = self._current_span()
        if parent is not None:
            return parent.spawn(name)
        self._top_level_block_count += 1
        position = self._top_level_block_count - 1
        return ActionSpan(self.action, self.action_sequence_id, name, None, position)

    def log(self, span: ActionSpan | None, attributes: dict[str, Any], **tags: Any) -> None:
        """Pass attributes and tags to the sync hooks now, and queue them for the async hooks.

        They belong to the block `span`. If that is None they belong to the innermost open block, or
        to the step if no block is open.
        """
        event = AttributesLogged(self.tracing, span or self._current_span(), attributes, tags)
        if self.adapters.has_async:
            self._logs_for_async_hooks.append(event)
        hook_error = run_sync(dispatch(self.adapters.for_sync["do_log_attributes"], event))
        if hook_error is not None:
            raise hook_error

    async def flush_logs(self, hooks: Hooks) -> BaseException | None:
        """Pass the queued attributes to the async hooks, and return a hook's error if one raised.

        `log` is sync and cannot await those hooks, so this runs when a block or the step ends.
        """
        hook_error = None
        async_hooks = tuple(hook for hook in hooks["do_log_attributes"] if hook.is_async)
        while async_hooks and self._logs_for_async_hooks:
            event = self._logs_for_async_hooks.pop(0)
            hook_error = choose_error(hook_error, await dispatch(async_hooks, event))
        return hook_error
