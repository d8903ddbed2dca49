"""Runs one conversation of an experiment. A job and its result can be pickled."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from burr_core.state import is_reserved
from burr_otel.export_rules import combined_rules
from burr_otel.history.gap_messages import describe_for_replay, describe_gaps
from burr_otel.history.gaps import GapKind
from burr_otel.history.recorded_values import RecordedValues
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.call_options import CallLimit, CallOptions
from burr_otel.replay.conversation_calls import AnsweredCall
from burr_otel.replay.experiments.new_spans import NewSpans, Original
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.recorded_turns import RecordedConversation
from burr_otel.replay.reruns import Rerun
from burr_otel.replay.upgrades import as_stored
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import settings_hiding_as_in_calls


class SharedOptions(NamedTuple):
    """The options that hold for every job of an experiment."""

    experiment_id: str
    live: list[str]
    answers: dict[str, Any]
    guard: bool
    limit: CallLimit
    ignored: IgnoredPlaces
    values: dict[str, Any]
    has_store: bool
    known_calls: list[dict[str, Any]]
    """One record for each function and host that `live` and `answers` may name."""

    def for_calls(self) -> CallOptions:
        """Return the options for external calls, or raise `TraceError` if a name is unknown."""
        return CallOptions(self.live, self.answers, self.guard, self.known_calls, limit=self.limit)


class Job(NamedTuple):
    """One conversation to run again."""

    conversation: RecordedConversation
    original: Original
    annotations: list[Mapping[str, str]]
    """The annotations of the app's checkpoints, which have the rules of its hook."""
    secrets: list[str]
    """The secrets that the checkpoints hold only as copies."""


@dataclass
class JobResult:
    """What came of a job. Its texts obey the rules of the app's hook, as far as they are known."""

    stopped: str | None = None
    was_stopped_by_guard: bool = False
    new_error: str | None = None
    first_differing_turn: int | None = None
    difference: Difference | None = None
    gaps: list[str] = field(default_factory=list)
    """The reasons why something could not be compared."""
    state: RecordedValues = field(default_factory=lambda: RecordedValues({}))
    """The last state, as a checkpoint would have it, with nothing hidden."""
    spans: dict[str, Any] = field(default_factory=lambda: {"resourceSpans": []})
    answered_calls: list[AnsweredCall] = field(default_factory=list)
    live_calls: int = 0


def run_job(agent: Agent, shared: SharedOptions, job: Job) -> JobResult:
    """Run the job's conversation again in this process."""
    conversation = job.conversation
    rules, _ = combined_rules(agent.hooks, job.annotations)
    last_state = conversation.turns[-1].state.searchable_values(agent.classes)
    settings = settings_hiding_as_in_calls(rules, last_state, job.secrets)
    rerun = Rerun(agent, conversation, shared.for_calls(), lambda: settings, shared.ignored)
    spans = NewSpans(job.original, rules)
    calls = rerun.runner.calls
    calls.tracer = spans.tracer
    try:
        with spans.silencing_other_tracers():
            rerun.run(shared.values, [spans.hook])
    except TraceError as error:  # No action has run.
        return JobResult(stopped=str(error))

    state = rerun.outcome.state.get_all()
    stop_gap = rerun.outcome.stopped.gap if rerun.outcome.stopped else None
    return JobResult(
        stopped=_reason_for_stopping(rerun, shared.has_store),
        was_stopped_by_guard=bool(stop_gap and stop_gap.kind is GapKind.SIDE_EFFECT_STOPPED),
        new_error=rerun.new_error,
        first_differing_turn=rerun.first_differing_turn,
        difference=next(iter(rerun.differences), None),
        gaps=describe_gaps(rerun.gaps),
        state=RecordedValues(
            {key: as_stored(key, state[key]) for key in state if not is_reserved(key)}
        ),
        spans=spans.as_otlp(shared.experiment_id),
        answered_calls=calls.answered_calls,
        live_calls=calls.live_model_calls,
    )


def _reason_for_stopping(rerun: Rerun, has_store: bool) -> str | None:
    stopped, obstacle = rerun.outcome.stopped, rerun.outcome.obstacle
    turn_number = rerun.runner.records.turn.number
    if obstacle is not None:
        return f"Turn {turn_number} no longer fits. The conversation {obstacle}"
    if stopped is None:
        return None
    if not turn_number and stopped.gap is not None:
        reason = describe_for_replay(stopped.gap, has_store)
        return f"It cannot be started. {reason} Or give that key a value with --set."
    place = f", in {stopped.step}" if stopped.step else ""
    # A file may be named after a secret.
    return rerun.settings.redactor.scrub(
        f"It stopped in turn {turn_number}{place}. {stopped.reason}"
    )
