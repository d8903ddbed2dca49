"""Runs the current code of one recorded step's action, and collects what the action does.

The action gets the recorded state and inputs, and its external calls get their recorded answers.
The clock starts at the time at which the step was recorded.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field
from typing import Any

from burr_core.state import is_reserved
from burr_core.state.copies import own_copy
from burr_core.visibility.external import ExternalCallRefused
from burr_otel.history.action_arguments import action_arguments, copies_for_user
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.live_values import ClassLookup
from burr_otel.history.recordings import Recording
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.replay.agent import Agent
from burr_otel.replay.branches import tracking_branches
from burr_otel.replay.call_order import CallOrder
from burr_otel.replay.clock import clock_set_to
from burr_otel.replay.guard.stops import guarding_session
from burr_otel.replay.matchers import ValueMatcher
from burr_otel.replay.privacy import LazySettings
from burr_otel.replay.recorded_answers import NoRecordedAnswer, RecordedAnswers
from burr_otel.replay.start_order import StartOrder
from burr_otel.shown_values import Shown, describe_error, shown


@dataclass
class ActionOutcome:
    """What an action did when it was run again."""

    answers: RecordedAnswers
    """The stub that answered the action's external calls, and knows how they differed."""
    values: ValueMatcher
    """Compares the outcome, and knows the new ids that the calls have paired."""
    result: Any = None
    error: BaseException | None = None
    error_text: str | None = None
    """The error as a span would show it, without secrets."""
    live_state: dict[str, Any] = field(default_factory=dict)
    """The whole state after the action."""
    written: dict[str, Shown | None] = field(default_factory=dict)
    """The keys that the action may have changed, as spans show them. A removed key has None."""
    appended: dict[str, list[Any]] = field(default_factory=dict)
    """The new items of each list that both the action and the recorded step only appended to.

    These keys are not in `written`, because a long list is slow to show.
    """

    def show_whole_list(self, key: str) -> None:
        """Move a key from `appended` to `written`, if it is there."""
        if self.appended.pop(key, None):
            self.written[key] = shown(self.live_state[key], key)


def run_action(
    agent: Agent,
    recording: Recording,
    get_settings: LazySettings,
    accepts_new_arguments: bool = False,
) -> ActionOutcome:
    """Run the action of a recorded step. An error of the action becomes part of the outcome.

    Args:
        agent: The current code.
        recording: The step to run again.
        get_settings: Gives the rules by which secrets are removed from an error's text.
        accepts_new_arguments: Whether an external call with other arguments gets an answer too.

    Raises:
        CannotRebuildError: The action needs a value or an answer that is not known exactly.
    """
    start_order = StartOrder()
    # Without the guard, a second run would repeat the action's side effects.
    is_guarded = guarding_session() is not None

    def can_run_again() -> bool:
        return is_guarded and start_order.can_be_learned

    while True:
        with tracking_branches() as branches, start_order.applied():
            order = CallOrder(recording.calls, branches, can_run_again)
            outcome = _run_once(agent, recording, get_settings, order, accepts_new_arguments)
        if not (order.was_not_repeated and can_run_again()):
            break
        start_order.learn(order.first_call_of)
    if outcome.answers.gaps and not outcome.answers.differences:
        raise CannotRebuildError(outcome.answers.gaps[0])
    return outcome


def _run_once(
    agent: Agent,
    recording: Recording,
    get_settings: LazySettings,
    order: CallOrder,
    accepts_new_arguments: bool,
) -> ActionOutcome:
    action = agent.actions[recording.action]
    arguments = action_arguments(recording, [*action.reads, *action.writes], agent.classes)
    given_state = copies_for_user(arguments.state, recording.before, agent.classes)
    inputs = own_copy(arguments.inputs, stored=True)
    app = agent.build_one_step_app(recording, given_state)
    given_values = [*recording.before.values.values(), *recording.inputs.values.values()]
    period = recording.period
    try:
        with clock_set_to(period.start if period else None, period.utc_offset if period else None):
            values = ValueMatcher(lambda: [one.plain for one in given_values], recording.period)
            answers = RecordedAnswers(
                recording, agent.classes, values, order, get_settings, accepts_new_arguments
            )
            outcome = ActionOutcome(answers, values)
            with answers.answering(), values.timing():
                outcome.result, outcome.live_state = agent.step(app, recording.action, inputs)
    except ExternalCallRefused as error:
        answers.gaps.append(Gap(GapKind.CALL_REFUSED, detail=str(error)))
    except (Exception, SystemExit) as error:
        state_values = recording.before.searchable_values(agent.classes)
        outcome.error = error
        outcome.error_text = describe_error(get_settings(), error, state_values, inputs)
    except NoRecordedAnswer:
        pass  # The difference is in `answers`.
    except UnknownValueUsed as unknown:
        answers.gaps.append(unknown.gap)
    except BaseException:
        # One of the two errors above may arrive wrapped, as in an exception group.
        if not (answers.differences or answers.gaps):
            raise
    else:
        _note_changes(outcome, recording, arguments.state, given_state, agent.classes)
    return outcome


def _note_changes(
    outcome: ActionOutcome,
    recording: Recording,
    originals: dict[str, Any],
    copies: dict[str, Any],
    classes: ClassLookup,
) -> None:
    """Add to `outcome` the keys that its action removed, set, appended to, or edited in place.

    Args:
        outcome: The outcome, with the state that the action returned.
        recording: The step that was run.
        originals: The recorded state, which the action never saw.
        copies: The copy of that state which the action got.
        classes: How to find the user's classes.
    """
    before, after = recording.before.values, recording.after.values
    for key in {**copies, **outcome.live_state}:
        if is_reserved(key):
            continue
        if key not in outcome.live_state:
            outcome.written[key] = None
            continue
        value = outcome.live_state[key]
        growing = before[key].growing_list(classes) if type(copies.get(key)) is list else None
        appended = growing.copy.items_appended(value) if growing else None
        if appended and key in after and after[key].items_added_since(before[key]):
            outcome.appended[key] = appended
        elif appended == []:
            continue
        elif key not in copies or value is not copies[key] or _may_differ(originals[key], value):
            outcome.written[key] = shown(value, key)


def _may_differ(original: Any, copy: Any) -> bool:
    if original is copy:
        return False
    with contextlib.suppress(Exception):  # Comparing arrays gives an array with no truth value.
        return bool(original != copy)
    return True
