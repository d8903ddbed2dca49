"""Compares each turn of a conversation that is run again with the recorded turn.

The error, the external calls and the pause are always compared. An experiment also compares the
whole state. A case compares the assistant's replies, and only the keys that it was told to check.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from burr_core.errors import StepLimitError
from burr_core.state import is_reserved
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_values import RecordedValue, RecordedValues
from burr_otel.history.unknown_values import UnknownValueUsed, shows_unknown_value
from burr_otel.replay.agent import Agent
from burr_otel.replay.conversations import TurnOutcome
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.key_checks import KeyComparison
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_turns import Pause, RecordedConversation, RecordedTurn
from burr_otel.replay.replies import find_chat, list_at, new_replies
from burr_otel.replay.step_checks import error_difference, unredacted_text
from burr_otel.replay.turn_records import TurnRecords
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import Shown, describe_error, shown


class TurnChecker:
    """Checks the turns of one conversation, in order. Call it under the guard.

    Args:
        agent: The current code.
        conversation: The recording.
        records: Has matched the calls of the turn that has just ended.
        ignored: The places in the state whose differences do not count.
        get_settings: Gives the rules by which secrets are removed from an error's text.

    Attributes:
        gaps: The reasons why something could not be compared.
        chat_pointer: Where the current code keeps its messages, if replies are compared.
        replies: The replies of the turn that was checked last.
    """

    def __init__(
        self,
        agent: Agent,
        conversation: RecordedConversation,
        records: TurnRecords,
        ignored: IgnoredPlaces,
        get_settings: LazySettings,
    ) -> None:
        self.gaps: list[Gap] = []
        self.chat_pointer = conversation.chat_pointer
        self.replies: list[str] = []
        self._agent = agent
        self._conversation = conversation
        self._records = records
        self._ignored = ignored
        self._get_settings = get_settings
        self._previous_state: dict[str, Any] = {}
        self._set_values: dict[str, Shown] = {}

    def begin(self, first_state: dict[str, Any], set_keys: Collection[str]) -> None:
        """Note the state before the first turn, in which the user has set `set_keys`."""
        self._set_values = _as_shown({key: first_state[key] for key in set_keys})
        if self.chat_pointer is not None:
            self._previous_state = _plain(_as_shown(first_state))

    def check(self, outcome: TurnOutcome) -> list[Difference]:
        """Return how a turn differs. The secrets in the differences are not yet redacted."""
        turn, live_state = outcome.turn, outcome.state.get_all()
        state = _as_shown(live_state)
        found = [*self._compare_errors(outcome), *self._records.differences]
        if not found:  # Any of those would explain a missing call.
            found += self._records.missing_calls()
        found += self._compare_pauses(turn.pause, outcome.pause)
        if self.chat_pointer is not None:
            found += self._compare_replies(turn, _plain(state))
        found += self._compare_states(turn, state, live_state)
        self.gaps += filter(None, [turn.calls_gap])
        if shows_unknown_value(found):
            raise UnknownValueUsed(Gap(GapKind.OUTCOME_HAS_UNKNOWN_VALUE))
        return found

    def _compare_errors(self, outcome: TurnOutcome) -> Iterator[Difference]:
        turn, error = outcome.turn, outcome.error
        if turn.error is None and error is None:
            return
        if turn.ended_by == "max_steps" and isinstance(error, StepLimitError):
            return  # The message names an inner action.
        current_text = None
        if error is not None:
            if turn.error is not None:
                is_match = self._records.values.errors_match(turn.error, unredacted_text(error))
                if is_match is None and self._conversation.checked_keys is None:
                    self.gaps.append(Gap(GapKind.ERROR_MESSAGE_PARTIAL))
                if is_match is not False:
                    return
            current_text = describe_error(self._get_settings(), error, outcome.state.get_all())
        yield error_difference(turn.error, error, current_text)

    def _compare_pauses(
        self, recorded: Pause | None, current: Pause | None
    ) -> Iterator[Difference]:
        if recorded is None or current is None:  # A failed turn has no pause.
            return
        recorded = recorded._replace(action=self._agent.current_name(recorded.action))
        if recorded == current:
            return
        subject = f"{_pause_in_words(current, 'pauses', 'ends')}, where it "
        subject += _pause_in_words(recorded, "paused", "ended")
        yield Difference("route", subject)

    def _compare_replies(self, turn: RecordedTurn, state: dict[str, Any]) -> Iterator[Difference]:
        if list_at(state, self.chat_pointer) is None:  # The key may have been renamed.
            inputs = (value.plain for value in turn.inputs.values.values())
            self.chat_pointer = find_chat([state], inputs) or self.chat_pointer
        self.replies = new_replies(self._previous_state, state, self.chat_pointer)
        self._previous_state = state
        if turn.replies_gap is not None:
            self.gaps.append(turn.replies_gap)
            return
        values = self._records.values
        for change in values.differences({"replies": turn.replies}, {"replies": self.replies}):
            yield Difference("reply", change["path"], change)

    def _compare_states(
        self, turn: RecordedTurn, state: dict[str, Shown], live_state: dict[str, Any]
    ) -> Iterator[Difference]:
        expected, keys = self.expected_state(turn)
        if keys is None:
            self.gaps += filter(None, [turn.state.keys_gap])
            keys = list(expected if turn.state.keys_gap else {**expected, **state})
        classes = self._agent.classes
        comparison = KeyComparison(classes, self._records.values, live_state, self.gaps)
        for key in keys:
            value, current = expected.get(key), state.get(key)
            if key in self._set_values and current == self._set_values[key]:
                continue  # The user has asked for this difference.
            recorded = turn.state.values.get(key)
            # Today's code may write exactly what it wrote then, and leave the rest to `migrate`.
            if recorded and recorded is not value and current == recorded.as_shown_now(classes):
                continue
            if pair := self._ignored.align_key(key, value, current, classes):
                yield from comparison.compare("state", key, *pair)

    def expected_state(
        self, turn: RecordedTurn
    ) -> tuple[dict[str, RecordedValue], list[str] | None]:
        """Return the upgraded state after `turn`, and today's names of the checked keys."""
        keys = self._conversation.checked_keys
        if keys is None:
            return upgraded_state(self._agent, turn.state).values, None
        if not keys:
            return {}, []
        # `migrate` expects a whole state, so the first one supplies the keys that a case lacks.
        first_state = self._conversation.first_state.values
        others = {key: value for key, value in first_state.items() if key not in keys}
        whole = others | turn.state.values
        upgraded = upgraded_state(self._agent, RecordedValues(whole)).values
        current_keys = [key for key in keys if key in upgraded or key not in whole]
        if len(current_keys) < len(keys):  # The upgrade has renamed a key.
            known_keys = {*whole, *self._agent.upgrade.defaults}
            current_keys += [key for key in upgraded if key not in known_keys]
        return upgraded, current_keys


def _as_shown(state: dict[str, Any]) -> dict[str, Shown]:
    return {key: shown(value, key) for key, value in state.items() if not is_reserved(key)}


def _plain(state: dict[str, Shown]) -> dict[str, Any]:
    return {key: value.plain for key, value in state.items()}


def _pause_in_words(pause: Pause, pauses: str, ends: str) -> str:
    return ends if pause.kind == "end" else f"{pauses} {pause}"
