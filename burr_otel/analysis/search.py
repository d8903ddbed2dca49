"""This module runs a search: it applies filters to all the apps, and sorts those that pass.

The filters themselves are defined in `filters.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from typing_extensions import Unpack

from burr_otel.analysis.archive import Archive, MemoryArchive
from burr_otel.analysis.feedback_search import load_summaries
from burr_otel.analysis.filter_types import Candidates, Stage
from burr_otel.analysis.filters import FILTERS, Filters, period_of
from burr_otel.analysis.summary import Summary, TurnSummary
from burr_otel.history.apps import App
from burr_otel.history.history import History

SORTS: dict[str, Callable[[Summary], Any]] = {
    "last": lambda app: max(end for _, end in app.periods),
    "steps": lambda app: app.steps,
    "time": lambda app: app.seconds,
    "slowest": lambda app: app.slowest_turn,
    "tokens": lambda app: app.spending.tokens,
    "cost": lambda app: -1 if app.spending.cost is None else app.spending.cost,
}
"""The sort key of each order that a user can choose."""


@dataclass(repr=False)
class Found:
    """The apps that match a search. Iterating over it loads each `App` from `archive`."""

    summaries: list[Summary]
    among: int
    """How many apps were searched."""
    gaps: list[str]
    """The reasons why other apps may match too."""
    warnings: list[str]
    """Signs of a mistake in a filter, such as a key that no state has."""
    archive: Archive = field(compare=False)
    period: tuple[int, int] | None = None
    """The first and the last time that `since` and `until` allow, in nanoseconds since 1970.

    It is None without either. With only one, the other end is 0 or the latest possible time.
    """
    turn_tests: list[Callable[[TurnSummary], bool]] = field(default_factory=list, compare=False)
    """What `service` and `release` ask of a turn."""
    all_apps: list[Summary] = field(default_factory=list, compare=False)
    """The apps that were searched, among which statistics look for children."""
    feedback_warnings: list[str] = field(default_factory=list)
    """Signs that feedback is missing from the summaries. They matter only if it is looked at."""

    def __repr__(self) -> str:
        return f"<Found {len(self.summaries):,} of {self.among:,} apps, {len(self.gaps):,} gaps>"

    def __len__(self) -> int:
        return len(self.summaries)

    def __iter__(self) -> Iterator[App]:
        return self.archive.apps([summary.key for summary in self.summaries])

    def __getitem__(self, index: int) -> App:
        return next(self.archive.apps([self.summaries[index].key]))

    @property
    def apps(self) -> list[App]:
        """The matching apps, all loaded at once."""
        return list(self)


def search(
    history: History | Archive, *, sort: str | None = None, **filters: Unpack[Filters]
) -> Found:
    """Return the apps that pass all the given filters.

    Args:
        history: The apps to search.
        sort: Puts the highest first, by `last` activity, `steps`, `time`, `slowest` turn, `tokens`
            or `cost`. By default the oldest app comes first.
        **filters: The filters of `burr-otel runs`, such as `where="amount > 100"` or `error=True`.
            A repeatable filter also takes a list, and each of its items must hold.

    Raises:
        TypeError: A keyword is not the name of a filter.
        ValueError: `sort`, or the value of a filter, is not valid.
    """
    if unknown_names := filters.keys() - FILTERS.keys():
        raise TypeError(f"search() has no filter {min(unknown_names)!r}.")
    if sort is not None and sort not in SORTS:
        raise ValueError(f"sort must be one of {', '.join(SORTS)}, not {sort!r}.")
    conditions = [
        (definition, value)
        for name, definition in FILTERS.items()
        for value in definition.values_in(filters.get(name))
    ]
    period = period_of(filters.get("since"), filters.get("until"))

    archive = MemoryArchive(history) if isinstance(history, History) else history
    all_apps, feedback_warnings = load_summaries(archive)
    all_apps.sort(key=lambda app: (min(app.periods)[0], app.key))

    candidates = Candidates(archive, period, all_apps, all_apps, feedback_warnings)
    for stage in Stage:
        for definition, value in conditions:
            if definition.stage is stage:
                definition.select(candidates, value)
        if stage is Stage.SCOPE:
            # A step that is missing may be the very one that a later filter looks for.
            candidates.gaps += [gap for app in candidates.remaining for gap in app.gaps]

    matches = candidates.remaining
    if sort is not None:
        matches.sort(key=SORTS[sort], reverse=True)
    gaps = list(dict.fromkeys([*archive.gaps, *candidates.gaps]))
    warnings = list(dict.fromkeys(candidates.warnings))
    return Found(
        matches,
        len(all_apps),
        gaps,
        warnings,
        archive,
        period,
        candidates.turn_tests,
        all_apps,
        feedback_warnings,
    )
