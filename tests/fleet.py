"""Runs the reference agent from sync tests, and compares its traces with its checkpoints."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor

from burr_core.persistence import AsyncSQLitePersister
from burr_otel.analysis import state_at


@functools.cache
def _agents_loop():
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    return loop


def finish(coroutine):
    """Run a coroutine of the reference agent to its end, and return its result.

    The agent's client keeps its connections, so all tests must share one event loop. The loop runs
    in a thread, because Playwright has its own in the main thread.
    """
    with ThreadPoolExecutor(1) as thread:
        in_this_context = contextvars.copy_context().run
        return thread.submit(in_this_context, _agents_loop().run_until_complete, coroutine).result()


@contextlib.contextmanager
def async_store(database=":memory:"):
    """Give a store like that of `python -m examples.reference`."""
    store = AsyncSQLitePersister(database, compact=True)
    finish(store.initialize())
    try:
        yield store
    finally:
        finish(store.cleanup())


def printed_counts(output):
    """Return the counts that `python -m examples.reference` printed."""
    first_line = output.splitlines()[0]
    numbers = map(int, re.findall(r"\d+", first_line.replace(",", "")))
    return dict(zip(["calls", "input_tokens", "output_tokens", "payments"], numbers, strict=True))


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
