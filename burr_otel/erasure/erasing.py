"""Defines `erase()`, which plans an erasure, asks for approval, and then carries it out."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable

from burr_otel.erasure.database import Database, StoredApp
from burr_otel.erasure.full_ids import FullIds
from burr_otel.erasure.idleness import find_activity
from burr_otel.erasure.outcome import Erasure, describe
from burr_otel.erasure.records import Record
from burr_otel.erasure.relations import Relations
from burr_otel.erasure.request import Request
from burr_otel.erasure.selection import Selection
from burr_otel.erasure.trace_files import TraceFiles
from burr_otel.history.times import Moment
from burr_otel.reading.checkpoints import DEFAULT_TABLE, open_store
from burr_otel.reading.index.cache import delete_all_indexes
from burr_otel.reading.paths import Place
from burr_otel.reading.spans import AppKey, SpanKey

_MAX_PASSES = 5


def erase(
    traces: Place | Iterable[Place],
    *,
    partition_key: object = None,
    app_id: object = None,
    idle_since: Moment | None = None,
    db: Place | None = None,
    table: str = DEFAULT_TABLE,
    vacuum: bool = False,
    confirm: Callable[[Erasure], bool] | None = None,
) -> Erasure:
    """Remove some apps, with their children and feedback, from trace files and a database.

    This also deletes every index of this account. Others may append to the files meanwhile. If the
    call is interrupted, the same call finishes the work. Check the result's `gaps`, which say what
    had to be left.

    Args:
        traces: Files, folders or glob patterns. The list may be empty.
        partition_key: Erase every app of this partition. With `app_id`, erase only that app.
        app_id: Erase the app with this id.
        idle_since: Erase the apps that have taken no step since this time, or for this long.
        db: A SQLite file, or a PostgreSQL URL or connection string.
        table: The table that holds the checkpoints.
        vacuum: Whether to rewrite even a SQLite file so large that other writers may time out.
        confirm: Gets the plan before anything is changed, and returns whether to go on. It is not
            called if there is nothing to remove.

    Raises:
        ValueError: The arguments do not say what to erase.
        TraceError: The app id is in several partitions, or a file or the database cannot be used.
    """
    request = Request.checked(partition_key, app_id, idle_since)
    places = [traces] if isinstance(traces, str | os.PathLike) else list(traces)
    with contextlib.ExitStack() as stack:
        store = None
        if db is not None:
            store = stack.enter_context(open_store(os.fspath(db), table))
        database = Database(store)
        files = TraceFiles(places, database.paths)
        return _Eraser(request, files, database).run(confirm, vacuum)


class _Eraser:
    """One erasure. It remembers what it has removed, to recognize late spans and new copies."""

    def __init__(self, request: Request, files: TraceFiles, database: Database) -> None:
        self._request = request
        self._is_retention = request.idle_since is not None
        self._files = files
        self._database = database
        self._stored: dict[AppKey, StoredApp] = {}
        self._refused_apps: set[AppKey] = set()
        """The apps that turned out to be active when the database was asked to delete them."""
        self._erased_records: dict[SpanKey, Record] = {}
        self._done = Erasure(is_done=True)

    def run(self, confirm: Callable[[Erasure], bool] | None, must_vacuum: bool) -> Erasure:
        """Plan the erasure, and carry it out unless `confirm` declines."""
        with self._files.locked():
            selection, plan = self._look()
        if confirm is not None and not plan.is_empty and not confirm(plan):
            return plan
        is_approved = confirm is None or not plan.is_empty

        self._database.check_writable()
        with self._files.locked():
            # Each pass looks again. Apps may have taken steps while the question was open, and
            # spans may have arrived or been copied during the pass before.
            for _ in range(_MAX_PASSES):
                if is_approved:
                    selection, plan = self._look()
                self._files.finish_earlier_erasure()
                if plan.is_empty:
                    self._note(plan)
                    break
                self._carry_out(selection)
            else:
                self._done.gaps.append(
                    "New spans or checkpoints of these apps keep arriving. Stop them, and run "
                    "this again."
                )
        # These two happen even if nothing was found, since a killed run may have done the rest.
        delete_all_indexes()
        reason_not_to_vacuum = None if must_vacuum else self._database.why_not_to_vacuum()
        if reason_not_to_vacuum is None:
            self._done.gaps += self._database.remove_deleted_bytes()
        elif self._is_retention:
            self._done.warnings.append(reason_not_to_vacuum)
        else:
            self._done.gaps.append(reason_not_to_vacuum)
        self._warn_of_mentions()
        return self._done

    def _look(self) -> tuple[Selection, Erasure]:
        """Read what has changed, choose what to erase, and check that its files are writable."""
        self._files.refresh()
        self._stored = self._database.list_apps(with_forks=not self._is_retention)
        selection = self._select()
        plan = self._describe(selection)
        for file in self._files.files:
            if file.name in plan.spans or file.is_half_erased:
                file.check_writable()
        return selection, plan

    def _select(self) -> Selection:
        request = self._request
        names = [name for app in (*self._stored, *self._done.apps) for name in app]
        full_ids = FullIds([*names, request.partition_key or "", request.app_id or ""])
        records = self._erased_records | self._files.records()
        relations = Relations(records, self._stored, full_ids, self._done.apps)
        if request.idle_since is not None:
            idle, active = find_activity(relations, request.idle_since, self._refused_apps)
            return Selection(relations, idle, active)
        apps = request.named_apps(relations.known_apps() | self._done.apps, full_ids)
        if request.app_id is not None and apps:
            # Another user may start an app with this id before the next pass.
            self._request = request._replace(partition_key=next(iter(apps))[0])
        return Selection(relations, apps | self._done.apps, active_apps=set())

    def _describe(self, selection: Selection) -> Erasure:
        return describe(selection, self._files.files, self._is_retention)

    def _carry_out(self, selection: Selection) -> None:
        """Erase the selection, in an order that lets a later run find whatever is left.

        The database goes before the runs and steps, which alone show some apps to be children.
        """
        if self._is_retention:
            selection = self._delete_idle_apps(selection)
        self._note(self._describe(selection))
        # Feedback may be tied to its partition only by the database, so it goes first.
        evaluations = selection.evaluations
        for keys in selection.rounds(evaluations):
            self._files.erase(keys)
        if not self._is_retention:
            self._database.delete(selection.stored_apps, idle_since=None)
        for keys in selection.rounds(selection.distances.keys() - evaluations):
            self._files.erase(keys)
        for key in selection.distances:
            self._erased_records[key] = selection.relations.records[key]

    def _delete_idle_apps(self, selection: Selection) -> Selection:
        """Delete the chosen apps from the database, and choose again without any that woke up.

        Parents go first, so that the children of one that has just taken a step are kept.
        """
        relations = selection.relations
        called_apps = {relations.app_of[run] for run in relations.caller_of}
        called_apps |= {app for app, stored in self._stored.items() if stored.spawned_by}
        for apps_to_skip in (called_apps, selection.stored_apps - called_apps):
            apps = selection.stored_apps - apps_to_skip
            if not apps:
                continue
            self._database.delete(apps, self._request.idle_since)
            refused_apps = apps & self._database.list_apps(with_forks=False).keys()
            if refused_apps:
                self._refused_apps |= refused_apps
                selection = self._select()
        return selection

    def _warn_of_mentions(self) -> None:
        """Name the files in which another span has the erased id, such as a login request's."""
        name = self._request.app_id or self._request.partition_key
        if name is None:
            return
        for file in self._files.files:
            if file.has_attribute_value(name):
                self._done.warnings.append(
                    f"{file.name} still has {name!r} in a span that belongs to no erased app."
                )

    def _note(self, plan: Erasure) -> None:
        """Add the work of one pass to the result."""
        done = self._done
        if not plan.is_empty:
            done.apps |= plan.apps
        done.stored_apps |= plan.stored_apps
        done.shared_apps |= plan.shared_apps
        done.spans += plan.spans
        done.gaps = list(dict.fromkeys(done.gaps + plan.gaps))
        done.warnings = list(dict.fromkeys(done.warnings + plan.warnings))
