"""Makes the case of a conversation expect the outcome of the current code, for `--accept`."""

from __future__ import annotations

import itertools
from dataclasses import replace

from burr_otel.export_rules import Settings
from burr_otel.history.call_answers import CallRecord
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_order import renumbered
from burr_otel.replay.cases.case_values import as_saved, with_upgrades
from burr_otel.replay.cases.conversation_cases import rerun_of
from burr_otel.replay.cases.dummy_secrets import use_markers_as_dummies
from burr_otel.replay.conversations import TurnOutcome
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.recorded_edits import RecordedEdits
from burr_otel.replay.recorded_turns import RecordedConversation, RecordedTurn
from burr_otel.replay.turn_records import TurnRecords
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.shown_values import describe_error, redacted, shown


def accepted(
    agent: Agent,
    privacy: Privacy,
    case: RecordedConversation,
    saved: RecordedConversation,
    guard: bool,
) -> RecordedConversation:
    """Run `case`, and return its copy `saved` with the outcome of the current code.

    Raises:
        TraceError: The conversation cannot be run to its end.
    """
    use_markers_as_dummies(case)
    rerun = rerun_of(agent, privacy, case, guard, IgnoredPlaces(), accepts=True)
    updated = replace(saved, turns=[])
    checked_keys: dict[str, None] = {}

    def add_turn(outcome: TurnOutcome) -> None:
        settings = rerun.settings_for(outcome.state)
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
            current = rerun.runner.records.current_period
            turn.period = current._replace(utc_offset=turn.period.utc_offset)
        updated.turns.append(turn)

    rerun.run({}, after_turn=add_turn)
    if isinstance(rerun.outcome.error, TraceError):  # `add_turn` has refused the turn.
        raise rerun.outcome.error
    stopped, next_number = rerun.outcome.stopped, rerun.runner.records.turn.number
    if stopped is not None and stopped.gap is not None:
        raise TraceError(describe_gap(stopped.gap))
    if rerun.new_error or len(updated.turns) < len(case.turns):
        problem = f"fails with {rerun.new_error}" if rerun.new_error else rerun.outcome.obstacle
        if stopped is not None:
            problem = "makes a call for which the case has no answer, or several that fit equally"
        raise _refusal(next_number or rerun.first_differing_turn, str(problem).removesuffix("."))
    updated.chat_pointer, updated.checked_keys = rerun.checker.chat_pointer, list(checked_keys)
    return updated


def _refusal(turn_number: int | None, problem: str) -> TraceError:
    return TraceError(f"In turn {turn_number}, today's code {problem}. Save a case from a new run.")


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
        restarts_at=turn.restarts_at and agent.current_name(turn.restarts_at),
        edits=edits,
        last_action=turn.last_action and agent.current_name(turn.last_action),
    )


def _calls_as_made(records: TurnRecords, settings: Settings) -> list[CallRecord]:
    """Return the records that the turn used, with the current arguments and order."""
    # An unused record may well be the one that belongs to a call with new arguments.
    dropped = {difference.function for difference in records.missing_calls()}
    for name in dropped & records.functions_with_new_arguments:
        problem = f"calls {name}() less often, and with other arguments, so its answers may not fit"
        raise _refusal(records.turn.number, problem)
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
