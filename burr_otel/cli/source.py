"""This module reads the spans that a command's options point to.

Files and Jaeger are normally read through an index, which takes in only what has changed. Spans are
read into memory instead if they come from a pipe, with `--no-index`, or if the index fails.
"""

from __future__ import annotations

import functools
import os
import time
from argparse import Namespace
from collections.abc import Callable

from burr_otel.analysis import History
from burr_otel.analysis.archive import Archive, IndexedArchive, MemoryArchive
from burr_otel.cli.parsers import MAX_DAYS
from burr_otel.cli.progress_bar import ProgressBar, ProgressReport
from burr_otel.history.services import for_service
from burr_otel.history.times import to_nanoseconds
from burr_otel.reading import Spans, TraceError, jaeger, read_files
from burr_otel.reading.bookmarks import may_be_in_use
from burr_otel.reading.errors import is_half_written
from burr_otel.reading.files import file_size
from burr_otel.reading.index import IndexUnavailable
from burr_otel.reading.paths import STANDARD_INPUT, TraceFile, expand_path, find_trace_files

_NANOSECONDS_PER_DAY = 86_400e9


class Source:
    """The spans of one command. Call `refresh` before using `archive`.

    Args:
        options: The parsed command line.
        warn: Shows a warning to the user.
    """

    archive: Archive

    def __init__(self, options: Namespace, warn: Callable[[str], None]) -> None:
        self._options = options
        self._warn = warn
        self._bar = ProgressBar()
        if options.limit and not options.jaeger:
            warn("--limit is for --jaeger, and does nothing here. For the first rows, use `head`.")
        self._file_versions: dict[str, tuple[int, int]] | None = None
        """The size and the time of last change of each file, when it was last read into memory."""
        self._read_error: str | None = None
        """Why that read failed. It holds until a file or its permissions change."""
        self._files_in_use: set[TraceFile] = set()
        self.is_a_stream = not options.jaeger and any(map(_is_stream, options.traces))
        """Whether some spans come from a pipe or a device, which can be read only once."""
        self._indexed: IndexedArchive | None = None
        self._jaeger_request = _jaeger_request(options) if options.jaeger else None
        self._jaeger_in_memory: jaeger.JaegerInMemory | None = None
        self._has_unread_traces = True
        """Whether `_jaeger_in_memory` has changed since `archive` was made from it."""
        if not (options.no_index or self.is_a_stream):
            self._indexed = IndexedArchive(
                self._jaeger_request or options.traces,
                self._bar.show,
                options.service,
                self._bar.hide,
            )

    def close(self) -> None:
        """Hide the progress bar and close the index."""
        self._bar.hide()
        if self._indexed is not None:
            self._indexed.close()
        if self._jaeger_in_memory is not None:
            self._jaeger_in_memory.close()

    def refresh(self) -> bool:
        """Bring `archive` up to date, and return whether it may have changed."""
        self.fetch()
        return self.read()

    def fetch(self) -> None:
        """Download what is new, if the source is Jaeger. Another thread may go on using `archive`.

        This is the first half of `refresh`, and `read` is the second.
        """
        try:
            if self._indexed is not None:
                try:
                    self._indexed.fetch()
                    return
                except IndexUnavailable as error:
                    self._give_up_index(error)
            if self._jaeger_request is not None:
                if self._jaeger_in_memory is None:
                    request = self._jaeger_request
                    self._jaeger_in_memory = jaeger.JaegerInMemory(request, self._bar.show)
                self._has_unread_traces |= self._jaeger_in_memory.fetch()
        finally:
            self._bar.hide()

    def read(self) -> bool:
        """Bring `archive` up to date with the files or the last `fetch`, as `refresh` does."""
        try:
            if self._indexed is not None:
                try:
                    self.archive = self._indexed
                    return self._indexed.refresh()
                except IndexUnavailable as error:
                    self._give_up_index(error)
                    self.fetch()
            has_changed = self._has_unread_traces
            if not self._options.jaeger:
                has_changed = self._have_files_changed()
            if not has_changed:
                if self._read_error is not None:
                    raise TraceError(self._read_error)
                return False
            self._has_unread_traces = False
            try:
                history = History(self._read_into_memory())
                self.archive = MemoryArchive(for_service(history, self._options.service))
            except TraceError as error:
                self._read_error = str(error)
                raise
            self._read_error = None
            return True
        finally:
            self._bar.hide()

    def _give_up_index(self, error: IndexUnavailable) -> None:
        self._bar.hide()
        self._warn(f"{error}. Reading without it; BURR_OTEL_CACHE_DIR moves it.")
        self._indexed = None

    def progress_callback(self, activity: str) -> Callable[[int, int], None]:
        """Return a callback that takes `done` and `total`, and shows a bar until `close`."""
        return functools.partial(self._bar.show, activity)

    @property
    def bar(self) -> ProgressBar:
        """The progress bar, which `close` hides."""
        return self._bar

    @property
    def latest_progress(self) -> ProgressReport:
        """The last progress that `refresh` reported."""
        return self._bar.latest

    def stop_showing_progress(self) -> None:
        """Draw no progress bar from now on. `latest_progress` is still kept up to date."""
        self._bar.is_enabled = False

    def refuse_as_output(self, target: str, description: str) -> None:
        """Check that writing to the path `target` would not destroy the traces.

        Args:
            target: The file that a command is about to write.
            description: What the command writes, such as "report", for the error's message.

        Raises:
            TraceError: `target` is one of the files that spans are read from.
        """
        if self._options.jaeger or not os.path.isfile(target):
            return
        for file in find_trace_files(self._options.traces):
            # 0 is the descriptor of standard input, which may be redirected from the target.
            source_status = os.stat(0 if file.path == STANDARD_INPUT else file.path)
            holds_traces = file.is_named or file.looks_like_json
            if holds_traces and os.path.samestat(source_status, os.stat(target)):
                raise TraceError(
                    f"The {description} would overwrite the traces in {target}. Name another file."
                )

    def _have_files_changed(self) -> bool:
        """Return whether the files differ from the last call. A stream changes only once."""
        files = () if self.is_a_stream else find_trace_files(self._options.traces)
        previous_versions = self._file_versions
        self._file_versions = {
            file.path: (file_size(file), _last_change(file.path)) for file in files
        }
        previously_in_use = self._files_in_use
        self._files_in_use = set(filter(may_be_in_use, files))
        if self._file_versions != previous_versions:
            return True
        # An unfinished last line becomes a gap as time passes, though its file stays the same.
        has_unfinished_line = hasattr(self, "archive") and any(
            map(is_half_written, self.archive.warnings)
        )
        return has_unfinished_line and self._files_in_use != previously_in_use

    def _read_into_memory(self) -> Spans:
        options = self._options
        # Only a command that writes spans to a file needs them as they came.
        writes_spans = options.command in ("export", "experiment") and options.output is not None
        spans = Spans(originals=[] if writes_spans else None)
        if self._jaeger_in_memory is not None:
            return self._jaeger_in_memory.read(spans)
        activity = "Reading until the pipe is closed" if self.is_a_stream else "Reading spans"
        self._bar.latest = ProgressReport(activity)
        return read_files(options.traces, self.progress_callback(activity), spans)


def _jaeger_request(options: Namespace) -> jaeger.JaegerRequest:
    return jaeger.JaegerRequest(
        url=options.jaeger,
        headers=dict(options.header),
        app_ids=frozenset(filter(None, (options.app, options.other, *options.apps))),
        service=options.service or None,
        days=options.days or _days_to_search(getattr(options, "since", None)),
        limit=options.limit or jaeger.DEFAULT_LIMIT,
        with_related_services=True,
    )


def _last_change(path: str) -> int:
    status = os.stat(path)
    return max(status.st_mtime_ns, status.st_ctime_ns)  # On Windows, ctime is the time of creation.


def _is_stream(place: str) -> bool:
    path = expand_path(place)
    is_special_file = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return place == STANDARD_INPUT or is_special_file


def _days_to_search(since: str | None) -> float:
    """Return how many days back to search Jaeger, so that the search covers `--since`."""
    days = 0.0
    if since is not None:
        days = (time.time_ns() - to_nanoseconds(since)) / _NANOSECONDS_PER_DAY
    # One more day is added, since a conversation that was active then may have begun earlier.
    return min(max(jaeger.DEFAULT_DAYS, days + 1), MAX_DAYS)
