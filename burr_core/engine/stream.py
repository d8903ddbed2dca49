"""Reads the generator of a streaming action, sync or async, on behalf of a step."""

from __future__ import annotations

import contextlib
import time
from functools import partial
from typing import Any

from burr_core.action.driver import Handover, wrap_stop_iteration
from burr_core.engine.deadline import Deadline
from burr_core.engine.plan import ActionPlan
from burr_core.engine.recovery import RecoveryPlanner
from burr_core.errors import ContractError
from burr_core.lifecycle.events import ItemStreamed, Streaming, StreamSummary
from burr_core.lifecycle.internal import Hook, dispatch
from burr_core.log import logger

_END: Any = object()


class StreamReader:
    """The reader of one streaming action's generator, for one step.

    A single-step action yields `(item, None)` pairs and then `(result, new state)`. A two-step
    action yields bare items, the last of which is its result.

    Args:
        plan: The plan of the action.
        item_hooks: The `post_stream_item` hooks.
        streaming_event: The event that identifies the stream, if the caller reads its items. With
            None, as under `run` and `step`, the items are only counted.
        recovery_planner: The step's planner of retries and fallbacks, if it has one.
    """

    def __init__(
        self,
        plan: ActionPlan,
        item_hooks: tuple[Hook, ...],
        streaming_event: Streaming | None,
        recovery_planner: RecoveryPlanner | None,
    ) -> None:
        self._plan = plan
        self._item_hooks = item_hooks
        self._streaming_event = streaming_event
        self._recovery_planner = recovery_planner
        self.summary = StreamSummary()

    async def read(self, generator: Any, opens_container: bool) -> Any:
        """Run `generator` to its end, and return the last value that it yielded.

        Each `await Handover(...)` passes a value to the caller, and pauses until the caller asks
        for the next one.

        Args:
            generator: The generator that the action returned.
            opens_container: Whether the caller needs a new container to read the items from. A
                retry or a fallback reuses the container that the failed attempt left open.

        Raises:
            ContractError: The action is not a generator, or yields a value of the wrong form.
        """
        plan, summary, streaming_event = self._plan, self.summary, self._streaming_event
        start_time = time.perf_counter()
        last_yielded = None
        if not hasattr(generator, "__anext__" if plan.is_async else "__next__"):
            raise ContractError(
                f"Streaming action {plan.name!r} must be a generator. Make it yield its items."
            )
        if opens_container:
            await Handover(plan.action)
        await_next: Any = anext
        if plan.timeout is not None:
            await_next = partial(Deadline(plan.name, plan.timeout).run, anext)
        try:
            while True:
                try:
                    if plan.is_async:
                        yielded = await await_next(generator, _END)
                    else:
                        yielded = next(generator, _END)
                except Exception as error:
                    if not self._should_suppress(error, last_yielded):
                        raise
                    logger().warning(
                        "Action %r raised an error after it yielded its final state. The step "
                        "keeps that state, and the error is ignored.",
                        plan.name,
                        exc_info=error,
                    )
                    summary.suppressed = error
                    return last_yielded
                if yielded is _END:
                    return last_yielded

                if plan.single_step:
                    last_yielded = self._as_pair(yielded)
                    if last_yielded[1] is not None:  # A pair with a state holds the result.
                        continue
                    item = last_yielded[0]
                else:
                    # Any value may be the result, so it is held back until another one follows.
                    item, last_yielded = last_yielded, yielded
                    if item is None:
                        continue

                summary.items += 1
                if summary.items == 1:
                    summary.time_to_first_item = time.perf_counter() - start_time
                if streaming_event is not None:
                    if self._item_hooks:
                        await self._call_item_hooks(item, streaming_event)
                    await Handover(item)
        finally:
            # An error from closing must not hide the one that is already propagating. Closing
            # raises RuntimeError, for example, if the generator yields in a `finally` block.
            with contextlib.suppress(Exception):
                if plan.is_async:
                    await generator.aclose()
                else:
                    generator.close()

    def _should_suppress(self, error: Exception, last_yielded: Any) -> bool:
        """Return whether the step completes even though the generator raised `error`.

        It completes if the caller reads the stream, the action has already yielded its final state
        (usually in a `finally` block), and no retry or fallback applies to the error.
        """
        if self._streaming_event is None or not self._plan.single_step:
            return False
        if last_yielded is None or last_yielded[1] is None:
            return False
        if self._recovery_planner is None:
            return True
        may_retry = self.summary.items == 0
        return self._recovery_planner.find_recovery(error, may_retry) is None

    def _as_pair(self, yielded: Any) -> tuple[Any, Any]:
        """Return a single-step action's value as `(item, state)`. A bare dict is an item."""
        if isinstance(yielded, tuple) and len(yielded) == 2:
            return yielded
        if isinstance(yielded, dict):
            return yielded, None
        raise ContractError(
            f"Streaming action {self._plan.name!r} yielded a {type(yielded).__name__}. "
            "Yield (item, None) for each item, and (result, new state) at the end."
        )

    async def _call_item_hooks(self, item: Any, streaming_event: Streaming) -> None:
        count = self.summary.items
        if count == 1:
            from datetime import datetime, timedelta, timezone

            self._first_item_at = datetime.now(timezone.utc)
            delay = timedelta(seconds=self.summary.time_to_first_item or 0)
            self._started_at = self._first_item_at - delay
        # Apache Burr numbers a single-step action's items from 1, and a two-step action's from 0.
        index = count if self._plan.single_step else count - 1
        event = ItemStreamed(streaming_event, item, index, self._started_at, self._first_item_at)
        hook_error = await dispatch(self._item_hooks, event)
        if hook_error is not None:
            raise wrap_stop_iteration(hook_error)
