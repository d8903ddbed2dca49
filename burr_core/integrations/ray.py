"""Runs a map's children on Ray: `with_parallel_executor(RayExecutor)`."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

import ray
from ray.exceptions import RayTaskError

__all__ = ["RayExecutor"]


@ray.remote
def _run_child(fn: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return fn(*args, **kwargs)


class RayExecutor(Executor):
    """Keywords are Ray's task options, such as `num_cpus` and `max_retries`.

    With `shutdown_on_end`, shutting the executor down disconnects from Ray.
    """

    def __init__(self, shutdown_on_end: bool = False, **task_options: Any) -> None:
        self._shuts_ray_down = shutdown_on_end
        if not ray.is_initialized():
            raise RuntimeError("Ray is not running. Call ray.init() before the map step.")
        self._task = _run_child.options(**task_options)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def relay(done: Future[Any]) -> None:
            error = done.exception()
            if error is None:
                outcome.set_result(done.result())
            else:
                outcome.set_exception(error.cause if isinstance(error, RayTaskError) else error)

        self._task.remote(fn, args, kwargs).future().add_done_callback(relay)
        return outcome

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._shuts_ray_down:
            ray.shutdown()
