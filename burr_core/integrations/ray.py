"""An executor that runs the children of map actions on Ray. It needs the `ray` extra."""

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
    """A `concurrent.futures.Executor` that runs each submitted function as a Ray task.

    Call `ray.init()`, and pass this class to `ApplicationBuilder.with_parallel_executor`.

    Args:
        shutdown_on_end: Whether shutting down the executor also disconnects from Ray.
        **task_options: Ray's options for each task, such as `num_cpus` and `max_retries`.

    Raises:
        RuntimeError: Ray has not been initialized.
    """

    def __init__(self, shutdown_on_end: bool = False, **task_options: Any) -> None:
        self._shutdown_on_end = shutdown_on_end
        if not ray.is_initialized():
            raise RuntimeError("Ray is not running. Call ray.init() before the map step.")
        self._remote_function = _run_child.options(**task_options)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Start `fn(*args, **kwargs)` on Ray, and return a future for its result."""
        future: Future[Any] = Future()
        # Ray has the task from now on, so the future must not appear to be cancellable.
        future.set_running_or_notify_cancel()

        def copy_outcome(ray_future: Future[Any]) -> None:
            error = ray_future.exception()
            if error is None:
                future.set_result(ray_future.result())
            elif isinstance(error, RayTaskError):
                future.set_exception(error.cause)  # The caller gets the error that `fn` raised.
            else:
                future.set_exception(error)

        self._remote_function.remote(fn, args, kwargs).future().add_done_callback(copy_outcome)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Disconnect from Ray if `shutdown_on_end` was set. Both arguments are ignored."""
        if self._shutdown_on_end:
            ray.shutdown()
