"""One step as a test: saved from the traces, run against today's code, or given a new outcome."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from burr_otel import names
from burr_otel.export_rules import Settings
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe, describe_all
from burr_otel.history.gaps import SECRETS, Gap, GapKind
from burr_otel.history.patches import texts
from burr_otel.history.recorded_values import ABSENT, Known, Value
from burr_otel.history.recordings import Recording, inputs_of, recording_of
from burr_otel.history.snapshots import step_at
from burr_otel.history.step_states import States
from burr_otel.history.unknown_values import Inexact, NotKnown
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.replay import case_file, step_runner
from burr_otel.replay.agent import Agent, sealed
from burr_otel.replay.case_values import CaseValues
from burr_otel.replay.guard import Guard, unguarded
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.verdicts import Verdict
from burr_otel.shown_values import hiding_copies, redacted, shown

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_LONGEST_UNDECLARED = 1024  # characters of JSON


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
        store: It supplies the values that the spans lost, without what the app's hook hides.
        full: Keep a long value even if the action did not declare its key.
        agent: As for `replay`. With a store, it supplies the state's classes and its hook's rules.
    """
    with sealed():
        today = None if agent is None else Agent(agent)
    step = step_at(app, sequence_id)
    privacy = Privacy(today.hooks if today else [], app, store, step)
    case_values = CaseValues(privacy, today.classes if today else {})
    states = States(store, choose=case_values, reading_context=unguarded)
    [around] = states.of(step.app, lambda one: one is step)
    try:
        recording = recording_of(around, states, {})
    except Inexact as reason:
        raise TraceError(f"No case can be made of {step}. {reason}") from None
    declared = {*texts(step[names.READS]), *texts(step[names.WRITES]), *step.changed}
    before, after = dict(around.before.values), dict(around.after.values)
    for key, value in around.before.values.items():
        is_long = value.plain is not ABSENT and len(dumps(value.plain)) > _LONGEST_UNDECLARED
        if is_long and not full and key not in declared:
            before[key] = Value(
                key, ABSENT, {}, {"": Gap.of_key(GapKind.KEY_TOO_LONG_FOR_CASE, key)}
            )
    for key, value in around.after.values.items():
        is_same = key in before and (key not in step.changed or value is around.before.values[key])
        after[key] = before[key] if is_same else _as_expected(value)
    recording.before = around.before._replace(values=before)
    recording.after = around.after._replace(values=after)
    recording.inputs = inputs_of(step)  # as the span has them, redacted
    recording.result = recording.result and _as_expected(recording.result)
    recording.calls = [_tidied(call) for call in recording.calls]
    case_file.write(path, recording)
    needed = [*filter(None, map(before.get, sorted(declared))), *recording.inputs.values.values()]
    gaps = [gap for value in needed for gap in value.gaps.values()]
    whole_part_gaps = recording.before.lacks_keys, recording.inputs.lacks_keys, recording.calls_gap
    return describe_all([*gaps, *whole_part_gaps])


def _tidied(call: dict[str, Any]) -> dict[str, Any]:
    """Its step matters only to the order of calls that overlapped. `stored` has secrets."""
    dropped = "stored", "returned_at", "" if "ended" in call else "step"
    return {name: part for name, part in call.items() if name not in dropped}


def _as_expected(value: Value) -> Value:
    """Return `value` without its gaps for secrets, since an expected secret matches any text."""
    gaps = {pointer: gap for pointer, gap in value.gaps.items() if gap.cause not in SECRETS}
    return Value(value.key, value.plain, value.types, gaps)


def replay_case(agent: Any, path: str | os.PathLike[str], *, guard: bool = True) -> Verdict:
    """Run a case's action, as `replay` would. If `guard` is False, its side effects happen.

    Raises:
        TraceError: The file is missing or damaged, or the graph lacks its action.
    """
    recording = case_file.read(path)
    place = recording.app_id, recording.partition_key, recording.sequence_id
    verdict = Verdict(*place, recording.action)
    with sealed():
        today = Agent(agent)
        today.check_action(recording.action)
        rules = Privacy(today.hooks).for_step(recording.before, today.classes)
        with Guard(today.packages, guard) as running_guard:
            step_runner.check_step(today, running_guard, recording, rules, verdict, is_case=True)
    verdict.reasons = describe_all(verdict.gap_records)
    return verdict


def accept_case(agent: Any, path: str | os.PathLike[str], *, guard: bool = True) -> Verdict:
    """Make today's outcome the one that the case expects, and return how it differed.

    An external call with other arguments keeps its recorded answer.

    Raises:
        TraceError: As `replay_case`; or the action cannot run, is stopped by the guard, or makes a
            call that has no answer.
    """
    verdict, recording = replay_case(agent, path, guard=guard), case_file.read(path)
    if verdict.verdict == "same":
        return verdict
    with sealed():
        today = Agent(agent)
        rules = Privacy(today.hooks).for_step(recording.before, today.classes)
        with Guard(today.packages, guard) as running_guard, running_guard.step() as stops:
            try:
                outcome = step_runner.run(today, recording, rules, accepts=True)
            except (Inexact, NotKnown) as reason:
                raise TraceError(f"The case cannot be run. {reason}") from None
    if stops:
        gap = today.gap_for(stops[0], rules())
        raise TraceError(f"The case cannot be run. {describe(gap)}")
    for difference in outcome.calls.differences:
        raise TraceError(f"Today's action {difference.subject}. Save a case from a new run.")
    settings = hiding_copies(rules(), outcome.live)
    case_file.write(path, _with_outcome(case_file.read(path), outcome, settings))
    return verdict


def _with_outcome(
    recording: Recording, outcome: step_runner.ActionOutcome, settings: Settings
) -> Recording:
    after = dict(recording.before.values)
    for key, today in outcome.state.items():
        if today is None:
            del after[key]
        elif key not in after or dumps(after[key].as_recorded[:2]) != dumps(today[:2]):
            value = Value(key, redacted(settings, {key: today.plain})[key], today.types)
            after[key] = value.with_unknown_types_as_gaps(GapKind.KEY_UNKNOWN)
    result = redacted(settings, {"result": shown(outcome.result).plain or None})["result"]
    calls = outcome.calls.made
    return replace(
        recording,
        after=Known(after),
        result=result and Value("result", result),
        error=outcome.error_text,
        calls=[c | {"arguments": redacted(settings, c["arguments"])} for c in calls],
    )
