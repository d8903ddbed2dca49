"""Reads one recorded conversation for an experiment, and compares its new run with it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from burr_otel import names
from burr_otel.export_rules import Settings
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_for_replay
from burr_otel.history.history import History
from burr_otel.history.model_calls import Spending
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.history.step_states import StateReader
from burr_otel.history.unknown_values import CannotRebuildError
from burr_otel.reading import Spans
from burr_otel.reading.spans import SpanKey
from burr_otel.replay.agent import Agent
from burr_otel.replay.experiments.jobs import Job, JobResult
from burr_otel.replay.experiments.new_spans import Original, new_app_id
from burr_otel.replay.experiments.results import ConversationResult, Score
from burr_otel.replay.experiments.scored_runs import Conversation, RunOfConversation
from burr_otel.replay.experiments.scoring import Scorers
from burr_otel.replay.guard import Guard
from burr_otel.replay.isolation import isolated
from burr_otel.replay.privacy import Privacy, without_secrets
from burr_otel.replay.reruns import gap_before_running
from burr_otel.replay.turn_feeding import missing_action
from burr_otel.replay.turn_reader import TurnReader
from burr_otel.replay.upgrades import upgraded_state
from burr_otel.shown_values import settings_hiding_as_in_calls

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


class Trial:
    """One conversation of an experiment, as the process that runs the scorers sees it.

    It reads the recording into a `Job`, which another process may run, and makes a result of what
    that process sends back.

    Attributes:
        app: The recorded app.
        job: What to run, or None if the conversation cannot be run.
        result: The result, which `finish` completes if there is a job.
        privacy: The rules for hiding the app's values.
        first_spans: The first span of the recording, and later that of the new run too.
        missing_action: The reason why there is no job, if it is that the graph lacks an action.
        uncounted_calls: How many live model calls the spans lack, so that their tokens are unknown.
    """

    def __init__(self, agent: Agent, app: App, store: Store | None) -> None:
        self.job: Job | None = None
        self.result = ConversationResult(app.app_id, app.partition_key, "stopped", len(app.turns))
        self.privacy = Privacy(agent.hooks, app, store)
        self.first_spans: list[SpanKey] = [app.steps[0].span.key]
        self.missing_action: str | None = None
        self.uncounted_calls = 0
        self._agent = agent
        self.app = app
        states = StateReader(store)
        try:
            self._reader = TurnReader(app, states, agent.classes)
            self._conversation = self._reader.conversation()
            gap = gap_before_running(agent, self._conversation)
        except CannotRebuildError as lost:
            gap = lost.gap
        if gap is not None:
            reason = describe_for_replay(gap, has_store=store is not None)
            self.result.reason = f"It cannot be started. {reason}"
            return
        self.result.turns = self._conversation.turns[-1].number
        if missing := missing_action(agent, self._conversation.turns):
            self.result.reason = self.missing_action = f"The graph {missing[1]}"
            return
        self.job = Job(
            self._conversation, _original(app), self.privacy.annotations, list(states.secrets)
        )

    @property
    def lacks_model_calls(self) -> bool:
        """Whether the app's hook did not record model calls."""
        return self.app.head[names.RECORD_CALLS] in (None, "none")

    @functools.cached_property
    def _recording(self) -> RunOfConversation:
        run = RunOfConversation(self.app, self._reader.steps, self._upgraded_last_state)
        run.is_redacted_alike = self.privacy.are_rules_known
        return run

    def _upgraded_last_state(self) -> RecordedValues:
        state = self._conversation.turns[-1].state
        if not self._agent.upgrades_states:
            return state
        with isolated(), Guard(self._agent.packages) as guard, guard.step():
            return upgraded_state(self._agent, state)
        raise PermissionError("The guard stopped a side effect of migrate.")

    def score_recording(self, scorers: Scorers) -> dict[str, float | None]:
        """Return the scores of the recorded conversation."""
        return self._score(scorers, self._recording)

    def _score(self, scorers: Scorers, run: RunOfConversation) -> dict[str, float | None]:
        app, classes = self.app, self._agent.classes

        def get_settings() -> Settings:
            state = self._conversation.turns[-1].state.searchable_values(classes)
            return settings_hiding_as_in_calls(self.privacy.settings_for_any_values, state)

        make_conversation = functools.partial(
            Conversation, app.app_id, app.partition_key, run, classes
        )
        return scorers.score(make_conversation, get_settings, is_recording=run is self._recording)

    def finish(self, done: JobResult, experiment_id: str, scorers: Scorers) -> None:
        """Complete `result` with what came of the job, and score the new run."""
        result = self.result
        result.first_differing_turn, result.difference = done.first_differing_turn, done.difference
        result.reason = done.stopped or done.new_error
        result.live_calls = done.live_calls
        if not self.privacy.are_rules_known:
            self._hide_new_values(done)
        new_run = self._read_new_run(done, experiment_id)
        if done.stopped is not None:
            return
        result.outcome = "changed" if done.difference else "same"
        if done.new_error is not None:
            result.outcome = "failed"
        result.before = self._recording.totals
        if new_run is not None:
            result.after = new_run.totals
            for name, after in self._score(scorers, new_run).items():
                result.scores[name] = Score(result.scores[name].before, after)

    def _hide_new_values(self, done: JobResult) -> None:
        """Take out of the result the values that only the app's own hook could judge."""
        result = self.result
        if done.new_error is not None:
            result.reason = done.new_error.partition(": ")[0]
        if done.was_stopped_by_guard:  # The name of a file or a host may hold a value.
            result.reason = "The guard stopped a side effect. To let it happen, pass --no-guard."
        if done.difference is not None and done.difference.kind == "error":
            result.difference = done.difference._replace(
                subject=done.difference.subject.partition(": ")[0]
            )
        elif done.difference is not None:
            result.difference = without_secrets(
                done.difference, self.privacy.settings_for_any_values
            )

    def _read_new_run(self, done: JobResult, experiment_id: str) -> RunOfConversation | None:
        """Return the new run from its spans, or None if it took no step. Note what it spent."""
        spans = Spans()
        spans.add(done.spans)
        key = self.app.partition_key, new_app_id(self.app.app_id, experiment_id)
        history = History(spans)
        app = history.apps.get(key)
        if app is None or not app.steps:
            return None
        self.first_spans.append(app.steps[0].span.key)
        own_calls = (
            call for one in history.apps.values() for step in one.steps for call in step.own_calls
        )
        live_calls = [call for call in own_calls if not call.is_replayed]
        self.result.live_spending = Spending.of(live_calls)
        self.uncounted_calls = max(done.live_calls - len(live_calls), 0)
        run = RunOfConversation(app, app.steps, lambda: done.state)
        answered_calls = (
            call._replace(app_id=new_app_id(call.app_id, experiment_id))
            for call in done.answered_calls
        )
        run.take_over_inner_calls(self._recording, self._conversation, answered_calls)
        if self.lacks_model_calls and not self._recording.totals.spending.tokens:
            run.leave_out_model_calls()
        return run


def _original(app: App) -> Original:
    turn = app.last_turn
    service = turn[names.SERVICE] or "unknown_service"
    record_calls = app.head[names.RECORD_CALLS] or "none"
    return Original(
        app.app_id, app.partition_key, app.root, turn[names.WORKFLOW], service, record_calls
    )
