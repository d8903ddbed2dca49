"""Sends spans in batches: it rides out a short outage, warns once of a long one, and flushes."""

from __future__ import annotations

import contextlib
import logging
import math
import multiprocessing
import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from burr_otel import names
from burr_otel.faults import logger
from burr_otel.setup.components import without_empty_variables

_QUEUE_SIZE = 16_384
_SECONDS_OF_RETRIES = 30.0  # at the start of an outage, while the queue holds the later spans
_SECONDS_BETWEEN_RETRIES = 0.5
_SECONDS_WITHOUT_ROUTINE_FLUSHES = 30.0  # after a failure
_SECONDS_BETWEEN_CHECKS = 0.05

_is_routine = ContextVar("burr_otel_routine_flush", default=False)


@contextlib.contextmanager
def routine_flush() -> Iterator[None]:
    """Within this, a flush does not wait for a destination that failed a short while ago.

    A worker flushes after every run, and a collector that is down must not slow each of them.
    """
    token = _is_routine.set(True)
    try:
        yield
    finally:
        _is_routine.reset(token)


class _Complaints(logging.Filter, threading.local):
    """Holds back what an exporter logs during our exports, which is a line for every retry."""

    heard: list[str] | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        if self.heard is not None:
            self.heard.append(record.getMessage())
        return self.heard is None


_complaints = _Complaints()


class _RetryingExporter(SpanExporter):
    """Wraps an exporter, of which each process gets its own."""

    def __init__(self, make: Callable[[], SpanExporter], destination: str) -> None:
        self._make, self._destination = make, destination
        self._exporters = {os.getpid(): make()}  # a connection does not survive a fork
        self.failed_at = -math.inf
        self.exit_began_at = math.inf
        self.down_since: float | None = None
        for name, source in list(logging.root.manager.loggerDict.items()):
            if name.startswith("opentelemetry.exporter") and isinstance(source, logging.Logger):
                source.addFilter(_complaints)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        # After one failure at exit, the rest is dropped, so that the process can end.
        while self.failed_at < self.exit_began_at:
            reason = self._send(spans)
            if reason is None:
                self.down_since = None
                return SpanExportResult.SUCCESS
            if self.down_since is None:
                self.down_since = time.monotonic()
                logger.warning(
                    "Spans could not be sent to %s. They are kept for %d s or until exit, and "
                    "then dropped until it recovers: %s",
                    *(self._destination, _SECONDS_OF_RETRIES, reason),
                )
            self.failed_at = time.monotonic()
            if self.failed_at > min(self.down_since + _SECONDS_OF_RETRIES, self.exit_began_at):
                break
            time.sleep(_SECONDS_BETWEEN_RETRIES)
        return SpanExportResult.FAILURE

    def _send(self, spans: Sequence[ReadableSpan]) -> str | None:
        """Make one attempt, and return why it failed, or None."""
        heard = _complaints.heard = []
        try:
            if os.getpid() not in self._exporters:
                with without_empty_variables():
                    self._exporters[os.getpid()] = self._make()
            if self._exporters[os.getpid()].export(spans) is not SpanExportResult.FAILURE:
                return None
        except Exception as error:
            return str(error)
        finally:
            _complaints.heard = None
        return heard[0] if heard else "no reason given"

    def shutdown(self) -> None:
        if (exporter := self._exporters.get(os.getpid())) is not None:
            exporter.shutdown()


class Delivery(BatchSpanProcessor):
    """The span processor that `configure()` installs for each destination."""

    def __init__(
        self, make: Callable[[], SpanExporter], destination: str, delay_ms: int | None = None
    ) -> None:
        self._retrying = _RetryingExporter(make, destination)
        self._watched_pid = 0
        self._may_be_killed = False
        is_sized = "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ
        is_timed = "OTEL_BSP_SCHEDULE_DELAY" in os.environ
        super().__init__(
            self._retrying, None if is_sized else _QUEUE_SIZE, None if is_timed else delay_ms
        )

    def on_end(self, span: ReadableSpan) -> None:
        if self._retrying.exit_began_at != math.inf:  # or a busy thread could keep the exit waiting
            return
        super().on_end(span)
        if self._watched_pid != os.getpid():
            self._watch_process()
        is_outermost = span.parent is None or span.parent.is_remote
        if self._may_be_killed and (is_outermost or names.METHOD in (span.attributes or ())):
            with routine_flush():
                self.force_flush()

    def _watch_process(self) -> None:
        """A `multiprocessing` child skips `atexit`, and a pool's worker is ended by a signal."""
        self._watched_pid = os.getpid()
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self.shutdown, exitpriority=0)
        self._may_be_killed = multiprocessing.current_process().daemon  # Celery's children too

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        """Wait until every queued span is sent, and return whether that happened.

        The wait ends early at the time-out, or when an export fails. No span is dropped for that.
        """
        exporter, start = self._retrying, time.monotonic()
        is_down = exporter.down_since is not None
        has_just_failed = start < exporter.failed_at + _SECONDS_WITHOUT_ROUTINE_FLUSHES
        if _is_routine.get() and is_down and has_just_failed:
            return False
        # The SDK's own flush ignores its time-out, so it runs in a thread that can be left behind.
        sender = threading.Thread(target=super().force_flush, name="burr-otel flush", daemon=True)
        try:
            sender.start()
        except RuntimeError:  # From Python 3.12, no thread starts at exit. `shutdown` follows.
            return False
        deadline = start + (30_000 if timeout_millis is None else timeout_millis) / 1000
        while sender.is_alive() and exporter.failed_at < start and time.monotonic() < deadline:
            sender.join(min(_SECONDS_BETWEEN_CHECKS, deadline - time.monotonic()))
        return not sender.is_alive() and exporter.failed_at < start

    def shutdown(self) -> None:
        """Send what is queued, for as long as the exports succeed."""
        self._retrying.exit_began_at = min(self._retrying.exit_began_at, time.monotonic())
        super().force_flush()  # The SDK's own shutdown would give up after 30 s.
        super().shutdown()  # type: ignore[no-untyped-call]
