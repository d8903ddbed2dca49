"""Interrupts a step that keeps running after one of its side effects was stopped.

Such a step may be waiting for a result from the thread that was stopped, and would wait forever.
"""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.stops import GuardSession, SideEffectStopped

_SECONDS_BETWEEN_CHECKS = 0.25


@contextlib.contextmanager
def interrupt_stopped_steps(session: GuardSession) -> Iterator[None]:
    """Run a watchdog thread that interrupts a stopped step, as Ctrl-C would, until the step ends.

    The watchdog sends a signal, because nothing else wakes a thread from every kind of wait. It
    uses SIGURG, which is ignored by default, so a signal that arrives late does no harm. Only the
    main thread handles signals, so a replay in another thread gets no watchdog.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGURG"):
        yield
        return
    main_thread_id = threading.get_ident()
    replay_ended = threading.Event()

    def is_stopped_step_running() -> bool:
        step = session.current_step
        return step is not None and step.is_running and bool(step.stops)

    def watch() -> None:
        # A step is interrupted only if two checks in a row find it, so it has time to end itself.
        step_at_last_check = None
        while not replay_ended.wait(_SECONDS_BETWEEN_CHECKS):
            if is_stopped_step_running() and session.current_step is step_at_last_check:
                signal.pthread_kill(main_thread_id, signal.SIGURG)
            step_at_last_check = session.current_step if is_stopped_step_running() else None

    def on_signal(signal_number: int, frame: FrameType | None) -> None:
        # If the stack has only frames of the guard and of contextlib, the guard is entering or
        # leaving the step. That must not be interrupted.
        is_in_step_code = any(
            ".guard." not in module and module != "contextlib." for module, _ in callers.stack()
        )
        if is_stopped_step_running() and is_in_step_code:
            raise SideEffectStopped(
                "The step was interrupted, because it kept running after the guard had stopped "
                "one of its side effects."
            )

    previous_handler = signal.signal(signal.SIGURG, on_signal)
    threading.Thread(target=watch, name="burr-otel guard", daemon=True).start()
    try:
        yield
    finally:
        replay_ended.set()
        if previous_handler is None:  # It was not installed from Python, and cannot be restored.
            previous_handler = signal.SIG_DFL
        signal.signal(signal.SIGURG, previous_handler)
