"""Holds the calls and the results of an app's steps, for the views that show them.

Both refer to the state, so reading them takes a pass through the whole app. That is done once, and
only when a view asks for them.
"""

from __future__ import annotations

import functools
from typing import Any

from burr_otel import analysis
from burr_otel.analysis import App, Calls, Step
from burr_otel.analysis.results import gap_in_result
from burr_otel.history.gaps import Gap


class StepDetails:
    """The calls and the results of the steps of `app`."""

    def __init__(self, app: App) -> None:
        self._app = app

    @functools.cached_property
    def calls(self) -> Calls:
        return analysis.calls(self._app)

    @functools.cached_property
    def results(self) -> dict[Step, Any]:
        return analysis.results(self._app)

    def gaps(self, step: Step, with_result: bool) -> list[Gap | None]:
        """Return the reasons why the calls of `step`, and perhaps its result, are incomplete."""
        result_gap = gap_in_result(step) if with_result else None
        return [*self.calls.gaps_by_step.get(step, ()), result_gap]
