"""Keeps the viewer's traces up to date, from a background thread.

An open page polls the server for `Watcher.version()`, and updates itself when that changes. Each
poll also wakes the thread to check the traces. So no work is done while no page is open.

The traces are read into an archive, which is either an index on disk or a set of spans in memory.
"""

from __future__ import annotations

import contextlib
import operator
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from burr_otel.analysis import App, History, Summary
from burr_otel.analysis.archive import Archive, IndexedArchive, MemoryArchive
from burr_otel.reading import TraceError
from burr_otel.reading.index import IndexUnavailable
from burr_otel.reading.spans import AppKey
from burr_otel.views.pages.conversation import Conversation

_FILE_POLL_SECONDS = 0.3
_JAEGER_POLL_SECONDS = 3.0
_PAUSE_PER_SECOND_OF_WORK = 3
_MAX_CACHED_CONVERSATIONS = 8


class Source(Protocol):
    """Where the traces come from. The command line supplies the implementation."""

    archive: Archive
    """The traces that have been read. The attribute may be missing until a read succeeds."""

    @property
    def latest_progress(self) -> tuple[str, int, int]:
        """The progress of reading: a description, the amount done, and the total amount."""

    def fetch(self) -> None:
        """Download any new spans from a server. The archive stays as it is, and may be in use."""

    def read(self) -> bool:
        """Read any new spans into the archive, and return whether the archive may have changed."""


class _CachedConversation(NamedTuple):
    conversation: Conversation
    change_count: int
    """The watcher's count of changes when the conversation was last known to be current."""


class Watcher:
    """Refreshes a source in a thread, which runs for the duration of a `with` statement.

    Use the archive or a conversation only while you hold `lock`, and inside `open_archive()`. At
    other times the index is closed, so that another command can erase a deleted file's values.

    Args:
        source: The traces to watch.
        is_remote: Whether the source is a Jaeger server, which is polled less often than files.
        warn: Called with the reason when a read fails in a new way.
    """

    def __init__(self, source: Source, is_remote: bool, warn: Callable[[str], None]) -> None:
        self.source = source
        self.lock = threading.Lock()
        self.is_ready = False
        """Whether the source has an archive that pages can be built from."""
        self.read_error: str | None = None
        """Why the last read failed, or None if it succeeded."""
        self._fetch_error: str | None = None
        self._poll_seconds = _JAEGER_POLL_SECONDS if is_remote else _FILE_POLL_SECONDS
        self._warn = warn
        self._instance_id = os.urandom(4).hex()
        """Makes the versions differ from those of an earlier run of the viewer."""
        self._change_count = 0
        self._cache: dict[AppKey, _CachedConversation] = {}
        """The conversations that were used last, with the most recent at the end."""
        self._wake_up = threading.Event()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="burr-otel watch", daemon=True)

    def __enter__(self) -> None:
        self._wake_up.set()
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._wake_up.set()
        self._thread.join(timeout=1)

    def version(self) -> str:
        """Return a text that changes whenever a page may have changed, and wake the thread."""
        self._wake_up.set()
        progress = ""
        if not self.is_ready and not self.read_error:
            # The loading page shows the amount that has been read, so it changes with that.
            _, amount_done, _ = self.source.latest_progress
            progress = str(amount_done)
        return f"{self._instance_id}.{self._change_count}.{progress}"

    @contextlib.contextmanager
    def open_archive(self) -> Iterator[None]:
        """Keep the archive open while one page is built. The caller must hold `lock`."""
        if not self.is_ready:
            yield
            return
        try:
            is_usable = self.source.archive.reopen()
            if not is_usable:
                self._read(is_in_memory=False)
            yield
        finally:
            self.source.archive.close()

    def conversation(self, key: AppKey) -> Conversation:
        """Return the app with this key, together with what has been computed for its pages.

        Raises:
            TraceError: The traces have no such app.
        """
        change_count = self._change_count  # It is read once, because the thread may raise it.
        cached = self._cache.pop(key, None)
        if cached is not None and cached.change_count == change_count:
            conversation = cached.conversation
        else:
            conversation = self._load_conversation(key, cached)
        self._cache[key] = _CachedConversation(conversation, change_count)
        if len(self._cache) > _MAX_CACHED_CONVERSATIONS:
            least_recently_used = next(iter(self._cache))
            del self._cache[least_recently_used]
        return conversation

    def _load_conversation(self, key: AppKey, cached: _CachedConversation | None) -> Conversation:
        archive = self.source.archive
        history = archive.history(key)
        if cached is not None and _have_same_spans(history, cached.conversation.history):
            return cached.conversation  # Only unrelated apps have changed.
        app = _find_app(history, key)
        # An index has stored the app's summary. Computing it again would be slow, because each
        # model call must be priced.
        summaries = archive.notes("summary", [key], Summary.from_data)
        return Conversation(history, app, summaries.get(key))

    def _run(self) -> None:
        """Check the traces each time the thread is woken, until the watcher is stopped."""
        while True:
            self._wake_up.wait()
            if self._stopped.is_set():
                return
            self._wake_up.clear()
            was_ready = self.is_ready
            started_at = time.monotonic()
            self._check_traces()
            pause = self._poll_seconds
            if was_ready:
                # A slow check earns a longer pause, which leaves time for pages. The first read is
                # exempt, because its duration says nothing about later checks.
                pause = max(pause, (time.monotonic() - started_at) * _PAUSE_PER_SECOND_OF_WORK)
            self._stopped.wait(pause)

    def _check_traces(self) -> None:
        # A server may be slow, so the lock is not held while it is asked.
        try:
            self.source.fetch()
        except (TraceError, OSError) as error:
            # The pages go on showing the spans that were fetched earlier, below this error.
            self._fetch_error = str(error)
            with self.lock:
                self._set_status(self.is_ready, self._fetch_error, has_new_spans=False)
            return
        self._fetch_error = None

        # An index changes in place, so pages must wait for it. Spans in memory are replaced all at
        # once, so pages can go on using the old ones.
        is_in_memory = self.is_ready and isinstance(self.source.archive, MemoryArchive)
        with contextlib.nullcontext() if is_in_memory else self.lock:
            self._read(is_in_memory)
            if hasattr(self.source, "archive"):
                self.source.archive.close()

    def _read(self, is_in_memory: bool) -> None:
        """Read any new spans into the archive."""
        try:
            has_new_spans = self.source.read()
            if not self.is_ready and isinstance(self.source.archive, IndexedArchive):
                # The first page needs the summaries. Computing them here lets it show the progress.
                self.source.archive.notes("summary", None, bool)
        except (TraceError, OSError, IndexUnavailable) as error:
            # The viewer keeps running, because the file or the server may yet appear. Spans in
            # memory remain usable after a failed read.
            self._set_status(is_in_memory, str(error), has_new_spans=False)
        else:
            self._set_status(True, self._fetch_error, has_new_spans)

    def _set_status(self, is_ready: bool, read_error: str | None, has_new_spans: bool) -> None:
        """Update `is_ready`, `read_error` and the version, and warn of a new error."""
        has_error_changed = read_error != self.read_error
        if read_error and has_error_changed and not self._stopped.is_set():
            self._warn(read_error)
        has_become_ready = is_ready and not self.is_ready
        self.is_ready = is_ready
        self.read_error = read_error
        if has_new_spans or has_error_changed or has_become_ready:
            self._change_count += 1


def _find_app(history: History, key: AppKey) -> App:
    if key in history.apps:
        return history.apps[key]
    partition_key, app_id = key
    where = f" in partition {partition_key!r}" if partition_key else ""
    raise TraceError(
        f"The traces have no app {app_id!r}{where}. This page will show it if its spans arrive."
    )


def _have_same_spans(first: History, second: History) -> bool:
    parts = operator.attrgetter("gaps", "parents", "runs", "steps", "evaluations", "with_content")
    return bool(parts(first.spans) == parts(second.spans))
