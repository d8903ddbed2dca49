import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

from burr_core.action import AsyncStreamingAction, StreamingAction, streaming_action
from tests.support import as_async, chain, count, looping, rows

COMPLETED, FAILED = [(0, "completed", {"n": 3})], [(0, "failed", {"n": 0})]


@streaming_action(reads=[], writes=["n"])
def words(state, __tracer):
    with __tracer("inside"):
        for n in range(3):
            yield {"n": n}, None
    yield {"done": True}, state.update(n=3)


@streaming_action(reads=[], writes=["n"])
async def async_words(state, __tracer):
    async with __tracer("inside"):
        for n in range(3):
            await asyncio.sleep(0.001)
            yield {"n": n}, None
    yield {"done": True}, state.update(n=3)


@pytest.fixture
def traced(burr_spans, caplog):
    """Hooks for an app. Afterwards every span must have ended, with nothing logged."""
    yield [burr_spans.hook()]
    assert burr_spans.steps and not burr_spans.unfinished
    assert [record.getMessage() for record in caplog.get_records("call")] == []


def test_a_sync_stream_through_fastapi(store, traced, burr_spans):
    api = FastAPI()

    @api.get("/")
    def endpoint():
        _, stream = looping(words, store, hooks=traced).build().stream_result("work")
        return StreamingResponse(str(item["n"]) for item in stream)

    assert TestClient(api).get("/").text == "012"
    assert rows(store) == COMPLETED
    assert burr_spans.named("inside")[0].parent == burr_spans.steps[0].context


def test_each_item_from_another_thread_and_within_an_except_block(store, traced, burr_spans):
    _, stream = looping(words, store, hooks=traced).build().stream_result("work")
    for _ in range(3):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(next, stream).result()
    try:
        raise KeyError("unrelated")
    except KeyError:
        assert next(stream, None) is None
    assert rows(store) == COMPLETED and stream.get()[0] == {"done": True}
    attributes = burr_spans.steps[0].attributes
    assert attributes["burr.stream.items"] == 3 and attributes["burr.stream.time_to_first_item"] > 0


def break_out(stream):
    for _ in stream:
        break


def leave_with(stream):
    with stream:
        next(stream)


@pytest.mark.parametrize(
    "leave", [break_out, leave_with, next, lambda s: s.close(), lambda s: None]
)
def test_an_abandoned_stream_fails_its_step(store, traced, burr_spans, leave):
    leave(looping(words, store, hooks=traced).build().stream_result("work")[1])
    assert rows(store) == FAILED
    assert burr_spans.runs[0].attributes["burr.stop_reason"] == "cancelled"
    assert burr_spans.steps[0].attributes["error.type"] == "GeneratorExit"


async def async_break(stream):
    async for _ in stream:
        break


async def break_then_get(stream):
    await async_break(stream)
    assert (await stream.get())[0] is None


async def async_with(stream):
    async with stream:
        await anext(stream)


async def close_from_another_task(stream):
    async def read():
        return [item async for item in stream]

    reading = asyncio.ensure_future(read())
    await asyncio.sleep(0)
    await asyncio.ensure_future(stream.aclose())
    assert await reading == []


async def cancel_the_reader(stream):
    reading = asyncio.ensure_future(stream.get())
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.wait([reading])


async def never_start(stream):
    pass


@pytest.mark.parametrize("lingers", [False, True])
@pytest.mark.parametrize(
    "leave",
    [
        async_break,
        break_then_get,
        async_with,
        close_from_another_task,
        cancel_the_reader,
        anext,
        never_start,
    ],
)
def test_an_abandoned_async_stream_fails_its_step(store, traced, leave, lingers):
    async def main():
        app = await looping(async_words, as_async(store), hooks=traced).abuild()
        await leave((await app.astream_result("work"))[1])
        while lingers and not rows(store):
            await asyncio.sleep(0.005)

    asyncio.run(asyncio.wait_for(main(), 30))
    assert rows(store) == FAILED


def test_a_new_call_ends_an_unread_stream(mode, store, traced):
    async def main():
        app = await looping(async_words, as_async(store), hooks=traced).abuild()
        _, unread = await app.astream_result("work")
        await anext(unread)
        await app.astep()
        await unread.get()

    def sync_main():
        app = looping(words, store, hooks=traced).build()
        _, unread = app.stream_result("work")
        with pytest.raises(ValueError, match="middle of a step"):
            app.update_state(app.state)
        app.step()
        unread.get()

    with pytest.raises(ValueError, match="closed by a later call"):
        asyncio.run(main()) if mode.is_async else sync_main()
    assert rows(store) == [*FAILED, (1, "completed", {"n": 3})]


def test_spans_of_interleaved_streams_and_of_their_consumer(traced, burr_spans):
    with burr_spans.tracer.start_as_current_span("request"):
        streams = [looping(words, hooks=traced).build().stream_result("work")[1] for _ in range(2)]
        for stream in streams:
            next(stream)
            burr_spans.tracer.start_span("consumer").end()
        for stream in streams:
            stream.get()
    one = ["  invoke_workflow app", "    work", "      inside"]
    assert burr_spans.outline() == ["request", *one, *one, "  consumer", "  consumer"]


class Partial:
    reads, writes = (), ("n",)

    def update(self, result, state):
        return state.update(**result)


class Breaks(Partial, StreamingAction):
    def stream_run(self, state):
        yield from ({"n": 1}, {"n": 2})
        raise KeyError


class BreaksAsync(Partial, AsyncStreamingAction):
    async def stream_run(self, state):
        yield {"n": 1}
        yield {"n": 2}
        raise KeyError


def test_partial_output_of_a_class_stream_is_not_its_result(mode, store):
    app = looping(BreaksAsync() if mode.is_async else Breaks(), store).build()
    with pytest.raises(KeyError):
        mode.step(app)
    assert rows(store) == FAILED


def test_a_final_state_from_finally_is_committed_and_the_error_shows(store, burr_spans):
    @streaming_action(reads=[], writes=["n"])
    def salvage(state):
        try:
            yield {}, None
            raise KeyError
        finally:
            yield {}, state.update(n=3)

    looping(salvage, store, hooks=[burr_spans.hook()]).build().stream_result("work")[1].get()
    assert rows(store) == COMPLETED
    attributes = burr_spans.steps[0].attributes
    assert (attributes["error.type"], attributes["burr.step.status"]) == ("KeyError", "completed")


def test_iterate_is_one_trace_and_does_not_leak_its_context(traced, burr_spans):
    for _ in chain(*traced, a=count, b=count, c=count).build().iterate():
        burr_spans.tracer.start_span("consumer").end()
    assert burr_spans.outline() == ["invoke_workflow app", "  a", "  b", "  c", *["consumer"] * 3]
    assert burr_spans.runs[0].end_time >= burr_spans.steps[-1].end_time


def test_stream_iterate_drains_what_is_left_unread(traced, burr_spans):
    app = chain(*traced, a=count, b=words, c=count).build()
    assert [action.name for action, _ in app.stream_iterate()] == ["a", "b", "c"]
    assert app.state["n"] == 4 and len(burr_spans.runs) == 1


def test_stream_result_at_a_dead_end_does_not_repeat_the_last_step():
    action, stream = chain(a=count).with_actions(b=words).build().stream_result("b")
    assert (action.name, list(stream), stream.get()[1]["n"]) == ("a", [], 1)


def test_closing_from_another_thread_while_an_item_is_under_way(store):
    working, closed = threading.Event(), threading.Event()

    @streaming_action([], [])
    def slow(state):
        working.set()
        assert closed.wait(30)
        yield {}, None
        yield {}, state

    _, stream = looping(slow, store).build().stream_result("work")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, stream)
        working.wait()
        stream.close()
        closed.set()
    assert (reading.result(), rows(store)) == ([], FAILED)
