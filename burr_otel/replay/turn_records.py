"""Matches the calls of a conversation that is run again with the recorded calls of the same turn.

`call_matcher.py` compares one call with one record. This module carries what that needs from turn
to turn, since a payment may hold an id or a time that an earlier turn made.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from burr_core.visibility.external import ExternalCall
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import Gap
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recordings import Period
from burr_otel.replay.argument_edits import repeat_edits
from burr_otel.replay.branches import Branch, tracking_branches
from burr_otel.replay.call_matcher import CallMatcher, Claim, unknown_argument
from burr_otel.replay.call_order import CallOrder
from burr_otel.replay.clock import TimeMatch, TimeMatcher
from burr_otel.replay.matchers import ValueMatcher
from burr_otel.replay.new_ids import watch_random_bytes
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_turns import TurnToFeed
from burr_otel.shown_values import shown


class TurnRecords:
    """The unused records of the turn that is running.

    Args:
        classes: How to find the user's classes when an answer is rebuilt.
        get_settings: Gives the rules by which the app's hook hid parts of the arguments.
    """

    def __init__(self, classes: ClassLookup, get_settings: LazySettings) -> None:
        self.turn: TurnToFeed | None = None
        self.gaps: list[Gap] = []
        """What could not be compared in the calls that were matched all the same."""
        self._classes = classes
        self._get_settings = get_settings
        self._values = ValueMatcher()
        self._times = self._values.times = _TimesOfTurns()
        self._branches: list[Branch] = []
        self._use_records([])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Note the random ids that the block makes, and the tasks and threads that it starts."""
        with watch_random_bytes(), tracking_branches() as self._branches:
            yield

    def add_given(self, value: Any) -> None:
        """Note a value that comes from outside the conversation. An id in it is not a new one."""
        self._values.add_given(shown(value).plain)

    def begin_turn(self, turn: TurnToFeed) -> None:
        """Match calls with the records of `turn` from now on."""
        self.turn = turn
        self.add_given(turn.inputs)
        if turn.steps:
            self._times.begin(Period(turn.steps[0].span.start / 1e9, turn.steps[-1].span.end / 1e9))
        self._use_records(turn.calls)

    def _use_records(self, records: list[CallRecord]) -> None:
        self._records = records
        self._branches[:] = [branch for branch in self._branches if not branch.is_done()]
        self._order = CallOrder(records, self._branches, can_run_again=lambda: False)
        self._outer = CallMatcher(records, self._classes, self._values, self._get_settings)
        # The calls that were made inside a marked function serve if that function has to run.
        freed = [{key: part for key, part in one.items() if key != "inside"} for one in records]
        self._inner = CallMatcher(freed, self._classes, self._values, self._get_settings)
        for position in self._outer.unused:
            del self._inner.unused[position]

    def claim(self, call: ExternalCall, is_inside_function: bool) -> Claim | None:
        """Take the record that matches `call`, or return None if there is none."""
        matcher = self._inner if is_inside_function else self._outer
        with self._outer.lock:
            claim = matcher.claim(call)
            gaps, self._values.gaps[:] = list(self._values.gaps), []
            if gaps and call.kind == "model":  # The model can be asked, so nothing is assumed.
                return None
            self.gaps += gaps
            if claim is not None:
                self._order.begin(claim.position)
        return claim

    async def wait_for_earlier_calls(self, claim: Claim) -> None:
        """Wait for the calls that overlapped a recorded call and ended before it."""
        await self._order.await_turn(claim.position)

    def finish(self, claim: Claim) -> Any:
        """Repeat a call's edits of its arguments, and return or raise what the call did.

        Raises:
            UnknownValueUsed: The edits or the answer are not known exactly.
        """
        with self._outer.lock:
            self._order.finish(claim.position)
            # The function's own answer is used, so those of the calls inside it are used up too.
            for position in range(claim.position + 1, len(self._records)):
                if self._records[position].get("inside") != claim.call.name:
                    break
                self._inner.unused.pop(position, None)
            repeat_edits(claim, self._values, may_edit=self._order.is_alone())
        return claim.result()

    def reason_for_no_match(self, call: ExternalCall) -> Gap | str | None:
        """Return what the record lacks, or else which arguments differ from the nearest record."""
        with self._outer.lock:
            candidates = self._outer.candidates(call).values()
            gaps = [self.turn and self.turn.calls_gap, *map(unknown_argument, candidates)]
            if any(gaps):
                return next(filter(None, gaps))
            differences = [self._outer.differences(record, call) for record in candidates]
        places = [one.subject[1:] for one in min(differences, key=len, default=[]) if one.change]
        return f"The recorded call differs in {', '.join(places[:5])}." if places else None


class _TimesOfTurns(TimeMatcher):
    """Matches two times if they were read in the same turn, be it this one or an earlier one."""

    def __init__(self) -> None:
        self._turns: list[TimeMatcher] = []

    def begin(self, recorded_turn: Period) -> None:
        if self._turns:
            self._turns[-1].stop()
        self._turns.append(TimeMatcher(recorded_turn))

    def may_be_durations(self, recorded: float, current: float) -> bool:
        return False  # They may also be amounts, and another amount must stop a payment.

    def compare_numbers(self, recorded: float, current: float) -> TimeMatch:
        matches = (turn.compare_numbers(recorded, current) for turn in self._turns)
        return max(matches, default=TimeMatch.NONE)

    def compare_texts(self, recorded: str, current: str) -> TimeMatch:
        matches = (turn.compare_texts(recorded, current) for turn in self._turns)
        return max(matches, default=TimeMatch.NONE)
