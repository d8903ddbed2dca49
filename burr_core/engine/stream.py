"""Reads a streaming action's generator, sync or async, for the step."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from burr_core.action.driver import Handover, carried
from burr_core.engine.plan import Plan
from burr_core.lifecycle.internal import Hook, dispatch
from burr_core.log import logger

_END: Any = object()


class Stream:
    """One run of a generator. With `details`, its items go to the hooks and to the caller."""

    def __init__(self, plan: Plan, hooks: tuple[Hook, ...], details: dict[str, Any] | None) -> None:
        self._plan, self._hooks, self._details = plan, hooks, details
        self.items = 0
        self.time_to_first_item: float | None = None
        self.suppressed: Exception | None = None
        """An error that came after the final state, as from a `finally` that yields."""

    async def read(self, generator: Any) -> Any:
        """Run the generator to its end, and return the last thing that it yielded."""
        plan, started, last = self._plan, time.perf_counter(), None
        if not hasattr(generator, "__anext__" if plan.is_async else "__next__"):
            raise ValueError(
                f"Streaming action {plan.name!r} must be a generator: it has to yield."
            )
        if self._details is not None:
            await Handover(plan.action)
        try:
            while True:
                try:
                    yielded = (
                        await anext(generator, _END) if plan.is_async else next(generator, _END)
                    )
                except Exception as error:
                    if self._details is None or not plan.single_step or not last or last[1] is None:
                        raise
                    logger().warning(
                        "Action %r raised after its final state.", plan.name, exc_info=error
                    )
                    self.suppressed = error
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
                self.items += 1
                if self.items == 1:
                    self.time_to_first_item = time.perf_counter() - started
                if self._details is not None:
                    if self._hooks:
                        await self._announce(item, self._details)
                    await Handover(item)
        except BaseException:
            # The error in flight comes first, and a `finally` that yields adds a RuntimeError.
            with contextlib.suppress(Exception):
                await generator.aclose() if plan.is_async else generator.close()
            raise

    def _as_pair(self, yielded: Any) -> tuple[Any, Any]:
        if isinstance(yielded, tuple) and len(yielded) == 2:
            return yielded
        if isinstance(yielded, dict):
            return yielded, None
        raise ValueError(
            f"Streaming action {self._plan.name!r} yielded a {type(yielded).__name__}. "
            "Yield (item, None), and last (result, new state)."
        )

    async def _announce(self, item: Any, details: dict[str, Any]) -> None:
        if self.items == 1:
            from datetime import datetime, timedelta, timezone

            now, waited = (
                datetime.now(timezone.utc),
                timedelta(seconds=self.time_to_first_item or 0),
            )
            details.update(stream_initialize_time=now - waited, first_stream_item_start_time=now)
        index = self.items if self._plan.single_step else self.items - 1  # as Apache Burr counts
        failure = await dispatch(self._hooks, details | {"item": item, "item_index": index})
        if failure is not None:
            raise carried(failure)
