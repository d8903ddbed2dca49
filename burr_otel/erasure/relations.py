"""Works out which app each span names, and which spans and apps depend on which others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from burr_otel.erasure.database import StoredApp
from burr_otel.erasure.full_ids import FullIds
from burr_otel.erasure.records import Record
from burr_otel.history.span_calls import MAX_NESTING
from burr_otel.reading.spans import AppKey, SpanKey

_ROLES_THAT_MAY_LACK_A_PARTITION = "feedback", "fragment"


class Relations:
    """The relations between the spans in the files and the apps in the database.

    Args:
        records: The record of each span.
        stored: The apps in the database.
        full_ids: Gives one spelling to each id.
        erased_apps: The apps that this erasure has removed already.

    Attributes:
        app_of: The app of each span that names one.
        apps_by_id: The apps that have each app id.
        spans_of: The spans that name each app.
        runs_of: Those of them that are runs.
        below: The spans whose parent is each span.
        caller_of: For each run that another app started, that app.
        spawned_runs: The runs that name each app as their spawning parent, and are in no step.
        dependents: The apps that go with each app, although none of their runs shows it. They
            are the new runs of experiments, and the children that only the database knows.
        forked_from: The app that each fork was made from.
        detached_runs: The runs that are below a step, but must not be taken for a part of it.
        unclear_feedback: The feedback that names no partition, by an id that several apps have.
    """

    def __init__(
        self,
        records: Mapping[SpanKey, Record],
        stored: Mapping[AppKey, StoredApp],
        full_ids: FullIds,
        erased_apps: Iterable[AppKey],
    ) -> None:
        self.records = records
        self.stored = stored
        self.app_of: dict[SpanKey, AppKey] = {}
        self.spans_of: dict[AppKey, list[SpanKey]] = defaultdict(list)
        self.runs_of: dict[AppKey, list[SpanKey]] = defaultdict(list)
        self.below: dict[SpanKey, list[SpanKey]] = defaultdict(list)
        self.caller_of: dict[SpanKey, AppKey] = {}
        self.spawned_runs: dict[AppKey, list[SpanKey]] = defaultdict(list)
        self.dependents: dict[AppKey, set[AppKey]] = defaultdict(set)
        self.forked_from: dict[AppKey, AppKey] = {}
        self.detached_runs: set[SpanKey] = set()
        self.unclear_feedback: dict[str, list[SpanKey]] = defaultdict(list)
        self.apps_by_id: dict[str, set[AppKey]] = defaultdict(set)
        self._full_ids = full_ids

        self._find_apps([*stored, *erased_apps])
        self._partitions_of_users = self._find_partitions_of_users()
        for app, runs in self.runs_of.items():
            for key in runs:
                self._relate_run(key, app)
        for app, stored_app in stored.items():
            if stored_app.spawned_by is not None and app not in self.runs_of:
                self.dependents[stored_app.spawned_by].add(app)
            if stored_app.forked_from is not None:
                self.forked_from[app] = stored_app.forked_from

    def _find_apps(self, apps_without_spans: list[AppKey]) -> None:
        for app in apps_without_spans:
            self.apps_by_id[app[1]].add(app)
        without_partition = {}
        for key, record in self.records.items():
            self.below[record.parent].append(key)
            if record.app is None:
                continue
            app = self._full_ids.of_app(record.app)
            if not app[0] and record.role in _ROLES_THAT_MAY_LACK_A_PARTITION:
                without_partition[key] = app
            else:
                self.apps_by_id[app[1]].add(app)
                self._assign(key, app)
        for key, app in without_partition.items():
            namesakes = self.apps_by_id.get(app[1], set())
            if len(namesakes) > 1 and app not in namesakes:
                if self.records[key].role == "fragment":  # Its parent may still tell whose it is.
                    continue
                self.unclear_feedback[app[1]].append(key)
            self._assign(key, self._app_meant_by(app))

    def _assign(self, key: SpanKey, app: AppKey) -> None:
        self.app_of[key] = app
        self.spans_of[app].append(key)
        if self.records[key].role == "run":
            self.runs_of[app].append(key)

    def _app_meant_by(self, guess: AppKey) -> AppKey:
        """Return the only app with the id of `guess`, or else `guess` itself."""
        namesakes = self.apps_by_id.get(guess[1], set())
        if len(namesakes) == 1:
            return next(iter(namesakes))
        return guess

    def _find_partitions_of_users(self) -> set[str]:
        """Return the partitions that have an app which runs by itself, as a user's apps do."""
        partitions = {
            app[0]
            for app, stored in self.stored.items()
            if stored.spawned_by is None and app not in self.runs_of
        }
        for app, runs in self.runs_of.items():
            for key in runs:
                if self.records[key].spawner_id is None and self._enclosing_step(key) is None:
                    partitions.add(app[0])
        return partitions - {""}

    def _relate_run(self, key: SpanKey, app: AppKey) -> None:
        run = self.records[key]
        if run.experiment_id is not None:
            original_id = app[1].removesuffix(f"@{run.experiment_id}")
            self.dependents[self._full_ids.of_app((app[0], original_id))].add(app)
        elif run.forked_from is not None:
            self.forked_from[app] = self._full_ids.of_app(run.forked_from)

        step_key = self._enclosing_step(key)
        if step_key is not None:
            caller = self.app_of[step_key]
            # A worker that an action starts inherits that step as the parent of all its runs,
            # though it may go on to serve other users.
            is_later = run.start > self.records[step_key].end
            is_same_user = app[0] != "" and app[0] == caller[0]
            # An action may also open or continue a conversation for someone else.
            is_for_a_user = app[0] in self._partitions_of_users
            if (is_later or is_for_a_user) and run.spawner_id is None and not is_same_user:
                self.detached_runs.add(key)
            elif caller != app:
                self.caller_of[key] = caller
        elif run.spawner_id is not None:
            spawner = self._spawner_of(app, self._full_ids.of(run.spawner_id))
            self.caller_of[key] = spawner
            self.spawned_runs[spawner].append(key)

    def _spawner_of(self, app: AppKey, spawner_id: str) -> AppKey:
        """Return the parent that a run names. Spans lack its partition, which a database has."""
        if app in self.stored:
            stored_parent = self.stored[app].spawned_by
            if stored_parent is not None and stored_parent[1] == spawner_id:
                return stored_parent
        if app[0]:  # An app with the same id in another partition is probably another user's.
            return app[0], spawner_id
        return self._app_meant_by(("", spawner_id))

    def _enclosing_step(self, key: SpanKey) -> SpanKey | None:
        for ancestor in self.ancestors_of(key):
            if self.records[ancestor].role == "step":
                return ancestor
        return None

    def ancestors_of(self, key: SpanKey) -> Iterator[SpanKey]:
        """Yield the spans above a span, the nearest first, up to the first that is missing."""
        for _ in range(MAX_NESTING):  # Damaged links could form a cycle.
            key = self.records[key].parent
            if key not in self.records:
                return
            yield key

    def known_apps(self) -> set[AppKey]:
        """Return every app that something names, even if only as a parent."""
        apps = {*self.spans_of, *self.stored, *self.dependents, *self.spawned_runs}
        return apps | set(self.forked_from.values())
