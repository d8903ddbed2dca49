"""This module separates conversations that have the same app id in different services.

Staging and production may both have a `ticket-1`. But one conversation may also pass from a web
server to a worker. So the turns of another service belong to a conversation only if their steps are
linked to its own.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from burr_otel import names
from burr_otel.history.apps import App, Step, Turn
from burr_otel.history.history import History
from burr_otel.reading.spans import SpanKey
from burr_otel.reading.suggestions import names_meant


def has_namesakes_in_services(app: App) -> bool:
    """Return whether the app's id was started more than once, and several services ran it."""
    return bool(app.restarts) and len({turn.service for turn in app.turns}) > 1


def service_meant(typed: str | None, services: Iterable[str | None]) -> str | None:
    """Return the one of `services` that the user means, or None unless there is exactly one."""
    if typed is None:
        return None
    matches = names_meant(typed, filter(None, services))
    if len(matches) != 1:
        return None
    return matches.pop()


def for_service(history: History, service: str | None) -> History:
    """Return `history` without the other services' conversations that share an id with this one's.

    If there is none, or `service` is None, the result is `history` itself.
    """
    if service is None:
        return history
    dropped: set[SpanKey] = set()
    for app in filter(has_namesakes_in_services, history.apps.values()):
        exact_name = service_meant(service, (turn.service for turn in app.turns))
        if exact_name is not None:
            for turn in _unrelated_turns(app, exact_name):
                dropped.update(step.span.key for step in turn.steps)
                if turn.span is not None:
                    dropped.add(turn.span.key)
    if not dropped:
        return history
    spans = history.spans
    runs = {key: span for key, span in spans.runs.items() if key not in dropped}
    steps = {key: span for key, span in spans.steps.items() if key not in dropped}
    continued = {key: pieces for key, pieces in spans.continued.items() if key not in dropped}
    return History(replace(spans, runs=runs, steps=steps, continued=continued))


def _unrelated_turns(app: App, service: str) -> list[Turn]:
    """Return the turns that go back to another start of the app than any turn of `service`."""
    start_of: dict[Step | None, Step] = {}
    for step in app.steps:  # Each step comes after the one that it starts from.
        start_of[step] = start_of.get(step.previous, step)
    own_starts = {
        start_of[step] for turn in app.turns if turn.service == service for step in turn.steps
    }

    def is_unrelated(turn: Turn) -> bool:
        if not turn.steps:
            return turn.service != service
        start = start_of[turn.steps[0]]
        # After a lost step, it is not known which conversation a turn belongs to.
        is_true_start = start[names.FIRST_STEP] or start[names.ORIGIN_KIND] == "fork"
        return bool(is_true_start) and start not in own_starts

    return list(filter(is_unrelated, app.turns))
