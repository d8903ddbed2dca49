"""Makes a case of a whole conversation, and runs that case.

The case checks only what the outside world sees, so that the code inside may be rearranged: the
external calls, the assistant's replies, the errors, and where each turn pauses.
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from typing import Any

from burr_otel.history.apps import App
from burr_otel.history.call_answers import has_excluded_value
from burr_otel.history.gaps import SECRET_CAUSES, Gap, GapCause, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.patches import has_truncations
from burr_otel.history.recorded_values import WHOLLY_UNKNOWN, RecordedValues
from burr_otel.history.recordings import is_where_a_fork_stopped
from burr_otel.history.step_states import StateReader
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.notation.text import as_pointer, pointer_keys, pointer_step
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean
from burr_otel.replay.agent import CLASSES_WITHOUT_AGENT, Agent
from burr_otel.replay.call_matcher import gaps_in_record
from burr_otel.replay.call_options import CallOptions
from burr_otel.replay.call_order import renumbered
from burr_otel.replay.cases.case_values import as_expected, call_for_case
from burr_otel.replay.cases.dummy_secrets import use_markers_as_dummies
from burr_otel.replay.conversations import TurnOutcome
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import Privacy
from burr_otel.replay.recorded_turns import RecordedConversation, RecordedTurn
from burr_otel.replay.replies import find_chat, list_at, new_replies
from burr_otel.replay.reruns import Rerun
from burr_otel.replay.turn_reader import TurnReader
from burr_otel.replay.verdicts import Difference, Verdict


def make(
    app: App,
    states: StateReader,
    checked_keys: list[str],
    chat_key: str | None,
    classes: ClassLookup,
) -> RecordedConversation:
    """Return `app` as a case. The arguments and the errors are those of `save_case`."""
    last_turn = app.last_turn
    if last_turn.steps and is_where_a_fork_stopped(last_turn.steps[-1], last_turn):
        raise TraceError(
            f"The fork stopped in {last_turn.steps[-1]}, so a case would not check that step or "
            "any later one. Save a fork that ran to its end."
        )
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
    _add_replies(case, chat_key, classes)
    for turn in case.turns:
        values = turn.state.values
        checked = {key: as_expected(values[key]) for key in checked_keys if key in values}
        turn.state = RecordedValues(checked)
        # A case never enters a marked function, so it does not need the calls inside one.
        outer = [index for index, call in enumerate(turn.calls) if "inside" not in call]
        turn.calls = list(map(call_for_case, renumbered(turn.calls, outer, is_reordered=False)))
    return case


def reasons_for_skipping(case: RecordedConversation) -> list[Gap | None]:
    """Return why running `case` would be skipped. This changes it, so write it first."""
    use_markers_as_dummies(case)
    return list(_gaps_in(case))


def _add_replies(case: RecordedConversation, chat_key: str | None, classes: ClassLookup) -> None:
    recorded_states = [case.first_state, *(turn.state for turn in case.turns)]
    states = [_plain(state, classes) for state in recorded_states]
    if chat_key is None:
        inputs = (value.plain for turn in case.turns for value in turn.inputs.values.values())
        case.chat_pointer = find_chat(states, inputs)
    else:
        case.chat_pointer = as_pointer(chat_key)
        if all(list_at(state, case.chat_pointer) is None for state in states):
            raise TraceError(f"The state of {case.app_id} never had a list at {case.chat_pointer}.")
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


def rerun_of(
    agent: Agent,
    privacy: Privacy,
    case: RecordedConversation,
    guard: bool,
    ignored: IgnoredPlaces,
    accepts: bool,
) -> Rerun:
    """Return a run of `case` with no live call. With `accepts`, arguments may be new."""
    agent.require_whole_turns("The case of a conversation")
    get_settings = privacy.settings_for_step(case.first_state, agent.classes)
    options = CallOptions((), {}, guard, (), asks_models=False, accepts_new_arguments=accepts)
    return Rerun(agent, case, options, get_settings, ignored)


def replay(
    agent: Agent, privacy: Privacy, case: RecordedConversation, guard: bool, ignored: IgnoredPlaces
) -> Verdict:
    """Run the conversation until a turn differs, and return the verdict on it."""
    dummies = use_markers_as_dummies(case, agent.read_keys)
    rerun = rerun_of(agent, privacy, case, guard, ignored, accepts=False)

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
        place = _in_brief(verdict.differences[0])
        gap = Gap(GapKind.DIFFERS_AFTER_DUMMY, detail=place, inner=dummies[min(dummies)])
        verdict.differences, verdict.gap_records = [], [gap]
    return verdict


def _in_brief(difference: Difference) -> str:
    if difference.change is None:
        return difference.subject
    place = (
        f"{difference.function}() at {difference.subject}"
        if difference.function
        else difference.subject
    )
    old, new = (reprlib.repr(difference.change.get(side)) for side in ("old", "value"))
    return f"{place}, {old} → {new}"
