"""Reads a streaming action's generator, sync or async, for the step."""

from __future__ import annotations

import contextlib
import time
from functools import partial
from typing import Any

from burr_core.action.driver import Handover, carried
from burr_core.engine.deadline import Deadline
from burr_core.engine.plan import Plan
from burr_core.engine.recovery import Trial
from burr_core.errors import ContractError
from burr_core.lifecycle.events import ItemStreamed, Streaming, StreamSummary
from burr_core.lifecycle.internal import Hook, dispatch
from burr_core.log import logger

_END: Any = object()


class Stream:
    """One run of a generator. With `streaming`, its items go to the hooks and to the caller."""

    def __init__(
        self, plan: Plan, hooks: tuple[Hook, ...], streaming: Streaming | None, trial: Trial | None
    ) -> None:
        self._plan, self._hooks, self._streaming, self._trial = plan, hooks, streaming, trial
        self.summary = StreamSummary()

    async def read(self, generator: Any, opens: bool) -> Any:
        """Run the generator to its end, and return the last thing that it yielded.

        Unless it `opens` a container, its items go to the one that a failed attempt left open.
        """
        plan, summary, streaming = self._plan, self.summary, self._streaming
        started, last = time.perf_counter(), None
        if not hasattr(generator, "__anext__" if plan.is_async else "__next__"):
            raise ContractError(
                f"Streaming action {plan.name!r} must be a generator: it has to yield."
            )
        if opens:
            await Handover(plan.action)
        advance: Any = anext
        if plan.timeout is not None:
            advance = partial(Deadline(plan.name, plan.timeout).within, anext)
        try:
            while True:
                try:
                    yielded = (
                        await advance(generator, _END) if plan.is_async else next(generator, _END)
                    )
                except Exception as error:
                    if streaming is None or not plan.single_step or not last or last[1] is None:
                        raise
                    if self._trial and self._trial.recovery_from(error, not summary.items):
                        raise
                    logger().warning(
                        "Action %r raised after its final state.", plan.name, exc_info=error
                    )
                    summary.suppressed = error
                    return last
                if yielded is _END:
                    return last
                if plan.single_step:
                    last = self._as_pair(yielded)
                    item = last[0] if last[1] is None else _END
                else:  # only the next item shows that this one was not the result
                    item, last = _END if last is None else last, yielded
                if item is _END:
                    continue
                summary.items += 1
                if summary.items == 1:
                    summary.time_to_first_item = time.perf_counter() - started
                if streaming is not None:
                    if self._hooks:
                        await self._announce(item, streaming)
                    await Handover(item)
        finally:
            # The error in flight comes first, and a `finally` that yields adds a RuntimeError.
            with contextlib.suppress(Exception):
                await generator.aclose() if plan.is_async else generator.close()

    def _as_pair(self, yielded: Any) -> tuple[Any, Any]:
        if isinstance(yielded, tuple) and len(yielded) == 2:
            return yielded
        if isinstance(yielded, dict):
            return yielded, None
        raise ContractError(
            f"Streaming action {self._plan.name!r} yielded a {type(yielded).__name__}. "
            "Yield (item, None), and last (result, new state)."
        )

    async def _announce(self, item: Any, streaming: Streaming) -> None:
        count = self.summary.items
        if count == 1:
            from datetime import datetime, timedelta, timezone

            now = datetime.now(timezone.utc)
            self._times = now - timedelta(seconds=self.summary.time_to_first_item or 0), now
        index = count if self._plan.single_step else count - 1  # as Apache Burr counts
        failure = await dispatch(self._hooks, ItemStreamed(streaming, item, index, *self._times))
        if failure is not None:
            raise carried(failure)
