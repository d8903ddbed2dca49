"""Flushes before a signal ends the process, since Python then skips its exit handlers."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from burr_otel import faults

_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_SECONDS_TO_FLUSH = 30.0


def flush_before_termination(flush: Callable[[], object]) -> None:
    """Arrange for `flush` to be called before SIGTERM or SIGHUP ends the process.

    A handler of the program's is never replaced. If it lets the program exit, the SDK flushes.
    """

    def flush_and_wait() -> None:
        # The signal may have interrupted this thread while it held a lock that the flush needs.
        flusher = threading.Thread(target=flush, name="burr-otel flush", daemon=True)
        with faults.contained():
            flusher.start()
            flusher.join(_SECONDS_TO_FLUSH)

    def on_signal(number: int, frame: object) -> None:
        if signal.getsignal(number) is not on_signal:
            flush_and_wait()  # A later handler has called this one, and decides what happens next.
            return
        signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.
        flush_and_wait()
        signal.raise_signal(number)
        signal.signal(number, on_signal)  # Process 1 of a container survives the default action.

    async def after_shutdown(shutdown: Any, server: Any, args: Any, kwargs: Any) -> None:
        try:
            await shutdown(*args, **kwargs)
        finally:
            flush_and_wait()

    def follow_uvicorn(module: Any) -> None:
        """Uvicorn restores the handler from before it loaded the app, and raises the signal."""
        with faults.contained():
            wrapt.wrap_function_wrapper(module, "Server.shutdown", after_shutdown)

    wrapt.register_post_import_hook(follow_uvicorn, "uvicorn.server")
    if threading.current_thread() is threading.main_thread():
        for number in _ENDING_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, on_signal)
