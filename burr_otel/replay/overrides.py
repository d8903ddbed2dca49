"""Validates the values that a user sets in the state of a fork, as with `--set KEY=JSON`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from burr_core import State
from burr_core.state import is_reserved
from burr_otel.reading import TraceError
from burr_otel.reading.suggestions import did_you_mean
from burr_otel.replay.agent import Agent


def validate_overrides(
    agent: Agent, state: State[Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `values`, converted to the types that they must have in `state`.

    A dict that replaces a pydantic model becomes a model of the same class. If the agent's state is
    typed, each value then becomes what the state's model makes of it.

    Raises:
        TraceError: The state lacks one of the keys, or a model rejects a value.
    """
    state_keys = [key for key in state if not is_reserved(key)]
    for key in values:
        if key not in state_keys:
            raise TraceError(
                f"The state has no key {key!r}.{did_you_mean(key, state_keys, cutoff=0)}"
            )
    overrides = dict(values)
    try:
        for key, value in values.items():
            old_type = type(state[key])
            if hasattr(old_type, "model_validate") and type(value) is dict:
                overrides[key] = old_type.model_validate(value)
        if values and hasattr(agent.state_type, "model_fields"):
            model = agent.make_state(state.get_all() | overrides).data
            overrides = {key: getattr(model, key, value) for key, value in overrides.items()}
    except ValueError as error:
        raise TraceError(f"The state's type rejects a value: {validation_text(error)}") from None
    return overrides


def validation_text(error: Any) -> str:
    """Return an error in one line, without the value that pydantic quotes, which may be secret."""
    if not callable(getattr(error, "errors", None)):
        return " ".join(str(error).split())
    problems = []
    for problem in error.errors():
        place = ".".join(map(str, problem["loc"])) or error.title
        problems.append(f"{place}: {problem['msg']}")
    return " ".join("; ".join(problems).split())
