"""Chooses the prompts that a report may hold, since a report is made to be passed on.

The hook redacts its own spans, but not those of other libraries. So a prompt on an instrumentor's
span may repeat a value that the hook hid, and the report then leaves that prompt out.
"""

from __future__ import annotations

import dataclasses

from burr_otel import names
from burr_otel.analysis import App, Call, Calls, Step, calls
from burr_otel.notation import markers
from burr_otel.shown_values import has_secret


def calls_for_report(app: App) -> Calls:
    """Return the app's calls, without the prompts of other libraries that may reveal something."""
    found = calls(app)
    if not any(map(_is_from_other_library, found.calls)):
        return found
    has_hidden_values = any(map(_hides_a_value, [*app.line(), *app.steps]))
    for step, step_calls in found.by_step.items():
        kept = []
        for call in step_calls:
            if not _is_from_other_library(call) or not (has_hidden_values or _has_secret(call)):
                kept.append(call)
            elif call.model_call is not None:
                kept.append(dataclasses.replace(call, on_span=None))
        found.by_step[step] = kept
    return found


def _is_from_other_library(call: Call) -> bool:
    return call.on_span is not None and not call.on_span.is_logged


def _has_secret(call: Call) -> bool:
    return any(has_secret(message.text) for message in call.prompt + call.answer)


def _hides_a_value(step: Step) -> bool:
    """Return whether the hook redacted or excluded a value of the step, or exported only keys."""
    if step[names.REDACTED]:
        return True
    for patch in step.recorded_patches():
        for operation in patch.operations or ():
            if operation["op"] != "remove" and operation.keys().isdisjoint(("value", "splices")):
                return True
            if markers.EXCLUDED[:-1] in str(operation.get("value")):
                return True
    return False
