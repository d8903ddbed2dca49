"""The spans of one family, whole, and of no other app."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from burr_otel import names
from burr_otel.analysis.lineage import lineage
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_all
from burr_otel.history.history import History
from burr_otel.reading.formats import Resource
from burr_otel.reading.otlp import SpanKey


class Export(NamedTuple):
    resources: list[Resource]
    apps: list[App]
    spans: int
    gaps: list[str]


def family_spans(history: History, app: App) -> Export:
    """With its ancestors, their forks, and all their children. It needs `Spans.originals`."""
    family = lineage(history, app)
    spawned = defaultdict(list)
    for other in history.apps.values():
        if other.spawned_by is not None:
            spawned[other.spawned_by.partition_key, other.spawned_by.app_id].append(other)
    apps = [member.app for member in family.members]
    for one in apps:
        apps += spawned.pop((one.partition_key, one.app_id), ())

    wanted, resources = _keys(history, apps), []
    # An app that several conversations call is there only with the turns that these called.
    apps += [a for a in history.apps.values() if a not in apps and _has_turn_among(a, wanted)]
    count = len(wanted)
    for resource in history.spans.originals or ():
        scopes = []
        for scope in resource.get("scopeSpans") or ():
            own = {(s["traceId"], s["spanId"]): s for s in scope.get("spans") or ()}
            if kept := [span for key, span in own.items() if key in wanted]:
                scopes.append(scope | {"spans": kept})
                wanted -= own.keys()  # a span may have been sent twice
        if scopes:
            resources.append(resource | {"scopeSpans": scopes})
    missing = describe_all(step.gap_before for one in apps for step in one.steps)
    return Export(
        resources, list(dict.fromkeys(apps)), count - len(wanted), [*family.gaps, *missing]
    )


def _has_turn_among(app: App, keys: set[SpanKey]) -> bool:
    return any(turn.span and turn.span.key in keys for turn in app.turns)


def _keys(history: History, apps: list[App]) -> set[SpanKey]:
    """Their runs and steps and what is below those, even below a step that was lost."""
    spans, names_of = history.spans, {(app.partition_key, app.app_id) for app in apps}
    below = defaultdict(list)
    for key, parent in spans.parents.items():
        below[parent].append(key)
    for key, span in (spans.runs | spans.steps).items():
        below[span.parent].append(key)
    queue = [
        key
        for key, span in (spans.runs | spans.steps).items()
        if (span.attributes.get(names.PARTITION_KEY, ""), span.attributes[names.APP_ID]) in names_of
    ]
    for key, pieces in spans.continued.items():
        if any(one.app in names_of for one in pieces.values()):
            queue.append(key)
    for key in queue:
        queue += below.pop(key, ())
    return set(queue)
