"""Chooses the spans and the apps that belong to the ones that the user asked to erase.

A span is chosen because it names such an app, or because of other spans that were chosen before it.
Its *distance* counts those links. Spans are erased from the greatest distance down, so whatever an
interrupted erasure leaves can still be found by the next one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from burr_otel.erasure.relations import Relations
from burr_otel.reading.spans import AppKey, SpanKey


class Selection:
    """All that goes with some apps.

    Args:
        relations: The spans and the stored apps.
        apps: The apps to erase.
        active_apps: The apps that must lose nothing, even if a chosen app has called them.

    Attributes:
        apps: The apps that are erased whole.
        distances: The spans to erase, each with its distance.
        chosen_traces: The ids of the traces that have such spans.
        shared_traces: The traces that keep spans of no app above an erased run.
    """

    def __init__(
        self, relations: Relations, apps: Iterable[AppKey], active_apps: set[AppKey]
    ) -> None:
        self.relations = relations
        self.apps: set[AppKey] = set()
        self.distances: dict[SpanKey, int] = {}
        self.shared_traces: set[str] = set()
        self._active_apps = active_apps
        self._chosen_run_counts: Counter[AppKey] = Counter()
        self.chosen_traces: set[str] = set()

        self._add_with_dependents([key for app in apps for key in self._add_app(app)])
        for app_id, feedback in relations.unclear_feedback.items():
            if relations.apps_by_id[app_id] <= self.apps:
                self.distances.update(dict.fromkeys(feedback, 0))
        self._add_surrounding_spans()

    def _add_app(self, app: AppKey) -> list[SpanKey]:
        """Choose an app and its dependents, and return the spans that go with them."""
        spans: list[SpanKey] = []
        pending = [app]
        while pending:
            app = pending.pop()
            if app not in self.apps and app not in self._active_apps:
                self.apps.add(app)
                spans += self.relations.spans_of.get(app, ())
                pending += self.relations.dependents.get(app, ())
        return spans

    def _spans_within(self, key: SpanKey) -> list[SpanKey]:
        relations = self.relations
        return [
            inner
            for inner in relations.below.get(key, ())
            if inner not in relations.detached_runs
            and relations.app_of.get(inner) not in self._active_apps
        ]

    def _add_with_dependents(self, spans: list[SpanKey]) -> None:
        """Choose `spans`, then those that depend on them, and so on."""
        relations = self.relations
        followed_apps: set[AppKey] = set()
        distance = 0
        while spans or followed_apps != self.apps:
            new_spans = [key for key in dict.fromkeys(spans) if key not in self.distances]
            self.distances.update(dict.fromkeys(new_spans, distance))
            self.chosen_traces.update(trace_id for trace_id, _ in new_spans)
            spans = []
            for key in new_spans:
                spans += self._spans_within(key)
                if relations.records[key].role == "run":
                    app = relations.app_of[key]
                    self._chosen_run_counts[app] += 1
                    if app not in self.apps and self._is_child(app):
                        spans += self._add_app(app)
            for app in self.apps - followed_apps:
                runs = relations.spawned_runs.get(app, ())
                spans += [run for run in runs if relations.app_of[run] not in self._active_apps]
                followed_apps.add(app)
            distance += 1

    def _is_child(self, app: AppKey) -> bool:
        """Return whether all that is known of an app happened within the chosen spans."""
        relations = self.relations
        runs = relations.runs_of[app]
        if self._chosen_run_counts[app] < len(runs):
            return False
        sequence_ids = set()
        for key in relations.spans_of[app]:
            record = relations.records[key]
            if record.role == "step":
                if key[0] not in self.chosen_traces:  # Its run has not ended, or was lost.
                    return False
                sequence_ids.add(record.sequence_id)
        stored = relations.stored.get(app)
        if stored is None or all(relations.records[run].spawner_id for run in runs):
            return True
        # The steps that the files lack may have been taken for other users.
        return sequence_ids.issuperset(range(stored.last_sequence_id + 1))

    def _add_surrounding_spans(self) -> None:
        """Choose the spans around the chosen ones that serve no other app.

        Such a span, like that of a web request, may hold the user's id or text.
        """
        relations = self.relations
        kept = [key for key in relations.app_of if key not in self.distances]
        traces_of_others = {trace_id for trace_id, _ in kept}
        nearest: dict[str, int] = {}
        for (trace_id, _), distance in self.distances.items():
            nearest[trace_id] = min(distance, nearest.get(trace_id, distance))
        self._add_surrounding_branches([key for key in kept if key[0] in nearest])
        for key in relations.records:
            if key[0] in nearest and key[0] not in traces_of_others:
                self.distances.setdefault(key, nearest[key[0]] + 1)

    def _add_surrounding_branches(self, kept: list[SpanKey]) -> None:
        """In the traces that have `kept` spans, choose the branches that have none of them."""
        relations = self.relations
        traces = {trace_id for trace_id, _ in kept}
        above_kept = {ancestor for key in kept for ancestor in relations.ancestors_of(key)}
        pending = [key for key in self.distances if key[0] in traces]
        for key in pending:  # The list grows during the loop.
            neighbours = self._spans_within(key)
            ancestors = list(relations.ancestors_of(key))
            if ancestors and not any(ancestor in relations.app_of for ancestor in ancestors):
                if ancestors[0] in above_kept:
                    self.shared_traces.add(key[0])
                else:
                    neighbours.append(ancestors[0])
            for neighbour in neighbours:
                if neighbour not in self.distances:
                    self.distances[neighbour] = self.distances[key] + 1
                    pending.append(neighbour)

    @property
    def stored_apps(self) -> set[AppKey]:
        """The chosen apps that are in the database."""
        return self.apps & self.relations.stored.keys()

    @property
    def evaluations(self) -> set[SpanKey]:
        """The chosen feedback and results, and the spans that are found only through them."""
        relations = self.relations
        evaluations = {key for key in self.distances if relations.records[key].is_evaluation}
        of_apps = (self.distances.keys() & relations.app_of.keys()) - evaluations
        traces_of_apps = {trace_id for trace_id, _ in of_apps}
        return evaluations | {key for key in self.distances if key[0] not in traces_of_apps}

    def rounds(self, keys: Iterable[SpanKey]) -> list[set[SpanKey]]:
        """Return some of the chosen spans in groups, in the order in which to erase them."""
        by_distance: dict[int, set[SpanKey]] = defaultdict(set)
        for key in keys:
            by_distance[self.distances[key]].add(key)
        return [by_distance[distance] for distance in sorted(by_distance, reverse=True)]
