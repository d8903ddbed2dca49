"""This module arranges spans as apps, turns and steps, and links each step to the one before it.

Within a turn, a step follows the step with the previous sequence id. A step that resumes, retries
or forks an app names its origin instead: the step whose state it starts from, which may be in
another trace. If the step that it follows is not among the spans, the step gets a `gap_before`.
"""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Iterator
from typing import Any

from burr_otel import names
from burr_otel.history.apps import App, ParentStep, Step, Turn
from burr_otel.history.children import gaps_in_children, note_caller, turns_within
from burr_otel.history.counted_calls import counted_calls
from burr_otel.history.feedback import Feedback, feedback_on, placed_feedback, sent_feedback_by_app
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.history.model_calls import ModelCall
from burr_otel.history.span_calls import MAX_NESTING, ancestry_of
from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.errors import TraceError
from burr_otel.reading.span_content import SCORES
from burr_otel.reading.spans import AppKey, Span, SpanKey, Spans


class History:
    """The apps in some spans, with each step linked to the one that it starts from.

    Attributes:
        apps: The apps, by partition key and app id.
        evaluations: The results of experiments, oldest first, by the key of the app that each
            judges. They add no turn and no app, so a key may be missing from `apps`.
        feedback_spans: The spans of sent feedback, by the key of the app that each is about.
        spans: The spans that the history was built from.
        gaps: The reasons why spans may be missing, as messages.
        warnings: Other problems that came up while the spans were read, as messages.
    """

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self.gaps = spans.gaps
        self.warnings = spans.warnings
        self.apps: dict[AppKey, App] = {}
        self.evaluations: dict[AppKey, list[Span]] = {}
        self.feedback_spans: dict[AppKey, list[Span]] = {}
        self._steps: dict[SpanKey, Step] = {}
        self._steps_by_sequence_id: dict[App, list[Step]] = {}

        self._add_steps(self._add_turns())
        for app in self.apps.values():
            self._put_in_order(app)
            self._find_restarts(app)
        for app in self.apps.values():
            for turn in app.turns:
                for earlier, step in zip([None, *turn.steps], turn.steps, strict=False):
                    self._link(step, earlier)
        self._note_signs_of_later_steps()
        self._attach_children()
        self._attach_calls()
        self._attach_inner_spans()
        self._attach_evaluations()

    def __repr__(self) -> str:
        return f"<History: {len(self.apps):,} apps, {len(self._steps):,} steps>"

    def apps_named(self, app_id: str, partition_key: str | None = None) -> list[App]:
        """Return the apps with this id, in the given partition or else in any."""
        spellings = app_id, clip(app_id, MAX_LABEL_BYTES)  # Spans truncate a very long id.
        apps = [app for app in self.apps.values() if app.app_id in spellings]
        if partition_key is None:
            return apps
        if partition_key.strip() and all(app.partition_key != partition_key for app in apps):
            partition_key = partition_key.strip()
        return [app for app in apps if app.partition_key == partition_key]

    def app(self, app_id: str, partition_key: str | None = None) -> App:
        """Return the one app with this id.

        Args:
            app_id: The app's id.
            partition_key: The app's partition. It is needed only if several have that id.

        Raises:
            TraceError: There is no such app, or there are several.
        """
        apps = self.apps_named(app_id, partition_key)
        if not apps:
            where = "" if partition_key is None else f" in partition {partition_key!r}"
            hint = self.gaps[0] if self.gaps else "`burr-otel runs` lists those that are there."
            raise TraceError(f"The traces have no app {app_id!r}{where}. {hint}")
        if len(apps) > 1:
            keys = ", ".join(repr(app.partition_key) for app in apps)
            raise TraceError(
                f"App {app_id!r} is in the partitions {keys}. Choose with --partition."
            )
        return apps[0]

    def parent_of(self, app: App) -> App | None:
        """Return the app that `app` was forked from, if it is a fork and that is in the traces."""
        return self._app_at(app.forked_from)

    def _app_at(self, branch: ParentStep | None) -> App | None:
        if branch is None:
            return None
        return self.apps.get((branch.partition_key, branch.app_id))

    def _get_or_add_app(self, span: Span) -> App:
        attributes = span.attributes
        app_id = str(attributes[names.APP_ID])
        key = str(attributes.get(names.PARTITION_KEY, "")), app_id
        if key not in self.apps:
            self.apps[key] = App(*key, root=attributes.get(names.LINEAGE_ROOT, app_id))
        return self.apps[key]

    def _add_turns(self) -> dict[SpanKey, Turn]:
        """Add a turn to its app for each run span, and return the turns by the keys of those."""
        turns: dict[SpanKey, Turn] = {}
        for span in sorted(self.spans.runs.values(), key=_by_time):
            app = self._get_or_add_app(span)
            turn = Turn(trace_id=span.key[0], span=span, pieces=self.spans.continued.get(span.key))
            turns[span.key] = turn
            app.turns.append(turn)
            _note_parents(app, span.attributes)
        return turns

    def _add_steps(self, turns: dict[SpanKey, Turn]) -> None:
        for span in sorted(self.spans.steps.values(), key=_by_time):
            app, attributes = self._get_or_add_app(span), span.attributes
            if span.parent not in turns:  # The run span is missing.
                turns[span.parent] = Turn(trace_id=span.key[0])
                app.turns.append(turns[span.parent])
            step = Step(app, span, attributes[names.SEQUENCE_ID], str(attributes[names.ACTION]))
            step.pieces = self.spans.continued.get(span.key)
            step.utc_offset = turns[span.parent][names.UTC_OFFSET]
            self._steps[span.key] = step
            turns[span.parent].steps.append(step)
            app.steps.append(step)
            if attributes.get(names.ORIGIN_KIND) == "fork" and app.forked_from is None:
                app.forked_from = ParentStep(
                    app.partition_key,
                    attributes[names.ORIGIN_APP_ID],
                    attributes.get(names.ORIGIN_SEQUENCE_ID),
                )

    def _origin(self, step: Step) -> Step | None:
        """Return the step that `step` names as its origin, if that is in the traces."""
        return self._steps.get((step[names.ORIGIN_TRACE_ID], step[names.ORIGIN_SPAN_ID]))

    def _put_in_order(self, app: App) -> None:
        """Sort the app's turns and steps by time, allowing for workers whose clocks disagree.

        A turn ran after its origin, whatever the clocks say. If it seems to start earlier, its
        steps get a `clock_lag` that moves them just past the origin.
        """
        turn_of = {step: turn for turn in app.turns for step in turn.steps}
        followers: dict[Turn, list[tuple[Turn, Step]]] = {}
        ready: deque[Turn] = deque()  # The turns whose own lag is settled.
        for turn in app.turns:
            turn.steps.sort(key=_sequence_id)
            if turn.ends_in_conflict():
                turn.steps[-1].has_lost_race = True
            origin = self._origin(turn.steps[0]) if turn.steps else None
            if origin is not None and origin in turn_of:
                followers.setdefault(turn_of[origin], []).append((turn, origin))
            else:
                ready.append(turn)
        while ready:
            for turn, origin in followers.pop(ready.popleft(), ()):
                lag = max(origin.sort_key + 1 - turn.steps[0].span.start, 0)
                for step in turn.steps:
                    step.clock_lag = lag
                ready.append(turn)
        app.steps.sort(key=lambda step: step.sort_key)
        app.turns.sort(key=lambda turn: turn.steps[0].sort_key if turn.steps else turn.start)

    def _find_restarts(self, app: App) -> None:
        """Note the steps at which the app id began again, as after its checkpoints were deleted.

        Such a step uses a sequence id again, and builds on no traced step of this app.
        """
        highest_sequence_id = -1
        for step in app.steps:
            if step.status == "unsaved" or step.has_lost_race:
                continue
            if step[names.FIRST_STEP] or step[names.ORIGIN_KIND] == "fork":
                is_restart = highest_sequence_id >= 0
            else:
                has_unknown_origin = bool(step[names.ORIGIN_KIND]) and self._origin(step) is None
                is_restart = has_unknown_origin and step.sequence_id <= highest_sequence_id + 1
            if is_restart:
                app.restarts.append(step)
                highest_sequence_id = step.sequence_id
            else:
                highest_sequence_id = max(highest_sequence_id, step.sequence_id)

    def _link(self, step: Step, earlier_in_turn: Step | None) -> None:
        """Set `step.previous`, and `step.gap_before` if the step that it follows is missing."""
        if step[names.ORIGIN_KIND] is not None:
            step.previous = self._origin(step)
            if step.previous is None:
                self._link_across_gap(
                    step,
                    step[names.ORIGIN_APP_ID],
                    step[names.ORIGIN_SEQUENCE_ID] or 0,
                    was_traced=bool(step[names.ORIGIN_SPAN_ID]),
                )
        elif step[names.FIRST_STEP]:
            return
        elif earlier_in_turn is not None and earlier_in_turn.sequence_id == step.sequence_id - 1:
            step.previous = earlier_in_turn
        else:
            self._link_across_gap(step, step.app.app_id, step.sequence_id - 1, was_traced=True)

    def _link_across_gap(
        self, step: Step, app_id: str, last_missing: int, was_traced: bool
    ) -> None:
        """Link `step` to the nearest step before the missing step `last_missing` of `app_id`."""
        app = step.app if app_id == step.app.app_id else self.parent_of(step.app)
        # If the app id began again, an earlier step may belong to its previous use.
        if app is not None and not app.restarts:
            step.previous = self._last_step_up_to(app, min(last_missing, step.sequence_id) - 1)
        first_missing = step.previous.sequence_id + 1 if step.previous else last_missing
        step.gap_before = _missing_steps(app_id, first_missing, last_missing, was_traced)

    def _last_step_up_to(self, app: App | None, sequence_id: int) -> Step | None:
        """Return the last step at or before `sequence_id`, in `app` or else in its ancestors."""
        seen = set()
        while app is not None and app not in seen:
            seen.add(app)
            if app not in self._steps_by_sequence_id:
                winners = [step for step in app.steps if not step.has_lost_race]
                self._steps_by_sequence_id[app] = sorted(winners, key=_sequence_id)
            steps = self._steps_by_sequence_id[app]
            position = bisect.bisect_right(steps, sequence_id, key=_sequence_id)
            if position > 0:
                return steps[position - 1]
            if app.forked_from is not None and app.forked_from.sequence_id is not None:
                sequence_id = min(sequence_id, app.forked_from.sequence_id)
            app = self.parent_of(app)
        return None

    def _note_signs_of_later_steps(self) -> None:
        """Note how far each app got according to other spans, for `App.gaps_at_end`."""
        for app in self.apps.values():
            for branch in filter(None, (app.forked_from, app.spawned_by)):
                if parent := self._app_at(branch):
                    parent.highest_referenced_step = max(
                        parent.highest_referenced_step, branch.sequence_id or 0
                    )
        for pieces_by_attribute in self.spans.continued.values():
            for pieces in pieces_by_attribute.values():
                if owner := self.apps.get(pieces.app):
                    owner.last_continuation_start = max(owner.last_continuation_start, pieces.start)

    def _attach_children(self) -> None:
        """Give each step the sub-applications that ran within it, and note those that are lost."""
        inner_turns: dict[Step, dict[Turn, App]] = {}
        for app in self.apps.values():
            for turn in app.turns:
                if turn.span and (step := self._enclosing_step(turn.span.parent)):
                    inner_turns.setdefault(step, {})[turn] = app
                    turn.enclosing_step = step
            note_caller(app)
        for step in self._steps.values():
            turns = inner_turns.get(step, {})
            if not turns and not step[names.CHILD_RUNS]:
                continue
            step.children = tuple(dict.fromkeys(turns.values()))
            step.gaps_in_children = tuple(gaps_in_children(step, turns))
            for outer_step in self._steps_around(step):
                outer_step.gaps_in_counts += step.gaps_in_children

    def _enclosing_step(self, key: SpanKey) -> Step | None:
        """Return the step whose span is `key` or is the nearest one above it."""
        parents = self.spans.parents
        for _ in range(MAX_NESTING):
            if key in self._steps or key not in parents:
                break
            key = parents[key]
        return self._steps.get(key)

    def _attach_calls(self) -> None:
        """Give each model call to its own step, and to every step that this one runs within."""
        counted = counted_calls(self.spans, self._steps)
        paid_calls: dict[Step, list[ModelCall]] = {}
        for own_step, own_calls in counted.calls.items():
            own_step.own_calls = tuple(own_calls)
            calls = [call for call in own_calls if not call.is_replayed]
            within: tuple[AppKey, ...] = ()
            for step in self._steps_around(own_step):
                paid_calls.setdefault(step, []).extend(
                    call._replace(within=within) for call in calls
                )
                # For the next step out, the calls are within this step's app too.
                within = (*within, (step.app.partition_key, step.app.app_id))
        for step, calls in paid_calls.items():
            step.calls = tuple(sorted(calls, key=lambda call: call.start))
            step.tokens = step.input_tokens + step.output_tokens
        for own_step, gap in counted.gaps.items():
            for step in self._steps_around(own_step):
                step.gaps_in_counts += (gap,)

    def _attach_inner_spans(self) -> None:
        inner_spans: dict[Step, list[Span]] = {}
        for span in sorted(self.spans.with_content.values(), key=_by_time):
            if step := self._enclosing_step(span.parent):
                inner_spans.setdefault(step, []).append(span)
        for step, spans in inner_spans.items():
            step.inner_spans = tuple(spans)

    def _attach_evaluations(self) -> None:
        """Sort out the results of experiments, and give each app and each turn its feedback."""
        sent_spans = []
        for span in sorted(self.spans.evaluations.values(), key=_by_time):
            if span.role == "feedback":
                sent_spans.append(span)
            else:
                self.evaluations.setdefault(span.app_key, []).append(span)
        self.feedback_spans = sent_feedback_by_app(sent_spans, self.apps)
        groups = self.spans.runs, self.spans.steps, self.spans.with_content
        has_scores = any(SCORES in span.attributes for spans in groups for span in spans.values())
        for key, app in self.apps.items():
            extents = [turn.extent for turn in app.turns]
            sent = self.feedback_spans.get(key, ())
            in_turns = _feedback_in_turns(app) if has_scores else ()
            app.feedback = placed_feedback(in_turns, sent, extents)
            for feedback in app.feedback:
                if feedback.turn is not None:
                    app.turns[feedback.turn].feedback += (feedback,)

    def _steps_around(self, step: Step) -> list[Step]:
        """Return `step` and the steps that it runs within, the innermost first."""
        return [
            self._steps[key] for key in ancestry_of(self.spans, step.span.key) if key in self._steps
        ]


def _feedback_in_turns(app: App) -> Iterator[Feedback]:
    """Yield the feedback that other libraries put in the app's turns, and in its children's."""
    for index, turn in enumerate(app.turns):
        for feedback in _own_feedback(turn):
            yield feedback._replace(turn=index)
        for step in turn.steps:
            within_by_step: dict[Step | None, tuple[AppKey, ...]] = {step: ()}
            for inner_turn in turns_within(step):
                assert inner_turn.span is not None
                within = (inner_turn.span.app_key, *within_by_step[inner_turn.enclosing_step])
                within_by_step |= dict.fromkeys(inner_turn.steps, within)
                for feedback in _own_feedback(inner_turn):
                    yield feedback._replace(turn=index, sequence_id=step.sequence_id, within=within)


def _own_feedback(turn: Turn) -> Iterator[Feedback]:
    for step in turn.steps:
        for span in (step.span, *step.inner_spans):
            for feedback in feedback_on(span):
                yield feedback._replace(sequence_id=step.sequence_id)
    if turn.span is not None:
        yield from feedback_on(turn.span)


def _missing_steps(app_id: str, first: int, last: int, was_traced: bool) -> Gap:
    """Return the gap for a range of steps. `was_traced` says that they had spans, now lost."""
    last_step = StepRef(app_id, last)
    if first < last:
        kind = GapKind.STEPS_MISSING if was_traced else GapKind.STEPS_NOT_TRACED
        return Gap(kind, last_step, first_sequence_id=first)
    return Gap(GapKind.STEP_MISSING if was_traced else GapKind.STEP_NOT_TRACED, last_step)


def _by_time(span: Span) -> tuple[int, SpanKey]:
    return span.start, span.key


def _sequence_id(step: Step) -> int:
    return step.sequence_id


def _note_parents(app: App, run_attributes: dict[str, Any]) -> None:
    if names.FORK_APP_ID in run_attributes:
        app.forked_from = ParentStep(
            run_attributes.get(names.FORK_PARTITION_KEY, ""),
            run_attributes[names.FORK_APP_ID],
            run_attributes.get(names.FORK_SEQUENCE_ID),
        )
    if names.SPAWN_APP_ID in run_attributes:
        app.spawned_by = ParentStep(
            app.partition_key,
            run_attributes[names.SPAWN_APP_ID],
            run_attributes.get(names.SPAWN_SEQUENCE_ID),
        )
