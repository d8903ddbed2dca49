"""Batching that stays out of the way: one warning an outage, a quick exit, and child processes."""

from __future__ import annotations

import logging
import multiprocessing
import multiprocessing.util
import os
import threading
import time
from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from burr_otel import names
from burr_otel.faults import logger

_QUEUE_SIZE = 16_384
_SECONDS_TO_DRAIN = 4.0
_SECONDS_WITHOUT_FLUSHES = 30.0  # after a failure


class _Complaints(logging.Filter, threading.local):
    """Holds back what an exporter logs during our exports, which is a line for every retry."""

    heard: list[str] | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        if self.heard is not None:
            self.heard.append(record.getMessage())
        return self.heard is None


_complaints = _Complaints()


class _Courier(SpanExporter):
    def __init__(self, make: Callable[[], SpanExporter], destination: str) -> None:
        self._make, self._destination = make, destination
        self._exporters = {os.getpid(): make()}  # a connection does not survive a fork
        self.failed_at: float | None = None
        self.hurried_at: float | None = None
        for name, source in list(logging.root.manager.loggerDict.items()):
            if name.startswith("opentelemetry.exporter") and isinstance(source, logging.Logger):
                source.addFilter(_complaints)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        hurried_at = self.hurried_at
        if hurried_at is not None and (self.failed_at or 0) > hurried_at:
            return SpanExportResult.FAILURE
        heard = _complaints.heard = []
        try:
            if hurried_at is not None and time.monotonic() > hurried_at + _SECONDS_TO_DRAIN:
                raise TimeoutError("it was too slow to wait for")
            if os.getpid() not in self._exporters:
                self._exporters[os.getpid()] = self._make()
            result = self._exporters[os.getpid()].export(spans)
        except Exception as error:
            heard, result = [str(error)], SpanExportResult.FAILURE
        finally:
            _complaints.heard = None
        if result is SpanExportResult.FAILURE and self.failed_at is None:
            logger.warning(
                "Spans could not be sent to %s, and are dropped until it recovers: %s",
                self._destination,
                heard[0] if heard else "no reason given",
            )
        self.failed_at = None if result is SpanExportResult.SUCCESS else time.monotonic()
        return result

    def shutdown(self) -> None:
        if (exporter := self._exporters.get(os.getpid())) is not None:
            exporter.shutdown()


class Delivery(BatchSpanProcessor):
    def __init__(
        self, make: Callable[[], SpanExporter], destination: str, delay_ms: int | None = None
    ) -> None:
        self._courier = _Courier(make, destination)
        self._watched_pid = 0
        self._may_be_killed = False
        is_sized = "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ
        is_timed = "OTEL_BSP_SCHEDULE_DELAY" in os.environ
        super().__init__(
            self._courier, None if is_sized else _QUEUE_SIZE, None if is_timed else delay_ms
        )

    def on_end(self, span: ReadableSpan) -> None:
        super().on_end(span)
        if self._watched_pid != os.getpid():
            self._watch_process()
        is_outermost = span.parent is None or span.parent.is_remote
        if self._may_be_killed and (is_outermost or names.METHOD in (span.attributes or ())):
            self.force_flush()

    def _watch_process(self) -> None:
        """A `multiprocessing` child skips `atexit`, and a pool's worker is ended by a signal."""
        self._watched_pid = os.getpid()
        if multiprocessing.parent_process() is not None:
            multiprocessing.util.Finalize(None, self.shutdown, exitpriority=0)
        self._may_be_killed = multiprocessing.current_process().daemon  # Celery's children too

    def force_flush(self, timeout_millis: int | None = None) -> bool:
        courier, now = self._courier, time.monotonic()
        if courier.failed_at is not None and now < courier.failed_at + _SECONDS_WITHOUT_FLUSHES:
            return False
        courier.hurried_at = now
        try:
            super().force_flush()
        finally:
            courier.hurried_at = None
        return courier.failed_at is None

    def shutdown(self) -> None:
        self._courier.hurried_at = time.monotonic()
        super().shutdown()  # type: ignore[no-untyped-call]
