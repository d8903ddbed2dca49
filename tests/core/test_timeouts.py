"""`timeout`, and cancelling a wait, on a real event loop whose clock jumps."""

import asyncio
import contextlib
import sys
import time

import pytest

from burr_core import Retry, action, on_error
from burr_core.action import streaming_action
from tests.clock import run_skipping_time
from tests.flaky import Desk, down
from tests.support import MODES, chain, count


def now():
    return asyncio.get_running_loop().time()


def taking(*seconds, cleaned=None):
    """An action that takes these times, one an attempt."""
    left = list(seconds)

    @action([], [])
    async def work(state):
        try:
            await asyncio.sleep(left.pop(0))
        finally:
            if cleaned is not None:
                cleaned.append(now())
        return state

    return work


def talking(pause):
    @streaming_action([], [])
    async def work(state, __tracer):
        with __tracer("across items"):
            for word in range(3):
                await asyncio.sleep(pause)
                yield {"word": word}, None
        yield {}, state

    return work


def test_a_slow_action_is_cancelled_and_its_caller_is_not():
    cleaned = []
    app = chain(work=taking(60, 9, cleaned=cleaned)).with_policy("work", timeout=10).build()

    async def use():
        with pytest.raises(TimeoutError, match="'work' took longer than its timeout of 10 s"):
            await app.arun()
        await app.arun()
        await asyncio.sleep(100)  # no timer is left to cancel this
        return getattr(asyncio.current_task(), "cancelling", int)()

    assert run_skipping_time(use()) == 0 and cleaned == [10, 19]


def test_each_attempt_has_the_whole_time_and_then_the_fallback_runs():
    cleaned = []
    builder = chain(work=taking(60, 60, cleaned=cleaned)).with_actions(count)
    builder.with_policy("work", retry=Retry(2, wait=0), timeout=10)
    app = builder.with_transitions(("work", "count", on_error(TimeoutError))).build()
    assert run_skipping_time(app.arun())[2]["n"] == 1 and cleaned == [10, 20]


@pytest.mark.parametrize(("pause", "words"), [(3, [0, 1, 2]), (4, [0, 1, "too slow"])])
def test_a_streams_time_adds_up_without_its_readers(burr_spans, pause, words):
    app = chain(burr_spans.hook(), work=talking(pause)).with_policy("work", timeout=10).build()

    async def read():
        _, stream = await app.astream_result("work")
        seen = []
        try:
            while item := await asyncio.ensure_future(anext(stream, None)):  # a new task each time
                seen.append(item["word"])
                await asyncio.sleep(100)
        except TimeoutError:
            seen.append("too slow")
        return seen

    assert run_skipping_time(read()) == words and not burr_spans.unfinished


def test_a_stream_that_nobody_reads_times_out_too():
    with pytest.raises(TimeoutError):
        run_skipping_time(chain(work=talking(4)).with_policy("work", timeout=10).build().arun())


@pytest.mark.parametrize("moment", [5, 10])
def test_the_callers_cancellation_is_not_taken_for_a_timeout(moment):
    if moment == 10 and sys.version_info < (3, 11):
        pytest.skip("Python 3.10 does not count a task's cancellations")
    app = chain(work=taking(60, 60)).with_policy("work", retry=Retry(), timeout=10).build()

    async def use():
        task = asyncio.ensure_future(app.arun())
        asyncio.get_running_loop().call_at(moment, task.cancel)
        await asyncio.wait([task])
        return task.cancelled()

    assert run_skipping_time(use()) and app.sequence_id == 0


@pytest.mark.parametrize("closes", [False, True])
def test_a_wait_ends_when_its_call_is_cancelled_or_its_stream_closed(closes):
    desk = Desk(MODES[3], search=down(2))
    app = desk.build(retry=Retry(2, wait=1000))

    async def use():
        _, stream = await app.astream_result("search")
        reader = asyncio.ensure_future(stream.get())
        await asyncio.sleep(1)
        await stream.aclose() if closes else reader.cancel()
        await asyncio.wait([reader])
        await app.arun()
        return now()

    assert run_skipping_time(use()) < 2
    assert desk.ran == ["ask", "search", "search", "apologize"]


def test_a_stream_that_answers_its_timeout_with_a_final_state_has_dealt_with_it(burr_spans):
    @streaming_action([], ["text"])
    async def work(state, __tracer):
        with __tracer("model"):
            try:
                await asyncio.sleep(60)
            finally:
                yield {}, state.update(text="cut short")

    app = chain(burr_spans.hook(), work=work).with_policy("work", retry=Retry(), timeout=1).build()

    async def read():
        _, state = await (await app.astream_result("work"))[1].get()
        return state["text"], list(burr_spans.unfinished)

    assert run_skipping_time(read()) == ("cut short", [])
    assert burr_spans.steps[0].attributes["error.type"] == "TimeoutError"


@pytest.mark.parametrize("awaits_afterwards", [False, True])
def test_an_action_that_blocks_the_loop_past_its_timeout_is_named(caplog, awaits_afterwards):
    @action([], [])
    async def fetch(state):
        time.sleep(0.3)
        if awaits_afterwards:
            await asyncio.sleep(60)
        return state

    app = chain(fetch=fetch).with_policy("fetch", timeout=0.05).build()
    with pytest.raises(TimeoutError) if awaits_afterwards else contextlib.nullcontext():
        asyncio.run(app.arun())
    [warning] = caplog.messages
    assert "'fetch'" in warning and "blocked the event loop" in warning


def test_a_timeout_that_is_on_time_is_not_warned_of(caplog):
    app = chain(work=taking(60)).with_policy("work", timeout=10).build()
    with pytest.raises(TimeoutError):
        run_skipping_time(app.arun())
    assert caplog.messages == []
