"""Saves one recorded step as a case, runs that case, and updates what it expects.

The case has the step's state, its inputs, the answers to its external calls, and its outcome.
"""

from __future__ import annotations

from dataclasses import replace

from burr_otel import names
from burr_otel.export_rules import Settings
from burr_otel.history.apps import Step
from burr_otel.history.attributes import string_list
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValue, RecordedValues
from burr_otel.history.recordings import Recording, inputs_of, recording_of
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.cases.case_values import as_expected, as_saved, call_for_case, with_upgrades
from burr_otel.replay.guard import Guard
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.step_replay import replay_step
from burr_otel.replay.step_runner import ActionOutcome, run_action
from burr_otel.replay.upgrades import upgraded_recording
from burr_otel.replay.verdicts import Verdict
from burr_otel.shown_values import Shown, describe_error, redacted, settings_hiding_copies, shown

_MAX_UNDECLARED_LENGTH = 1024
"""How many characters of JSON a case keeps of a key that the action did not declare."""


def make(step: Step, states: StateReader, full: bool) -> tuple[Recording, list[str]]:
    """Return `step` as a case, and the reasons why replaying that would be skipped."""
    [step_states] = states.around_steps(step.app, wanted=lambda candidate: candidate is step)
    try:
        recording = recording_of(step_states, states, CLASSES_WITHOUT_AGENT)
    except CannotRebuildError as reason:
        raise TraceError(f"No case can be made of {step}. {reason}") from None

    declared_keys = {
        *string_list(step[names.READS]),
        *string_list(step[names.WRITES]),
        *step.changed,
    }
    if not full:
        recording.before = _without_long_values(step_states.before, except_keys=declared_keys)
    recording.after = _expected_state(step_states, recording.before)
    recording.inputs = inputs_of(step)  # These are redacted, unlike those from a checkpoint.
    if recording.result is not None:
        recording.result = as_expected(recording.result)
    recording.calls = list(map(call_for_case, recording.calls))
    if len({record["step"] for record in recording.calls}) == 1:
        for record in recording.calls:  # The step only says which calls have an order.
            del record["step"]
    return recording, _reasons_for_skipping(recording, declared_keys)


def _without_long_values(state: RecordedValues, except_keys: set[str]) -> RecordedValues:
    values = dict(state.values)
    for key, value in state.values.items():
        if key in except_keys or value.plain is WHOLLY_UNKNOWN:
            continue
        if len(dumps(value.plain)) > _MAX_UNDECLARED_LENGTH:
            gap = Gap.of_key(GapKind.KEY_TOO_LONG_FOR_CASE, key)
            values[key] = RecordedValue(key, WHOLLY_UNKNOWN, {}, {"": gap})
    return state._replace(values=values)


def _expected_state(step_states: StepStates, case_state: RecordedValues) -> RecordedValues:
    """Return the state that a case expects. An unchanged key shares its value with `case_state`."""
    values = {}
    for key, value in step_states.after.values.items():
        is_unchanged = (
            key not in step_states.step.changed or value is step_states.before.values.get(key)
        )
        if is_unchanged and key in case_state.values:
            values[key] = case_state.values[key]
        else:
            values[key] = as_expected(value)
    return step_states.after._replace(values=values)


def _reasons_for_skipping(recording: Recording, declared_keys: set[str]) -> list[str]:
    before, inputs = recording.before, recording.inputs
    needed_values = [before.values[key] for key in sorted(declared_keys) if key in before.values]
    needed_values += inputs.values.values()
    value_gaps = [gap for value in needed_values for gap in value.gaps.values()]
    return describe_gaps([*value_gaps, before.keys_gap, inputs.keys_gap, recording.calls_gap])


def replay(
    agent: Agent, privacy: Privacy, recording: Recording, guard: bool, ignored: IgnoredPlaces
) -> Verdict:
    """Run the step's action as `replay` would, and return the verdict on it."""
    verdict = Verdict(
        recording.app_id, recording.partition_key, recording.sequence_id, recording.action
    )
    agent.require_action(agent.current_name(recording.action))
    get_settings = privacy.settings_for_step(recording.before, agent.classes)
    with Guard(agent.packages, guard) as active_guard:
        replay_step(agent, active_guard, recording, get_settings, verdict, ignored, is_case=True)
    return verdict


def accepted(
    agent: Agent, privacy: Privacy, recording: Recording, saved: Recording, guard: bool
) -> Recording:
    """Run `recording`, and return its copy `saved` with the outcome of the current code.

    Raises:
        TraceError: The action cannot run, is stopped by the guard, or makes a call with no answer.
    """
    get_settings = privacy.settings_for_step(recording.before, agent.classes)
    with Guard(agent.packages, guard) as active_guard, active_guard.step() as stops:
        upgraded = _upgraded_case(agent, recording, get_settings())
        try:
            outcome = run_action(agent, upgraded, get_settings, accepts_new_arguments=True)
        except (CannotRebuildError, UnknownValueUsed) as reason:
            raise TraceError(f"The case cannot be run. {reason}") from None
    if stops:
        gap = agent.gap_for_stop(stops[0], get_settings())
        raise TraceError(f"The case cannot be run. {describe_gap(gap)}")
    if outcome.answers.differences:
        subject = outcome.answers.differences[0].subject
        raise TraceError(f"Today's action {subject}. Save a case from a new run.")
    settings = settings_hiding_copies(get_settings(), outcome.live_state)
    saved = replace(
        saved,
        action=upgraded.action,
        previous_action=upgraded.previous_action,
        before=with_upgrades(saved.before, recording.before, upgraded.before, agent, settings),
    )
    return _with_outcome(saved, outcome, settings)


def _upgraded_case(agent: Agent, recording: Recording, settings: Settings) -> Recording:
    try:
        return upgraded_recording(agent, recording)
    except UnknownValueUsed as reason:
        raise TraceError(f"The case cannot be run. {reason}") from None
    except Exception as error:
        text = describe_error(settings, error, recording.before.searchable_values(agent.classes))
        raise TraceError(f"The case cannot be run, since migrate fails with {text}") from None


def _with_outcome(recording: Recording, outcome: ActionOutcome, settings: Settings) -> Recording:
    """Return `recording` with `outcome`, redacted, in place of the outcome that it expects."""
    after = dict(recording.before.values)
    for key, current in outcome.written.items():
        if current is None:
            del after[key]
        elif key not in after or not _is_unchanged(after[key], current):
            after[key] = as_saved(key, current, settings)
    result = redacted(settings, {"result": shown(outcome.result).plain or None})["result"]
    calls = [
        record | {"arguments": redacted(settings, record["arguments"])}
        for record in outcome.answers.accepted_records()
    ]
    period = recording.period
    if period is not None and outcome.values.times is not None:
        # The times in the new outcome must lie within the case's run too.
        period = period._replace(end=max(period.end, outcome.values.times.current_run.end))
    return replace(
        recording,
        period=period,
        after=RecordedValues(after),
        result=RecordedValue("result", result) if result else None,
        error=outcome.error_text,
        calls=calls,
    )


def _is_unchanged(value: RecordedValue, current: Shown) -> bool:
    # The JSON texts are compared because `==` takes 1 for 1.0.
    return dumps([value.plain, value.types]) == dumps([current.plain, current.types])
