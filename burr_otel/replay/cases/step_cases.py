"""Saves one recorded step as a test, runs that test, and updates what the test expects.

Such a test is called a case. It is a JSON file with the step's state, its inputs, the answers to
its external calls, and its expected outcome. `case_file.py` reads and writes the file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from burr_otel import names
from burr_otel.export_rules import Settings
from burr_otel.history.apps import App
from burr_otel.history.attributes import string_list
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.gaps import SECRET_CAUSES, Gap, GapKind
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValue, RecordedValues
from burr_otel.history.recordings import Recording, inputs_of, recording_of
from burr_otel.history.snapshots import step_at
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.replay import case_file
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.case_values import CaseValueChooser
from burr_otel.replay.guard import Guard, unguarded
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.isolation import isolated
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.step_replay import replay_step
from burr_otel.replay.step_runner import ActionOutcome, run_action
from burr_otel.replay.upgrades import upgraded_recording
from burr_otel.replay.verdicts import Verdict
from burr_otel.shown_values import Shown, describe_error, redacted, settings_hiding_copies, shown

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_MAX_UNDECLARED_LENGTH = 1024
"""How many characters of JSON a case keeps of a key that the action did not declare."""


def save_case(
    app: App,
    sequence_id: int,
    path: str | os.PathLike[str],
    *,
    store: Store | None = None,
    full: bool = False,
    agent: Any = None,
) -> list[str]:
    """Write one step as a case, and return the reasons why replaying it would be skipped.

    Args:
        app: The recorded app.
        sequence_id: The step to save.
        path: The file to write.
        store: Supplies the values that the spans lost, without what the app's hook hides.
        full: Keep a long value even if the action did not declare its key.
        agent: The agent, in any form that `replay` takes. It supplies the classes in the state,
            the rules of the app's hook, and the runtime that the app ran on.

    Raises:
        TraceError: The app has no such step, the step was cancelled or undone, the agent cannot be
            loaded, or the file cannot be written.
    """
    loaded_agent = None
    if agent is not None:
        with isolated():
            loaded_agent = Agent(agent)
    step = step_at(app, sequence_id)
    hooks = loaded_agent.hooks if loaded_agent else []
    classes = loaded_agent.classes if loaded_agent else CLASSES_WITHOUT_AGENT
    chooser = CaseValueChooser(Privacy(hooks, app, store, step), classes)
    types_kept_on_resume = loaded_agent.host.types_kept_on_resume if loaded_agent else None
    states = StateReader(store, types_kept_on_resume, chooser.choose, reading_context=unguarded)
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
        recording.result = _as_expected(recording.result)
    has_several_steps = len({record["step"] for record in recording.calls}) > 1
    recording.calls = [_call_for_case(record, has_several_steps) for record in recording.calls]
    case_file.write(path, recording)
    return _reasons_for_skipping(recording, declared_keys)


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
            values[key] = _as_expected(value)
    return step_states.after._replace(values=values)


def _as_expected(value: RecordedValue) -> RecordedValue:
    """Return `value` without its gaps for secrets, since an expected secret matches any secret."""
    gaps = {pointer: gap for pointer, gap in value.gaps.items() if gap.cause not in SECRET_CAUSES}
    return RecordedValue(value.key, value.plain, value.types, gaps)


def _call_for_case(record: CallRecord, has_several_steps: bool) -> CallRecord:
    """Return a call's record without the fields that a case must not have, or does not need."""
    # `stored` is the answer with its secrets.
    dropped_fields = {"stored", "returned_at", "hidden_at"}
    if not has_several_steps:  # The step only says which calls have an order among themselves.
        dropped_fields.add("step")
    return {name: part for name, part in record.items() if name not in dropped_fields}


def _reasons_for_skipping(recording: Recording, declared_keys: set[str]) -> list[str]:
    before, inputs = recording.before, recording.inputs
    needed_values = [before.values[key] for key in sorted(declared_keys) if key in before.values]
    needed_values += inputs.values.values()
    value_gaps = [gap for value in needed_values for gap in value.gaps.values()]
    return describe_gaps([*value_gaps, before.keys_gap, inputs.keys_gap, recording.calls_gap])


def replay_case(
    agent: Any,
    path: str | os.PathLike[str],
    *,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> Verdict:
    """Run a case's action as `replay` would, and compare its outcome with the expected one.

    Args:
        agent: The agent, in any form that `replay` takes.
        path: The case file.
        guard: If False, side effects outside external functions really happen.
        ignore: Keys or JSON pointers whose differences do not count, as for `replay`.

    Raises:
        TraceError: The file is missing or damaged, or the graph lacks the case's action.
    """
    ignored = IgnoredPlaces(ignore)
    recording = case_file.read(path)
    verdict = Verdict(
        recording.app_id, recording.partition_key, recording.sequence_id, recording.action
    )
    with isolated():
        loaded_agent = Agent(agent)
        loaded_agent.require_action(loaded_agent.current_name(recording.action))
        privacy = Privacy(loaded_agent.hooks)
        get_settings = privacy.settings_for_step(recording.before, loaded_agent.classes)
        with Guard(loaded_agent.packages, guard) as active_guard:
            replay_step(
                loaded_agent, active_guard, recording, get_settings, verdict, ignored, is_case=True
            )
    verdict.reasons = describe_gaps(verdict.gap_records)
    return verdict


def accept_case(
    agent: Any,
    path: str | os.PathLike[str],
    *,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> Verdict:
    """Make a case expect the outcome of the current code, and return how that outcome differed.

    An external call with other arguments keeps its recorded answer. The arguments of this function
    are those of `replay_case`.

    Raises:
        TraceError: `replay_case` would raise it. Or the action cannot run, is stopped by the
            guard, or makes a call that has no answer.
    """
    verdict = replay_case(agent, path, guard=guard, ignore=ignore)
    if verdict.verdict == "same":
        return verdict
    recording = case_file.read(path)
    with isolated():
        loaded_agent = Agent(agent)
        privacy = Privacy(loaded_agent.hooks)
        get_settings = privacy.settings_for_step(recording.before, loaded_agent.classes)
        with Guard(loaded_agent.packages, guard) as active_guard, active_guard.step() as stops:
            upgraded = _upgraded_case(loaded_agent, recording, get_settings())
            try:
                outcome = run_action(
                    loaded_agent, upgraded, get_settings, accepts_new_arguments=True
                )
            except (CannotRebuildError, UnknownValueUsed) as reason:
                raise TraceError(f"The case cannot be run. {reason}") from None
    if stops:
        gap = loaded_agent.gap_for_stop(stops[0], get_settings())
        raise TraceError(f"The case cannot be run. {describe_gap(gap)}")
    if outcome.answers.differences:
        subject = outcome.answers.differences[0].subject
        raise TraceError(f"Today's action {subject}. Save a case from a new run.")
    settings = settings_hiding_copies(get_settings(), outcome.live_state)
    # The run may have added gaps to `recording`, which must not be saved, so the file is read anew.
    saved = _with_upgrades(case_file.read(path), recording, upgraded, loaded_agent, settings)
    case_file.write(path, _with_outcome(saved, outcome, settings))
    return verdict


def _upgraded_case(agent: Agent, recording: Recording, settings: Settings) -> Recording:
    try:
        return upgraded_recording(agent, recording)
    except UnknownValueUsed as reason:
        raise TraceError(f"The case cannot be run. {reason}") from None
    except Exception as error:
        text = describe_error(settings, error, recording.before.searchable_values(agent.classes))
        raise TraceError(f"The case cannot be run, since migrate fails with {text}") from None


def _with_upgrades(
    saved: Recording, original: Recording, upgraded: Recording, agent: Agent, settings: Settings
) -> Recording:
    """Return `saved` with the names and the first state that the upgrade gave to `original`."""
    values = {}
    for key, value in upgraded.before.values.items():
        if value is original.before.values.get(key):
            values[key] = saved.before.values[key]
        elif value.plain is WHOLLY_UNKNOWN:
            values[key] = value
        else:
            values[key] = _as_saved(key, value.as_shown_now(agent.classes), settings)
    return replace(
        saved,
        action=upgraded.action,
        previous_action=upgraded.previous_action,
        before=saved.before._replace(values=values),
    )


def _as_saved(key: str, current: Shown, settings: Settings) -> RecordedValue:
    value = RecordedValue(key, redacted(settings, {key: current.plain})[key], current.types)
    return value.with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)


def _with_outcome(recording: Recording, outcome: ActionOutcome, settings: Settings) -> Recording:
    """Return `recording` with `outcome`, redacted, in place of the outcome that it expects."""
    after = dict(recording.before.values)
    for key, current in outcome.written.items():
        if current is None:
            del after[key]
        elif key not in after or not _is_unchanged(after[key], current):
            after[key] = _as_saved(key, current, settings)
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
