"""Checks that today's graph picks the recorded action, and stops where the recording did."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from burr_core.state import PRIOR_STEP, SEQUENCE_ID
from burr_core.state.copies import own_copy
from burr_otel import names
from burr_otel.history.apps import Step, Turn
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.history.recorded_errors import error_classes
from burr_otel.history.recorded_values import Known
from burr_otel.history.step_states import Around
from burr_otel.history.typed_state_builder import recorded_types
from burr_otel.history.unknown_values import NotKnown, UnknownValue
from burr_otel.replay.agent import Agent
from burr_otel.replay.privacy import Rules
from burr_otel.replay.verdicts import Difference
from burr_otel.shown_values import described


class Move(NamedTuple):
    """What an app does after a step."""

    kind: Literal["go", "stop", "retry", "fail"]
    subject: str = ""
    """The action that it goes to, or the class of the error with which a condition fails."""

    def in_words(self, is_past: bool = False) -> str:
        """Return the words for this move, in the present tense or the past."""
        present, past = _VERBS[self.kind]
        return f"{past if is_past else present} {self.subject}".rstrip()


_VERBS = {
    "go": ("goes to", "went to"),
    "stop": ("stops", "stopped"),
    "retry": ("retries", "retried"),
    "fail": ("fails with", "failed with"),
}
_STOP, _RETRY = Move("stop"), Move("retry")


def _goes(to: str | None) -> Move:
    return _STOP if to is None else Move("go", to)


class Router:
    """The checks of today's routing. Each returns a difference or None, or raises `NotKnown`."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._edges: dict[str, list[Any]] = {}
        for edge in agent.graph.transitions:
            if not getattr(edge.condition, "errors", ()):
                self._edges.setdefault(edge.from_.name, []).append(edge)
        self._error_classes = functools.cache(error_classes)
        self.errors_of_today: dict[Step, BaseException] = {}
        """Today's error of each failed step that was run again and failed in the same way."""

    def way_in(self, around: Around, rules: Rules) -> Difference | None:
        step, entrypoint = around.step, self._agent.entrypoint
        source = step[names.TRANSITION_FROM]
        if step.action not in self._agent.actions:
            return Difference("route", f"the graph has no action {step.action}")
        if step.attempt > 1 or step[names.TRANSITION_ERROR] is not None:
            failed = None if step.gap_before else step.previous
            if failed is None or failed.error_type is None:
                raise NotKnown(step.gap_before or Gap(GapKind.FAILURE_MISSING, step.ref))
            if failed.status != "failed" or self._was_cut_short(failed):
                return None
            return self._after_failure(failed, _RETRY if step.attempt > 1 else _goes(step.action))
        if source is None and step[names.FIRST_STEP] and step.app.spawned_by is None:
            if entrypoint in (None, step.action):
                return None
            return Difference("route", f"the app starts at {entrypoint}")
        if source is None and self._agent.is_apache and step[names.ORIGIN_KIND] is None:
            source = step.previous and not step.gap_before and step.previous.action
        if not source or source not in self._agent.actions:  # that step has the difference
            return None
        return self._after(source, step.sequence_id - 1, around.before, _goes(step.action), rules)

    def way_out(
        self, around: Around, turn: Turn, following: Step | None, rules: Rules
    ) -> Difference | None:
        """For a turn's last step. `following` is the step that starts from it, if any."""
        step, stop, upcoming = around.step, turn[names.STOP_REASON], turn[names.NEXT_ACTION]
        if (
            step.action not in self._agent.actions
            or turn[names.LAST_SEQUENCE_ID] != step.sequence_id
        ):
            return None
        if step.status == "failed":
            is_final = stop == "error" and turn.error is None and not self._was_cut_short(step)
            return self._after_failure(step, _STOP) if is_final else None
        if step.status != "completed" or (upcoming is None and stop != "no_next_action"):
            return None
        is_checked_there = following is not None and following[names.EDITS] is None
        if following is not None and is_checked_there and following[names.TRANSITION_FROM]:
            return None
        return self._after(step.action, step.sequence_id, around.after, _goes(upcoming), rules)

    def _after(
        self, source: str, sequence_id: int, state: Known, recorded: Move, rules: Rules
    ) -> Difference | None:
        edges = self._edges.get(source, [])
        gaps: list[Gap] = []
        error_text = None
        try:
            today = _goes(self._choose(edges, source, sequence_id, state, gaps))
        except Exception as error:
            nearby = state.searchable_values(self._agent.classes)
            today = Move("fail", type(error).__name__)
            error_text = described(rules(), error, nearby)
        if today == recorded:
            return None
        if gaps:  # a test such as `is None` passes over a value that is not known
            raise NotKnown(gaps[0])
        words = Move("fail", error_text).in_words() if error_text else today.in_words()
        subject = f"after {source} it {words}, where it {recorded.in_words(is_past=True)}"
        return Difference("route", subject, pattern=" ".join((source, *today, *recorded)))

    def _choose(
        self, edges: list[Any], source: str, sequence_id: int, state: Known, gaps: list[Gap]
    ) -> str | None:
        values: dict[str, Any] | None = None
        for edge in edges:
            if edge.condition.name == "default":
                return str(edge.to.name)
            classes, reads = self._agent.classes, edge.condition.reads
            if values is None:
                values = {key: value.live(classes) for key, value in state.values.items()}
                values |= {PRIOR_STEP: source, SEQUENCE_ID: sequence_id}
            for key in reads:
                if key not in values and state.lacks_keys:
                    raise NotKnown(state.lacks_keys)
                if type(values.get(key)) is UnknownValue:
                    raise NotKnown(state.values[key].gaps[""])
            read = own_copy({key: values[key] for key in reads if key in values}, records=True)
            try:
                holds = edge.condition.run(self._agent.state(values | read))["PROCEED"]
            except Exception:
                gaps += [
                    gap
                    for key in read
                    if key in state.values
                    for gap in state.values[key].gaps.values()
                ]
                raise
            if holds:
                return str(edge.to.name)
        return None

    def _classes_of(self, failed: Step) -> list[type[BaseException]]:
        """Those with its error's name. If its module has none of them now, any may be the one."""
        kinds, types = self._error_classes(failed.error_type or ""), recorded_types(failed)
        module = "" if isinstance(types, str) else str(types.get("error")).partition(":")[0]
        return [kind for kind in kinds if kind.__module__ == module] or kinds

    def _was_cut_short(self, failed: Step) -> bool:
        kinds = self._classes_of(failed)
        return bool(kinds) and not any(issubclass(kind, Exception) for kind in kinds)

    def _after_failure(self, failed: Step, recorded: Move) -> Difference | None:
        if self._agent.is_apache or failed.action not in self._agent.actions:
            return None
        options = list(self._recoveries(failed))
        if recorded in options:
            return None
        what = f"after {failed.action} fails with {failed.error_type}"
        what += f" at attempt {failed.attempt}" if failed.attempt > 1 else ""
        today, then = options[0].in_words(), recorded.in_words(is_past=True)
        return Difference("route", f"{what} it {today}, where it {then}")

    def _recoveries(self, failed: Step) -> Iterator[Move]:
        graph = self._agent.graph
        retry, edges = graph.policy_of(failed.action).retry, graph.error_transitions(failed.action)
        if retry is not None and failed.attempt >= retry.attempts:
            retry = None
        caught = [kind for edge in edges for kind in edge.condition.errors]
        caught += [] if retry is None else retry.on if isinstance(retry.on, tuple) else [retry.on]
        for error in self._errors_like(failed, set(caught) - {Exception}):
            if retry is not None and retry.allows(error, failed.attempt):
                yield _RETRY
                if not failed[names.STREAM_ITEMS]:  # one that has delivered is not tried again
                    continue
            yield _goes(next((e.to.name for e in edges if e.condition.catches(error)), None))

    def _errors_like(self, failed: Step, tests: set[Any]) -> list[Any]:
        """Return errors that the recorded one may have been, as far as these tests can tell."""
        if failed in self.errors_of_today:
            return [self.errors_of_today[failed]]
        kinds = self._classes_of(failed)
        if tests and not kinds:
            raise NotKnown(Gap(GapKind.ERROR_CLASS_NOT_LOADED, name=failed.error_type or ""))
        is_group = any(b.__name__ == "BaseExceptionGroup" for kind in kinds for b in kind.__mro__)
        if (tests and is_group) or not all(isinstance(test, type) for test in tests):
            raise NotKnown(Gap(GapKind.RECOVERY_DEPENDS_ON_ERROR))
        return [_blank(kind) for kind in kinds or [Exception]]


def _blank(kind: Any) -> Any:
    """Something that `isinstance` takes for one, whatever its constructor wants."""
    return type("Blank", (), {"__class__": kind})()
