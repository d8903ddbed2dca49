"""This module has the types that `filters.py` uses to define the filters of a search.

A `Filter` describes one filter to the command line, the viewer's form and the library. Its `select`
function narrows down the `Candidates`, which are the apps that have passed every filter so far.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from burr_otel.analysis.archive import Archive
from burr_otel.analysis.summary import Summary, TurnSummary
from burr_otel.history.apps import App
from burr_otel.reading.spans import AppKey

_Result = TypeVar("_Result")


class Stage(enum.IntEnum):
    """When a filter is applied. Within a stage, filters are applied in the order of definition."""

    SCOPE = 1
    """The filter is sure of its answer even if the app lacks steps, so it leaves no gap behind."""
    SUMMARY = 2
    """The filter looks at what the app did, and needs only its `Summary`."""
    CONTENTS = 3
    """The filter reads notes or spans. That is slow, so it gets only the apps that are left."""


@dataclass
class Candidates:
    """The apps that a search has not ruled out yet, and what it has to report so far."""

    archive: Archive
    period: tuple[int, int] | None
    """The first and the last nanosecond that `since` and `until` allow, if either is given."""
    all_apps: list[Summary]
    remaining: list[Summary]
    feedback_warnings: list[str]
    """Signs that feedback is missing from the summaries. They matter only if it is looked at."""
    turn_tests: list[Callable[[TurnSummary], bool]] = field(default_factory=list)
    """The tests that the filters on services and releases have made of each app's turns."""
    gaps: list[str] = field(default_factory=list)
    """The reasons why an app that was ruled out may match after all."""
    warnings: list[str] = field(default_factory=list)
    """Signs of a mistake in a filter, such as an action that no app has run."""

    def keep(self, matches: Callable[[Summary], bool]) -> None:
        """Rule out the apps for which `matches` returns False."""
        self.remaining = list(filter(matches, self.remaining))

    def keep_with_turn(self, matches: Callable[[TurnSummary], bool]) -> None:
        """Rule out the apps with no turn that passes this test, the earlier ones and the period."""
        self.turn_tests.append(matches)
        self.keep(lambda app: bool(turns_in_scope(app, self.period, self.turn_tests)))

    def read_notes(self, kind: str, read: Callable[[Any], _Result]) -> dict[AppKey, _Result]:
        """Return `read(note)` for each remaining app. `kind` is a key of `notes.NOTES`."""
        return self.archive.notes(kind, [app.key for app in self.remaining], read)

    def load_apps(self) -> Iterator[App]:
        """Yield the remaining apps with all their steps. That is far slower than reading notes."""
        return self.archive.apps([app.key for app in self.remaining])


def turns_in_scope(
    app: Summary, period: tuple[int, int] | None, tests: Sequence[Callable[[TurnSummary], bool]]
) -> list[int]:
    """Return the indexes of the app's turns that overlap `period` and pass all the tests."""
    first, last = period or (0, math.inf)
    return [
        index
        for index, ((start, end), turn) in enumerate(zip(app.periods, app.turns, strict=True))
        if start <= last and end >= first and all(test(turn) for test in tests)
    ]


@dataclass(frozen=True, kw_only=True)
class Filter:
    """The definition of one filter."""

    select: Callable[[Candidates, Any], None]
    """Narrows down the candidates by one value of the filter."""
    stage: Stage

    parse: Callable[[str], Any] = str
    """Turns a text into the library's value, or raises ValueError. If it returns a text, it must
    accept that text again."""
    choices: tuple[str, ...] = ()
    """The only texts that the filter accepts, if there is such a set."""
    is_repeatable: bool = False
    """Whether the filter can be given several values, all of which must hold."""
    is_value_optional: bool = False
    """Whether the filter can be True, for "any". That is a bare flag, or `any` in the form."""
    is_switch: bool = False
    """Whether the filter is only on or off. That is a bare flag, or a checkbox in the form."""

    help: str
    """The flag's text in `--help`."""
    metavar: str | None = None
    """The name of the flag's value in `--help`."""

    label: str
    """The label of the field in the viewer's form."""
    placeholder: str = ""
    """The hint that the field shows while it is empty."""
    is_common: bool = False
    """Whether the form always shows the field. Other fields are under "More filters"."""
    opposite: str | None = None
    """The URL parameter that turns a switch off, if the viewer has that switch on by default."""

    def parse_text(self, text: str) -> Any:
        """Return the library's value for a text that a user typed.

        Raises:
            ValueError: The filter does not accept the text.
        """
        if self.choices and text not in self.choices:
            raise ValueError(f"{text!r} is not one of {', '.join(self.choices)}.")
        return self.parse(text)

    def values_in(self, argument: Any) -> list[Any]:
        """Return each value to select by, given the filter's keyword argument.

        Raises:
            ValueError: The filter does not accept one of the texts.
        """
        if self.is_switch:
            return [True] if argument else []
        if argument is None or argument is False:
            return []
        is_single = not self.is_repeatable or isinstance(argument, str | bool | type)
        values = [argument] if is_single else argument
        return [self.parse_text(value) if isinstance(value, str) else value for value in values]
