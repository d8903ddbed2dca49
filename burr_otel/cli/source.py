"""The spans that a command was pointed at: in Jaeger, in an index of files, or read whole."""

from __future__ import annotations

import functools
import os
import time
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.console import Console

from burr_otel.analysis import History
from burr_otel.analysis.archive import Archive, Held, Indexed
from burr_otel.history.times import nanoseconds
from burr_otel.reading import Spans, TraceError, jaeger, read_files, read_jaeger
from burr_otel.reading.files import size_of
from burr_otel.reading.index import Unavailable
from burr_otel.reading.paths import STANDARD_INPUT, expanded, trace_files

if TYPE_CHECKING:
    from rich.progress import Progress


class Source:
    """Call `refresh` before using `archive`."""

    archive: Archive

    def __init__(self, options: Namespace, warn: Callable[[str], None]) -> None:
        self._options, self._warn, self._bar = options, warn, _Bar()
        if options.limit and not options.jaeger:
            warn("--limit is for --jaeger, and does nothing here. For the first rows, use `head`.")
        self._sizes: dict[str, tuple[int, int]] | None = None
        self.is_a_stream = not options.jaeger and any(map(_is_stream, options.traces))
        is_indexed = not (options.jaeger or options.no_index or self.is_a_stream)
        self._indexed = Indexed(options.traces, self._bar.show) if is_indexed else None

    def close(self) -> None:
        self._bar.hide()
        if self._indexed is not None:
            self._indexed.close()

    def refresh(self) -> bool:
        """Read what is new, and say whether anything may be."""
        try:
            if self._indexed is not None:
                try:
                    self.archive = self._indexed
                    return self._indexed.refresh()
                except Unavailable as error:
                    self._bar.hide()
                    self._warn(f"{error}. Reading without it; BURR_OTEL_CACHE_DIR moves it.")
                    self._indexed = None
            if has_changed := bool(self._options.jaeger) or self._have_files_changed():
                self.archive = Held(History(self._read_whole()))
            return has_changed
        finally:
            self._bar.hide()

    def progress(self, doing: str) -> Callable[[int, int], None]:
        """Shows the bar until the source is closed."""
        return functools.partial(self._bar.show, doing)

    @property
    def stage(self) -> tuple[str, int, int]:
        """What `refresh` last did, how much of that it had done, and how much there was."""
        return self._bar.stage

    def stop_showing_progress(self) -> None:
        self._bar.is_wanted = False

    def _have_files_changed(self) -> bool:
        files = () if self.is_a_stream else trace_files(self._options.traces)
        before = self._sizes
        self._sizes = {f.path: (size_of(f), os.stat(f.path).st_mtime_ns) for f in files}
        return self._sizes != before

    def _read_whole(self) -> Spans:
        options = self._options
        spans = Spans(originals=[] if options.command == "export" else None)
        if not options.jaeger:
            doing = "Reading until the pipe is closed" if self.is_a_stream else "Reading spans"
            self._bar.stage = doing, 0, 0
            return read_files(options.traces, lambda *done: self._bar.show(doing, *done), spans)
        return read_jaeger(
            options.jaeger,
            filter(None, (options.app, options.other, *options.apps)),
            service=options.service,
            days=options.days or _days_back(getattr(options, "since", None)),
            limit=options.limit or jaeger.DEFAULT_LIMIT,
            headers=dict(options.header),
            into=spans,
        )

    def refuse_as_output(self, target: str, what: str) -> None:
        """Raise TraceError if writing there would destroy what is being read."""
        if self._options.jaeger or not os.path.isfile(target):
            return
        for file in trace_files(self._options.traces):
            source = os.stat(0 if file.path == STANDARD_INPUT else file.path)
            if (file.is_named or file.looks_like_json) and os.path.samestat(
                source, os.stat(target)
            ):
                raise TraceError(
                    f"The {what} would overwrite the traces in {target}. Name another file."
                )


def _is_stream(place: str) -> bool:
    path = expanded(place)
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return place == STANDARD_INPUT or is_special


def _days_back(since: str | None) -> float:
    """A conversation that was active since then may have begun earlier."""
    asked = 0 if since is None else (time.time_ns() - nanoseconds(since)) / 86_400e9
    return min(max(jaeger.DEFAULT_DAYS, asked + 1), 3650)


class _Bar:
    """Appears, on a terminal, once there is something to wait for."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._progress: Progress | None = None
        self.is_wanted = self._console.is_terminal
        self.stage = "Reading spans", 0, 0

    def show(self, doing: str, done: int, total: int) -> None:
        self.stage = doing, done, total
        if not self.is_wanted:
            return
        if self._progress is None:
            from rich.progress import Progress

            self._progress = Progress(console=self._console, transient=True, redirect_stdout=False)
            self._progress.add_task(doing)
            self._progress.start()
        [task] = self._progress.tasks
        if task.description != doing:
            self._progress.reset(task.id, description=doing)
        self._progress.update(task.id, completed=done, total=total or None)

    def hide(self) -> None:
        if self._progress is not None:
            self._progress.stop()
        self._progress = None
