"""An action may give up a call that is still running, when a parallel one fails or wins a race."""

import asyncio
import sys

import pytest

from burr_core import GraphBuilder, Retry, action
from burr_core.visibility import trace
from tests.replay.recorded import again, record
from tests.replay.test_calls import ASYNC, awaiting

failures_left = 0
calls = []


@trace(external=True)
async def flaky():
    global failures_left
    calls.append("flaky")
    await asyncio.sleep(0.001)
    if failures_left:
        failures_left -= 1
        raise ConnectionError("down")
    return "found"


@trace(external=True)
async def slow():
    calls.append("slow")
    await asyncio.sleep(60 if failures_left else 0)
    return "late"


@pytest.fixture(autouse=True)
def first_call_fails(monkeypatch):
    monkeypatch.setattr(sys.modules[__name__], "failures_left", 1)
    calls.clear()


async def gathering():
    return await asyncio.gather(slow(), flaky())


async def in_a_task_group():
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(slow()), group.create_task(flaky())]
    except Exception as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def racing():
    tasks = [asyncio.create_task(slow()), asyncio.create_task(flaky())]
    [winner], losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return winner.result()


async def waiting_for_both():
    _, outcome = await asyncio.gather(slow(), flaky(), return_exceptions=True)
    raise outcome


WAYS = [gathering, racing]
if hasattr(asyncio, "TaskGroup"):
    WAYS.append(in_a_task_group)


@pytest.mark.parametrize("body", WAYS)
def test_a_replay_needs_the_answer_only_if_the_code_now_waits_for_it(body):
    history = record(awaiting(body), mode=ASYNC, fails=ConnectionError)
    assert again(awaiting(body), history) == ["same"]
    [finding] = again(awaiting(waiting_for_both), history)
    assert finding.startswith("skipped: The answer of slow() was not recorded")
    assert calls == ["slow", "flaky"]


def with_retry(body):
    builder = GraphBuilder().with_actions(work=awaiting(body), done=action([], [])(lambda s: s))
    builder.with_policy("work", retry=Retry(attempts=2, wait=0.01))
    return builder.with_transitions(("work", "done")).build()


@pytest.mark.parametrize("body", WAYS)
def test_a_fork_stops_only_if_the_code_now_waits_for_it(desk, body):
    desk.record(with_retry(body), {}, [{}], ["done"])
    made = list(calls)
    outcome = desk.fork(with_retry(body), 0, before=True)
    assert outcome.stopped is outcome.error is None and outcome.state["out"]
    stopped = desk.fork(with_retry(waiting_for_both), 0, before=True).stopped
    assert "The answer of slow() was not recorded" in stopped
    assert calls == made == ["slow", "flaky"] * 2
