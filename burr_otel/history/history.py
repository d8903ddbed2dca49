"""Arranges spans as apps, turns and steps, and joins each step to the one before."""

from __future__ import annotations

import bisect
from typing import Any

from burr_otel import names
from burr_otel.history.apps import App, Branch, Step, Turn
from burr_otel.history.calls import MAX_NESTING, Call, counted_calls
from burr_otel.history.gaps import Gap, GapKind, StepRef
from burr_otel.notation.text import MAX_LABEL_BYTES, clip
from burr_otel.reading.errors import TraceError
from burr_otel.reading.otlp import AppKey, Span, SpanKey, Spans


class History:
    """The apps in some spans, with each step tied to the one that it starts from."""

    def __init__(self, spans: Spans) -> None:
        self.spans, self.gaps, self.warnings = spans, spans.gaps, spans.warnings
        self.apps: dict[AppKey, App] = {}
        self._steps: dict[SpanKey, Step] = {}
        turns: dict[SpanKey, Turn] = {}
        for span in sorted(spans.runs.values(), key=_by_time):
            app = self._app_of(span)
            turns[span.key] = Turn(span.key[0], span, pieces=spans.continued.get(span.key))
            app.turns.append(turns[span.key])
            _note_parents(app, span.attributes)
        for span in sorted(spans.steps.values(), key=_by_time):
            app, found = self._app_of(span), span.attributes
            if span.parent not in turns:
                app.turns.append(turns.setdefault(span.parent, Turn(span.key[0])))
            step = self._steps[span.key] = Step(
                app, span, found[names.SEQUENCE_ID], str(found[names.ACTION])
            )
            step.pieces = spans.continued.get(span.key)
            turns[span.parent].steps.append(step)
            app.steps.append(step)
            if found.get(names.ORIGIN_KIND) == "fork" and app.forked_from is None:
                app.forked_from = Branch(
                    app.partition_key,
                    found[names.ORIGIN_APP_ID],
                    found.get(names.ORIGIN_SEQUENCE_ID),
                )
        self._numbered: dict[App, list[Step]] = {}
        for app in self.apps.values():
            self._allow_for_clocks(app)
            self._find_restarts(app)
            for source in (app.forked_from, app.spawned_by):
                if source and (other := self.apps.get((source.partition_key, source.app_id))):
                    other.reached = max(other.reached, source.sequence_id or 0)
        for app in self.apps.values():
            for turn in app.turns:
                for before, step in zip([None, *turn.steps], turn.steps, strict=False):
                    self._join(step, before)
        for pieces in (one for found in spans.continued.values() for one in found.values()):
            if (owner := self.apps.get(pieces.app)) is not None:
                owner.last_heard_of = max(owner.last_heard_of, pieces.start)
        self._adopt_children(spans)
        self._share_out_calls(spans)

    def __repr__(self) -> str:
        return f"<History: {len(self.apps):,} apps, {len(self._steps):,} steps>"

    def apps_named(self, app_id: str, partition_key: str | None = None) -> list[App]:
        """The apps with this id, in that partition or in any."""
        spellings = app_id, clip(app_id, MAX_LABEL_BYTES)
        return [
            app
            for key, app in self.apps.items()
            if key[1] in spellings and partition_key in (None, key[0])
        ]

    def app(self, app_id: str, partition_key: str | None = None) -> App:
        """The app with this id. Raises TraceError if there is none, or if there are several."""
        if not (found := self.apps_named(app_id, partition_key)):
            where = "" if partition_key is None else f" in partition {partition_key!r}"
            hint = self.gaps[0] if self.gaps else "`burr-otel runs` lists those that are there."
            raise TraceError(f"The traces have no app {app_id!r}{where}. {hint}")
        if len(found) > 1:
            keys = ", ".join(repr(app.partition_key) for app in found)
            raise TraceError(
                f"App {app_id!r} is in the partitions {keys}. Choose with --partition."
            )
        return found[0]

    def parent_of(self, app: App) -> App | None:
        """The app that this one was forked from, if it is in the traces."""
        source = app.forked_from
        return None if source is None else self.apps.get((source.partition_key, source.app_id))

    def _app_of(self, span: Span) -> App:
        found = span.attributes
        key = str(found.get(names.PARTITION_KEY, "")), str(found[names.APP_ID])
        if key not in self.apps:
            self.apps[key] = App(*key, found.get(names.LINEAGE_ROOT, key[1]))
        return self.apps[key]

    def _find_restarts(self, app: App) -> None:
        """A number that is used again, by a step that builds on no traced step of this app."""
        highest = -1
        for step in app.steps:
            if step[names.FIRST_STEP] or step[names.ORIGIN_KIND] == "fork":
                is_restart = highest >= 0
            else:
                is_restart = (
                    bool(step[names.ORIGIN_KIND])
                    and self._origin(step) is None
                    and step.sequence_id <= highest + 1
                )
            if step.status != "unsaved":
                if is_restart:
                    app.restarts.append(step)
                highest = step.sequence_id if is_restart else max(highest, step.sequence_id)

    def _join(self, step: Step, before: Step | None) -> None:
        kind, owner = step[names.ORIGIN_KIND], step.app.app_id
        if kind is None:
            if step[names.FIRST_STEP]:
                return
            if before is not None and before.sequence_id == step.sequence_id - 1:
                step.previous = before
                return
            wanted, is_lost = step.sequence_id - 1, True
        else:
            step.previous = self._origin(step)
            if step.previous is not None:
                return
            wanted, owner = step[names.ORIGIN_SEQUENCE_ID] or 0, step[names.ORIGIN_APP_ID]
            is_lost = bool(step[names.ORIGIN_SPAN_ID])
        app = step.app if owner == step.app.app_id else self.parent_of(step.app)
        if app is not None and not app.restarts:  # or the steps found may be of an earlier life
            step.previous = self._nearest(app, min(wanted, step.sequence_id) - 1)
        first = step.previous.sequence_id + 1 if step.previous else wanted
        step.gap_before = _missing_steps(owner, first, wanted, is_lost)

    def _nearest(self, app: App | None, sequence_id: int) -> Step | None:
        """The last step at or before this number, in the app or its ancestors."""
        seen = set()
        while app is not None and app not in seen:
            seen.add(app)
            if app not in self._numbered:
                self._numbered[app] = sorted(app.steps, key=_number)
            if position := bisect.bisect_right(self._numbered[app], sequence_id, key=_number):
                return self._numbered[app][position - 1]
            if app.forked_from is not None and app.forked_from.sequence_id is not None:
                sequence_id = min(sequence_id, app.forked_from.sequence_id)
            app = self.parent_of(app)
        return None

    def _enclosing_step(self, spans: Spans, key: SpanKey) -> Step | None:
        for _ in range(MAX_NESTING):
            if key in self._steps or key not in spans.parents:
                break
            key = spans.parents[key]
        return self._steps.get(key)

    def _adopt_children(self, spans: Spans) -> None:
        adopted: dict[Step, dict[App, None]] = {}
        for app in self.apps.values():
            for turn in app.turns:
                if turn.span and (step := self._enclosing_step(spans, turn.span.parent)):
                    adopted.setdefault(step, {})[app] = None
                    turn.within = step
        for step, apps in adopted.items():
            step.children = tuple(apps)

    def _allow_for_clocks(self, app: App) -> None:
        """A link proves which of two turns came first, whatever their workers' clocks say."""
        turn_of = {step: turn for turn in app.turns for step in turn.steps}
        following: dict[Turn | None, list[tuple[Turn, Step | None]]] = {}
        for turn in app.turns:
            turn.steps.sort(key=_number)
            origin = self._origin(turn.steps[0]) if turn.steps else None
            source = turn_of.get(origin) if origin else None
            following.setdefault(source, []).append((turn, origin if source else None))
        for turn, origin in (queue := following.pop(None, [])):
            lag = max(origin.order + 1 - turn.steps[0].span.start, 0) if origin else 0
            for step in turn.steps:
                step.lag = lag
            queue += following.pop(turn, ())
        app.steps.sort(key=lambda step: step.order)
        app.turns.sort(key=lambda turn: turn.steps[0].order if turn.steps else turn.start)

    def _origin(self, step: Step) -> Step | None:
        return self._steps.get((step[names.ORIGIN_TRACE_ID], step[names.ORIGIN_SPAN_ID]))

    def _share_out_calls(self, spans: Spans) -> None:
        """A call belongs to its step, and to each step that this one runs within."""
        calls: dict[Step, list[Call]] = {}
        for call, path in counted_calls(spans):
            for step in filter(None, map(self._steps.get, path)):
                calls.setdefault(step, []).append(call)
                call = call._replace(
                    within=(*call.within, (step.app.partition_key, step.app.app_id))
                )
        for step, own in calls.items():
            step.calls = tuple(own)
            step.tokens = step.input_tokens + step.output_tokens


def _missing_steps(app_id: str, first: int, last: int, is_lost: bool) -> Gap:
    """Return the gap for a range of steps. `is_lost` says that they had spans, which are gone."""
    last_step = StepRef(app_id, last)
    if first < last:
        kind = GapKind.STEPS_MISSING if is_lost else GapKind.STEPS_NOT_TRACED
        return Gap(kind, last_step, first_sequence_id=first)
    return Gap(GapKind.STEP_MISSING if is_lost else GapKind.STEP_NOT_TRACED, last_step)


def _by_time(span: Span) -> tuple[int, SpanKey]:
    return span.start, span.key


def _number(step: Step) -> int:
    return step.sequence_id


def _note_parents(app: App, found: dict[str, Any]) -> None:
    if names.FORK_APP_ID in found:
        partition_key = found.get(names.FORK_PARTITION_KEY, "")
        app.forked_from = Branch(
            partition_key, found[names.FORK_APP_ID], found.get(names.FORK_SEQUENCE_ID)
        )
    if names.SPAWN_APP_ID in found:
        app.spawned_by = Branch(
            app.partition_key, found[names.SPAWN_APP_ID], found.get(names.SPAWN_SEQUENCE_ID)
        )
