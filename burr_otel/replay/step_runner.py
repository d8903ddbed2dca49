"""Runs one recorded step's action, and compares what it does with what it did."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from burr_core import serde
from burr_core.errors import SerdeError
from burr_core.serde.type_names import UNKNOWN, TypeName
from burr_core.state import is_reserved
from burr_core.state.copies import own_copy
from burr_core.visibility.external import ExternalCallRefused, stub_external_calls
from burr_otel.analysis.compare import differences
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import ABSENT, Value
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import Inexact, NotKnown, UnknownValue, shows_unknown_value
from burr_otel.notation.text import dumps, pointer_step
from burr_otel.replay import matchers
from burr_otel.replay.agent import Agent
from burr_otel.replay.guard import Guard, find_stop_in_causes
from burr_otel.replay.privacy import Rules, without_secrets
from burr_otel.replay.recorded_answers import Diverged, RecordedAnswers
from burr_otel.replay.verdicts import Difference, Verdict, without_indexes
from burr_otel.shown_values import Shown, described, shown


@dataclass
class ActionOutcome:
    """What the action did today."""

    calls: RecordedAnswers
    result: Any = None
    error: BaseException | None = None
    error_text: str | None = None
    """Without secrets."""
    live: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Shown | None] = field(default_factory=dict)
    """The keys that it may have changed. None for one that it removed."""


def run(agent: Agent, recording: Recording, rules: Rules, accepts: bool = False) -> ActionOutcome:
    """Run the recorded step's action. Raises Inexact if something that it needs is not known."""
    action, before, classes = agent.actions[recording.action], recording.before, agent.classes
    declared = [*action.reads, *action.writes]
    for key in declared:
        if key not in before.values and before.lacks_keys:
            raise Inexact(before.lacks_keys)
    needed = [*filter(None, map(before.values.get, declared)), *recording.inputs.values.values()]
    for gap in (recording.inputs.lacks_keys, *(value.first_gap(classes) for value in needed)):
        if gap:
            raise Inexact(gap)
    originals = {
        key: UnknownValue(gap) if (gap := value.first_gap(classes)) else value.live(classes)
        for key, value in before.values.items()
    }
    inputs = {key: value.live(classes) for key, value in recording.inputs.values.items()}
    given = own_copy(originals, stored=True)
    outcome = ActionOutcome(RecordedAnswers(recording.calls, recording.calls_gap, classes, accepts))
    app, inputs = agent.app_for(recording, dict(given)), own_copy(inputs, stored=True)
    try:
        with stub_external_calls(outcome.calls):
            outcome.result, state = agent.step(app, recording.action, inputs)
    except ExternalCallRefused as error:
        outcome.calls.gaps.append(Gap(GapKind.CALL_REFUSED, detail=str(error)))
    except (Exception, SystemExit) as error:
        nearby = before.searchable_values(classes), inputs
        outcome.error, outcome.error_text = error, described(rules(), error, *nearby)
    except Diverged:
        pass
    except BaseException as error:
        if not (isinstance(error, NotKnown) or outcome.calls.differences or outcome.calls.gaps):
            raise
        outcome.calls.gaps += [error.gap] if isinstance(error, NotKnown) else []
    else:
        outcome.live = state
        for key in (key for key in {**given, **state} if not is_reserved(key)):
            if key not in state:
                outcome.state[key] = None
            elif state[key] is not given.get(key, ABSENT) or _is_edited(originals[key], state[key]):
                outcome.state[key] = shown(state[key], key)
    if outcome.calls.gaps and not outcome.calls.differences:
        raise Inexact(outcome.calls.gaps[0])
    return outcome


def _whole_text(error: BaseException) -> str:
    """With nothing hidden."""
    message = shown(error).plain
    return message if type(message) is str else type(error).__qualname__


def _is_edited(original: Any, copy: Any) -> bool:
    if original is copy:
        return False
    with contextlib.suppress(Exception):  # an array's truth value
        return bool(original != copy)
    return True


def check_step(
    agent: Agent,
    guard: Guard,
    recording: Recording,
    rules: Rules,
    verdict: Verdict,
    is_case: bool = False,
) -> BaseException | None:
    """Run the step under the guard, add what is found to the verdict, and return today's error.

    In a case, what is redacted in the outcome may be any text.
    """
    found, error = Verdict(verdict.app_id, "", verdict.sequence_id, verdict.action), None
    with guard.step() as stops:
        try:
            outcome = run(agent, recording, rules)
            _compare(agent, recording, outcome, rules, found, is_case)
            found.was_run, error = True, outcome.error
        except (Inexact, NotKnown) as unknown:
            found.gap_records.append(unknown.gap)
    if (stopped_elsewhere := find_stop_in_causes(error)) is not None:
        stops.append(stopped_elsewhere)
    if stops:  # Whatever the action did after that, it would not have done in production.
        verdict.was_run = True
        verdict.gap_records.append(agent.gap_for(stops[0], rules()))
        return None
    verdict.was_run = found.was_run
    verdict.differences += found.differences
    verdict.gap_records += found.gap_records
    return error


def _compare(
    agent: Agent,
    recording: Recording,
    outcome: ActionOutcome,
    rules: Rules,
    verdict: Verdict,
    is_case: bool,
) -> None:
    comparison = _Comparison(agent, recording, outcome, is_case)
    found = outcome.calls.differences or list(comparison.of_outcomes())
    if not outcome.calls.differences and not (found and outcome.error_text):
        found += outcome.calls.not_made()
    # The action may have passed on a value that is not known, or looked for a key that was lost.
    before = recording.before
    if found and before.lacks_keys:
        verdict.gap_records.append(before.lacks_keys)
    elif found and shows_unknown_value(found):
        gaps = (gap for value in before.values.values() for gap in value.gaps.values())
        verdict.gap_records.append(next(gaps, Gap(GapKind.OUTCOME_HAS_UNKNOWN_VALUE)))
    else:
        found = [without_secrets(difference, rules()) for difference in found]
        verdict.differences += dict(zip(map(dumps, found), found, strict=True)).values()
        verdict.gap_records += comparison.gaps


class _Comparison:
    def __init__(
        self, agent: Agent, recording: Recording, outcome: ActionOutcome, is_case: bool
    ) -> None:
        self._agent, self._recording, self._outcome = agent, recording, outcome
        self._is_case = is_case
        self._changes = matchers.changes if is_case else differences
        self.gaps = [recording.calls_gap] if recording.calls_gap and is_case else []

    def _of_errors(self) -> Iterator[Difference]:
        then, error, now = self._recording.error, self._outcome.error, self._outcome.error_text
        is_same = then is not None and error is not None
        if then is not None and error is not None:
            found = matchers.are_one_error(then, _whole_text(error))
            is_same, is_replayed = found is not False, error in self._outcome.calls.raised
            if found is None and not is_replayed and not self._is_case:
                self.gaps.append(Gap(GapKind.ERROR_MESSAGE_PARTIAL))
        if not is_same:
            words = f"fails with {now}" if now else "no longer fails"
            past = f", where it failed with {then}" if now else f" with {then}"
            subject = words + past if then else f"now {words}"
            # Steps are grouped by the class of today's error, or else of the one that is gone.
            pattern = f"fails {type(error).__name__}" if now else f"cured {_error_class(then)}"
            yield Difference("error", subject, pattern=pattern)

    def of_outcomes(self) -> Iterator[Difference]:
        recording, outcome = self._recording, self._outcome
        if recording.error is not None or outcome.error is not None:
            yield from self._of_errors()
            return
        before, after = recording.before.values, recording.after.values
        if recording.after.lacks_keys and not recording.before.lacks_keys:
            self.gaps.append(recording.after.lacks_keys)
            return
        changed = [key for key in {**before, **after} if before.get(key) is not after.get(key)]
        for key in dict.fromkeys([*changed, *outcome.state]):
            today = outcome.state[key] if key in outcome.state else self._viewed(before.get(key))
            yield from self._of_key("state", key, after.get(key), today)
        if recording.result is not None or (outcome.result and not self._agent.is_apache):
            recorded = recording.result or Value("result", {})
            today = shown({} if outcome.result is None else outcome.result)._replace(types={})
            yield from self._of_key("result", "result", recorded, today)

    def _viewed(self, value: Value | None) -> Shown | None:
        return value.viewed(self._agent.classes) if value else None

    def _of_key(
        self, kind: Any, key: str, value: Value | None, today: Shown | None
    ) -> Iterator[Difference]:
        # `==` alone would take 1 for 1.0.
        if (
            value
            and today
            and today == value.as_recorded
            and matchers.may_be(value.plain, today.plain)
        ):
            self.gaps += value.incomparable_places().values()
            return
        recorded, prefix = self._viewed(value), pointer_step(key)
        places = value.incomparable_places() if value else {}
        gaps = {prefix + at + "/": gap for at, gap in places.items()}
        self.gaps += gaps.values()
        if prefix + "/" in gaps:
            return
        sides = ({} if side is None else {key: side.plain} for side in (recorded, today))
        found = [
            operation
            for operation in self._changes(*sides)
            for path in [operation["path"].removesuffix("/-") + "/"]
            if not any(path.startswith(at) or at.startswith(path) for at in gaps)
        ]
        for operation in found:
            path = operation["path"].removeprefix(prefix if kind == "result" else "")
            yield Difference(kind, path, operation | {"path": path})
        if recorded is not None and today is not None and not found and not gaps:
            yield from _of_types(prefix, recorded, today)
            if value and value.is_stored and (_is_partial(recorded) or _is_partial(today)):
                yield from self._of_stored_forms(key, value)

    def _of_stored_forms(self, key: str, value: Value) -> Iterator[Difference]:
        """A checkpoint has what a span does not show, such as a private field."""
        sides = value.live(self._agent.classes), self._outcome.live.get(key)
        try:
            then, now = (dumps(serde.serialize_field(key, side)) for side in sides)
        except SerdeError as error:
            self.gaps.append(Gap.of_key(GapKind.KEY_NOT_COMPARABLE, key, detail=str(error)))
            return
        if then != now:
            yield Difference("state", f"{pointer_step(key)} differs where spans do not show it")


def _error_class(recorded_error: str | None) -> str:
    """Return the class in an error as a span stores it, which is `class: message`."""
    return (recorded_error or "").partition(": ")[0]


def _is_partial(value: Shown) -> bool:
    return not value.is_whole or any(name.startswith(UNKNOWN) for name in value.types.values())


def _of_types(prefix: str, recorded: Shown, today: Shown) -> Iterator[Difference]:
    for pointer in {**recorded.types, **today.types}:
        then, now = (_type_at(side, pointer) for side in (recorded, today))
        if then != now:
            subject = f"{prefix}{pointer} is {now}, where it was {then}"
            pattern = f"{without_indexes(prefix + pointer)} {now} {then}"
            yield Difference("type", subject, pattern=pattern)
            return


def _type_at(value: Shown, pointer: str) -> str:
    return f"a {TypeName.parse(value.types[pointer]).short}" if pointer in value.types else "plain"
