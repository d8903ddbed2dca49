"""What a fleet's checkpoints hold, for its traces to be measured against."""

import json

from pydantic_core import to_jsonable_python


def states(store):
    """Each checkpoint as (app id, sequence id, the state as JSON data), app by app, in order."""
    for app_id in store.list_app_ids(None):
        found = []
        row = store.load(None, app_id)
        while row is not None:
            found.append(row)
            row = store.load(None, app_id, row["sequence_id"] - 1) if row["sequence_id"] else None
        for row in reversed(found):
            values = {key: value for key, value in row["state"].items() if key[:2] != "__"}
            yield app_id, row["sequence_id"], to_jsonable_python(values)


def bytes_written(checkpoints):
    """The JSON of what the steps changed. Of a list or a text that grew, only its new end.

    An app's first checkpoint counts for nothing, since its initial state is mixed into it.
    """
    total, last_app_id, before = 0, None, {}
    for app_id, _, state in checkpoints:
        for key, value in state.items() if app_id == last_app_id else ():
            old = before.get(key)
            if value != old:
                has_grown = isinstance(old, list | str) and value[: len(old)] == old
                new = value[len(old) :] if has_grown else value
                total += len(json.dumps(new, ensure_ascii=False, separators=(",", ":")).encode())
        last_app_id, before = app_id, state
    return total
