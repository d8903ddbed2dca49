"""One step as a test: saved from the traces, run against today's code, or given a new outcome."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from burr_core import serde
from burr_otel import OTelHook, names
from burr_otel.analysis import App, Step
from burr_otel.analysis import remedies as of_spans
from burr_otel.analysis.known import NotKnown
from burr_otel.analysis.operations import texts
from burr_otel.notation.text import dumps
from burr_otel.reading import TraceError
from burr_otel.replay import case_file, matching, remedies, running
from burr_otel.replay.agent import Agent, sealed
from burr_otel.replay.rebuilding import Inexact
from burr_otel.replay.recording import Recording, inputs_of, recording_of
from burr_otel.replay.states import States
from burr_otel.replay.values import ABSENT, Known, Value, is_excluded, texts_in
from burr_otel.replay.verdicts import Verdict
from burr_otel.values import shown

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_LONGEST_UNDECLARED = 1024  # characters of JSON
_LEFT_OUT = "Key {!r} was left out of the case, for its size. Save the case again with --full."
_SECRETS = of_spans.REDACTED, of_spans.REDACTED_KEY
_PRIVATE = (*_SECRETS, of_spans.REWRITTEN, of_spans.KEYS_ONLY, remedies.KEEP_OUT)


def step_at(app: App, sequence_id: int) -> Step:
    """A fork's early steps are its parent's."""
    line = app.line()
    if found := [step for step in line if step.sequence_id == sequence_id]:
        return found[-1]
    raise TraceError(
        f"Step {sequence_id} of {app.app_id!r} is not in the traces, which run from step "
        f"{line[0].sequence_id} to step {line[-1].sequence_id}."
    )


def _is_better_from_spans(value: Value) -> bool:
    """They are easier to read, and a case must not show what the hook was told to hide."""
    is_hidden = any(why.endswith(_PRIVATE) for why in value.doubts.values())
    is_marked = any(text == "<not shown>" or is_excluded(text) for _, text in texts_in(value.plain))
    return not value.doubts or is_hidden or is_marked


def save_case(
    app: App,
    sequence_id: int,
    path: str | os.PathLike[str],
    *,
    store: Store | None = None,
    full: bool = False,
) -> list[str]:
    """Write one step as a case, and return the reasons why replaying it would be skipped.

    A `store` supplies the values that the spans lost. Unless `full`, a long value is left out if
    the action did not declare its key.
    """
    step, states = step_at(app, sequence_id), States(store, keeps=_is_better_from_spans)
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
            before[key] = Value(key, ABSENT, {}, {"": _LEFT_OUT.format(key)})
        else:
            before[key] = _without_secrets(value)
    for key, value in around.after.values.items():
        is_same = key in before and (key not in step.changed or value is around.before.values[key])
        after[key] = before[key] if is_same else _as_expected(_without_secrets(value))
    recording.before = around.before._replace(values=before)
    recording.after = around.after._replace(values=after)
    recording.inputs = inputs_of(step)  # as the span has them, redacted
    recording.result = recording.result and _as_expected(recording.result)
    recording.calls = [_tidied(call) for call in recording.calls]
    case_file.write(path, recording)
    needed = [*filter(None, map(before.get, sorted(declared))), *recording.inputs.values.values()]
    reasons = [why for value in needed for why in value.doubts.values()]
    reasons += [recording.before.lacks_keys or "", recording.inputs.lacks_keys or ""]
    return list(dict.fromkeys(filter(None, [*reasons, recording.calls_doubt])))


def _tidied(call: dict[str, Any]) -> dict[str, Any]:
    """Its step matters only to the order of calls that overlapped. `stored` has secrets."""
    dropped = "stored", "returned_at", "" if "ended" in call else "step"
    return {name: part for name, part in call.items() if name not in dropped}


def _without_secrets(value: Value) -> Value:
    """One from the spans has none. One from a checkpoint is redacted here."""
    if not value.is_stored:
        return value
    plain = matching.redacted({value.key: value.plain}).get(value.key, ABSENT)
    if plain == value.plain:
        is_plain = type(plain) is not dict and serde.KEY not in dumps(plain)
        return Value(value.key, plain, {} if is_plain else value.types)
    return Value(
        value.key, plain, value.types, {"": f"Key {value.key!r} is redacted. {remedies.ALLOW}"}
    )


def _as_expected(value: Value) -> Value:
    """In an outcome a secret is no doubt: it stands for any text."""
    hidden = (*_SECRETS, remedies.ALLOW)
    doubts = {at: why for at, why in value.doubts.items() if not why.endswith(hidden)}
    return Value(value.key, value.plain, value.types, doubts)


def replay_case(agent: Any, path: str | os.PathLike[str]) -> Verdict:
    """Run a case's action, as `replay` would.

    Raises:
        TraceError: The file is missing or damaged, or the graph lacks its action.
    """
    recording = case_file.read(path)
    with sealed():
        today = Agent(agent)
        today.check_action(recording.action)
        place = recording.app_id, recording.partition_key, recording.sequence_id
        running.judge(today, recording, verdict := Verdict(*place, recording.action), is_case=True)
    return verdict


def accept_case(agent: Any, path: str | os.PathLike[str]) -> Verdict:
    """Make today's outcome the one that the case expects, and return how it differed.

    An external call with other arguments keeps its recorded answer.

    Raises:
        TraceError: As `replay_case`; or the action cannot run, or makes a call that has no answer.
    """
    verdict, recording = replay_case(agent, path), case_file.read(path)
    if verdict.verdict == "same":
        return verdict
    with sealed():
        try:
            outcome = running.run(today := Agent(agent), recording, accepts=True)
        except (Inexact, NotKnown) as reason:
            raise TraceError(f"The case cannot be run. {reason}") from None
    for difference in outcome.calls.differences:
        raise TraceError(f"Today's action {difference.subject}. Save a case from a new run.")
    case_file.write(path, _with_outcome(case_file.read(path, as_written=True), outcome, today.hook))
    return verdict


def _with_outcome(recording: Recording, outcome: running.Outcome, hook: OTelHook) -> Recording:
    after = dict(recording.before.values)
    for key, today in outcome.state.items():
        if today is None:
            del after[key]
        elif key not in after or dumps(after[key].as_recorded[:2]) != dumps(today[:2]):
            value = Value(key, matching.redacted({key: today.plain}, hook)[key], today.types)
            after[key] = value.with_unknown_types_as_doubts(f"Key {key!r}")
    result = matching.redacted({"result": shown(outcome.result).plain or None}, hook)["result"]
    calls = outcome.calls.made
    return replace(
        recording,
        after=Known(after),
        result=result and Value("result", result),
        error=outcome.error_text,
        calls=[c | {"arguments": matching.redacted(c["arguments"], hook)} for c in calls],
    )
