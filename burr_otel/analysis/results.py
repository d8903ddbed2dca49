"""This module gives the result of each step's action, without references to the state."""

from __future__ import annotations

import copy
from typing import Any

from burr_otel import names
from burr_otel.analysis.notes import own_states
from burr_otel.history.apps import App, Step
from burr_otel.history.gaps import Gap, GapKind
from burr_otel.notation import markers
from burr_otel.notation.text import pointer_keys


def results(app: App) -> dict[Step, Any]:
    """Return what the action of each of the app's steps returned beside the state, or None.

    A span has a marker for a large part that the state holds too. That part is filled in, unless
    the spans do not give it.
    """
    found = {step: step.json_attribute(names.RESULT)[0] for step in app.steps}
    state_keys = {step: keys for step, result in found.items() if (keys := _references(result))}
    if not state_keys:
        return found
    # Each step comes twice, and the second time the builder has the state after it.
    seen: set[Step] = set()
    for step, builder, _ in own_states(app):
        if step in seen:
            for key, state_key in state_keys.get(step, {}).items():
                if state_key in builder.state:
                    found[step][key] = copy.deepcopy(builder.state[state_key])
        seen.add(step)
    return found


def gap_in_result(step: Step) -> Gap | None:
    """Return a gap if the step's result is only a preview, because the rest was lost on the way."""
    _, loss = step.json_attribute(names.RESULT)
    return loss and Gap(GapKind.STEP_RESULT_TRUNCATED, step.ref, cause=loss)


def _references(result: Any) -> dict[str, str]:
    """Return the state key that each marker in a result stands for, by its key in the result."""
    state_keys = {}
    for key, item in result.items() if type(result) is dict else ():
        if type(item) is str and (marker := markers.SAME_AS.fullmatch(item)):
            state_keys[key] = pointer_keys(marker[1])[0]
    return state_keys
