"""Holds a reference fleet's traces against its checkpoints."""

import json
import re

from burr_otel.analysis import state_at


def assert_every_state_is_exact(history, checkpoints):
    """Returns how many states there are, and how many of those have something redacted."""
    checked = redacted = 0
    for app_id, sequence_id, stored in checkpoints:
        snapshot = state_at(history.app(app_id), sequence_id)
        if snapshot.gaps or snapshot.state != stored:
            assert snapshot.gaps and all(" is redacted in " in gap for gap in snapshot.gaps)
            assert_equal_but_for_secrets(snapshot.state, stored)
            redacted += 1
        checked += 1
    assert checked == sum(len(app.steps) for app in history.apps.values()) and not history.gaps
    return checked, redacted


def assert_equal_but_for_secrets(shown, stored):
    if type(shown) is str and "[REDACTED]" in shown:
        pattern = r"[^\n]{1,200}?".join(map(re.escape, shown.split("[REDACTED]")))
        assert re.fullmatch(pattern, stored)
    elif type(shown) is dict:
        assert shown.keys() == stored.keys()
        for key in shown:
            assert_equal_but_for_secrets(shown[key], stored[key])
    elif type(shown) is list:
        for pair in zip(shown, stored, strict=True):
            assert_equal_but_for_secrets(*pair)
    else:
        assert json.dumps(shown) == json.dumps(stored)
