"""Builds the two pages of an experiment: its results, and one conversation beside its original.

The table's rows and the sentences come from `views/experiments.py`, as those of the terminal do.
"""

from __future__ import annotations

import math
from itertools import groupby
from typing import NamedTuple

from burr_otel.analysis import App, History, compare
from burr_otel.reading import TraceError
from burr_otel.reading.spans import AppKey
from burr_otel.replay.experiments.results import ConversationResult, Experiment
from burr_otel.replay.experiments.side_by_side import side_by_side
from burr_otel.views import experiments as wording
from burr_otel.views.pages.renderer import render
from burr_otel.views.pages.site import APPS_PER_PAGE, Page, Site

_GROUPS = "Worse", "Stopped", "Better", "Other changes", "Same"
"""The headings in the list of conversations, in order."""


class Group(NamedTuple):
    """The conversations that one page of the list has under one heading."""

    heading: str
    results: list[ConversationResult]
    total: int
    """How many conversations the heading has on all pages."""
    first_page: int


class Place(NamedTuple):
    """Where a conversation is in the list."""

    number: int
    total: int
    page: int
    previous: ConversationResult | None
    next: ConversationResult | None


def _heading_of(result: ConversationResult) -> str:
    if result.outcome == "stopped":
        return "Stopped"
    if result.is_worse:
        return "Worse"
    if any((score.change or 0) > 0 for score in result.scores.values()):
        return "Better"
    return "Same" if result.outcome == "same" else "Other changes"


def _page_of(index: int) -> int:
    return index // APPS_PER_PAGE + 1


class ExperimentPages:
    """The pages of one experiment. Templates get this object as `pages`.

    Attributes:
        experiment: The experiment.
        results: Its conversations in the order of the list, which has the worse ones first.
        groups: Each heading that has any conversation, with all of them.
    """

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.results = sorted(
            experiment.conversations,
            key=lambda result: (_GROUPS.index(_heading_of(result)), result.outcome != "failed"),
        )
        self.groups: dict[str, Group] = {}
        index = 0
        for heading, members in groupby(self.results, _heading_of):
            results = list(members)
            self.groups[heading] = Group(heading, results, len(results), _page_of(index))
            index += len(results)
        self._indexes = {
            (result.partition_key, result.app_id): index
            for index, result in enumerate(self.results)
        }

    def overview(self, site: Site, all_ids: list[str], page: int, trace_gaps: list[str]) -> Page:
        """Return the page with the table, and with one page of the list of conversations.

        Args:
            all_ids: The ids of all the experiments in the traces, to which the page links.
            page: The page of the list, from 1.
            trace_gaps: The reasons why spans may be missing.
        """
        last_page = max(math.ceil(len(self.results) / APPS_PER_PAGE), 1)
        page = min(page, last_page)
        listed = self.results[(page - 1) * APPS_PER_PAGE : page * APPS_PER_PAGE]
        groups = [
            self.groups[heading]._replace(results=list(members))
            for heading, members in groupby(listed, _heading_of)
        ]
        gaps = [*self.experiment.gaps, *trace_gaps]
        summary = render("experiments.summary", site, wording, self.experiment, all_ids, gaps)
        results = render("experiments.results", site, wording, self, groups, page, last_page)
        return Page(f"Experiment {self.experiment.id}", summary + results)

    def conversation(self, site: Site, key: AppKey, history: History) -> Page:
        """Return the page that shows a conversation's new run beside its original.

        Args:
            key: The key of the original.
            history: Has the spans of both runs, as far as the traces do.

        Raises:
            TraceError: The experiment has no result for this conversation.
        """
        if key not in self._indexes:
            raise TraceError(
                f"The experiment {self.experiment.id} has no result for {key[1]!r} that can be "
                "read. The experiment's page lists its conversations, and any damaged results."
            )
        index = self._indexes[key]
        result = self.results[index]
        original = _app_with_steps(history, key)
        new = _app_with_steps(history, (result.partition_key, result.new_app_id or ""))
        turns = side_by_side(original, new)
        comparison = None
        if original is not None and new is not None and not turns.has_chat:
            comparison = compare(original, new)

        place = self._place_of(index)
        head = render(
            "side_by_side.head", site, wording, self.experiment, result, place, original, new
        )
        view = render(
            "side_by_side.view",
            site,
            self.experiment,
            result,
            place,
            original,
            new,
            turns,
            comparison,
        )
        return Page(f"Side by side · {result.app_id}", head + view)

    def _place_of(self, index: int) -> Place:
        results = self.results
        previous = results[index - 1] if index > 0 else None
        following = results[index + 1] if index + 1 < len(results) else None
        return Place(index + 1, len(results), _page_of(index), previous, following)


def _app_with_steps(history: History, key: AppKey) -> App | None:
    app = history.apps.get(key)
    return app if app is not None and app.steps else None
