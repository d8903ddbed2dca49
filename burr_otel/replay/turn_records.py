"""Matches the calls of a conversation that is run again with the recorded calls of the same turn.

`call_matcher.py` compares one call with one record. This module carries what that needs from turn
to turn, since a payment may hold an id or a time that an earlier turn made. It also lists how the
calls of a turn differ from the recorded ones.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from burr_core import ApplicationContext
from burr_core.visibility.external import ExternalCall
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recorded_values import RecordedValue, RecordedValues
from burr_otel.history.recordings import Period
from burr_otel.replay.argument_edits import repeat_edits
from burr_otel.replay.branches import Branch, tracking_branches
from burr_otel.replay.call_matcher import CallMatcher, Claim
from burr_otel.replay.call_order import CallOrder, must_be_made, order_difference
from burr_otel.replay.clock import TimeMatch, TimeMatcher
from burr_otel.replay.matchers import ValueMatcher
from burr_otel.replay.new_ids import watch_random_bytes
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.recorded_turns import RecordedTurn
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import shown


class TurnRecords:
    """The unused records of the turn that is running.

    Args:
        classes: How to find the user's classes when an answer is rebuilt.
        get_settings: Gives the rules by which the app's hook hid parts of the arguments.
        asks_models: Whether a model can be asked. If so, a record answers a model call only if the
            two could be compared in full.
    """

    def __init__(self, classes: ClassLookup, get_settings: LazySettings, asks_models: bool) -> None:
        self.turn = RecordedTurn(0, "run", RecordedValues({}))
        self.values = ValueMatcher()
        """Makes every comparison of the conversation, so that new ids are paired consistently."""
        self.gaps: list[Gap] = []
        """What could not be compared in the calls that were matched all the same."""
        self.is_comparing = False
        """Whether to fill in `differences` and `unmatched_gaps`, which takes time."""
        self.unmatched_gaps: list[Gap] = []
        """Why it proves nothing that some calls matched no record."""
        self._classes = classes
        self._get_settings = get_settings
        self._asks_models = asks_models
        self._times = self.values.times = _TimesOfTurns()
        self._branches: list[Branch] = []
        self._use_records([])

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Note the random ids that the block makes, and the tasks and threads that it starts."""
        with watch_random_bytes(), tracking_branches() as self._branches:
            yield

    def add_given(self, value: Any) -> None:
        """Note a value that comes from outside the conversation. An id in it is not a new one."""
        self.values.add_given(shown(value).plain)

    def begin_turn(self, turn: RecordedTurn) -> RecordedTurn:
        """Match calls with the records of `turn` from now on, and return the turn to feed.

        A user may quote an id that an earlier turn made. The returned turn has the current one.
        """
        self.turn = replace(turn, inputs=self._with_current_values(turn.inputs))
        if turn.edits is not None:
            self.turn.edits = RecordedEdits(*map(self._with_current_values, turn.edits))
        self.values.add_given([value.plain for value in self.turn.inputs.values.values()])
        if turn.period is not None:
            self._times.begin(turn.period)
        self._use_records(turn.calls)
        return self.turn

    def end_turn(self) -> None:
        """Note that the turn has ended. Call this before the clock is set forward again."""
        self._times.stop()

    @property
    def current_period(self) -> Period:
        """When the current run of the turn took place. The turn must have a `period`."""
        return self._times.current_run

    def _with_current_values(self, recorded: RecordedValues) -> RecordedValues:
        values = dict(recorded.values)
        for key, value in values.items():
            plain = self.values.with_current_values(value.plain)
            if plain != value.plain:
                values[key] = RecordedValue(key, plain, value.types, value.gaps)
        return recorded._replace(values=values)

    def _use_records(self, records: list[CallRecord]) -> None:
        self.differences: list[Difference] = []
        """How the turn's calls differ so far. Their secrets are not yet redacted."""
        self.claims: list[Claim] = []
        """The records that the turn's calls have taken, apart from those inside a function."""
        self.is_reordered = False
        self.functions_with_new_arguments: set[str] = set()
        self._records = records
        self._latest_record: CallRecord | None = None
        self._branches[:] = [branch for branch in self._branches if not branch.is_done()]
        self._order = CallOrder(records, self._branches, can_run_again=lambda: False)
        self._outer = CallMatcher(records, self._classes, self.values, self._get_settings)
        # The calls that were made inside a marked function serve if that function has to run.
        freed = [{key: part for key, part in one.items() if key != "inside"} for one in records]
        self._inner = CallMatcher(freed, self._classes, self.values, self._get_settings)
        for position in self._outer.unused:
            del self._inner.unused[position]

    def claim(self, call: ExternalCall, is_inside_function: bool) -> Claim | None:
        """Take the record that matches `call`, or return None if there is none."""
        matcher = self._inner if is_inside_function else self._outer
        with self._outer.lock:
            gap_count = len(self.values.gaps)
            claim = matcher.claim(call)
            gaps = self.values.gaps[gap_count:]
            del self.values.gaps[gap_count:]
            if gaps and call.kind == "model" and self._asks_models:
                self.unmatched_gaps += gaps
                return None
            self.gaps += gaps
            if claim is not None:
                self._begin(claim, is_inside_function)
            elif self.is_comparing:
                self._note_unmatched(matcher, call)
        return claim

    def claim_most_similar(self, call: ExternalCall) -> Claim | None:
        """Take the unused record that is most like `call`, or return None if there is none."""
        with self._outer.lock:
            position, _ = self._outer.most_similar(call)
            if position is None or self._gap_for_no_match(self._outer, call):
                return None
            claim = self._outer.take(position, call)
            self.functions_with_new_arguments.add(call.name)
            self._begin(claim, is_inside_function=False)
        return claim

    def compare_live_call(self, call: ExternalCall, is_inside_function: bool) -> None:
        """Check a call that is made for real against the record, without using its answer."""
        if self.is_comparing and (claim := self.claim(call, is_inside_function)):
            self._order.finish(claim.position)

    def _begin(self, claim: Claim, is_inside_function: bool) -> None:
        record, latest = claim.record, self._latest_record
        overtaker = self._order.begin(claim.position)
        if is_inside_function:
            return
        self.claims.append(claim)
        # `CallOrder` checks the order within a step, and the steps of a turn never overlap.
        if must_be_made(record):
            if latest is not None and record["sequence_id"] < latest["sequence_id"]:
                overtaker = latest
            else:
                self._latest_record = record
        if overtaker is not None and "began" in record:
            self.is_reordered = True
            self.differences.append(order_difference(overtaker["function"], claim.call.name))

    def _note_unmatched(self, matcher: CallMatcher, call: ExternalCall) -> None:
        if call.kind == "request" and not self.records_requests():
            return
        if gap := self._gap_for_no_match(matcher, call):
            self.unmatched_gaps.append(gap)
        elif not self.differences:  # Later calls may differ only because this one did.
            _, self.differences = matcher.most_similar(call)

    def _gap_for_no_match(self, matcher: CallMatcher, call: ExternalCall) -> Gap | None:
        if ApplicationContext.get() is None:  # The recorder finds a call's step by the context.
            return Gap(GapKind.CALL_OUTSIDE_ACTION, name=call.name)
        return matcher.reason_not_to_compare(call, self.turn.record_calls, self.turn.calls_gap)

    def records_requests(self) -> bool:
        """Return whether the app's hook would have recorded a request of the current code."""
        return self.turn.record_calls == "http" and ApplicationContext.get() is not None

    def missing_calls(self) -> list[Difference]:
        """Return a difference for each function that the turn called less often than recorded."""
        if self.turn.calls_gap or self.unmatched_gaps:  # An unused record then proves nothing.
            return []
        return self._outer.missing_calls()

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
            repeat_edits(claim, self.values, may_edit=self._order.is_alone())
        return claim.result()

    def reason_for_no_match(self, call: ExternalCall) -> Gap | str | None:
        """Return what the record lacks, or else which arguments differ from the nearest record."""
        with self._outer.lock:
            if gap := self._gap_for_no_match(self._outer, call):
                return gap
            _, differences = self._outer.most_similar(call)
        places = [one.subject[1:] for one in differences if one.change]
        return f"The recorded call differs in {', '.join(places[:5])}." if places else None


class _TimesOfTurns(TimeMatcher):
    """Matches two times if they were read in the same turn, be it this one or an earlier one."""

    def __init__(self) -> None:
        self._turns: list[TimeMatcher] = []

    @property
    def current_run(self) -> Period:
        return self._turns[-1].current_run

    def begin(self, recorded_turn: Period) -> None:
        self._turns.append(TimeMatcher(recorded_turn))

    def stop(self) -> None:
        if self._turns:
            self._turns[-1].stop()

    def may_be_durations(self, recorded: float, current: float) -> bool:
        return False  # They may also be amounts, and another amount must stop a payment.

    def compare_numbers(self, recorded: float, current: float) -> TimeMatch:
        matches = (turn.compare_numbers(recorded, current) for turn in self._turns)
        return max(matches, default=TimeMatch.NONE)

    def compare_texts(self, recorded: str, current: str) -> TimeMatch:
        matches = (turn.compare_texts(recorded, current) for turn in self._turns)
        return max(matches, default=TimeMatch.NONE)
