"""Flushes telemetry before a signal ends the process, since Python then skips its exit handlers."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from burr_otel import faults

_TERMINATING_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]
_FLUSH_TIMEOUT_SECONDS = 30.0


def flush_before_termination(flush: Callable[[], object]) -> None:
    """Arrange for `flush` to be called before SIGTERM or SIGHUP ends the process.

    A signal handler that the program has installed is never replaced. If that handler lets the
    program exit normally, the SDK's exit handler flushes. Python allows only the main thread to
    install handlers, so a call from another thread installs none.
    """

    def flush_and_wait() -> None:
        # The flush runs in another thread, with a timeout, because the signal may have interrupted
        # this thread while it held a lock that the flush needs.
        flusher = threading.Thread(target=flush, name="burr-otel flush", daemon=True)
        with faults.contained():
            flusher.start()
            flusher.join(_FLUSH_TIMEOUT_SECONDS)

    def on_signal(signal_number: int, frame: object) -> None:
        if signal.getsignal(signal_number) is not on_signal:
            # A handler that was installed later has called this one. It decides whether to exit.
            flush_and_wait()
            return
        # With the default action restored, a second signal ends the process without waiting.
        signal.signal(signal_number, signal.SIG_DFL)
        flush_and_wait()
        signal.raise_signal(signal_number)
        # Process 1 of a container ignores the default action, so it gets here and keeps running.
        signal.signal(signal_number, on_signal)

    async def shut_down_and_flush(shutdown: Any, server: Any, args: Any, kwargs: Any) -> None:
        try:
            await shutdown(*args, **kwargs)
        finally:
            flush_and_wait()

    def patch_uvicorn(module: Any) -> None:
        # Uvicorn handles the signal itself. After its shutdown, it restores the handler from before
        # it loaded the app and raises the signal again, so `on_signal` may never run.
        with faults.contained():
            wrapt.wrap_function_wrapper(module, "Server.shutdown", shut_down_and_flush)

    wrapt.register_post_import_hook(patch_uvicorn, "uvicorn.server")
    if threading.current_thread() is threading.main_thread():
        for signal_number in _TERMINATING_SIGNALS:
            if signal.getsignal(signal_number) is signal.SIG_DFL:
                signal.signal(signal_number, on_signal)
