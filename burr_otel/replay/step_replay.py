"""Replays one recorded step for `replay` or for a case, allowing for the changes that are meant.

Those are the changes that the agent's `renamed`, `fill_defaults` and `migrate` describe, and the
places that the user ignores. `step_checks.py` runs the action and compares everything else.
"""

from __future__ import annotations

from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import UnknownValueUsed
from burr_otel.replay.agent import Agent
from burr_otel.replay.guard import Guard
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.step_checks import check_step
from burr_otel.replay.step_runner import ActionOutcome
from burr_otel.replay.upgrades import upgraded_recording
from burr_otel.replay.verdicts import Difference, Verdict
from burr_otel.shown_values import describe_error


def replay_step(
    agent: Agent,
    guard: Guard,
    recording: Recording,
    get_settings: LazySettings,
    verdict: Verdict,
    ignored: IgnoredPlaces,
    is_case: bool = False,
) -> BaseException | None:
    """Replay a step, add the findings to `verdict`, and return the action's error.

    The other arguments are those of `check_step`.
    """
    upgraded = _upgrade(agent, guard, recording, get_settings, verdict)
    if upgraded is None:
        return None

    def allow_for_changes(outcome: ActionOutcome) -> None:
        # Today's action may write exactly what it wrote then, and leave the rest to `migrate`.
        for key, current in outcome.written.items():
            recorded = recording.after.values.get(key)
            is_upgraded = recorded is not upgraded.after.values.get(key)
            if recorded and is_upgraded and current == recorded.as_shown_now(agent.classes):
                upgraded.after.values[key] = recorded
        ignored.align(upgraded, outcome, agent.classes)

    return check_step(agent, guard, upgraded, get_settings, verdict, is_case, allow_for_changes)


def _upgrade(
    agent: Agent, guard: Guard, recording: Recording, get_settings: LazySettings, verdict: Verdict
) -> Recording | None:
    """Return the upgraded recording. If there is none, add the reason to `verdict`."""
    with guard.step() as stops:
        try:
            upgraded = upgraded_recording(agent, recording)
        except UnknownValueUsed as unknown:
            upgraded = None
            verdict.gap_records.append(unknown.gap)
        except Exception as error:
            if stops:
                raise
            upgraded = None
            state = recording.before.searchable_values(agent.classes)
            subject = f"migrate fails with {describe_error(get_settings(), error, state)}"
            pattern = f"migrate fails {type(error).__name__}"
            verdict.differences.append(Difference("error", subject, pattern=pattern))
    if stops:
        verdict.gap_records.append(agent.gap_for_stop(stops[0], get_settings()))
        return None
    return upgraded
