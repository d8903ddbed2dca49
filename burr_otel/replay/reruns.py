"""Runs a whole conversation again without saving it, and finds the first turn that differs.

An experiment does this for each of its conversations, and so does the case of a conversation. The
app has the id that it had then, since an agent may put that into a prompt or an idempotency key.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from burr_core import Application, State
from burr_core.lifecycle.internal import LifecycleAdapterSet
from burr_otel.export_rules import Settings
from burr_otel.history.gap_messages import describe_gap
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.unknown_values import UnknownValueUsed, shows_unknown_value
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallOptions
from burr_otel.replay.conversations import (
    ConversationOutcome,
    ConversationRunner,
    Stopped,
    TurnOutcome,
)
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import LazySettings, without_secrets
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.replay.starting_points import first_state
from burr_otel.replay.turn_checks import TurnChecker
from burr_otel.replay.turn_feeding import gap_in_inputs, missing_action
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import describe_error, settings_hiding_as_in_calls


def gap_before_running(agent: Agent, conversation: RecordedConversation) -> Gap | None:
    """Return why a conversation could not be run to its end, as far as that is known beforehand."""
    gaps = [gap_in_inputs(agent, turn) for turn in conversation.turns]
    return conversation.first_state.keys_gap or next(filter(None, gaps), None)


class Rerun:
    """One new run of a recorded conversation. Its attributes are filled in by `run`.

    Args:
        agent: The current code.
        conversation: The recording.
        options: What becomes of the calls that the record lacks.
        get_settings: Gives the rules of the app's hook.
        ignored: The places in the state whose differences do not count.

    Attributes:
        first_differing_turn: The number of the first turn that differs, if any does.
        differences: How that turn differs, without secrets.
        new_error: The text of an error that a turn raised, if the recorded turn raised none.
    """

    def __init__(
        self,
        agent: Agent,
        conversation: RecordedConversation,
        options: CallOptions,
        get_settings: LazySettings,
        ignored: IgnoredPlaces,
    ) -> None:
        self.runner = ConversationRunner(
            agent, options, conversation.calls, get_settings, is_dry_run=True
        )
        self.checker = TurnChecker(agent, conversation, self.runner.records, ignored, get_settings)
        self.outcome = ConversationOutcome()
        self.first_differing_turn: int | None = None
        self.differences: list[Difference] = []
        self.new_error: str | None = None
        self._agent = agent
        self._conversation = conversation
        self._get_settings = get_settings
        self._checks_every_turn = options.accepts_new_arguments
        self._last_checked: TurnOutcome | None = None

    @property
    def gaps(self) -> list[Gap]:
        """The reasons why something could not be compared."""
        records = self.runner.records
        return [*records.gaps, *records.unmatched_gaps, *records.values.gaps, *self.checker.gaps]

    @property
    def settings(self) -> Settings:
        """The rules of the app's hook, extended to hide the secrets of the last state."""
        return self.settings_for(self.outcome.state)

    def settings_for(self, state: State[Any]) -> Settings:
        """Return those rules, extended to hide the secrets of `state` and of the turn's inputs."""
        settings = self._get_settings()
        for values in (
            self.runner.records.turn.inputs.searchable_values(self._agent.classes),
            state,
        ):
            settings = settings_hiding_as_in_calls(settings, values)
        return settings

    def run(
        self,
        values: Mapping[str, Any],
        hooks: Iterable[Any] = (),
        after_turn: Callable[[TurnOutcome], None] = lambda outcome: None,
    ) -> None:
        """Run the conversation, with `values` in its first state.

        Args:
            values: New values for keys of the first state.
            hooks: More hooks for the app.
            after_turn: Is called after each turn has been checked, still under the guard.

        Raises:
            TraceError: The first state cannot be loaded, or does not take `values`.
        """
        if gap := gap_before_running(self._agent, self._conversation):
            self.outcome.stopped = Stopped(describe_gap(gap), gap, None)
            return
        if missing := missing_action(self._agent, self._conversation.turns):
            self.first_differing_turn, self.outcome.obstacle = missing
            self.differences = [Difference("route", f"the graph {missing[1].removesuffix('.')}")]
            return

        def check_turn(outcome: TurnOutcome) -> None:
            self._check_turn(outcome)
            after_turn(outcome)

        self.runner.records.is_comparing = True
        self.outcome = self.runner.run(
            lambda: self._build_app(values, hooks),
            values,
            self._conversation.turns,
            after_turn=check_turn,
            before_turns=lambda state: self.checker.begin(state.get_all(), values.keys()),
        )
        self._note_how_it_ended()
        settings = self.settings
        self.differences = [without_secrets(one, settings) for one in self.differences]

    def _build_app(self, values: Mapping[str, Any], hooks: Iterable[Any]) -> Application[Any]:
        agent, conversation = self._agent, self._conversation
        state, gaps = first_state(agent, conversation.first_state, conversation.first_sequence_id)
        for key, gap in gaps.items():
            if key in agent.read_keys and key not in values:
                raise UnknownValueUsed(gap)  # It is cheaper to stop now than after some turns.
        return Application(
            agent.graph,
            state,
            conversation.partition_key or None,
            conversation.app_id,
            agent.graph.actions[0].name,  # The first turn sets its own entrypoint.
            adapter_set=LifecycleAdapterSet(self.runner, *hooks),
            contract=agent.contract,
        )

    def _check_turn(self, outcome: TurnOutcome) -> None:
        if outcome.error is not None and shows_unknown_value(repr(outcome.error)):
            raise UnknownValueUsed(Gap(GapKind.OUTCOME_HAS_UNKNOWN_VALUE))
        if self.first_differing_turn is None or self._checks_every_turn:
            differences = self.checker.check(outcome)
            if differences:  # A later turn may drop a secret from the state.
                settings = self.settings_for(outcome.state)
                self._note_differences([without_secrets(one, settings) for one in differences])
        self._last_checked = outcome

    def _note_differences(self, differences: list[Difference]) -> None:
        if differences and self.first_differing_turn is None:
            self.first_differing_turn = self.runner.records.turn.number
            self.differences = differences
            self.runner.records.is_comparing = self._checks_every_turn

    def _note_how_it_ended(self) -> None:
        outcome, checked = self.outcome, self._last_checked
        if outcome.stopped is not None:
            self._note_differences(self.runner.records.differences)
        elif outcome.obstacle is not None:
            self._note_differences([Difference("route", outcome.obstacle.removesuffix("."))])
        elif outcome.error is not None:
            if checked and checked.error is outcome.error and checked.turn.error is not None:
                return
            self.new_error = describe_error(self.settings, outcome.error)
            self._note_differences([Difference("error", f"now fails with {self.new_error}")])
