"""Implements `replay`, which checks recorded steps against the user's current code.

Each step is checked by itself, from the recorded state before it, so a change in one step does not
spread to the next. The routing of every step is checked, and the actions that the user names are
run again.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from burr_otel.analysis import App, Found, History, Turn, search
from burr_otel.history.apps import Step
from burr_otel.history.gap_messages import describe_for_replay
from burr_otel.history.recordings import (
    Recording,
    inputs_of_turn,
    is_where_a_fork_stopped,
    recording_of,
)
from burr_otel.history.step_states import StateReader, StepStates
from burr_otel.history.unknown_values import CannotRebuildError, UnknownValueUsed
from burr_otel.reading import TraceError
from burr_otel.replay.agent import Agent
from burr_otel.replay.app_selection import select_apps
from burr_otel.replay.clock import clock_set_to
from burr_otel.replay.guard import Guard, unguarded
from burr_otel.replay.ignored_places import IgnoredPlaces
from burr_otel.replay.isolation import isolated
from burr_otel.replay.privacy import UNKNOWN_RULES_WARNING, LazySettings, Privacy
from burr_otel.replay.route_checks import RouteChecker
from burr_otel.replay.step_replay import replay_step
from burr_otel.replay.verdicts import Difference, Verdict

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store

_EVERY_ACTION = "*"


@dataclass(repr=False)
class Review:
    """The findings of a replay."""

    steps: list[Verdict] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """Why the apps may have more steps than these, such as spans that were lost."""
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.counts.items())
        return f"<Review: {counts}>"

    @property
    def counts(self) -> dict[str, int]:
        """The number of steps that are `same`, `changed` and `skipped`."""
        counts = Counter(step.verdict for step in self.steps)
        return {verdict: counts[verdict] for verdict in ("same", "changed", "skipped")}

    @property
    def changed(self) -> list[Verdict]:
        """The steps in which the current code differs from the recording."""
        return [step for step in self.steps if step.verdict == "changed"]

    @property
    def skipped(self) -> list[Verdict]:
        """The steps that show no difference, but could not be checked in full."""
        return [step for step in self.steps if step.verdict == "skipped"]


def replay(
    agent: Any,
    apps: History | Found | App | Iterable[App],
    run: str | Iterable[str] = (),
    *,
    store: Store | None = None,
    progress: Callable[[int, int], None] | None = None,
    guard: bool = True,
    ignore: str | Iterable[str] = (),
) -> Review:
    """Check the routing of every step of these apps, and run the named actions again.

    Meanwhile no external function is called anywhere in this process, and the guard stops other
    side effects. A step whose side effect is stopped counts as skipped.

    Args:
        agent: A graph, an unbuilt builder, a function that returns either, or its `module:name`.
        apps: The recorded apps. In a history or a search result, the children of a map are checked
            only as part of their map.
        run: The actions to run again, each as its name or as `@tag:<name>`. `*` is every action.
        store: A SQLite or PostgreSQL persister to take the states from. It is only read.
        progress: Is called after each app, with the number of apps done and the total.
        guard: If False, side effects outside external functions really happen.
        ignore: Keys or JSON pointers in the state and the result, whose differences do not count.
            A `*` in a pointer stands for any one key or index.

    Raises:
        TraceError: The agent cannot be loaded, lacks an action in `run`, or fits none of the apps.
    """
    review = Review()
    ignored = IgnoredPlaces(ignore)
    selectors = [run] if isinstance(run, str) else list(run)
    with isolated():
        loaded_agent = Agent(agent)
        candidates = search(apps) if isinstance(apps, History) else apps
        actions_to_run = _select_actions(loaded_agent, selectors, candidates)
        selected_apps = select_apps(loaded_agent, candidates, review.gaps, review.warnings)
        states = StateReader(
            store, loaded_agent.host.types_kept_on_resume, reading_context=unguarded
        )
        with Guard(loaded_agent.packages, guard) as active_guard:
            checker = _AppChecker(loaded_agent, active_guard, actions_to_run, states, ignored)
            for done_count, app in enumerate(selected_apps, 1):
                review.steps += sorted(checker.check(app), key=lambda step: step.sequence_id)
                if progress is not None:
                    progress(done_count, len(selected_apps))
    if checker.has_hidden_extra_values:
        review.warnings.append(UNKNOWN_RULES_WARNING)
    if states.rows_sought and not states.rows_found:
        review.warnings.append("The database has none of these steps, so the spans were used.")
    if _EVERY_ACTION not in selectors:
        recorded_actions = {loaded_agent.current_name(step.action) for step in review.steps}
        for name in sorted(actions_to_run - recorded_actions):
            review.warnings.append(f"None of these apps ran {name!r}.")
    return review


def _select_actions(
    agent: Agent, selectors: list[str], apps: Found | App | Iterable[App]
) -> set[str]:
    """Return the names of the actions that `selectors` give by name or by tag."""
    summaries = apps.summaries if isinstance(apps, Found) else []
    action_names: set[str] = set()
    for selector in selectors:
        if selector == _EVERY_ACTION:
            action_names |= agent.actions.keys()
            continue
        selector = agent.current_name(selector)
        if selector.startswith("@tag:"):
            tagged = agent.graph.get_actions_by_tag(selector.removeprefix("@tag:"))
            action_names |= {action.name for action in tagged}
            continue
        if selector not in agent.actions and any(
            summary.spawned_by and selector in summary.actions for summary in summaries
        ):
            raise TraceError(
                f"{selector!r} is the action of a map's children, or of an app that runs within a "
                "step. To run it, name the action that starts them."
            )
        agent.require_action(selector)
        action_names.add(selector)
    return action_names


class _AppChecker:
    """Checks the steps of one app after another."""

    def __init__(
        self,
        agent: Agent,
        guard: Guard,
        actions_to_run: set[str],
        states: StateReader,
        ignored: IgnoredPlaces,
    ) -> None:
        self.has_hidden_extra_values = False
        """Whether a difference was shown without values, because an app's rules are not known."""
        self._agent = agent
        self._guard = guard
        self._actions_to_run = actions_to_run
        self._states = states
        self._ignored = ignored
        self._routes = RouteChecker(agent)

    def check(self, app: App) -> Iterator[Verdict]:
        """Yield the verdict on each step of `app`, not always in step order."""
        turns = {step: turn for turn in app.turns for step in turn.steps}
        # If several steps continue from the same one, the earliest of them counts.
        next_steps = {step.previous: step for step in reversed(app.steps) if not step.gap_before}
        privacy = Privacy(self._agent.hooks, app, self._states.store)
        has_store = self._states.store is not None
        self._routes.reproduced_errors.clear()
        for step_states in self._states.around_steps(app, will_run=self._will_run):
            step = step_states.step
            turn = turns[step]
            if is_where_a_fork_stopped(step, turn):
                continue
            get_settings = privacy.settings_for_step(
                step_states.before,
                self._agent.classes,
                step_states.has_more_than_spans,
                self._states.secrets,
            )
            verdict = Verdict(app.app_id, app.partition_key, step.sequence_id, step.action)

            way_in = functools.partial(self._routes.check_way_in, step_states)
            self._check_route(way_in, step, step.span.start, get_settings, verdict)
            if self._will_run(step):
                self._run_again(step_states, turn, get_settings, verdict)
            if step is turn.steps[-1]:
                next_step = next_steps.get(step)
                way_out = functools.partial(
                    self._routes.check_way_out, step_states, turn, next_step
                )
                self._check_route(way_out, step, step.span.end, get_settings, verdict)

            verdict.differences.sort(key=lambda difference: difference.kind != "route")
            reasons = (describe_for_replay(gap, has_store) for gap in verdict.gap_records)
            verdict.reasons = list(dict.fromkeys(reasons))
            if (
                verdict.differences
                and step_states.has_more_than_spans
                and not privacy.are_rules_known
            ):
                self.has_hidden_extra_values = True
            yield verdict

    def _will_run(self, step: Step) -> bool:
        return self._agent.current_name(step.action) in self._actions_to_run

    def _check_route(
        self,
        check: Callable[[LazySettings], Difference | None],
        step: Step,
        nanoseconds: int,
        get_settings: LazySettings,
        verdict: Verdict,
    ) -> None:
        """Check one routing decision at its recorded time. The user's conditions are guarded."""
        difference = gap = None
        with self._guard.step() as stops, clock_set_to(nanoseconds / 1e9, step.utc_offset):
            try:
                difference = check(get_settings)
            except UnknownValueUsed as unknown:
                gap = unknown.gap
        if stops:
            gap = self._agent.gap_for_stop(stops[0], get_settings())
        if gap is not None:
            verdict.gap_records.append(gap)
        elif difference is not None and difference not in verdict.differences:
            verdict.differences.append(difference)

    def _run_again(
        self, step_states: StepStates, turn: Turn, get_settings: LazySettings, verdict: Verdict
    ) -> None:
        try:
            recording = recording_of(step_states, self._states, self._agent.classes)
        except CannotRebuildError as inexact:
            verdict.gap_records.append(inexact.gap)
            return
        self._add_new_inputs(recording, turn)
        error = replay_step(
            self._agent, self._guard, recording, get_settings, verdict, self._ignored
        )
        has_error_changed = any(difference.kind == "error" for difference in verdict.differences)
        if error is not None and not has_error_changed:
            self._routes.reproduced_errors[step_states.step] = error

    def _add_new_inputs(self, recording: Recording, turn: Turn) -> None:
        """Add the inputs that the turn's caller passed, and that the action has begun to take."""
        inputs = recording.inputs.values
        action = self._agent.current_name(recording.action)
        missing_names = self._agent.input_names(action) - inputs.keys()
        # The host itself supplies an input with `__` in its name, such as `__context`.
        new_names = {name for name in missing_names if "__" not in name}
        if new_names:
            passed = inputs_of_turn(turn).values
            inputs.update({name: passed[name] for name in new_names & passed.keys()})
