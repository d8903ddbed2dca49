"""The part of an app that `show` was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from burr_otel.analysis import App, Step, Turn
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.gaps import Gap
from burr_otel.history.patches import Operation
from burr_otel.notation.text import as_pointer


@dataclass(frozen=True)
class Selection:
    first: int | None = None
    last: int | None = None
    only_errors: bool = False
    hidden: Sequence[str] = ()
    """Keys or pointers."""

    @property
    def is_of_every_step(self) -> bool:
        return self.first is None and self.last is None and not self.only_errors

    def in_range(self, step: Step) -> bool:
        number = step.sequence_id
        return (self.first or 0) <= number <= (number if self.last is None else self.last)

    def has(self, step: Step) -> bool:
        return self.in_range(step) and bool(step.error or not self.only_errors)

    def turns(self, app: App) -> Iterator[tuple[int, Turn, list[Step]]]:
        """Each turn that has something to show, with its number and its chosen steps."""
        for number, turn in enumerate(app.turns, 1):
            steps = list(filter(self.has, turn.steps))
            has_failed = turn.error and (not turn.steps or self.in_range(turn.steps[-1]))
            if steps or self.is_of_every_step or (self.only_errors and has_failed):
                yield number, turn, steps

    def shows(self, operation: Operation) -> bool:
        path = operation["path"] + "/"
        return not any(path.startswith(as_pointer(key) + "/") for key in self.hidden)

    def changes(self, operations: list[Operation] | None) -> list[Operation] | None:
        return operations and list(filter(self.shows, operations))

    def gaps(self, app: App) -> list[str]:
        """A step that is missing could be any, but a value counts only if it is shown."""
        found: list[Gap] = []
        for step in app.steps:
            if step.gap_before and self._overlaps_gap(step):
                found.append(step.gap_before)
            if self.has(step):
                found += [*step.inexactness(self.shows), *step.gaps_in_inputs()]
        is_to_the_end = self.last is None or all(s.sequence_id < self.last for s in app.steps)
        return describe_all([*found, *(app.gaps_at_end() if is_to_the_end else ())])

    def _overlaps_gap(self, step: Step) -> bool:
        earlier = step.previous.sequence_id if step.previous else -1
        return (self.first or 0) <= step.sequence_id and (self.last is None or self.last > earlier)


EVERYTHING = Selection()
