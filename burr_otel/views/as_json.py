"""Builds the data that the commands print with `--json`.

Users' scripts depend on these keys, so a key must not be renamed or removed.
"""

from __future__ import annotations

from typing import Any

from burr_otel import names
from burr_otel.analysis import (
    App,
    Blame,
    Call,
    ChatMessage,
    Comparison,
    Family,
    Feedback,
    Found,
    Message,
    Side,
    Stats,
    Step,
    Summary,
)
from burr_otel.analysis.compare import Pause
from burr_otel.history.times import local_time
from burr_otel.history.tracebacks import traceback_of
from burr_otel.views.selection import EVERYTHING, Selection
from burr_otel.views.step_details import StepDetails
from burr_otel.views.text import JaegerUrls

Json = dict[str, Any]

_OPTIONAL_KEYS_OF_CALL = "host", "inside", "yielded", "raised", "replayed"


def _summary(app: Summary) -> Json:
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
        "is_running": app.is_running,
        "status": app.status,
        "services": app.services,
        "release": app.turns[-1].release,
        "releases": app.releases,
        "feedback": app.latest_feedback,
        "first_words": app.first_words or None,
        "tokens": app.spending.tokens,
        **app.spending._asdict(),
    }


def runs(found: Found) -> Json:
    """Return a summary of each app that a search found."""
    return {"apps": list(map(_summary, found.summaries))}


def stats(statistics: Stats) -> Json:
    """Return the statistics of each group, and their total."""
    return {
        "by": statistics.by,
        "apps": len(statistics.apps),
        "rows": [row._asdict() for row in statistics.rows],
        "total": statistics.total._asdict(),
    }


def _step_identity(step: Step) -> Json:
    return {
        "app_id": step.app.app_id,
        "sequence_id": step.sequence_id,
        "action": step.action,
        "trace_id": step.trace_id,
        "span_id": step.span_id,
    }


def step(recorded: Step, selection: Selection = EVERYTHING) -> Json:
    """Return one step, without the changes that `selection` hides."""
    return _step_identity(recorded) | {
        "status": recorded.status,
        "error": recorded.error,
        "error_type": recorded.error_type,
        "why": recorded.why,
        "attempt": recorded.attempt,
        "waited": recorded.waited,
        "fallback": recorded.fallback,
        "origin": recorded[names.ORIGIN_KIND],
        "started": recorded.started.isoformat(),
        "seconds": recorded.seconds,
        "tokens": recorded.tokens,
        "input_tokens": recorded.input_tokens,
        "output_tokens": recorded.output_tokens,
        "cost": recorded.cost,
        "inputs": recorded.inputs,
        "edits": selection.changes(recorded.edits),
        "diff": selection.changes(recorded.diff),
        "children": [child.app_id for child in recorded.children],
    }


def detailed_step(recorded: Step, selection: Selection, details: StepDetails) -> Json:
    """Return one step with its calls and its result."""
    return step(recorded, selection) | {
        "calls": list(map(_call, details.calls.by_step.get(recorded, ()))),
        "result": details.results[recorded],
        "traceback": traceback_of(recorded),
    }


def _call(call: Call) -> Json:
    data = {"kind": call.kind, "function": call.function, "arguments": call.arguments}
    data |= {key: call.entry[key] for key in _OPTIONAL_KEYS_OF_CALL if key in call.entry}
    if "returned" in call.entry:
        data["returned"] = call.returned
    data["error"] = call.error
    if call.kind in ("model", "logged"):
        data["answer"] = "\n".join(answer.text for answer in call.answer)
        data["ending"] = call.ending
    if call.on_span:  # Otherwise `arguments` has the prompt.
        data["prompt"] = list(map(_message, call.prompt))
    if counts := call.model_call:
        data |= {
            "model": counts.usage.model,
            "input_tokens": counts.usage.input_tokens,
            "output_tokens": counts.usage.output_tokens,
            "cache_read_tokens": counts.usage.cache_read_tokens,
            "cache_write_tokens": counts.usage.cache_write_tokens,
            "cost": None if counts.is_replayed else counts.cost,
            "seconds": counts.seconds,
            "tools": list(counts.tools),
            "replayed": counts.is_replayed,
        }
    return data


def show(app: App, selection: Selection = EVERYTHING, details: StepDetails | None = None) -> Json:
    """Return the summary of `app`, with its selected turns and steps."""
    details = details or StepDetails(app)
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
            "service": turn.service,
            "release": turn.release,
            "feedback": list(map(feedback, turn.feedback)),
            "steps": [detailed_step(recorded, selection, details) for recorded in steps],
        }
        for number, turn, steps in selection.turns(app)
    ]
    without_turn = [feedback(one) for one in app.feedback if one.turn is None]
    return _summary(Summary.of(app)) | {"turns": turns, "feedback_without_turn": without_turn}


def feedback(entry: Feedback) -> Json:
    """Return one piece of feedback."""
    return {
        "name": entry.name,
        "value": entry.value,
        "label": entry.label,
        "comment": entry.comment,
        "sequence_id": entry.sequence_id,
        "given": entry.given.isoformat(),
    }


def _message(said: Message) -> Json:
    parts = [part._asdict() for part in said.parts]
    return {"role": said.role, "content": said.text, "parts": parts}


def message(chat_message: ChatMessage) -> Json:
    """Return one chat message, with the step that added it."""
    return _step_identity(chat_message.step) | {
        "started": chat_message.step.started.isoformat(),
        **_message(chat_message.message),
        "message": chat_message.value,
    }


def chat(app: App, pointer: str, messages: list[ChatMessage]) -> Json:
    """Return the summary of `app`, with the messages of the list at `pointer` in its state."""
    return _summary(Summary.of(app)) | {"key": pointer, "messages": list(map(message, messages))}


def lineage(family: Family, urls: JaegerUrls) -> Json:
    """Return a tree of forks as a flat list, in which each app has its depth."""
    return {
        "apps": [
            _summary(Summary.of(member.app))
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


def diff(comparison: Comparison) -> Json:
    """Return where two apps diverge, and how their steps and their final states differ."""
    return {
        "parted_after": comparison.parted_after and _step_identity(comparison.parted_after),
        "a": _side(comparison.a),
        "b": _side(comparison.b),
        "is_parting_known": comparison.is_parting_known,
        "is_first_difference_known": comparison.is_first_difference_known,
        "first_other_ids": comparison.first_other_ids
        and _step_identity(comparison.first_other_ids),
        "differences": comparison.differences,
        "not_compared": comparison.not_compared,
        "pause": comparison.pause and _pause(comparison.pause),
    }


def _pause(pause: Pause) -> Json:
    return {
        "app_id": pause.app.app_id,
        "next_action": pause.next_action,
        "later_steps": len(pause.later_steps),
        "so_far": diff(pause.comparison),
    }


def blame(key_history: Blame) -> Json:
    """Return every change to one key, each with the step that made it."""
    changes = [
        _step_identity(change.step)
        | {"outside_step": change.outside_step, "operations": change.operations}
        for change in key_history.changes
    ]
    return {"key": key_history.key, "changes": changes}
