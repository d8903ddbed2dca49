"""This module picks the spans that `burr-otel export` writes: those of one family, and no others.

A family is an app with its ancestors and all of their forks. The export also holds their children,
which are the apps that their steps spawned, as a map does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from burr_otel import names
from burr_otel.analysis.lineage import lineage
from burr_otel.history.apps import App
from burr_otel.history.gap_messages import describe_gaps
from burr_otel.history.history import History
from burr_otel.reading.formats import Resource
from burr_otel.reading.spans import SpanKey


class Export(NamedTuple):
    """The spans of one family, as they were read."""

    resources: list[Resource]
    """The items of OTLP's `resourceSpans`."""
    apps: list[App]
    span_count: int
    """How many spans `resources` holds."""
    gaps: list[str]


def family_spans(history: History, app: App) -> Export:
    """Return the spans of `app`, its ancestors, their forks, and the children of all of these.

    `history` must have been read with `Spans.originals`, which keeps the spans as they came.
    """
    family = lineage(history, app)
    apps = _with_children(history, [member.app for member in family.members])
    wanted = _span_keys_of(history, apps)
    # An app that several conversations call is exported with only the turns that this family ran.
    apps += [
        other for other in history.apps.values() if other not in apps and _has_turn(other, wanted)
    ]
    resources, span_count = _keep_spans(history.spans.originals or (), wanted)
    steps = [step for one in apps for step in one.steps if step.span.key in wanted]
    missing_steps = describe_gaps(
        gap for step in steps for gap in (step.gap_before, *step.gaps_in_children)
    )
    return Export(resources, list(dict.fromkeys(apps)), span_count, [*family.gaps, *missing_steps])


def conversation_spans(history: History, apps: list[App]) -> list[Resource]:
    """Return the spans of `apps`, their ancestors and their children, but not of other forks."""
    owners = dict.fromkeys(step.app for app in apps for step in app.line())
    wanted = _span_keys_of(history, _with_children(history, list(owners)))
    resources, _ = _keep_spans(history.spans.originals or (), wanted)
    return resources


def _with_children(history: History, parents: list[App]) -> list[App]:
    """Return `parents`, followed by the apps that they spawned, directly or not."""
    children = defaultdict(list)
    for app in history.apps.values():
        if app.spawned_by is not None:
            children[app.spawned_by.partition_key, app.spawned_by.app_id].append(app)
    apps = list(parents)
    for app in apps:  # The list grows during the loop.
        apps += children.pop((app.partition_key, app.app_id), ())
    return apps


def _has_turn(app: App, keys: set[SpanKey]) -> bool:
    return any(turn.span and turn.span.key in keys for turn in app.turns)


def _span_keys_of(history: History, apps: list[App]) -> set[SpanKey]:
    """Return the keys of the apps' runs, steps and feedback, and of all the spans below those."""
    spans = history.spans
    app_keys = {(app.partition_key, app.app_id) for app in apps}
    children = defaultdict(list)
    for key, parent in spans.parents.items():
        children[parent].append(key)
    keys = [span.key for app in app_keys for span in history.feedback_spans.get(app, ())]
    for key, span in (spans.runs | spans.steps).items():
        children[span.parent].append(key)
        if (
            span.attributes.get(names.PARTITION_KEY, ""),
            span.attributes[names.APP_ID],
        ) in app_keys:
            keys.append(key)
    # A continuation names its app, so it leads to the spans below a step whose own span was lost.
    for key, continuations in spans.continued.items():
        if any(continuation.app in app_keys for continuation in continuations.values()):
            keys.append(key)
    for key in keys:  # The list grows during the loop.
        keys += children.pop(key, ())
    return set(keys)


def _keep_spans(resources: Iterable[Resource], wanted: set[SpanKey]) -> tuple[list[Resource], int]:
    """Return copies of `resources` that hold only the wanted spans, and the number of those."""
    unseen = set(wanted)
    kept_resources = []
    for resource in resources:
        kept_scopes = []
        for scope in resource.get("scopeSpans") or ():
            by_key = {(span["traceId"], span["spanId"]): span for span in scope.get("spans") or ()}
            kept_spans = [span for key, span in by_key.items() if key in unseen]
            if kept_spans:
                kept_scopes.append(scope | {"spans": kept_spans})
                unseen -= by_key.keys()  # A span that was sent twice is written once.
        if kept_scopes:
            kept_resources.append(resource | {"scopeSpans": kept_scopes})
    return kept_resources, len(wanted) - len(unseen)
