"""Reads a fleet's checkpoints, so that tests and benchmarks can compare its traces with them."""

import json

from pydantic_core import to_jsonable_python


def states(store):
    """Yield each checkpoint as `(app id, sequence id, state as JSON data)`, app by app in order."""
    for app_id in store.list_app_ids(None):
        for row in store.walk(None, app_id):
            values = {key: value for key, value in row["state"].items() if not key.startswith("__")}
            yield app_id, row["sequence_id"], to_jsonable_python(values)


def bytes_written(checkpoints):
    """Return the size, as JSON, of what the steps changed between the checkpoints from `states`.

    If a list or a text grew, only its new end counts. An app's first checkpoint does not count,
    because it also holds the initial state.
    """
    total = 0
    previous_app_id, previous_state = None, {}
    for app_id, _, state in checkpoints:
        if app_id == previous_app_id:
            for key, value in state.items():
                total += _size_of_change(previous_state.get(key), value)
        previous_app_id, previous_state = app_id, state
    return total


def _size_of_change(old, new):
    if new == old:
        return 0
    if isinstance(old, list | str) and new[: len(old)] == old:
        new = new[len(old) :]
    return len(json.dumps(new, ensure_ascii=False, separators=(",", ":")).encode())
