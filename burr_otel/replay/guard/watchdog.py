"""Ends a step that goes on after a stop. It may be waiting for the work that was stopped."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

from burr_otel.replay.guard import callers
from burr_otel.replay.guard.stops import Session, SideEffectStopped

_SECONDS_BETWEEN_INTERRUPTS = 0.25


@contextlib.contextmanager
def interrupting_stopped_steps(session: Session) -> Iterator[None]:
    """Within this, a step that has been stopped is interrupted, as by Ctrl-C, until it ends.

    Only a signal wakes a thread from every kind of wait, and only the main thread gets signals.
    SIGURG is ignored by default, so one that arrives late does no harm.
    """
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGURG"):
        yield
        return
    main, is_over = threading.get_ident(), threading.Event()

    def has_a_stopped_step() -> bool:
        step = session.step
        return step is not None and step.is_running and bool(step.stops)

    def watch() -> None:
        suspect = None
        while not is_over.wait(_SECONDS_BETWEEN_INTERRUPTS):
            if has_a_stopped_step() and session.step is suspect:
                signal.pthread_kill(main, signal.SIGURG)
            suspect = session.step if has_a_stopped_step() else None

    def interrupt(number: int, frame: FrameType | None) -> None:
        # The guard's own frames are those that enter and leave the step, which must not be cut.
        modules = (module for module, _ in callers.stack())
        is_within_the_step = any(".guard." not in m and m != "contextlib." for m in modules)
        if has_a_stopped_step() and is_within_the_step:
            raise SideEffectStopped("The step went on after the guard had stopped it.")

    before = signal.signal(signal.SIGURG, interrupt)
    threading.Thread(target=watch, name="burr-otel guard", daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
        signal.signal(signal.SIGURG, signal.SIG_DFL if before is None else before)
