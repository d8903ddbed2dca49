"""An error, a cancellation or a kill at each point of a step, in each mode."""

import asyncio
import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import pytest
from opentelemetry.sdk.trace import Span

from burr_core import lifecycle
from burr_core.persistence import SQLitePersister
from burr_otel import OTelHook
from tests.flaky import Desk
from tests.support import MODES, environment, looping, rows

POINTS = ["pre call", "pre step", "action", "post step", "before commit", "post save", "post call"]
COMMITTED_AT = {"post step", "post save", "post call"}


def three_steps(mode, path, point, strike, returned, hooks=()):
    """Take three steps, of which the second meets the fault."""

    def reach(here):
        if here == point and len(returned) == 1:
            strike()

    class Inner(
        lifecycle.PreApplicationExecuteCallHook, lifecycle.PreRunStepHook, lifecycle.PostRunStepHook
    ):
        def pre_run_execute_call(self, **_):
            reach("pre call")

        def pre_run_step(self, **_):
            reach("pre step")

        def post_run_step(self, **_):
            reach("post step")

    class Outer(lifecycle.PostRunStepHook, lifecycle.PostApplicationExecuteCallHook):
        encloses = True

        def post_run_step(self, **_):
            reach("post save")

        def post_run_execute_call(self, **_):
            reach("post call")

    class Store(SQLitePersister):
        @contextlib.contextmanager
        def _transaction(self, writes_to):
            with super()._transaction(writes_to) as execute:
                yield execute
                if writes_to is not None:
                    reach("before commit")

    def body(state):
        state["done"].append(len(state["done"]))
        reach("action")
        return state

    with Store(path) as store:
        store.initialize()
        app = mode.build(
            looping(
                mode.action(body),
                mode.store(store),
                state={"done": []},
                hooks=[*hooks, Outer(), Inner()],
            )
        )
        for _ in range(3):
            returned.append(mode.step(app))


def completed_after_resuming(mode, path):
    three_steps(mode, path, None, None, [])
    with SQLitePersister(path) as store:
        done = [state["done"] for _, status, state in rows(store) if status == "completed"]
    assert done == [list(range(n + 1)) for n in range(len(done))]
    return len(done)


@pytest.mark.parametrize("error", [OSError, asyncio.CancelledError])
@pytest.mark.parametrize("point", POINTS)
def test_an_error_or_a_cancellation(mode, tmp_path, burr_spans, monkeypatch, point, error):
    def strike():
        raise error

    ended = []
    monkeypatch.setattr(Span, "end", ending(ended))
    with pytest.raises(error):
        three_steps(mode, tmp_path / "db", point, strike, [], [OTelHook()])
    assert sorted(ended) == sorted(span.context.span_id for span in burr_spans.finished)
    assert len(burr_spans.runs) == 2 and not burr_spans.unfinished
    assert completed_after_resuming(mode, tmp_path / "db") == 4 + (point in COMMITTED_AT)


def ending(ended, end=Span.end):
    return lambda span: (ended.append(span.context.span_id), end(span))


def in_subprocess(call):
    code = f"from tests.otel.test_fault_injection import *\n{call}"
    return subprocess.Popen(
        [sys.executable, "-c", code], env=environment(), stdout=subprocess.PIPE, text=True
    )


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("point", POINTS)
def test_a_kill(mode, tmp_path, point):
    where = f"MODES[{MODES.index(mode)}], {str(tmp_path / 'db')!r}, {point!r}"
    call = f"three_steps({where}, kill_self, [], [OTelHook()])"
    with in_subprocess(call) as child:
        assert child.wait() == -signal.SIGKILL
    assert completed_after_resuming(mode, tmp_path / "db") == 4 + (point in COMMITTED_AT)


def count_aloud(path, compact):
    store = SQLitePersister(path, compact=compact)
    store.initialize()
    work = MODES[0].action(lambda state: state.append(done=len(state["done"])), writes=["done"])
    app = looping(work, store, state={"done": []}).build()
    for _ in range(100_000):
        print(len(app.step()[2]["done"]), flush=True)


@pytest.mark.parametrize("compact", [False, True])
def test_kills_at_random_moments(tmp_path, compact):
    moments = random.Random(1)
    for _ in range(4):
        with in_subprocess(f"count_aloud({str(tmp_path / 'db')!r}, {compact})") as child:
            first = child.stdout.readline()
            time.sleep(moments.uniform(0, 0.03))
            child.kill()
            returned = int((first + child.stdout.read()).split()[-1])
        with SQLitePersister(tmp_path / "db") as store:
            found = rows(store)
        assert len(found) in (returned, returned + 1)
        assert found == [(n, "completed", {"done": list(range(n + 1))}) for n in range(len(found))]


def search_in_vain(mode, path, point, clock):
    """Three attempts and the fallback. Returns what ran, and the error that the last one got."""

    class Mortal(Desk, lifecycle.PreRunStepHook):
        def work(self, state):
            if point == "attempt" and self.ran == ["ask", "search"]:
                kill_self()
            return super().work(state)

        def pre_run_step(self, action, **_):
            if point == "fallback" and action.name == "apologize":
                kill_self()

    if point == "wait":
        clock.during_wait = lambda: len(clock.waits) == 2 and kill_self()
    with SQLitePersister(path) as store:
        store.initialize()
        desk = Mortal(mode, store, search=[ConnectionError("down")] * 9)
        desk.run(desk.build(desk, OTelHook()))
    return desk.ran, str(desk.contexts[-1].error)


@pytest.mark.parametrize(("point", "left"), [("attempt", 2), ("wait", 1), ("fallback", 0)])
def test_a_kill_among_retries(mode, tmp_path, burr_spans, clock, point, left):
    where = f"MODES[{MODES.index(mode)}], {str(tmp_path / 'db')!r}, {point!r}"
    inject = "clock = Clock(); time.sleep, asyncio.sleep = clock.sleep, clock.asleep"
    with in_subprocess(
        f"from tests.clock import Clock\n{inject}\nsearch_in_vain({where}, clock)"
    ) as child:
        assert child.wait() == -signal.SIGKILL
    ran, error = search_in_vain(mode, tmp_path / "db", None, clock)
    assert (ran, error) == (["search"] * left + ["apologize"], "ConnectionError: down")
    assert [span.attributes["burr.step.attempt"] for span in burr_spans.steps[:left]] == [2, 3][
        2 - left :
    ]
    with SQLitePersister(tmp_path / "db") as store:
        assert [(status, state["log"]) for _, status, state in rows(store)] == [
            ("completed", ["ask"]),
            *[("failed", ["ask"])] * 3,
            ("completed", ["ask", "apologize"]),
        ]
