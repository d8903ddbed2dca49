"""Keeps up with the traces in a thread of its own, for as long as someone is looking."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from burr_otel.analysis import App, History, Summary
from burr_otel.analysis.archive import Archive, Held
from burr_otel.reading import TraceError
from burr_otel.reading.index import Unavailable
from burr_otel.reading.otlp import AppKey
from burr_otel.views.pages.conversation import Conversation

_SECONDS_BETWEEN_LOOKS = 0.3
_SECONDS_BETWEEN_SEARCHES = 3.0  # of Jaeger
_REST_FOR_EACH_SECOND_OF_WORK = 3
_CONVERSATIONS_KEPT = 8


class Source(Protocol):
    archive: Archive

    @property
    def stage(self) -> tuple[str, int, int]: ...

    def refresh(self) -> bool: ...


class Watch:
    """Use the archive or a conversation only while you hold `lock`, and within `reading()`.

    In between, the index is closed, so that another command can erase a deleted file's values.
    """

    def __init__(self, source: Source, is_remote: bool, warn: Callable[[str], None]) -> None:
        self.source, self.lock = source, threading.Lock()
        self.is_ready = False
        """Whether the traces have been read, so that there is an archive."""
        self.trouble: str | None = None
        """Why the last look failed."""
        self._is_remote, self._warn = is_remote, warn
        self._wanted, self._stopped = threading.Event(), threading.Event()
        self._start, self._changes = os.urandom(4).hex(), 0
        self._conversations: dict[AppKey, tuple[int, Conversation]] = {}
        self._thread = threading.Thread(target=self._keep_up, name="burr-otel watch", daemon=True)

    def __enter__(self) -> None:
        self._wanted.set()
        self._thread.start()

    def __exit__(self, *error: object) -> None:
        self._stopped.set()
        self._wanted.set()
        self._thread.join(1)

    def version(self) -> str:
        """Changes when a page may. Asking for it shows that someone is looking."""
        self._wanted.set()
        progress = "" if self.is_ready or self.trouble else self.source.stage[1]
        return f"{self._start}.{self._changes}.{progress}"

    def _keep_up(self) -> None:
        least = _SECONDS_BETWEEN_SEARCHES if self._is_remote else _SECONDS_BETWEEN_LOOKS
        while self._wanted.wait() and not self._stopped.is_set():
            self._wanted.clear()
            start, is_first = time.monotonic(), not self.is_ready
            self._look()
            took = 0 if is_first else time.monotonic() - start
            self._stopped.wait(max(least, took * _REST_FOR_EACH_SECOND_OF_WORK))

    def _look(self) -> None:
        # An index changes in place. Spans in memory are replaced whole, so pages need not wait.
        is_held = self.is_ready and isinstance(self.source.archive, Held)
        with contextlib.nullcontext() if is_held else self.lock:
            self._refresh(is_held)
            if hasattr(self.source, "archive"):  # There is none until something has been read.
                self.source.archive.close()

    def _refresh(self, is_held: bool) -> None:
        try:
            has_changed, trouble = self.source.refresh(), None
        except (TraceError, OSError, Unavailable) as error:  # a file or a server may come
            has_changed, trouble = False, str(error)
        if trouble != self.trouble and trouble and not self._stopped.is_set():
            self._warn(trouble)
        is_news = has_changed or trouble != self.trouble or not (self.is_ready or trouble)
        self.is_ready, self.trouble = is_held or trouble is None, trouble
        self._changes += is_news

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Open the archive for one page."""
        if not self.is_ready:
            yield
            return
        try:
            if not self.source.archive.reopen():
                self._refresh(is_held=False)
            yield
        finally:
            self.source.archive.close()

    def conversation(self, key: AppKey) -> Conversation:
        """Raises TraceError if there is no such app."""
        changes = self._changes
        as_of, talk = self._conversations.pop(key, (None, None))
        if talk is None or as_of != changes:
            archive = self.source.archive
            history = archive.history(key)
            if talk is None or not _are_alike(history, talk.history):
                app = _app(history, key)
                noted = archive.notes("summary", [key], Summary.from_data)  # pricing calls is slow
                talk = Conversation(history, app, noted.get(key))
        self._conversations[key] = changes, talk
        if len(self._conversations) > _CONVERSATIONS_KEPT:
            del self._conversations[next(iter(self._conversations))]
        return talk


def _app(history: History, key: AppKey) -> App:
    if key in history.apps:
        return history.apps[key]
    where = f" in partition {key[0]!r}" if key[0] else ""
    raise TraceError(f"The traces have no app {key[1]!r}{where}. If it arrives, it appears here.")


def _are_alike(new: History, old: History) -> bool:
    """What has been worked out for a conversation still holds when only others have grown."""
    a, b = new.spans, old.spans
    return (a.gaps, a.parents, a.runs, a.steps) == (b.gaps, b.parents, b.runs, b.steps)
