"""Runs one recorded step again, and compares what its action does with what it did.

The error, the state, the result and the external calls are compared. A mismatch is a `Difference`.
Something that the record holds too incompletely to be compared is a `Gap`, for which the step
counts as skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from burr_otel.history.gaps import Gap, GapCause, GapKind
from burr_otel.history.recorded_values import RecordedValue
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import (
    CannotRebuildError,
    UnknownValueUsed,
    shows_unknown_value,
)
from burr_otel.notation.text import dumps
from burr_otel.replay.agent import Agent
from burr_otel.replay.guard import Guard, find_stop_in_causes
from burr_otel.replay.key_checks import KeyComparison
from burr_otel.replay.privacy import LazySettings, without_secrets
from burr_otel.replay.step_runner import ActionOutcome, run_action
from burr_otel.replay.verdicts import Difference, Verdict
from burr_otel.shown_values import Shown, shown


def check_step(
    agent: Agent,
    guard: Guard,
    recording: Recording,
    get_settings: LazySettings,
    verdict: Verdict,
    is_case: bool = False,
    before_comparing: Callable[[ActionOutcome], None] = lambda outcome: None,
) -> BaseException | None:
    """Run a step under the guard, add the findings to `verdict`, and return the action's error.

    Args:
        agent: The current code.
        guard: The active guard, which stops the action's side effects.
        recording: The step to run again.
        get_settings: Gives the rules by which secrets are removed from the findings.
        verdict: The step's verdict, which may have findings about its routing already.
        is_case: Whether the step is from a case file, whose expected secrets match any secret.
        before_comparing: Gets the action's outcome, and may edit both that and `recording`.
    """
    step_differences: list[Difference] = []
    error = None
    with guard.step() as stops:
        try:
            outcome = run_action(agent, recording, get_settings)
            before_comparing(outcome)
            comparison = _OutcomeComparison(agent, recording, outcome, is_case)
            step_differences, gaps = comparison.findings(get_settings)
            verdict.was_run = True
            error = outcome.error
        except (CannotRebuildError, UnknownValueUsed) as unknown:
            gaps = [unknown.gap]
    stop_in_other_thread = find_stop_in_causes(error)
    if stop_in_other_thread is not None:
        stops.append(stop_in_other_thread)
    if stops:  # Whatever the action did after the stop, it would not have done in production.
        verdict.was_run = True
        verdict.gap_records.append(agent.gap_for_stop(stops[0], get_settings()))
        return None
    verdict.differences += step_differences
    verdict.gap_records += gaps
    return error


class _OutcomeComparison:
    """Compares one outcome with its recording. Methods yield differences and add to `_gaps`."""

    def __init__(
        self, agent: Agent, recording: Recording, outcome: ActionOutcome, is_case: bool
    ) -> None:
        self._agent = agent
        self._recording = recording
        self._outcome = outcome
        self._is_case = is_case
        self._values = outcome.values
        self._gaps: list[Gap] = []
        self._keys = KeyComparison(agent.classes, outcome.values, outcome.live_state, self._gaps)
        if is_case and recording.calls_gap:
            self._gaps.append(recording.calls_gap)

    def findings(self, get_settings: LazySettings) -> tuple[list[Difference], list[Gap]]:
        """Return the differences, with their secrets redacted, and the gaps."""
        found = self._all_differences()
        for gap in self._values.gaps:
            # A case checks what its file holds, even if an older release wrote less into it.
            if not (self._is_case and _is_from_older_release(gap)):
                self._gaps.append(gap)
        if not found:
            return [], self._gaps
        if self._outcome.answers.may_have_mixed_up_calls:
            return [], [Gap(GapKind.CALL_ORDER_NOT_REPEATED)]
        # A difference proves nothing if the action may have looked for a key that was lost, or if
        # it passed on a value that is unknown.
        before = self._recording.before
        if before.keys_gap:
            return [], [before.keys_gap]
        if shows_unknown_value(found):
            state_gaps = (gap for value in before.values.values() for gap in value.gaps.values())
            return [], [next(state_gaps, Gap(GapKind.OUTCOME_HAS_UNKNOWN_VALUE))]
        redacted = [without_secrets(difference, get_settings()) for difference in found]
        distinct = {dumps(difference): difference for difference in redacted}
        return list(distinct.values()), self._gaps

    def _all_differences(self) -> list[Difference]:
        outcome = self._outcome
        if outcome.answers.differences:  # The action was ended at a call that has no answer.
            return outcome.answers.differences
        if self._recording.error is None and outcome.error is None:
            found = list(self._compare_state_and_result())
        else:
            found = list(self._compare_errors())
        if found and outcome.error_text:  # The new error explains any call that was not made.
            return found
        return found + outcome.answers.missing_calls()

    def _compare_errors(self) -> Iterator[Difference]:
        recorded_text, error = self._recording.error, self._outcome.error
        if recorded_text is not None and error is not None:
            is_match = self._values.errors_match(recorded_text, unredacted_text(error))
            is_recorded_answer = error in self._outcome.answers.raised_errors
            if is_match is None and not is_recorded_answer and not self._is_case:
                self._gaps.append(Gap(GapKind.ERROR_MESSAGE_PARTIAL))
            if is_match is not False:
                return
        yield error_difference(recorded_text, error, self._outcome.error_text)

    def _compare_state_and_result(self) -> Iterator[Difference]:
        recording, outcome = self._recording, self._outcome
        if recording.after.keys_gap and not recording.before.keys_gap:
            self._gaps.append(recording.after.keys_gap)
            return
        before, after = recording.before.values, recording.after.values
        # A key that the recorded step left alone has the same object in both states.
        changed_keys = [key for key in {**before, **after} if before.get(key) is not after.get(key)]
        for key in dict.fromkeys([*changed_keys, *outcome.written]):
            if key in outcome.appended and self._has_appended_the_same(key):
                continue
            outcome.show_whole_list(key)
            if key in outcome.written:
                current = outcome.written[key]
            else:
                current = self._as_shown(before.get(key))
            yield from self._keys.compare("state", key, after.get(key), current)

        has_new_result = outcome.result and self._agent.host.records_every_result
        if recording.result is not None or has_new_result:
            recorded_result = recording.result or RecordedValue("result", {})
            result = {} if outcome.result is None else outcome.result
            recorded_result, result = self._without_matched_lists(recorded_result, result)
            current = shown(result)._replace(types={})  # The types in a result are not recorded.
            yield from self._keys.compare("result", "result", recorded_result, current)

    def _without_matched_lists(
        self, recorded: RecordedValue, result: Any
    ) -> tuple[RecordedValue, Any]:
        """Return both results, with None where they repeat a list that matched in the state."""
        if type(result) is not dict or type(recorded.plain) is not dict:
            return recorded, result
        for key in self._outcome.appended.keys() & result.keys():
            in_state = self._recording.after.values[key].as_shown_now(self._agent.classes).plain
            if recorded.plain.get(key) is in_state and result[key] is self._outcome.live_state[key]:
                recorded = RecordedValue("result", recorded.plain | {key: None}, {}, recorded.gaps)
                result = result | {key: None}
        return recorded, result

    def _has_appended_the_same(self, key: str) -> bool:
        """Return whether the items that the action appended to a list match the recorded ones."""
        recording, items = self._recording, self._outcome.appended[key]
        recorded = recording.after.values[key].items_added_since(recording.before.values[key])
        if recorded is None or recorded.first_gap(self._agent.classes):
            return False
        gaps: list[Gap] = []
        comparison = KeyComparison(self._agent.classes, self._values, {key: items}, gaps)
        with self._values.trial() as keep:
            differences = list(comparison.compare("state", key, recorded, shown(items)))
            if differences or gaps:
                return False
            keep()
        return True

    def _as_shown(self, value: RecordedValue | None) -> Shown | None:
        return value.as_shown_now(self._agent.classes) if value else None


def _is_from_older_release(gap: Gap) -> bool:
    return gap.kind is GapKind.CALL_ORDER_NOT_RECORDED or gap.cause is GapCause.OLDER_RECORD


def unredacted_text(error: BaseException) -> str:
    """Return an error as `Type: message`, to compare with a recorded one."""
    text = shown(error).plain
    return text if type(text) is str else type(error).__qualname__


def error_difference(
    recorded_text: str | None, error: BaseException | None, current_text: str | None
) -> Difference:
    """Return the difference between a recorded error and the current one. Either may be None."""
    # Steps are grouped by the class of the new error, or else of the one that is gone.
    if not current_text:
        recorded_class = (recorded_text or "").partition(": ")[0]
        subject = f"no longer fails with {recorded_text}"
        return Difference("error", subject, pattern=f"cured {recorded_class}")
    if recorded_text:
        subject = f"fails with {current_text}, where it failed with {recorded_text}"
    else:
        subject = f"now fails with {current_text}"
    return Difference("error", subject, pattern=f"fails {type(error).__name__}")
