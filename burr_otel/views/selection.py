"""Decides which steps and which changes of an app `burr-otel show` prints.

The steps are grouped in turns. A turn is one call on the app, such as `run()` or `step()`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from burr_otel.analysis import App, Step, Turn
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import Operation
from burr_otel.notation.text import as_pointer


class SelectedTurn(NamedTuple):
    """A turn, with its number in the app (from 1) and those of its steps that are selected."""

    number: int
    turn: Turn
    steps: list[Step]


@dataclass(frozen=True)
class Selection:
    """The steps and changes that the user asked for. The default selects everything."""

    first: int | None = None
    """The lowest sequence id to show."""
    last: int | None = None
    """The highest sequence id to show."""
    only_errors: bool = False
    hidden: Sequence[str] = ()
    """The state keys or JSON pointers whose changes are left out."""

    def in_range(self, step: Step) -> bool:
        """Return whether the sequence id of `step` is between `first` and `last`."""
        if step.sequence_id < (self.first or 0):
            return False
        return self.last is None or step.sequence_id <= self.last

    def includes(self, step: Step) -> bool:
        """Return whether `step` is selected."""
        if self.only_errors and not step.error:
            return False
        return self.in_range(step)

    def turns(self, app: App) -> Iterator[SelectedTurn]:
        """Yield each turn of `app` that has something to show."""
        selects_all = self.first is None and self.last is None and not self.only_errors
        for number, turn in enumerate(app.turns, 1):
            steps = list(filter(self.includes, turn.steps))
            # A turn can fail outside any step, for example when an input is missing.
            failed_in_range = turn.error and (not turn.steps or self.in_range(turn.steps[-1]))
            if steps or selects_all or (self.only_errors and failed_in_range):
                yield SelectedTurn(number, turn, steps)

    def shows_change(self, operation: Operation) -> bool:
        """Return False if the path of `operation` is at or below a hidden key."""
        path = operation["path"] + "/"
        return not any(path.startswith(as_pointer(key) + "/") for key in self.hidden)

    def changes(self, operations: list[Operation] | None) -> list[Operation] | None:
        """Return the operations that are not hidden, or None if the patch could not be read."""
        if operations is None:
            return None
        return list(filter(self.shows_change, operations))

    def gaps(self, app: App) -> list[str]:
        """Return the reasons why the selected part of `app` may be incomplete.

        A missing step counts if it borders on the range or lies in it. That holds with
        `only_errors` too, since it may have failed. A truncated or redacted value counts only if it
        is shown.
        """
        gaps: list[Gap] = []
        for step in app.steps:
            if step.gap_before and self._overlaps_gap_before(step):
                gaps.append(step.gap_before)
            if self.includes(step):
                gaps += step.gaps_in_changes(self.shows_change)
                gaps += step.gaps_in_inputs()
                gaps += step.gaps_in_counts
        if self.last is None or all(step.sequence_id < self.last for step in app.steps):
            gaps += app.gaps_at_end()
        return describe_gaps(gaps)

    def _overlaps_gap_before(self, step: Step) -> bool:
        if step.sequence_id < (self.first or 0):
            return False
        last_before_gap = step.previous.sequence_id if step.previous else -1
        return self.last is None or self.last > last_before_gap


EVERYTHING = Selection()
