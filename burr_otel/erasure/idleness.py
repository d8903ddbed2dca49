"""Finds the apps that have taken no step since some time, in the files or in the database."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from burr_otel.erasure.relations import Relations
from burr_otel.reading.spans import AppKey


class Activity(NamedTuple):
    """The apps that are idle, and those that must stay. A shared app may be in neither set."""

    idle: set[AppKey]
    active: set[AppKey]
    """The apps that have a recent step, or a child with one."""


def find_activity(relations: Relations, since: int, known_active: set[AppKey]) -> Activity:
    """Return which apps are idle. A parent and its children stay or go together.

    Args:
        relations: The spans and the stored apps.
        since: The time from which a step counts as recent, in nanoseconds since 1970.
        known_active: The apps that the database has refused to delete as idle.
    """
    apps = {*relations.spans_of, *relations.stored}
    recent = {app for app in apps if _last_activity(relations, app) >= since} | known_active

    parents: dict[AppKey, set[AppKey]] = defaultdict(set)
    children: dict[AppKey, set[AppKey]] = defaultdict(set)
    for app, runs in relations.runs_of.items():
        callers = {relations.caller_of.get(run) for run in runs}
        for caller in filter(None, callers):
            children[caller].add(app)
            if len(callers) == 1:
                parents[app].add(caller)
    for app, stored in relations.stored.items():
        if stored.spawned_by is not None:
            parents[app].add(stored.spawned_by)
            children[stored.spawned_by].add(app)
    for app_id in relations.unclear_feedback:
        for app in relations.apps_by_id[app_id]:
            children[app].add(("", app_id))
    for app, dependents in relations.dependents.items():
        children[app] |= dependents
        if app in apps:
            # The new run of an experiment is a copy, and is as old as its original.
            recent -= dependents - relations.stored.keys()

    active = _reachable(recent, parents)
    return Activity(apps - _reachable(active, children), active)


def _last_activity(relations: Relations, app: AppKey) -> int:
    """Return the time of an app's last step, or of its last span if no step of it is known."""
    records = [relations.records[key] for key in relations.spans_of.get(app, ())]
    # A span inside a step counts too, since the step itself may not have ended yet.
    times = [record.end for record in records if record.role in ("step", "fragment", None)]
    if app in relations.stored:
        times.append(relations.stored[app].last_saved)
    return max(times or [record.end for record in records])


def _reachable(starts: Iterable[AppKey], links: Mapping[AppKey, set[AppKey]]) -> set[AppKey]:
    found = set(starts)
    pending = list(found)
    while pending:
        new_apps = links.get(pending.pop(), set()) - found
        found |= new_apps
        pending += new_apps
    return found
