"""`replay`, which checks each recorded step by itself, from the recorded state before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from burr_otel.analysis import App, Found, History, Summary, Turn, search
from burr_otel.history.gap_messages import describe_for_replay
from burr_otel.history.recordings import inputs_of_turn, recording_of
from burr_otel.history.step_states import Around, States
from burr_otel.history.unknown_values import Inexact, NotKnown
from burr_otel.reading import TraceError
from burr_otel.replay import step_runner
from burr_otel.replay.agent import Agent, sealed
from burr_otel.replay.guard import Guard, unguarded
from burr_otel.replay.privacy import RULES_NOT_KNOWN, Privacy, Rules
from burr_otel.replay.route_checks import Router
from burr_otel.replay.verdicts import Difference, Verdict

if TYPE_CHECKING:
    from burr_otel.reading.checkpoints import Store


@dataclass(repr=False)
class Review:
    """What a replay found. There may be more steps than these, unless `gaps` is empty."""

    steps: list[Verdict] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Review: {', '.join(f'{n:,} {word}' for word, n in self.counts.items())}>"

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(step.verdict for step in self.steps)
        return {word: found[word] for word in ("same", "changed", "skipped")}

    @property
    def changed(self) -> list[Verdict]:
        return [step for step in self.steps if step.verdict == "changed"]

    @property
    def skipped(self) -> list[Verdict]:
        return [step for step in self.steps if step.verdict == "skipped"]


def replay(
    agent: Any,
    apps: History | Found | App | Iterable[App],
    run: str | Iterable[str] = (),
    *,
    store: Store | None = None,
    progress: Callable[[int, int], None] | None = None,
    guard: bool = True,
) -> Review:
    """Check the routing of every step of these apps, and run again those of the actions named.

    Meanwhile no external function is called anywhere in this process, and the guard stops other
    side effects. A step that it stops is skipped.

    Args:
        agent: A graph, an unbuilt builder, a function that returns either, or its `module:name`.
        apps: Of a history or a search, a map's children are checked only as part of their map.
        run: Names of actions, or `@tag:<name>`.
        store: A SQLite or PostgreSQL persister to take the states from. It is only read.
        progress: Hears how many apps are done, and how many there are.
        guard: If False, side effects outside external functions really happen.

    Raises:
        TraceError: The agent is not one, lacks an action in `run`, or fits none of the apps.
    """
    review = Review()
    with sealed():
        today = Agent(agent)
        chosen: Any = search(apps) if isinstance(apps, History) else apps
        named = _resolved(today, [run] if isinstance(run, str) else list(run), chosen)
        if isinstance(chosen, Found):
            review.gaps, review.warnings = list(chosen.gaps), list(chosen.warnings)
            chosen = _of_this_agent(today, chosen, review.warnings)
        else:
            chosen = [chosen] if isinstance(chosen, App) else list(chosen)
            review.gaps = [gap for app in chosen for gap in Summary.of(app).gaps]
        with Guard(today.packages, guard) as running_guard:
            states = States(store, today.is_apache, reading_context=unguarded)
            reviewer = _Reviewer(today, running_guard, named, states)
            for number, app in enumerate(chosen, 1):
                review.steps += sorted(reviewer.of_app(app), key=lambda step: step.sequence_id)
                if progress is not None:
                    progress(number, len(chosen))
    if reviewer.has_hidden_more:
        review.warnings.append(RULES_NOT_KNOWN)
    if reviewer.states.rows_sought and not reviewer.states.rows_found:
        review.warnings.append("The database has none of these steps, so the spans were used.")
    unseen = named - {step.action for step in review.steps}
    review.warnings += [f"None of these apps ran {name!r}." for name in sorted(unseen)]
    return review


def _resolved(agent: Agent, names: list[str], apps: Any) -> set[str]:
    found = set()
    for name in names:
        if name.startswith("@tag:"):
            found |= {action.name for action in agent.graph.get_actions_by_tag(name[5:])}
            continue
        summaries = apps.summaries if isinstance(apps, Found) else ()
        if name not in agent.actions and any(a.spawned_by and name in a.actions for a in summaries):
            raise TraceError(
                f"{name!r} is the action of a map's children. Name that map to run it."
            )
        agent.check_action(name)
        found.add(name)
    return found


def _of_this_agent(agent: Agent, found: Found, warnings: list[str]) -> Found:
    """Traces may hold several agents. Children count only if their parents are of another."""
    ours = [app for app in found.summaries if not agent.actions.keys().isdisjoint(app.actions)]
    keys = {app.key for app in ours}
    others = [a for a in found.summaries if a.key not in keys and a.steps and not a.spawned_by]
    if others and not ours:
        raise TraceError(
            f"No app ran any action of this graph. {others[0].app_id} ran "
            f"{', '.join(others[0].actions)}."
        )
    if others:
        warnings.append(f"Left out {len(others):,} of another graph, such as {others[0].app_id}.")
    has_top_level = any(app.spawned_by is None for app in ours)
    kept = [app for app in ours if app.spawned_by is None or not has_top_level]
    return Found(kept, found.among, found.gaps, found.warnings, found.archive)


class _Reviewer:
    def __init__(self, agent: Agent, guard: Guard, named: set[str], states: States) -> None:
        self._agent, self._guard, self._named, self.states = agent, guard, named, states
        self._router = Router(agent)
        self.has_hidden_more = False
        """Whether a difference was shown without values, because an app's rules are not known."""

    def of_app(self, app: App) -> Iterator[Verdict]:
        turns = {step: turn for turn in app.turns for step in turn.steps}
        following = {step.previous: step for step in reversed(app.steps) if not step.gap_before}
        privacy = Privacy(self._agent.hooks, app, self.states.store)
        self._router.errors_of_today.clear()
        for around in self.states.of(app, will_run=lambda step: step.action in self._named):
            step, turn = around.step, turns[around.step]
            rules = privacy.for_step(
                around.before, self._agent.classes, around.has_more_than_spans, self.states.secrets
            )
            verdict = Verdict(app.app_id, app.partition_key, step.sequence_id, step.action)
            self._check(verdict, rules, self._router.way_in, around)
            if step.action in self._named:
                self._run(around, turn, rules, verdict)
            if step is turn.steps[-1]:
                self._check(verdict, rules, self._router.way_out, around, turn, following.get(step))
            verdict.differences.sort(key=lambda difference: difference.kind != "route")
            has_store = self.states.store is not None
            reasons = (describe_for_replay(gap, has_store) for gap in verdict.gap_records)
            verdict.reasons = list(dict.fromkeys(reasons))
            if verdict.differences and around.has_more_than_spans:
                self.has_hidden_more |= not privacy.are_rules_known
            yield verdict

    def _check(
        self,
        verdict: Verdict,
        rules: Rules,
        check: Callable[..., Difference | None],
        *arguments: Any,
    ) -> None:
        """Check one routing decision. The user's conditions run, so they are guarded too."""
        difference = gap = None
        with self._guard.step() as stops:
            try:
                difference = check(*arguments, rules)
            except NotKnown as unknown:
                gap = unknown.gap
        if stops:
            gap = self._agent.gap_for(stops[0], rules())
        if gap is not None:
            verdict.gap_records.append(gap)
        elif difference is not None and difference not in verdict.differences:
            verdict.differences.append(difference)

    def _run(self, around: Around, turn: Turn, rules: Rules, verdict: Verdict) -> None:
        try:
            recording = recording_of(around, self.states, self._agent.classes)
        except Inexact as unknown:
            verdict.gap_records.append(unknown.gap)
            return
        # Today's action may take an input that the caller passed, and that it did not take then.
        taken = set().union(*self._agent.actions[verdict.action].optional_and_required_inputs)
        if new := {name for name in taken - recording.inputs.values.keys() if "__" not in name}:
            offered = inputs_of_turn(turn).values
            recording.inputs.values.update({name: offered[name] for name in new & offered.keys()})
        error = step_runner.check_step(self._agent, self._guard, recording, rules, verdict)
        if error is not None and all(one.kind != "error" for one in verdict.differences):
            self._router.errors_of_today[around.step] = error
