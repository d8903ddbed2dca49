"""This module has the two sources that searches and commands get their apps from.

`MemoryArchive` wraps a `History` that is in memory. `IndexedArchive` uses an index on disk,
and loads only the apps that are asked for. Both offer notes: small facts about each app, such as
its summary or its last state. Both make them with the functions in `notes.NOTES`, so their answers
agree.
"""

from __future__ import annotations

import abc
import functools
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from burr_otel.analysis.notes import NOTES
from burr_otel.history.apps import App
from burr_otel.history.history import History
from burr_otel.history.model_calls import prices_version
from burr_otel.history.services import for_service, has_namesakes_in_services, service_meant
from burr_otel.reading.jaeger import JaegerRequest
from burr_otel.reading.paths import Place
from burr_otel.reading.spans import AppKey, EvaluationRole, Span, Spans

_Result = TypeVar("_Result")

WantedApp = tuple[str | None, str]
"""A partition key, which is None for any partition, and an app id."""

_NoteByService = dict[str | None, Any]
"""A note as an index holds it. The note itself is under None.

If several services have used the app's id, it is also there as each of them sees the app.
"""


class Archive(abc.ABC):
    """A collection of traced apps."""

    @property
    @abc.abstractmethod
    def gaps(self) -> list[str]:
        """The reasons why spans may be missing."""

    @property
    @abc.abstractmethod
    def warnings(self) -> list[str]:
        """Messages about skipped input that makes no answer incomplete."""

    @abc.abstractmethod
    def history(self, *wanted: WantedApp, with_originals: bool = False) -> History:
        """Return a `History` that has all the spans of these apps, their families and children.

        With `with_originals`, an index also reads the spans as they came, which `export` needs.
        """

    @abc.abstractmethod
    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Result]
    ) -> dict[AppKey, _Result]:
        """Return `read(note)` for the note of this kind on each of `apps`, or on all if None."""

    @abc.abstractmethod
    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        """Yield the apps that have these keys, in the same order."""

    @abc.abstractmethod
    def evaluations(self, role: EvaluationRole) -> list[Span]:
        """Return the evaluations of one kind, in any order, even if their apps are missing."""

    @abc.abstractmethod
    def has_evaluations(self, role: EvaluationRole) -> bool:
        """Return whether there is any evaluation of this kind, without loading them."""

    def close(self) -> None:  # noqa: B027
        """Close any open files."""

    def reopen(self) -> bool:
        """Undo `close`, and return False if the traces must be read again before any use."""
        return True


class MemoryArchive(Archive):
    """The apps of a `History` that is in memory. Their notes are made on demand."""

    def __init__(self, history: History) -> None:
        self._history = history

    @property
    def gaps(self) -> list[str]:
        return self._history.gaps

    @property
    def warnings(self) -> list[str]:
        return self._history.warnings

    def history(self, *wanted: WantedApp, with_originals: bool = False) -> History:
        return self._history

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Result]
    ) -> dict[AppKey, _Result]:
        make_note, all_apps = NOTES[kind], self._history.apps
        keys = all_apps if apps is None else apps
        return {key: read(make_note(all_apps[key])) for key in keys}

    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        return (self._history.apps[key] for key in keys)

    def evaluations(self, role: EvaluationRole) -> list[Span]:
        return [span for span in self._history.spans.evaluations.values() if span.role == role]

    def has_evaluations(self, role: EvaluationRole) -> bool:
        return any(span.role == role for span in self._history.spans.evaluations.values())


class IndexedArchive(Archive):
    """The apps in trace files or in Jaeger, read through an index. Call `refresh` first.

    Args:
        source: The files and folders that hold the traces, or what to ask Jaeger for.
        show_progress: Gets the current activity, how much of it is done, and its total.
        service: If other services have used an app id of this one, leave out their conversations.
        hide_progress: Called when `notes` returns, since it may have shown progress.
    """

    def __init__(
        self,
        source: Sequence[Place] | JaegerRequest,
        show_progress: Callable[[str, int, int], None],
        service: str | None = None,
        hide_progress: Callable[[], None] = lambda: None,
    ) -> None:
        from burr_otel.reading import index  # A notebook needs none of its imports.

        self._service = service
        self._hide_progress = hide_progress
        # The notes hold costs, so another version of the price list needs another index.
        salt = str(prices_version())
        self._index: index.Index
        if isinstance(source, JaegerRequest):
            self._index = index.JaegerIndex(source, _make_notes, salt, show_progress)
        else:
            self._index = index.FileIndex(source, _make_notes, salt, show_progress)

    def fetch(self) -> None:
        """Download what is new in Jaeger, for the next `refresh`. No answer changes until then.

        Raises:
            reading.index.IndexUnavailable: The cache folder cannot be used.
        """
        self._index.fetch()

    def refresh(self) -> bool:
        """Update the index from its source, and return whether anything has changed.

        Raises:
            reading.index.IndexUnavailable: The folder of the index cannot be used.
        """
        return self._index.refresh()

    @property
    def gaps(self) -> list[str]:
        return self._index.gaps

    @property
    def warnings(self) -> list[str]:
        return self._index.warnings

    def history(self, *wanted: WantedApp, with_originals: bool = False) -> History:
        return for_service(History(self._index.load_apps(wanted, with_originals)), self._service)

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Result]
    ) -> dict[AppKey, _Result]:
        def read_for_service(note: _NoteByService) -> _Result:
            return read(note[service_meant(self._service, note)])

        try:
            return self._index.notes(kind, apps, read_for_service)
        finally:
            self._hide_progress()

    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        if not gc.isenabled() and len(keys) > 1:
            gc.freeze()  # Otherwise each collection below would scan every app's summary.
        for portion, spans in self._index.load_apps_in_portions(keys):
            yield from map(for_service(History(spans), self._service).apps.__getitem__, portion)
            if not gc.isenabled():
                gc.collect()  # A `History` is full of reference cycles.

    def evaluations(self, role: EvaluationRole) -> list[Span]:
        return self._index.load_evaluations(role)

    def has_evaluations(self, role: EvaluationRole) -> bool:
        return self._index.has_evaluations(role)

    def close(self) -> None:
        self._index.close()

    def reopen(self) -> bool:
        return self._index.reopen()


def _make_notes(
    kind: str, spans: Spans, is_wanted: Callable[[AppKey], bool]
) -> list[tuple[str, AppKey, _NoteByService]]:
    """Return the kind, the app and the note, for each of the wanted apps in `spans`."""
    # The command line turns the garbage collector off for speed, but the previous portion's
    # `History` is full of reference cycles. All of it is still in the youngest generation.
    if not gc.isenabled():
        gc.collect(0)
    # Statistics need both kinds, and the steps cost little once the summary has priced the calls.
    kinds = ("summary", "steps") if kind == "summary" else (kind,)
    history = History(spans)
    history_for = functools.cache(functools.partial(for_service, history))
    notes = []
    for key in filter(is_wanted, history.apps):
        app = history.apps[key]
        app_by_service: dict[str | None, App] = {None: app}
        if has_namesakes_in_services(app):
            for service in {turn.service for turn in app.turns if turn.service}:
                app_by_service[service] = history_for(service).apps[key]
        for note_kind in kinds:
            note = {service: NOTES[note_kind](seen) for service, seen in app_by_service.items()}
            notes.append((note_kind, key, note))
    return notes
