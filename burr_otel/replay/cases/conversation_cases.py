"""Saves a whole conversation as a case, runs that case, and updates what it expects.

The case checks only what the outside world sees, so that the code inside may be rearranged: the
external calls, the assistant's replies, the errors, and where each turn pauses.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from burr_otel.analysis.suggestions import did_you_mean
from burr_otel.export_rules import Settings
from burr_otel.history.apps import App
from burr_otel.history.call_answers import CallRecord, has_excluded_value
from burr_otel.history.gap_messages import describe_gap, describe_gaps
from burr_otel.history.gaps import SECRET_CAUSES, Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.patches import has_truncations
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValues
from burr_otel.history.step_states import StateReader
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.notation.text import pointer_keys, pointer_step
from burr_otel.reading import TraceError
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.call_matcher import gaps_in_record
from burr_otel.replay.call_options import CallOptions
from burr_otel.replay.call_order import renumbered
from burr_otel.replay.cases import conversation_file, files
from burr_otel.replay.cases.case_values import as_expected, as_saved, call_for_case, with_upgrades
from burr_otel.replay.cases.dummy_secrets import use_markers_as_dummies
from burr_otel.replay.conversations import TurnOutcome
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.recorded_turns import RecordedConversation, RecordedTurn
from burr_otel.replay.replies import find_chat, new_replies
from burr_otel.replay.reruns import Rerun
from burr_otel.replay.turn_reader import TurnReader
from burr_otel.replay.turn_records import TurnRecords
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.replay.verdicts import Verdict
from burr_otel.shown_values import describe_error, redacted, settings_hiding_copies, shown


def save(
    app: App,
    states: StateReader,
    path: str | os.PathLike[str],
    checked_keys: list[str],
    classes: ClassLookup,
) -> list[str]:
    """Write `app` as a case, and return the reasons why replaying it may be skipped."""
    try:
        # A checkpoint has a redacted input in the clear, which a case must not.
        reader = TurnReader(app, states, CLASSES_WITHOUT_AGENT, restores_inputs=False)
    except CannotRebuildError as reason:
        raise TraceError(f"No case can be made of {app.app_id}. {reason}") from None
    case = reader.conversation()
    known_keys = dict.fromkeys(key for turn in case.turns for key in turn.state.values)
    for key in checked_keys:
        if key not in known_keys:
            hint = did_you_mean(key, list(known_keys), cutoff=0)
            raise TraceError(f"The state of {app.app_id} has no key {key!r}.{hint}")
    case.checked_keys = checked_keys
    _add_replies(case, classes)
    for turn in case.turns:
        values = turn.state.values
        checked = {key: as_expected(values[key]) for key in checked_keys if key in values}
        turn.state = RecordedValues(checked)
        # A case never enters a marked function, so it does not need the calls inside one.
        outer = [index for index, call in enumerate(turn.calls) if "inside" not in call]
        turn.calls = list(map(call_for_case, renumbered(turn.calls, outer, is_reordered=False)))
    files.write(path, conversation_file.to_json(case))
    use_markers_as_dummies(case)
    return describe_gaps([*_gaps_in(case), *app.gaps_at_end()])


def _add_replies(case: RecordedConversation, classes: ClassLookup) -> None:
    states = [
        _plain(state, classes) for state in (case.first_state, *(t.state for t in case.turns))
    ]
    case.chat_pointer = find_chat(states)
    if case.chat_pointer is None:
        return
    for turn, before, after in zip(case.turns, states, states[1:], strict=False):
        turn.replies = new_replies(before, after, case.chat_pointer)
        turn.replies_gap = _gap_in_replies(turn, case.chat_pointer)


def _plain(state: RecordedValues, classes: ClassLookup) -> dict[str, Any]:
    return {
        key: value.as_shown_now(classes).plain if value.is_from_checkpoint else value.plain
        for key, value in state.values.items()
        if value.plain is not WHOLLY_UNKNOWN
    }


def _gap_in_replies(turn: RecordedTurn, chat_pointer: str) -> Gap | None:
    """Return why the turn's replies are not known. A redacted secret in them matches any other."""
    key, *below = pointer_keys(chat_pointer)
    if has_truncations(turn.replies) or has_excluded_value(turn.replies):
        return Gap.of_key(GapKind.KEY_UNKNOWN, key, cause=GapCause.TOO_LARGE)
    value = turn.state.values.get(key)
    for pointer, gap in value.gaps.items() if value else ():
        # A deeper gap is within one message, such as its signature, and would show in its text.
        is_about_whole_messages = len(pointer_keys(pointer)) <= len(below) + 1
        path = pointer_step(key) + pointer + "/"
        is_on_the_way = path.startswith(chat_pointer + "/") or (chat_pointer + "/").startswith(path)
        if is_about_whole_messages and is_on_the_way and gap.cause not in SECRET_CAUSES:
            return gap
    return turn.state.keys_gap


def _gaps_in(case: RecordedConversation) -> Iterator[Gap | None]:
    parts = [case.first_state]
    for turn in case.turns:
        parts += [turn.inputs, turn.state]
        if turn.edits is not None:
            parts.append(turn.edits.changes().new)
        yield from (turn.calls_gap, turn.replies_gap)
        yield from (gap for call in turn.calls for gap in gaps_in_record(call))
    for part in parts:
        yield part.keys_gap
        yield from (gap for value in part.values.values() for gap in value.gaps.values())


def _rerun(
    agent: Agent, case: RecordedConversation, guard: bool, ignored: IgnoredPlaces, accepts: bool
) -> Rerun:
    agent.require_whole_turns("The case of a conversation")
    get_settings = Privacy(agent.hooks).settings_for_step(case.first_state, agent.classes)
    options = CallOptions((), {}, guard, (), asks_models=False, accepts_new_arguments=accepts)
    return Rerun(agent, case, options, get_settings, ignored)


def replay(
    agent: Agent, case: RecordedConversation, guard: bool, ignored: IgnoredPlaces
) -> Verdict:
    """Run the conversation until a turn differs, and return the verdict on it."""
    dummies = use_markers_as_dummies(case)
    rerun = _rerun(agent, case, guard, ignored, accepts=False)

    def stop_at_a_difference(outcome: TurnOutcome) -> None:
        if rerun.differences:
            rerun.runner.stop("The turn differs from the case.")

    rerun.run({}, after_turn=stop_at_a_difference)
    verdict = Verdict(case.app_id, case.partition_key, case.first_sequence_id, "conversation")
    verdict.was_run = rerun.outcome.has_run_a_step
    verdict.differences, verdict.turn = rerun.differences, rerun.first_differing_turn
    verdict.gap_records = rerun.gaps
    stopped = rerun.outcome.stopped
    if stopped is not None and not verdict.differences:
        gap = stopped.gap or Gap(GapKind.LISTED_IN_CASE, detail=stopped.reason)
        verdict.gap_records.insert(0, gap)
        verdict.turn = rerun.runner.records.turn.number or None
    if verdict.differences and dummies and min(dummies) <= (verdict.turn or 0):
        first = verdict.differences[0]
        place = (
            f"{first.function}() at {first.subject}"
            if first.function and first.change
            else first.subject
        )
        gap = Gap(GapKind.DIFFERS_AFTER_DUMMY, detail=place, inner=dummies[min(dummies)])
        verdict.differences, verdict.gap_records = [], [gap]
    return verdict


def accepted(
    agent: Agent, case: RecordedConversation, saved: RecordedConversation, guard: bool
) -> RecordedConversation:
    """Run `case`, and return its copy `saved` with the outcome of the current code.

    Raises:
        TraceError: The conversation cannot be run to its end.
    """
    use_markers_as_dummies(case)
    rerun = _rerun(agent, case, guard, IgnoredPlaces(), accepts=True)
    updated = replace(saved, turns=[])
    checked_keys: dict[str, None] = {}

    def add_turn(outcome: TurnOutcome) -> None:
        settings = settings_hiding_copies(rerun.settings, outcome.state)
        if not updated.turns:
            upgraded = upgraded_state(agent, case.first_state)
            updated.first_state = with_upgrades(
                saved.first_state, case.first_state, upgraded, agent, settings
            )
        _, keys = rerun.checker.expected_state(outcome.turn)
        checked_keys.update(dict.fromkeys(keys or ()))
        turn = _with_current_names(agent, outcome.turn, settings)
        checked = {
            key: as_saved(key, shown(outcome.state[key], key), settings)
            for key in keys or ()
            if key in outcome.state
        }
        turn.state = RecordedValues(checked)
        turn.replies = redacted(settings, {"replies": rerun.checker.replies})["replies"]
        turn.replies_gap, turn.pause = None, outcome.pause
        turn.error = None if outcome.error is None else describe_error(settings, outcome.error)
        turn.calls = _calls_as_made(rerun.runner.records, settings)
        if turn.period is not None:  # The times in the new outcome must lie within the case's run.
            turn.period = rerun.runner.records.current_period
        updated.turns.append(turn)

    rerun.run({}, after_turn=add_turn)
    stopped, next_number = rerun.outcome.stopped, rerun.runner.records.turn.number
    if stopped is not None and stopped.gap is not None:
        raise TraceError(describe_gap(stopped.gap))
    if len(updated.turns) < len(case.turns):
        problem = f"fails with {rerun.new_error}" if rerun.new_error else rerun.outcome.misfit
        if stopped is not None:
            problem = "makes a call for which the case has no answer"
        problem = str(problem).removesuffix(".")
        raise TraceError(
            f"In turn {next_number}, today's code {problem}. Save a case from a new run."
        )
    updated.chat_pointer, updated.checked_keys = rerun.checker.chat_pointer, list(checked_keys)
    return updated


def _with_current_names(agent: Agent, turn: RecordedTurn, settings: Settings) -> RecordedTurn:
    """Return a copy of `turn` to which the builder's `renamed` and `migrate` have been applied."""
    edits = turn.edits and RecordedEdits(
        *(
            with_upgrades(state, state, upgraded_state(agent, state), agent, settings)
            for state in turn.edits
        )
    )
    return replace(
        turn,
        halt_before=list(map(agent.current_name, turn.halt_before)),
        halt_after=list(map(agent.current_name, turn.halt_after)),
        restarts_at=turn.restarts_at and (agent.entrypoint or agent.current_name(turn.restarts_at)),
        edits=edits,
    )


def _calls_as_made(records: TurnRecords, settings: Settings) -> list[CallRecord]:
    """Return the records that the turn used, with the current arguments and order."""
    calls = list(records.turn.calls)
    for claim in records.claims:
        record = claim.record_for_case()
        calls[claim.position] = record | {"arguments": redacted(settings, record["arguments"])}
    calls = renumbered(calls, [claim.position for claim in records.claims], records.is_reordered)
    if records.is_reordered:  # The sequence ids must rise again, since they give the order.
        steps = itertools.groupby(calls, key=lambda call: call["sequence_id"])
        calls = [
            call | {"sequence_id": number}
            for number, (_, group) in enumerate(steps)
            for call in group
        ]
    return calls
