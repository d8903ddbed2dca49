"""The answers as JSON data."""

from __future__ import annotations

from typing import Any

from burr_otel import names
from burr_otel.analysis import App, Blame, Comparison, Family, Found, Side, Stats, Step, Summary
from burr_otel.history.messages import Message, role_of, text_of
from burr_otel.history.times import local_time
from burr_otel.views.selection import EVERYTHING, Selection
from burr_otel.views.text import JaegerUrls

Json = dict[str, Any]


def summary(app: Summary) -> Json:
    return {
        "app_id": app.app_id,
        "partition_key": app.partition_key or None,
        "steps": app.steps,
        "outcome": app.outcome,
        "forked_from": app.forked_from and vars(app.forked_from),
        "spawned_by": app.spawned_by and vars(app.spawned_by),
        "started": app.started.isoformat(),
        "last_active": app.last_active.isoformat(),
        "turn_count": len(app.periods),
        "seconds": app.seconds,
        "slowest_turn_seconds": app.slowest_turn,
        "errors": app.errors,
        "error_types": app.error_types,
        "next_action": app.next_action,
        "tokens": app.spending.tokens,
        **app.spending._asdict(),
    }


def runs(found: Found) -> Json:
    return {"apps": list(map(summary, found.summaries))}


def stats(figures: Stats) -> Json:
    return {
        "by": figures.by,
        "apps": len(figures.found),
        "rows": [row._asdict() for row in figures.rows],
        "total": figures.total._asdict(),
    }


def place(step: Step | None) -> Json | None:
    if step is None:
        return None
    return {
        "app_id": step.app.app_id,
        "sequence_id": step.sequence_id,
        "action": step.action,
        "trace_id": step.span.key[0],
        "span_id": step.span.key[1],
    }


def step(one: Step, chosen: Selection = EVERYTHING) -> Json:
    return (place(one) or {}) | {
        "status": one.status,
        "error": one.error,
        "error_type": one.error_type,
        "why": one.why,
        "attempt": one.attempt,
        "waited": one.waited,
        "fallback": one.fallback,
        "origin": one[names.ORIGIN_KIND],
        "started": one.started.isoformat(),
        "seconds": one.seconds,
        "tokens": one.tokens,
        "input_tokens": one.input_tokens,
        "output_tokens": one.output_tokens,
        "cost": one.cost,
        "inputs": one.inputs,
        "edits": chosen.changes(one.edits),
        "diff": chosen.changes(one.diff),
        "children": [child.app_id for child in one.children],
    }


def show(app: App, chosen: Selection = EVERYTHING) -> Json:
    turns = [
        {
            "number": number,
            "trace_id": turn.trace_id,
            "started": local_time(turn.start).isoformat(),
            "seconds": (turn.end - turn.start) / 1e9,
            "method": turn[names.METHOD],
            "stop_reason": turn[names.STOP_REASON],
            "next_action": turn[names.NEXT_ACTION],
            "error": turn.error,
            "steps": [step(one, chosen) for one in steps],
        }
        for number, turn, steps in chosen.turns(app)
    ]
    return summary(Summary.of(app)) | {"turns": turns}


def message(said: Message) -> Json:
    value = said.value
    parts = {"role": role_of(value), "content": text_of(value), "message": value}
    return (place(said.step) or {}) | {"started": said.step.started.isoformat()} | parts


def chat(app: App, pointer: str, messages: list[Message]) -> Json:
    return summary(Summary.of(app)) | {"key": pointer, "messages": list(map(message, messages))}


def lineage(family: Family, urls: JaegerUrls) -> Json:
    return {
        "apps": [
            summary(Summary.of(member.app))
            | {
                "depth": member.depth,
                "overrides": member.overrides,
                "jaeger_url": member.first_step and urls.step(member.first_step),
            }
            for member in family.members
        ]
    }


def _side(side: Side) -> Json:
    first = side.first_differing_step
    return {
        "app_id": side.app.app_id,
        "steps": len(side.steps),
        "seconds": side.seconds,
        "tokens": side.tokens,
        "overrides": side.overrides,
        "first_differing_step": first and step(first),
    }


def diff(found: Comparison) -> Json:
    return {
        "parted_after": place(found.parted_after),
        "a": _side(found.a),
        "b": _side(found.b),
        "is_parting_known": found.is_parting_known,
        "is_first_difference_known": found.is_first_difference_known,
        "differences": found.differences,
        "not_compared": found.not_compared,
    }


def blame(found: Blame) -> Json:
    changes = [
        (place(touch.step) or {})
        | {"outside_step": touch.outside_step, "operations": touch.operations}
        for touch in found.changes
    ]
    return {"key": found.key, "changes": changes}
