"""Where questions get their apps from: a `History` in memory, or an index of files."""

from __future__ import annotations

import abc
import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from burr_otel.analysis.notes import NOTES
from burr_otel.history.apps import App
from burr_otel.history.calls import prices_version
from burr_otel.history.history import History
from burr_otel.reading.otlp import AppKey, Spans
from burr_otel.reading.paths import Place

_Found = TypeVar("_Found")

Wanted = tuple[str | None, str]
"""A partition key, or None for any, and an app id."""


class Archive(abc.ABC):
    """Both kinds give the same answers, since both get their notes from `NOTES`."""

    @property
    @abc.abstractmethod
    def gaps(self) -> list[str]:
        """Reasons why spans may be missing."""

    @property
    @abc.abstractmethod
    def warnings(self) -> list[str]:
        """What was skipped, though no answer lacks it."""

    @abc.abstractmethod
    def history(self, *wanted: Wanted, with_originals: bool = False) -> History:
        """One that has these apps whole, with their families and children."""

    @abc.abstractmethod
    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Found]
    ) -> dict[AppKey, _Found]:
        """What `read` makes of the notes of this kind, for these apps or for all."""

    @abc.abstractmethod
    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        """Those apps, in that order."""

    def close(self) -> None:  # noqa: B027
        """Let go of any files."""

    def reopen(self) -> bool:
        """After `close`, go on answering. Return False if the traces must be read again first."""
        return True


class Held(Archive):
    def __init__(self, history: History) -> None:
        self._history = history

    @property
    def gaps(self) -> list[str]:
        return self._history.gaps

    @property
    def warnings(self) -> list[str]:
        return self._history.warnings

    def history(self, *wanted: Wanted, with_originals: bool = False) -> History:
        return self._history

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Found]
    ) -> dict[AppKey, _Found]:
        known = self._history.apps
        return {key: read(NOTES[kind](known[key])) for key in (known if apps is None else apps)}

    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        return (self._history.apps[key] for key in keys)


class Indexed(Archive):
    """Call `refresh` first. It raises `reading.index.Unavailable` if the cache cannot be used."""

    def __init__(self, places: Sequence[Place], stage: Callable[[str, int, int], None]) -> None:
        from burr_otel.reading.index import Index  # a notebook needs none of its imports

        self._index = Index(places, _annotate, f"{prices_version()}", stage)

    def refresh(self) -> bool:
        """Take in what has changed in the files, and say whether anything has."""
        return self._index.refresh()

    @property
    def gaps(self) -> list[str]:
        return self._index.gaps

    @property
    def warnings(self) -> list[str]:
        return self._index.warnings

    def history(self, *wanted: Wanted, with_originals: bool = False) -> History:
        return History(self._index.spans_about(wanted, with_originals))

    def notes(
        self, kind: str, apps: Sequence[AppKey] | None, read: Callable[[Any], _Found]
    ) -> dict[AppKey, _Found]:
        return self._index.notes(kind, apps, read)

    def apps(self, keys: Sequence[AppKey]) -> Iterator[App]:
        if not gc.isenabled() and len(keys) > 1:
            gc.freeze()  # or each collection below would go through every app's summary
        for portion, spans in self._index.in_portions(keys):
            yield from map(History(spans).apps.__getitem__, portion)
            _drop_the_last_portion()

    def close(self) -> None:
        self._index.close()

    def reopen(self) -> bool:
        return self._index.reopen()


def _annotate(spans: Spans) -> Iterator[tuple[str, AppKey, Any]]:
    _drop_the_last_portion()
    for key, app in History(spans).apps.items():
        for kind, note in NOTES.items():
            yield kind, key, note(app)


def _drop_the_last_portion() -> None:
    """A history is full of cycles, and the command turns the collector off for speed."""
    if not gc.isenabled():
        gc.collect()
