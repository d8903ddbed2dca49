"""Defines the span processor that `configure()` uses to send spans to one destination.

It extends the SDK's batch processor. It retries during a short outage, logs one warning per outage,
limits how long a flush can block, and flushes in child processes that skip their exit handlers.
"""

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
# A batch is retried for this long from the start of an outage. Later spans wait in the queue.
_SECONDS_OF_RETRIES = 30.0
_SECONDS_BETWEEN_RETRIES = 0.5
# During an outage, routine flushes are skipped for this long after each failed export.
_SECONDS_WITHOUT_ROUTINE_FLUSHES = 30.0
_SECONDS_BETWEEN_FLUSH_CHECKS = 0.05
_DEFAULT_FLUSH_TIMEOUT_MS = 30_000

_is_routine_flush = ContextVar("burr_otel_routine_flush", default=False)


@contextlib.contextmanager
def routine_flush() -> Iterator[None]:
    """Mark the flushes in a block as routine, so that they skip a destination that is down.

    A worker flushes after every run, and a collector that is down must not slow each of them.
    """
    token = _is_routine_flush.set(True)
    try:
        yield
    finally:
        _is_routine_flush.reset(token)


class _ExporterLogCapture(logging.Filter, threading.local):
    """A log filter that captures an exporter's messages, which would be printed at every retry."""

    messages: list[str] | None = None
    """The messages captured in this thread. While it is None, messages are logged as usual."""

    def filter(self, record: logging.LogRecord) -> bool:
        if self.messages is None:
            return True
        self.messages.append(record.getMessage())
        return False


_log_capture = _ExporterLogCapture()


class _RetryingExporter(SpanExporter):
    """An exporter that wraps another one, retries its failed exports and tracks its outages.

    Attributes:
        last_failure_at: The `time.monotonic()` of the last failed export, or minus infinity.
        shutdown_began_at: The time at which the shutdown began, or infinity before that.
        down_since: The time at which the current outage began, or None if there is none.
    """

    def __init__(self, create_exporter: Callable[[], SpanExporter], destination: str) -> None:
        self._create_exporter = create_exporter
        self._destination = destination
        # Each process gets its own exporter, because a connection cannot be shared after a fork.
        self._exporters_by_pid = {os.getpid(): create_exporter()}
        self.last_failure_at = -math.inf
        self.shutdown_began_at = math.inf
        self.down_since: float | None = None
        for name, candidate in list(logging.root.manager.loggerDict.items()):
            if name.startswith("opentelemetry.exporter") and isinstance(candidate, logging.Logger):
                candidate.addFilter(_log_capture)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        # Once an export has failed during shutdown, all remaining batches are dropped without an
        # attempt, so that the process can end.
        while self.last_failure_at < self.shutdown_began_at:
            failure_reason = self._try_export(spans)
            if failure_reason is None:
                self.down_since = None
                return SpanExportResult.SUCCESS
            if self.down_since is None:
                self.down_since = time.monotonic()
                logger.warning(
                    "Spans could not be sent to %s. They will be retried for %d s or until exit. "
                    "After that, spans are dropped until the destination recovers. Cause: %s",
                    self._destination,
                    _SECONDS_OF_RETRIES,
                    failure_reason,
                )
            self.last_failure_at = time.monotonic()
            give_up_at = min(self.down_since + _SECONDS_OF_RETRIES, self.shutdown_began_at)
            if self.last_failure_at > give_up_at:
                break
            time.sleep(_SECONDS_BETWEEN_RETRIES)
        return SpanExportResult.FAILURE

    def _try_export(self, spans: Sequence[ReadableSpan]) -> str | None:
        """Try once to export `spans`. Return None on success, or else why it failed."""
        logged_messages = _log_capture.messages = []
        try:
            pid = os.getpid()
            if pid not in self._exporters_by_pid:
                with without_empty_variables():
                    self._exporters_by_pid[pid] = self._create_exporter()
            if self._exporters_by_pid[pid].export(spans) is not SpanExportResult.FAILURE:
                return None
        except Exception as error:
            return str(error)
        finally:
            _log_capture.messages = None
        if logged_messages:
            return logged_messages[0]
        return "the exporter gave no reason"

    def shutdown(self) -> None:
        exporter = self._exporters_by_pid.get(os.getpid())
        if exporter is not None:
            exporter.shutdown()


class DeliveryProcessor(BatchSpanProcessor):
    """A span processor that queues spans and sends them in batches to one destination.

    Args:
        create_exporter: A function that creates the exporter. It is called once in each process.
        destination: A description of where the spans go, for use in warnings.
        delay_ms: The delay between batches, or None for the SDK's default.
            `OTEL_BSP_SCHEDULE_DELAY` overrides it.
    """

    def __init__(
        self,
        create_exporter: Callable[[], SpanExporter],
        destination: str,
        delay_ms: int | None = None,
    ) -> None:
        self._retrying_exporter = _RetryingExporter(create_exporter, destination)
        self._prepared_pid = 0
        self._may_be_killed = False
        # The SDK reads a setting from its environment variable when the argument is None.
        queue_size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUE_SIZE
        if "OTEL_BSP_SCHEDULE_DELAY" in os.environ:
            delay_ms = None
        super().__init__(self._retrying_exporter, queue_size, delay_ms)

    def on_end(self, span: ReadableSpan) -> None:
        """Queue `span`. In a process that may be killed, also flush after each unit of work."""
        # A busy thread could delay the exit forever if spans were accepted during shutdown.
        if self._retrying_exporter.shutdown_began_at != math.inf:
            return
        super().on_end(span)
        if self._prepared_pid != os.getpid():
            self._prepare_for_process_exit()
        if not self._may_be_killed:
            return
        # A unit of work is the outermost span in this process, or a call such as `app.run()`.
        is_outermost = span.parent is None or span.parent.is_remote
        if is_outermost or names.METHOD in (span.attributes or ()):
            with routine_flush():
                self.force_flush()

    def _prepare_for_process_exit(self) -> None:
        """Make sure that the current process sends its spans, even if it is a child process."""
        self._prepared_pid = os.getpid()
        # A `multiprocessing` child skips `atexit` handlers, but it does run these finalizers.
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self.shutdown, exitpriority=0)
        # The workers of a pool, and Celery's, are daemon processes, which are ended by a signal.
        self._may_be_killed = multiprocessing.current_process().daemon

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        """Wait until every queued span is sent, and return whether that happened.

        The wait ends early at the timeout, or when an export fails. Ending it drops no spans.
        """
        exporter = self._retrying_exporter
        started_at = time.monotonic()
        is_down = exporter.down_since is not None
        failed_recently = started_at < exporter.last_failure_at + _SECONDS_WITHOUT_ROUTINE_FLUSHES
        if _is_routine_flush.get() and is_down and failed_recently:
            return False

        # The SDK's own flush ignores its timeout, so it runs in a thread that can be abandoned.
        flusher = threading.Thread(target=super().force_flush, name="burr-otel flush", daemon=True)
        try:
            flusher.start()
        except RuntimeError:
            # Python 3.12 and later cannot start a thread at exit. `shutdown` will send the spans.
            return False

        if timeout_millis is None:
            timeout_millis = _DEFAULT_FLUSH_TIMEOUT_MS
        deadline = started_at + timeout_millis / 1000
        while (
            flusher.is_alive()
            and exporter.last_failure_at < started_at
            and time.monotonic() < deadline
        ):
            flusher.join(min(_SECONDS_BETWEEN_FLUSH_CHECKS, deadline - time.monotonic()))
        return not flusher.is_alive() and exporter.last_failure_at < started_at

    def shutdown(self) -> None:
        """Send the queued spans for as long as the exports succeed, and then stop."""
        exporter = self._retrying_exporter
        exporter.shutdown_began_at = min(exporter.shutdown_began_at, time.monotonic())
        super().force_flush()  # The SDK's own shutdown would give up on a long queue after 30 s.
        super().shutdown()  # type: ignore[no-untyped-call]
