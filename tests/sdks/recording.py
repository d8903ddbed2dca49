"""Runs an action that calls a client directly, and reads back what its step recorded."""

import asyncio
import atexit
import contextlib
import functools
import inspect
from dataclasses import dataclass

import pytest

from burr_otel import names
from burr_otel.history.recorded_calls import calls_by_step
from burr_otel.replay import replay
from tests.hosts import CORE
from tests.otel.captured import capturing, exported, history_of
from tests.replay.recorded import findings
from tests.support import looping

QUESTION = "What is the weather in Oslo and Rome?"


@functools.cache
def _loop():
    """Return the one event loop of these tests. An async client's connections outlive a call."""
    loop = asyncio.new_event_loop()
    atexit.register(loop.close)
    # This runs first, and lets the clients that were collected finish closing their connections.
    atexit.register(lambda: loop.run_until_complete(asyncio.sleep(0.01)))
    return loop


def wait(awaitable):
    return _loop().run_until_complete(awaitable)


def as_action(body, host=CORE):
    """Return an action that stores `body(question)` as its answer. `body` may be async."""

    def work(state):
        return state.update(answer=body(state["question"]))

    async def async_work(state):
        return state.update(answer=await body(state["question"]))

    is_async = inspect.iscoroutinefunction(body)
    return host.action(["question"], ["answer"])(async_work if is_async else work)


def builder(body, host=CORE, hooks=()):
    return looping(as_action(body, host), state={"question": QUESTION}, hooks=hooks, host=host)


def run(body, host=CORE, hooks=()):
    """Take one step, and return its answer."""
    app = builder(body, host, hooks).build()
    state = (wait(app.astep()) if inspect.iscoroutinefunction(body) else app.step())[2]
    return state["answer"]


@dataclass
class Recorded:
    """One recorded step."""

    spans: object
    host: object = CORE
    answer: object = None

    @functools.cached_property
    def history(self):
        return history_of(self.spans.finished)

    @property
    def calls(self):
        """The entries of `burr.calls`."""
        app = self.history.app("app")
        return calls_by_step(app).get(app.steps[0], [])

    @property
    def model_calls(self):
        """The entries of `burr.model_calls`."""
        return self.history.app("app").steps[0].json_attribute(names.MODEL_CALLS)[0] or []

    @property
    def exported(self):
        return exported(self.spans)

    def replay(self, body):
        """Return `same`, or the differences, or why the step was skipped."""
        return findings(self.review(body))[0]

    def review(self, body, **options):
        return replay(builder(body, self.host), self.history, "work", **options)


def record(body, host=CORE, fails=None, **hook_options):
    """Record one step. `fails` is the type of the error with which the step is meant to end."""
    spans, answer = capturing(), None
    with pytest.raises(fails) if fails else contextlib.nullcontext():
        answer = run(body, host, [spans.hook(**hook_options)])
    return Recorded(spans, host, answer)


def counted(model_calls):
    """Return the tokens of the calls that did not fail, in the form of `vars(Usage)`."""
    kinds = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    return [{k: call.get(k, 0) for k in kinds} for call in model_calls if "error" not in call]
