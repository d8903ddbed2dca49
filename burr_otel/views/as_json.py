"""The answers as JSON data."""

from __future__ import annotations

from typing import Any

from burr_otel import names
from burr_otel.analysis import App, Blame, Comparison, Family, Side, Step
from burr_otel.views.text import JaegerUrls

Json = dict[str, Any]


def summary(app: App) -> Json:
    return {
        "app_id": app.app_id,
        "partition_key": app.partition_key or None,
        "steps": len(app.steps),
        "outcome": app.outcome,
        "forked_from": app.forked_from and vars(app.forked_from),
        "spawned_by": app.spawned_by and vars(app.spawned_by),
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


def _step(step: Step) -> Json:
    return (place(step) or {}) | {
        "status": step.status,
        "error": step.span.error,
        "why": step.why,
        "attempt": step.attempt,
        "waited": step.waited,
        "fallback": step.fallback,
        "origin": step[names.ORIGIN_KIND],
        "seconds": step.seconds,
        "tokens": step.tokens,
        "inputs": step.inputs,
        "edits": step.edits,
        "diff": step.diff,
        "children": [child.app_id for child in step.children],
    }


def show(app: App) -> Json:
    turns = [
        {
            "trace_id": turn.trace_id,
            "method": turn[names.METHOD],
            "stop_reason": turn[names.STOP_REASON],
            "next_action": turn[names.NEXT_ACTION],
            "steps": [_step(step) for step in turn.steps],
        }
        for turn in app.turns
    ]
    return summary(app) | {"turns": turns}


def lineage(family: Family, urls: JaegerUrls) -> Json:
    return {
        "apps": [
            summary(member.app)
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
        "first_differing_step": first and _step(first),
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
