"""`__tracer` and its blocks. They only call hooks; what a block becomes is up to those."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from burr_core.action.driver import carried, run_async, run_now
from burr_core.lifecycle.events import (
    AttributesLogged,
    BlockEnded,
    BlockStarted,
    Tracing,
    from_keywords,
)
from burr_core.lifecycle.internal import Hooks, LifecycleAdapterSet, dispatch, prevailing
from burr_core.lifecycle.spans import ActionSpan

# Anything with a `tracer` and a `context`, so that a step builds them only on demand.
running_step: ContextVar[Any] = ContextVar("burr_running_step", default=None)
_open_block: ContextVar[ActionSpanTracer | None] = ContextVar("burr_open_block", default=None)


class ActionSpanTracer:
    """One block. Use it with `with` or `async with`."""

    def __init__(
        self, factory: TracerFactory, span_name: str, span_dependencies: list[str]
    ) -> None:
        self._factory = factory
        self.span_name = span_name
        self.span_dependencies = span_dependencies
        self._span: ActionSpan | None = None
        self._outer: ActionSpanTracer | None = None

    async def _enter(self, hooks: Hooks) -> ActionSpanTracer:
        self._span = self._factory.next_span(self.span_name)
        self._started = BlockStarted(self._factory.tracing, self._span, self.span_dependencies)
        self._outer = _open_block.get()
        _open_block.set(self)
        failure = await dispatch(hooks["pre_start_span"], self._started)
        if failure is not None:
            await self._exit(hooks, failure)
            raise carried(failure)
        return self

    async def _exit(self, hooks: Hooks, error: BaseException | None) -> None:
        if _open_block.get() is self:  # a generator may be finalized in another context
            _open_block.set(self._outer)
        failure = await self._factory.flush_logs(hooks)
        ended = BlockEnded(self._started, error)
        failure = prevailing(failure, await dispatch(hooks["post_end_span"], ended))
        if failure is not None and prevailing(error, failure) is failure:
            raise carried(failure)

    def __enter__(self) -> ActionSpanTracer:
        return run_now(self._enter(self._factory.adapters.for_sync))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run_now(self._exit(self._factory.adapters.for_sync, error))

    async def __aenter__(self) -> ActionSpanTracer:
        return await run_async(self._enter(self._factory.adapters.for_async))

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await run_async(self._exit(self._factory.adapters.for_async, error))

    def log_attribute(self, key: str, value: Any) -> None:
        """Record one value on this block."""
        self._factory.log(self._span, {key: value})

    def log_attributes(self, /, **attributes: Any) -> None:
        """Record each keyword on this block."""
        self._factory.log(self._span, attributes)

    def tag(self, **tags: Any) -> None:
        """Tell the hooks something of this block that is no attribute of it."""
        self._factory.log(self._span, {}, **tags)


class TracerFactory(ActionSpanTracer):
    """What an action gets as `__tracer`. Call it to make a block."""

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
        self.action, self.action_sequence_id = action, sequence_id
        self.app_id, self.partition_key = app_id, partition_key
        self.adapters = lifecycle_adapters
        self.details = more_details | {
            "action": action,
            "action_sequence_id": sequence_id,
            "app_id": app_id,
            "partition_key": partition_key,
        }
        self.tracing = from_keywords(Tracing, self.details)
        self._outermost_blocks = 0
        self._logs_to_await: list[AttributesLogged] = []

    def __call__(
        self, span_name: str, span_dependencies: list[str] | None = None
    ) -> ActionSpanTracer:
        """A block with this name. `span_dependencies` names the blocks whose results it uses."""
        return ActionSpanTracer(self, span_name, span_dependencies or [])

    def _current_span(self) -> ActionSpan | None:
        block = _open_block.get()
        return block._span if block is not None and block._factory is self else None

    def next_span(self, name: str) -> ActionSpan:
        """The record of a new block, inside the one that is open."""
        parent = self._current_span()
        if parent is not None:
            return parent.spawn(name)
        self._outermost_blocks += 1
        return ActionSpan(
            self.action, self.action_sequence_id, name, None, self._outermost_blocks - 1
        )

    def log(self, span: ActionSpan | None, attributes: dict[str, Any], **tags: Any) -> None:
        """Tell the hooks of attributes on that block, else on the open one, else on the step."""
        logged = AttributesLogged(self.tracing, span or self._current_span(), attributes, tags)
        if self.adapters.has_async:
            self._logs_to_await.append(logged)
        failure = run_now(dispatch(self.adapters.for_sync["do_log_attributes"], logged))
        if failure is not None:
            raise failure

    async def flush_logs(self, hooks: Hooks) -> BaseException | None:
        """Logging cannot await, so async hooks hear of it when the block or the step ends."""
        failure = None
        waiting = tuple(hook for hook in hooks["do_log_attributes"] if hook.is_async)
        while waiting and self._logs_to_await:
            failure = prevailing(failure, await dispatch(waiting, self._logs_to_await.pop(0)))
        return failure
